// Writes a Graph as model JSON, with a layer for each stage. An upscaler description already stands for model JSON,
// which is written as it is.
#include "compiler/expand/expand.h"

#include "compiler/expand/writer.h"
#include "compiler/import/import.h"
#include "compiler/import/upscaler.h"

// A stage's layer. An activation, then a rounding, take over the entry of a source that nothing else uses.
typedef struct {
    const char *members; // NULL if the stage has no layer of its own
    int conv;            // the stage whose weights it needs, or -1
    bool activated, rounded;
} Entry;

// Importing puts a stage that removes NaN after each input that can hold one, and will do so again.
static bool is_cleaned_input(const Graph *graph, int stage) {
    const Stage *before = graph_stage(graph, max_int(stage - 1, 0));
    return stage > 0 && before->kind == STAGE_INPUT && before->format != FORMAT_UNORM8;
}

static void choose_names(Writer *writer) {
    const Graph *graph = writer->graph;
    Table used = {writer->context};
    for (int i = 0; i < graph->parameters.count; i++)
        graph->parameters.items[i].name = text_unique(&used, graph->parameters.items[i].name);
    for (int i = 0; i < graph->inputs.count; i++)
        writer->names[graph->inputs.items[i].stage] = text_unique(&used, graph->inputs.items[i].name);
    for (int i = 0; i < graph->stages.count; i++)
        if (!writer->names[i])
            writer->names[i] =
                is_cleaned_input(graph, i) ? writer->names[i - 1] : text_unique(&used, graph_stage(graph, i)->name);
}

static int *count_uses(const Graph *graph) {
    int *uses = NEW(graph->context, int, graph->stages.count);
    for (int i = 0; i < graph->stages.count; i++) {
        const Stage *stage = graph_stage(graph, i);
        IntList sources = graph_sources(graph->context, graph, i);
        for (int k = 0; k < sources.count; k++)
            uses[sources.items[k]]++;
        for (int k = 0; stage->kind == STAGE_MAP && k < stage->map.node_count; k++)
            if (stage->map.nodes[k].kind == NODE_SIZE && stage->map.nodes[k].stage >= 0)
                uses[stage->map.nodes[k].stage]++;
        if (stage->kind == STAGE_STATE)
            uses[stage->state.source]++;
    }
    for (int i = 0; i < graph->outputs.count; i++)
        uses[graph->outputs.items[i].stage]++;
    return uses;
}

static void write_pair(Text *text, const char *key, const int pair[2], int usual) {
    if (pair[0] != usual || pair[1] != usual)
        text_printf(text, ", \"%s\": %s", key, pair_json(text->context, pair[0], pair[1]));
}

static const char *conv_members(const Writer *writer, const Stage *stage) {
    Context *context = writer->context;
    const Conv *conv = &stage->conv;
    Text text = {context};
    text_printf(&text, "\"type\": \"conv\", \"input\": %s, \"channels\": %d", stage_json(writer, conv->source),
                stage->channels);
    write_pair(&text, "size", conv->size, 0);
    write_pair(&text, "stride", conv->stride, 1);
    write_pair(&text, "dilation", conv->dilation, 1);
    if (conv->groups != 1)
        text_printf(&text, ", \"groups\": %d", conv->groups);
    const char *before = pair_json(context, conv->pad_before[0], conv->pad_before[1]);
    const char *after = pair_json(context, conv->pad_after[0], conv->pad_after[1]);
    if (strcmp(before, after) == 0)
        text_printf(&text, ", \"padding\": %s", before);
    else
        text_printf(&text, ", \"padding\": {\"before\": %s, \"after\": %s}", before, after);
    return text.data;
}

static void add_conv_tensors(Writer *writer, const Stage *stage, const char *name) {
    Context *context = writer->context;
    const Conv *conv = &stage->conv;
    int shape[4] = {stage->channels, graph_stage(writer->graph, conv->source)->channels / conv->groups, conv->size[1],
                    conv->size[0]};
    APPEND(context, writer->tensors, (WeightTensor){weights_of_conv(context, name, shape), conv->weights});
    APPEND(context, writer->tensors, (WeightTensor){weights_of_bias(context, name, stage->channels), conv->bias});
}

static Entry take_over(Entry *source) {
    Entry entry = *source;
    source->members = NULL;
    return entry;
}

static Entry map_entry(Writer *writer, Entry *entries, const int *uses, int stage) {
    Context *context = writer->context;
    IntList sources = graph_sources(context, writer->graph, stage);
    Entry *source = sources.count == 1 && uses[sources.items[0]] == 1 ? &entries[sources.items[0]] : NULL;
    bool open = source && source->members && !source->rounded;
    if (open && recognize_rounding(writer, stage))
        return take_over(source);
    const char *activation = NULL, *members = recognize_layer(writer, stage, &activation);
    Entry entry = {members ? members : write_function_layer(writer, stage), -1};
    if (activation && open && !source->activated) {
        entry = take_over(source);
        entry.members = arena_printf(context, "%s, %s", entry.members, activation);
    }
    entry.activated = activation != NULL;
    return entry;
}

static Entry *make_entries(Writer *writer) {
    static const char *const reductions[] = {"mean", "max", "sum"};
    Context *context = writer->context;
    const int *uses = count_uses(writer->graph);
    Entry *entries = NEW(context, Entry, writer->graph->stages.count);
    for (int i = 0; i < writer->graph->stages.count; i++) {
        const Stage stage = *graph_stage(writer->graph, i);
        if (stage.kind == STAGE_CONV)
            entries[i] = (Entry){conv_members(writer, &stage), i};
        else if (stage.kind == STAGE_REDUCE)
            entries[i] = (Entry){arena_printf(context, "\"type\": \"global_pool\", \"mode\": \"%s\", \"input\": %s",
                                              reductions[stage.reduce.kind], stage_json(writer, stage.reduce.source)),
                                 -1};
        else if (stage.kind == STAGE_MAP && !is_cleaned_input(writer->graph, i))
            entries[i] = map_entry(writer, entries, uses, i);
        entries[i].rounded = stage.format != FORMAT_FLOAT32;
    }
    return entries;
}

// Ends the previous entry of a list, and starts one with its name.
static void begin_entry(Text *text, const char *name) {
    text_printf(text, "%s\n    {\"name\": %s", text->data[text->length - 1] == '[' ? "" : "},",
                json_quote(text->context, name));
}

static void end_list(Text *text, const char *after) {
    text_printf(text, "%s]%s", text->data[text->length - 1] == '[' ? "" : "}\n  ", after);
}

static void write_storage(Text *text, Format format, TensorLayout layout) {
    if (format != FORMAT_FLOAT32)
        text_printf(text, ", \"format\": \"%s\"", format_name(format));
    if (layout == LAYOUT_NHWC)
        text_printf(text, ", \"layout\": \"nhwc\"");
}

static void write_numbers(Text *text, const char *key, const float *numbers, int count) {
    text_printf(text, ", \"%s\": [", key);
    for (int i = 0; i < count; i++)
        text_printf(text, "%s%s", float_text(text->context, numbers[i]), i + 1 < count ? ", " : "]");
}

static void write_padding(Text *text, const Graph *graph) {
    bool any = false;
    for (Base base = BASE_RENDER; base <= BASE_DISPLAY; base++) {
        const Padding *x = &graph->padding[base][0], *y = &graph->padding[base][1];
        if (x->modulus == 1 && y->modulus == 1)
            continue;
        text_printf(text, "%s%s: {\"multiple\": %s", any ? ", " : "  \"padding\": {",
                    grid_json(text->context, &(Grid){base}), pair_json(text->context, x->modulus, y->modulus));
        write_pair(text, "remainder", (int[]){x->residue, y->residue}, 0);
        text_printf(text, "}");
        any = true;
    }
    text_printf(text, "%s", any ? "},\n" : "");
}

static void write_fixed_size(Text *text, const Graph *graph) {
    const int *render = graph->fixed_size[BASE_RENDER], *display = graph->fixed_size[BASE_DISPLAY];
    if (!graph->fixed_cause)
        return;
    text_printf(text, "  \"fixed_size\": {\"render\": [%d, %d]", render[0], render[1]);
    write_pair(text, "display", display, 0);
    text_printf(text, "},\n");
}

static void write_interface(Text *text, const Writer *writer) {
    const Graph *graph = writer->graph;
    text_printf(text, "  \"inputs\": [");
    for (int i = 0; i < graph->inputs.count; i++) {
        const Input *input = &graph->inputs.items[i];
        begin_entry(text, writer->names[input->stage]);
        text_printf(text, ", \"channels\": %d, \"grid\": %s", input->channels, grid_json(text->context, &input->grid));
        write_storage(text, input->format, input->layout);
        write_numbers(text, "range", input->range, 2);
        if (input->typical[0] != input->range[0] || input->typical[1] != input->range[1])
            write_numbers(text, "typical", input->typical, 2);
    }
    end_list(text, ",\n  \"parameters\": [");
    for (int i = 0; i < graph->parameters.count; i++) {
        const Parameter *parameter = &graph->parameters.items[i];
        begin_entry(text, parameter->name);
        write_numbers(text, "default", parameter->defaults, parameter->count);
        if (parameter->range[0] < parameter->range[1])
            write_numbers(text, "range", parameter->range, 2);
    }
    end_list(text, ",\n  \"state\": [");
    for (int i = 0; i < graph->stages.count; i++) {
        const Stage *stage = graph_stage(graph, i);
        if (stage->kind != STAGE_STATE)
            continue;
        begin_entry(text, writer->names[i]);
        text_printf(text, ", \"of\": %s, \"age\": %d, \"channels\": %d, \"grid\": %s",
                    stage_json(writer, stage->state.source), stage->state.age, stage->channels,
                    grid_json(text->context, &stage->grid));
    }
}

static const char *graph_members(Writer *writer) {
    const Graph *graph = writer->graph;
    choose_names(writer);
    const Entry *entries = make_entries(writer);
    Text text = {writer->context};
    write_padding(&text, graph);
    write_fixed_size(&text, graph);
    write_interface(&text, writer);
    end_list(&text, ",\n  \"layers\": [");
    for (int i = 0; i < graph->stages.count; i++) {
        if (!entries[i].members)
            continue;
        begin_entry(&text, writer->names[i]);
        text_printf(&text, ", %s", entries[i].members);
        write_storage(&text, graph_stage(graph, i)->format, LAYOUT_NCHW);
        if (entries[i].conv >= 0)
            add_conv_tensors(writer, graph_stage(graph, entries[i].conv), writer->names[i]);
    }
    end_list(&text, ",\n  \"outputs\": [");
    for (int i = 0; i < graph->outputs.count; i++) {
        const Output *output = &graph->outputs.items[i];
        begin_entry(&text, output->name);
        text_printf(&text, ", \"of\": %s, \"format\": \"%s\"", stage_json(writer, output->stage),
                    format_name(output->format));
        write_storage(&text, FORMAT_FLOAT32, output->layout);
    }
    end_list(&text, "\n");
    return text.data;
}

// NULL unless the file is an upscaler description.
static const char *described_members(Writer *writer, const char *path) {
    const Json *root = upscaler_read_file(writer->context, path);
    if (!root)
        return NULL;
    writer->tensors = weights_taken(upscaler_import(graph_create(writer->context, "weights"), path, root));
    if (json_bool_or(root, "guided", false))
        text_printf(&writer->code, "%s\n", pixel_library_text("guided.px"));
    text_printf(&writer->code, "%s\n%s", pixel_library_text("upscaler.px"), pixel_library_text("temporal.px"));
    return upscaler_members(root);
}

FileList expand_model(Context *context, const char *path, const char *folder) {
    Graph *graph = import_model(context, path);
    Writer writer = {context,
                     graph,
                     NEW(context, const char *, graph->stages.count),
                     .code = {context},
                     .function_bodies = {context},
                     .function_names = {context}};
    const char *members = described_members(&writer, path);
    members = members ? members : graph_members(&writer);
    FileList files = {0};
    APPEND(context, files, (File){arena_printf(context, "%s/%s.json", folder, graph->name)});
    Text json = {context}, weights = {context};
    text_printf(&json, "{\n  \"version\": %d,\n", MODEL_VERSION);
    if (graph->note)
        text_printf(&json, "  \"note\": %s,\n", json_quote(context, graph->note));
    Rendering rendering = graph->rendering;
    if (rendering.jitter_amplitude != USUAL_RENDERING.jitter_amplitude ||
        rendering.mip_offset != USUAL_RENDERING.mip_offset)
        text_printf(&json, "  \"rendering\": {\"jitter_amplitude\": %s, \"mip_offset\": %s},\n",
                    json_number(context, rendering.jitter_amplitude), json_number(context, rendering.mip_offset));
    if (writer.tensors.count) {
        const char *name = arena_printf(context, "%s.safetensors", graph->name);
        weights_write(&weights, writer.tensors);
        text_printf(&json, "  \"weights\": %s,\n", json_quote(context, name));
        APPEND(context, files, (File){arena_printf(context, "%s/%s", folder, name), weights.data, weights.length});
    }
    if (writer.code.length) {
        const char *name = arena_printf(context, "%s.px", graph->name);
        text_printf(&json, "  \"sources\": [%s],\n", json_quote(context, name));
        APPEND(context, files,
               (File){arena_printf(context, "%s/%s", folder, name), writer.code.data, writer.code.length});
    }
    text_printf(&json, "%s}\n", members);
    files.items[0].data = json.data;
    files.items[0].size = json.length;
    return files;
}
