// The fuzz targets for a model's files: JSON, ONNX and weights.
#include "backends/weights_asset.h"
#include "compiler/import/import.h"
#include "compiler/import/weights.h"
#include "runtime/kiln_playback.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/onnx_seeds.h"
#include "tests/model_text.h"
#include "tests/onnx_writer.h"
#include "tests/random_model.h"

// Model JSON and the upscaler description.

static const void *prepare_model(const Workspace *workspace) {
    Context *context = workspace->context;
    StringList shipped = folder_list(context, "models", ".json");
    for (int i = 0; i < shipped.count; i++) {
        Bytes bytes = file_read(context, arena_printf(context, "models/%s", shipped.items[i]), NOWHERE);
        write_bytes(context, workspace->folder, shipped.items[i], bytes.data, bytes.size);
        fuzz_add_seed(workspace, bytes.data, bytes.size);
    }
    for (uint64_t i = 0, seed = 1; i < 32; i++) {
        Recipe recipe = random_recipe(&seed, 4);
        const char *text = double_quoted(context, random_model(context, &recipe));
        fuzz_add_seed(workspace, text, strlen(text));
    }
    write_text(context, workspace->folder, "f.px", "vec f(image source) { return 2 * read(source); }");
    OnnxWriter *writer = writer_begin(context, 17, "1 0 0 0");
    writer->folder = workspace->folder;
    writer_node(writer, "Softmax", "x", "y");
    writer_int(writer, "axis", 1);
    writer_save(writer);
    return NULL;
}

static void read_model(Context *context, const char *folder, const void *fixture, Bytes input) {
    (void)fixture;
    const char *path = write_bytes(context, folder, "model.json", input.data, input.size);
    if (input.size % 8)
        fuzz_use_graph(context, import_model(context, path), input);
    else
        import_for_training(context, path);
}

const FuzzTarget fuzz_model = {"model", mutate_json, prepare_model, read_model};

// ONNX.

static const void *prepare_onnx(const Workspace *workspace) {
    static const float side_file[64] = {1, 2, 3};
    write_bytes(workspace->context, workspace->folder, "weights.bin", side_file, sizeof side_file);
    add_onnx_seeds(workspace);
    return write_model_text(workspace->context, workspace->folder,
                            "{'version': 1, 'inputs': [{'name': 'in', 'channels': 4, 'grid': {'divide': 2}}],"
                            " 'layers': [{'name': 'net', 'type': 'onnx', 'file': 'model.onnx', 'inputs': ['in']}],"
                            " 'outputs': [{'name': 'net'}]}");
}

// Some inputs are read as a layer of the model at `fixture`.
static void read_onnx(Context *context, const char *folder, const void *fixture, Bytes input) {
    const char *path = write_bytes(context, folder, "model.onnx", input.data, input.size);
    fuzz_use_graph(context, import_model(context, input.size % 16 ? path : fixture), input);
}

const FuzzTarget fuzz_onnx = {"onnx", mutate_onnx, prepare_onnx, read_onnx};

// Weights. Each input is read as safetensors, as a blob, and as the runtime's file of external weights.

static const WeightRequest requests[] = {{"a.weight", 4, {2, 1, 1, 3}, 1}, {"a.bias", 1, {2}, 1}, {"gain", 1, {1}, 1}};

static kiln_plan plan_without_weights(void) {
    return (kiln_plan){KILN_PLAN_VERSION,
                       "model",
                       "portable",
                       .weight_bytes = 16,
                       .weights_file = "portable.weights",
                       .fingerprint = "0123456789abcdef"};
}

static WeightTensors take_requests(Weights *weights) {
    for (int i = 0; i < COUNT_OF(requests); i++)
        weights_take(weights, requests[i]);
    weights_finish(weights);
    return weights_taken(weights);
}

static const void *prepare_weights(const Workspace *workspace) {
    static const uint32_t words[9] = {1, 2, 3, 4};
    fuzz_add_seed(workspace, words, sizeof words);
    Text file = {workspace->context};
    weights_write(&file, take_requests(weights_from_seed(graph_create(workspace->context, "model"), 1)));
    fuzz_add_seed(workspace, file.data, file.length);
    kiln_plan plan = plan_without_weights();
    plan.weights = words;
    Bytes asset = weights_asset(workspace->context, &plan);
    fuzz_add_seed(workspace, asset.data, asset.size);
    return NULL;
}

// Changes a safetensors file's header, and keeps its length right.
static Bytes mutate_safetensors(Context *context, uint64_t *seed, Bytes input, Bytes donor) {
    (void)donor;
    uint64_t length = 0;
    if (input.size > sizeof length)
        memcpy(&length, input.data, sizeof length);
    if (!length || length > input.size - sizeof length || *seed % 2)
        return (Bytes){0};
    Bytes old = {input.data + sizeof length, length}, header = mutate_json(context, seed, old, old);
    Text file = {context};
    length = header.size;
    text_append(&file, (const char *)&length, sizeof length);
    text_append(&file, header.data, header.size);
    text_append(&file, old.data + old.size, input.size - sizeof length - old.size);
    return (Bytes){file.data, length ? file.length : 0};
}

static void read_weights_file(Context *context, void *path) {
    Graph *graph = graph_create(context, "model");
    graph->where = (Location){"model.json"};
    take_requests(weights_from_file(graph, path, graph->where));
}

static void read_weights(Context *context, const char *folder, const void *fixture, Bytes input) {
    (void)fixture;
    const char *const names[] = {"weights.safetensors", "weights.bin"};
    for (int i = 0; i < COUNT_OF(names); i++)
        fuzz_try(context, read_weights_file, (void *)write_bytes(context, folder, names[i], input.data, input.size));
    kiln_plan plan = plan_without_weights();
    kiln_load_weights(&plan, COPY(context, char, input.data, input.size), input.size, &(kiln_error){0});
}

const FuzzTarget fuzz_weights = {"weights", mutate_safetensors, prepare_weights, read_weights};
