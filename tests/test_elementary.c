// Kiln's own exp, log, pow, tanh, sin and cos against the C library's, in double.
#include "tests/support.h"

#include "ir/elementary.h"
#include "ir/numbers.h"

static const float special[] = {0,  -0.0f,  1,        -1,        0.5f, -0.5f, 2,     -2,     3,
                                -3, 1e-45f, INFINITY, -INFINITY, NAN,  1e9f,  -1e9f, 88.72f, -103.9f};

// Half a unit in the last place is the rounding to float.
static void assert_rounded(const char *name, float x, float y, float found, double exact) {
    float nearest = (float)exact;
    double unit = nextafterf(fabsf(nearest), INFINITY) - fabsf(nearest);
    if (!(isnan(found) && isnan(exact)) && float_bits(found) != float_bits(nearest) &&
        !(nearest != 0 && isfinite(nearest) && fabs(found - exact) < 0.501 * unit))
        fail_test("%s of %a, %a is %a, not %a", name, x, y, found, exact);
}

static void check_at(float x, float y) {
    double wide = x;
    assert_rounded("exp", x, 0, elementary_exp(x), exp(wide));
    assert_rounded("log", x, 0, elementary_log(x), log(wide));
    assert_rounded("tanh", x, 0, elementary_tanh(x), tanh(wide));
    assert_rounded("pow", x, y, elementary_pow(x, y), pow(wide, y));
    if (isfinite(x) && fabsf(x) > 1e15f) {
        assert_true(fabsf(elementary_sin(x)) <= 1 && fabsf(elementary_cos(x)) <= 1);
        return;
    }
    assert_rounded("sin", x, 0, elementary_sin(x), sin(wide));
    assert_rounded("cos", x, 0, elementary_cos(x), cos(wide));
}

static void special_values_are_as_in_c(void **state) {
    (void)state;
    for (int i = 0; i < COUNT_OF(special); i++)
        for (int k = 0; k < COUNT_OF(special); k++)
            check_at(special[i], special[k]);
}

static void floats_of_every_size_round_correctly(void **state) {
    (void)state;
    uint64_t random = 1;
    for (uint64_t bits = 0; bits <= UINT32_MAX; bits += 19997) {
        float y = 16 * random_unit(&random) - 8;
        check_at(bits_float((uint32_t)bits), bits & 1 ? y : floorf(y));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(special_values_are_as_in_c),
        cmocka_unit_test(floats_of_every_size_round_correctly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
