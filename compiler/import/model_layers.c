// The layers of model JSON, one function for each type.
#include "compiler/import/model.h"

#include "ir/layers.h"

#include <float.h>

typedef struct {
    Model *model;
    Graph *graph;
    const Json *json;
    const char *name;
    const char *stage_name; // for the type's own result: the layer's name unless an activation or rounding follows
} Layer;

static const char *inner_name(const Layer *layer, const char *suffix) {
    return arena_printf(layer->graph->context, "%s.%s", layer->name, suffix);
}

static int layer_input(const Layer *layer) {
    const Json *input = json_find(layer->json, "input");
    return input ? model_image(layer->model, input) : layer->model->previous;
}

static IntList layer_inputs(const Layer *layer) {
    const Json *names = json_array(json_get(layer->json, "inputs"));
    if (names->count < 2)
        fail(layer->graph->context, names->where, "'inputs' needs at least two names");
    IntList stages = {0};
    for (int i = 0; i < names->count; i++)
        APPEND(layer->graph->context, stages, model_image(layer->model, &names->items[i]));
    return stages;
}

static const char *scoped_weights(const Layer *layer, const Json *name) {
    return arena_printf(name->context, "%s%s", layer->model->scope->weights, model_name(name));
}

static const char *weights_prefix(const Layer *layer) {
    return scoped_weights(layer, json_get(layer->json, json_find(layer->json, "weights") ? "weights" : "name"));
}

static const float *take_weights(const Layer *layer, WeightRequest request) {
    if (!layer->model->weights)
        fail(layer->graph->context, layer->graph->where,
             "this needs weights, but the model has no \"weights\": give a file's name, or {\"seed\": 1}");
    return weights_take(layer->model->weights, request);
}

static void pair_or(const Layer *layer, const char *key, int fallback, int pair[2]) {
    pair[0] = pair[1] = fallback;
    json_optional_pair(layer->json, key, 1, MAX_KERNEL_SIDE, pair);
}

static void read_padding(const Json *padding, Conv *conv) {
    if (padding && padding->kind == JSON_OBJECT) {
        json_allow_keys(padding, "before after");
        json_int_pair(json_get(padding, "before"), 0, MAX_OFFSET, conv->pad_before);
        json_int_pair(json_get(padding, "after"), 0, MAX_OFFSET, conv->pad_after);
    } else if (padding && padding->kind != JSON_STRING) {
        json_int_pair(padding, 0, MAX_OFFSET, conv->pad_before);
        json_int_pair(padding, 0, MAX_OFFSET, conv->pad_after);
    } else if (!padding || json_choice(padding, "same valid") == 0) {
        for (int axis = 0; axis < 2; axis++) {
            int total = (conv->size[axis] - 1) * conv->dilation[axis];
            conv->pad_before[axis] = total / 2;
            conv->pad_after[axis] = total - total / 2;
        }
    }
}

static int add_conv(const Layer *layer) {
    Graph *graph = layer->graph;
    Conv conv = {layer_input(layer), .groups = json_int_or(layer->json, "groups", 1, MAX_CHANNELS, 1)};
    int channels = json_int(json_get(layer->json, "channels"), 1, MAX_CHANNELS);
    pair_or(layer, "size", 3, conv.size);
    pair_or(layer, "stride", 1, conv.stride);
    pair_or(layer, "dilation", 1, conv.dilation);
    read_padding(json_find(layer->json, "padding"), &conv);
    Border border = (Border)json_choice_or(layer->json, "border", "zero clamp reflect", BORDER_ZERO);
    if (border != BORDER_ZERO) {
        conv.source = layer_pad(graph, inner_name(layer, "pad"), conv.source, conv.pad_before, conv.pad_after, border);
        conv.pad_before[0] = conv.pad_before[1] = conv.pad_after[0] = conv.pad_after[1] = 0;
    }
    // The stage comes first, because adding it checks the groups.
    int stage = graph_add_conv(graph, layer->stage_name, conv, channels);
    Conv *added = &graph->stages.items[stage].conv;
    int shape[4] = {channels, graph_stage(graph, conv.source)->channels / conv.groups, conv.size[1], conv.size[0]};
    WeightRequest kernel = weights_of_conv(graph->context, weights_prefix(layer), shape);
    kernel.can_wait = true;
    added->weights = take_weights(layer, kernel);
    WeightRequest bias = weights_of_bias(graph->context, weights_prefix(layer), channels);
    if (json_bool_or(layer->json, "bias", true))
        added->bias = take_weights(layer, bias);
    else if (weights_have(layer->model->weights, bias.name))
        fail(graph->context, graph->where, "'bias' is false, but the weights hold '%s'", bias.name);
    return stage;
}

// With the statistics that training kept, so a scale and a shift for each channel.
static int add_batch_norm(const Layer *layer) {
    enum { GAIN, BIAS, MEAN, VARIANCE, TENSOR_COUNT };
    static const WeightRequest requests[TENSOR_COUNT] = {
        {"weight", 1, .spread = 0.2f, .centre = 1},
        {"bias", 1, .spread = 0.1f},
        {"running_mean", 1, .spread = 0.1f, .is_statistic = true},
        {"running_var", 1, .spread = 0.5f, .centre = 1.5f, .is_statistic = true},
    };
    Graph *graph = layer->graph;
    int source = layer_input(layer), channels = graph_stage(graph, source)->channels;
    const float *tensors[TENSOR_COUNT];
    for (int i = 0; i < TENSOR_COUNT; i++) {
        WeightRequest request = requests[i];
        request.name = arena_printf(graph->context, "%s.%s", weights_prefix(layer), request.name);
        request.shape[0] = channels;
        tensors[i] = take_weights(layer, request);
    }
    double epsilon = json_float_or(layer->json, "epsilon", 1e-5f);
    float *scales = NEW(graph->context, float, channels), *shifts = NEW(graph->context, float, channels);
    for (int c = 0; c < channels; c++) {
        double scale = tensors[GAIN][c] / sqrt(tensors[VARIANCE][c] + epsilon);
        double shift = tensors[BIAS][c] - scale * tensors[MEAN][c];
        if (!(fabs(scale) <= FLT_MAX && fabs(shift) <= FLT_MAX))
            fail(graph->context, graph->where, "channel %d has the variance %g, which gives no finite scale", c,
                 tensors[VARIANCE][c]);
        scales[c] = (float)scale;
        shifts[c] = (float)shift;
    }
    MapBuilder *builder = map_begin(graph);
    int x = map_read(builder, (Channel){source, 0, 1}, ACCESS_SAME_PIXEL);
    int scaled = map_binary(builder, OP_MUL, x, map_table(builder, scales, channels));
    int result = map_binary(builder, OP_ADD, scaled, map_table(builder, shifts, channels));
    int stage = map_finish_channelwise(builder, layer->stage_name, graph_stage(graph, source)->grid, result, channels);
    if (graph->learned)
        APPEND(graph->context, graph->learned->norms,
               (LearnedNorm){stage, source, tensors[GAIN], tensors[BIAS], tensors[MEAN], tensors[VARIANCE],
                             (float)epsilon});
    return stage;
}

static int add_pool(const Layer *layer) {
    int size[2];
    pair_or(layer, "size", 2, size);
    PoolKind kind = (PoolKind)json_choice(json_get(layer->json, "mode"), "mean max");
    return layer_pool(layer->graph, layer->stage_name, layer_input(layer), kind, size);
}

static int add_global_pool(const Layer *layer) {
    ReduceKind kind = (ReduceKind)json_choice(json_get(layer->json, "mode"), "mean max sum");
    return graph_add_reduce(layer->graph, layer->stage_name, layer_input(layer), kind);
}

static int add_upsample(const Layer *layer) {
    int factor[2];
    pair_or(layer, "factor", 2, factor);
    return layer_upsample(layer->graph, layer->stage_name, layer_input(layer), factor);
}

static int rearrange(const Layer *layer, int (*build)(Graph *, const char *, int, const int[2], ShuffleOrder)) {
    int factor[2];
    pair_or(layer, "factor", 2, factor);
    ShuffleOrder order = (ShuffleOrder)json_choice_or(layer->json, "order", "crd dcr", SHUFFLE_CRD);
    return build(layer->graph, layer->stage_name, layer_input(layer), factor, order);
}

static int add_shuffle(const Layer *layer) {
    return rearrange(layer, layer_shuffle);
}

static int add_unshuffle(const Layer *layer) {
    return rearrange(layer, layer_unshuffle);
}

// A global pool's one pixel, repeated over the grid of `other`; any other stage as it is.
static int broadcast(const Layer *layer, int stage, int other) {
    Graph *graph = layer->graph;
    const Stage *from = graph_stage(graph, stage), *like = graph_stage(graph, other);
    if (from->grid.base != BASE_UNIT || like->grid.base == BASE_UNIT)
        return stage;
    graph_join_grids(graph, from->grid, (Grid){BASE_UNIT});
    MapBuilder *builder = map_begin(graph);
    int origin = map_int(builder, 0), value = map_fetch(builder, (Channel){stage, 0, 1}, origin, origin, false);
    return map_finish_channelwise(builder, inner_name(layer, "broadcast"), like->grid, value, from->channels);
}

static int combine(const Layer *layer, Op op) {
    IntList inputs = layer_inputs(layer);
    int result = inputs.items[0];
    for (int i = 1; i < inputs.count; i++) {
        const char *name = i + 1 == inputs.count ? layer->stage_name : inner_name(layer, "partial");
        int a = broadcast(layer, result, inputs.items[i]), b = broadcast(layer, inputs.items[i], result);
        result = layer_binary(layer->graph, name, a, b, op);
    }
    return result;
}

static int add_sum(const Layer *layer) {
    return combine(layer, OP_ADD);
}

static int add_product(const Layer *layer) {
    return combine(layer, OP_MUL);
}

static int add_concat(const Layer *layer) {
    IntList inputs = layer_inputs(layer);
    return layer_concat(layer->graph, layer->stage_name, inputs.items, inputs.count);
}

static int add_slice(const Layer *layer) {
    int first = json_int_or(layer->json, "first", 0, MAX_CHANNELS - 1, 0);
    int step = json_int_or(layer->json, "step", -MAX_CHANNELS, MAX_CHANNELS, 1);
    int channels = json_int(json_get(layer->json, "channels"), 1, MAX_CHANNELS);
    return layer_slice(layer->graph, layer->stage_name, layer_input(layer), first, step, channels);
}

// The activation itself follows, as it may on any layer.
static int add_activation(const Layer *layer) {
    json_get(layer->json, "activation");
    return layer_input(layer);
}

static PixelArgument read_argument(const Layer *layer, const Json *value) {
    PixelArgument argument = {ARGUMENT_NUMBERS, value->where};
    if (value->kind == JSON_BOOL)
        return (PixelArgument){ARGUMENT_BOOL, value->where, json_bool(value)};
    if (value->kind == JSON_STRING) {
        Symbol symbol = model_symbol(layer->model, value);
        if (symbol.stage >= 0)
            return (PixelArgument){ARGUMENT_IMAGE, value->where, symbol.stage};
        const Parameter *parameter = &layer->graph->parameters.items[symbol.parameter];
        return (PixelArgument){ARGUMENT_PARAMETER, value->where, parameter->offset, parameter->count};
    }
    if (value->kind == JSON_OBJECT) {
        json_allow_keys(value, "weights count");
        argument.kind = ARGUMENT_WEIGHTS;
        argument.count = json_int(json_get(value, "count"), 1, MAX_CHANNELS);
        const char *name = scoped_weights(layer, json_get(value, "weights"));
        argument.numbers = take_weights(layer, (WeightRequest){name, 1, {argument.count}, 0.25f, 0.5f});
    } else {
        argument.numbers = model_numbers(value, &argument.count);
    }
    return argument;
}

static int call_function(const Layer *layer, bool channelwise) {
    Graph *graph = layer->graph;
    const Json *function = json_get(layer->json, "function"), *grid = json_find(layer->json, "grid");
    const Json *given = json_array(json_find(layer->json, "arguments"));
    if (given->count > MAX_CHANNELS)
        fail(graph->context, given->where, "a function may take at most %d arguments", MAX_CHANNELS);
    PixelArgument *arguments = NEW(graph->context, PixelArgument, given->count);
    PixelCall call = {json_string(function), function->where, arguments, given->count, model_grid(layer->model, grid)};
    int widest = 0;
    for (int i = 0; i < given->count; i++) {
        arguments[i] = read_argument(layer, &given->items[i]);
        if (arguments[i].kind != ARGUMENT_IMAGE)
            continue;
        const Stage *image = graph_stage(graph, arguments[i].index);
        if (!grid && !widest)
            call.grid = image->grid;
        widest = max_int(widest, image->channels);
    }
    if (channelwise)
        call.channelwise = json_int_or(layer->json, "channels", 1, MAX_CHANNELS, max_int(widest, 1));
    return pixel_layer(layer->model->program, layer->stage_name, &call);
}

static int add_pixel(const Layer *layer) {
    return call_function(layer, false);
}

static int add_channelwise(const Layer *layer) {
    return call_function(layer, true);
}

static int add_onnx(const Layer *layer) {
    Graph *graph = layer->graph;
    const Json *file = json_get(layer->json, "file"), *inputs = json_get(layer->json, "inputs");
    bool by_name = inputs->kind == JSON_OBJECT;
    OnnxBinding *bindings = NEW(graph->context, OnnxBinding, (by_name ? inputs : json_array(inputs))->count);
    for (int i = 0; i < inputs->count; i++) {
        const Json *item = &inputs->items[i];
        Symbol symbol = model_symbol(layer->model, item);
        bindings[i] = (OnnxBinding){by_name ? item->key : NULL, symbol.stage, symbol.parameter, item->where};
    }
    const char *path = model_file(file);
    Location where = graph->where;
    int first_new = graph->stages.count;
    graph->where = file->where;
    OnnxOutputs outputs =
        onnx_import_layer(graph, &layer->model->onnx_budget, layer->name, path, bindings, inputs->count);
    graph->where = where;
    for (int i = 0; i < outputs.count; i++)
        model_define(layer->model,
                     (Symbol){where, outputs.items[i].stage, -1, inner_name(layer, outputs.items[i].name)});
    int stage = outputs.items[0].stage;
    if (stage >= first_new && graph_find_stage(graph, layer->stage_name) < 0) {
        graph->stages.items[stage].name = layer->stage_name;
        table_set(&graph->names, layer->stage_name, strlen(layer->stage_name), stage);
    }
    return stage;
}

static int add_block(const Layer *layer) {
    return model_add_block(layer->model, layer->json, layer->name, weights_prefix(layer), layer_input(layer));
}

typedef enum { RELU, RELU6, LEAKY_RELU, PRELU, SIGMOID, SILU, TANH, NO_ACTIVATION } Activation;
#define ACTIVATION_WORDS "relu relu6 leaky_relu prelu sigmoid silu tanh"

static int activation_of(const Layer *layer, MapBuilder *builder, Activation activation, int x, int channels) {
    switch (activation) {
    case RELU:
        return map_relu(builder, x);
    case RELU6:
        return map_clamp(builder, x, 0, 6);
    case LEAKY_RELU:
        return map_leaky_relu(builder, x, map_float(builder, json_float_or(layer->json, "slope", 0.01f)));
    case PRELU: {
        // PyTorch's name where the activation is a layer of its own.
        bool alone = strcmp(json_string(json_get(layer->json, "type")), "activation") == 0;
        const char *name =
            arena_printf(layer->graph->context, "%s.%s", weights_prefix(layer), alone ? "weight" : "slope");
        const float *slopes = take_weights(layer, (WeightRequest){name, 1, {channels}, 0.2f, 0.25f});
        return map_prelu(builder, x, map_learned(builder, slopes, EACH_CHANNEL, channels));
    }
    case SIGMOID:
        return map_sigmoid(builder, x);
    case SILU:
        return map_binary(builder, OP_MUL, x, map_sigmoid(builder, x));
    default:
        return map_unary(builder, OP_TANH, x);
    }
}

static int activate(const Layer *layer, const char *name, int source, Activation activation) {
    const Stage *from = graph_stage(layer->graph, source);
    MapBuilder *builder = map_begin(layer->graph);
    int x = map_read(builder, (Channel){source, 0, 1}, ACCESS_SAME_PIXEL);
    int result = activation_of(layer, builder, activation, x, from->channels);
    return map_finish_channelwise(builder, name, from->grid, result, from->channels);
}

static const struct {
    const char *type, *keys;
    int (*add)(const Layer *layer);
} layer_types[] = {
    {"conv", "input channels size stride dilation groups padding border bias weights", add_conv},
    {"batch_norm", "input epsilon weights", add_batch_norm},
    {"pool", "input mode size", add_pool},
    {"global_pool", "input mode", add_global_pool},
    {"upsample", "input factor", add_upsample},
    {"shuffle", "input factor order", add_shuffle},
    {"unshuffle", "input factor order", add_unshuffle},
    {"add", "inputs", add_sum},
    {"multiply", "inputs", add_product},
    {"concat", "inputs", add_concat},
    {"slice", "input first step channels", add_slice},
    {"activation", "input weights", add_activation},
    {"pixel", "function arguments grid", add_pixel},
    {"channelwise", "function arguments grid channels", add_channelwise},
    {"onnx", "file inputs", add_onnx},
    {"block", "block input with repeat weights", add_block},
};

static int find_type(const Json *type) {
    Text words = {type->context};
    for (int i = 0; i < COUNT_OF(layer_types); i++)
        text_printf(&words, i ? " %s" : "%s", layer_types[i].type);
    return json_choice(type, words.data);
}

void model_add_layer(Model *model, const Json *json) {
    Graph *graph = model->graph;
    int type = find_type(json_get(json, "type"));
    json_allow_keys(json,
                    arena_printf(graph->context, "name type %s activation slope format note", layer_types[type].keys));
    const Json *name = json_get(json, "name");
    Layer layer = {model, graph, json, arena_printf(graph->context, "%s%s", model->scope->names, model_name(name))};
    graph->where = json->where;
    graph->where.part = arena_printf(graph->context, "layer '%s'", layer.name);
    json_string_or(json, "note", NULL);
    Activation activation = (Activation)json_choice_or(json, "activation", ACTIVATION_WORDS, NO_ACTIVATION);
    if (activation != LEAKY_RELU && json_find(json, "slope"))
        fail(graph->context, json_find(json, "slope")->key_where, "'slope' is only for the activation leaky_relu");
    Format format = (Format)json_choice_or(json, "format", FORMAT_WORDS, FORMAT_FLOAT32);
    const char *unrounded = format == FORMAT_FLOAT32 ? layer.name : inner_name(&layer, "exact");
    layer.stage_name = activation == NO_ACTIVATION ? unrounded : inner_name(&layer, layer_types[type].type);
    int stage = layer_types[type].add(&layer);
    if (activation != NO_ACTIVATION)
        stage = activate(&layer, unrounded, stage, activation);
    model->previous = layer_round(graph, layer.name, stage, format);
    model_define(model, (Symbol){name->where, model->previous, -1, layer.name});
}
