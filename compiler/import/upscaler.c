// Checks an upscaler description and writes out the model JSON that it stands for. The per-pixel code is in
// models/lib/upscaler.px and guided.px.
#include "compiler/import/upscaler.h"

#include "compiler/import/model.h"

enum { ENCODER1, ENCODER2, BOTTLENECK, DECODER2, DECODER1, HEAD, CONV_COUNT };
enum { COLOR_CHANNELS = 3, PACKED_GBUFFER_CHANNELS = 5, MAX_WIDTH = 256 };
enum { TEMPORAL_CHANNELS = 7 }; // history 3, luma delta, jitter 2, distance

static const char *const conv_names[CONV_COUNT] = {"encoder1", "encoder2", "bottleneck",
                                                   "decoder2", "decoder1", "head"};

typedef struct {
    Context *context;
    bool depth_input, learned_blend, guided, sharpen, reactive, changing_exposure;
    int gbuffer_channels, weight_count;
    int inputs[CONV_COUNT], outputs[CONV_COUNT];
    const char *tonemap; // the arguments that select it: curve, peak and gamma
    float history_clamp, max_samples, max_alpha, detail_low, detail_high, depth_tolerance;
} Upscaler;

bool upscaler_is_described(const Json *root) {
    return json_find(root, "arch") || json_find(root, "lr_net") || json_find(root, "tonemap");
}

static void check_derived(const Json *arch, const char *key, int expected, const char *reason) {
    const Json *value = json_find(arch, key);
    if (value && json_int(value, 0, INT32_MAX) != expected)
        fail(arch->context, value->where, "'%s' should be %d: %s", key, expected, reason);
}

static void read_widths(Upscaler *upscaler, const Json *arch) {
    const Json *hidden = json_array(json_get(arch, "hidden"));
    if (hidden->count != HEAD)
        fail(arch->context, hidden->where, "'hidden' needs %d widths, not %d", HEAD, hidden->count);
    int *outputs = upscaler->outputs;
    for (int i = 0; i < HEAD; i++)
        outputs[i] = upscaler->inputs[i + 1] = json_int(&hidden->items[i], 1, MAX_WIDTH);
    if (outputs[BOTTLENECK] != outputs[ENCODER2] || outputs[DECODER2] != outputs[ENCODER1])
        fail(arch->context, hidden->where,
             "the skips are added, so the first and fourth widths must be equal, and the second and third");
    upscaler->depth_input = json_bool(json_get(arch, "depth_input"));
    int gbuffer = json_int_or(arch, "gbuffer_channels", 0, MAX_WIDTH, PACKED_GBUFFER_CHANNELS);
    upscaler->gbuffer_channels = json_bool(json_get(arch, "gbuffer_input")) ? gbuffer : 0;
    upscaler->inputs[ENCODER1] = COLOR_CHANNELS + upscaler->depth_input;
    upscaler->inputs[HEAD] += TEMPORAL_CHANNELS + upscaler->gbuffer_channels;
    check_derived(arch, "lowpass_in", upscaler->inputs[ENCODER1], "3 of colour, and 1 if 'depth_input' is true");
    check_derived(arch, "highpass_in", upscaler->inputs[HEAD], "the last hidden width, 7, and the G-buffer's channels");
}

static int conv_weight_count(int inputs, int outputs) {
    return outputs * (9 * inputs + 1);
}

// Descriptions with the larger head say `"out": 3` too, so only the count of weights tells the heads apart.
static void read_head(Upscaler *upscaler, const Json *arch) {
    int body = 0;
    for (int i = 0; i < HEAD; i++)
        body += conv_weight_count(upscaler->inputs[i], upscaler->outputs[i]);
    int plain = body + conv_weight_count(upscaler->inputs[HEAD], 3);
    int learned = body + conv_weight_count(upscaler->inputs[HEAD], 4) + 1;
    const Json *params = json_get(arch, "params");
    upscaler->weight_count = json_int(params, 0, INT32_MAX);
    if (upscaler->weight_count != plain && upscaler->weight_count != learned)
        fail(arch->context, params->where,
             "'params' is %d, but this architecture has %d (a head with 3 outputs) or %d (4 outputs and a scalar)",
             upscaler->weight_count, plain, learned);
    upscaler->learned_blend = upscaler->weight_count == learned;
    upscaler->outputs[HEAD] = COLOR_CHANNELS + upscaler->learned_blend;
    if (json_int_or(arch, "out", 3, 4, 3) > upscaler->outputs[HEAD])
        fail(arch->context, params->where, "with 'out' 4, 'params' should be %d", learned);
}

static void read_guided(Upscaler *upscaler, const Json *description) {
    upscaler->guided = json_bool_or(description, "guided", false);
    if (upscaler->guided && (!upscaler->learned_blend || upscaler->gbuffer_channels != PACKED_GBUFFER_CHANNELS))
        fail(upscaler->context, json_get(description, "guided")->where,
             "'guided' needs the head with 4 outputs and the G-buffer of %d channels; set it to false for this 'arch'",
             PACKED_GBUFFER_CHANNELS);
}

static void read_tonemap(Upscaler *upscaler, const Json *tonemap) {
    json_allow_keys(tonemap, "mode lmax gamma");
    int curve = json_choice(json_get(tonemap, "mode"), "bounded_reinhard logarithmic hlg"); // as in color.px
    json_get(tonemap, "lmax");
    float peak = json_bounded_or(tonemap, "lmax", 0.01f, HALF_MAX, 1);
    float gamma = json_bounded_or(tonemap, "gamma", 0.1f, 10, curve == 0 ? 2.2f : 1);
    upscaler->tonemap = arena_printf(upscaler->context, "%d, %s, %s", curve, text_float(upscaler->context, peak),
                                     text_float(upscaler->context, gamma));
}

static void read_accumulation(Upscaler *upscaler, const Json *accumulation) {
    json_allow_keys(accumulation, "max_samples max_alpha detail_low detail_high depth_tolerance");
    upscaler->max_samples = (float)json_int_or(accumulation, "max_samples", 1, 1024, 32);
    upscaler->max_alpha = json_bounded_or(accumulation, "max_alpha", 0, 1, 0.95f);
    upscaler->detail_low = json_bounded_or(accumulation, "detail_low", 0, 1, 0.02f);
    upscaler->detail_high = json_bounded_or(accumulation, "detail_high", 0, 1, 0.1f);
    upscaler->depth_tolerance = json_bounded_or(accumulation, "depth_tolerance", 0, 1000, 0.1f);
    if (upscaler->detail_low >= upscaler->detail_high)
        fail(upscaler->context, accumulation->where, "'detail_low' must be below 'detail_high'");
}

// These keys have one meaning that Kiln knows; any other must not pass for it.
static void check_fixed_choices(const Json *description) {
    const Json *net = json_object(json_find(description, "lr_net")), *space = json_find(description, "blend_space");
    json_allow_keys(net, "type downsample upsample skip");
    json_choice_or(net, "type", "unet2", 0);
    json_choice_or(net, "downsample", "avgpool2x2", 0);
    json_choice_or(net, "upsample", "nearest2x", 0);
    json_choice_or(net, "skip", "residual_add", 0);
    json_choice_or(description, "output_space", "ycocg", 0);
    json_string_or(description, "scene", NULL);
    if (space && strncmp(json_string(space), "perceptual", strlen("perceptual")) != 0)
        fail(space->context, space->where, "'blend_space' must start with 'perceptual': blending follows the tonemap");
}

static Upscaler read_description(const Json *description) {
    json_int_or(description, "version", 1, 1, 1);
    json_allow_keys(description,
                    "arch lr_net tonemap blend_space output_space history_clamp scene version note "
                    "base weights rendering guided unguided sharpen reactive changing_exposure accumulation");
    const Json *arch = json_get(description, "arch");
    json_allow_keys(arch, "depth_input gbuffer_input gbuffer_channels lowpass_in highpass_in out hidden params");
    check_fixed_choices(description);
    Upscaler upscaler = {description->context, .sharpen = json_bool_or(description, "sharpen", false),
                         .reactive = json_bool_or(description, "reactive", false),
                         .changing_exposure = json_bool_or(description, "changing_exposure", false),
                         .history_clamp = json_bounded_or(description, "history_clamp", 0, 1000, 1.5f)};
    read_widths(&upscaler, arch);
    read_head(&upscaler, arch);
    read_guided(&upscaler, description);
    read_tonemap(&upscaler, json_get(description, "tonemap"));
    read_accumulation(&upscaler, json_object(json_find(description, "accumulation")));
    return upscaler;
}

// The text is written with ' for ", and every entry ends with a comma, which end_list() takes back from the last.

static void end_list(Text *text, const char *next) {
    text->length -= strlen(",\n");
    text_printf(text, "\n  ],\n  '%s': [\n", next);
}

static void write_interface(Text *text, const Upscaler *upscaler) {
    text_printf(text,
                "  'inputs': [\n"
                "    {'name': 'color', 'channels': 3, 'format': 'float16', 'range': [0, 65504], 'typical': [0, 2]},\n"
                "    {'name': 'depth', 'channels': 1, 'typical': [0.4, 0.6]},\n"
                "    {'name': 'motion', 'channels': 2, 'format': 'float16', 'range': [-2, 2], "
                "'typical': [-0.02, 0.02]},\n");
    if (upscaler->gbuffer_channels == PACKED_GBUFFER_CHANNELS)
        text_printf(text, "    {'name': 'hr_depth', 'channels': 1, 'grid': 'display'},\n"
                          "    {'name': 'hr_normal', 'channels': 3, 'grid': 'display', 'format': 'unorm8'},\n"
                          "    {'name': 'hr_albedo', 'channels': 3, 'grid': 'display', 'format': 'unorm8'},\n");
    else if (upscaler->gbuffer_channels)
        text_printf(text, "    {'name': 'gbuffer', 'channels': %d, 'grid': 'display', 'range': [-1, 1]},\n",
                    upscaler->gbuffer_channels);
    if (upscaler->reactive)
        text_printf(text, "    {'name': 'reactive', 'channels': 1, 'format': 'unorm8'},\n");
    end_list(text, "parameters");
    text_printf(text, "    {'name': 'jitter', 'default': [0, 0], 'range': [-0.5, 0.5]},\n"
                      "    {'name': 'motion_scale', 'default': [1, 1], 'range': [-1, 1]},\n"
                      "    {'name': 'exposure', 'default': 1, 'range': [0.5, 2]},\n"
                      "    {'name': 'inverted_depth', 'default': 0, 'range': [0, 1]},\n");
    if (upscaler->sharpen)
        text_printf(text, "    {'name': 'sharpness', 'default': 0.5, 'range': [0, 1]},\n");
    end_list(text, "state");
    text_printf(text, "    {'name': 'history', 'of': 'blended', 'channels': 4, 'grid': 'display'},\n"
                      "    {'name': 'previous_depth', 'of': 'depth', 'channels': 1},\n");
    if (upscaler->changing_exposure)
        text_printf(text, "    {'name': 'previous_exposure', 'of': 'exposed', 'channels': 1, 'grid': 'unit'},\n");
}

static void write_conv(Text *text, const Upscaler *upscaler, int conv, const char *rest) {
    text_printf(text, "    {'name': '%s', 'type': 'conv', 'channels': %d%s%s},\n", conv_names[conv],
                upscaler->outputs[conv], conv == HEAD ? "" : ", 'activation': 'relu'", rest);
}

static void write_call(Text *text, const char *name, const char *function, const char *arguments, const char *rest) {
    text_printf(text, "    {'name': '%s', 'type': 'pixel', 'function': '%s'%s,\n     'arguments': [%s]},\n", name,
                function, rest, arguments);
}

// One of the functions that upscaler.px and guided.px each have.
static const char *own_function(const Upscaler *upscaler, const char *name) {
    return arena_printf(upscaler->context, "%s_%s", upscaler->guided ? "guided" : "upscaler", name);
}

// Only float16 values are filtered by the hardware, so all that the display resolution samples has that format.
#define FLOAT16 ", 'format': 'float16'"
#define ON_DISPLAY ", 'grid': 'display'"

static void write_render_layers(Text *text, const Upscaler *upscaler) {
    Context *context = upscaler->context;
    write_call(text, "encoded", "upscaler_encode", arena_printf(context, "'color', 'exposure', %s", upscaler->tonemap),
               "");
    if (upscaler->depth_input)
        write_call(text, "network_input", own_function(upscaler, "with_depth"), "'encoded', 'depth', 'inverted_depth'",
                   "");
    for (int conv = ENCODER1; conv <= ENCODER2; conv++) {
        write_conv(text, upscaler, conv, "");
        text_printf(text, "    {'name': 'pool%d', 'type': 'pool', 'mode': 'mean'},\n", conv + 1);
    }
    write_conv(text, upscaler, BOTTLENECK, "");
    for (int level = 2; level >= 1; level--) {
        text_printf(text, "    {'name': 'up%d', 'type': 'upsample'},\n", level);
        text_printf(text, "    {'name': 'skip%d', 'type': 'add', 'inputs': ['up%d', 'encoder%d']},\n", level, level,
                    level);
        write_conv(text, upscaler, level == 2 ? DECODER2 : DECODER1, level == 2 ? "" : FLOAT16);
    }
    write_call(text, "bounds", own_function(upscaler, upscaler->reactive ? "reactive_bounds" : "bounds"),
               arena_printf(context, "%s'encoded', 'depth', 'previous_depth', 'motion', 'motion_scale', %s, %s",
                            upscaler->reactive ? "'reactive', " : "", text_float(context, upscaler->history_clamp),
                            text_float(context, upscaler->depth_tolerance)),
               FLOAT16);
    if (upscaler->guided)
        write_call(text, "samples", "guided_samples", "'encoded', 'depth', 'inverted_depth'", FLOAT16);
}

static void write_warp(Text *text, const Upscaler *upscaler) {
    const char *warp = arena_printf(upscaler->context, "'history', 'bounds', 'motion', 'motion_scale'%s",
                                    upscaler->guided ? ", 'samples', 'hr_depth', 'jitter', 'inverted_depth'" : "");
    if (upscaler->changing_exposure) {
        write_call(text, "exposed", "upscaler_exposure", "'exposure'", ", 'grid': 'unit'");
        warp = arena_printf(upscaler->context, "%s, 'previous_exposure', 'exposure', %s", warp, upscaler->tonemap);
    }
    write_call(text, "warped", own_function(upscaler, upscaler->changing_exposure ? "warp_exposed" : "warp"), warp, "");
}

static void write_head_input(Text *text, const Upscaler *upscaler) {
    write_call(text, "features", "upscaler_unjitter", "'decoder1', 'jitter'", ON_DISPLAY);
    if (upscaler->guided) {
        write_call(text, "evidence", "guided_evidence", "'warped', 'hr_normal', 'hr_albedo'", "");
        text_printf(text, "    {'name': 'head_input', 'type': 'concat', 'inputs': ['features', 'evidence']},\n");
        return;
    }
    write_call(text, "temporal", "upscaler_temporal", "'warped', 'bounds', 'jitter'", "");
    if (upscaler->gbuffer_channels == PACKED_GBUFFER_CHANNELS)
        write_call(text, "gbuffer", "upscaler_gbuffer", "'hr_depth', 'hr_normal', 'hr_albedo', 'inverted_depth'", "");
    text_printf(text,
                "    {'name': 'distance', 'type': 'slice', 'input': 'warped', 'first': 4, 'channels': 1},\n"
                "    {'name': 'head_input', 'type': 'concat', 'inputs': ['features', 'temporal', %s'distance']},\n",
                upscaler->gbuffer_channels ? "'gbuffer', " : "");
}

static void write_display_layers(Text *text, const Upscaler *upscaler) {
    Context *context = upscaler->context;
    write_warp(text, upscaler);
    write_head_input(text, upscaler);
    write_conv(text, upscaler, HEAD, "");
    const char *blend = arena_printf(context, "'head', 'warped', %s", text_float(context, upscaler->max_samples));
    if (upscaler->learned_blend)
        blend = arena_printf(context, "%s, %s, [%s, %s], {'weights': 'detail', 'count': 1}", blend,
                             text_float(context, upscaler->max_alpha), text_float(context, upscaler->detail_low),
                             text_float(context, upscaler->detail_high));
    if (upscaler->guided)
        blend = arena_printf(context, "%s, %s", blend, upscaler->tonemap);
    write_call(text, "blended", own_function(upscaler, upscaler->learned_blend ? "blend" : "accumulate"), blend,
               FLOAT16);
    write_call(text, "output", upscaler->sharpen ? own_function(upscaler, "sharpen") : "upscaler_decode",
               arena_printf(context, "'blended', %s'exposure', %s", upscaler->sharpen ? "'sharpness', " : "",
                            upscaler->tonemap),
               FLOAT16);
}

const char *upscaler_members(const Json *description) {
    Upscaler upscaler = read_description(description);
    Text text = {upscaler.context};
    write_interface(&text, &upscaler);
    end_list(&text, "layers");
    write_render_layers(&text, &upscaler);
    write_display_layers(&text, &upscaler);
    end_list(&text, "outputs");
    text_printf(&text, "    {'name': 'output'}\n  ]\n");
    for (char *quote = text.data; (quote = strchr(quote, '\''));)
        *quote = '"';
    return text.data;
}

// Scales a 3x3 kernel down, and makes it give nothing on a flat area.
static void keep_faint_edges(float *taps) {
    float mean = 0;
    for (int i = 0; i < 9; i++)
        mean += taps[i] / 9;
    for (int i = 0; i < 9; i++)
        taps[i] = 0.1f * (taps[i] - mean);
}

// Random weights alone would make noise. So the first three channels carry the colour from the first convolution along
// the outer skip to the head, and all else only marks the edges: the untrained picture is nearly a bilinear one.
static void pass_color_through(int conv, int inputs, int outputs, float *kernel, float *bias) {
    // These cancel along the way, and keep chroma above the ReLUs' zero.
    static const float lifts[CONV_COUNT] = {[ENCODER1] = 0.5f, [DECODER2] = 0.25f, [DECODER1] = -0.25f, [HEAD] = -0.5f};
    for (int c = 0; lifts[conv] != 0 && c < min_int(COLOR_CHANNELS, outputs); c++) {
        float *row = kernel + (ptrdiff_t)c * inputs * 9;
        for (int i = 0; i < inputs; i++)
            keep_faint_edges(row + (ptrdiff_t)i * 9);
        bias[c] = lifts[conv];
        if (conv != DECODER2 && c < inputs)
            row[c * 9 + 4] += 1;
    }
}

// A guided head corrects a picture that is there already, so it starts with faint corrections. No ReLU starts dead.
static void start_faint(int conv, int inputs, int outputs, float *kernel, float *bias) {
    for (int i = 0; conv == HEAD && i < outputs * inputs * 9; i++)
        kernel[i] *= 0.01f;
    for (int c = 0; c < outputs; c++)
        bias[c] = conv != HEAD ? 0.1f : c < COLOR_CHANNELS ? 0 : 1;
}

static Weights *untrained_weights(Graph *graph, const Upscaler *upscaler, Weights *seeded) {
    float *blob = NEW(graph->context, float, upscaler->weight_count), *next = blob;
    for (int conv = 0; conv < CONV_COUNT; conv++) {
        int inputs = upscaler->inputs[conv], outputs = upscaler->outputs[conv];
        WeightRequest kernel = weights_of_conv(graph->context, conv_names[conv], (int[]){outputs, inputs, 3, 3});
        WeightRequest bias = weights_of_bias(graph->context, conv_names[conv], outputs);
        size_t count = weight_request_count(&kernel);
        memcpy(next, weights_take(seeded, kernel), count * sizeof *next);
        memcpy(next + count, weights_take(seeded, bias), (size_t)outputs * sizeof *next);
        (upscaler->guided ? start_faint : pass_color_through)(conv, inputs, outputs, next, next + count);
        next += count + outputs;
    }
    graph->weight_count = 0; // they are counted as the layers take them from the blob
    return weights_from_floats(graph, blob, (size_t)upscaler->weight_count);
}

static Weights *open_weights(Graph *graph, const char *path, const Json *description) {
    const Json *named = json_find(description, "weights");
    if (named) {
        Upscaler upscaler = read_description(description);
        Weights *weights = model_open_weights(graph, named);
        return named->kind == JSON_OBJECT ? untrained_weights(graph, &upscaler, weights) : weights;
    }
    const char *blob = arena_printf(graph->context, "%s.bin", path_stem(graph->context, path));
    blob = path_beside(graph->context, path, blob);
    if (!path_exists(blob))
        fail(graph->context, (Location){path}, "there is no '%s'; put the blob there, or name it with \"weights\"",
             blob);
    return weights_from_file(graph, blob, (Location){path});
}

Weights *upscaler_import(Graph *graph, const char *path, const Json *description) {
    Context *context = graph->context;
    const char *text = arena_printf(context, "{\"version\": %d,\n%s}", MODEL_VERSION, upscaler_members(description));
    Weights *weights = open_weights(graph, path, description);
    const char *label = arena_printf(context, "%s (expanded)", path);
    model_import(graph, json_parse(context, label, (Bytes){text, strlen(text)}), weights);
    graph->note = json_string_or(description, "note", NULL);
    model_read_rendering(graph, description);
    return weights;
}
