// Writes out the model JSON that an upscaler description stands for. The per-pixel code is in models/lib/upscaler.px
// and guided.px.
#include "compiler/import/upscaler_design.h"

const char *const upscaler_conv_names[CONV_COUNT] = {"encoder1", "encoder2", "bottleneck",
                                                     "decoder2", "decoder1", "head"};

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
    text_printf(text, "    {'name': '%s', 'type': 'conv', 'channels': %d%s%s},\n", upscaler_conv_names[conv],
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

const char *upscaler_write_members(const Upscaler *upscaler) {
    Text text = {upscaler->context};
    write_interface(&text, upscaler);
    end_list(&text, "layers");
    write_render_layers(&text, upscaler);
    write_display_layers(&text, upscaler);
    end_list(&text, "outputs");
    text_printf(&text, "    {'name': 'output'}\n  ]\n");
    for (char *quote = text.data; (quote = strchr(quote, '\''));)
        *quote = '"';
    return text.data;
}
