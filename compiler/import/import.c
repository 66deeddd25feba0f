// Chooses the importer for a model file.
#include "compiler/import/import.h"

#include "compiler/import/model.h"
#include "compiler/import/onnx.h"
#include "compiler/import/upscaler.h"

static void read_model(Context *context, void *argument) {
    Graph *graph = argument;
    const char *path = graph->where.file;
    if (path_has_extension(path, ".json")) {
        const Json *root = template_read_file(graph, path, upscaler_stand_in);
        if (upscaler_is_described(root))
            upscaler_import(graph, path, root);
        else
            model_import(graph, root, NULL);
    } else if (path_has_extension(path, ".onnx")) {
        onnx_import_model(graph, path);
    } else {
        fail(context, graph->where, "a model is a .json or an .onnx file");
    }
}

static Graph *import(Context *context, const char *path, Learned *learned) {
    path = arena_printf(context, "%s", path);
    Graph *graph = graph_create(context, path_stem(context, path));
    graph->learned = learned;
    graph->where = (Location){path};
    graph->spare_nodes = MAX_MODEL_NODES;
    context_reading(context, path, read_model, graph);
    graph->spare_nodes = -1;
    graph->where = (Location){path};
    graph_verify(graph);
    return graph;
}

Graph *import_model(Context *context, const char *path) {
    return import(context, path, NULL);
}

Graph *import_for_training(Context *context, const char *path) {
    return import(context, path, NEW(context, Learned, 1));
}
