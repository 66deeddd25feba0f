// ONNX models exported at one size, with numbers computed from it: right at that size, and refused at any other.
#include "compiler/compile.h"
#include "compiler/import/import.h"
#include "runtime/kiln_playback.h"
#include "tests/model_text.h"
#include "tests/onnx_writer.h"

static const char *fixed_cause(OnnxWriter *writer) {
    return import_model(writer->context, writer_save(writer))->fixed_cause;
}

static OnnxWriter *scaled(void **state, const char *shape, const char *op, const char *factor) {
    OnnxWriter *writer = writer_begin(*state, 17, shape);
    writer_floats(writer, "factor", "", factor);
    writer_node(writer, op, "x factor", "y");
    return writer;
}

static void a_factor_from_a_side_fixes_the_size(void **state) {
    assert_contains(fixed_cause(scaled(state, "1 2 20 41", "Mul", "0.05")), "node 'y' (Mul) has the number 0.05");
    assert_non_null(fixed_cause(scaled(state, "1 2 30 41", "Div", "-14.5")));
    assert_non_null(fixed_cause(scaled(state, "1 2 30 41", "Mul", "41")));
}

static void other_factors_leave_the_size_free(void **state) {
    assert_null(fixed_cause(scaled(state, "1 2 0 0", "Mul", "41")));
    assert_null(fixed_cause(scaled(state, "1 2 30 41", "Mul", "0.1")));
    assert_null(fixed_cause(scaled(state, "1 2 30 41", "Mul", "0")));
    assert_null(fixed_cause(scaled(state, "1 2 4 4", "Div", "2")));
    assert_null(fixed_cause(scaled(state, "1 2 256 256", "Div", "255")));
}

static void a_sum_over_a_written_area_fixes_the_size(void **state) {
    const char *const divisors[] = {"1230", "2459", "1000"};
    for (int i = 0; i < COUNT_OF(divisors); i++) {
        OnnxWriter *writer = writer_begin(*state, 17, "1 2 30 41");
        writer_node(writer, "ReduceSum", "x", "sum");
        writer_floats(writer, "area", "", divisors[i]);
        writer_node(writer, "Div", "sum area", "y");
        assert_int_equal(fixed_cause(writer) != NULL, i < 2);
    }
}

static void a_slice_of_a_share_fixes_the_size(void **state) {
    const char *const ends[] = {"20", "36"};
    for (int i = 0; i < COUNT_OF(ends); i++) {
        OnnxWriter *writer = writer_begin(*state, 17, "1 1 30 40");
        writer_integers(writer, "start", "4");
        writer_integers(writer, "end", ends[i]);
        writer_integers(writer, "axis", "3");
        writer_node(writer, "Slice", "x start end axis", "y");
        assert_int_equal(fixed_cause(writer) != NULL, i == 0);
    }
}

static void only_a_grid_from_the_host_leaves_the_size_free(void **state) {
    for (int computed = 0; computed < 2; computed++) {
        OnnxWriter *writer = writer_begin(*state, 17, "1 1 6 8");
        writer_input(writer, "given", "1 6 8 2");
        writer_node(writer, computed ? "Tanh" : "Identity", "given", "grid");
        writer_node(writer, "GridSample", "x grid", "y");
        assert_int_equal(fixed_cause(writer) != NULL, computed);
    }
}

// Each pixel of a 3x2 image moves along its row by a tenth of its value.
static const char *write_warp(void **state) {
    OnnxWriter *writer = writer_begin(*state, 17, "1 1 2 3");
    writer_floats(writer, "base", "1 2 3 2", "-1 -1 0 -1 1 -1 -1 1 0 1 1 1");
    writer_floats(writer, "step", "2", "-0.1 0");
    writer_node(writer, "Transpose", "x", "last");
    writer_ints(writer, "perm", "0 2 3 1");
    writer_node(writer, "Mul", "last step", "flow");
    writer_node(writer, "Add", "base flow", "grid");
    writer_node(writer, "GridSample", "x grid", "y");
    writer_int(writer, "align_corners", 1);
    writer_string(writer, "padding_mode", "border");
    return writer_save(writer);
}

static void a_written_base_grid_is_right_at_its_size(void **state) {
    Interpreter *interpreter = interpreter_create(*state, import_model(*state, write_warp(state)));
    ASSERT_CLOSE(next_output(interpreter, (Tensor){1, 3, 2, FLOATS(1, 2, 3, 4, 5, 6)}), 1, 1.8f, 2.7f, 4, 4.5f, 5.4f);
}

// ones_like(x) * ramp
static void a_ramp_may_meet_a_constant_of_the_image_size(void **state) {
    OnnxWriter *writer = writer_begin(*state, 17, "1 1 2 3");
    writer_floats(writer, "ramp", "1 1 2 3", "10 20 30 40 50 60");
    writer_floats(writer, "one", "", "1");
    writer_node(writer, "Shape", "x", "shape");
    writer_node(writer, "Expand", "one shape", "ones");
    writer_node(writer, "Mul", "ones ramp", "y");
    Interpreter *interpreter = interpreter_create(*state, import_model(*state, writer_save(writer)));
    ASSERT_CLOSE(next_output(interpreter, tensor_create(*state, 1, 3, 2)), 10, 20, 30, 40, 50, 60);
}

static void commands_keep_to_the_fixed_size(void **state) {
    const char *model = write_warp(state), *folder = temporary_folder(*state);
    assert_exit(RUN_KILN(*state, "expand", model, "-o", folder), 0);
    const char *const forms[] = {model, arena_printf(*state, "%s/model.json", folder)};
    for (int i = 0; i < COUNT_OF(forms); i++) {
        assert_exit(RUN_KILN(*state, "inspect", forms[i]), 0);
        assert_exit(RUN_KILN(*state, "verify", forms[i], "--profile", "fp16"), 0);
        Outcome outcome = assert_exit(RUN_KILN(*state, "verify", forms[i], "--size", "4x2"), 2);
        assert_contains(outcome.err, "the model runs only at a render size of 3x2, not 4x2");
    }
}

static void the_plan_keeps_to_the_fixed_size(void **state) {
    const Graph *graph = import_model(*state, write_warp(state));
    const kiln_plan *plan = &compile_graph(*state, graph, &(CompileOptions){profile_at(1)})->plan;
    int32_t *sizes = NEW(*state, int32_t, KILN_SIZE_GIVEN + plan->formula_count);
    kiln_error error;
    assert_int_equal(kiln_compute_sizes(plan, (kiln_extent){3, 2}, (kiln_extent){3, 2}, sizes, &error), KILN_OK);
    assert_int_equal(kiln_compute_sizes(plan, (kiln_extent){3, 1}, (kiln_extent){3, 1}, sizes, &error),
                     KILN_ERROR_SIZE);
    assert_contains(error.message, "only at a render height of 2, not 1");
}

static void a_layer_must_agree_with_the_fixed_size(void **state) {
    const char *json = double_quoted(
        *state, "{'version': 1, 'fixed_size': {'render': [5, 0]}, 'inputs': [{'name': 'in', 'channels': 1}],"
                " 'layers': [{'name': 'net', 'type': 'onnx', 'file': 'model.onnx', 'inputs': ['in']}],"
                " 'outputs': [{'name': 'net'}]}");
    const char *path = write_text(*state, path_beside(*state, write_warp(state), "."), "model.json", json);
    assert_import_fails(*state, path, "only at a width of 3, and the rest of the model only at 5");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_factor_from_a_side_fixes_the_size),
        CONTEXT_TEST(other_factors_leave_the_size_free),
        CONTEXT_TEST(a_sum_over_a_written_area_fixes_the_size),
        CONTEXT_TEST(a_slice_of_a_share_fixes_the_size),
        CONTEXT_TEST(only_a_grid_from_the_host_leaves_the_size_free),
        CONTEXT_TEST(a_written_base_grid_is_right_at_its_size),
        CONTEXT_TEST(a_ramp_may_meet_a_constant_of_the_image_size),
        CONTEXT_TEST(commands_keep_to_the_fixed_size),
        CONTEXT_TEST(the_plan_keeps_to_the_fixed_size),
        CONTEXT_TEST(a_layer_must_agree_with_the_fixed_size),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
