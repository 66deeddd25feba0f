// The simulator notices what it claims to, and finds none of it in intricate layouts or in the shipped models.
#include "compiler/import/import.h"
#include "compiler/schedule/fusion.h"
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

static void check_kernels(Context *context, const Graph *graph, const char *kernels) {
    Check check = {graph, .frames = 2};
    APPEND(context, check.sizes, (Dimensions){37, 7});
    APPEND(context, check.sizes, (Dimensions){2, 1});
    check_language(context, LANGUAGE_IR, scheduled(context, profile_named("matrix-nvidia"), kernels), check);
    check_language(context, LANGUAGE_IR, scheduled(context, profile_named("matrix-intel"), kernels), check);
}

// The skip starts at an odd pixel, and the depthwise layer is not shared among subgroups.
static void dense_streams_are_sound(void **state) {
    const Graph *graph =
        seeded_model(*state, 24, "",
                     "{'name': 'a', 'type': 'conv', 'channels': 20, 'activation': 'prelu'},"
                     "{'name': 'b', 'type': 'conv', 'channels': 20, 'groups': 20},"
                     "{'name': 'c', 'type': 'add', 'inputs': ['a', 'b']},"
                     "{'name': 'd', 'type': 'conv', 'channels': 40, 'size': 1, 'activation': 'sigmoid'},"
                     "{'name': 'y', 'type': 'conv', 'channels': 16, 'size': [3, 1]}");
    check_kernels(*state, graph,
                  "{'layers': ['a.conv', 'b', 'd.conv', 'y'], 'matrix': ['a.conv', 'b', 'd.conv', 'y'],"
                  " 'traversal': 'rows', 'dense': true, 'pixels_per_row': 2, 'fragments': 64, 'tile': [9, 4]}");
}

// Each thread takes the same plane of every 16 channels, wherever they come from.
static void a_stream_shares_out_a_concats_planes(void **state) {
    const Graph *graph = seeded_model(*state, 16, "",
                                      "{'name': 'a', 'type': 'conv', 'channels': 48, 'size': 1},"
                                      "{'name': 'b', 'type': 'slice', 'first': 16, 'channels': 32},"
                                      "{'name': 'c', 'type': 'concat', 'inputs': ['b', 'x']},"
                                      "{'name': 'y', 'type': 'conv', 'channels': 16}");
    const char *kernels = "{'layers': ['a']}, {'layers': ['y'], 'matrix': ['y'], 'traversal': 'rows', 'tile': [14, 4]}";
    const Schedule *schedule = compile_with(*state, graph, "matrix-nvidia", kernels)->schedule;
    assert_int_equal(fusion_create(*state, schedule, &schedule->kernels.items[1])->steps.items[0].slices, 2);
    check_kernels(*state, graph, kernels);
}

// Reads that shift a concat's channels must not carry a thread's plane across one of its seams.
static void shifted_concats_keep_to_their_seams(void **state) {
    static const char *const shifts[] = {"'type': 'slice', 'first': 8, 'channels': 32",
                                         "'type': 'pixel', 'function': 'middle', 'arguments': ['c']",
                                         "'type': 'shuffle', 'factor': 2, 'order': 'dcr'"};
    for (int i = 0; i < COUNT_OF(shifts); i++) {
        const char *layers = arena_printf(*state,
                                          "{'name': 'a', 'type': 'conv', 'channels': 48, 'size': 1},"
                                          "{'name': 'c', 'type': 'concat', 'inputs': ['x', 'a', 'x', 'x']},"
                                          "{'name': 's', %s}, {'name': 'y', 'type': 'conv', 'channels': 16}",
                                          shifts[i]);
        check_kernels(
            *state,
            seeded_model(*state, 16, "'code': 'vec32 middle(image c) { return slice(read(c), 8, 32); }',", layers),
            "{'layers': ['a']}, {'layers': ['s', 'y'], 'matrix': ['y'], 'traversal': 'rows', 'tile': [7, 4]}");
    }
}

// Each of the depthwise layer's three subgroups reads only its own channels.
static void a_wide_depthwise_layer_is_shared_among_subgroups(void **state) {
    const Graph *graph =
        seeded_model(*state, 16, "",
                     "{'name': 'a', 'type': 'conv', 'channels': 90, 'size': 1},"
                     "{'name': 'b', 'type': 'conv', 'channels': 90, 'groups': 45, 'activation': 'prelu'},"
                     "{'name': 'y', 'type': 'conv', 'channels': 16, 'size': [3, 1]}");
    const char *kernels = "{'layers': ['a', 'b.conv', 'y'], 'matrix': ['a', 'b.conv', 'y'], 'traversal': 'rows',"
                          " 'pixels_per_row': 1, 'fragments': 18, 'tile': [12, 4]}";
    assert_int_equal(compile_with(*state, graph, "matrix-nvidia", kernels)->plan.requirements.threads,
                     (1 + 3 + 1) * 32);
    check_kernels(*state, graph, kernels);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(missing_barriers_are_noticed),
        CONTEXT_TEST(a_short_shared_array_is_noticed),
        CONTEXT_TEST(a_read_outside_the_plans_rows_is_noticed),
        CONTEXT_TEST(dense_streams_are_sound),
        CONTEXT_TEST(a_stream_shares_out_a_concats_planes),
        CONTEXT_TEST(shifted_concats_keep_to_their_seams),
        CONTEXT_TEST(a_wide_depthwise_layer_is_shared_among_subgroups),
        CONTEXT_TEST(the_upscaler_is_sound_in_every_profile),
        CONTEXT_TEST(the_denoiser_is_sound_in_every_other_profile),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
