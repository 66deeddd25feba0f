#include "compiler/tune/neighbours.h"

#include "compiler/schedule/cost.h"

enum { MIN_THREADS = 32, MAX_PINNED_CHOICES = 6 };

typedef struct {
    Context *context;
    const KernelSchedule *kernel;
    KernelList all;
} Walk;

// Valid until the next one.
static KernelSchedule *next(Walk *walk) {
    APPEND(walk->context, walk->all, *walk->kernel);
    return &walk->all.items[walk->all.count - 1];
}

// What has to fill the threads or the matrices is the tile with its halo.
static void scale_tile(const Fusion *fusion, KernelSchedule *kernel, int axis, int multiply, int divide) {
    const Step *first = &fusion->steps.items[0];
    int halo = 0;
    if (axis == 0)
        halo = interval_length(fusion_columns(fusion)) - kernel->tile[0];
    else if (kernel->traversal == TRAVERSAL_TILE)
        halo = interval_length(first->region[1]) / first->cells[1] - kernel->tile[1];
    int side = (kernel->tile[axis] + halo) * multiply / divide - halo;
    kernel->tile[axis] = min_int(max_int(side, 1), MAX_TILE_SIDE);
}

static void vary_sizes(Walk *walk, const Fusion *fusion, int multiply, int divide) {
    const KernelSchedule *kernel = walk->kernel;
    bool tiled = kernel->traversal != TRAVERSAL_REDUCE;
    for (int axis = 0; tiled && axis < 2; axis++)
        scale_tile(fusion, next(walk), axis, multiply, divide);
    if (tiled) {
        KernelSchedule *turned = next(walk);
        scale_tile(fusion, turned, 0, multiply, divide);
        scale_tile(fusion, turned, 1, divide, multiply);
    }
    if (fusion->has_matrix) {
        next(walk)->fragments = min_int(max_int(kernel->fragments * multiply / divide, 1), MAX_FRAGMENTS);
    } else if (kernel->threads * multiply / divide >= MIN_THREADS) {
        for (int axis = -1; axis < (tiled ? 2 : 0); axis++) {
            KernelSchedule *rethreaded = next(walk);
            rethreaded->threads = kernel->threads * multiply / divide;
            if (axis >= 0)
                scale_tile(fusion, rethreaded, axis, multiply, divide);
        }
    }
}

// A strip's height sets how evenly its groups fill the device, which a small step can change.
static void vary_strip(Walk *walk, const Fusion *fusion) {
    scale_tile(fusion, next(walk), 1, 4, 3);
    scale_tile(fusion, next(walk), 1, 3, 4);
}

// With the same tile, and with as many matrices across it.
static void vary_pixels_per_row(Walk *walk, const Fusion *fusion) {
    for (int pixels = 1; pixels <= MAX_PIXELS_PER_ROW; pixels *= 2) {
        next(walk)->pixels_per_row = pixels;
        KernelSchedule *resized = next(walk);
        resized->pixels_per_row = pixels;
        scale_tile(fusion, resized, 0, pixels, walk->kernel->pixels_per_row);
    }
}

// With strips about as tall.
static void vary_rows_per_turn(Walk *walk) {
    const KernelSchedule *kernel = walk->kernel;
    for (int rows = 1; kernel->rows_per_turn && rows <= min_int(2 * kernel->rows_per_turn, MAX_ROWS_PER_TURN); rows++) {
        KernelSchedule *turned = next(walk);
        turned->rows_per_turn = rows;
        turned->tile[1] = min_int(ceil_divide(kernel->tile[1] * kernel->rows_per_turn, rows), MAX_TILE_SIDE);
    }
}

// Adds a stage to `shared`, or takes it out.
static void toggle_shared(Walk *walk, int stage) {
    const IntList *before = &walk->kernel->shared;
    IntList after = {0};
    for (int i = 0; i < before->count; i++)
        if (before->items[i] != stage)
            APPEND(walk->context, after, before->items[i]);
    if (after.count == before->count)
        APPEND(walk->context, after, stage);
    next(walk)->shared = after;
}

// Shared memory may pay for what is read several times from elsewhere, and for what a convolution would have to keep in
// registers.
static void vary_shared(Walk *walk, const Fusion *fusion) {
    bool *offered = NEW(walk->context, bool, fusion->values.count);
    int choices = 0;
    for (const Value *reader = fusion->values.items; reader < fusion->values.items + fusion->values.count; reader++) {
        for (const Link *link = reader->links.items; link < reader->links.items + reader->links.count; link++) {
            const Value *source = &fusion->values.items[link->value];
            if (offered[link->value] || link->edge->computed || source->home == HOME_SHARED ||
                (link->edge->taps < 2 && !value_is_conv(fusion, reader)) || choices++ >= MAX_PINNED_CHOICES)
                continue;
            offered[link->value] = true;
            toggle_shared(walk, source->stage);
        }
    }
    for (int i = 0; i < walk->kernel->shared.count; i++)
        toggle_shared(walk, walk->kernel->shared.items[i]);
}

KernelList kernel_neighbours(Context *context, const Schedule *schedule, const KernelSchedule *kernel) {
    Walk walk = {context, kernel};
    Fusion *fusion = fusion_create(context, schedule, kernel);
    fusion_find_regions(fusion);
    vary_sizes(&walk, fusion, 2, 1);
    vary_sizes(&walk, fusion, 1, 2);
    if (kernel->traversal == TRAVERSAL_ROWS)
        vary_strip(&walk, fusion);
    if (fusion->has_matrix)
        vary_pixels_per_row(&walk, fusion);
    for (int turns = 1; kernel->prefetch && turns <= MAX_PREFETCH; turns++)
        next(&walk)->prefetch = turns;
    vary_rows_per_turn(&walk);
    vary_shared(&walk, fusion);
    // Far past the budget, literals take drivers too long to compile.
    if (!schedule->flow->external_weights &&
        (kernel->literal || work_of_kernel(fusion).literals <= 2 * schedule->flow->profile->literal_budget))
        next(&walk)->literal = !kernel->literal;
    return walk.all;
}
