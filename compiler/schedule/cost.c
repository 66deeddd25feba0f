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
    LONG_CODE = 9000, // FMAs; the instruction cache then misses
};

// The rest are fitted, so each also stands for costs that have no term of their own: see docs/performance.md.
static const double CLOCK_SECONDS = 1 / 1.755e9, DISPATCH_SECONDS = 3e-6, BYTE_SECONDS = 0.38e-12;
static const double PART_LINE_PIXELS = 1; // lost at the ends of each row of a tile

// What one warp takes of its scheduler's issue slots. A column's loop stays in the instruction cache, and is quicker.
static const double INSTRUCTION_SLOTS = 1.4, MULTIPLY_SLOTS = 1.4, COLUMN_MULTIPLY_SLOTS = 1;
static const double UNIFORM_WEIGHTS_FACTOR = 1.3, STORAGE_WEIGHTS_FACTOR = 3;
static const double ACCESS_SLOTS = 15, IMAGE_SLOTS = 6.7, CELL_SLOTS = 8, RESULT_SLOTS = 6.8, TURN_SLOTS = 4.6;
// Of its matrix unit, for 16x16x16.
static const double PRODUCT_CLOCKS = 16;
// Of what the processor's schedulers share: the path to shared memory and buffers, and the texture unit.
static const double ACCESS_CLOCKS = 7, INPUT_CLOCKS = 4.9, WEIGHT_CLOCKS = 9.7;
static const double IMAGE_LOAD_CLOCKS = 8.1, IMAGE_STORE_CLOCKS = 35;

// What one warp takes with nothing to wait for but itself.
static const double SERIAL_SLOT = 2.8, SERIAL_MULTIPLY = 2.3, SERIAL_ROUND = 29, SERIAL_TRIP = 520;
static const double SERIAL_PRODUCT = 9.6, SERIAL_ROW = 100, SERIAL_STEP = 45, SERIAL_BARRIER = 79;
static const double SERIAL_PREFETCH = 910, SERIAL_CHUNK = 2200, SERIAL_WEIGHT = 72;
static const double SERIAL_START = 540, SERIAL_MATRIX_START = 1100;

// A thread's registers. Compilers keep loop-invariant addresses in them, and load ahead into them.
static const double BASE_REGISTERS = 41, LIVE_REGISTERS = 1.1, STREAM_REGISTERS = 15, STREAM_LIVE_REGISTERS = 0.6;
static const double ROUND_REGISTERS = 4.1, LOAD_REGISTERS = 1.8, STEP_REGISTERS = 2.7, ROW_REGISTERS = 0.42;
static const double STAGED_REGISTERS = 15, STAGED_WEIGHT_REGISTERS = 0.38, STAGED_ROUND_REGISTERS = 22;
static const double REGISTER_DOUBT = 1.15; // how far a driver's count may lie above the estimate
static const double SPILL_MARGIN = 0.95, SPILL_FACTOR = 2.3;

// One group's demands.
typedef struct {
    double slots, matrix; // summed over its warps
    double memory, texture;
    double serial;
    double macs;
} Demand;

// The same for one turn of a strip, or for a whole tile.
typedef struct {
    double threads, matrices; // the chains of its steps of each kind
    bool prefetches;
} Turn;

static void add_thread_step(const Fusion *fusion, const KernelWork *kernel, int index, int turns, Demand *demand,
                            Turn *turn) {
    const Step *step = &fusion->steps.items[index];
    const StepWork *work = &kernel->steps[index];
    bool literal = fusion->kernel->literal, prefetches = step_prefetches(fusion, step);
    double packed = fusion->has_matrix ? STORAGE_WEIGHTS_FACTOR : UNIFORM_WEIGHTS_FACTOR;
    double multiplies = work->multiplies * (literal ? 1 : packed);
    if ((literal ? kernel->literals : kernel->unrolled) > LONG_CODE)
        multiplies *= 2;
    double each_multiply = fusion->columns ? COLUMN_MULTIPLY_SLOTS : MULTIPLY_SLOTS;
    double slots = work->instructions * INSTRUCTION_SLOTS + work->accesses * ACCESS_SLOTS +
                   (work->image_loads + work->image_stores) * IMAGE_SLOTS + step->slices * CELL_SLOTS;
    int shares = step_shares(fusion, step), cells = shares / step->slices, rounds = step_rounds(fusion, step);
    double warps = (double)turns * ceil_divide(shares, min_int(WARP, fusion->threads)) / step->slices;
    demand->slots += warps * (slots + multiplies * each_multiply);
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
    return share.chunks * (SERIAL_CHUNK + share.fragments * SERIAL_WEIGHT) +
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
    demand->slots += shares * (slots + 2 * share.products + share.loads);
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
    double chain = turn.threads + turn.matrices + fusion->steps.count * SERIAL_STEP + barriers * SERIAL_BARRIER;
    demand.slots += (double)turns * ceil_divide(fusion->threads, WARP) * (fusion->steps.count + barriers) * TURN_SLOTS;
    demand.serial = turns * (turn.prefetches ? fmax(chain, turn.threads + SERIAL_PREFETCH) : chain) +
                    (fusion->has_matrix ? SERIAL_MATRIX_START : SERIAL_START);
    return demand;
}

static double matrix_registers(const Fusion *fusion, const KernelWork *work, const Step *step) {
    const Profile *profile = fusion_profile(fusion);
    MatrixShare share = fusion_matrix_share(fusion, step);
    double result = profile->matrix[0] * profile->matrix[1] / 2.0 / profile->subgroup_size;
    double weights = share.fragments * profile->matrix[1] * profile->matrix[2] / 2.0 / profile->subgroup_size;
    double sums = share.sums * result * (value_stage(fusion, &fusion->values.items[step->anchor])->half_maths ? 1 : 2);
    if (fusion->staged)
        return STAGED_REGISTERS + sums + weights * STAGED_WEIGHT_REGISTERS +
               staged_rounds(fusion, step) * STAGED_ROUND_REGISTERS;
    return STREAM_REGISTERS + weights + sums * (step->warm_up + 1 + (step->cells[1] > 1) * ROW_REGISTERS) +
           work->constants * share.across * result + share.loads * LOAD_REGISTERS;
}

// A stream's weights and partial sums stay in registers through its other steps.
static double count_registers(const Fusion *fusion, const KernelWork *work) {
    double matrices = 0, live = 0, carried = 0;
    for (int i = 0; i < fusion->steps.count; i++) {
        const Step *step = &fusion->steps.items[i];
        carried += STEP_REGISTERS;
        if (step->anchor >= 0) {
            matrices = fmax(matrices, matrix_registers(fusion, work, step));
            continue;
        }
        int rounds = step_rounds(fusion, step);
        carried += step_loops(fusion, step) ? 0 : rounds * ROUND_REGISTERS;
        if (step_prefetches(fusion, step))
            carried += fusion->kernel->prefetch * rounds * step->loaded_words;
        else
            live = fmax(live, work->steps[i].live_values);
    }
    return fusion_streams(fusion) ? matrices + carried + live * STREAM_LIVE_REGISTERS
                                  : fmax(matrices, BASE_REGISTERS + live * LIVE_REGISTERS);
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

// The longer of two times that overlap. They overlap least when they are equal.
static double overlap(double a, double b) {
    return sqrt(sqrt(a * a * a * a + b * b * b * b));
}

// For some groups that share a processor. Its fullest scheduler sets the pace.
static double wave_clocks(const Fusion *fusion, const Demand *demand, int groups) {
    int warps = ceil_divide(fusion->threads, WARP);
    double share = (double)ceil_divide(groups * warps, SCHEDULERS) / warps;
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
    double traffic = estimate.bytes * BYTE_SECONDS * (1 + PART_LINE_PIXELS / (tile[0] * finest));
    estimate.seconds = overlap(clocks * CLOCK_SECONDS, traffic) + DISPATCH_SECONDS;
    // Code has to be fetched, and compiled, however few pixels run it.
    estimate.seconds += 2 * DISPATCH_SECONDS * fmax(work->unrolled / LONG_CODE - 1, 0);
    return estimate;
}
