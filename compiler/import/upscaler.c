// Checks an upscaler description, finds its weights, and imports the model JSON that it stands for.
#include "compiler/import/upscaler.h"

#include "compiler/import/model.h"
#include "compiler/import/upscaler_design.h"

enum { MAX_WIDTH = 256 };
enum { TEMPORAL_CHANNELS = 7 }; // history 3, luma delta, jitter 2, distance

bool upscaler_is_described(const Json *root) {
    return json_find(root, "arch") || json_find(root, "lr_net") || json_find(root, "tonemap");
}

// A base that has become guided names its earlier self. Weights and shapes that say nothing of that were made for it.
const Json *upscaler_stand_in(const Json *base, const Derived *derived) {
    bool has_own = false;
    for (; derived; derived = derived->next) {
        const Json *weights = json_find(derived->own, "weights");
        if (json_find(derived->own, "guided"))
            return NULL;
        has_own |= json_find(derived->own, "arch") || (weights && weights->kind == JSON_STRING);
    }
    return has_own ? json_find(base, "unguided") : NULL;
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

const char *upscaler_members(const Json *description) {
    Upscaler upscaler = read_description(description);
    return upscaler_write_members(&upscaler);
}

static Weights *open_weights(Graph *graph, const char *path, const Json *description, const Upscaler *upscaler) {
    const Json *named = json_find(description, "weights");
    if (named) {
        Weights *weights = model_open_weights(graph, named);
        return named->kind == JSON_OBJECT ? upscaler_untrained_weights(graph, upscaler, weights) : weights;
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
    Upscaler upscaler = read_description(description);
    const char *text =
        arena_printf(context, "{\"version\": %d,\n%s}", MODEL_VERSION, upscaler_write_members(&upscaler));
    Weights *weights = open_weights(graph, path, description, &upscaler);
    if (json_find(description, "unguided") && !json_find(description, "guided"))
        weights_advise(weights, "weights laid over this base get the plain design, so if they are for the guided one, "
                                "add \"guided\": true");
    const char *label = arena_printf(context, "%s (expanded)", path);
    model_import(graph, json_parse(context, label, (Bytes){text, strlen(text)}), weights);
    graph->note = json_string_or(description, "note", NULL);
    model_read_rendering(graph, description);
    return weights;
}

const Json *upscaler_read_file(Context *context, const char *path) {
    if (!path_has_extension(path, ".json"))
        return NULL;
    const Json *root = template_read_file(graph_create(context, ""), path, upscaler_stand_in);
    return upscaler_is_described(root) ? root : NULL;
}

const char *upscaler_standalone(const Json *description, const char *weights_file) {
    Text text = {description->context};
    const Json *weights = json_find(description, "weights");
    text_printf(&text, "{\n  \"weights\": ");
    json_print(&text,
               weights && weights->kind == JSON_OBJECT ? weights : &(Json){.kind = JSON_STRING, .text = weights_file});
    for (const Json *member = description->items; member < description->items + description->count; member++) {
        if (member == weights || strcmp(member->key, "unguided") == 0)
            continue;
        text_printf(&text, ",\n  %s: ", json_quote(text.context, member->key));
        json_print(&text, member);
    }
    text_printf(&text, "\n}\n");
    return text.data;
}
