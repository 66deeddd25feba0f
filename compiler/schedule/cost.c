// A kernel takes about as long as the slowest of three things: its arithmetic, its traffic with device memory, and its
// groups' own chains of dependent work, as many at a time as fit a processor. The rates are those of an NVIDIA H100.
#include "compiler/schedule/cost.h"

// Of the whole device.
static const double INSTRUCTION_SECONDS = 1 / 24e12; // for one thread
static const double MATRIX_MAC_SECONDS = 13.5e-12 / 4096;
static const double MATRIX_RESULT_SECONDS = 5 * 13.5e-12 / 256; // to finish and store one entry
static const double MATRIX_LOAD_SECONDS = 0.4 * 13.5e-12 / 256; // of one entry, beyond what products hide
static const double BYTE_SECONDS = 1 / 2.8e12, DISPATCH_SECONDS = 4e-6;
// Of one warp, with nothing to wait for but itself.
static const double SERIAL_FMA_SECONDS = 0.9e-9, SERIAL_INSTRUCTION_SECONDS = 3e-9, SERIAL_LOAD_SECONDS = 0.6e-6;
static const double SERIAL_PRODUCT_SECONDS = 11e-9, SERIAL_RESULT_SECONDS = 60e-9, SERIAL_BARRIER_SECONDS = 0.25e-6;

// A staged tile also waits for weights, the more so the fewer pixels and rows share them.
static const double STAGED_FACTOR = 1.5, STAGED_WEIGHT_PIXELS = 32, STAGED_WEIGHT_ROWS = 2;
static const double PART_LINE_PIXELS = 2; // lost at the ends of each row of a tile
static const double IMAGE_STORE_FACTOR = 1.6, BUFFER_WEIGHTS_FACTOR = 1.25, FLOAT_SUMS_FACTOR = 1.1;

enum {
    WARP = 32,
    MATRIX_SPEED = 57,
    PROCESSORS = 132,
    PROCESSOR_REGISTERS = 65536,
    PROCESSOR_SHARED_BYTES = 100 << 10,
    PROCESSOR_WARPS = 48,
    PROCESSOR_GROUPS = 24,
    THREAD_REGISTERS = 255,
    MATRIX_REGISTERS = 20, // for matrices on their way in and out
    LONG_CODE = 9000,      // FMAs; the instruction cache then misses
    // In instructions.
    SHARED_ACCESS = 3,
    DEVICE_ACCESS = 8,
    CELL_OVERHEAD = 12,
};

static double conv_instructions(const Fusion *fusion, const Value *value) {
    const Stage *stage = value_stage(fusion, value);
    static const double each_mac[] = {[SUMS_FLOAT] = 1, [SUMS_CHAINED] = 0.5 + 1.5 / SUM_CHAIN, [SUMS_HALF] = 0.5};
    return (double)graph_conv_macs(fusion_graph(fusion), value->stage) * each_mac[stage->sums];
}

static void cost_thread_step(const Fusion *fusion, int index, int *pixels, StepCosts *costs) {
    const Step *step = &fusion->steps.items[index];
    step_count_pixels(fusion, step, pixels);
    double instructions = CELL_OVERHEAD, registers = 0;
    for (int i = 0; i < step->visits.count; i++) {
        const Value *value = &fusion->values.items[step->visits.items[i]];
        const Stage *stage = value_stage(fusion, value);
        double count = pixels[step->visits.items[i]];
        if (value->role != ROLE_COPY)
            instructions += count * fusion->schedule->flow->facts[value->stage].operations;
        instructions += count * value->packing.planes * (value->stored * DEVICE_ACCESS + !!value->home * SHARED_ACCESS);
        if (!value_is_conv(fusion, value))
            continue;
        double multiplies = count * conv_instructions(fusion, value);
        bool scatters = value->multiplier == MULTIPLIER_SCATTER;
        costs->multiplies[index] += multiplies;
        costs->literals += multiplies;
        if (scatters || fusion->values.items[value->links.items[0].value].step == index)
            costs->unrolled += multiplies;
        instructions += count * (2 * stage->channels + scatters * 2 * SHARED_ACCESS * scatter_words(stage));
        registers += scatters ? stage->channels * stage->conv.size[0] * conv_span(&stage->conv, 1)
                              : count * min_int(stage->channels, step_batch(fusion, step));
        if (count > 1) // the pixels' windows overlap, and stay in registers
            registers += 2 * count * min_int(graph_stage(fusion_graph(fusion), stage->conv.source)->channels, 8);
        if (scatters) // and so does all that builds its input
            registers += graph_stage(fusion_graph(fusion), stage->conv.source)->channels;
    }
    for (int i = 0; i < step->sources.count; i++) {
        const Value *source = &fusion->values.items[step->sources.items[i]];
        instructions += pixels[step->sources.items[i]] * source->packing.planes *
                        (source->role == ROLE_EXTERNAL ? DEVICE_ACCESS : SHARED_ACCESS);
    }
    costs->instructions[index] = instructions;
    costs->registers = max_int(costs->registers, 40 + (int)fmin(registers, 1000));
}

StepCosts cost_of_steps(const Fusion *fusion) {
    Context *context = fusion->context;
    StepCosts costs = {NEW(context, double, fusion->steps.count), NEW(context, double, fusion->steps.count)};
    int *pixels = NEW(context, int, fusion->values.count);
    for (int i = 0; i < fusion->steps.count; i++)
        if (fusion->steps.items[i].anchor < 0)
            cost_thread_step(fusion, i, pixels, &costs);
    return costs;
}

static int format_bytes(Format format, int channels) {
    return (channels > 2 ? round_up(channels, 4) : channels) * (format == FORMAT_FLOAT32   ? 4
                                                                : format == FORMAT_FLOAT16 ? 2
                                                                                           : 1);
}

// Adds the value's traffic with device memory. Returns it weighted by how slow it is.
static double count_traffic(const Fusion *fusion, const Value *value, double pixels, Estimate *estimate) {
    const Dataflow *flow = fusion->schedule->flow;
    const Stage *stage = value_stage(fusion, value);
    int holder = dataflow_holder(flow, value->stage);
    const Facts *facts = &flow->facts[holder];
    Packing packing = stage_packing(graph_stage(flow->graph, holder));
    double held =
        stage->kind == STAGE_INPUT ? format_bytes(stage->format, stage->channels) : 4 * packing.lanes * packing.planes;
    double plain = value->role == ROLE_EXTERNAL ? held : 0, slow = 0;
    if (value->stored && fusion_keeps(fusion, value))
        *(facts->in_texture ? &slow : &plain) += held;
    for (int i = 0; value->stored && facts->is_output && i < flow->graph->outputs.count; i++)
        if (flow->graph->outputs.items[i].stage == value->stage)
            slow += format_bytes(flow->graph->outputs.items[i].format, stage->channels);
    estimate->bytes += pixels * (plain + slow);
    return pixels * (plain + slow * IMAGE_STORE_FACTOR);
}

typedef struct {
    double seconds; // of the whole device, for one group's work
    double serial;  // that the group would take alone
    double macs;
    int registers;
} GroupCost;

// Returns the time that one of its subgroups takes for one row, or for the whole of a staged tile.
static double add_matrix_step(const Fusion *fusion, const Step *step, double rows, GroupCost *cost) {
    const Profile *profile = fusion_profile(fusion);
    MatrixShare share = fusion_matrix_share(fusion, step);
    bool half = value_stage(fusion, &fusion->values.items[step->anchor])->half_maths;
    double shares = rows * step->tiles * step->parts, entries = profile->matrix[0] * profile->matrix[1];
    double macs = shares * share.products * entries * profile->matrix[2];
    cost->macs += macs;
    double each_mac = MATRIX_MAC_SECONDS * MATRIX_SPEED / profile->matrix_speed;
    if (fusion->staged)
        each_mac *= STAGED_FACTOR * (1 + STAGED_WEIGHT_PIXELS / (step->tiles * profile->matrix[0] * step->tile_rows) +
                                     STAGED_WEIGHT_ROWS / step->tile_rows);
    else // to load the weights, in every strip
        shares += 2.0 * step->tiles * step->parts;
    cost->seconds += (macs * each_mac +
                      shares * entries * (share.sums * MATRIX_RESULT_SECONDS + share.loads * MATRIX_LOAD_SECONDS)) *
                     (half ? 1 : FLOAT_SUMS_FACTOR);
    int weights = share.fragments * profile->matrix[1] * profile->matrix[2] / 2;
    int sums = share.sums * (step->warm_up + 1) * (int)entries / (half ? 2 : 1);
    cost->registers = max_int(cost->registers, (weights + sums) / profile->subgroup_size + MATRIX_REGISTERS);
    return (share.products * SERIAL_PRODUCT_SECONDS * profile->matrix[2] / 16 + share.sums * SERIAL_RESULT_SECONDS) *
           entries / 256;
}

// How many trips to device memory a cell makes one after another. A computed address usually waits for a load itself.
static int count_trips(const Fusion *fusion, const Step *step) {
    int trips = 0;
    for (int i = 0; i < step->visits.count; i++) {
        const Value *value = &fusion->values.items[step->visits.items[i]];
        for (int k = 0; k < value->links.count; k++)
            if (!fusion->values.items[value->links.items[k].value].internal)
                trips = max_int(trips, 1 + value->links.items[k].edge->computed);
    }
    return step_prefetches(fusion, step) ? 0 : trips;
}

static void add_thread_step(const Fusion *fusion, const StepCosts *costs, int index, int turns, GroupCost *cost) {
    const KernelSchedule *kernel = fusion->kernel;
    const Step *step = &fusion->steps.items[index];
    double multiplies = costs->multiplies[index] * (kernel->literal ? 1 : BUFFER_WEIGHTS_FACTOR);
    if ((kernel->literal ? costs->literals : costs->unrolled) > LONG_CODE)
        multiplies *= 2;
    int cells = interval_length(step->region[0]) *
                (kernel->traversal == TRAVERSAL_ROWS ? step->cells[1] : interval_length(step->region[1]));
    // Threads without a cell wait at the barrier, though other groups can fill some of that time.
    double busy = round_up(cells, min_int(WARP, fusion->threads));
    double idle = kernel->prefetch ? 0 : round_up(cells, fusion->threads) - busy;
    cost->seconds += turns * (busy + idle / 4) * INSTRUCTION_SECONDS * (costs->instructions[index] + multiplies);
    cost->serial += (double)turns * ceil_divide(cells * step->slices, fusion->threads) *
                    (costs->instructions[index] / step->slices * SERIAL_INSTRUCTION_SECONDS +
                     multiplies * SERIAL_FMA_SECONDS + count_trips(fusion, step) * SERIAL_LOAD_SECONDS);
    for (int i = 0; i < step->visits.count; i++) {
        const Value *value = &fusion->values.items[step->visits.items[i]];
        if (value_is_conv(fusion, value))
            cost->macs += (double)turns * cells * value_points(fusion, value, 0) * value_points(fusion, value, 1) *
                          (double)graph_conv_macs(fusion_graph(fusion), value->stage);
    }
}

static GroupCost cost_group(const Fusion *fusion, const StepCosts *costs, int tile_rows) {
    bool rolls = fusion->kernel->traversal == TRAVERSAL_ROWS;
    int turns = rolls ? tile_rows - fusion->first_turn + fusion->kernel->prefetch : 1;
    double slowest_subgroup = 0;
    GroupCost cost = {0};
    for (int i = 0; i < fusion->steps.count; i++) {
        const Step *step = &fusion->steps.items[i];
        int rows = rolls ? step->cells[1] : 1, own_turns = rolls ? tile_rows - step->first_turn : 1;
        if (step->anchor < 0)
            add_thread_step(fusion, costs, i, turns, &cost);
        else
            slowest_subgroup =
                fmax(slowest_subgroup, rows * add_matrix_step(fusion, step, (double)own_turns * rows, &cost));
    }
    int barriers = !fusion->shared_bytes ? 0 : rolls ? turns : fusion->steps.items[0].depth;
    cost.seconds += barriers * fusion->threads * CELL_OVERHEAD * INSTRUCTION_SECONDS;
    cost.serial += turns * slowest_subgroup + barriers * SERIAL_BARRIER_SECONDS;
    cost.registers += costs->registers;
    return cost;
}

static int resident_groups(const Fusion *fusion, int registers) {
    int warps = ceil_divide(fusion->threads, WARP);
    return min_int(min_int(PROCESSOR_GROUPS, PROCESSOR_WARPS / warps),
                   min_int(PROCESSOR_REGISTERS / (round_up(min_int(registers, THREAD_REGISTERS), 8) * WARP * warps),
                           PROCESSOR_SHARED_BYTES / max_int(fusion->shared_bytes, 1)));
}

static double square(double value) {
    return value * value;
}

Estimate cost_estimate(const Fusion *fusion, const StepCosts *costs, FrameSize frame) {
    const Graph *graph = fusion_graph(fusion);
    Estimate estimate = {0};
    double traffic = 0;
    int units[2] = {1, 1}, finest = 1;
    for (int i = 0; i < fusion->values.count; i++) {
        const Value *value = &fusion->values.items[i];
        if (!value->stored && value->role != ROLE_EXTERNAL && !value_is_conv(fusion, value))
            continue;
        Size size = graph_size(graph, &value_stage(fusion, value)->grid, frame);
        double pixels = (double)size.padded[0] * size.padded[1];
        traffic += count_traffic(fusion, value, pixels, &estimate);
        finest = max_int(finest, value->scale[0]);
        if (value->role == ROLE_OWNED)
            estimate.macs += pixels * (double)graph_conv_macs(graph, value->stage);
        for (int axis = 0; value->stored && axis < 2; axis++)
            units[axis] = max_int(units[axis], ceil_divide(size.padded[axis], value->scale[axis]));
    }
    const int *tile = fusion->kernel->tile;
    double groups = (double)ceil_divide(units[0], tile[0]) * ceil_divide(units[1], tile[1]);
    GroupCost group = cost_group(fusion, costs, min_int(tile[1], units[1]));
    estimate.issued_macs = groups * group.macs;
    estimate.registers = group.registers;

    int resident = resident_groups(fusion, group.registers), capacity = PROCESSORS * max_int(resident, 1);
    estimate.wave_rows = (double)units[1] * ceil_divide(units[0], tile[0]) / capacity;
    double spills = group.registers > THREAD_REGISTERS || !resident ? 3 : 1;
    double compute = groups * group.seconds * spills * (1 + 0.5 * PROCESSORS / groups); // some processors get one more
    double memory = traffic * BYTE_SECONDS * (1 + PART_LINE_PIXELS / (tile[0] * finest));
    double serial = ceil(groups / capacity) * group.serial * spills;
    // They overlap least when they take equally long.
    estimate.seconds = sqrt(sqrt(square(square(compute) + square(memory)) + square(square(serial)))) + DISPATCH_SECONDS;
    // Code has to be fetched, and compiled, however few pixels run it.
    estimate.seconds += 2 * DISPATCH_SECONDS * fmax(costs->unrolled / LONG_CODE - 1, 0);
    return estimate;
}
