// Reads and writes of device memory: the host's images, and the plan's textures and buffers.
#include "compiler/lower/parts.h"

static const kiln_resource *resource_at(const Lowering *lower, int resource) {
    return &lower->plan->resources.items[resource];
}

static bool is_layered(const kiln_resource *resource) {
    return resource->kind == KILN_RESOURCE_TEXTURE || resource->layers > 1;
}

static int bind_to_read(Lowering *lower, int value) {
    const Stage *stage = lower_stage(lower, value);
    int resource = plan_resource(lower->plan, lower_value(lower, value)->stage);
    kiln_binding binding = {KILN_BINDING_READ_IMAGE, (uint32_t)resource,
                            stage->kind == STAGE_STATE ? (uint32_t)stage->state.age : 0};
    Memory memory = {MEMORY_READ_IMAGE, lower->labels[value], .layered = is_layered(resource_at(lower, resource))};
    if (dataflow_is_filtered(lower->fusion->schedule->flow, lower_value(lower, value)->stage)) {
        binding.kind = KILN_BINDING_FILTER_IMAGE;
        memory.kind = MEMORY_FILTER_IMAGE;
    }
    return frame_bind(lower, binding, memory);
}

// The texel of a resource that holds a pixel: the host's pictures may lie anywhere in their images, either way up.
static Point place_texel(Lowering *lower, int resource, Point point) {
    Emitter *emitter = lower->emitter;
    if (resource_at(lower, resource)->kind == KILN_RESOURCE_TEXTURE)
        return point;
    int left = frame_placement(lower, KILN_CONSTANT_IMAGE_LEFT, resource);
    int top = frame_placement(lower, KILN_CONSTANT_IMAGE_TOP, resource);
    int direction = emit_affine(emitter, frame_placement(lower, KILN_CONSTANT_IMAGE_FLIPPED, resource), -2, 1);
    point.at[0] = emit_add(emitter, left, point.at[0]);
    point.at[1] = emit_add(emitter, top, emit_binary(emitter, OP_IMUL, direction, point.at[1]));
    return point;
}

bool device_gives_zero(const Lowering *lower, int value) {
    return lower->windows[value].memory >= 0 || lower_stage(lower, value)->kind == STAGE_STATE;
}

int device_read(Lowering *lower, int value, int channel, Point point) {
    Emitter *emitter = lower->emitter;
    const Window *window = &lower->windows[value];
    if (window->memory >= 0) {
        Packing packing = window->packing;
        int element = buffer_element(lower, value, packing_plane(lower, packing.plane_channels, channel, point), point);
        int words =
            prefetch_replace(lower, emit_load(emitter, window->memory, element, buffer_inside(lower, value, point)));
        return packing_decode(lower, packing, emit_extract(emitter, words, packing_word(packing, channel)), channel);
    }
    int stage = lower_value(lower, value)->stage, memory = bind_to_read(lower, value);
    StageKind kind = lower_stage(lower, value)->kind;
    // Clamping to an input's logical extent is what repeats its edge into the padding.
    int x = emit_clamp(emitter, point.at[0], frame_extent(lower, stage, 0, kind != STAGE_INPUT));
    int y = emit_clamp(emitter, point.at[1], frame_extent(lower, stage, 1, kind != STAGE_INPUT));
    Point place = place_texel(lower, plan_resource(lower->plan, stage), point_at(x, y));
    int layer = packing_plane(lower, 4, channel, point);
    int texel = prefetch_replace(
        lower, emit(emitter, CODE_FETCH, TYPE_OF(SCALAR_FLOAT, 4), memory, OPERANDS(place.at[0], place.at[1], layer)));
    int result = emit_extract(emitter, texel, channel % 4);
    return kind == STAGE_STATE ? emit_mask(emitter, frame_inside(lower, stage, point, true), result) : result;
}

// The texture is allocated for the largest size, so the coordinate is scaled to the part in use and kept inside it.
static int texture_coordinate(Lowering *lower, int stage, int axis, int coordinate) {
    Emitter *emitter = lower->emitter;
    int texel = frame_inverse_size(lower, plan_resource(lower->plan, stage), axis);
    int used =
        emit_binary(emitter, OP_MUL, emit_unary(emitter, OP_TO_FLOAT, frame_extent(lower, stage, axis, false)), texel);
    int margin = emit_binary(emitter, OP_MUL, texel, emit_float(emitter, 0.5f));
    int raised = emit_binary(emitter, OP_MAX, emit_binary(emitter, OP_MUL, coordinate, used), margin);
    return emit_binary(emitter, OP_MIN, raised, emit_binary(emitter, OP_SUB, used, margin));
}

int device_filter(Lowering *lower, int value, int channel, int u, int v) {
    Emitter *emitter = lower->emitter;
    int stage = lower_value(lower, value)->stage, memory = bind_to_read(lower, value);
    int x = texture_coordinate(lower, stage, 0, u), y = texture_coordinate(lower, stage, 1, v), layer = channel / 4;
    int texel =
        emit(emitter, CODE_SAMPLE, TYPE_OF(SCALAR_FLOAT, 4), memory, OPERANDS(x, y, emit_float(emitter, (float)layer)));
    int result = emit_extract(emitter, texel, channel % 4);
    if (lower_stage(lower, value)->kind != STAGE_STATE)
        return result;
    int width = frame_extent(lower, stage, 0, false);
    int valid = emit_binary(emitter, OP_ILT, emit_int(emitter, 0), width);
    return emit_mask(emitter, valid, result);
}

static int bind_to_write(Lowering *lower, int value, int index) {
    const kiln_resource *resource = resource_at(lower, index);
    int format = (int)resource->format - KILN_FORMAT_R32F; // three widths of each kind of texel
    return frame_bind(lower, (kiln_binding){KILN_BINDING_WRITE_IMAGE, (uint32_t)index},
                      (Memory){MEMORY_WRITE_IMAGE, lower->labels[value], 1 << format % 3, 0, (TexelKind)(format / 3),
                               is_layered(resource)});
}

// An image with fewer channels than its texels gets zeros, and an alpha of one.
static int evaluate_texel(Lowering *lower, int value, int layer, Point point) {
    int lanes[4];
    for (int lane = 0; lane < 4; lane++)
        lanes[lane] = 4 * layer + lane < lower_stage(lower, value)->channels
                          ? emit_convert(lower->emitter, evaluate(lower, value, 4 * layer + lane, point), SCALAR_FLOAT)
                          : emit_float(lower->emitter, lane == 3 ? 1.0f : 0.0f);
    return emit_construct(lower->emitter, lanes, 4);
}

static int srgb_from_linear(Emitter *emitter, int linear) {
    int toe = emit_float(emitter, 0.0031308f);
    int exponent = emit_float(emitter, 1 / 2.4f);
    int power = emit_binary(emitter, OP_POW, emit_binary(emitter, OP_MAX, linear, toe), exponent);
    int offset = emit_float(emitter, -0.055f);
    int curve = emit_ternary(emitter, OP_FMA, power, emit_float(emitter, 1.055f), offset);
    int line = emit_binary(emitter, OP_MUL, linear, emit_float(emitter, 12.92f));
    return emit_ternary(emitter, OP_SELECT, emit_binary(emitter, OP_LE, linear, toe), line, curve);
}

// Few devices can store to an sRGB format, so the kernel encodes. The branch is uniform, and usually not taken.
static int encode_if_asked(Lowering *lower, int resource, int texel) {
    Emitter *emitter = lower->emitter;
    int result = emit_variable(emitter, texel), lanes[4];
    int asked = frame_placement(lower, KILN_CONSTANT_IMAGE_SRGB, resource);
    emit_if(emitter, emit_binary(emitter, OP_ILT, emit_int(emitter, 0), asked));
    for (int lane = 0; lane < 4; lane++) {
        int linear = emit_extract(emitter, texel, lane);
        lanes[lane] = lane < 3 ? srgb_from_linear(emitter, linear) : linear;
    }
    emit_set(emitter, result, emit_construct(emitter, lanes, 4));
    emit_end(emitter);
    return emit_get(emitter, result);
}

static void write_image(Lowering *lower, int value, int index, Point point, Interval channels, int wanted) {
    Emitter *emitter = lower->emitter;
    const kiln_resource resource = *resource_at(lower, index);
    int memory = bind_to_write(lower, value, index), *texels = NEW(lower->context, int, resource.layers);
    for (int i = channels.low / 4; i <= channels.high / 4; i++)
        texels[i] = evaluate_texel(lower, value, i, point);
    int inside = frame_inside(lower, lower_value(lower, value)->stage, point, resource.kind != KILN_RESOURCE_OUTPUT);
    emit_if(emitter, emit_binary(emitter, OP_AND, wanted, inside));
    if (kiln_can_encode_srgb(&resource) && channels.low == 0)
        texels[0] = encode_if_asked(lower, index, texels[0]);
    Point place = place_texel(lower, index, point);
    for (int i = channels.low / 4; i <= channels.high / 4; i++)
        emit_effect(emitter, CODE_IMAGE_STORE, memory,
                    OPERANDS(place.at[0], place.at[1], emit_int(emitter, i), texels[i]));
    emit_end(emitter);
}

static void write_buffer(Lowering *lower, int value, Point point, Interval channels, int wanted) {
    Emitter *emitter = lower->emitter;
    const Window *window = &lower->windows[value];
    Interval planes = {channels.low / window->packing.plane_channels, channels.high / window->packing.plane_channels};
    int *elements = NEW(lower->context, int, window->packing.planes);
    for (int i = planes.low; i <= planes.high; i++) {
        int words[4];
        packing_encode(lower, value, window->packing, i, point, NO_VALUE, words);
        elements[i] = emit_construct(emitter, words, window->packing.lanes);
    }
    emit_if(emitter, emit_binary(emitter, OP_AND, wanted, buffer_inside(lower, value, point)));
    for (int i = planes.low; i <= planes.high; i++)
        emit_effect(emitter, CODE_STORE, window->memory,
                    OPERANDS(buffer_element(lower, value,
                                            packing_plane(lower, window->packing.plane_channels,
                                                          i * window->packing.plane_channels, point),
                                            point),
                             elements[i]));
    emit_end(emitter);
}

void device_write(Lowering *lower, int value, Point point, Interval channels, int wanted) {
    int stage = lower_value(lower, value)->stage;
    if (lower->windows[value].memory >= 0)
        write_buffer(lower, value, point, channels, wanted);
    else if (fusion_keeps(lower->fusion, lower_value(lower, value)))
        write_image(lower, value, plan_keep(lower->plan, lower->fusion->kernel, stage), point, channels, wanted);
    for (int i = 0; i < lower->graph->outputs.count; i++)
        if (lower->graph->outputs.items[i].stage == stage)
            write_image(lower, value, plan_output_resource(lower->plan, i), point, channels, wanted);
}
