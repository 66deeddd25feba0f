#include "ir/emit.h"

#include "ir/emit_integer.h"

Emitter emitter_create(Kernel *kernel) {
    return (Emitter){.kernel = kernel, .label = "t", .block = NO_VALUE, .known = {kernel->context}};
}

int emit_memory(Emitter *emitter, Memory memory) {
    APPEND(emitter->kernel->context, emitter->kernel->memories, memory);
    return emitter->kernel->memories.count - 1;
}

static const Operation *operation_of(const Emitter *emitter, int value) {
    return kernel_operation(emitter->kernel, value);
}

bool value_in_scope(const Emitter *emitter, int value) {
    int block = emitter->kernel->instructions.items[value].block;
    return block == NO_VALUE || !emitter->closed.items[block];
}

bool value_is_constant(const Emitter *emitter, int value, int *integer) {
    *integer = operation_of(emitter, value)->constant[0].i;
    return operation_of(emitter, value)->code == CODE_CONSTANT;
}

static int append(Emitter *emitter, Operation operation, int block) {
    Kernel *kernel = emitter->kernel;
    if (kernel->instructions.count == MAX_KERNEL_INSTRUCTIONS)
        fail(kernel->context, NOWHERE, "kernel '%s' unrolls to more than %d instructions", kernel->name,
             MAX_KERNEL_INSTRUCTIONS);
    APPEND(kernel->context, kernel->instructions, (Instruction){operation, block, emitter->label, false});
    APPEND(kernel->context, emitter->closed, false);
    APPEND(kernel->context, emitter->sums, NULL);
    emitter->epoch += code_has_effect(operation.code);
    return kernel->instructions.count - 1;
}

static bool reads_what_changes(const Emitter *emitter, const Operation *operation) {
    bool loads = operation->code == CODE_LOAD || operation->code == CODE_MATRIX_LOAD;
    return operation->code == CODE_GET ||
           (loads && emitter->kernel->memories.items[operation->index].kind == MEMORY_SHARED);
}

static int intern(Emitter *emitter, Operation operation) {
    struct {
        Operation operation;
        int epoch;
    } key = {operation, reads_what_changes(emitter, &operation) ? emitter->epoch : 0};
    int value = table_get(&emitter->known, &key, sizeof key);
    if (value >= 0 && value_in_scope(emitter, value))
        return value;
    // What has no operands is the same everywhere, so it belongs to no block.
    value = append(emitter, operation, operation.code <= CODE_UNIFORM ? NO_VALUE : emitter->block);
    table_set(&emitter->known, &key, sizeof key, value);
    return value;
}

int emit(Emitter *emitter, Code code, Type type, int index, const int operands[4]) {
    Operation operation = {code, type, index, {operands[0], operands[1], operands[2], operands[3]}};
    if (code == CODE_VARIABLE)
        return append(emitter, operation, operands[0] == NO_VALUE ? NO_VALUE : emitter->block);
    return code_has_effect(code) ? append(emitter, operation, emitter->block) : intern(emitter, operation);
}

int emit_constant(Emitter *emitter, Type type, Scalar first, Scalar second) {
    if (type.scalar == SCALAR_HALF) {
        first.f = half_to_float(half_from_float(first.f));
        second.f = half_to_float(half_from_float(second.f));
    }
    return intern(emitter, (Operation){CODE_CONSTANT,
                                       type,
                                       0,
                                       {NO_VALUE, NO_VALUE, NO_VALUE, NO_VALUE},
                                       {first, type.lanes == 2 ? second : first}});
}

int emit_zero(Emitter *emitter, Type type) {
    return emit_constant(emitter, type, (Scalar){0}, (Scalar){0});
}

int emit_int(Emitter *emitter, int value) {
    return emit_constant(emitter, TYPE_OF(SCALAR_INT, 1), (Scalar){.i = value}, (Scalar){0});
}

int emit_number(Emitter *emitter, Type type, float value) {
    return emit_constant(emitter, type, (Scalar){.f = value}, (Scalar){.f = value});
}

int emit_float(Emitter *emitter, float value) {
    return emit_number(emitter, TYPE_OF(SCALAR_FLOAT, 1), value);
}

int emit_builtin(Emitter *emitter, Builtin builtin) {
    return emit(emitter, CODE_BUILTIN, TYPE_OF(SCALAR_INT, 1), (int)builtin, NO_OPERANDS);
}

int emit_uniform(Emitter *emitter, Uniform uniform) {
    Kernel *kernel = emitter->kernel;
    int index = 0;
    while (index < kernel->uniforms.count && kernel->uniforms.items[index].word != uniform.word)
        index++;
    if (index == kernel->uniforms.count)
        APPEND(kernel->context, kernel->uniforms, uniform);
    return emit(emitter, CODE_UNIFORM, TYPE_OF(uniform.type, 1), index, NO_OPERANDS);
}

// The constant in all of a value's lanes, or NULL.
static const Scalar *uniform_constant(const Emitter *emitter, int value) {
    const Operation *operation = operation_of(emitter, value);
    bool same = operation->code == CODE_CONSTANT && operation->constant[0].i == operation->constant[1].i;
    return same ? operation->constant : NULL;
}

int emit_ternary(Emitter *emitter, Op op, int a, int b, int c) {
    const OpInfo *info = op_info(op);
    int operands[4] = {a, b, c, NO_VALUE}, constant_count = 0;
    Type type = info->flags & OP_HALF ? value_type(emitter, operands[info->arity - 1]) : TYPE_OF(info->result, 1);
    const Scalar *constants[3] = {0};
    Scalar values[3] = {{0}};
    for (int i = 0; i < info->arity; i++) {
        constants[i] = uniform_constant(emitter, operands[i]);
        if (constants[i]) {
            values[i] = *constants[i];
            constant_count++;
        }
    }
    if (constant_count == info->arity) {
        Scalar result = op_evaluate(op, values);
        return emit_constant(emitter, type, result, result);
    }
    int kept = op_identity(op, constants);
    if (kept >= 0)
        return operands[kept];
    if ((op == OP_SELECT || op == OP_ISELECT) && b == c)
        return b;
    if (op == OP_FMA && constants[2] && constants[2]->i == 0)
        return emit_binary(emitter, OP_MUL, a, b);
    int linear = emit_as_linear(emitter, op, a, b);
    return linear != NO_VALUE ? linear : emit(emitter, CODE_OP, type, (int)op, operands);
}

int emit_binary(Emitter *emitter, Op op, int a, int b) {
    return emit_ternary(emitter, op, a, b, NO_VALUE);
}

int emit_unary(Emitter *emitter, Op op, int a) {
    return emit_ternary(emitter, op, a, NO_VALUE, NO_VALUE);
}

int emit_again(Emitter *emitter, int value, Table *replaced) {
    int known = table_get(replaced, &value, sizeof value);
    if (known >= 0)
        return known;
    if (value == NO_VALUE || emitter->kernel->instructions.items[value].block == NO_VALUE)
        return value;
    Operation operation = *operation_of(emitter, value);
    int *operands = operation.operands;
    for (int i = 0; i < 4; i++)
        operands[i] = emit_again(emitter, operands[i], replaced);
    const char *label = emitter->label;
    emitter->label = emitter->kernel->instructions.items[value].label;
    int again = emitter->sums.items[value] ? emit_binary(emitter, (Op)operation.index, operands[0], operands[1])
                                           : intern(emitter, operation);
    emitter->label = label;
    table_set(replaced, &value, sizeof value, again);
    return again;
}

int emit_convert(Emitter *emitter, int value, ScalarType scalar) {
    const Operation from = *operation_of(emitter, value);
    Type type = {scalar, from.type.lanes, from.type.matrix};
    if (from.type.scalar == scalar)
        return value;
    if (from.code == CODE_CONSTANT)
        return emit_constant(emitter, type, from.constant[0], from.constant[1]);
    if (from.code == CODE_CONVERT && scalar == SCALAR_HALF)
        return from.operands[0];
    return emit(emitter, CODE_CONVERT, type, 0, OPERANDS(value));
}

// The vector that these lanes were all taken from, in order, or NO_VALUE.
static int whole_vector(const Emitter *emitter, const int *lanes, int count) {
    int vector = operation_of(emitter, lanes[0])->operands[0];
    for (int i = 0; i < count; i++) {
        const Operation *lane = operation_of(emitter, lanes[i]);
        if (lane->code != CODE_EXTRACT || lane->index != i || lane->operands[0] != vector)
            return NO_VALUE;
    }
    return value_type(emitter, vector).lanes == count ? vector : NO_VALUE;
}

static bool is_select(const Operation *operation) {
    return operation->code == CODE_OP && operation->index == OP_SELECT;
}

int emit_construct(Emitter *emitter, const int *lanes, int count) {
    if (count == 1)
        return lanes[0];
    int vector = whole_vector(emitter, lanes, count);
    if (vector != NO_VALUE)
        return vector;
    const Operation first = *operation_of(emitter, lanes[0]), second = *operation_of(emitter, lanes[1]);
    Type type = TYPE_OF(first.type.scalar, count);
    if (count == 2 && first.code == CODE_CONSTANT && second.code == CODE_CONSTANT)
        return emit_constant(emitter, type, first.constant[0], second.constant[0]);
    // A pair of halves is one register: select it whole.
    if (count == 2 && type.scalar == SCALAR_HALF && is_select(&first) && is_select(&second) &&
        first.operands[0] == second.operands[0]) {
        int chosen = emit_pair(emitter, first.operands[1], second.operands[1]);
        int other = emit_pair(emitter, first.operands[2], second.operands[2]);
        return emit_ternary(emitter, OP_SELECT, first.operands[0], chosen, other);
    }
    int operands[4] = {NO_VALUE, NO_VALUE, NO_VALUE, NO_VALUE};
    memcpy(operands, lanes, (size_t)count * sizeof *lanes);
    return emit(emitter, CODE_CONSTRUCT, type, 0, operands);
}

int emit_pair(Emitter *emitter, int first, int second) {
    return emit_construct(emitter, (const int[]){first, second}, 2);
}

int emit_extract(Emitter *emitter, int vector, int lane) {
    const Operation from = *operation_of(emitter, vector);
    Type type = TYPE_OF(from.type.scalar, 1);
    if (from.type.lanes == 1)
        return vector;
    if (from.code == CODE_CONSTRUCT)
        return from.operands[lane];
    if (from.code == CODE_CONSTANT)
        return emit_constant(emitter, type, from.constant[lane == 1], (Scalar){0});
    return emit(emitter, CODE_EXTRACT, type, lane, OPERANDS(vector));
}

int emit_pack(Emitter *emitter, int value) {
    const Operation *from = operation_of(emitter, value);
    if (from->code == CODE_UNPACK)
        return from->operands[0];
    if (from->code == CODE_CONSTANT && from->constant[0].i == 0 && from->constant[1].i == 0)
        return emit_zero(emitter, TYPE_OF(SCALAR_WORD, 1));
    return emit(emitter, CODE_PACK, TYPE_OF(SCALAR_WORD, 1), 0, OPERANDS(value));
}

int emit_unpack(Emitter *emitter, int word, Type type) {
    const Operation *from = operation_of(emitter, word);
    if (from->code == CODE_PACK && type_equal(value_type(emitter, from->operands[0]), type))
        return from->operands[0];
    return emit(emitter, CODE_UNPACK, type, 0, OPERANDS(word));
}

int emit_mask(Emitter *emitter, int condition, int value) {
    return emit_ternary(emitter, OP_SELECT, condition, value, emit_zero(emitter, value_type(emitter, value)));
}

int emit_variable(Emitter *emitter, int first_value) {
    return emit(emitter, CODE_VARIABLE, value_type(emitter, first_value), 0, OPERANDS(first_value));
}

int emit_carried(Emitter *emitter, Type type) {
    return emit(emitter, CODE_VARIABLE, type, 0, NO_OPERANDS);
}

int emit_get(Emitter *emitter, int variable) {
    return emit(emitter, CODE_GET, value_type(emitter, variable), 0, OPERANDS(variable));
}

void emit_set(Emitter *emitter, int variable, int value) {
    emit_effect(emitter, CODE_SET, 0, OPERANDS(variable, value));
}

int emit_load(Emitter *emitter, int memory, int element, int guard) {
    Type type = TYPE_OF(SCALAR_WORD, emitter->kernel->memories.items[memory].lanes);
    return emit(emitter, CODE_LOAD, type, memory, OPERANDS(element, guard));
}

void emit_effect(Emitter *emitter, Code code, int index, const int operands[4]) {
    emit(emitter, code, TYPE_OF(SCALAR_NONE, 0), index, operands);
}

void emit_comment(Emitter *emitter, const char *text) {
    emit_effect(emitter, CODE_COMMENT, 0, NO_OPERANDS);
    emitter->kernel->instructions.items[emitter->kernel->instructions.count - 1].label = text;
}

int emit_loop(Emitter *emitter, int first, int end, int step, bool unroll) {
    emitter->block = emit(emitter, CODE_LOOP, TYPE_OF(SCALAR_INT, 1), unroll, OPERANDS(first, end, step));
    return emitter->block;
}

int emit_repeat(Emitter *emitter, int count, bool unroll) {
    int one = emit_int(emitter, 1);
    return emit_loop(emitter, emit_int(emitter, 0), count, one, unroll);
}

void emit_if(Emitter *emitter, int condition) {
    emitter->block = emit(emitter, CODE_IF, TYPE_OF(SCALAR_NONE, 0), 0, OPERANDS(condition));
}

void emit_end(Emitter *emitter) {
    emit_effect(emitter, CODE_END, 0, NO_OPERANDS);
    emitter->closed.items[emitter->block] = true;
    emitter->block = emitter->kernel->instructions.items[emitter->block].block;
}
