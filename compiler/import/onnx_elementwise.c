// Activations, arithmetic, comparisons, casts and quantisation. Integers and bools are floats that hold whole numbers.
// Shaders need not handle infinity or a root of a negative number, so no rule makes one where ONNX's result is finite.
#include "compiler/import/onnx_rules.h"

#include <float.h>

static int from_bool(MapBuilder *builder, int condition) {
    int one = NUMBER(1);
    return TERNARY(SELECT, condition, one, NUMBER(0));
}

static int is_zero(MapBuilder *builder, int x) {
    return BINARY(EQ, x, NUMBER(0));
}

// `magnitude`, negated where `x` is negative.
static int with_sign_of(MapBuilder *builder, int magnitude, int x) {
    int negative = BINARY(LT, x, NUMBER(0));
    return TERNARY(SELECT, negative, UNARY(NEG, magnitude), magnitude);
}

static int truncated(MapBuilder *builder, int x) {
    return with_sign_of(builder, UNARY(FLOOR, UNARY(ABS, x)), x);
}

// The coefficients start with the highest power's.
static int polynomial(MapBuilder *builder, int x, const float *coefficients, int count) {
    int sum = NUMBER(coefficients[0]);
    for (int i = 1; i < count; i++)
        sum = TERNARY(FMA, sum, x, NUMBER(coefficients[i]));
    return sum;
}

// Abramowitz and Stegun's formula 7.1.26, within 1.5e-7; near zero, where that is a large share, the Taylor series.
static int error_function(MapBuilder *builder, int x) {
    static const float tail[] = {1.061405429f, -1.453152027f, 1.421413741f, -0.284496736f, 0.254829592f, 0};
    static const float series[] = {0.005223978f, -0.026866171f, 0.112837917f, -0.376126389f, 1.128379167f};
    int one = NUMBER(1), limit = NUMBER(5);
    int magnitude = BINARY(MIN, UNARY(ABS, x), limit), square = BINARY(MUL, magnitude, magnitude);
    int t = BINARY(DIV, one, TERNARY(FMA, magnitude, NUMBER(0.3275911f), one));
    int factor = polynomial(builder, t, tail, COUNT_OF(tail));
    int large = BINARY(SUB, one, BINARY(MUL, factor, UNARY(EXP, UNARY(NEG, square))));
    int small = BINARY(MUL, magnitude, polynomial(builder, square, series, COUNT_OF(series)));
    return with_sign_of(builder, TERNARY(SELECT, BINARY(LT, magnitude, NUMBER(0.4f)), small, large), x);
}

static int soft_plus(MapBuilder *builder, int x) {
    int power = UNARY(EXP, UNARY(NEG, UNARY(ABS, x)));
    int excess = UNARY(LOG, BINARY(ADD, power, NUMBER(1)));
    return BINARY(ADD, map_relu(builder, x), excess);
}

// x above zero, and alpha * (exp(x * rate) - 1) below.
static int exponential_unit(MapBuilder *builder, int x, float alpha, float rate) {
    int negative = BINARY(MIN, x, NUMBER(0));
    int power = UNARY(EXP, BINARY(MUL, negative, NUMBER(rate)));
    int below = BINARY(SUB, power, NUMBER(1)), above = map_relu(builder, x);
    return TERNARY(FMA, below, NUMBER(alpha), above);
}

static int hard_sigmoid(MapBuilder *builder, int x, float alpha, float beta) {
    int slope = NUMBER(alpha);
    return map_clamp(builder, TERNARY(FMA, x, slope, NUMBER(beta)), 0, 1);
}

static int fold_inputs(Importer *importer, MapBuilder *builder, Op op, const int *x) {
    int result = x[0];
    for (int i = 1; i < importer->input_count; i++)
        result = map_binary(builder, op, result, x[i]);
    return result;
}

RULE(rule_add, BINARY(ADD, x[0], x[1]))
RULE(rule_mul, BINARY(MUL, x[0], x[1]))
RULE(rule_sum, fold_inputs(importer, builder, OP_ADD, x))
RULE(rule_min, fold_inputs(importer, builder, OP_MIN, x))
RULE(rule_max, fold_inputs(importer, builder, OP_MAX, x))
RULE(rule_exp, UNARY(EXP, x[0]))
RULE(rule_sin, UNARY(SIN, x[0]))
RULE(rule_cos, UNARY(COS, x[0]))
RULE(rule_tanh, UNARY(TANH, x[0]))
RULE(rule_floor, UNARY(FLOOR, x[0]))
RULE(rule_ceil, UNARY(NEG, UNARY(FLOOR, UNARY(NEG, x[0]))))
RULE(rule_round, UNARY(ROUND, x[0]))
RULE(rule_truncate, truncated(builder, x[0]))
RULE(rule_reciprocal, BINARY(DIV, NUMBER(1), x[0]))
RULE(rule_erf, error_function(builder, x[0]))
RULE(rule_sign, with_sign_of(builder, from_bool(builder, UNARY(NOT, is_zero(builder, x[0]))), x[0]))

RULE(rule_relu, map_relu(builder, x[0]))
RULE(rule_leaky_relu, map_leaky_relu(builder, x[0], ATTRIBUTE("alpha", 0.01f)))
RULE(rule_prelu, map_prelu(builder, x[0], x[1]))
RULE(rule_sigmoid, map_sigmoid(builder, x[0]))
RULE(rule_swish, BINARY(MUL, x[0], map_sigmoid(builder, BINARY(MUL, x[0], ATTRIBUTE("alpha", 1)))))
RULE(rule_hard_sigmoid,
     hard_sigmoid(builder, x[0], onnx_float(importer, "alpha", 0.2f), onnx_float(importer, "beta", 0.5f)))
RULE(rule_hard_swish, BINARY(MUL, x[0], hard_sigmoid(builder, x[0], 1.0f / 6, 0.5f)))
RULE(rule_elu, exponential_unit(builder, x[0], onnx_float(importer, "alpha", 1), 1))
RULE(rule_celu, exponential_unit(builder, x[0], onnx_float(importer, "alpha", 1), 1 / onnx_float(importer, "alpha", 1)))
RULE(rule_softplus, soft_plus(builder, x[0]))
RULE(rule_mish, BINARY(MUL, x[0], UNARY(TANH, soft_plus(builder, x[0]))))

RULE(rule_less, from_bool(builder, BINARY(LT, x[0], x[1])))
RULE(rule_less_or_equal, from_bool(builder, BINARY(LE, x[0], x[1])))
RULE(rule_greater, from_bool(builder, BINARY(LT, x[1], x[0])))
RULE(rule_greater_or_equal, from_bool(builder, BINARY(LE, x[1], x[0])))
RULE(rule_equal, from_bool(builder, BINARY(EQ, x[0], x[1])))
RULE(rule_nonzero, from_bool(builder, UNARY(NOT, is_zero(builder, x[0]))))
RULE(rule_not, BINARY(SUB, NUMBER(1), x[0]))
RULE(rule_xor, UNARY(ABS, BINARY(SUB, x[0], x[1])))
RULE(rule_where, TERNARY(SELECT, BINARY(LT, x[0], NUMBER(0.5f)), x[2], x[1]))

static int rule_mean(Importer *importer, MapBuilder *builder, const int *x) {
    int sum = fold_inputs(importer, builder, OP_ADD, x);
    return BINARY(MUL, sum, NUMBER(1.0f / (float)importer->input_count));
}

static int rule_selu(Importer *importer, MapBuilder *builder, const int *x) {
    int unit = exponential_unit(builder, x[0], onnx_float(importer, "alpha", 1.67326319f), 1);
    return BINARY(MUL, unit, ATTRIBUTE("gamma", 1.05070102f));
}

static int rule_softsign(Importer *importer, MapBuilder *builder, const int *x) {
    (void)importer;
    int magnitude = UNARY(ABS, x[0]);
    return BINARY(DIV, x[0], BINARY(ADD, magnitude, NUMBER(1)));
}

static int rule_thresholded_relu(Importer *importer, MapBuilder *builder, const int *x) {
    int passes = BINARY(LT, ATTRIBUTE("alpha", 1), x[0]);
    return TERNARY(SELECT, passes, x[0], NUMBER(0));
}

static int rule_shrink(Importer *importer, MapBuilder *builder, const int *x) {
    int magnitude = UNARY(ABS, x[0]), passes = BINARY(LT, ATTRIBUTE("lambd", 0.5f), magnitude);
    int shrunk = with_sign_of(builder, BINARY(SUB, magnitude, ATTRIBUTE("bias", 0)), x[0]);
    return TERNARY(SELECT, passes, shrunk, NUMBER(0));
}

static int rule_gelu(Importer *importer, MapBuilder *builder, const int *x) {
    int half = BINARY(MUL, x[0], NUMBER(0.5f)), step;
    if (onnx_choice(importer, "approximate", "none tanh")) {
        static const float inner[] = {0.0356774081f, 0.797884561f};
        int bounded = map_clamp(builder, x[0], -10, 10);
        step = UNARY(TANH, BINARY(MUL, bounded, polynomial(builder, BINARY(MUL, bounded, bounded), inner, 2)));
    } else {
        step = error_function(builder, BINARY(MUL, x[0], NUMBER(0.707106781f)));
    }
    return TERNARY(FMA, half, step, half);
}

// A power of two has an exact reciprocal, and a product runs on halves.
static int quotient(MapBuilder *builder, int a, int b) {
    const Node *divisor = map_node(builder, b);
    int exponent;
    if (divisor->kind == NODE_CONSTANT && fabsf(frexpf(divisor->constant.f, &exponent)) == 0.5f)
        return BINARY(MUL, a, NUMBER(1 / divisor->constant.f));
    return BINARY(DIV, a, b);
}

// Rounds towards zero. A shader's float division may fall just short of a whole quotient.
static int integer_quotient(MapBuilder *builder, int a, int b) {
    int dividend = UNARY(TO_INT, UNARY(ABS, a));
    int magnitude = UNARY(TO_FLOAT, BINARY(UDIV, dividend, UNARY(TO_INT, UNARY(ABS, b))));
    return with_sign_of(builder, with_sign_of(builder, magnitude, a), b);
}

static int rule_div(Importer *importer, MapBuilder *builder, const int *x) {
    return (onnx_type_is_float(importer->inputs[0]->type) ? quotient : integer_quotient)(builder, x[0], x[1]);
}

static int rule_mod(Importer *importer, MapBuilder *builder, const int *x) {
    int whole = rule_div(importer, builder, x);
    if (onnx_type_is_float(importer->inputs[0]->type))
        whole = truncated(builder, whole);
    int rest = BINARY(SUB, x[0], BINARY(MUL, whole, x[1]));
    if (onnx_int(importer, "fmod", 0))
        return rest;
    int zero = NUMBER(0), signs_differ = BINARY(LT, BINARY(MUL, rest, x[1]), zero);
    return TERNARY(SELECT, signs_differ, BINARY(ADD, rest, x[1]), rest);
}

static int whole_power(MapBuilder *builder, int base, int exponent) {
    if (exponent < 0) {
        int power = whole_power(builder, base, -exponent);
        return BINARY(DIV, NUMBER(1), power);
    }
    if (exponent < 2)
        return exponent ? base : NUMBER(1);
    int root = whole_power(builder, base, exponent / 2), square = BINARY(MUL, root, root);
    return exponent % 2 ? BINARY(MUL, square, base) : square;
}

static int rule_pow(Importer *importer, MapBuilder *builder, const int *x) {
    (void)importer;
    Node exponent = *map_node(builder, x[1]);
    float known = exponent.kind == NODE_CONSTANT ? exponent.constant.f : NAN;
    if (known == rintf(known) && fabsf(known) <= 16)
        return whole_power(builder, x[0], (int)known);
    if (known == 0.5f)
        return UNARY(SQRT, x[0]);
    int magnitude = UNARY(ABS, x[0]);
    int power = BINARY(POW, BINARY(MAX, magnitude, NUMBER(FLT_MIN)), x[1]);
    int vanishes = is_zero(builder, x[0]);
    power = TERNARY(SELECT, vanishes, from_bool(builder, is_zero(builder, x[1])), power);
    int one_half = NUMBER(0.5f), half = BINARY(MUL, x[1], one_half);
    int odd = BINARY(EQ, BINARY(SUB, half, UNARY(FLOOR, half)), one_half);
    return TERNARY(SELECT, odd, with_sign_of(builder, power, x[0]), power);
}

static Value *import_pow(Importer *importer) {
    return onnx_apply(importer, importer->name, rule_pow, importer->inputs, 2, importer->inputs[0]->type);
}

static int rule_clip(Importer *importer, MapBuilder *builder, const int *x) {
    (void)importer;
    int result = x[0];
    for (int i = 1; i <= 2; i++) {
        const Node *bound = map_node(builder, x[i]);
        bool open = bound->kind == NODE_CONSTANT && (i == 1 ? -bound->constant.f : bound->constant.f) >= FLT_MAX;
        result = open ? result : map_binary(builder, i == 1 ? OP_MAX : OP_MIN, result, x[i]);
    }
    return result;
}

static Value *import_clip(Importer *importer) {
    Value *low = onnx_argument(importer, 1, "min"), *high = onnx_argument(importer, 2, "max");
    Value *operands[] = {importer->inputs[0], low ? low : onnx_scalar(importer, -FLT_MAX),
                         high ? high : onnx_scalar(importer, FLT_MAX)};
    return onnx_apply(importer, importer->name, rule_clip, operands, 3, operands[0]->type);
}

Value *onnx_along_axis(Importer *importer, Value *vector, int axis, int rank) {
    if (vector->count == 1 && !onnx_spans(&vector->shape))
        return onnx_view(importer, vector, &(Shape){0});
    if (vector->shape.rank != 1 || onnx_spans(&vector->shape))
        REFUSE(importer, "'%s' must be a vector, but is %s", vector->name, onnx_describe(importer, &vector->shape));
    Shape shape = vector->shape;
    for (int i = onnx_axis(importer, axis, rank) + 1; i < rank; i++)
        onnx_append_dimension(importer, &shape, (Dimension){1});
    return onnx_view(importer, vector, &shape);
}

static Value *import_prelu(Importer *importer) {
    Value *operands[] = {importer->inputs[0], importer->inputs[1]};
    if (importer->file->opset < 7 && operands[1]->shape.rank == 1) // before broadcasting, a slope a channel
        operands[1] = onnx_along_axis(importer, operands[1], 1, operands[0]->shape.rank);
    return onnx_apply(importer, importer->name, rule_prelu, operands, 2, operands[0]->type);
}

// Precision is the compiler's choice, so a cast between float types changes nothing.
static Value *cast(Importer *importer, int type) {
    Value *value = importer->inputs[0];
    onnx_ignore(importer, "saturate"); // these two are for 8-bit floats
    onnx_ignore(importer, "round_mode");
    if (!onnx_type_is_supported(type))
        REFUSE(importer, "a cast to element type %d is not supported", type);
    if (type == ONNX_TYPE(BOOL) && value->type != type)
        return onnx_apply(importer, importer->name, rule_nonzero, &value, 1, type);
    if (onnx_type_is_float(value->type) && !onnx_type_is_float(type))
        return onnx_apply(importer, importer->name, rule_truncate, &value, 1, type);
    value = onnx_view(importer, value, &value->shape);
    value->type = type;
    return value;
}

static Value *import_cast(Importer *importer) {
    return cast(importer, onnx_int(importer, "to", 0));
}

static Value *import_cast_like(Importer *importer) {
    return cast(importer, importer->inputs[1]->type);
}

static int quantized_type(Importer *importer) {
    int type = onnx_int(importer, "output_dtype", 0);
    return onnx_input(importer, 2) ? importer->inputs[2]->type : type ? type : ONNX_TYPE(UINT8);
}

static int rule_quantize(Importer *importer, MapBuilder *builder, const int *x) {
    int type = quantized_type(importer);
    bool wide = type == ONNX_TYPE(INT16) || type == ONNX_TYPE(UINT16);
    if (!wide && type != ONNX_TYPE(INT8) && type != ONNX_TYPE(UINT8))
        REFUSE(importer, "only integers of 8 and 16 bits are supported, not element type %d", type);
    float levels = wide ? 65536 : 256, low = type == ONNX_TYPE(INT8) || type == ONNX_TYPE(INT16) ? -levels / 2 : 0;
    return map_clamp(builder, BINARY(ADD, UNARY(ROUND, quotient(builder, x[0], x[1])), x[2]), low, low + levels - 1);
}

RULE(rule_dequantize, BINARY(MUL, BINARY(SUB, x[0], x[2]), x[1]))

static Value *apply_with_scale(Importer *importer, Rule rule, int type) {
    if (onnx_int(importer, "block_size", 0))
        REFUSE(importer, "quantisation in blocks is not supported");
    int axis = onnx_int(importer, "axis", 1), rank = importer->inputs[0]->shape.rank;
    Value *zero = onnx_input(importer, 2) ? importer->inputs[2] : onnx_scalar(importer, 0);
    Value *operands[] = {importer->inputs[0], onnx_along_axis(importer, importer->inputs[1], axis, rank),
                         onnx_along_axis(importer, zero, axis, rank)};
    return onnx_apply(importer, importer->name, rule, operands, 3, type);
}

static Value *import_quantize(Importer *importer) {
    onnx_ignore(importer, "saturate"); // for 8-bit floats
    return apply_with_scale(importer, rule_quantize, quantized_type(importer));
}

static Value *import_dequantize(Importer *importer) {
    int type = onnx_int(importer, "output_dtype", 0);
    return apply_with_scale(importer, rule_dequantize, type ? type : importer->inputs[1]->type);
}

const OnnxOp onnx_elementwise_ops[] = {
    {"Abs", 1, 1, .rule = rule_abs},
    {"Add", 2, 2, .rule = rule_add},
    {"And", 2, 2, .rule = rule_mul},
    {"Cast", 1, 1, import_cast},
    {"CastLike", 2, 2, import_cast_like},
    {"Ceil", 1, 1, .rule = rule_ceil},
    {"Celu", 1, 1, .rule = rule_celu},
    {"Clip", 1, 3, import_clip},
    {"Cos", 1, 1, .rule = rule_cos},
    {"DequantizeLinear", 2, 3, import_dequantize},
    {"Div", 2, 2, .rule = rule_div, OP_SCALES},
    {"Elu", 1, 1, .rule = rule_elu},
    {"Equal", 2, 2, .rule = rule_equal, OP_TO_BOOL},
    {"Erf", 1, 1, .rule = rule_erf},
    {"Exp", 1, 1, .rule = rule_exp},
    {"Floor", 1, 1, .rule = rule_floor},
    {"Gelu", 1, 1, .rule = rule_gelu},
    {"Greater", 2, 2, .rule = rule_greater, OP_TO_BOOL},
    {"GreaterOrEqual", 2, 2, .rule = rule_greater_or_equal, OP_TO_BOOL},
    {"HardSigmoid", 1, 1, .rule = rule_hard_sigmoid},
    {"HardSwish", 1, 1, .rule = rule_hard_swish},
    {"LeakyRelu", 1, 1, .rule = rule_leaky_relu},
    {"Less", 2, 2, .rule = rule_less, OP_TO_BOOL},
    {"LessOrEqual", 2, 2, .rule = rule_less_or_equal, OP_TO_BOOL},
    {"Log", 1, 1, .rule = rule_log},
    {"Max", 1, MAX_NODE_ARGUMENTS, .rule = rule_max},
    {"Mean", 1, MAX_NODE_ARGUMENTS, .rule = rule_mean},
    {"Min", 1, MAX_NODE_ARGUMENTS, .rule = rule_min},
    {"Mish", 1, 1, .rule = rule_mish},
    {"Mod", 2, 2, .rule = rule_mod},
    {"Mul", 2, 2, .rule = rule_mul, OP_SCALES},
    {"Neg", 1, 1, .rule = rule_neg},
    {"Not", 1, 1, .rule = rule_not},
    {"Or", 2, 2, .rule = rule_max},
    {"Pow", 2, 2, import_pow},
    {"PRelu", 2, 2, import_prelu, .flags = OP_LEARNS},
    {"QuantizeLinear", 2, 3, import_quantize},
    {"Reciprocal", 1, 1, .rule = rule_reciprocal},
    {"Relu", 1, 1, .rule = rule_relu},
    {"Round", 1, 1, .rule = rule_round},
    {"Selu", 1, 1, .rule = rule_selu},
    {"Shrink", 1, 1, .rule = rule_shrink},
    {"Sigmoid", 1, 1, .rule = rule_sigmoid},
    {"Sign", 1, 1, .rule = rule_sign},
    {"Sin", 1, 1, .rule = rule_sin},
    {"Softplus", 1, 1, .rule = rule_softplus},
    {"Softsign", 1, 1, .rule = rule_softsign},
    {"Sqrt", 1, 1, .rule = rule_sqrt},
    {"Sub", 2, 2, .rule = rule_sub},
    {"Sum", 1, MAX_NODE_ARGUMENTS, .rule = rule_sum},
    {"Swish", 1, 1, .rule = rule_swish},
    {"Tanh", 1, 1, .rule = rule_tanh},
    {"ThresholdedRelu", 1, 1, .rule = rule_thresholded_relu},
    {"Where", 3, 3, .rule = rule_where},
    {"Xor", 2, 2, .rule = rule_xor},
    {0},
};
