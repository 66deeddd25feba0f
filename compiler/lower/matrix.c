// The matrix multiplier. Each subgroup serves one convolution for the whole strip: it keeps its weights in registers,
// and partial sums for as many rows as the window is high, so that each input row is loaded once.
//
// Subgroups run different code, but a kernel has one register count. So all convolutions share one pool of variables,
// each in its own way, and the count is the largest rather than the total.
#include "compiler/lower/matrix_layout.h"

struct Matrices {
    MatrixLayout *layouts; // for each step
    int *fragments, *constants, *partial_sums;
    ScalarType sum_scalar;
    int own_step, own_turns[2]; // this subgroup's step, its first turn, and how many it has
    int plain_turns[2];         // the first turn and the count in which no step touches the image's edge
};

// A subgroup's place in its step.
typedef struct {
    int active; // it is the step's, and has work in this turn
    int tile, part;
} Share;

// One result matrix on its way through the maps that follow a convolution.
typedef struct {
    const Matrices *matrices;
    const MatrixLayout *layout;
    Share share;
    int y, sum;
    int *results; // for each value
    int value, entry;
} Epilogue;

static const Type half_sum = {SCALAR_HALF, 1, MATRIX_SUM};

int matrix_load(Lowering *lower, Type type, int memory, int element, int pitch) {
    return emit(lower->emitter, CODE_MATRIX_LOAD, type, memory, OPERANDS(element, emit_int(lower->emitter, pitch)));
}

// Decided once, so that each turn spends one comparison on each step.
static void find_own_step(Lowering *lower, Matrices *matrices) {
    Emitter *emitter = lower->emitter;
    int *results[3] = {&matrices->own_step, &matrices->own_turns[0], &matrices->own_turns[1]};
    for (int i = 0; i < lower->fusion->steps.count; i++) {
        const Step *step = &lower->fusion->steps.items[i];
        if (step->anchor < 0)
            continue;
        int subgroup = emit_builtin(emitter, BUILTIN_SUBGROUP);
        int reached = emit_binary(emitter, OP_ILT, emit_int(emitter, step->first_subgroup - 1), subgroup);
        const int values[3] = {i, step->first_turn, step->last_turn - step->first_turn + 1};
        for (int k = 0; k < 3; k++)
            *results[k] = step->first_subgroup
                              ? emit_ternary(emitter, OP_ISELECT, reached, emit_int(emitter, values[k]), *results[k])
                              : emit_int(emitter, values[k]);
    }
}

static bool needs_clearing(const Value *value) {
    return value->anchor >= 0 && value->zeroed && value->home == HOME_SHARED;
}

static void find_plain_turns(Lowering *lower, Matrices *matrices) {
    Emitter *emitter = lower->emitter;
    int first = emit_int(emitter, lower->fusion->first_turn), end = emit_int(emitter, lower->fusion->kernel->tile[1]);
    for (int i = 0; i < lower->fusion->values.count; i++) {
        const Value *value = lower_value(lower, i);
        if (!needs_clearing(value))
            continue;
        const Step *step = &lower->fusion->steps.items[value->step];
        int rows = step->cells[1], top = emit_affine(emitter, lower->origin[1], rows, step->lead);
        int below = emit_subtract(emitter, frame_extent(lower, value->stage, 1, true), top);
        first =
            emit_binary(emitter, OP_IMAX, first, emit_divide(emitter, emit_affine(emitter, top, -1, rows - 1), rows));
        end = emit_binary(emitter, OP_IMIN, end, emit_divide(emitter, below, rows));
        for (int side = 0; side < 2; side++) {
            int x = emit_affine(emitter, lower->origin[0], value->scale[0],
                                side ? step->region[0].high : step->region[0].low);
            int inside = emit_within(emitter, x, frame_extent(lower, value->stage, 0, true));
            end = emit_ternary(emitter, OP_ISELECT, inside, end, emit_int(emitter, lower->fusion->first_turn));
        }
    }
    matrices->plain_turns[0] = first;
    int zero = emit_int(emitter, 0);
    matrices->plain_turns[1] = emit_binary(emitter, OP_IMAX, emit_subtract(emitter, end, first), zero);
}

static int is_among(Lowering *lower, const int turns[2]) {
    return emit_within(lower->emitter, emit_subtract(lower->emitter, lower->turn, turns[0]), turns[1]);
}

// A compiler waits for a load where it is first used. For the weights that would be inside the loop, and the wait could
// then take in each turn's prefetches: see prefetch.c. So they are used once before it, on zeros.
static void await_weights(Lowering *lower, const Matrices *matrices, int count) {
    Emitter *emitter = lower->emitter;
    emit_comment(emitter, "Wait for the weights here, rather than in every turn");
    int zeros = emit_zero(emitter, TYPE_MATRIX(SCALAR_HALF, MATRIX_A));
    int sum = emit_convert(emitter, matrices->constants[0], matrices->sum_scalar);
    for (int i = 0; i < count; i++)
        sum = emit(emitter, CODE_MATRIX_MULADD, value_type(emitter, sum), 0,
                   OPERANDS(zeros, matrices->fragments[i], sum));
    emit_set(emitter, matrices->partial_sums[0], sum);
}

Matrices *matrix_begin(Lowering *lower) {
    const Fusion *fusion = lower->fusion;
    Emitter *emitter = lower->emitter;
    Matrices *matrices = NEW(lower->context, Matrices, 1);
    *matrices =
        (Matrices){.layouts = NEW(lower->context, MatrixLayout, fusion->steps.count), .sum_scalar = SCALAR_HALF};
    int fragments = 0, constants = 0, partial_sums = 0;
    for (int i = 0; i < fusion->steps.count; i++) {
        const Step *step = &fusion->steps.items[i];
        if (step->anchor < 0)
            continue;
        const MatrixLayout *layout = &matrices->layouts[i];
        matrices->layouts[i] = matrix_lay_out(lower, step);
        fragments = max_int(fragments, layout->fragments.count);
        constants = max_int(constants, matrix_constants(layout));
        partial_sums = max_int(partial_sums, layout->sums * step->warm_up);
        if (!lower_stage(lower, step->anchor)->half_maths)
            matrices->sum_scalar = SCALAR_FLOAT;
    }
    int first = weights_align(lower);
    for (int i = 0; i < fusion->steps.count; i++) {
        const Step *step = &fusion->steps.items[i];
        for (int k = 0; step->anchor >= 0 && k < step->tiles * step->parts; k++)
            matrix_pack(lower, step, &matrices->layouts[i], k % step->parts, fragments, constants);
    }
    const int *shape = fusion_profile(fusion)->matrix;
    int fragment_size = shape[1] * shape[2] / 8, constant_size = shape[0] * shape[1] / 8,
        memory = weights_memory(lower);
    int base = emit_affine(emitter, emit_builtin(emitter, BUILTIN_SUBGROUP),
                           fragments * fragment_size + constants * constant_size, first);
    matrices->fragments = NEW(lower->context, int, fragments);
    matrices->constants = NEW(lower->context, int, constants);
    matrices->partial_sums = NEW(lower->context, int, partial_sums);
    emitter->label = "per_channel";
    for (int i = 0; i < constants; i++)
        matrices->constants[i] =
            matrix_load(lower, half_sum, memory,
                        emit_affine(emitter, base, 1, fragments * fragment_size + i * constant_size), shape[1] / 8);
    emitter->label = "weight";
    for (int i = 0; i < fragments; i++)
        matrices->fragments[i] = matrix_load(lower, TYPE_MATRIX(SCALAR_HALF, MATRIX_B), memory,
                                             emit_affine(emitter, base, 1, i * fragment_size), shape[2] / 8);
    emitter->label = "partial_sum";
    for (int i = 0; i < partial_sums; i++)
        matrices->partial_sums[i] = emit_carried(emitter, TYPE_MATRIX(matrices->sum_scalar, MATRIX_SUM));
    if (partial_sums && !fusion_profile(fusion)->short_code)
        await_weights(lower, matrices, fragments);
    find_own_step(lower, matrices);
    find_plain_turns(lower, matrices);
    return matrices;
}

static Share find_share(Lowering *lower, const Matrices *matrices, const Step *step) {
    Emitter *emitter = lower->emitter;
    int due = is_among(lower, matrices->own_turns), zero = emit_int(emitter, 0), parts[2];
    int working = emit_ternary(emitter, OP_ISELECT, due, matrices->own_step, emit_int(emitter, -1));
    int active = emit_binary(emitter, OP_IEQ, working, emit_int(emitter, (int)(step - lower->fusion->steps.items)));
    emit_split(emitter, emit_affine(emitter, emit_builtin(emitter, BUILTIN_SUBGROUP), 1, -step->first_subgroup),
               step->parts, parts);
    return (Share){active, step->tiles > 1 ? parts[1] : zero, step->parts > 1 ? parts[0] : zero};
}

// The element where this subgroup's pixels start in row `y` of a value, before any column offset.
static int tile_start(Lowering *lower, int value, int y, Share share) {
    int rows = fusion_profile(lower->fusion)->matrix[0];
    return emit_add_scaled(lower->emitter, home_row(lower, value, y), share.tile,
                           rows * lower_value(lower, value)->group_pitch);
}

// Where one of the step's sums lies in a value that has the same pixels and channels.
static int sum_element(Lowering *lower, int index, const Epilogue *epilogue) {
    const MatrixLayout *layout = epilogue->layout;
    const Value *value = lower_value(lower, index);
    int group = lower->fusion->kernel->pixels_per_row;
    int x = lower->fusion->steps.items[lower->step].region[0].low + epilogue->sum / layout->across * layout->span -
            value->held[0].low;
    int block = fusion_profile(lower->fusion)->matrix[1] / 8;
    int offset =
        x / group * value->group_pitch + x % group * value->packing.planes + epilogue->sum % layout->across * block;
    int start = emit_affine(lower->emitter, tile_start(lower, index, epilogue->y, epilogue->share), 1, offset);
    return emit_add_scaled(lower->emitter, start, epilogue->share.part, layout->across * block);
}

static int vector_matrix(const Matrices *matrices, const MatrixLayout *layout, const float *vector, int sum) {
    int index = 0;
    while (layout->vectors.items[index] != vector)
        index++;
    return matrices->constants[index * layout->across + sum % layout->across];
}

static int entry_leaf(Lowering *lower, void *user, const Node *node) {
    const Epilogue *epilogue = user;
    int matrix = node->kind == NODE_TABLE
                     ? vector_matrix(epilogue->matrices, epilogue->layout,
                                     lower_stage(lower, epilogue->value)->map.tables[node->index], epilogue->sum)
                     : epilogue->results[evaluate_source(lower, epilogue->value, node)];
    return emit(lower->emitter, CODE_MATRIX_ENTRY, TYPE_OF(SCALAR_HALF, 1), 0, OPERANDS(matrix, epilogue->entry));
}

// Matrices hold padding channels, and pixels beyond the region, where a map sees values that it was not made for. Only
// zero weights keep those from real results, if they share a matrix row, so they must then be finite.
static bool may_spread_nan(const Lowering *lower, const Stage *stage) {
    const int *shape = fusion_profile(lower->fusion)->matrix;
    bool partial = false, shared_rows = stage->channels % max_int(shape[1], shape[2]);
    for (int i = 0; i < stage->map.node_count; i++)
        partial |= stage->map.nodes[i].kind == NODE_OP && !(op_info(stage->map.nodes[i].op)->flags & OP_HALF);
    for (int i = 0; i < lower->fusion->values.count; i++)
        shared_rows |= lower_value(lower, i)->anchor >= 0 && value_span(lower->fusion, lower_value(lower, i), 1) > 1;
    return partial && shared_rows;
}

// Matrices of one type hold the same entries in the same thread, so a channelwise map runs entry by entry.
static int map_entries(Lowering *lower, Epilogue *epilogue) {
    Emitter *emitter = lower->emitter;
    const Value *value = lower_value(lower, epilogue->value);
    const Stage *stage = lower_stage(lower, epilogue->value);
    emitter->label = lower->labels[epilogue->value];
    int result = emit_variable(emitter, epilogue->results[value->links.items[0].value]);
    int length = emit(emitter, CODE_MATRIX_LENGTH, TYPE_OF(SCALAR_INT, 1), 0, OPERANDS(result));
    epilogue->entry = emit_repeat(emitter, length, true);
    Type type = TYPE_OF(stage->half_maths ? SCALAR_HALF : SCALAR_FLOAT, 1);
    int entry = evaluate_code(lower, epilogue->value, stage->map.results[0], type, entry_leaf, epilogue,
                              evaluate_new_values(lower, &stage->map));
    if (may_spread_nan(lower, stage))
        entry = emit_unary(emitter, OP_ROUND_HALF, emit_convert(emitter, entry, SCALAR_FLOAT));
    emit_effect(emitter, CODE_SET_ENTRY, 0,
                OPERANDS(result, epilogue->entry, emit_convert(emitter, entry, SCALAR_HALF)));
    emit_end(emitter);
    return emit_get(emitter, result);
}

static void finish_sum(Lowering *lower, const Step *step, Epilogue *epilogue, int sum) {
    epilogue->results[step->anchor] = emit_convert(lower->emitter, sum, SCALAR_HALF);
    for (int i = step->visits.count - 2; i >= 0; i--) { // the convolution is the last
        const Value *value = lower_value(lower, step->visits.items[i]);
        for (int k = 0; k < value->links.count; k++) {
            int index = value->links.items[k].value;
            const Value *skip = lower_value(lower, index);
            if (skip->step != lower->step)
                epilogue->results[index] = matrix_load(lower, half_sum, lower->arrays[skip->array],
                                                       sum_element(lower, index, epilogue), skip->group_pitch);
        }
        epilogue->value = step->visits.items[i];
        epilogue->results[epilogue->value] = map_entries(lower, epilogue);
    }
    for (int i = 0; i < step->sinks.count; i++) {
        const Value *sink = lower_value(lower, step->sinks.items[i]);
        int element = sum_element(lower, step->sinks.items[i], epilogue);
        emit_effect(
            lower->emitter, CODE_MATRIX_STORE, lower->arrays[sink->array],
            OPERANDS(element, emit_int(lower->emitter, sink->group_pitch), epilogue->results[step->sinks.items[i]]));
    }
}

static int step_row(Lowering *lower, const Step *step, int row) {
    return emit_affine(lower->emitter, lower->turn, step->cells[1], step->lead + row);
}

// Adds one input row to `sums` [row][sum], whose last row starts from the bias.
static void multiply_row(Lowering *lower, const Step *step, const Epilogue *epilogue, int *sums) {
    Emitter *emitter = lower->emitter;
    const MatrixLayout *layout = epilogue->layout;
    const Link *link = &lower_value(lower, step->anchor)->links.items[0];
    const Value *source = lower_value(lower, link->value);
    emitter->label = lower->labels[step->anchor];
    for (int i = 0; i < layout->sums; i++)
        sums[step->warm_up * layout->sums + i] =
            emit_convert(emitter, vector_matrix(epilogue->matrices, layout, layout->vectors.items[0], i),
                         epilogue->matrices->sum_scalar);
    int start = tile_start(lower, link->value, emit_affine(emitter, epilogue->y, 1, link->edge->reach[1].high),
                           epilogue->share);
    start = emit_add_scaled(emitter, start, epilogue->share.part, stream_part_shift(lower->fusion, step));
    for (int i = 0; i < layout->products.count; i++) {
        MatrixProduct product = layout->products.items[i];
        int *sum = &sums[product.row * layout->sums + product.sum];
        int input =
            matrix_load(lower, TYPE_MATRIX(SCALAR_HALF, MATRIX_A), lower->arrays[source->array],
                        emit_affine(emitter, start, 1, layout->inputs.items[product.input]), source->group_pitch);
        *sum = emit(emitter, CODE_MATRIX_MULADD, value_type(emitter, *sum), 0,
                    OPERANDS(input, epilogue->matrices->fragments[product.fragment], *sum));
    }
}

void matrix_step(Lowering *lower, Matrices *matrices) {
    Emitter *emitter = lower->emitter;
    const Step *step = &lower->fusion->steps.items[lower->step];
    const MatrixLayout *layout = &matrices->layouts[lower->step];
    Epilogue epilogue = {matrices, layout, find_share(lower, matrices, step),
                         .results = NEW(lower->context, int, lower->fusion->values.count)};
    int carried = step->warm_up * layout->sums, *sums = NEW(lower->context, int, carried + layout->sums);
    emit_if(emitter, epilogue.share.active);
    for (int i = 0; i < carried; i++)
        sums[i] = emit_get(emitter, matrices->partial_sums[i]);
    for (int row = 0; row < step->cells[1]; row++) {
        epilogue.y = step_row(lower, step, row);
        multiply_row(lower, step, &epilogue, sums);
        for (epilogue.sum = 0; epilogue.sum < layout->sums; epilogue.sum++)
            finish_sum(lower, step, &epilogue, sums[epilogue.sum]);
        memmove(sums, sums + layout->sums, (size_t)carried * sizeof *sums);
    }
    for (int i = 0; i < carried; i++)
        emit_set(emitter, matrices->partial_sums[i], sums[i]);
    emit_end(emitter);
}

static void clear_row(Lowering *lower, const Matrices *matrices, const Step *step, int index, int y) {
    Emitter *emitter = lower->emitter;
    const Profile *profile = fusion_profile(lower->fusion);
    const Value *value = lower_value(lower, index);
    const MatrixLayout *layout = &matrices->layouts[value->step];
    Share share = find_share(lower, matrices, step);
    int width = profile->matrix[0] * lower->fusion->kernel->pixels_per_row,
        elements = layout->across * profile->matrix[1] / 8;
    int left = emit_affine(emitter, share.tile, width, step->region[0].low);
    int first_row = emit_add_scaled(emitter, y, lower->origin[1], value->scale[1]);
    Point first = point_at(emit_add_scaled(emitter, left, lower->origin[0], value->scale[0]), first_row);
    emit_if(emitter, share.active);
    int lanes = emit_int(emitter, profile->subgroup_size);
    int items = emit_int(emitter, width / layout->span * elements);
    int item = emit_loop(emitter, emit_builtin(emitter, BUILTIN_LANE), items, lanes, false);
    int in_spans[2], in_pixels[2]; // only the elements that this subgroup has stored
    emit_split(emitter, item, elements, in_spans);
    in_pixels[0] = emit_add_scaled(emitter, in_spans[0], share.part, elements);
    in_pixels[1] = emit_int(emitter, 0);
    if (layout->span > 1)
        emit_split(emitter, in_pixels[0], value->packing.planes, in_pixels);
    int x = emit_add_scaled(emitter, in_pixels[1], in_spans[1], layout->span);
    Point pixel = point_at(emit_add(emitter, first.at[0], x), first.at[1]);
    emit_if(emitter, emit_unary(emitter, OP_NOT, frame_inside(lower, value->stage, pixel, true)));
    int element = home_row(lower, index, y);
    element = emit_add(emitter, element, home_column(lower, index, emit_add(emitter, left, x)));
    element = emit_add(emitter, element, in_pixels[0]);
    emit_effect(emitter, CODE_STORE, lower->arrays[value->array],
                OPERANDS(element, emit_zero(emitter, TYPE_OF(SCALAR_WORD, 4))));
    for (int i = 0; i < 3; i++)
        emit_end(emitter);
}

void matrix_clear_borders(Lowering *lower, const Matrices *matrices) {
    Emitter *emitter = lower->emitter;
    bool begun = false;
    for (int i = 0; i < lower->fusion->values.count; i++) {
        const Value *value = lower_value(lower, i);
        if (!needs_clearing(value))
            continue;
        if (!begun) {
            emit_comment(emitter, "Zero padding for the next layers, at the image's edges");
            emit_if(emitter, emit_unary(emitter, OP_NOT, is_among(lower, matrices->plain_turns)));
            emit_effect(emitter, CODE_SUBGROUP_BARRIER, 0, NO_OPERANDS);
        }
        begun = true;
        lower->step = value->step;
        const Step *step = &lower->fusion->steps.items[value->step];
        for (int row = 0; row < step->cells[1]; row++)
            clear_row(lower, matrices, step, i, step_row(lower, step, row));
    }
    if (begun)
        emit_end(emitter);
}
