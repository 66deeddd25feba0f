// The matrix multiplier in a tile, for layers whose weights do not fit in registers. The tile's input passes through
// shared memory in chunks of K channels, each fetched while the one before it is multiplied, with one barrier a chunk.
// A subgroup holds all its sums to the end. Its weights go straight from their buffer to registers: few subgroups
// share any of them, so a trip through shared memory would save no traffic and leave less room for pixels. Those of the
// window's first columns are loaded a chunk early, each column into the registers of the one that it replaces.
#include "compiler/lower/parts.h"

typedef struct {
    const Step *step;
    const Stage *stage;
    int value, source, memory;
    const int *shape;
    int window[2], pitch;
    int chunks, across;  // of the input's channels; sums across a subgroup's channels
    int part, corner[2]; // this subgroup's share, with its first pixel counted from the region's
    int rounds, planes;  // in which the threads load the window, and the elements that a pixel has in a chunk
    int *fetched;        // variables [round][plane]
    int *sums;           // variables [row][across]
    int column, early;   // weight matrices: in a column of the window, and that are loaded a chunk early
    int *weights;        // variables [early]
} Staging;

// A part's weights are [chunk][tap x][tap y][across] matrices, then a matrix of the bias for each across.
static int pack_weights(Lowering *lower, const Staging *staging) {
    const Conv *conv = &staging->stage->conv;
    int m = staging->shape[0], n = staging->shape[1], k = staging->shape[2], first = weights_align(lower);
    int stage = lower_value(lower, staging->value)->stage, taps = conv->size[0] * conv->size[1];
    for (int part = 0; part < staging->step->parts; part++) {
        int first_output = part * staging->across * n;
        for (int i = 0; i < staging->chunks * taps; i++) {
            int x = i % taps / conv->size[1] * conv->dilation[0], y = i % conv->size[1] * conv->dilation[1];
            for (int entry = 0; entry < staging->across * n * k; entry += 2) {
                int output = first_output + entry / k, input = i / taps * k + entry % k;
                weights_add_halves(lower, weight_at(lower->graph, stage, output, input, x, y),
                                   weight_at(lower->graph, stage, output, input + 1, x, y));
            }
        }
        for (int entry = 0; entry < staging->across * m * n; entry += 2) {
            int output = first_output + entry / (m * n) * n + entry % n, channels = staging->stage->channels;
            weights_add_halves(lower, output < channels ? conv->bias[output] : 0,
                               output + 1 < channels ? conv->bias[output + 1] : 0);
        }
    }
    return emit_affine(lower->emitter, staging->part, (weights_align(lower) - first) / staging->step->parts, first);
}

// The source pixel that this thread loads in a round. Past the window's end it is harmless.
static Point window_pixel(Lowering *lower, const Staging *staging, int round) {
    Emitter *emitter = lower->emitter;
    const Conv *conv = &staging->stage->conv;
    int parts[2];
    emit_split(emitter, emit_affine(emitter, lower->thread, 1, round * lower->fusion->threads), staging->window[0],
               parts);
    Point point = {.block = NO_VALUE};
    for (int axis = 0; axis < 2; axis++) {
        int first = emit_affine(emitter, lower->origin[axis], lower_value(lower, staging->value)->scale[axis],
                                staging->step->region[axis].low);
        point.at[axis] =
            emit_add(emitter, emit_affine(emitter, first, conv->stride[axis], -conv->pad_before[axis]), parts[axis]);
    }
    return point;
}

// Opens an if unless every thread has a pixel in this round.
static bool begin_round(Lowering *lower, const Staging *staging, int round) {
    int left = staging->window[0] * staging->window[1] - round * lower->fusion->threads;
    if (left < lower->fusion->threads)
        emit_if(lower->emitter, emit_binary(lower->emitter, OP_ILT, lower->thread, emit_int(lower->emitter, left)));
    return left < lower->fusion->threads;
}

// Loads chunk `first` or, with a `block`, the one that is that many blocks of channels further on.
static void fetch_chunk(Lowering *lower, const Staging *staging, int first, int block) {
    Emitter *emitter = lower->emitter;
    for (int round = 0; round < staging->rounds; round++) {
        bool guarded = begin_round(lower, staging, round);
        Point point = window_pixel(lower, staging, round);
        point.block = block;
        for (int plane = 0; plane < staging->planes; plane++) {
            int words[4];
            packing_encode(lower, staging->source, (Packing){true, 4, 8}, first * staging->planes + plane, point,
                           NO_VALUE, words);
            emit_set(emitter, staging->fetched[round * staging->planes + plane], emit_construct(emitter, words, 4));
        }
        if (guarded)
            emit_end(emitter);
    }
}

// Chunks that are one run of a value in memory share their code. Others, as at a concat's seams, each have their own.
static void fetch_any_chunk(Lowering *lower, const Staging *staging, int chunk) {
    Emitter *emitter = lower->emitter;
    for (int first = 0, count; first < staging->chunks; first += count) {
        count = max_int(evaluate_run(lower, staging->source, first * staging->shape[2]) / staging->shape[2], 1);
        if (first + count == 1) // fetched before the loop
            continue;
        int index = emit_affine(emitter, chunk, 1, -first);
        emit_if(emitter, emit_within(emitter, index, emit_int(emitter, count)));
        fetch_chunk(lower, staging, first, count > 1 ? emit_affine(emitter, index, staging->planes, 0) : NO_VALUE);
        emit_end(emitter);
    }
}

// The zero padding is applied here rather than as the chunk is fetched, so that nothing waits for those loads.
static void store_chunk(Lowering *lower, const Staging *staging, int buffer) {
    Emitter *emitter = lower->emitter;
    const Value *source = lower_value(lower, staging->source);
    bool masks = !(source->role == ROLE_EXTERNAL && device_gives_zero(lower, staging->source));
    for (int round = 0; round < staging->rounds; round++) {
        bool guarded = begin_round(lower, staging, round);
        int inside = frame_inside(lower, source->stage, window_pixel(lower, staging, round), true);
        int pixel =
            emit_affine(emitter, lower->thread, staging->pitch, round * lower->fusion->threads * staging->pitch);
        for (int plane = 0; plane < staging->planes; plane++) {
            int words = emit_get(emitter, staging->fetched[round * staging->planes + plane]);
            emit_effect(emitter, CODE_STORE, staging->memory,
                        OPERANDS(emit_add(emitter, buffer, emit_affine(emitter, pixel, 1, plane)),
                                 masks ? emit_mask(emitter, inside, words) : words));
        }
        if (guarded)
            emit_end(emitter);
    }
}

// `weights` is the element where a chunk's start.
static int load_weight(Lowering *lower, const Staging *staging, int weights, int index) {
    int element = emit_affine(lower->emitter, weights, 1, index * staging->shape[1] * staging->shape[2] / 8);
    return matrix_load(lower, TYPE_MATRIX(SCALAR_HALF, MATRIX_B), weights_memory(lower), element, staging->planes);
}

// Each input row is loaded once for all the column's taps.
static void multiply_column(Lowering *lower, const Staging *staging, int start, const int *weights, int *sums) {
    Emitter *emitter = lower->emitter;
    const Conv *conv = &staging->stage->conv;
    int rows = staging->step->tile_rows;
    for (int line = 0; line < (rows - 1) * conv->stride[1] + conv_span(conv, 1); line++) {
        for (int i = 0; i < staging->column; i++) {
            int from_top = line - i / staging->across * conv->dilation[1], row = from_top / conv->stride[1];
            if (from_top < 0 || from_top % conv->stride[1] || row >= rows)
                continue;
            int element = emit_affine(emitter, start, 1, line * staging->window[0] * staging->pitch);
            int input = matrix_load(lower, TYPE_MATRIX(SCALAR_HALF, MATRIX_A), staging->memory, element,
                                    conv->stride[0] * staging->pitch);
            int *sum = &sums[row * staging->across + i % staging->across];
            *sum = emit(emitter, CODE_MATRIX_MULADD, value_type(emitter, *sum), 0, OPERANDS(input, weights[i], *sum));
        }
    }
}

static void multiply_chunk(Lowering *lower, const Staging *staging, int buffer, int weights, int next_weights) {
    Emitter *emitter = lower->emitter;
    const Conv *conv = &staging->stage->conv;
    int count = staging->step->tile_rows * staging->across, *sums = NEW(lower->context, int, count);
    int *column = NEW(lower->context, int, staging->column);
    int start = emit_add_scaled(emitter, buffer, staging->corner[0], conv->stride[0] * staging->pitch);
    start = emit_add_scaled(emitter, start, staging->corner[1], conv->stride[1] * staging->window[0] * staging->pitch);
    for (int i = 0; i < count; i++)
        sums[i] = emit_get(emitter, staging->sums[i]);
    for (int x = 0; x < conv->size[0]; x++) {
        int first = x * staging->column;
        for (int i = 0; i < staging->column; i++)
            column[i] = first < staging->early ? emit_get(emitter, staging->weights[first + i])
                                               : load_weight(lower, staging, weights, first + i);
        multiply_column(lower, staging, emit_affine(emitter, start, 1, x * conv->dilation[0] * staging->pitch), column,
                        sums);
        for (int i = first; i < min_int(first + staging->column, staging->early); i++)
            emit_set(emitter, staging->weights[i], load_weight(lower, staging, next_weights, i));
    }
    for (int i = 0; i < count; i++)
        emit_set(emitter, staging->sums[i], sums[i]);
}

static void store_sums(Lowering *lower, const Staging *staging) {
    Emitter *emitter = lower->emitter;
    const Interval *region = staging->step->region;
    int column = home_column(lower, staging->value, emit_affine(emitter, staging->corner[0], 1, region[0].low));
    column = emit_add_scaled(emitter, column, staging->part, staging->across * staging->shape[1] / 8);
    int pitch = emit_int(emitter, lower_value(lower, staging->value)->group_pitch);
    for (int i = 0; i < staging->step->tile_rows * staging->across; i++) {
        int row = home_row(lower, staging->value,
                           emit_affine(emitter, staging->corner[1], 1, region[1].low + i / staging->across));
        int element =
            emit_affine(emitter, emit_add(emitter, row, column), 1, i % staging->across * staging->shape[1] / 8);
        int sum = emit_convert(emitter, emit_get(emitter, staging->sums[i]), SCALAR_HALF);
        emit_effect(emitter, CODE_MATRIX_STORE, staging->memory, OPERANDS(element, pitch, sum));
    }
}

static Staging begin_staging(Lowering *lower) {
    const Fusion *fusion = lower->fusion;
    Emitter *emitter = lower->emitter;
    const Step *step = &fusion->steps.items[lower->step];
    const Value *value = lower_value(lower, step->anchor);
    Staging staging = {step,
                       lower_stage(lower, step->anchor),
                       step->anchor,
                       value->links.items[0].value,
                       lower->arrays[value->array],
                       fusion_profile(fusion)->matrix,
                       {staged_window(fusion, step, 0), staged_window(fusion, step, 1)},
                       staged_pitch(fusion)};
    staging.chunks = ceil_divide(lower_stage(lower, staging.source)->channels, staging.shape[2]);
    staging.across = 8 * value->packing.planes / staging.shape[1] / step->parts;
    int share[2], tile[2];
    emit_split(emitter, emit_builtin(emitter, BUILTIN_SUBGROUP), step->parts, share);
    emit_split(emitter, share[1], interval_length(step->region[0]) / staging.shape[0], tile);
    staging.part = share[0];
    staging.corner[0] = emit_affine(emitter, tile[0], staging.shape[0], 0);
    staging.corner[1] = emit_affine(emitter, tile[1], step->tile_rows, 0);
    staging.rounds = staged_rounds(fusion, step);
    staging.planes = staging.shape[2] / 8;
    staging.fetched = NEW(lower->context, int, staging.rounds *staging.planes);
    emitter->label = lower->labels[staging.source];
    for (int i = 0; i < staging.rounds * staging.planes; i++)
        staging.fetched[i] = emit_carried(emitter, TYPE_OF(SCALAR_WORD, 4));
    staging.sums = NEW(lower->context, int, step->tile_rows *staging.across);
    staging.column = staging.stage->conv.size[1] * staging.across;
    staging.early = fusion_matrix_share(fusion, step).early;
    staging.weights = NEW(lower->context, int, staging.early);
    emitter->label = lower->labels[staging.value];
    return staging;
}

void staged_step(Lowering *lower) {
    Emitter *emitter = lower->emitter;
    Staging staging = begin_staging(lower);
    const int *shape = staging.shape;
    int weights = pack_weights(lower, &staging),
        chunk_weights = staging.stage->conv.size[0] * staging.column * shape[1] * shape[2] / 8;
    fetch_chunk(lower, &staging, 0, NO_VALUE);
    for (int i = 0; i < staging.early; i++)
        staging.weights[i] = emit_variable(emitter, load_weight(lower, &staging, weights, i));
    for (int i = 0; i < staging.step->tile_rows * staging.across; i++) {
        int element = emit_affine(emitter, weights, 1,
                                  staging.chunks * chunk_weights + i % staging.across * shape[0] * shape[1] / 8);
        int bias =
            matrix_load(lower, TYPE_MATRIX(SCALAR_HALF, MATRIX_SUM), weights_memory(lower), element, shape[1] / 8);
        staging.sums[i] =
            emit_variable(emitter, emit_convert(emitter, bias, staging.stage->half_maths ? SCALAR_HALF : SCALAR_FLOAT));
    }
    int chunk = emit_repeat(emitter, emit_int(emitter, staging.chunks), false);
    int buffer =
        emit_affine(emitter, emit_modulo(emitter, chunk, 2), staging.window[0] * staging.window[1] * staging.pitch, 0);
    store_chunk(lower, &staging, buffer);
    emit_effect(emitter, CODE_BARRIER, 0, NO_OPERANDS);
    int next = emit_affine(emitter, chunk, 1, 1);
    fetch_any_chunk(lower, &staging, next);
    next = emit_binary(emitter, OP_IMIN, next, emit_int(emitter, staging.chunks - 1));
    int own_weights = emit_add_scaled(emitter, weights, chunk, chunk_weights);
    multiply_chunk(lower, &staging, buffer, own_weights, emit_add_scaled(emitter, weights, next, chunk_weights));
    emit_end(emitter);
    emit_effect(emitter, CODE_BARRIER, 0, NO_OPERANDS); // the results take the input's place
    store_sums(lower, &staging);
}
