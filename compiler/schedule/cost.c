// A processor runs as many groups at once as its registers and shared memory allow. They take about as long as the
// busiest of its units needs for all of them, or as one group's own chain of dependent work, whichever is longer; and
// the kernel takes no less than its traffic with device memory. The processor is one of an NVIDIA H100. Times are in
// clocks.
#include "compiler/schedule/cost.h"

enum {
    WARP = 32,
    MATRIX_SPEED = 57,
    PROCESSORS = 132,
    SCHEDULERS = 4, // in a processor. Each has its own warps, registers and matrix unit
    SCHEDULER_REGISTERS = 16384,
    SCHEDULER_WARPS = 16,
    PROCESSOR_SHARED_BYTES = 100 << 10,
    GROUP_SHARED_BYTES = 1 << 10, // that the driver adds
    PROCESSOR_GROUPS = 32,
    THREAD_REGISTERS = 255,
    SHORT_CODE = 2000, // FMAs that the nearest instruction cache holds
    LONG_CODE = 9000,  // and that the next one does
};

// The rest are fitted, so each also stands for costs that have no term of their own: see docs/performance.md.
static const double CLOCK_SECONDS = 1 / 1.755e9, DISPATCH_SECONDS = 3e-6, BYTE_SECONDS = 0.39e-12;
static const double PART_LINE_PIXELS = 0.38; // lost at the ends of each row of a tile

// What one warp takes of its scheduler's issue slots. A column's loop is quicker if it is short.
static const double INSTRUCTION_SLOTS = 0.82, MULTIPLY_SLOTS = 1.7, COLUMN_MULTIPLY_SLOTS = 1;
static const double UNIFORM_WEIGHTS_FACTOR = 1.2, STORAGE_WEIGHTS_FACTOR = 5.1;
static const double ACCESS_SLOTS = 8.8, IMAGE_SLOTS = 14, CELL_SLOTS = 2, TURN_SLOTS = 4.5;
static const double PRODUCT_SLOTS = 2, RESULT_SLOTS = 4.6;
// Of its matrix unit, for 16x16x16.
static const double PRODUCT_CLOCKS = 12;
// Of what the processor's schedulers share: the path to shared memory and buffers, and the texture unit.
static const double ACCESS_CLOCKS = 6.9, INPUT_CLOCKS = 3, WEIGHT_CLOCKS = 10;
static const double IMAGE_LOAD_CLOCKS = 6.3, IMAGE_STORE_CLOCKS = 26;

// What one warp takes with nothing to wait for but itself.
static const double SERIAL_SLOT = 3.3, SERIAL_MULTIPLY = 2.1, SERIAL_ROUND = 7.2, SERIAL_TRIP = 900;
static const double SERIAL_PRODUCT = 17, SERIAL_ROW = 75, SERIAL_STEP = 10, SERIAL_BARRIER = 54;
static const double SERIAL_PREFETCH = 1200, SERIAL_CHUNK = 1500, SERIAL_WEIGHT = 41;
static const double SERIAL_START = 940, SERIAL_MATRIX_START = 2800;

// A thread's registers. Compilers keep loop-invariant addresses in them, and load ahead into them.
static const double BASE_REGISTERS = 40, LIVE_REGISTERS = 1.1;
static const double STREAM_REGISTERS = 8.8, STREAM_LIVE_REGISTERS = 0.69, LOADED_REGISTERS = 0.81;
static const double STEP_REGISTERS = 2.4, MATRIX_STEP_REGISTERS = 5.7, ROUND_REGISTERS = 4.5;
static const double LOAD_REGISTERS = 1.3, SUM_REGISTERS = 0.85, ROW_REGISTERS = 0.31;
static const double STAGED_REGISTERS = 10, STAGED_ROUND_REGISTERS = 17, STAGED_SUM_REGISTERS = 1.3;
static const double STAGED_WEIGHT_REGISTERS = 0.27, EARLY_WEIGHT_REGISTERS = 0.92;
static const double REGISTER_DOUBT = 1.15; // how far a driver's count may lie above the estimate
static const double SPILL_MARGIN = 0.95, SPILL_FACTOR = 2.9;

// One group's demands.
typedef struct {
    double slots, matrix; // summed over its warps
    double memory, texture;
    double serial;
    double macs;
} Demand;

// The same for one turn of a strip, or for a whole tile.
typedef struct {
    double threads, matrices;      // the chains of its steps of each kind
    double thread_slots, products; // summed over its warps
    bool prefetches;
} Turn;

// The longer of two times that overlap. They overlap least when they are equal.
static double overlap(double a, double b) {
    return sqrt(sqrt(a * a * a * a + b * b * b * b));
}

// How many groups' worth of warps the fullest scheduler has, when some groups share a processor.
static double fullest_share(const Fusion *fusion, int groups) {
    int warps = ceil_divide(fusion->threads, WARP);
    return (double)ceil_divide(groups * warps, SCHEDULERS) / warps;
}

static void add_thread_step(const Fusion *fusion, const KernelWork *kernel, int index, int turns, Demand *demand,
                            Turn *turn) {
    const Step *step = &fusion->steps.items[index];
    const StepWork *work = &kernel->steps[index];
    bool literal = fusion->kernel->literal, prefetches = step_prefetches(fusion, step);
    double packed = fusion->has_matrix ? STORAGE_WEIGHTS_FACTOR : UNIFORM_WEIGHTS_FACTOR;
    double multiplies = work->multiplies * (literal ? 1 : packed);
    if ((literal ? kernel->literals : kernel->unrolled) > LONG_CODE)
        multiplies *= 2;
    multiplies *= fusion->columns && literal && kernel->literals <= SHORT_CODE ? COLUMN_MULTIPLY_SLOTS : MULTIPLY_SLOTS;
    double slots = work->instructions * INSTRUCTION_SLOTS + work->accesses * ACCESS_SLOTS +
                   (work->image_loads + work->image_stores) * IMAGE_SLOTS + step->slices * CELL_SLOTS;
    int shares = step_shares(fusion, step), cells = shares / step->slices, rounds = step_rounds(fusion, step);
    double warps = (double)turns * ceil_divide(shares, min_int(WARP, fusion->threads)) / step->slices;
    demand->slots += warps * (slots + multiplies);
    turn->thread_slots += warps / turns * (slots + multiplies);
    demand->memory += warps * work->accesses * ACCESS_CLOCKS;
    demand->texture += warps * (work->image_loads * IMAGE_LOAD_CLOCKS + work->image_stores * IMAGE_STORE_CLOCKS);
    turn->threads += rounds * (slots / step->slices * SERIAL_SLOT + multiplies * SERIAL_MULTIPLY + SERIAL_ROUND +
                               (prefetches ? 0 : work->trips * SERIAL_TRIP));
    turn->prefetches |= prefetches;
    for (int i = 0; step->multiplies && i < step->visits.count; i++) {
        const Value *value = &fusion->values.items[step->visits.items[i]];
        if (value_is_conv(fusion, value))
            demand->macs += (double)turns * cells * value_points(fusion, value, 0) * value_points(fusion, value, 1) *
                            (double)graph_conv_macs(fusion_graph(fusion), value->stage);
    }
}

// Each chunk brings a window of pixels through shared memory, and each subgroup's weights from their buffer.
static double add_staging(const Fusion *fusion, const Step *step, const StepWork *work, MatrixShare share,
                          Demand *demand) {
    double warps = (double)staged_rounds(fusion, step) * ceil_divide(fusion->threads, WARP);
    double accesses = 2.0 * share.chunks * fusion_profile(fusion)->matrix[2] / 8;
    demand->slots += warps * (accesses * ACCESS_SLOTS + work->image_loads * IMAGE_SLOTS);
    demand->memory += warps * accesses * ACCESS_CLOCKS +
                      (double)step->tiles * step->parts * share.chunks * share.fragments * WEIGHT_CLOCKS;
    demand->texture += warps * work->image_loads * IMAGE_LOAD_CLOCKS;
    return share.chunks * (SERIAL_CHUNK + (share.fragments - share.early) * SERIAL_WEIGHT) +
           staged_rounds(fusion, step) * accesses * ACCESS_SLOTS * SERIAL_SLOT;
}

static void add_matrix_step(const Fusion *fusion, const StepWork *work, const Step *step, int turns, Demand *demand,
                            Turn *turn) {
    const Profile *profile = fusion_profile(fusion);
    MatrixShare share = fusion_matrix_share(fusion, step);
    int rows = fusion->staged ? 1 : step->cells[1];
    double shares = (double)turns * rows * step->tiles * step->parts;
    double size = profile->matrix[0] * profile->matrix[1] / 256.0;
    double products = share.products * size * profile->matrix[2] / 16 * MATRIX_SPEED / profile->matrix_speed;
    double slots = share.sums * (work->instructions * INSTRUCTION_SLOTS + work->accesses * size * RESULT_SLOTS);
    demand->macs += shares * share.products * 256 * size * profile->matrix[2];
    demand->matrix += shares * products * PRODUCT_CLOCKS;
    demand->slots += shares * (slots + PRODUCT_SLOTS * share.products + share.loads);
    turn->products += shares / turns * products * PRODUCT_CLOCKS;
    demand->memory += shares * size * (share.loads * INPUT_CLOCKS + share.sums * work->accesses * ACCESS_CLOCKS);
    double serial = rows * (products * SERIAL_PRODUCT + slots * SERIAL_SLOT + SERIAL_ROW);
    if (fusion->staged)
        serial += add_staging(fusion, step, work, share, demand);
    turn->matrices = fmax(turn->matrices, serial);
}

static Demand demand_of_group(const Fusion *fusion, const KernelWork *work, int tile_rows) {
    bool rolls = fusion->kernel->traversal == TRAVERSAL_ROWS;
    int turns = rolls ? tile_rows - fusion->first_turn + fusion->kernel->prefetch : 1;
    Demand demand = {0};
    Turn turn = {0};
    for (int i = 0; i < fusion->steps.count; i++) {
        const Step *step = &fusion->steps.items[i];
        if (step->anchor < 0)
            add_thread_step(fusion, work, i, turns, &demand, &turn);
        else
            add_matrix_step(fusion, &work->steps[i], step, rolls ? tile_rows - step->first_turn : 1, &demand, &turn);
    }
    int barriers = !fusion->shared_bytes ? 0 : rolls ? 1 : fusion->steps.items[0].depth;
    // Barriers keep a group's warps in step, so they also queue behind each other.
    double share = fullest_share(fusion, 1);
    double chain = overlap(turn.threads, share * turn.thread_slots) + overlap(turn.matrices, share * turn.products) +
                   fusion->steps.count * SERIAL_STEP + barriers * SERIAL_BARRIER;
    demand.slots += (double)turns * ceil_divide(fusion->threads, WARP) * (fusion->steps.count + barriers) * TURN_SLOTS;
    demand.serial = turns * (turn.prefetches ? fmax(chain, turn.threads + SERIAL_PREFETCH) : chain) +
                    (fusion->has_matrix ? SERIAL_MATRIX_START : SERIAL_START);
    return demand;
}

// Of one result matrix, and of one weight matrix, in halves.
static double result_registers(const Profile *profile) {
    return profile->matrix[0] * profile->matrix[1] / 2.0 / profile->subgroup_size;
}

static double weight_registers(const Profile *profile) {
    return profile->matrix[1] * profile->matrix[2] / 2.0 / profile->subgroup_size;
}

// In halves.
static int sum_width(const Fusion *fusion, const Step *step) {
    return value_stage(fusion, &fusion->values.items[step->anchor])->half_maths ? 1 : 2;
}

static double staged_registers(const Fusion *fusion, const Step *step) {
    const Profile *profile = fusion_profile(fusion);
    MatrixShare share = fusion_matrix_share(fusion, step);
    return STAGED_REGISTERS + share.sums * sum_width(fusion, step) * result_registers(profile) * STAGED_SUM_REGISTERS +
           staged_rounds(fusion, step) * STAGED_ROUND_REGISTERS +
           (share.fragments * STAGED_WEIGHT_REGISTERS + share.early * EARLY_WEIGHT_REGISTERS) *
               weight_registers(profile);
}

// A stream's matrix steps share their variables, so each kind takes as many as its greatest user.
static double stream_registers(const Fusion *fusion, const KernelWork *work) {
    const Profile *profile = fusion_profile(fusion);
    double weights = 0, partial = 0, sums = 0, constants = 0, loads = 0, width = 1;
    for (const Step *step = fusion->steps.items; step < fusion->steps.items + fusion->steps.count; step++) {
        if (step->anchor < 0)
            continue;
        MatrixShare share = fusion_matrix_share(fusion, step);
        width = fmax(width, sum_width(fusion, step));
        weights = fmax(weights, share.fragments);
        partial = fmax(partial, share.sums * step->warm_up);
        sums = fmax(sums, share.sums * (SUM_REGISTERS + (step->cells[1] > 1) * ROW_REGISTERS));
        constants = fmax(constants, work->constants * share.across);
        loads = fmax(loads, share.loads);
    }
    return STREAM_REGISTERS + weights * weight_registers(profile) +
           ((partial + sums) * width + constants) * result_registers(profile) + loads * LOAD_REGISTERS;
}

// A stream's weights and partial sums stay in registers through its other steps.
static double count_registers(const Fusion *fusion, const KernelWork *work) {
    double staged = 0, live = 0, carried = 0;
    for (int i = 0; i < fusion->steps.count; i++) {
        const Step *step = &fusion->steps.items[i];
        carried += step->anchor >= 0 ? MATRIX_STEP_REGISTERS : STEP_REGISTERS;
        if (step->anchor >= 0) {
            staged = fusion->staged ? staged_registers(fusion, step) : 0;
            continue;
        }
        int rounds = step_rounds(fusion, step);
        carried += step_loops(fusion, step) ? 0 : rounds * ROUND_REGISTERS;
        if (step_prefetches(fusion, step))
            carried += fusion->kernel->prefetch * rounds * step->loaded_words * LOADED_REGISTERS;
        else
            live = fmax(live, work->steps[i].live_values);
    }
    return fusion_streams(fusion) ? stream_registers(fusion, work) + carried + live * STREAM_LIVE_REGISTERS
                                  : fmax(staged, BASE_REGISTERS + live * LIVE_REGISTERS);
}

// What a compiler holds a thread to, so that one group fits.
static int register_limit(const Fusion *fusion) {
    int warps = ceil_divide(ceil_divide(fusion->threads, WARP), SCHEDULERS);
    return min_int(SCHEDULER_REGISTERS / (warps * WARP) / 8 * 8, THREAD_REGISTERS);
}

static int resident_groups(const Fusion *fusion, double registers) {
    int allocated = round_up((int)fmin(registers, register_limit(fusion)), 8);
    int warps = SCHEDULERS * min_int(SCHEDULER_WARPS, SCHEDULER_REGISTERS / (allocated * WARP));
    return min_int(min_int(PROCESSOR_GROUPS, warps / ceil_divide(fusion->threads, WARP)),
                   PROCESSOR_SHARED_BYTES / (fusion->shared_bytes + GROUP_SHARED_BYTES));
}

// For some groups that share a processor. Its fullest scheduler sets the pace.
static double wave_clocks(const Fusion *fusion, const Demand *demand, int groups) {
    double share = fullest_share(fusion, groups);
    double units =
        overlap(share * overlap(demand->slots, demand->matrix), groups * overlap(demand->memory, demand->texture));
    return groups ? overlap(units, demand->serial) : 0;
}

static double processor_clocks(const Fusion *fusion, const Demand *demand, double groups, double registers) {
    int resident = resident_groups(fusion, registers);
    double own = ceil(groups / PROCESSORS), waves = floor(own / resident);
    return waves * wave_clocks(fusion, demand, resident) + wave_clocks(fusion, demand, (int)(own - waves * resident));
}

Estimate cost_estimate(const Fusion *fusion, const KernelWork *work, FrameSize frame) {
    const Graph *graph = fusion_graph(fusion);
    Estimate estimate = {0};
    int units[2] = {1, 1}, finest = 1;
    for (int i = 0; i < fusion->values.count; i++) {
        const Value *value = &fusion->values.items[i];
        if (!value->stored && value->role != ROLE_EXTERNAL && !value_is_conv(fusion, value))
            continue;
        Size size = graph_size(graph, &value_stage(fusion, value)->grid, frame);
        double pixels = (double)size.padded[0] * size.padded[1];
        estimate.bytes += pixels * work_bytes_moved(fusion, value);
        finest = max_int(finest, value->scale[0]);
        if (value->role == ROLE_OWNED)
            estimate.macs += pixels * (double)graph_conv_macs(graph, value->stage);
        for (int axis = 0; value->stored && axis < 2; axis++)
            units[axis] = max_int(units[axis], ceil_divide(size.padded[axis], value->scale[axis]));
    }
    const int *tile = fusion->kernel->tile;
    double across = ceil_divide(units[0], tile[0]), groups = across * ceil_divide(units[1], tile[1]);
    Demand demand = demand_of_group(fusion, work, min_int(tile[1], units[1]));
    estimate.issued_macs = groups * demand.macs;

    double registers = count_registers(fusion, work), doubted = registers * REGISTER_DOUBT;
    estimate.wave_rows = units[1] * across / (PROCESSORS * resident_groups(fusion, doubted));
    double clocks =
        (processor_clocks(fusion, &demand, groups, registers) + processor_clocks(fusion, &demand, groups, doubted)) / 2;
    clocks *= 1 + SPILL_FACTOR * fmax(registers * SPILL_MARGIN / register_limit(fusion) - 1, 0);
    double traffic =
        estimate.bytes * BYTE_SECONDS * fusion_profile(fusion)->byte_cost * (1 + PART_LINE_PIXELS / (tile[0] * finest));
    estimate.seconds = overlap(clocks * CLOCK_SECONDS, traffic) + DISPATCH_SECONDS;
    // Code has to be fetched, and compiled, however few pixels run it.
    estimate.seconds += 2 * DISPATCH_SECONDS * fmax(work->unrolled / LONG_CODE - 1, 0);
    return estimate;
}
