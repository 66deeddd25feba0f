// 10,000 frames of the upscaler, with resets and resizes: memory must not grow, and the results must not drift.
#include "cli/checker.h"
#include "cli/synthetic.h"
#include "compiler/import/import.h"
#include "tests/support.h"

#include <malloc.h>

// The first half is episodes that each start with a reset, and the second has none. An episode's length is odd, so
// that it starts on each of the history's copies in turn.
enum { FRAMES = 10000, HALF = FRAMES / 2, EPISODE = 25, FRAMES_AT_ONE_SIZE = 5, WINDOW = 1000 };
// The driver's own pools move by this much. A leak of 16 bytes a frame would be twice as much.
enum { HEAP_NOISE = 64 << 10 };

static const FrameSize sizes[] = {
    {{8, 6}, {16, 12}}, {{7, 5}, {16, 12}}, {{4, 6}, {16, 12}}, {{5, 3}, {11, 7}}, {{8, 6}, {16, 12}}};

static size_t heap_bytes(void) {
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

static void ten_thousand_frames_neither_grow_nor_drift(void **state) {
    Context *context = *state;
    Device *device = device_open(context, DEVICE_DEFAULT, false);
    const Graph *graph = import_model(context, "models/upscaler.json");
    const Profile *half = profile_named("fp16"), *profile = device_supports(device, half) ? half : profile_at(0);
    const Program *program = compile_graph(context, graph, &(CompileOptions){profile});
    Player *player = player_create(context, device, &program->plan, (PlayerOptions){sizes[0], .poison = true});
    Interpreter *interpreter = interpreter_create(context, graph);
    Frame frames[EPISODE];
    for (int i = 0; i < EPISODE; i++)
        frames[i] = synthetic_frame(context, graph, sizes[i / FRAMES_AT_ONE_SIZE], i);

    const float *first_results[EPISODE] = {0};
    double errors[HALF / WINDOW] = {0}; // the mean of each window, against an interpreter with its own history
    size_t early_heap = 0;
    for (int index = 0; index < FRAMES; index++) {
        const Frame *frame = &frames[index % EPISODE];
        bool reset = index <= HALF && index % EPISODE == 0;
        player_run(player, &(PlayerFrame){frame->size, frame->inputs, frame->parameters, reset});
        const Tensor *result = player_output(player, 0);
        if (index < EPISODE)
            first_results[index] = COPY(context, float, result->data, tensor_count(result));
        if (index < HALF)
            assert_memory_equal(result->data, first_results[index % EPISODE], tensor_count(result) * sizeof(float));
        if (index < 2 * EPISODE || index >= HALF) { // at first only so that its memory is in use
            interpreter_run(interpreter, &(InterpreterFrame){frame->size, frame->inputs, frame->parameters, reset});
            interpreter_advance(interpreter);
        }
        if (index >= HALF)
            errors[(index - HALF) / WINDOW] +=
                compare_tensors(context, result, interpreter_output(interpreter, 0), (Tolerance){1, 1}).relative_error /
                WINDOW;
        if (index == WINDOW - 1)
            early_heap = heap_bytes();
    }
    double growth = (double)heap_bytes() - (double)early_heap, last = errors[COUNT_OF(errors) - 1];
    print_message("the heap grew by %.0f bytes; the error went from %.2e to %.2e\n", growth, errors[0], last);
    assert_true(growth < HEAP_NOISE);
    assert_true(last <= 1.05 * errors[0] && last <= relative_tolerance(graph, program));
}

int main(void) {
    const struct CMUnitTest tests[] = {CONTEXT_TEST(ten_thousand_frames_neither_grow_nor_drift)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
