// Reads, generates and writes learned numbers. Files are little-endian, as is every machine that Kiln runs on.
#include "compiler/import/weights.h"

#include "compiler/import/json.h"
#include "compiler/import/spelling.h"

typedef enum { FROM_SEED, FROM_BLOB, FROM_SAFETENSORS } WeightSource;

typedef struct {
    WeightRequest request;
    float *values;
} Waiting;

struct Weights {
    Graph *graph;
    WeightSource source;
    const char *path;
    Location named_at;
    const char *advice; // ends a message that the file does not fit the model
    int seed;
    Bytes bytes;        // a blob, or what follows a safetensors header
    const Json *header; // of safetensors
    Table stored;       // name -> the header's item
    WeightTensors taken;
    LIST(Waiting) waiting;
    Table taken_names;
    size_t taken_floats;
};

static Weights *weights_create(Graph *graph, WeightSource source) {
    Weights *weights = NEW(graph->context, Weights, 1);
    *weights = (Weights){graph, source, .advice = "", .stored = {graph->context}, .taken_names = {graph->context}};
    return weights;
}

static void read_header(Weights *weights) {
    Context *context = weights->graph->context;
    Bytes file = weights->bytes;
    uint64_t length = 0;
    if (file.size > sizeof length)
        memcpy(&length, file.data, sizeof length);
    if (!length || length > file.size - sizeof length || file.data[sizeof length] != '{')
        fail(context, weights->named_at, "'%s' is not a safetensors file, or is cut short", weights->path);
    weights->header = json_parse(context, weights->path, (Bytes){file.data + sizeof length, length});
    weights->bytes = (Bytes){file.data + sizeof length + length, file.size - sizeof length - length};
    for (int i = 0; i < weights->header->count; i++)
        table_set(&weights->stored, weights->header->items[i].key, strlen(weights->header->items[i].key), i);
}

Weights *weights_from_file(Graph *graph, const char *path, Location named_at) {
    Weights *weights = weights_create(graph, path_has_extension(path, ".safetensors") ? FROM_SAFETENSORS : FROM_BLOB);
    weights->path = path;
    weights->named_at = named_at;
    if (weights->source == FROM_BLOB && file_size(path) > MAX_WEIGHTS * sizeof(float))
        fail(graph->context, named_at, "'%s' holds more than %d weights", path, MAX_WEIGHTS);
    weights->bytes = file_read(graph->context, path, named_at);
    APPEND(graph->context, graph->files, path);
    if (weights->source == FROM_SAFETENSORS)
        read_header(weights);
    return weights;
}

Weights *weights_from_seed(Graph *graph, int seed) {
    Weights *weights = weights_create(graph, FROM_SEED);
    weights->seed = seed;
    return weights;
}

Weights *weights_from_floats(Graph *graph, const float *values, size_t count) {
    Weights *weights = weights_create(graph, FROM_BLOB);
    weights->path = graph->name;
    weights->bytes = (Bytes){(const char *)values, count * sizeof *values};
    return weights;
}

void weights_advise(Weights *weights, const char *advice) {
    weights->advice = arena_printf(weights->graph->context, "; %s", advice);
}

// The spread keeps values near the same size from layer to layer, with a ReLU or without.
WeightRequest weights_of_conv(Context *context, const char *prefix, const int shape[4]) {
    float spread = sqrtf(4.5f / (float)(shape[1] * shape[2] * shape[3]));
    return (WeightRequest){
        arena_printf(context, "%s.weight", prefix), 4, {shape[0], shape[1], shape[2], shape[3]}, spread};
}

WeightRequest weights_of_bias(Context *context, const char *prefix, int channels) {
    return (WeightRequest){arena_printf(context, "%s.bias", prefix), 1, {channels}, 0.1f};
}

size_t weight_request_count(const WeightRequest *request) {
    size_t count = 1;
    for (int i = 0; i < request->rank; i++)
        count *= (size_t)request->shape[i];
    return count;
}

static const char *describe_shape(Context *context, const int *shape, int rank) {
    Text text = {context};
    text_printf(&text, "[");
    for (int i = 0; i < rank; i++)
        text_printf(&text, i ? ", %d" : "%d", shape[i]);
    text_printf(&text, "]");
    return text.data;
}

// The values depend only on the seed and the name, so that editing one layer leaves the others alone.
static void generate(const Weights *weights, const WeightRequest *request, float *values) {
    uint64_t state = (uint64_t)weights->seed;
    for (const char *at = request->name; *at; at++)
        state = (state + 1) * 0x100000001b3u ^ (unsigned char)*at;
    for (size_t i = 0, count = weight_request_count(request); i < count; i++)
        values[i] = request->centre + request->spread * (2 * random_unit(&state) - 1 + 0x1p-24f);
}

bool weights_have(const Weights *weights, const char *name) {
    return table_get(&weights->stored, name, strlen(name)) >= 0;
}

static const Json *find_stored(const Weights *weights, const char *name) {
    if (weights_have(weights, name))
        return &weights->header->items[table_get(&weights->stored, name, strlen(name))];
    Context *context = weights->graph->context;
    Spelling spelling = {name};
    for (int i = 0; i < weights->header->count; i++)
        spelling_offer(&spelling, weights->header->items[i].key);
    fail(context, weights->graph->where, "'%s' has no tensor '%s'%s", weights->path, name,
         spelling_hint(context, &spelling));
}

// A list of numbers may be stored in any shape, such as [1, 8, 1, 1].
static void check_stored_shape(const Weights *weights, const WeightRequest *request, const Json *stored) {
    Context *context = weights->graph->context;
    int *shape = NEW(context, int, stored->count);
    double count = 1;
    for (int i = 0; i < stored->count; i++) {
        shape[i] = json_int(&stored->items[i], 0, INT32_MAX);
        count *= shape[i];
    }
    if (request->rank == 1
            ? count != request->shape[0]
            : stored->count != request->rank || memcmp(shape, request->shape, (size_t)request->rank * sizeof(int)) != 0)
        fail(context, weights->graph->where, "'%s' in '%s' has the shape %s, but this layer needs %s%s", request->name,
             weights->path, describe_shape(context, shape, stored->count),
             describe_shape(context, request->shape, request->rank), weights->advice);
}

static void read_stored(const Weights *weights, const WeightRequest *request, float *values) {
    enum { F32, F16, BF16 };
    const Json *entry = find_stored(weights, request->name);
    check_stored_shape(weights, request, json_array(json_get(entry, "shape")));
    int type = json_choice(json_get(entry, "dtype"), "F32 F16 BF16"), offsets[2];
    json_int_pair(json_get(entry, "data_offsets"), 0, INT32_MAX, offsets);
    size_t count = weight_request_count(request), size = count * (type == F32 ? 4 : 2);
    if ((size_t)offsets[1] > weights->bytes.size || (size_t)offsets[0] + size != (size_t)offsets[1])
        fail(weights->graph->context, weights->named_at, "'%s' is damaged or cut short: it lacks the bytes of '%s'",
             weights->path, request->name);
    const char *data = weights->bytes.data + offsets[0];
    if (type == F32)
        memcpy(values, data, size);
    for (size_t i = 0; type != F32 && i < count; i++) {
        uint16_t bits;
        memcpy(&bits, data + 2 * i, sizeof bits);
        values[i] = type == F16 ? half_to_float(bits) : bits_float((uint32_t)bits << 16);
    }
}

// A short blob gives zeros until weights_finish(), which can then say how long it should have been.
static void read_values(const Weights *weights, const WeightRequest *request, float *values) {
    const Graph *graph = weights->graph;
    size_t count = weight_request_count(request), start = weights->taken_floats;
    if (weights->source == FROM_SAFETENSORS)
        read_stored(weights, request, values);
    else if ((start + count) * sizeof *values <= weights->bytes.size)
        memcpy(values, weights->bytes.data + start * sizeof *values, count * sizeof *values);
    for (size_t i = 0; i < count; i++)
        if (!isfinite(values[i]))
            fail(graph->context, graph->where, "number %zu of '%s' in '%s' is NaN or infinite%s", i, request->name,
                 weights->path, weights->source == FROM_BLOB ? "; is the file little-endian float32?" : "");
}

static const float *taken_before(const Weights *weights, const WeightRequest *request) {
    int index = table_get(&weights->taken_names, request->name, strlen(request->name));
    if (index < 0)
        return NULL;
    Context *context = weights->graph->context;
    const WeightRequest *first = &weights->taken.items[index].request;
    if (memcmp(first->shape, request->shape, sizeof first->shape) != 0)
        fail(context, weights->graph->where, "this layer needs '%s' as %s, but an earlier one took it as %s",
             request->name, describe_shape(context, request->shape, request->rank),
             describe_shape(context, first->shape, first->rank));
    return weights->taken.items[index].values;
}

const float *weights_take(Weights *weights, WeightRequest request) {
    Graph *graph = weights->graph;
    const float *shared = taken_before(weights, &request);
    if (shared)
        return shared;
    size_t count = weight_request_count(&request);
    if (count > MAX_WEIGHTS - weights->taken_floats)
        fail(graph->context, graph->where, "the model has more than %d weights", MAX_WEIGHTS);
    float *values = NEW(graph->context, float, count);
    if (weights->source != FROM_SEED)
        read_values(weights, &request, values);
    else if (request.can_wait)
        APPEND(graph->context, weights->waiting, (Waiting){request, values});
    else
        generate(weights, &request, values);
    table_set(&weights->taken_names, request.name, strlen(request.name), weights->taken.count);
    APPEND(graph->context, weights->taken, (WeightTensor){request, values});
    weights->taken_floats += count;
    graph->weight_count += request.is_statistic ? 0 : (int64_t)count;
    return values;
}

void weights_finish(const Weights *weights) {
    Graph *graph = weights->graph;
    for (int i = 0; i < weights->waiting.count; i++)
        generate(weights, &weights->waiting.items[i].request, weights->waiting.items[i].values);
    for (int i = 0; graph->learned && i < weights->taken.count; i++) {
        WeightRequest request = weights->taken.items[i].request;
        LearnedTensor tensor = {request.name, request.rank, {0}, request.is_statistic, weights->taken.items[i].values};
        memcpy(tensor.shape, request.shape, sizeof tensor.shape);
        APPEND(graph->context, graph->learned->tensors, tensor);
    }
    size_t needed = weights->taken_floats * sizeof(float);
    if (weights->source == FROM_BLOB && weights->bytes.size != needed)
        fail(weights->graph->context, weights->named_at,
             "'%s' has %zu bytes (%zu floats), but the model needs %zu bytes (%zu float32 weights)%s", weights->path,
             weights->bytes.size, weights->bytes.size / sizeof(float), needed, weights->taken_floats, weights->advice);
}

WeightTensors weights_taken(const Weights *weights) {
    return weights->taken;
}

void weights_write(Text *file, WeightTensors tensors) {
    Context *context = file->context;
    Text header = {context};
    text_printf(&header, "{");
    size_t offset = 0;
    for (int i = 0; i < tensors.count; i++) {
        const WeightRequest *request = &tensors.items[i].request;
        size_t end = offset + weight_request_count(request) * sizeof(float);
        text_printf(&header, "%s%s:{\"dtype\":\"F32\",\"shape\":%s,\"data_offsets\":[%zu,%zu]}", i ? "," : "",
                    json_quote(context, request->name), describe_shape(context, request->shape, request->rank), offset,
                    end);
        offset = end;
    }
    text_printf(&header, "}%*s", (int)(7 - header.length % 8), ""); // aligns the data
    uint64_t length = header.length;
    text_append(file, (const char *)&length, sizeof length);
    text_append(file, header.data, header.length);
    for (int i = 0; i < tensors.count; i++)
        text_append(file, (const char *)tensors.items[i].values,
                    weight_request_count(&tensors.items[i].request) * sizeof(float));
}
