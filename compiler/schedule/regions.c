// The sizes of a kernel: each value's region, row lag and ring depth, derived backwards from the output tile.
#include "compiler/schedule/fusion.h"

enum { FAR = 1 << 28, MAX_HELD_SIDE = 1 << 14 };

static const Interval empty = {FAR, -FAR};

static void widen(Interval *interval, Interval other) {
    interval->low = min_int(interval->low, other.low);
    interval->high = max_int(interval->high, other.high);
}

static Interval pixels_of(Interval cells, int points) {
    return (Interval){cells.low * points, (cells.high + 1) * points - 1};
}

static int reach_end(Reach reach, int pixel, int offset) {
    int64_t scaled = (int64_t)reach.multiply * pixel + offset;
    return floor_divide((int)(scaled > FAR ? FAR : scaled < -FAR ? -FAR : scaled), reach.divide);
}

// Sets `needs`, for what the step visits and reads, to the pixels that its `cells` touch on one axis: in principle, or
// as its multipliers really read them.
static void trace_step(const Fusion *fusion, const Step *step, int axis, Interval cells, bool as_read) {
    Interval *needs = fusion->needs;
    for (int i = 0; i < step->sources.count; i++)
        needs[step->sources.items[i]] = empty;
    for (int i = 0; i < step->visits.count; i++) {
        const Value *value = &fusion->values.items[step->visits.items[i]];
        needs[step->visits.items[i]] =
            value_is_made(value) ? pixels_of(cells, value_points(fusion, value, axis)) : empty;
    }
    for (int i = 0; i < step->visits.count; i++) {
        const Value *value = &fusion->values.items[step->visits.items[i]];
        Interval own = needs[step->visits.items[i]];
        for (int k = 0; own.low <= own.high && k < value->links.count; k++) {
            const Link *link = &value->links.items[k];
            Reach reach = link->edge->reach[axis];
            if (link->edge->computed)
                continue;
            // Rolling sums see each row once, as the last of a window; a scattering thread sees only its own column.
            if (as_read && axis == 1 && value->multiplier != MULTIPLIER_GATHER && !fusion->staged)
                reach.low = reach.high;
            if (as_read && axis == 0 && value->multiplier == MULTIPLIER_SCATTER)
                reach.low = reach.high = 0;
            widen(&needs[link->value],
                  (Interval){reach_end(reach, own.low, reach.low), reach_end(reach, own.high, reach.high)});
        }
    }
}

void step_count_pixels(const Fusion *fusion, const Step *step, int *pixels) {
    enum { MANY = 1 << 16 };
    int *area = NEW(fusion->context, int, fusion->values.count);
    const IntList *lists[] = {&step->visits, &step->sources};
    for (int axis = 0; axis < 2; axis++) {
        trace_step(fusion, step, axis, (Interval){0, 0}, true);
        for (int list = 0; list < 2; list++) {
            for (int i = 0; i < lists[list]->count; i++) {
                int value = lists[list]->items[i];
                area[value] =
                    (axis ? area[value] : 1) * min_int(max_int(interval_length(fusion->needs[value]), 0), 256);
                pixels[value] = 0;
            }
        }
    }
    for (int i = 0; i < step->visits.count; i++) {
        int index = step->visits.items[i];
        const Value *value = &fusion->values.items[index];
        if (value_is_made(value))
            pixels[index] = area[index];
        for (int k = 0; k < value->links.count; k++) {
            const Link *link = &value->links.items[k];
            int64_t reads = pixels[link->value] + (int64_t)pixels[index] * link->edge->taps;
            int most = link->edge->computed || !area[link->value] ? MANY : area[link->value];
            pixels[link->value] = reads < most ? (int)reads : most;
        }
    }
}

// Widens `regions` or `held` of the step's sources to what the last trace found.
static void widen_sources(Fusion *fusion, const Step *step, int axis, bool held) {
    for (int i = 0; i < step->sources.count; i++) {
        Value *source = &fusion->values.items[step->sources.items[i]];
        widen(held ? &source->held[axis] : &source->region[axis], fusion->needs[step->sources.items[i]]);
    }
}

void fusion_find_regions(Fusion *fusion) {
    for (int axis = 0; axis < 2; axis++) {
        for (int i = 0; i < fusion->values.count; i++) {
            Value *value = &fusion->values.items[i];
            value->region[axis] =
                value->stored ? (Interval){0, fusion->kernel->tile[axis] * value->scale[axis] - 1} : empty;
            value->held[axis] = empty;
        }
        for (int i = fusion->steps.count - 1; i >= 0; i--) {
            Step *step = &fusion->steps.items[i];
            step->region[axis] = empty;
            for (int k = 0; k < step->sinks.count; k++) {
                const Value *sink = &fusion->values.items[step->sinks.items[k]];
                int points = value_points(fusion, sink, axis);
                widen(&step->region[axis], (Interval){floor_divide(sink->region[axis].low, points),
                                                      floor_divide(sink->region[axis].high, points)});
            }
            trace_step(fusion, step, axis, step->region[axis], false);
            widen_sources(fusion, step, axis, false);
        }
    }
}

Interval fusion_columns(const Fusion *fusion) {
    Interval columns = empty;
    for (int i = 0; i < fusion->values.count; i++) {
        const Value *value = &fusion->values.items[i];
        if (!value_is_made(value))
            continue;
        const Step *step = &fusion->steps.items[value->step];
        Interval own = {floor_divide(step->region[0].low, step->cells[0]),
                        floor_divide(step->region[0].high, step->cells[0])};
        if (value->multiplier == MULTIPLIER_SCATTER) {
            Reach reach = value->links.items[0].edge->reach[0];
            widen(&own, (Interval){own.low + reach.low, own.high + reach.high});
        }
        // A step that only fills shared memory can take another round; the others set the strip's width.
        if (fusion->columns || value_is_conv(fusion, value) || value->stored)
            widen(&columns, own);
    }
    return columns;
}

// Every step gives thread i the same column, so a value read only straight up and down can stay in registers.
static const char *lock_columns(Fusion *fusion) {
    Interval columns = fusion_columns(fusion);
    if (interval_length(columns) > fusion->threads)
        return "its tile and halo are wider than its threads";
    for (int i = 0; i < fusion->steps.count; i++)
        fusion->steps.items[i].region[0] = (Interval){columns.low, columns.low + fusion->threads - 1};
    return NULL;
}

static void find_held(Fusion *fusion, int axis) {
    for (int i = 0; i < fusion->steps.count; i++) {
        const Step *step = &fusion->steps.items[i];
        for (int k = 0; k < step->sinks.count; k++) {
            Value *sink = &fusion->values.items[step->sinks.items[k]];
            widen(&sink->held[axis], pixels_of(step->region[axis], value_points(fusion, sink, axis)));
        }
        trace_step(fusion, step, axis, step->region[axis], true);
        widen_sources(fusion, step, axis, true);
    }
}

static void choose_homes(Fusion *fusion) {
    for (int i = 0; fusion->columns && i < fusion->values.count; i++) {
        Value *value = &fusion->values.items[i];
        if (value->home == HOME_NONE)
            continue;
        bool own_column = value->scale[0] == 1 && value->scale[1] == 1 && !value->remapped && !value->pinned &&
                          interval_length(value->held[0]) == fusion->threads;
        value->home = own_column ? HOME_REGISTERS : HOME_SHARED;
    }
}

// Sets how far each step runs ahead. All steps share one barrier a turn, so shared rows are read a turn after they are
// made. Until its own step is reached, a value's held[1] gathers the rows that its readers touch in turn 0.
static void find_leads(Fusion *fusion) {
    fusion->first_turn = 0;
    for (int i = fusion->steps.count - 1; i >= 0; i--) {
        Step *step = &fusion->steps.items[i];
        int rows = step->cells[1];
        step->lead = -FAR;
        for (int k = 0; k < step->sinks.count; k++) {
            const Value *sink = &fusion->values.items[step->sinks.items[k]];
            if (sink->stored)
                step->lead = max_int(step->lead, 0);
            if (sink->home != HOME_NONE)
                step->lead = max_int(step->lead, ceil_divide(sink->held[1].high + 1, value_points(fusion, sink, 1)) -
                                                     (sink->home == HOME_REGISTERS ? rows : 0));
        }
        Interval made = {step->lead, step->lead + rows - 1};
        for (int k = 0; k < step->sinks.count; k++) {
            Value *sink = &fusion->values.items[step->sinks.items[k]];
            widen(&sink->held[1], pixels_of(made, value_points(fusion, sink, 1)));
        }
        step->first_turn = floor_divide(step->region[1].low - step->warm_up - step->lead, rows);
        step->last_turn = floor_divide(step->region[1].high - step->lead, rows);
        fusion->first_turn = min_int(fusion->first_turn, step->first_turn);
        trace_step(fusion, step, 1, made, true);
        widen_sources(fusion, step, 1, true);
    }
}

// An odd pitch between groups of pixels keeps a matrix's rows in different banks. Where a result matrix spans several
// pixels, though, no padding may come between them, so its first pixel must start a group.
static void lay_out_interleaved(Fusion *fusion, int index) {
    Value *value = &fusion->values.items[index];
    int group = fusion->kernel->pixels_per_row, dense = group * value->packing.planes;
    int span = value_span(fusion, value, 1);
    bool aligned = true, first = true;
    for (int i = index; i < fusion->values.count; i++) {
        const Value *user = &fusion->values.items[i];
        bool as_result = user->anchor >= 0 && i == index;
        for (int k = 0; user->anchor >= 0 && user->anchor != i && k < user->links.count; k++)
            as_result |= user->links.items[k].value == index;
        if (!as_result)
            continue;
        int start = fusion->steps.items[user->step].region[0].low;
        if (first)
            value->held[0].low = start - round_up(start - value->held[0].low, span);
        aligned &= (start - value->held[0].low) % span == 0;
        first = false;
    }
    value->group_pitch = aligned ? dense | 1 : dense;
    // The last matrix of a row may run a few elements past the last pixel.
    value->row_pitch = ceil_divide(interval_length(value->held[0]), group) * value->group_pitch +
                       fusion_profile(fusion)->matrix[2] / 8 - 1;
}

static int last_reader_depth(const Fusion *fusion, int value) {
    for (int i = fusion->steps.count - 1; i >= 0; i--)
        for (int k = 0; k < fusion->steps.items[i].sources.count; k++)
            if (fusion->steps.items[i].sources.items[k] == value)
                return fusion->steps.items[i].depth;
    return 0;
}

// In a tile, an array is free again once a barrier has followed its last reader.
static void assign_array(Fusion *fusion, int index, int count) {
    Value *value = &fusion->values.items[index];
    bool tiled = fusion->kernel->traversal == TRAVERSAL_TILE;
    value->array = tiled ? 0 : fusion->arrays.count;
    while (value->array < fusion->arrays.count && (fusion->arrays.items[value->array].last_depth <= value->depth ||
                                                   fusion->arrays.items[value->array].lanes != value->packing.lanes))
        value->array++;
    if (value->array == fusion->arrays.count)
        APPEND(fusion->context, fusion->arrays, (SharedArray){.lanes = value->packing.lanes, .value = index});
    SharedArray *array = &fusion->arrays.items[value->array];
    array->count = max_int(array->count, round_up(count, 4 / array->lanes));
    array->last_depth = tiled ? last_reader_depth(fusion, index) : 0;
}

bool fusion_shuffles(const Fusion *fusion) {
    return fusion->threads == fusion_profile(fusion)->subgroup_size;
}

int scatter_words(const Stage *conv) {
    return conv->conv.size[0] * (conv->sums == SUMS_HALF ? ceil_divide(conv->channels, 2) : conv->channels);
}

static const char *lay_out_shared(Fusion *fusion) {
    const char *too_much = "it needs more shared memory than the profile has";
    int limit = fusion_profile(fusion)->shared_bytes;
    fusion->arrays.count = fusion->shared_bytes = 0;
    for (int i = 0; i < fusion->steps.count; i++) {
        const Step *step = &fusion->steps.items[i];
        for (int k = 0; k < step->sinks.count; k++) {
            Value *value = &fusion->values.items[step->sinks.items[k]];
            int width = interval_length(value->held[0]), height = interval_length(value->held[1]);
            if (value->home == HOME_REGISTERS && height > MAX_RING_ROWS)
                return "it keeps too many rows in registers";
            if (value->home != HOME_SHARED)
                continue;
            if ((int64_t)width * height * value->packing.planes > limit)
                return too_much;
            value->row_pitch = width;
            if (value->interleaved)
                lay_out_interleaved(fusion, step->sinks.items[k]);
            int count = value->row_pitch * height * (value->interleaved ? 1 : value->packing.planes);
            if (fusion->staged && value->anchor >= 0) // until the result is ready, its array holds the input
                count = max_int(count, 2 * staged_window(fusion, step, 0) * staged_window(fusion, step, 1) *
                                           staged_pitch(fusion));
            assign_array(fusion, step->sinks.items[k], count);
        }
    }
    for (int i = 0; i < fusion->arrays.count; i++)
        fusion->shared_bytes += 4 * fusion->arrays.items[i].lanes * fusion->arrays.items[i].count;
    for (int i = 0; i < fusion->values.count && !fusion_shuffles(fusion); i++)
        if (fusion->values.items[i].multiplier == MULTIPLIER_SCATTER)
            fusion->shared_bytes +=
                4 * round_up(2 * fusion->threads * scatter_words(value_stage(fusion, &fusion->values.items[i])), 4);
    return fusion->shared_bytes > limit ? too_much : NULL;
}

const char *fusion_size(Fusion *fusion) {
    fusion->threads = fusion->kernel->threads;
    fusion_find_regions(fusion);
    const char *refusal = fusion->has_matrix ? fusion_assign_subgroups(fusion)
                          : fusion->columns  ? lock_columns(fusion)
                                             : NULL;
    if (refusal)
        return refusal;
    if (fusion->threads > fusion_profile(fusion)->threads)
        return "it needs more threads than the profile has";
    for (int i = 0; i < fusion->steps.count; i++)
        if (max_int(interval_length(fusion->steps.items[i].region[0]),
                    interval_length(fusion->steps.items[i].region[1])) > MAX_HELD_SIDE)
            return "its tile and halo are too large";
    find_held(fusion, 0);
    choose_homes(fusion);
    if (fusion->kernel->traversal == TRAVERSAL_ROWS)
        find_leads(fusion);
    else
        find_held(fusion, 1);
    return lay_out_shared(fusion);
}
