// Ops that slide a window over an image: the convolutions and pools. A matrix product is a 1x1 convolution.
#include "compiler/import/onnx_importer.h"

#include <float.h>

typedef enum { PAD_LISTED, PAD_VALID, PAD_SAME_UPPER, PAD_SAME_LOWER } AutoPad;

// By image axis, where ONNX lists y first.
typedef struct {
    int size[2], stride[2], dilation[2], before[2], after[2];
    AutoPad auto_pad;
} Window;

// Reads `count` pairs, if the attribute is there.
static bool read_pairs(Importer *importer, const char *name, int *const *pairs, int count, int least, int most) {
    Integers list = onnx_integers(importer, -1, name);
    if (list.count >= 0 && list.count != 2 * count)
        REFUSE(importer, "'%s' has %d values, not %d: only two spatial dimensions are supported", name, list.count,
               2 * count);
    for (int i = 0; i < list.count; i++) {
        if (list.items[i] < least || list.items[i] > most)
            REFUSE(importer, "'%s' holds %d; it must be from %d to %d", name, list.items[i], least, most);
        pairs[i / 2][1 - i % 2] = list.items[i];
    }
    return list.count >= 0;
}

static Window read_window(Importer *importer) {
    Window window = {.stride = {1, 1}, .dilation = {1, 1}};
    read_pairs(importer, "kernel_shape", (int *[]){window.size}, 1, 1, MAX_IMAGE_SIDE);
    read_pairs(importer, "strides", (int *[]){window.stride}, 1, 1, MAX_IMAGE_SIDE);
    read_pairs(importer, "dilations", (int *[]){window.dilation}, 1, 1, MAX_KERNEL_SIDE);
    read_pairs(importer, "pads", (int *[]){window.before, window.after}, 2, 0, MAX_OFFSET);
    window.auto_pad = (AutoPad)onnx_choice(importer, "auto_pad", "NOTSET VALID SAME_UPPER SAME_LOWER");
    if (window.auto_pad != PAD_LISTED && (window.before[0] || window.before[1] || window.after[0] || window.after[1]))
        REFUSE(importer, "it has both 'pads' and 'auto_pad'");
    return window;
}

static void check_window(Importer *importer, const Window *window) {
    for (int axis = 0; axis < 2; axis++)
        if (window->size[axis] < 1 || max_int(window->size[axis], window->stride[axis]) > MAX_KERNEL_SIDE)
            REFUSE(importer, "the kernel's size and stride must be from 1 to %d", MAX_KERNEL_SIDE);
}

static int reach(const Window *window, int axis) {
    return (window->size[axis] - 1) * window->dilation[axis] + 1;
}

// An int formula: the padding before the image under SAME_UPPER or SAME_LOWER, which depends on size mod stride.
static int same_padding_formula(Importer *importer, const Window *window, const Grid *grid, int axis) {
    MapBuilder *formulas = importer->formulas;
    int one = map_int(formulas, 1);
    int last = map_binary(formulas, OP_ISUB, onnx_size_formula(importer, grid, axis), one);
    int stride = map_int(formulas, window->stride[axis]);
    int last_start = map_binary(formulas, OP_IMUL, map_binary(formulas, OP_UDIV, last, stride), stride);
    int overhang = map_int(formulas, reach(window, axis) - 1 + (window->auto_pad == PAD_SAME_LOWER));
    int total = map_binary(formulas, OP_IADD, map_binary(formulas, OP_ISUB, last_start, last), overhang);
    total = map_binary(formulas, OP_IMAX, total, map_int(formulas, 0));
    return map_binary(formulas, OP_SHR, total, map_int(formulas, 1));
}

// Turns SAME padding into listed padding, and returns the stage to read. That is a shifted copy of the source where
// the padding before the image depends on its size. `before` gets that padding, as float formulas.
static int resolve_padding(Importer *importer, Window *window, int source, Border border, int before[2]) {
    Shift shift = {.step = {1, 1}, .grid = graph_stage(importer->graph, source)->grid, .border = border};
    bool varies = false;
    for (int axis = 0; axis < 2; axis++) {
        before[axis] = map_float(importer->formulas, (float)window->before[axis]);
        if (window->auto_pad < PAD_SAME_UPPER)
            continue;
        int range[2], amount = same_padding_formula(importer, window, &shift.grid, axis);
        shift.before[axis] = before[axis] = map_unary(importer->formulas, OP_TO_FLOAT, amount);
        onnx_formula_range(importer, before[axis], range);
        varies |= range[0] != range[1];
        window->before[axis] = range[0];
        window->after[axis] = reach(window, axis) - 1 - range[0];
    }
    if (!varies)
        return source;
    shift.grid = graph_derive_grid(importer->graph, shift.grid, (ExtentStep){1, reach(window, 0) - 1, 1},
                                   (ExtentStep){1, reach(window, 1) - 1, 1});
    window->before[0] = window->before[1] = window->after[0] = window->after[1] = 0;
    return onnx_shift(importer, onnx_part_name(importer, "padded"), source, &shift);
}

static const float *repeat(Importer *importer, const float *numbers, int count, int times) {
    if (times == 1 || !numbers)
        return numbers;
    float *copies = onnx_allocate_weights(importer, (int64_t)count * times);
    for (int i = 0; i < times; i++)
        memcpy(copies + (size_t)i * (size_t)count, numbers, (size_t)count * sizeof *copies);
    return copies;
}

// The images of a batch are channels of one stage, so each becomes its own set of groups.
static int add_conv(Importer *importer, const char *name, Conv conv, int channels, int batch) {
    if (channels < 1 || channels > MAX_CHANNELS / batch)
        REFUSE(importer, "the result has %lld channels; it must have from 1 to %d", (long long)channels * batch,
               MAX_CHANNELS);
    int group_inputs = graph_stage(importer->graph, conv.source)->channels / batch / conv.groups;
    conv.weights = repeat(importer, conv.weights, channels * group_inputs * conv.size[0] * conv.size[1], batch);
    conv.bias = repeat(importer, conv.bias, channels, batch);
    conv.groups *= batch;
    return graph_add_conv(importer->graph, name, conv, channels * batch);
}

static void check_input_channels(Importer *importer, int given, int64_t expected) {
    if (given == expected)
        return;
    importer->correction.channels = importer->guessed_channels;
    REFUSE(importer, "the weights are for %lld input channels, but the input has %d", (long long)expected, given);
}

// Reads what Conv and ConvTranspose share, and takes the window's size from the weights.
static Conv read_convolution(Importer *importer, Window *window) {
    const Shape *shape = &importer->inputs[1]->shape;
    Conv conv = {.weights = onnx_numbers(importer, importer->inputs[1], "the weights")};
    if (shape->rank != 4)
        REFUSE(importer, "the weights are %s: only two spatial dimensions are supported",
               onnx_describe(importer, shape));
    conv.source = onnx_nchw_stage(importer, importer->inputs[0]);
    conv.groups = onnx_int(importer, "group", 1);
    if (conv.groups < 1 || conv.groups > MAX_CHANNELS || shape->dimensions[0].count % conv.groups)
        REFUSE(importer, "%d groups do not divide weights of shape %s", conv.groups, onnx_describe(importer, shape));
    *window = read_window(importer);
    for (int axis = 0; axis < 2; axis++) {
        if (window->size[axis] && window->size[axis] != shape->dimensions[3 - axis].count)
            REFUSE(importer, "'kernel_shape' disagrees with the weights, which are %s", onnx_describe(importer, shape));
        window->size[axis] = shape->dimensions[3 - axis].count;
    }
    check_window(importer, window);
    return conv;
}

static const float *read_bias(Importer *importer, int channels) {
    const Value *bias = onnx_input(importer, 2);
    if (bias && bias->count != channels)
        REFUSE(importer, "the bias has %d values for %d channels", bias->count, channels);
    return bias ? onnx_numbers(importer, bias, "the bias") : NULL;
}

static Value *import_conv(Importer *importer) {
    Window window;
    Conv conv = read_convolution(importer, &window);
    const Dimension *image = importer->inputs[0]->shape.dimensions, *weights = importer->inputs[1]->shape.dimensions;
    check_input_channels(importer, image[1].count, (int64_t)weights[1].count * conv.groups);
    conv.bias = read_bias(importer, weights[0].count);
    int before[2];
    conv.source = resolve_padding(importer, &window, conv.source, BORDER_ZERO, before);
    for (int axis = 0; axis < 2; axis++) {
        conv.size[axis] = window.size[axis];
        conv.stride[axis] = window.stride[axis];
        conv.dilation[axis] = window.dilation[axis];
        conv.pad_before[axis] = window.before[axis];
        conv.pad_after[axis] = window.after[axis];
    }
    int stage = add_conv(importer, importer->name, conv, weights[0].count, image[0].count);
    return onnx_nchw_value(importer, stage, importer->inputs[0]);
}

// Leaves in `window` what is cut from each end of the full result, which is stride * (n - 1) + reach long.
static void resolve_transposed_padding(Importer *importer, Window *window) {
    int extra[2] = {0}, wanted[2];
    read_pairs(importer, "output_padding", (int *[]){extra}, 1, 0, MAX_OFFSET);
    bool sized = read_pairs(importer, "output_shape", (int *[]){wanted}, 1, 1, MAX_IMAGE_SIDE);
    for (int axis = 0; axis < 2; axis++) {
        int total = extra[axis] + reach(window, axis) - window->stride[axis];
        if (sized) {
            int length = onnx_declared_length(importer, &importer->inputs[0]->shape, 3 - axis);
            if (!length || length > MAX_IMAGE_SIDE)
                REFUSE(importer, "'output_shape' fixes the result's size, but the model's input has no fixed size");
            total += length * window->stride[axis] - wanted[axis];
        }
        if (sized || window->auto_pad >= PAD_SAME_UPPER) {
            window->before[axis] = max_int((total + (window->auto_pad != PAD_SAME_UPPER)) / 2, 0);
            window->after[axis] = total - window->before[axis];
        }
        window->after[axis] -= extra[axis];
    }
}

// Tap k of the transposed kernel lands on phase (k * dilation) mod stride, from (k * dilation) / stride pixels back.
static const float *phase_weights(Importer *importer, const Window *window, const Conv *conv, int channels) {
    const Value *given = importer->inputs[1];
    int group_inputs = given->shape.dimensions[0].count / conv->groups, group_outputs = channels / conv->groups;
    int phases = window->stride[0] * window->stride[1], taps = window->size[0] * window->size[1];
    double count = (double)channels * phases * group_inputs * conv->size[0] * conv->size[1];
    if ((double)channels * phases > MAX_CHANNELS)
        REFUSE(importer, "%d channels at %d positions in a stride are too many: their product may be at most %d",
               channels, phases, MAX_CHANNELS);
    float *weights = onnx_allocate_weights(importer, (int64_t)count);
    for (int i = 0; i < given->count; i++) {
        int input = i / taps / group_outputs, output = input / group_inputs * group_outputs + i / taps % group_outputs;
        int x = i % window->size[0] * window->dilation[0], y = i % taps / window->size[0] * window->dilation[1];
        int channel = output * phases + y % window->stride[1] * window->stride[0] + x % window->stride[0];
        int plane = channel * group_inputs + input % group_inputs;
        int row = (plane + 1) * conv->size[1] - 1 - y / window->stride[1];
        weights[(row + 1) * conv->size[0] - 1 - x / window->stride[0]] = conv->weights[i];
    }
    return weights;
}

// One convolution makes every phase of the result as a channel; a shuffle and a crop put them in place.
static Value *import_conv_transpose(Importer *importer) {
    Window window;
    Conv conv = read_convolution(importer, &window);
    const Dimension *image = importer->inputs[0]->shape.dimensions, *weights = importer->inputs[1]->shape.dimensions;
    check_input_channels(importer, image[1].count, weights[0].count);
    resolve_transposed_padding(importer, &window);
    int before[2], after[2], channels = weights[1].count * conv.groups, phases = window.stride[0] * window.stride[1];
    for (int axis = 0; axis < 2; axis++) {
        int stride = window.stride[axis], back = (reach(&window, axis) - 1) / stride;
        int skipped = min_int(window.before[axis] / stride, back);
        int end = reach(&window, axis) - stride - window.after[axis]; // past stride * n
        conv.size[axis] = back + 1;
        conv.pad_before[axis] = back - skipped;
        conv.pad_after[axis] = max_int(ceil_divide(end, stride), 0);
        before[axis] = skipped * stride - window.before[axis];
        after[axis] = end - conv.pad_after[axis] * stride;
    }
    conv.weights = phase_weights(importer, &window, &conv, channels);
    const float *given_bias = read_bias(importer, channels);
    float *bias = onnx_allocate_weights(importer, (int64_t)channels * phases);
    for (int i = 0; given_bias && i < channels * phases; i++)
        bias[i] = given_bias[i / phases];
    conv.bias = bias;
    Graph *graph = importer->graph;
    int stage = add_conv(importer, importer->name, conv, channels * phases, image[0].count);
    if (phases > 1)
        stage = layer_shuffle(graph, onnx_part_name(importer, "shuffle"), stage, window.stride, SHUFFLE_CRD);
    if (before[0] || before[1] || after[0] || after[1])
        stage = layer_pad(graph, onnx_part_name(importer, "crop"), stage, before, after, BORDER_ZERO);
    return onnx_nchw_value(importer, stage, importer->inputs[0]);
}

// Multiplies the last dimension by a constant matrix, given as [output][input].
static Value *multiply_channels(Importer *importer, const Value *matrix, float scale, const float *bias) {
    Value *input = importer->inputs[0];
    Shape shape = input->shape;
    if (!shape.rank || shape.dimensions[shape.rank - 1].spans)
        REFUSE(importer, "only channels can be multiplied by a matrix, not the last dimension of %s",
               onnx_describe(importer, &shape));
    Dimension *last = &shape.dimensions[shape.rank - 1];
    check_input_channels(importer, last->count, matrix->shape.dimensions[1].count);
    float *weights = onnx_numbers(importer, matrix, "the matrix");
    for (int i = 0; i < matrix->count; i++)
        weights[i] *= scale;
    Conv conv = {onnx_stage(importer, input), {1, 1}, .groups = 1, .weights = weights, .bias = bias};
    int batch = input->count / last->count;
    last->count = matrix->shape.dimensions[0].count;
    return onnx_stage_value(importer, add_conv(importer, importer->name, conv, last->count, batch), shape, input->type);
}

static const Value *read_matrix(Importer *importer, bool transposed) {
    const Value *matrix = importer->inputs[1];
    if (!onnx_is_constant(matrix) || matrix->shape.rank != 2)
        REFUSE(importer, "the second operand must be a constant matrix; products of computed tensors, as in "
                         "attention, are not supported");
    return transposed ? matrix : onnx_transpose(importer, matrix, (int[]){1, 0});
}

static Value *import_mat_mul(Importer *importer) {
    return multiply_channels(importer, read_matrix(importer, false), 1, NULL);
}

static Value *import_gemm(Importer *importer) {
    if (onnx_int(importer, "transA", 0))
        REFUSE(importer, "'transA' is not supported");
    onnx_ignore(importer, "broadcast"); // before opset 7, permits what is now always done
    const Value *matrix = read_matrix(importer, onnx_int(importer, "transB", 0));
    Shape row = {2, {{1}, matrix->shape.dimensions[0]}};
    const Value *given = onnx_input(importer, 2) ? importer->inputs[2] : onnx_scalar(importer, 0);
    float *bias = onnx_numbers(importer, onnx_expand(importer, given, &row), "the bias");
    float beta = onnx_float(importer, "beta", 1);
    for (int i = 0; i < row.dimensions[1].count; i++)
        bias[i] *= beta;
    return multiply_channels(importer, matrix, onnx_float(importer, "alpha", 1), bias);
}

// A pool that is being built.
typedef struct {
    Window window;
    PoolKind kind;
    bool counts_padding;
    int source, original; // the stage to read, and the pool's input
    int before[2];        // float formulas: where the first window starts before the input
    int overhang[2];      // how far ceil_mode lets the last window pass the padding
} Pool;

// Whether tap `tap` of this pixel's window is in the image, or in its padding if that counts.
static int tap_counts(Importer *importer, MapBuilder *builder, const Grid *grid, const Pool *pool, int axis, int tap) {
    const Window *window = &pool->window;
    bool padded = window->before[axis] || window->after[axis] || pool->source != pool->original;
    if (!pool->overhang[axis] && (pool->counts_padding || !padded))
        return map_bool(builder, true);
    int stride = map_int(builder, window->stride[axis]);
    int position = map_binary(builder, OP_IMUL, map_coordinate(builder, axis), stride);
    position = map_binary(builder, OP_IADD, position, map_int(builder, tap * window->dilation[axis]));
    int size = onnx_emit_size(importer, builder, grid, pool->original, axis);
    if (pool->counts_padding) {
        size = map_binary(builder, OP_IADD, size, map_int(builder, window->before[axis] + window->after[axis]));
    } else {
        int before = map_unary(builder, OP_TO_INT, onnx_emit_formula(importer, builder, grid, pool->before[axis]));
        position = map_binary(builder, OP_ISUB, position, before);
    }
    return map_binary(builder, OP_ULT, position, size);
}

// Pools along the axes in `spans`.
static int add_pool(Importer *importer, const char *name, const Pool *pool, int source, int spans) {
    const Window *window = &pool->window;
    // Without dilation, a window that leaves the image holds the edge pixel, so clamping cannot change its maximum.
    bool masked = pool->kind == POOL_MAX && (window->dilation[0] > 1 || window->dilation[1] > 1);
    Access access = access_offset(0, 0, pool->kind == POOL_MAX ? BORDER_CLAMP : BORDER_ZERO);
    ExtentStep steps[2] = {{1, 0, 1}, {1, 0, 1}};
    int size[2] = {1, 1};
    for (int axis = 0; axis < 2; axis++) {
        if (spans >> axis & 1) {
            int stride = access.axis[axis].multiply = window->stride[axis];
            int padding = window->before[axis] + window->after[axis] + pool->overhang[axis];
            steps[axis] = (ExtentStep){1, padding - reach(window, axis) + stride, stride};
            size[axis] = window->size[axis];
        }
    }
    const Stage from = *graph_stage(importer->graph, source);
    Grid grid = graph_derive_grid(importer->graph, from.grid, steps[0], steps[1]);
    MapBuilder *builder = map_begin(importer->graph);
    int result = -1, one = map_float(builder, 1), zero = map_float(builder, 0);
    for (int i = 0; i < size[0] * size[1]; i++) {
        int tap[2] = {i % size[0], i / size[0]}, counts = map_bool(builder, true);
        for (int axis = 0; axis < 2; axis++) {
            if (!(spans >> axis & 1))
                continue;
            access.axis[axis].offset = tap[axis] * window->dilation[axis] - window->before[axis];
            if (masked)
                counts =
                    map_binary(builder, OP_AND, counts, tap_counts(importer, builder, &grid, pool, axis, tap[axis]));
        }
        int read = map_read(builder, (Channel){source, 0, 1}, access);
        read = map_ternary(builder, OP_SELECT, counts, read, map_float(builder, -FLT_MAX));
        result = i ? map_binary(builder, pool->kind == POOL_MAX ? OP_MAX : OP_ADD, result, read) : read;
    }
    int area = one;
    for (int axis = 0; axis < 2 && pool->kind == POOL_MEAN; axis++) {
        int length = spans >> axis & 1 ? zero : one;
        for (int tap = 0; (spans >> axis & 1) && tap < size[axis]; tap++) {
            int counts = tap_counts(importer, builder, &grid, pool, axis, tap);
            length = map_binary(builder, OP_ADD, length, map_ternary(builder, OP_SELECT, counts, one, zero));
        }
        area = map_binary(builder, OP_MUL, area, length);
    }
    result = map_binary(builder, OP_MUL, result, map_binary(builder, OP_DIV, one, area));
    return map_finish_channelwise(builder, name, grid, result, from.channels);
}

// A fixed-size export writes a global pool as a window of the image's size. A small one may just be a U-Net's last.
static bool is_global(Importer *importer, const Window *window) {
    enum { LEAST_GLOBAL_SIDE = 8 };
    bool global = window->auto_pad < PAD_SAME_UPPER;
    for (int axis = 0; axis < 2; axis++)
        global &= window->size[axis] >= LEAST_GLOBAL_SIDE && window->dilation[axis] == 1 && !window->before[axis] &&
                  !window->after[axis] &&
                  window->size[axis] == onnx_declared_length(importer, &importer->inputs[0]->shape, 3 - axis);
    return global;
}

static Value *import_pool(Importer *importer, PoolKind kind, bool counts_padding) {
    enum { MOST_TAPS_IN_ONE_PASS = 16 };
    Value *input = importer->inputs[0];
    Pool pool = {read_window(importer), kind, counts_padding, .original = onnx_nchw_stage(importer, input)};
    Window *window = &pool.window;
    bool rounds_up = onnx_int(importer, "ceil_mode", 0) && window->auto_pad == PAD_LISTED;
    if (is_global(importer, window))
        return onnx_reduce(importer, importer->name, input, 1 << 2 | 1 << 3,
                           kind == POOL_MAX ? REDUCE_MAX : REDUCE_MEAN);
    check_window(importer, window);
    for (int axis = 0; axis < 2; axis++) {
        if (max_int(window->before[axis], window->after[axis]) >= reach(window, axis))
            REFUSE(importer, "the padding must be smaller than the kernel");
        // The last window must start before the padding after the image.
        if (rounds_up)
            pool.overhang[axis] = min_int(window->stride[axis], reach(window, axis) - window->after[axis]) - 1;
    }
    Border border = kind == POOL_MAX ? BORDER_CLAMP : BORDER_ZERO;
    int stage = pool.source = resolve_padding(importer, window, pool.original, border, pool.before);
    bool two_passes = window->size[0] * window->size[1] > MOST_TAPS_IN_ONE_PASS;
    if (two_passes)
        stage = add_pool(importer, onnx_part_name(importer, "rows"), &pool, stage, SPANS_X);
    stage = add_pool(importer, importer->name, &pool, stage, two_passes ? SPANS_Y : SPANS_IMAGE);
    return onnx_nchw_value(importer, stage, input);
}

static Value *import_max_pool(Importer *importer) {
    onnx_ignore(importer, "storage_order"); // of the indices, which are refused if used
    return import_pool(importer, POOL_MAX, false);
}

static Value *import_average_pool(Importer *importer) {
    return import_pool(importer, POOL_MEAN, onnx_int(importer, "count_include_pad", 0));
}

const OnnxOp onnx_window_ops[] = {
    {"AveragePool", 1, 1, import_average_pool},
    {"Conv", 2, 3, import_conv, .flags = OP_LEARNS},
    {"ConvTranspose", 2, 3, import_conv_transpose, .flags = OP_LEARNS},
    {"Gemm", 2, 3, import_gemm, .flags = OP_LEARNS},
    {"MatMul", 2, 2, import_mat_mul, .flags = OP_LEARNS},
    {"MaxPool", 1, 1, import_max_pool},
    {0},
};
