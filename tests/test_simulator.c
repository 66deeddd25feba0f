// The simulator notices what it claims to, and finds none of it in the default kernels of the shipped models.
#include "compiler/import/import.h"
#include "tests/kernels.h"
#include "tests/languages.h"
#include "tests/simulator/simulator.h"
#include "tests/support.h"

typedef struct {
    Check check;
    Kernel **kernels;
    kiln_dispatch *dispatches; // the plan's
} Subject;

// A stream of two layers, then a staged one that reads it from a buffer.
static Subject make_subject(Context *context) {
    const Graph *graph = seeded_model(context, 8, "",
                                      "{'name': 'a', 'type': 'conv', 'channels': 16},"
                                      "{'name': 'b', 'type': 'conv', 'channels': 32},"
                                      "{'name': 'y', 'type': 'conv', 'channels': 16}");
    Program *program = compile_with(context, graph, "matrix-nvidia",
                                    "{'layers': ['a', 'b'], 'traversal': 'rows', 'matrix': ['a', 'b']},"
                                    "{'layers': ['y'], 'matrix': ['y'], 'tile': [16, 4]}");
    Subject subject = {{graph, program, .frames = 1},
                       simulator_kernels(context, program),
                       COPY(context, kiln_dispatch, program->plan.dispatches, 2)};
    program->plan.dispatches = subject.dispatches;
    APPEND(context, subject.check.sizes, (Dimensions){19, 9});
    return subject;
}

static void simulate(Context *context, void *argument) {
    Subject *subject = argument;
    simulator_attach(context, &subject->check, subject->kernels);
    assert_int_equal(check_program(context, &subject->check).failures.count, 0);
}

static void missing_barriers_are_noticed(void **state) {
    Subject subject = make_subject(*state);
    simulate(*state, &subject);
    int removed[2] = {0};
    for (int i = 0; i < 2; i++) {
        for (int at = 0; at < subject.kernels[i]->instructions.count; at++) {
            Instruction *instruction = &subject.kernels[i]->instructions.items[at];
            Code code = instruction->operation.code;
            if (!instruction->live || (code != CODE_BARRIER && code != CODE_SUBGROUP_BARRIER))
                continue;
            instruction->live = false;
            removed[code == CODE_BARRIER] += !context_try(*state, simulate, &subject);
            instruction->live = true;
        }
    }
    assert_contains(context_error(*state), "races with another thread's");
    assert_true(removed[false] >= 1 && removed[true] >= 3);
    subject.dispatches[1].barrier = 0;
    assert_fails(*state, simulate, &subject, "dispatch k1_y races with another use");
}

static void a_short_shared_array_is_noticed(void **state) {
    Subject subject = make_subject(*state);
    for (int i = 0; i < subject.kernels[1]->memories.count; i++)
        subject.kernels[1]->memories.items[i].count /= 2;
    assert_fails(*state, simulate, &subject, "out of bounds");
}

static void a_read_outside_the_plans_rows_is_noticed(void **state) {
    Subject subject = make_subject(*state);
    kiln_dispatch *dispatch = &subject.dispatches[1];
    kiln_binding *bindings = COPY(*state, kiln_binding, dispatch->bindings, dispatch->binding_count);
    for (uint32_t i = 0; i < dispatch->binding_count; i++)
        bindings[i].rows.last--;
    dispatch->bindings = bindings;
    assert_fails(*state, simulate, &subject, "out of bounds");
}

static void check_model(Context *context, const char *path, int step) {
    const Graph *graph = import_model(context, path);
    Check check = {graph, .frames = 1 + graph_longest_age(graph)};
    APPEND(context, check.sizes, (Dimensions){21, 11});
    for (int i = 0; i < profile_count(); i += step) {
        Context *scratch = context_child(context);
        check_language(scratch, LANGUAGE_IR, (CompileOptions){profile_at(i)}, check);
        context_destroy(scratch);
    }
}

static void the_upscaler_is_sound_in_every_profile(void **state) {
    check_model(*state, "models/upscaler.json", 1);
}

static void the_denoiser_is_sound_in_every_other_profile(void **state) {
    check_model(*state, "models/denoiser.json", 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(missing_barriers_are_noticed),
        CONTEXT_TEST(a_short_shared_array_is_noticed),
        CONTEXT_TEST(a_read_outside_the_plans_rows_is_noticed),
        CONTEXT_TEST(the_upscaler_is_sound_in_every_profile),
        CONTEXT_TEST(the_denoiser_is_sound_in_every_other_profile),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
