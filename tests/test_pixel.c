// The pixel language and its library, through the interpreter.
#include "compiler/import/import.h"
#include "tests/model_text.h"

// A model that calls f(in) from "f.px", with `options` added to that layer.
static const char *model_calling(Context *context, const char *code, const char *options) {
    const char *folder = temporary_folder(context);
    write_text(context, folder, "f.px", code);
    return write_model_text(
        context, folder,
        arena_printf(context,
                     "{'version': 1, 'sources': ['f.px'], 'inputs': [{'name': 'in', 'channels': 1}],"
                     "'layers': [{'name': 'out', 'type': 'pixel', 'function': 'f', 'arguments': "
                     "['in']%s}], 'outputs': [{'name': 'out'}]}",
                     options));
}

static const Tensor *run_code(Context *context, const char *code, const char *options, Tensor input) {
    return next_output(interpreter_create(context, import_model(context, model_calling(context, code, options))),
                       input);
}

// `x` is the input pixel.
static const char *function_of_x(Context *context, const char *body) {
    return arena_printf(context, "vec f(image source) { float x = read(source);\n%s\n}", body);
}

// On a row where x is 0, 1, 2, 3.
static const Tensor *run_row(Context *context, const char *body, const char *options) {
    return run_code(context, function_of_x(context, body), options, (Tensor){1, 4, 1, FLOATS(0, 1, 2, 3)});
}

// On one pixel where x is 2.
static const Tensor *run_once(Context *context, const char *body) {
    return run_code(context, function_of_x(context, body), "", (Tensor){1, 1, 1, FLOATS(2)});
}

static void operators_follow_precedence_and_types(void **state) {
    ASSERT_CLOSE(run_once(*state, "return vec(1 + x * 3, 8 - x - 1, -x / 4, 7 / 2, 7 / 2., .5e1f, - -x);"), 7, 5, -0.5f,
                 3, 3.5f, 5, 2);
    ASSERT_CLOSE(run_once(*state, "int n = int(x); return vec(-7 / n, -7 % n, n << 2 + 1, 13 >> n, n & 3, abs(-n));"),
                 -4, 1, 16, 3, 2, 2);
    ASSERT_CLOSE(run_once(*state, "int n = int(x); return vec(x >= 2, x > 2, n <= 1, n >= 2, x != 2, !(n == 2),"
                                  "x < 1 && x < 0 || x < 3, (x > 1) == (n > 5), bool(x), int(-1.75 * x));"),
                 1, 0, 0, 1, 0, 0, 1, 0, 1, -3);
}

static void vectors_and_arrays(void **state) {
    ASSERT_CLOSE(run_once(*state, "vec4 v = vec4(x, vec2(3), 5); v.wx = v.xw; v.g *= 2; v[2]++; return v.abgr;"), 2, 4,
                 6, 5);
    ASSERT_CLOSE(
        run_once(*state, "vec6 v = vec6(1, 2, 3, 4, 5, 6) * x; return vec(slice(v, 4, 2), vec2(v), v.length());"), 10,
        12, 2, 4, 6);
    ASSERT_CLOSE(run_once(*state, "vec2 a[3], b[] = {vec2(1), vec2(x, 7),}; a[1].y = b[1].y; a[2] = b[0];"
                                  "return vec(a, float[](8, 9)[1]);"),
                 0, 0, 0, 7, 1, 1, 9);
    ASSERT_CLOSE(run_once(*state, "return vec3(1, 2, 3) < x ? vec3(4, 5, 6) : 0;"), 4, 0, 0);
    ASSERT_CLOSE(run_row(*state, "return vec2(10, 20)[int(x) - 1];", ""), 10, 10, 20, 20);
}

static void branches_become_selects(void **state) {
    ASSERT_CLOSE(
        run_row(*state, "float y = 1; if (x > 2) y = 5; else if (x > 0) { float y = 7; x += y; } return x + y;", ""), 1,
        9, 10, 8);
    ASSERT_CLOSE(
        run_row(*state, "if (x < 2) { if (x < 1) return 7; x = 20; } x += 1; if (x == 4) return 0; return x;", ""), 7,
        21, 3, 0);
    ASSERT_CLOSE(
        run_row(*state, "float a[2]; bool b = false; if (x > 1) { a[1] = 4; b = x < 3; } return a[1] + float(b);", ""),
        0, 0, 5, 4);
}

static void loops_leave_early_for_each_pixel(void **state) {
    ASSERT_CLOSE(run_row(*state, "float n; for (int i = 0; i < 4; i++) { if (i == x) break; n += 1; } return n;", ""),
                 0, 1, 2, 3);
    ASSERT_CLOSE(
        run_row(*state, "float n; for (int i = 3; i > 0; --i) { if (i == x) continue; n += i; } return n;", ""), 6, 5,
        4, 3);
    ASSERT_CLOSE(run_row(*state,
                         "for (int i = 0; i < 3; i++) for (int k = 0; k < 9; k += 1) {"
                         "if (k > i) break; if (x == 0) continue; if (i + k >= x) return 10 * i + k; } return -1;",
                         ""),
                 -1, 10, 11, 21);
}

static void constant_conditions_skip_invalid_code(void **state) {
    ASSERT_CLOSE(run_once(*state, "float a[] = {x, 5}, n; for (int i = 0; i < 2; i++) {"
                                  "n += i > 0 ? a[i - 1] : i == 1 ? a[-1] : 100;"
                                  "if (i == 0 || a[i - 1] > 9 && true) n += 10;"
                                  "if (i == 1) if (false) n = a[7]; else n += a[i]; } return n;"),
                 117);
}

static void a_models_names_hide_the_librarys_only_from_itself(void **state) {
    const char *code =
        "\xef\xbb\xbf/* two\r\nlines */ vec f(image a) { return vec(sum(TAPS[1]), dot(vec2(3), vec2(1))); }\r\n"
        "const float TAPS[] = {1, 2 * ONE}; const int ONE = 1; float sum(float x) { return -x; } // end";
    ASSERT_CLOSE(run_code(*state, code, "", (Tensor){1, 1, 1, FLOATS(0)}), -2, 6);
}

static void library_functions(void **state) {
    ASSERT_CLOSE(run_once(*state,
                          "return vec(mix(1, 3, x), step(2, x), sign(-x), ceil(x + .1), fract(-x - .25), mod(-1, x),"
                          "exp2(x), log2(4 * x), smoothstep(1, 5, x), distance(vec2(x), vec2(5, 6)),"
                          "normalize(vec2(0, x)), cross(vec3(x, 0, 0), vec3(0, 1, 0)).z, relu(-x), sigmoid(0 * x),"
                          "softmax(vec2(x, x + log(3)) + 10).y, any(vec2(1, 3) > x), all(vec2(1, 3) > x));"),
                 5, 1, -1, 3, 0.75f, 1, 4, 3, 0.15625f, 5, 0, 1, 2, 0, 0.5f, 0.75f, 1, 0);
    ASSERT_CLOSE(run_once(*state, "return tonemap(vec5(0.1, 1, x, 1e4, -1), BOUNDED_REINHARD, 2.5, 2.2);"), 0.338667f,
                 0.780670f, 0.943550f, 1, 0);
    for (int curve = 0; curve < 3; curve++)
        ASSERT_CLOSE(
            run_once(*state,
                     arena_printf(*state,
                                  "return inverse_tonemap(tonemap(vec4(0, 0.05, 0.4, 9) * x, %d, 2.5, 2), %d, 2.5, 2);",
                                  curve, curve)),
            0, 0.1f, 0.8f, 2.5f);
}

static void rcas_sharpens_without_clipping(void **state) {
    const char *code = "vec f(image a) { return vec(rcas(a, 1), rcas(a, 0)); }";
    ASSERT_CLOSE(run_code(*state, code, "", (Tensor){1, 2, 1, FLOATS(0.45f, 0.5f)}), 0.4125f, 0.5375f, 0.45f, 0.5f);
    // Black and white channels neither divide by zero nor hold the other back.
    ASSERT_CLOSE(
        run_once(*state,
                 "vec3 ring = vec3(0, 1, x / 4); return rcas_filter(vec3(0, 1, 0.55), ring, ring, ring, ring, 1);"),
        0, 1, 0.7f);
}

static void reads_have_borders(void **state) {
    ASSERT_CLOSE(run_row(*state,
                         "ivec2 d = ivec2(2, 0); return vec(read(source, d, ZERO), read(source, d),"
                         "read(source, -d, REFLECT), inside(source, d));",
                         ""),
                 2, 3, 0, 0, 2, 3, 3, 3, 2, 1, 0, 1, 1, 1, 0, 0);
    ASSERT_CLOSE(
        run_row(*state, "return vec(fetch(source, ivec2(4 - pixel().x, 9)), sample(source, uv() + 1. / 16));", ""), 3,
        3, 2, 1, 0.25f, 1.25f, 2.25f, 3);
}

static void reads_between_scales(void **state) {
    ASSERT_CLOSE(run_row(*state, "return vec(read(source, ivec2(1, 0), ZERO), pixel(source).x);",
                         ", 'grid': {'multiply': [2, 1]}"),
                 1, 1, 2, 2, 3, 3, 0, 0, 0, 0, 1, 1, 2, 2, 3, 3);
    ASSERT_CLOSE(run_row(*state, "return vec(x, read(source, ivec2(1, 0)));", ", 'grid': {'divide': [2, 1]}"), 0, 2, 1,
                 3);
    const char *cropping = "vec f(image a) { return gather(a, ivec4(1, 1, 1, 0), ivec4(1, 0, 1, 0)); }";
    ASSERT_CLOSE(run_code(*state, cropping, ", 'grid': {'add': [-2, 0]}", (Tensor){1, 4, 1, FLOATS(0, 1, 2, 3)}), 1, 2);
}

static void reads_from_render_to_display(void **state) {
    ASSERT_CLOSE(run_row(*state,
                         "ivec2 d = ivec2(1, 0); return vec(x, read(source, d, ZERO), read(source, d, REFLECT),"
                         "read(source, -d, REFLECT));",
                         ", 'grid': 'display'"),
                 0, 1, 1, 2, 3, 3, 1, 2, 2, 3, 0, 0, 1, 2, 2, 3, 2, 2, 1, 0, 0, 1, 2, 2);
}

static void mistakes_get_a_caret(void **state) {
    static const char *const cases[][2] = {
        {"return x +;", "f.px:2:11: error: expected a value before ';'\nreturn x +;\n          ^"},
        {"float total; return totl;", "2:21: error: 'totl' is not declared; did you mean 'total'?"},
        {"return lerp(0, 1, x);", "there is no function 'lerp'; use 'mix'"},
        {"return\xc2\xa0x;", "2:7: error: this character is not ASCII"},
        {"return smoothstp(0, 1, x);", "did you mean 'smoothstep'?"},
        {"return vec2(x) + vec3(x);", "2:16: error: '+' cannot combine vec2 and vec3"},
        {"return mix(vec2(x), vec3(x), x);", "f.px:2:8: error: in 'mix' (core.px:"},
        {"return cross(vec3(x), x);", "f.px:2:23: error: expected vec3, not float"},
        {"return mix(x, x);", "takes 3 arguments, not 2"},
        {"return sqrt();", "'sqrt' takes 1 argument, not 0"},
        {"int n = x; return x;", "expected int, not float"},
        {"return source + 1;", "read(image) gives its pixel"},
        {"return vec2(x).z;", "vec2 has no '.z'"},
        {"return vec3(x, x);", "vec3 needs 3 components, not 2"},
        {"float a[2]; return a[2];", "index 2 is outside float[2]"},
        {"float a[2]; a[int(x)] = 1; return x;", "must be a constant"},
        {"float a[3] = {1, 2}; return x;", "2 elements do not make float[3]"},
        {"vec2 v; v.xx = v; return v;", "assigned twice"},
        {"const float c = 1; c = 2; return c;", "'c' is const"},
        {"return read(source, pixel());", "2:21: error: this must be a constant"},
        {"return read(source, ivec2(1), 7);", "ZERO, CLAMP or REFLECT"},
        {"return read(slice(source, 0, 2));", "cannot take 2 from position 0 of 1"},
        {"return gather(source, ivec4(1, 0, 2, 1), ivec4(1, 0, 1, 0));", "reads channels 0 to 1"},
        {"if (x > 0) return x;", "3:1: error: 'f' can end without a return"},
        {"if (vec2(x) > 0) x = 1; return x;", "use any() or all()"},
        {"for (int i = 0; i < x; i++) x += 1; return x;", "cannot depend on the pixel"},
        {"while (x > 0) x -= 1; return x;", "there is no 'while'"},
        {"break;", "outside any loop"},
        {"return f(source);", "no recursion"},
        {"return x + 1.0 / 0.0;", "always infinite or NaN"},
        {"return int(x) / -2;", "only by a positive one"},
        {"mat3 m; return x;", "'mat3' is not a type"},
        {"return x", "expected ';' before '}'"},
        {"return (x;", "2:8: error: this '(' is not closed"},
        {"return 0x10;", "malformed number"},
        {"#define A 1", "no preprocessor"},
        {"/* return x;", "comment never ends"},
        {"return x; } float f() { return 1;", "'f' is already defined"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_import_fails(*state, model_calling(*state, function_of_x(*state, cases[i][0]), ""), cases[i][1]);
}

static const char *repeated(Context *context, const char *start, const char *piece, const char *end) {
    Text text = {context};
    text_printf(&text, "%s", start);
    for (int i = 0; i < 20000; i++)
        text_printf(&text, "%s", piece);
    text_printf(&text, "%s", end);
    return text.data;
}

static void limits_stop_runaway_code(void **state) {
    const char *const cases[][2] = {
        {"for (int i = 0; i >= 0; i++) {} return x;", "at most 4096 times"},
        {"for (int i = 0; i < 4000; i++) for (int k = 0; k < 4000; k++) {} return x;", "steps to unroll"},
        {"for (int i = 0; i < 400; i++) for (int k = 0; k < 400; k++) x = sin(x); return x;", "65536 operations"},
        {"vec1024 a[16384]; return x;", "at most 16384 numbers"},
        {repeated(*state, "return ", "(", "x;"), "at most 200 levels"},
        {repeated(*state, "return ", "- ", "x;"), "at most 200 levels"},
        {repeated(*state, "return ", "x > 0 ? x : ", "x;"), "at most 200 levels"},
        {repeated(*state, "", "if (false) ", "x = 1; return x;"), "at most 200 levels"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_import_fails(*state, model_calling(*state, function_of_x(*state, cases[i][0]), ""), cases[i][1]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(operators_follow_precedence_and_types),
        CONTEXT_TEST(vectors_and_arrays),
        CONTEXT_TEST(branches_become_selects),
        CONTEXT_TEST(loops_leave_early_for_each_pixel),
        CONTEXT_TEST(constant_conditions_skip_invalid_code),
        CONTEXT_TEST(a_models_names_hide_the_librarys_only_from_itself),
        CONTEXT_TEST(library_functions),
        CONTEXT_TEST(rcas_sharpens_without_clipping),
        CONTEXT_TEST(reads_have_borders),
        CONTEXT_TEST(reads_between_scales),
        CONTEXT_TEST(reads_from_render_to_display),
        CONTEXT_TEST(mistakes_get_a_caret),
        CONTEXT_TEST(limits_stop_runaway_code),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
