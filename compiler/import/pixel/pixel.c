// Finds the definitions in pixel code, and expands a layer's call of one.
#include "compiler/import/pixel/expander.h"

#include <stdarg.h>
#include <stdio.h>

// The files of models/lib.
static const struct {
    const char *name, *text;
} library_files[] = {
#include "pixel_library.inc"
};

const char *pixel_library_text(const char *name) {
    for (int i = 0; i < COUNT_OF(library_files); i++)
        if (strcmp(library_files[i].name, name) == 0)
            return library_files[i].text;
    return NULL;
}

// Returns the token after the definition. Its inside is parsed when it is used.
static const Token *add_definition(PixelProgram *program, const Token *first) {
    Context *context = program->graph->context;
    Definition definition = {.start = first + token_is(first, "const"), .function = !token_is(first, "const")};
    Type type;
    if (!type_from_name(definition.start->text, &type))
        fail(context, token_place(definition.start),
             "expected a function or a const, with a type such as float, vec3 or ivec2");
    const Token *name = definition.name = definition.start + 1, *end = name;
    if (name->kind != TOKEN_NAME)
        fail(context, token_place(name), "expected a name");
    if (definition.function) {
        if (!token_is(name + 1, "("))
            fail(context, token_place(name + 1), "expected '('; a value outside a function must be const");
        end = token_skip(name + 1);
        if (!token_is(end, "{"))
            fail(context, token_place(end), "expected '{'; functions may come in any order, and need no prototypes");
    }
    for (; !definition.function && !token_is(end, ";"); end = token_skip(end))
        if (end->kind == TOKEN_END || token_is(end, "const") || token_is(end, ","))
            fail(context, token_place(end), "expected ';' after the value of '%s'", name->text);
    const Definition *earlier = find_definition(program, name->text, first->source->library);
    if (earlier && earlier->name->source->library == first->source->library) {
        const Token *other = earlier->name;
        fail(context, token_place(name), "'%s' is already defined, at %s:%d", name->text, other->source->file,
             other->line);
    }
    table_set(&program->names[first->source->library], name->text, strlen(name->text), program->definitions.count);
    APPEND(context, program->definitions, COPY(context, Definition, &definition, 1));
    return token_skip(end);
}

static void add_source(PixelProgram *program, Source source, const char *text) {
    Context *context = program->graph->context;
    for (const Token *token = tokenize(program, COPY(context, Source, &source, 1), text); token->kind != TOKEN_END;)
        token = token_is(token, ";") ? token + 1 : add_definition(program, token);
}

void pixel_check_room(const PixelProgram *program, const char *file, uint64_t bytes) {
    if (bytes > MAX_SOURCE_BYTES - program->source_bytes)
        fail(program->graph->context, (Location){file}, "a model's pixel code may be at most %d MiB long in all",
             MAX_SOURCE_BYTES >> 20);
}

void pixel_add_source(PixelProgram *program, const char *file, const char *text, const char *quoted) {
    pixel_check_room(program, file, strlen(text));
    program->source_bytes += strlen(text);
    add_source(program, (Source){file, quoted}, text);
}

PixelProgram *pixel_program_create(Graph *graph) {
    PixelProgram *program = NEW(graph->context, PixelProgram, 1);
    *program = (PixelProgram){.graph = graph, .names = {{graph->context}, {graph->context}}};
    for (int i = 0; i < COUNT_OF(library_files); i++)
        add_source(program, (Source){library_files[i].name, library_files[i].text, true}, library_files[i].text);
    return program;
}

const Definition *find_definition(const PixelProgram *program, const char *name, bool from_library) {
    for (int scope = from_library; scope < 2; scope++) {
        int index = table_get(&program->names[scope], name, strlen(name));
        if (index >= 0 && index < program->definitions.count)
            return program->definitions.items[index];
    }
    return NULL;
}

void offer_definitions(const PixelProgram *program, bool functions, Spelling *spelling) {
    for (int i = 0; i < program->definitions.count; i++)
        if (program->definitions.items[i]->function == functions)
            spelling_offer(spelling, program->definitions.items[i]->name->text);
}

void expander_fail(Expander *expander, Location where, const char *format, ...) {
    char cause[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    const Call *entry = NULL;
    for (const Call *call = expander->call; call && call->definition->name->source->library; call = call->caller)
        entry = call;
    // Calls convert their arguments inside the callee, and those errors are already at the caller's text.
    if (!entry || where.source != expander->call->definition->name->source->quoted)
        fail(expander->context, where, "%s", cause);
    fail(expander->context, entry->site ? token_place(entry->site) : expander->layer->where, "in '%s' (%s:%d): %s",
         entry->definition->name->text, where.file, where.line, cause);
}

static Location current_place(const Expander *expander) {
    return expander->at ? token_place(expander->at) : expander->layer->where;
}

void spend_steps(Expander *expander, int steps) {
    expander->program->steps += steps;
    if (expander->program->steps > MAX_EXPANSION_STEPS)
        expander_fail(expander, current_place(expander), "the model's pixel code takes more than %d steps to unroll",
                      MAX_EXPANSION_STEPS);
}

void enter_nesting(Expander *expander) {
    if (++expander->depth > MAX_NESTING)
        FAIL_AT(expander, expander->at, "code may nest at most %d levels deep, counting calls", MAX_NESTING);
}

const Token *take_token(Expander *expander) {
    spend_steps(expander, 1);
    return expander->at->kind == TOKEN_END ? expander->at : expander->at++;
}

bool accept_token(Expander *expander, const char *text) {
    return token_is(expander->at, text) && take_token(expander);
}

void expect_token(Expander *expander, const char *text) {
    if (!accept_token(expander, text))
        FAIL_AT(expander, expander->at, "expected '%s' before '%s'", text, expander->at->text);
}

// JSON does not tell 2 from 2.0, so whole numbers are ints, which convert to floats wherever those are wanted.
static bool all_whole(const PixelArgument *argument) {
    for (int i = 0; i < argument->count; i++) {
        float number = argument->numbers[i];
        if (number != floorf(number) || fabsf(number) > 0x1p24f)
            return false;
    }
    return true;
}

static Value argument_value(Expander *expander, const PixelArgument *argument) {
    MapBuilder *builder = expander->builder;
    int channelwise = expander->layer->channelwise;
    if (argument->kind == ARGUMENT_IMAGE) {
        int channels = graph_stage(expander->program->graph, argument->index)->channels;
        return (Value){{SCALAR_NONE, channelwise ? 1 : channels},
                       .image = {argument->index, 0, channelwise && channels > 1}};
    }
    if (argument->kind == ARGUMENT_BOOL)
        return value_scalar(expander, map_bool(builder, argument->index));
    bool learned = argument->kind == ARGUMENT_WEIGHTS;
    if (argument->kind != ARGUMENT_PARAMETER && argument->count > 1 && argument->count == channelwise)
        return value_scalar(expander, learned ? map_learned(builder, argument->numbers, EACH_CHANNEL, channelwise)
                                              : map_table(builder, argument->numbers, channelwise));
    bool whole = argument->kind == ARGUMENT_NUMBERS && all_whole(argument);
    int *nodes;
    Value value = value_create(expander, (Type){whole ? SCALAR_INT : SCALAR_FLOAT, argument->count}, &nodes);
    for (int i = 0; i < argument->count; i++)
        nodes[i] = argument->kind == ARGUMENT_PARAMETER ? map_parameter(builder, argument->index + i)
                   : learned ? map_learned(builder, argument->numbers, i, max_int(channelwise, 1))
                   : whole   ? map_int(builder, (int)argument->numbers[i])
                             : map_float(builder, argument->numbers[i]);
    return value;
}

int pixel_layer(PixelProgram *program, const char *name, const PixelCall *call) {
    Graph *graph = program->graph;
    const Definition *definition = find_definition(program, call->function, false);
    if (!definition || !definition->function) {
        Spelling spelling = {call->function};
        offer_definitions(program, true, &spelling);
        fail(graph->context, call->where, "there is no pixel function '%s'%s", call->function,
             spelling_hint(graph->context, &spelling));
    }
    Expander expander = {program, context_child(graph->context), map_begin(graph), call};
    Value *values = NEW(expander.context, Value, call->argument_count);
    Location *places = NEW(expander.context, Location, call->argument_count);
    for (int i = 0; i < call->argument_count; i++) {
        values[i] = argument_value(&expander, &call->arguments[i]);
        places[i] = call->arguments[i].where;
    }
    Value result = expand_definition(&expander, definition, &(Arguments){NULL, values, places, call->argument_count});
    if (result.type.scalar != SCALAR_FLOAT || (call->channelwise && result.type.width != 1))
        fail(graph->context, call->where, "'%s' returns %s, but this layer needs %s", call->function,
             type_describe(&expander, result.type), call->channelwise ? "one float" : "a float or a vec");
    int stage = call->channelwise
                    ? map_finish_channelwise(expander.builder, name, call->grid, result.nodes[0], call->channelwise)
                    : map_finish(expander.builder, name, call->grid, result.nodes, result.type.width);
    context_destroy(expander.context);
    return stage;
}
