// What each code of the Kernel IR does. A half is held as a float, and rounded by whatever makes it.
#include "tests/simulator/group.h"

enum { MAX_THREADS = 1024, HALVES_IN_ELEMENT = 8 };

// The threads that run a block, in order.
typedef struct {
    int count;
    short threads[MAX_THREADS];
} Active;

void group_fail(const Group *group, const char *fault) {
    const Kernel *kernel = group->kernel;
    const char *label = kernel->instructions.items[group->at].label;
    fail(kernel->context, NOWHERE, "kernel %s, group (%d, %d), %%%d in '%s': %s", kernel->name, group->position[0],
         group->position[1], group->at, label ? label : "", fault);
}

static Scalar *held(const Group *group, int value, int thread) {
    return group->registers[value].data + thread * group->registers[value].stride;
}

static Scalar *operand(const Group *group, int position, int thread) {
    return held(group, kernel_operation(group->kernel, group->at)->operands[position], thread);
}

static inline void round_if_half(Type type, Scalar *values, int count) {
    for (int i = 0; type.scalar == SCALAR_HALF && i < count; i++)
        values[i].f = half_to_float(half_from_float(values[i].f));
}

static Scalar pack_halves(const Scalar pair[2]) {
    return (Scalar){.i = (int32_t)(half_from_float(pair[0].f) | (uint32_t)half_from_float(pair[1].f) << 16)};
}

static float unpack_half(Scalar word, int which) {
    return half_to_float((uint16_t)((uint32_t)word.i >> 16 * which));
}

// Matrices.

static int matrix_rows(const Group *group, Type type) {
    return group->kernel->profile->matrix[type.matrix == MATRIX_B ? 2 : 0];
}

static int matrix_columns(const Group *group, Type type) {
    return group->kernel->profile->matrix[type.matrix == MATRIX_A ? 2 : 1];
}

static void load_matrix(Group *group, Type type, int leader) {
    int rows = matrix_rows(group, type), columns = matrix_columns(group, type);
    int64_t start = operand(group, 0, leader)->i, pitch = operand(group, 1, leader)->i;
    bool by_columns = type.matrix == MATRIX_B;
    Scalar *matrix = held(group, group->at, leader);
    for (int line = 0; line < (by_columns ? columns : rows); line++) {
        for (int along = 0; along < (by_columns ? rows : columns); along += HALVES_IN_ELEMENT) {
            const Scalar *words = memory_load(group, start + line * pitch + along / HALVES_IN_ELEMENT,
                                              leader / group->subgroup_size, SEVERAL);
            for (int i = 0; i < HALVES_IN_ELEMENT; i++)
                matrix[by_columns ? (along + i) * columns + line : line * columns + along + i].f =
                    unpack_half(words[i / 2], i % 2);
        }
    }
}

static void store_matrix(Group *group, int leader) {
    const int *shape = group->kernel->profile->matrix;
    int64_t start = operand(group, 0, leader)->i, pitch = operand(group, 1, leader)->i;
    for (int entry = 0; entry < shape[0] * shape[1]; entry += HALVES_IN_ELEMENT) {
        Scalar words[4];
        for (int i = 0; i < 4; i++)
            words[i] = pack_halves(operand(group, 2, leader) + entry + 2 * i);
        memory_store(group, start + entry / shape[1] * pitch + entry % shape[1] / HALVES_IN_ELEMENT,
                     leader / group->subgroup_size, SEVERAL, words);
    }
}

// A half sum is rounded once. Eight columns go at a time, so that the C compiler can use vectors.
static void multiply_matrices(const Group *group, Type type, int leader) {
    const int *shape = group->kernel->profile->matrix;
    const Scalar *a = operand(group, 0, leader), *b = operand(group, 1, leader), *c = operand(group, 2, leader);
    Scalar *result = held(group, group->at, leader);
    for (int entry = 0; entry < shape[0] * shape[1]; entry += 8) {
        const Scalar *row = a + entry / shape[1] * shape[2], *column = b + entry % shape[1];
        float sums[8];
        memcpy(sums, c + entry, sizeof sums);
        for (int k = 0; k < shape[2]; k++)
            for (int i = 0; i < 8; i++)
                sums[i] += row[k].f * column[k * shape[1] + i].f;
        memcpy(result + entry, sums, sizeof sums);
    }
    round_if_half(type, result, shape[0] * shape[1]);
}

// One instruction.

// A loop for each row, since most of the time is spent here. An absent operand reads the first.
static void run_op(const Group *group, const Operation *operation, const Active *active) {
    Register from[3], to = group->registers[group->at];
    for (int k = 0; k < 3; k++)
        from[k] = group->registers[operation->operands[operation->operands[k] == NO_VALUE ? 0 : k]];
#define OPERAND(k, T) from[k].data[thread * from[k].stride + (from[k].lanes > 1 ? lane : 0)].SCALAR_MEMBER_##T
#define ROW(id, name, R, A, B, C, flags, expression, spelling) \
    case OP_##id: \
        for (int lane = 0; lane < to.lanes; lane++) { \
            for (int i = 0; i < active->count; i++) { \
                int thread = active->threads[i]; \
                SCALAR_C_TYPE_##A a = OPERAND(0, A); \
                SCALAR_C_TYPE_##B b = OPERAND(1, B); \
                SCALAR_C_TYPE_##C c = OPERAND(2, C); \
                (void)b, (void)c; \
                to.data[thread * to.stride + lane].SCALAR_MEMBER_##R = (expression); \
            } \
        } \
        break;
    switch (operation->index) {
        SCALAR_OPS(ROW)
    default:
        break;
    }
#undef ROW
#undef OPERAND
    for (int i = 0; operation->type.scalar == SCALAR_HALF && i < active->count; i++)
        round_if_half(operation->type, to.data + active->threads[i] * to.stride, to.lanes);
}

static int index_below(const Group *group, int position, int thread, int end) {
    int index = operand(group, position, thread)->i;
    if (index < 0 || index >= end)
        group_fail(group, "a lane or an entry does not exist");
    return index;
}

static void run_thread(Group *group, const Operation *operation, int thread) {
    const int *operands = operation->operands;
    int lanes = group->registers[group->at].lanes, size = group->subgroup_size;
    int subgroup = thread / size, leader = subgroup * size;
    int first_lanes = operands[0] == NO_VALUE ? 0 : group->registers[operands[0]].lanes;
    Scalar *result = held(group, group->at, thread), *first = first_lanes ? operand(group, 0, thread) : result;
    size_t bytes = (size_t)lanes * sizeof *result;
    switch (operation->code) {
    case CODE_CONVERT:
    case CODE_VARIABLE:
    case CODE_GET:
        memmove(result, first, bytes);
        round_if_half(operation->type, result, operation->code == CODE_CONVERT ? lanes : 0);
        break;
    case CODE_CONSTRUCT:
        for (int lane = 0; lane < lanes; lane++)
            result[lane] = *operand(group, lane, thread);
        break;
    case CODE_EXTRACT:
        *result = first[operation->index];
        break;
    case CODE_PACK:
        *result = first_lanes == 1 ? *first : pack_halves(first);
        break;
    case CODE_UNPACK:
        for (int lane = 0; lane < lanes; lane++)
            result[lane] = lanes == 1 ? *first : (Scalar){unpack_half(*first, lane)};
        break;
    case CODE_LOAD:
        if (operands[1] == NO_VALUE || operand(group, 1, thread)->i)
            memcpy(result, memory_load(group, first->i, subgroup, thread), bytes);
        else
            memset(result, 0, bytes);
        break;
    case CODE_FETCH:
        memcpy(result, image_fetch(group, first->i, operand(group, 1, thread)->i, operand(group, 2, thread)->i), bytes);
        break;
    case CODE_SAMPLE:
        image_sample(group, first->f, operand(group, 1, thread)->f, (int)operand(group, 2, thread)->f, result);
        break;
    case CODE_SHUFFLE:
        *result = *operand(group, 0, leader + index_below(group, 1, thread, size));
        break;
    case CODE_MATRIX_LOAD:
        if (thread == leader)
            load_matrix(group, operation->type, leader);
        break;
    case CODE_MATRIX_MULADD:
        if (thread == leader)
            multiply_matrices(group, operation->type, leader);
        break;
    case CODE_MATRIX_STORE:
        if (thread == leader)
            store_matrix(group, leader);
        break;
    case CODE_MATRIX_LENGTH:
        result->i = first_lanes;
        break;
    case CODE_MATRIX_ENTRY:
        *result = first[index_below(group, 1, thread, first_lanes)];
        break;
    case CODE_SET:
        memcpy(first, operand(group, 1, thread), (size_t)first_lanes * sizeof *first);
        break;
    case CODE_SET_ENTRY:
        first[index_below(group, 1, thread, first_lanes)] = *operand(group, 2, thread);
        break;
    case CODE_STORE:
        memory_store(group, first->i, subgroup, thread, operand(group, 1, thread));
        break;
    case CODE_IMAGE_STORE:
        image_store(group, first->i, operand(group, 1, thread)->i, operand(group, 2, thread)->i,
                    operand(group, 3, thread));
        break;
    case CODE_BARRIER:
        group->barrier_time = ++group->time;
        break;
    case CODE_SUBGROUP_BARRIER:
        group->subgroup_barrier_times[subgroup] = ++group->time;
        break;
    default:
        group_fail(group, "the simulator does not know this code");
    }
}

// Blocks.

// Such a value is in place before the first instruction runs, wherever it stands.
static bool belongs_to_kernel(const Operation *operation) {
    return operation->code == CODE_CONSTANT || operation->code == CODE_BUILTIN || operation->code == CODE_UNIFORM ||
           (operation->code == CODE_VARIABLE && operation->operands[0] == NO_VALUE);
}

static void run_block(Group *group, int first, int end, const Active *active);

static void run_if(Group *group, int at, const Active *active) {
    Active taken;
    taken.count = 0;
    for (int i = 0; i < active->count; i++)
        if (operand(group, 0, active->threads[i])->i)
            taken.threads[taken.count++] = active->threads[i];
    run_block(group, at + 1, group->ends[at], &taken);
}

static void run_loop(Group *group, int at, const Active *active) {
    const int *bounds = kernel_operation(group->kernel, at)->operands;
    Active going = *active;
    for (bool begun = false; going.count; begun = true) {
        int kept = 0;
        for (int i = 0; i < going.count; i++) {
            short thread = going.threads[i];
            Scalar *counter = held(group, at, thread);
            counter->i = begun ? counter->i + held(group, bounds[2], thread)->i : held(group, bounds[0], thread)->i;
            if (counter->i < held(group, bounds[1], thread)->i)
                going.threads[kept++] = thread;
        }
        going.count = kept;
        run_block(group, at + 1, group->ends[at], &going);
    }
}

static void run_block(Group *group, int first, int end, const Active *active) {
    for (int at = first; at < end && active->count; at++) {
        const Operation *operation = kernel_operation(group->kernel, at);
        if (!group->kernel->instructions.items[at].live || operation->code == CODE_COMMENT ||
            belongs_to_kernel(operation))
            continue;
        group->at = at;
        if (operation->code == CODE_IF || operation->code == CODE_LOOP) {
            (operation->code == CODE_IF ? run_if : run_loop)(group, at, active);
            at = group->ends[at];
        } else if (operation->code == CODE_OP) {
            run_op(group, operation, active);
        } else {
            for (int i = 0; i < active->count; i++)
                run_thread(group, operation, active->threads[i]);
        }
    }
}

static Scalar first_value(const Group *group, const Operation *operation, int thread, int lane) {
    const int builtins[] = {[BUILTIN_THREAD] = thread,
                            [BUILTIN_GROUP_X] = group->position[0],
                            [BUILTIN_GROUP_Y] = group->position[1],
                            [BUILTIN_SUBGROUP] = thread / group->subgroup_size,
                            [BUILTIN_LANE] = thread % group->subgroup_size};
    if (operation->code == CODE_BUILTIN)
        return (Scalar){.i = builtins[operation->index]};
    if (operation->code == CODE_UNIFORM)
        return (Scalar){.i = (int32_t)group->constants[group->kernel->uniforms.items[operation->index].word]};
    Scalar constant = operation->constant[lane == 1 && !operation->type.matrix];
    round_if_half(operation->type, &constant, 1);
    return constant;
}

void group_run(Group *group) {
    const Kernel *kernel = group->kernel;
    for (int at = 0; at < kernel->instructions.count; at++) {
        const Operation *operation = kernel_operation(kernel, at);
        const Register *value = &group->registers[at];
        if (!value->data || !belongs_to_kernel(operation))
            continue;
        int count = value->lanes + (kernel->threads - 1) * value->stride;
        if (operation->code == CODE_VARIABLE)
            memset(value->data, 0, (size_t)count * sizeof *value->data);
        for (int i = 0; operation->code != CODE_VARIABLE && i < count; i++)
            value->data[i] = first_value(group, operation, i / value->lanes, i % value->lanes);
    }
    for (int i = 0; i < kernel->memories.count; i++)
        for (int word = 0; kernel->memories.items[i].kind == MEMORY_SHARED && word < group->memories[i].end; word++)
            group->memories[i].words[word].i = POISON_WORD;
    group->barrier_time = ++group->time;
    Active all = {kernel->threads};
    for (int i = 0; i < all.count; i++)
        all.threads[i] = (short)i;
    run_block(group, 0, kernel->instructions.count, &all);
}

static Register make_register(Context *context, const Group *group, const Operation *operation) {
    Type type = operation->type;
    int lanes =
        type.matrix ? matrix_rows(group, type) * matrix_columns(group, type) / group->subgroup_size : type.lanes;
    bool same = !type.matrix && (operation->code == CODE_CONSTANT || operation->code == CODE_UNIFORM);
    return (Register){NEW(context, Scalar, (same ? 1 : group->kernel->threads) * lanes), lanes, same ? 0 : lanes};
}

Group *group_create(Context *context, const Kernel *kernel) {
    Group *group = NEW(context, Group, 1);
    *group = (Group){.kernel = kernel,
                     .memories = NEW(context, Bound, kernel->memories.count),
                     .registers = NEW(context, Register, kernel->instructions.count),
                     .ends = NEW(context, int, kernel->instructions.count),
                     .subgroup_size = max_int(kernel->profile->subgroup_size, 1),
                     .subgroup_barrier_times = NEW(context, int, kernel->threads)};
    for (int at = 0; at < kernel->instructions.count; at++) {
        const Instruction *instruction = &kernel->instructions.items[at];
        if (instruction->operation.code == CODE_END)
            group->ends[instruction->block] = at;
        if (instruction->live)
            group->registers[at] = make_register(context, group, &instruction->operation);
    }
    for (int i = 0; i < kernel->memories.count; i++) {
        const Memory *memory = &kernel->memories.items[i];
        int words = memory->count * memory->lanes;
        if (memory->kind == MEMORY_SHARED)
            group->memories[i] =
                (Bound){NEW(context, Scalar, words), 0, words, .reads = NEW(context, Touch, memory->count),
                        .writes = NEW(context, Touch, memory->count)};
    }
    return group;
}
