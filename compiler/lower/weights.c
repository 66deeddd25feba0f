// Weights, as literals or packed in the order in which the code uses them, and the FMAs that consume them.
#include "compiler/lower/parts.h"

int weight_index(const Graph *graph, int index, int output, int input, int x, int y) {
    const Stage *stage = graph_stage(graph, index);
    const Conv *conv = &stage->conv;
    int inputs = graph_stage(graph, conv->source)->channels / conv->groups;
    input -= output / (stage->channels / conv->groups) * inputs;
    if (output >= stage->channels || input < 0 || input >= inputs || x < 0 || x >= conv_span(conv, 0) || y < 0 ||
        y >= conv_span(conv, 1) || x % conv->dilation[0] || y % conv->dilation[1])
        return -1;
    return ((output * inputs + input) * conv->size[1] + y / conv->dilation[1]) * conv->size[0] + x / conv->dilation[0];
}

float weight_at(const Graph *graph, int conv, int output, int input, int x, int y) {
    int index = weight_index(graph, conv, output, input, x, y);
    return index < 0 ? 0 : graph_stage(graph, conv)->conv.weights[index];
}

int weights_memory(Lowering *lower) {
    if (lower->weights_memory < 0)
        lower->weights_memory =
            frame_bind(lower, (kiln_binding){KILN_BINDING_WEIGHTS_STORAGE}, (Memory){MEMORY_READ_BUFFER, "weights", 4});
    return lower->weights_memory;
}

void weights_add_halves(Lowering *lower, float first, float second) {
    APPEND(lower->context, lower->weights, half_from_float(first) | (uint32_t)half_from_float(second) << 16);
}

int weights_align(Lowering *lower) {
    while (lower->weights.count % 4)
        APPEND(lower->context, lower->weights, 0);
    return lower->weights.count / 4;
}

static void add_word(Lowering *lower, Type type, float first, float second) {
    if (type.scalar == SCALAR_HALF)
        weights_add_halves(lower, first, second);
    else
        APPEND(lower->context, lower->weights, float_bits(first));
}

// Word `word` after element `base`.
static int load_word(Lowering *lower, Type type, int base, int word) {
    Emitter *emitter = lower->emitter;
    int index = emit_affine(emitter, base, 1, word / 4);
    int element = emit_load(emitter, weights_memory(lower), index, NO_VALUE);
    return emit_unpack(emitter, emit_extract(emitter, element, word % 4), type);
}

int weight_constant(Lowering *lower, Type type, float first, float second) {
    if (lower->fusion->kernel->literal)
        return emit_constant(lower->emitter, type, (Scalar){.f = first}, (Scalar){.f = second});
    add_word(lower, type, first, second);
    return load_word(lower, type, emit_int(lower->emitter, 0), lower->weights.count - 1);
}

int weight_of_node(Lowering *lower, int value, const Node *node, Type type) {
    float number = node->constant.f;
    if (!lower->fusion->schedule->flow->external_weights || number == 0 || number == 1)
        return emit_constant(lower->emitter, type, node->constant, node->constant);
    Type stored = TYPE_OF(type.scalar, type.scalar == SCALAR_HALF ? 2 : 1);
    int key[] = {value, (int)(node - lower_stage(lower, value)->map.nodes), (int)type.scalar};
    int word = table_get(&lower->constant_words, key, sizeof key);
    if (word < 0) {
        word = lower->weights.count;
        table_set(&lower->constant_words, key, sizeof key, word);
        add_word(lower, stored, number, number);
    }
    int loaded = load_word(lower, stored, emit_int(lower->emitter, 0), word);
    return stored.lanes == type.lanes ? loaded : emit_extract(lower->emitter, loaded, 0);
}

Type sum_type(const Stage *conv) {
    return conv->sums == SUMS_HALF ? TYPE_OF(SCALAR_HALF, 2) : TYPE_OF(SCALAR_FLOAT, 1);
}

Type product_type(const Stage *conv) {
    return conv->sums == SUMS_FLOAT ? TYPE_OF(SCALAR_FLOAT, 1) : TYPE_OF(SCALAR_HALF, 2);
}

// Weights `input` and `input` + 1 of a sum.
static void weight_pair(const Products *products, int iteration, int sum, int input, float pair[2]) {
    const float *weights = products->weights + (iteration * products->sum_count + sum) * products->input_count;
    pair[0] = weights[input];
    pair[1] = input + 1 < products->input_count ? weights[input + 1] : 0;
}

// Packs every iteration's weights, and returns the element where the present iteration's start.
static int pack_iterations(Lowering *lower, const Products *products, Type type) {
    int first = weights_align(lower), next = first;
    for (int iteration = 0; iteration < products->iterations; iteration++) {
        for (int input = 0; input < products->input_count; input += type.lanes) {
            for (int sum = 0; sum < products->sum_count; sum++) {
                float pair[2];
                weight_pair(products, iteration, sum, input, pair);
                add_word(lower, type, pair[0], pair[1]);
            }
        }
        next = weights_align(lower);
    }
    return emit_affine(lower->emitter, products->iteration, (next - first) / products->iterations, first);
}

// An fp16x2 FMA runs at full rate only with different inputs in its lanes, so the lanes take alternate inputs.
static int make_operand(Emitter *emitter, const Products *products, Type type, int operand) {
    int lanes[2];
    for (int lane = 0, input = operand * type.lanes; lane < type.lanes; lane++, input++)
        lanes[lane] = input < products->input_count ? emit_convert(emitter, products->inputs[input], type.scalar)
                                                    : emit_zero(emitter, TYPE_OF(type.scalar, 1));
    return emit_construct(emitter, lanes, type.lanes);
}

// The order in which a sum takes `count` operands. Literal halves go from the least weight to the greatest, which costs
// nothing and keeps the sum small, and so its rounding errors, for as long as can be.
static void order_operands(const Lowering *lower, const Products *products, int sum, int first, int count, int *order) {
    bool sorts = lower->fusion->kernel->literal && products->conv->sums != SUMS_FLOAT;
    float *sizes = NEW(lower->context, float, count);
    for (int i = 0; i < count; i++) {
        float pair[2] = {0};
        if (sorts)
            weight_pair(products, 0, sum, 2 * (first + i), pair);
        sizes[i] = fmaxf(fabsf(pair[0]), fabsf(pair[1]));
        int place = i;
        for (; place > 0 && sizes[order[place - 1] - first] > sizes[i]; place--)
            order[place] = order[place - 1];
        order[place] = first + i;
    }
}

// Adds `count` operands to each of `totals`. `base` is where a loop's weights start, or NO_VALUE.
static void add_operands(Lowering *lower, const Products *products, int first, int count, int base, int *totals) {
    Type type = product_type(products->conv);
    int *orders = NEW(lower->context, int, count * products->sum_count);
    for (int sum = 0; sum < products->sum_count; sum++)
        order_operands(lower, products, sum, first, count, orders + sum * count);
    for (int rank = 0; rank < count; rank++) {
        for (int sum = 0; sum < products->sum_count; sum++) {
            int operand = orders[sum * count + rank];
            float pair[2];
            weight_pair(products, 0, sum, operand * type.lanes, pair);
            if (lower->fusion->kernel->literal && pair[0] == 0 && (type.lanes == 1 || pair[1] == 0))
                continue;
            int input = make_operand(lower->emitter, products, type, operand);
            int weight = base == NO_VALUE ? weight_constant(lower, type, pair[0], pair[1])
                                          : load_word(lower, type, base, operand * products->sum_count + sum);
            totals[sum] = emit_ternary(lower->emitter, OP_FMA, input, weight, totals[sum]);
        }
    }
}

void sums_accumulate(Lowering *lower, const Products *products) {
    Emitter *emitter = lower->emitter;
    Type type = product_type(products->conv);
    int base = products->iterations > 1 ? pack_iterations(lower, products, type) : NO_VALUE;
    int operands = ceil_divide(products->input_count, type.lanes);
    if (products->conv->sums != SUMS_CHAINED) {
        add_operands(lower, products, 0, operands, base, products->sums);
        return;
    }
    int length = ceil_divide(operands, ceil_divide(operands, SUM_CHAIN)),
        *chains = NEW(lower->context, int, products->sum_count);
    for (int first = 0; first < operands; first += length) {
        for (int sum = 0; sum < products->sum_count; sum++)
            chains[sum] = emit_zero(emitter, type);
        add_operands(lower, products, first, min_int(length, operands - first), base, chains);
        for (int sum = 0; sum < products->sum_count; sum++) {
            int even = emit_extract(emitter, chains[sum], 0);
            int total = emit_binary(emitter, OP_ADD, even, emit_extract(emitter, chains[sum], 1));
            products->sums[sum] =
                emit_binary(emitter, OP_ADD, products->sums[sum], emit_convert(emitter, total, SCALAR_FLOAT));
        }
    }
}

void sums_collapse(Lowering *lower, const int *sums, int count, int *results) {
    Emitter *emitter = lower->emitter;
    int lanes = value_type(emitter, sums[0]).lanes;
    for (int i = 0; i < count; i += lanes) {
        int halves[2], other = sums[min_int(i + 1, count - 1)];
        for (int lane = 0; lanes == 2 && lane < 2; lane++) {
            int first = emit_extract(emitter, sums[i], lane);
            halves[lane] = emit_pair(emitter, first, emit_extract(emitter, other, lane));
        }
        results[i / lanes] = lanes == 2 ? emit_binary(emitter, OP_ADD, halves[0], halves[1]) : sums[i];
    }
}

void sums_add_bias(Lowering *lower, const float *bias, int count, int *results) {
    Type type = value_type(lower->emitter, results[0]);
    for (int i = 0; i < count; i += type.lanes)
        results[i / type.lanes] = emit_binary(lower->emitter, OP_ADD, results[i / type.lanes],
                                              weight_constant(lower, type, bias[i], bias[min_int(i + 1, count - 1)]));
}
