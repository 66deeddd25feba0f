// Model JSON, apart from its layers: names, grids, inputs, parameters, state, outputs and pixel code.
#include "compiler/import/model.h"

#include "compiler/import/spelling.h"

enum { MAX_SOURCE_FILES = 256, MAX_SYMBOLS = 4 * MAX_STAGES };

Model model_begin(Graph *graph) {
    static const Scope top = {"", ""};
    return (Model){graph, .scope = &top, .symbol_names = {graph->context}, .previous = -1};
}

static const Symbol *find_symbol(const Model *model, const char *name) {
    int index = model->symbols.count ? table_get(&model->symbol_names, name, strlen(name)) : -1;
    return index < 0 ? NULL : &model->symbols.items[index];
}

void model_define(Model *model, Symbol symbol) {
    Context *context = model->graph->context;
    const Symbol *earlier = find_symbol(model, symbol.name);
    if (earlier)
        fail(context, symbol.where, "the name '%s' is already used, on line %d", symbol.name, earlier->where.line);
    if (!symbol.name[0])
        fail(context, symbol.where, "a name cannot be empty");
    if (model->symbols.count == MAX_SYMBOLS)
        fail(context, symbol.where, "with its blocks written out, the model has more than %d names", MAX_SYMBOLS);
    table_set(&model->symbol_names, symbol.name, strlen(symbol.name), model->symbols.count);
    APPEND(context, model->symbols, symbol);
}

const char *model_name(const Json *name) {
    if (strlen(json_string(name)) > MAX_NAME_BYTES)
        fail(name->context, name->where, "a name may have at most %d bytes", MAX_NAME_BYTES);
    return name->text;
}

Symbol model_symbol(const Model *model, const Json *name) {
    const char *text = json_string(name), *prefix = model->scope->names;
    Context *scratch = context_child(name->context);
    const Symbol *symbol = NULL;
    for (const Scope *scope = model->scope; scope && !symbol; scope = scope->outer)
        symbol = find_symbol(model, *scope->names ? arena_printf(scratch, "%s%s", scope->names, text) : text);
    context_destroy(scratch);
    if (symbol)
        return *symbol;
    Spelling spelling = {arena_printf(name->context, "%s%s", prefix, text)};
    for (int i = 0; i < model->symbols.count; i++)
        spelling_offer(&spelling, model->symbols.items[i].name);
    fail(name->context, name->where, "no input, parameter, state or earlier layer is named '%s'%s", text,
         spelling_hint(name->context, &spelling));
}

int model_image(const Model *model, const Json *name) {
    Symbol symbol = model_symbol(model, name);
    if (symbol.stage < 0)
        fail(name->context, name->where, "'%s' is a parameter, but an image is needed here", symbol.name);
    return symbol.stage;
}

const char *model_file(const Json *name) {
    return path_beside(name->context, name->where.file, json_string(name));
}

Grid model_grid(const Model *model, const Json *value) {
    if (!value)
        return (Grid){BASE_RENDER};
    if (value->kind != JSON_OBJECT)
        return (Grid){(Base)json_choice(value, BASE_WORDS)};
    json_allow_keys(value, "like of multiply add divide");
    const Json *like = json_find(value, "like");
    if (like && json_find(value, "of"))
        fail(value->context, like->key_where, "a grid takes 'like' or 'of', not both");
    Grid grid =
        like ? graph_stage(model->graph, model_image(model, like))->grid : model_grid(model, json_find(value, "of"));
    int multiply[2] = {1, 1}, add[2] = {0, 0}, divide[2] = {1, 1};
    json_optional_pair(value, "multiply", 1, MAX_GRID_RATIO, multiply);
    json_optional_pair(value, "add", -(1 << 24), 1 << 24, add);
    json_optional_pair(value, "divide", 1, MAX_GRID_RATIO, divide);
    return graph_derive_grid(model->graph, grid, (ExtentStep){multiply[0], add[0], divide[0]},
                             (ExtentStep){multiply[1], add[1], divide[1]});
}

const float *model_numbers(const Json *value, int *count) {
    bool several = value->kind == JSON_ARRAY;
    *count = several ? value->count : 1;
    if (*count < 1 || *count > MAX_CHANNELS)
        fail(value->context, value->where, "a list of numbers has from 1 to %d of them", MAX_CHANNELS);
    float *numbers = NEW(value->context, float, *count);
    for (int i = 0; i < *count; i++)
        numbers[i] = json_float(several ? &value->items[i] : value);
    return numbers;
}

static void optional_range(const Json *object, const char *key, float range[2]) {
    const Json *value = json_find(object, key);
    if (!value)
        return;
    int count;
    const float *ends = model_numbers(value, &count);
    if (count != 2 || ends[0] >= ends[1])
        fail(value->context, value->where, "'%s' is [low, high], with low below high", key);
    memcpy(range, ends, 2 * sizeof *range);
}

// Checks an entry's keys, makes it the place of errors, and returns a symbol with its name.
static Symbol begin_entry(Model *model, const Json *entry, const char *keys) {
    json_allow_keys(entry, keys);
    const Json *name = json_get(entry, "name");
    model->graph->where = entry->where;
    return (Symbol){name->where, -1, -1, model_name(name)};
}

static void add_input(Model *model, const Json *entry) {
    Symbol symbol = begin_entry(model, entry, "name channels grid format layout range typical");
    Input input = {.name = symbol.name,
                   .channels = json_int(json_get(entry, "channels"), 1, MAX_CHANNELS),
                   .grid = model_grid(model, json_find(entry, "grid")),
                   .format = (Format)json_choice_or(entry, "format", FORMAT_WORDS, FORMAT_FLOAT32),
                   .layout = (TensorLayout)json_choice_or(entry, "layout", LAYOUT_WORDS, LAYOUT_NCHW),
                   .range = {0, 1}};
    optional_range(entry, "range", input.range);
    optional_range(entry, "typical", input.typical);
    if (json_find(entry, "typical") && (input.typical[0] < input.range[0] || input.typical[1] > input.range[1]))
        fail(entry->context, json_find(entry, "typical")->where, "'typical' must lie within 'range', which is %g to %g",
             input.range[0], input.range[1]);
    symbol.stage = graph_add_input(model->graph, input);
    model_define(model, symbol);
    if (model->previous < 0)
        model->previous = symbol.stage;
}

static void add_parameter(Model *model, const Json *entry) {
    Symbol symbol = begin_entry(model, entry, "name default range");
    Parameter parameter = {symbol.name};
    parameter.defaults = model_numbers(json_get(entry, "default"), &parameter.count);
    optional_range(entry, "range", parameter.range);
    symbol.parameter = model->graph->parameters.count;
    graph_add_parameter(model->graph, parameter);
    model_define(model, symbol);
}

static void declare_state(Model *model, const Json *entry) {
    Symbol symbol = begin_entry(model, entry, "name of channels grid age format");
    int channels = json_int(json_get(entry, "channels"), 1, MAX_CHANNELS);
    int age = json_int_or(entry, "age", 1, MAX_STATE_AGE, 1);
    symbol.stage =
        graph_add_state(model->graph, symbol.name, channels, model_grid(model, json_find(entry, "grid")), age);
    model_define(model, symbol);
}

static void bind_state(Model *model, const Json *entry) {
    const Json *of = json_get(entry, "of");
    int source = model_image(model, of);
    Format format = (Format)json_choice_or(entry, "format", FORMAT_WORDS, graph_stage(model->graph, source)->format);
    model->graph->where = of->where;
    graph_bind_state(model->graph, model_image(model, json_get(entry, "name")), source, format);
}

static void add_output(Model *model, const Json *entry) {
    Output output = {begin_entry(model, entry, "name of format layout").name};
    output.stage = model_image(model, json_get(entry, json_find(entry, "of") ? "of" : "name"));
    Format own = graph_stage(model->graph, output.stage)->format;
    output.format = (Format)json_choice_or(entry, "format", FORMAT_WORDS, own);
    output.layout = (TensorLayout)json_choice_or(entry, "layout", LAYOUT_WORDS, LAYOUT_NCHW);
    graph_add_output(model->graph, output);
}

static Base keyed_base(const Json *entry) {
    return strcmp(entry->key, "render") == 0 ? BASE_RENDER : BASE_DISPLAY;
}

static void fix_size(Model *model, const Json *entry) {
    int size[2];
    json_int_pair(entry, 0, MAX_IMAGE_SIDE, size);
    graph_fix_size(model->graph, keyed_base(entry), size, "its 'fixed_size' says so");
}

static void set_padding(Model *model, const Json *entry) {
    json_allow_keys(entry, "multiple remainder");
    Base base = keyed_base(entry);
    int multiple[2], remainder[2] = {0, 0};
    json_int_pair(json_get(entry, "multiple"), 1, MAX_GRID_RATIO, multiple);
    json_optional_pair(entry, "remainder", 0, MAX_GRID_RATIO, remainder);
    for (int axis = 0; axis < 2; axis++) {
        if (remainder[axis] >= multiple[axis])
            fail(entry->context, entry->where, "'remainder' must be less than 'multiple'");
        model->graph->padding[base][axis] = (Padding){multiple[axis], remainder[axis]};
    }
}

static void add_source_file(Model *model, const Json *name) {
    Context *context = model->graph->context;
    const char *path = model_file(name);
    pixel_check_room(model->program, path, file_size(path));
    Bytes bytes = file_read(context, path, name->where);
    const char *text = text_from_utf8(context, path, bytes.data, bytes.size);
    APPEND(context, model->graph->files, path);
    pixel_add_source(model->program, path, text, text);
}

// Lays the strings out at their own lines and columns, so that errors point into the JSON. A lone \r ends a comment
// but not a line.
static void add_inline_code(Model *model, const Json *code) {
    Text text = {code->context};
    text_printf(&text, " ");
    bool several = code->kind == JSON_ARRAY;
    size_t line_start = 0;
    for (int i = 0, line = 1; i < (several ? code->count : 1); i++) {
        const Json *piece = several ? &code->items[i] : code;
        for (; line < piece->where.line; line++) {
            text_printf(&text, "\n");
            line_start = text.length;
        }
        text_printf(&text, "%*s", max_int(piece->where.column - (int)(text.length - line_start), 0), "");
        for (const char *at = json_string(piece); *at; at++) {
            text_append(&text, *at == '\n' ? "\r" : at, 1);
            text_append(&text, " ", strchr("\n\r\t", *at) != NULL); // their escapes take two columns
        }
        text_printf(&text, "\r");
    }
    pixel_add_source(model->program, code->where.file, text.data, code->where.source);
}

Weights *model_open_weights(Graph *graph, const Json *value) {
    if (value->kind != JSON_OBJECT)
        return weights_from_file(graph, model_file(value), value->where);
    json_allow_keys(value, "seed");
    return weights_from_seed(graph, json_int(json_get(value, "seed"), 0, INT32_MAX));
}

static void for_each(Model *model, const Json *list, void (*visit)(Model *, const Json *)) {
    int most = visit == add_source_file ? MAX_SOURCE_FILES : MAX_STAGES;
    if (list->count > most)
        fail(list->context, list->where, "'%s' may have at most %d entries", list->key, most);
    for (int i = 0; i < list->count; i++)
        visit(model, &list->items[i]);
}

static const Json *filled_array(const Json *root, const char *key) {
    const Json *list = json_array(json_get(root, key));
    if (!list->count)
        fail(root->context, list->where, "a model needs at least one entry in '%s'", key);
    return list;
}

void model_read_rendering(Graph *graph, const Json *root) {
    const Json *rendering = json_object(json_find(root, "rendering"));
    json_allow_keys(rendering, "jitter_amplitude mip_offset");
    graph->rendering =
        (Rendering){json_bounded_or(rendering, "jitter_amplitude", 0, 0.5f, USUAL_RENDERING.jitter_amplitude),
                    json_bounded_or(rendering, "mip_offset", -16, 16, USUAL_RENDERING.mip_offset)};
}

void model_import(Graph *graph, const Json *root, Weights *weights) {
    // A later version may have other keys, so its number is the better thing to report.
    int version = json_int_or(root, "version", 1, INT32_MAX, MODEL_VERSION);
    if (version > MODEL_VERSION)
        fail(graph->context, json_get(root, "version")->where,
             "the model is of version %d, and this Kiln reads up to version %d", version, MODEL_VERSION);
    json_allow_keys(root,
                    "version base note rendering weights sources code constants blocks padding inputs parameters state "
                    "layers outputs fixed_size");
    json_get(root, "version");
    graph->note = json_string_or(root, "note", NULL);
    Template constants = {.global = json_find(root, "constants")};
    if (constants.global)
        root = template_fill(&constants, root);
    model_read_rendering(graph, root);
    if (!weights && json_find(root, "weights"))
        weights = model_open_weights(graph, json_find(root, "weights"));
    Model model = model_begin(graph);
    model.weights = weights;
    model.program = pixel_program_create(graph);
    model.blocks = json_find(root, "blocks");
    model.constants.global = constants.global;
    for_each(&model, json_array(json_find(root, "sources")), add_source_file);
    if (json_find(root, "code"))
        add_inline_code(&model, json_find(root, "code"));
    const Json *padding = json_object(json_find(root, "padding")), *state = json_array(json_find(root, "state"));
    json_allow_keys(padding, "render display");
    for_each(&model, padding, set_padding);
    const Json *fixed_size = json_object(json_find(root, "fixed_size"));
    json_allow_keys(fixed_size, "render display");
    for_each(&model, fixed_size, fix_size);
    for_each(&model, filled_array(root, "inputs"), add_input);
    for_each(&model, json_array(json_find(root, "parameters")), add_parameter);
    for_each(&model, state, declare_state);
    for_each(&model, json_array(json_get(root, "layers")), model_add_layer);
    for_each(&model, state, bind_state);
    for_each(&model, filled_array(root, "outputs"), add_output);
    if (weights)
        weights_finish(weights);
}
