#include "cli/timer.h"

#include "ir/system.h"

#include <stdlib.h>

// Long enough to hide the cost of starting a batch.
#define BATCH_MS 20.0

typedef struct {
    Device *device;
    const kiln_plan *plan;
    Player *player;
    VkQueryPool queries;
    uint32_t used;
    uint64_t *ticks;
} Timer;

static void destroy_queries(void *object) {
    const Timer *timer = object;
    timer->device->vk.DestroyQueryPool(timer->device->handles.device, timer->queries, NULL);
}

static void stamp(Timer *timer, VkCommandBuffer commands) {
    timer->device->vk.CmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, timer->queries, timer->used++);
}

// A timestamp does not hold back later work. Without a barrier, a GPU runs the next dispatch in this one's time.
static void stamp_dispatch(void *user, VkCommandBuffer commands, uint32_t done) {
    Timer *timer = user;
    stamp(timer, commands);
    if (done > 0 && done < timer->plan->dispatch_count && !timer->plan->dispatches[done].barrier)
        device_barrier(timer->device);
}

static double ms_between(const Timer *timer, uint32_t from, uint32_t to) {
    uint64_t valid = UINT64_MAX >> (64 - timer->device->timestamp_bits);
    uint64_t ticks = (timer->ticks[to] - timer->ticks[from]) & valid;
    return (double)ticks * timer->device->properties.limits.timestampPeriod * 1e-6;
}

// With `stamps_a_frame`, the hook stamps every dispatch; without, only the batch's ends are stamped.
static void run_batch(Timer *timer, int frames, uint32_t stamps_a_frame) {
    VkCommandBuffer commands = device_begin(timer->device);
    timer->device->vk.CmdResetQueryPool(commands, timer->queries, 0,
                                        stamps_a_frame ? (uint32_t)frames * stamps_a_frame : 2);
    timer->used = 0;
    if (!stamps_a_frame)
        stamp(timer, commands);
    for (int i = 0; i < frames; i++)
        player_record(timer->player, commands, stamps_a_frame ? stamp_dispatch : NULL, timer);
    if (!stamps_a_frame)
        stamp(timer, commands);
    device_finish(timer->device);
    device_check(timer->device,
                 timer->device->vk.GetQueryPoolResults(
                     timer->device->handles.device, timer->queries, 0, timer->used, timer->used * sizeof *timer->ticks,
                     timer->ticks, sizeof *timer->ticks, VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
                 "read the timestamps");
}

static double time_batch(Timer *timer, int frames) {
    run_batch(timer, frames, 0);
    return ms_between(timer, 0, 1) / frames;
}

// Returns the frames in a batch.
static int warm_up(Timer *timer, TimerOptions options) {
    double start = clock_seconds();
    int frames = 1;
    do
        frames = (int)fmin(ceil(BATCH_MS / fmax(time_batch(timer, frames), 1e-6)), MAX_BATCH_FRAMES);
    while (clock_seconds() - start < options.warm_seconds);
    return options.batch_frames ? options.batch_frames : frames;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

// Sorts them.
static double median(double batches[TIMER_BATCHES]) {
    qsort(batches, TIMER_BATCHES, sizeof *batches, ascending);
    return batches[TIMER_BATCHES / 2];
}

static double *time_dispatches(Context *context, Timer *timer, uint32_t dispatches, int frames) {
    double *batches = NEW(context, double, dispatches *TIMER_BATCHES), *medians = NEW(context, double, dispatches);
    for (int batch = 0; batch < TIMER_BATCHES; batch++) {
        run_batch(timer, frames, dispatches + 1);
        for (uint32_t first = 0; first < timer->used; first += dispatches + 1)
            for (uint32_t i = 0; i < dispatches; i++)
                batches[i * TIMER_BATCHES + batch] += ms_between(timer, first + i, first + i + 1) / frames;
    }
    for (uint32_t i = 0; i < dispatches; i++)
        medians[i] = median(&batches[i * TIMER_BATCHES]);
    return medians;
}

Timing time_frames(Context *context, Device *device, const kiln_plan *plan, Player *player, TimerOptions options) {
    if (!device->timestamp_bits)
        fail(context, NOWHERE, "%s has no timestamps", device->properties.deviceName);
    if (options.batch_frames > MAX_BATCH_FRAMES)
        fail(context, NOWHERE, "a batch has at most %d frames", MAX_BATCH_FRAMES);
    Context *scratch = context_child(context);
    VkQueryPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                  .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                  .queryCount = MAX_BATCH_FRAMES * (plan->dispatch_count + 1)};
    Timer *timer = NEW(scratch, Timer, 1);
    *timer = (Timer){device, plan, player, .ticks = NEW(scratch, uint64_t, info.queryCount)};
    context_defer(scratch, destroy_queries, timer);
    device_check(device, device->vk.CreateQueryPool(device->handles.device, &info, NULL, &timer->queries),
                 "create timestamps");

    Timing timing = {.batch_frames = warm_up(timer, options)};
    double batches[TIMER_BATCHES];
    for (int i = 0; i < TIMER_BATCHES; i++)
        batches[i] = time_batch(timer, timing.batch_frames);
    timing.ms = median(batches);
    timing.fastest_ms = batches[0];
    timing.slowest_ms = batches[TIMER_BATCHES - 1];
    if (options.each_dispatch)
        timing.dispatch_ms = time_dispatches(context, timer, plan->dispatch_count, timing.batch_frames);
    context_destroy(scratch);
    return timing;
}
