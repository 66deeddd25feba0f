// Every row of ir/ops.h in every language, against the row's own C expression. Operands arrive in an image, so no
// compiler can fold them: each pair of the values below is a pixel. Nothing here names the op that it tests.
#include "ir/layers.h"
#include "tests/languages.h"
#include "tests/support.h"

#include <float.h>

enum { VALUES = 24, AT_RUN_TIME = -1, CONSTANTS = 6 };

// The first CONSTANTS of each list are also tried as a literal second operand, which the builders treat specially.
static const float floats[VALUES] = {0,     1,          -1,      2,        0.5f,     -2.5f,    -0.0f,     1.5f,
                                     -0.5f, 0.4999999f, 3.1416f, 1.00049f, 0x1p-14f, FLT_MIN,  20,        -88,
                                     65504, -65520,     8388609, 3e9f,     -FLT_MAX, INFINITY, -INFINITY, NAN};
static const float halves[VALUES] = {0,       1,        -1,     2,     0.5f, -2.5f,   -0.0f,      1.5f,
                                     -0.5f,   0.75f,    3,      -3,    64,   -64,     0x1.004p0f, 0x1.ffcp-1f,
                                     0x1p-7f, -0x1p-7f, 7.125f, 33.5f, -17,  0.3125f, 10,         -11};
static const int32_t ints[VALUES] = {0,     1,     -1,     8,           7,       31,        2,         -2,
                                     -7,    -8,    3,      32,          33,      -32,       255,       256,
                                     65535, 65536, -65537, 1 << 24 | 1, 1 << 30, INT32_MAX, INT32_MIN, -INT32_MAX};

// The input has these channels for each operand. An int travels as two floats.
enum { AS_FLOAT, HIGH_BITS, LOW_BITS, OPERAND_CHANNELS };

typedef struct {
    Op op;
    int constant; // the second operand's index among the values, or AT_RUN_TIME
    int channel;  // in the output
} Case;

typedef struct {
    bool half;
    Graph *graph;
    LIST(Case) cases;
} Suite;

static int value_index(int position, int x, int y) {
    return position == 0 ? x : position == 1 ? y : (x + 5 * y) % VALUES;
}

static Scalar value_at(const Suite *suite, ScalarType type, int index) {
    return type == SCALAR_FLOAT ? (Scalar){.f = (suite->half ? halves : floats)[index]}
                                : (Scalar){.i = type == SCALAR_INT ? ints[index] : ints[index] & 1};
}

static Tensor make_operands(Context *context, const Suite *suite) {
    Tensor tensor = tensor_create(context, 3 * OPERAND_CHANNELS, VALUES, VALUES);
    for (int channel = 0; channel < tensor.channels; channel++) {
        for (int pixel = 0; pixel < VALUES * VALUES; pixel++) {
            int index = value_index(channel / OPERAND_CHANNELS, pixel % VALUES, pixel / VALUES);
            const float parts[] = {value_at(suite, SCALAR_FLOAT, index).f, (float)floor_divide(ints[index], 65536),
                                   (float)(ints[index] & 65535)};
            tensor_row(&tensor, channel, 0)[pixel] = parts[suite->half ? AS_FLOAT : channel % OPERAND_CHANNELS];
        }
    }
    return tensor;
}

// The models.

static int read_operand(MapBuilder *builder, int stage, int position, ScalarType type) {
    int parts[OPERAND_CHANNELS];
    for (int i = 0; i < OPERAND_CHANNELS; i++)
        parts[i] = map_read(builder, (Channel){stage, position * OPERAND_CHANNELS + i}, ACCESS_SAME_PIXEL);
    int low = map_unary(builder, OP_TO_INT, parts[LOW_BITS]), one = map_int(builder, 1);
    if (type == SCALAR_BOOL)
        return map_binary(builder, OP_IEQ, map_binary(builder, OP_IAND, low, one), one);
    int high = map_binary(builder, OP_IMUL, map_unary(builder, OP_TO_INT, parts[HIGH_BITS]), map_int(builder, 65536));
    return type == SCALAR_INT ? map_binary(builder, OP_IADD, high, low) : parts[AS_FLOAT];
}

static int apply(MapBuilder *builder, Op op, const int operands[3]) {
    int arity = op_info(op)->arity;
    return arity == 1   ? map_unary(builder, op, operands[0])
           : arity == 2 ? map_binary(builder, op, operands[0], operands[1])
                        : map_ternary(builder, op, operands[0], operands[1], operands[2]);
}

static void add_case(Context *context, Suite *suite, MapBuilder *builder, Case added, IntList *results) {
    const OpInfo *info = op_info(added.op);
    int operands[3] = {0};
    for (int i = 0; i < info->arity; i++)
        operands[i] = read_operand(builder, suite->graph->inputs.items[0].stage, i, info->operands[i]);
    if (added.constant != AT_RUN_TIME) {
        Scalar value = value_at(suite, info->operands[1], added.constant);
        operands[1] = info->operands[1] == SCALAR_FLOAT ? map_float(builder, value.f)
                      : info->operands[1] == SCALAR_INT ? map_int(builder, value.i)
                                                        : map_bool(builder, value.i);
    }
    int result = apply(builder, added.op, operands);
    if (info->result == SCALAR_INT) {
        int high = map_unary(builder, OP_TO_FLOAT, map_binary(builder, OP_SHR, result, map_int(builder, 16)));
        APPEND(context, *results, high);
        result = map_unary(builder, OP_TO_FLOAT, map_binary(builder, OP_IAND, result, map_int(builder, 65535)));
    } else if (info->result == SCALAR_BOOL) {
        result = map_ternary(builder, OP_SELECT, result, map_float(builder, 1), map_float(builder, 0));
    }
    APPEND(context, *results, result);
    APPEND(context, suite->cases, added);
}

// It reads the input before its NaN and infinities are removed.
static Suite float_suite(Context *context) {
    Suite suite = {false, graph_create(context, "ops")};
    graph_add_input(suite.graph, (Input){"operands", 3 * OPERAND_CHANNELS});
    MapBuilder *builder = map_begin(suite.graph);
    IntList results = {0};
    for (Op op = 0; op < OP_COUNT; op++)
        for (int constant = AT_RUN_TIME; constant < (op_info(op)->arity > 1 ? CONSTANTS : 0); constant++)
            add_case(context, &suite, builder, (Case){op, constant, results.count}, &results);
    graph_add_output(suite.graph,
                     (Output){"results", map_finish(builder, "all", (Grid){0}, results.items, results.count)});
    return suite;
}

static bool takes_floats(const OpInfo *info) {
    return info->operands[0] == SCALAR_FLOAT && info->result == SCALAR_FLOAT;
}

// Only a channelwise map of a convolution's results computes in halves. This convolution copies its input.
static Suite half_suite(Context *context) {
    static const float ones[3 * OPERAND_CHANNELS] = {1, 1, 1, 1, 1, 1, 1, 1, 1};
    Suite suite = {true, graph_create(context, "ops")};
    int input = graph_add_input(suite.graph, (Input){"operands", COUNT_OF(ones), .range = {-64, 64}});
    int copy = graph_add_conv(suite.graph, "copy", (Conv){input, {1, 1}, .groups = COUNT_OF(ones), .weights = ones},
                              COUNT_OF(ones));
    IntList stages = {0};
    for (Op op = 0; op < OP_COUNT; op++) {
        if (!(op_info(op)->flags & OP_HALF) || !takes_floats(op_info(op)))
            continue;
        MapBuilder *builder = map_begin(suite.graph);
        int operands[3];
        for (int i = 0; i < 3; i++)
            operands[i] = map_read(builder, (Channel){copy, i * OPERAND_CHANNELS, 1}, ACCESS_SAME_PIXEL);
        APPEND(context, suite.cases, (Case){op, AT_RUN_TIME, 2 * stages.count + op % 2}); // either half of a pair
        APPEND(context, stages,
               map_finish_channelwise(builder, op_info(op)->name, (Grid){0}, apply(builder, op, operands), 2));
    }
    graph_add_output(suite.graph, (Output){"results", layer_concat(suite.graph, "all", stages.items, stages.count)});
    return suite;
}

// What each result should be.

static bool tests_bits(const OpInfo *info) {
    return strstr(info->spelling, "floatBitsToUint") != NULL;
}

// How far a float result may be from the row's, or NaN where shaders promise nothing. The cheap ops are exact. Those
// with several roundings may be as far out as a few roundings of their operands would put them.
static double allowance(const Suite *suite, Op op, const Scalar operands[3]) {
    const OpInfo *info = op_info(op);
    float reference = op_evaluate(op, operands).f;
    double rounding = suite->half ? 0x1p-10 : 0x1p-21, moved = 0;
    if (!isfinite(reference) || fpclassify(reference) == FP_SUBNORMAL)
        return NAN;
    if (tests_bits(info) || !takes_floats(info) || !(info->arity == 3 || (info->flags & OP_EXPENSIVE)))
        return suite->half ? rounding * fabsf(reference) : 0;
    for (int i = 0; i < info->arity; i++) {
        Scalar nudged[3] = {operands[0], operands[1], operands[2]};
        nudged[i].f += fmaxf(fabsf(nudged[i].f) * (float)rounding, FLT_MIN);
        moved += fabs((double)op_evaluate(op, nudged).f - reference);
        if (fabsf(operands[i].f) > 1e6f)
            return NAN;
    }
    // Past a hundredth it is at a jump or a pole.
    return moved <= 0.01 * fmax(fabsf(reference), 1) || suite->half
               ? moved + 4 * rounding * fmax(fabsf(reference), info->flags & OP_EXPENSIVE ? 0.25 : 0)
               : NAN;
}

// Returns whether the row promises a result for this pixel's operands.
static bool check_pixel(const Suite *suite, Case tested, const Tensor *results, int x, int y) {
    const OpInfo *info = op_info(tested.op);
    Scalar operands[3] = {{0}};
    double shown[3] = {0};
    for (int i = 0; i < info->arity; i++) {
        int index = i == 1 && tested.constant != AT_RUN_TIME ? tested.constant : value_index(i, x, y);
        operands[i] = value_at(suite, info->operands[i], index);
        shown[i] = info->operands[i] == SCALAR_FLOAT ? (double)operands[i].f : operands[i].i;
        if (!isfinite(shown[i]) && !tests_bits(info))
            return false;
    }
    Scalar reference = op_evaluate(tested.op, operands);
    double expected = info->result == SCALAR_FLOAT ? (double)reference.f : reference.i;
    double allowed = info->result == SCALAR_FLOAT ? allowance(suite, tested.op, operands) : 0;
    double found = tensor_row(results, tested.channel, y)[x];
    if (info->result == SCALAR_INT)
        found = 65536 * found + tensor_row(results, tested.channel + 1, y)[x];
    if (!isnan(allowed) && !(fabs(found - expected) <= allowed))
        fail_test("%s(%.9g, %.9g, %.9g)%s is %.10g, not %.10g", info->name, shown[0], shown[1], shown[2],
                  tested.constant == AT_RUN_TIME ? "" : " with a literal", found, expected);
    return !isnan(allowed);
}

static void check_suite(Context *context, Language language, Suite suite) {
    need_language(context, language);
    Check check = {suite.graph, .device = device_open(context, DEVICE_DEFAULT, false), .frames = 1};
    APPEND(context, check.sizes, (Dimensions){VALUES, VALUES});
    Text lowered = {context};
    language_attach(
        context, language,
        (CompileOptions){profile_named(suite.half ? "fp16" : "portable"), .dump_pass = "lower", .dump = &lowered},
        &check);
    Tensor operands = make_operands(context, &suite);
    const Tensor *results = language_play(context, &check, &(PlayerFrame){check_largest_size(&check), &operands});
    for (const Case *tested = suite.cases.items; tested < suite.cases.items + suite.cases.count; tested++) {
        const char *name = op_info(tested->op)->name;
        if (!strstr(lowered.data, arena_printf(context, "%s = %s %%", suite.half ? "half2" : "", name)))
            fail_test("no kernel computes %s", name);
        int checked = 0;
        for (int pixel = 0; pixel < VALUES * VALUES; pixel++)
            checked += check_pixel(&suite, *tested, results, pixel % VALUES, pixel / VALUES);
        if (tested->constant == AT_RUN_TIME && checked < VALUES * VALUES / 8)
            fail_test("only %d results of %s were checked", checked, name);
    }
}

#define IN_LANGUAGE(name, language) \
    static void floats_and_ints_in_##name(void **state) { \
        check_suite(*state, language, float_suite(*state)); \
    } \
    static void halves_in_##name(void **state) { \
        check_suite(*state, language, half_suite(*state)); \
    }
IN_LANGUAGE(kernel_ir, LANGUAGE_IR)
IN_LANGUAGE(glsl, LANGUAGE_GLSL)
IN_LANGUAGE(hlsl, LANGUAGE_HLSL)
IN_LANGUAGE(msl, LANGUAGE_MSL)

static void floats_and_ints_in_unity(void **state) {
    check_suite(*state, LANGUAGE_UNITY, float_suite(*state));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(floats_and_ints_in_kernel_ir), CONTEXT_TEST(halves_in_kernel_ir),
        CONTEXT_TEST(floats_and_ints_in_glsl),      CONTEXT_TEST(halves_in_glsl),
        CONTEXT_TEST(floats_and_ints_in_hlsl),      CONTEXT_TEST(halves_in_hlsl),
        CONTEXT_TEST(floats_and_ints_in_msl),       CONTEXT_TEST(halves_in_msl),
        CONTEXT_TEST(floats_and_ints_in_unity),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
