// The fuzz target for pixel code. The last functions are called, with arguments that suit their parameters.
#include "compiler/import/pixel/expander.h"
#include "tests/fuzz/fuzz.h"

typedef struct {
    PixelProgram *program;
    const Definition *function;
    int image, channelwise;
} PixelTrial;

static const void *prepare_pixel(const Workspace *workspace) {
    return pixel_program_create(graph_create(workspace->context, "library"));
}

static void call_function(Context *context, void *argument) {
    static const float numbers[MAX_CHANNELS] = {1, 2, 0.5f};
    const PixelTrial *trial = argument;
    const Token *name = trial->function->name, *opener = name + 1;
    LIST(PixelArgument) arguments = {0};
    for (const Token *token = opener + 1; token < opener + opener->span; token = token_skip(token)) {
        Type type;
        if (!type_from_name(token->text, &type))
            continue;
        PixelArgumentKind kind = type.scalar == SCALAR_NONE    ? ARGUMENT_IMAGE
                                 : type.scalar == SCALAR_FLOAT ? ARGUMENT_PARAMETER
                                 : type.scalar == SCALAR_INT   ? ARGUMENT_NUMBERS
                                                               : ARGUMENT_BOOL;
        APPEND(context, arguments,
               (PixelArgument){kind, token_place(token), kind == ARGUMENT_IMAGE ? trial->image : 0,
                               type.width == ANY ? 3 : type.width, numbers});
    }
    PixelCall call = {name->text, token_place(name), arguments.items, arguments.count,
                      .channelwise = trial->channelwise};
    Graph *graph = trial->program->graph;
    graph_add_output(graph, (Output){name->text, pixel_layer(trial->program, name->text, &call)});
    graph_verify(graph);
}

static void read_pixel(Context *context, const char *folder, const void *fixture, Bytes input) {
    (void)folder;
    const PixelProgram *library = fixture;
    PixelProgram program = *library;
    Graph *graph = program.graph = graph_create(context, "model");
    program.definitions.capacity = 0;             // so that appending copies the library's list
    program.steps = MAX_EXPANSION_STEPS - 100000; // keeps endless loops short
    program.names[0] = (Table){context};
    graph->where = (Location){"model.json"};
    int image = graph_add_input(graph, (Input){"image", input.size % 2 ? 1 : 3 + (int)input.size / 2 % 2});
    graph_add_parameter(graph, (Parameter){"parameters", MAX_PARAMETER_FLOATS});
    const char *text = text_from_utf8(context, "f.px", input.data, input.size);
    pixel_add_source(&program, "f.px", text, text);
    for (int i = max_int(library->definitions.count, program.definitions.count - 3); i < program.definitions.count; i++)
        if (program.definitions.items[i]->function)
            fuzz_try(context, call_function,
                     &(PixelTrial){&program, program.definitions.items[i], image, input.size % 8 == 2 ? 4 : 0});
    if (graph->outputs.count)
        fuzz_use_graph(context, graph, input);
}

const FuzzTarget fuzz_pixel = {"pixel", NULL, prepare_pixel, read_pixel};
