#include "compiler/schedule/sizes.h"

#include "compiler/schedule/cost.h"

enum { DEFAULT_THREADS = 128, USUAL_ROWS_PER_TURN = 4 };

// Tries the sizes that `fixed` leaves open.
typedef struct {
    const KernelSchedule *fixed;
    KernelSchedule trial;
    Fusion *fusion;
    KernelWork work;
    Choice *best;
    double wave_rows; // of the last trial, or zero if it did not fit
} Sizing;

// A 3840x2160 display from 1920x1080, or from 960x540 if an output would then be larger than the display.
static FrameSize usual_size(const Graph *graph) {
    FrameSize size = {{1920, 1080}, {3840, 2160}};
    for (int i = 0; i < graph->outputs.count; i++) {
        const Grid *grid = &graph_stage(graph, graph->outputs.items[i].stage)->grid;
        if (grid->base == BASE_RENDER && grid_density(grid) > 4)
            size.render[0] = 960, size.render[1] = 540;
    }
    return size;
}

// Where the size is not known, half the usual one counts too, so that no kernel is chosen for just filling the device.
static Estimate estimate_for(const Fusion *fusion, const KernelWork *work) {
    FrameSize size = fusion->schedule->flow->size;
    if (size.render[0])
        return cost_estimate(fusion, work, size);
    const Graph *graph = fusion_graph(fusion);
    size = usual_size(graph);
    Estimate estimate = cost_estimate(fusion, work, graph_fixed_size(graph, size));
    for (int axis = 0; axis < 2; axis++) {
        size.render[axis] /= 2;
        size.display[axis] /= 2;
    }
    estimate.seconds += cost_estimate(fusion, work, graph_fixed_size(graph, size)).seconds;
    return estimate;
}

static void price(Sizing *sizing) {
    const char *refusal = fusion_size(sizing->fusion);
    if (refusal) {
        sizing->best->refusal = refusal;
        return;
    }
    const Fusion *fusion = sizing->fusion;
    Estimate estimate = estimate_for(fusion, &sizing->work);
    Candidate priced = {sizing->trial, estimate.seconds};
    sizing->wave_rows = estimate.wave_rows;
    priced.kernel.threads = fusion->threads;
    if (sizing->best->all)
        APPEND(fusion->context, *sizing->best->all, priced);
    if (priced.seconds < sizing->best->seconds) {
        sizing->best->kernel = priced.kernel;
        sizing->best->seconds = priced.seconds;
    }
}

static int fixed_or(int fixed, int tried) {
    return fixed ? fixed : tried;
}

static void try_tile(Sizing *sizing, int width, int height) {
    sizing->trial.tile[0] = fixed_or(sizing->fixed->tile[0], width);
    sizing->trial.tile[1] = fixed_or(sizing->fixed->tile[1], height);
    if (sizing->trial.tile[0] > 0 && sizing->trial.tile[1] > 0)
        price(sizing);
}

// The step whose shape should suit the threads: the one with most to do. Leaves the regions of a 1x1 tile.
static const Step *heaviest_step(Sizing *sizing) {
    Fusion *fusion = sizing->fusion;
    sizing->trial.tile[0] = sizing->trial.tile[1] = 1;
    fusion_find_regions(fusion);
    const Step *heaviest = NULL;
    double most = -1;
    for (int i = 0; i < fusion->steps.count; i++) {
        const Step *step = &fusion->steps.items[i];
        const StepWork *own = &sizing->work.steps[i];
        double work = step->anchor >= 0 ? 1e9
                                        : own->instructions + own->multiplies +
                                              4 * (own->accesses + own->image_loads + own->image_stores);
        work *= step->cells[0] * step->cells[1];
        if (work > 1.2 * most) {
            heaviest = step;
            most = work;
        }
    }
    return heaviest;
}

// Tries the tile in which the heaviest step's region is just this large.
static void try_region(Sizing *sizing, const Step *heaviest, int width, int height) {
    int tile[2] = {width, height};
    for (int axis = 0; axis < 2; axis++)
        tile[axis] = max_int((tile[axis] - interval_length(heaviest->region[axis])) / heaviest->cells[axis] + 1, 1);
    try_tile(sizing, tile[0], tile[1]);
}

static void size_tiles(Sizing *sizing) {
    static const int shapes[][3] = {{32, 4, 128},  {32, 8, 128}, {32, 16, 128}, {32, 16, 256}, {32, 32, 256},
                                    {16, 16, 128}, {16, 8, 128}, {8, 8, 64},    {4, 4, 32}};
    const Step heaviest = *heaviest_step(sizing);
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        sizing->trial.threads = fixed_or(sizing->fixed->threads, shapes[i][2]);
        try_region(sizing, &heaviest, shapes[i][0], shapes[i][1]);
    }
}

static void size_staged(Sizing *sizing) {
    static const int shapes[][2] = {{2, 16}, {1, 16}, {2, 8}, {1, 8}, {1, 4}, {1, 2}}; // matrices across, and rows
    const Profile *profile = fusion_profile(sizing->fusion);
    const Step heaviest = *heaviest_step(sizing);
    sizing->trial.pixels_per_row = fixed_or(sizing->fixed->pixels_per_row, 1);
    for (int sums = 4; sums <= (profile->short_code ? 4 : 16); sums *= 2) {
        sizing->trial.fragments = fixed_or(sizing->fixed->fragments, sums);
        for (int columns = 1; columns <= 3; columns += 2) {
            sizing->trial.prefetch = fixed_or(sizing->fixed->prefetch, columns);
            for (int i = 0; i < COUNT_OF(shapes); i++)
                try_region(sizing, &heaviest, shapes[i][0] * profile->matrix[0], shapes[i][1]);
        }
    }
}

// Strips are few and long, so their height is chosen to fill the device a whole number of times.
static void try_strip(Sizing *sizing, int columns, int halo, int rows_in_unit) {
    enum { SHORT_ROWS = 16, TALL_ROWS = 140, MOST_WAVES = 4 };
    sizing->wave_rows = 0;
    try_tile(sizing, columns - halo, ceil_divide(SHORT_ROWS, rows_in_unit));
    double rows = sizing->wave_rows * 1.04; // the last strip of each column is partly empty
    int fewest = (int)ceil(rows * rows_in_unit / TALL_ROWS);
    for (int times = 1; rows > 0 && times <= MOST_WAVES; times *= 2)
        try_tile(sizing, columns - halo, (int)ceil(rows / (fewest * times)));
}

static void size_strips(Sizing *sizing) {
    const Step heaviest = *heaviest_step(sizing);
    const int threads[] = {64, 128, fusion_profile(sizing->fusion)->subgroup_size};
    int halo = interval_length(fusion_columns(sizing->fusion)) - 1;
    for (int i = 0; i < COUNT_OF(threads) && threads[i]; i++) {
        sizing->trial.threads = fixed_or(sizing->fixed->threads, threads[i]);
        try_strip(sizing, sizing->trial.threads / heaviest.cells[0], halo, heaviest.cells[1]);
    }
}

// Whether some convolution's channels are shared among subgroups, of which more fragments could make fewer.
static bool has_parts(const Fusion *fusion) {
    bool parts = false;
    for (int i = 0; i < fusion->steps.count; i++)
        parts |= fusion->steps.items[i].parts > 1;
    return parts;
}

static void size_streams(Sizing *sizing) {
    static const int shapes[][2] = {{1, 4}, {1, 2}, {4, 1}, {2, 2},
                                    {2, 1}, {4, 2}, {2, 4}}; // pixels in a row, and tiles
    const Profile *profile = fusion_profile(sizing->fusion);
    const Step heaviest = *heaviest_step(sizing);
    int halo = interval_length(fusion_columns(sizing->fusion)) - 1;
    sizing->trial.prefetch = fixed_or(sizing->fixed->prefetch, 1);
    const Step *first = sizing->fusion->steps.items;
    int input_halo = ceil_divide(interval_length(first->region[0]), first->cells[0]) - 1;
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        if (shapes[i][0] > 1 && profile->short_code)
            continue;
        sizing->trial.pixels_per_row = fixed_or(sizing->fixed->pixels_per_row, shapes[i][0]);
        for (int fragments = 18; fragments <= 36; fragments *= 2) {
            sizing->trial.fragments = fixed_or(sizing->fixed->fragments, fragments);
            int columns = profile->matrix[0] * sizing->trial.pixels_per_row * shapes[i][1];
            try_strip(sizing, columns / heaviest.cells[0], halo, heaviest.cells[1]);
            if (input_halo > halo) // so that the threads, too, need no round for the last few columns
                try_strip(sizing, columns / heaviest.cells[0], input_halo, heaviest.cells[1]);
            if (sizing->wave_rows && !has_parts(sizing->fusion))
                break;
        }
    }
}

// Improves `best` with the kernel's best sizes, if it can. Returns whether it is a stream.
static bool try_sizes(Context *context, const Schedule *schedule, const KernelSchedule *kernel, bool choose_literal,
                      Choice *best) {
    Sizing sizing = {.fixed = kernel, .trial = *kernel, .best = best};
    sizing.fusion = fusion_create(context, schedule, &sizing.trial);
    if (sizing.fusion->refusal) {
        best->refusal = sizing.fusion->refusal;
        return false;
    }
    sizing.work = work_of_kernel(sizing.fusion);
    if (!sizing.fusion->has_matrix)
        sizing.trial.prefetch = 0;
    if (!fusion_streams(sizing.fusion))
        sizing.trial.rows_per_turn = 0;
    sizing.trial.dense &= fusion_streams(sizing.fusion);
    if (choose_literal)
        sizing.trial.literal = sizing.work.literals <= schedule->flow->profile->literal_budget;
    sizing.trial.literal &= !schedule->flow->external_weights;
    if (kernel->traversal == TRAVERSAL_TILE) {
        (sizing.fusion->has_matrix ? size_staged : size_tiles)(&sizing);
    } else if (kernel->traversal == TRAVERSAL_ROWS) {
        (sizing.fusion->has_matrix ? size_streams : size_strips)(&sizing);
    } else {
        sizing.trial.threads = fixed_or(kernel->threads, DEFAULT_THREADS);
        sizing.trial.tile[0] = sizing.trial.tile[1] = 1;
        price(&sizing);
    }
    return fusion_streams(sizing.fusion);
}

// Taller turns change a stream's unit, so each needs its own fusion. They are tried for as long as they gain.
void sizes_choose(Context *context, const Schedule *schedule, const KernelSchedule *kernel, bool choose_literal,
                  Choice *best) {
    int most = fixed_or(kernel->rows_per_turn, schedule->flow->profile->short_code ? 1 : USUAL_ROWS_PER_TURN);
    KernelSchedule turned = *kernel;
    Choice own = {.seconds = INFINITY, .refusal = best->refusal, .all = best->all};
    for (turned.rows_per_turn = fixed_or(kernel->rows_per_turn, 1); turned.rows_per_turn <= most;
         turned.rows_per_turn *= 2) {
        double before = own.seconds;
        if (!try_sizes(context, schedule, &turned, choose_literal, &own) || own.seconds >= before)
            break;
    }
    best->refusal = own.refusal;
    if (own.seconds < best->seconds)
        *best = own;
}

const char *schedule_complete(Context *context, const Schedule *schedule, KernelSchedule *kernel, bool choose_literal) {
    Choice best = {.seconds = INFINITY, .refusal = "its halo leaves no room for a tile"};
    sizes_choose(context, schedule, kernel, choose_literal, &best);
    if (isinf(best.seconds))
        return best.refusal;
    *kernel = best.kernel;
    return NULL;
}
