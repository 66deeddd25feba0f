// Builds a Kernel. Equal values are made once, constants fold, and integers are kept as canonical linear sums, so that
// a tile's origin cancels out of a shared-memory index and the phase of an aligned pixel is known when compiling.
#ifndef KILN_IR_EMIT_H
#define KILN_IR_EMIT_H

#include "ir/kernel.h"
#include "ir/table.h"

enum { MAX_KERNEL_INSTRUCTIONS = 1 << 20 };

typedef struct {
    Kernel *kernel;
    const char *label; // given to new instructions
    int block;
    int epoch; // counts effects: reads of variables and shared memory are equal only within one
    Table known;
    LIST(bool) closed;                // for each instruction
    LIST(const struct Linear *) sums; // for each instruction; NULL unless it is a sum of other integers
} Emitter;

Emitter emitter_create(Kernel *kernel);
int emit_memory(Emitter *emitter, Memory memory);
// Without folding. An operation without an effect is shared with an equal one in scope.
int emit(Emitter *emitter, Code code, Type type, int index, const int operands[4]);
#define OPERANDS(...) OPERANDS_PADDED(__VA_ARGS__, NO_VALUE, NO_VALUE, NO_VALUE, NO_VALUE)
#define OPERANDS_PADDED(a, b, c, d, ...) ((const int[4]){a, b, c, d})
#define NO_OPERANDS OPERANDS(NO_VALUE)

static inline Type value_type(const Emitter *emitter, int value) {
    return kernel_operation(emitter->kernel, value)->type;
}

// Whether the value can be used at this point: its block is still open.
bool value_in_scope(const Emitter *emitter, int value);
bool value_is_constant(const Emitter *emitter, int value, int *integer);

int emit_constant(Emitter *emitter, Type type, Scalar first, Scalar second);
int emit_zero(Emitter *emitter, Type type);
int emit_int(Emitter *emitter, int value);
int emit_float(Emitter *emitter, float value);
// A half or a float, in every lane.
int emit_number(Emitter *emitter, Type type, float value);
int emit_builtin(Emitter *emitter, Builtin builtin);
int emit_uniform(Emitter *emitter, Uniform uniform);

int emit_unary(Emitter *emitter, Op op, int a);
int emit_binary(Emitter *emitter, Op op, int a, int b);
int emit_ternary(Emitter *emitter, Op op, int a, int b, int c);
int emit_convert(Emitter *emitter, int value, ScalarType scalar);
int emit_construct(Emitter *emitter, const int *lanes, int count);
int emit_pair(Emitter *emitter, int first, int second);
int emit_extract(Emitter *emitter, int vector, int lane);
int emit_pack(Emitter *emitter, int value);
int emit_unpack(Emitter *emitter, int word, Type type);
// `value` where the condition holds, else zero.
int emit_mask(Emitter *emitter, int condition, int value);

// A value as it would be if some that it is made from were others. `replaced` maps those, and gains all that is made on
// the way. The value may be out of scope, but must not depend on a variable or on a loop that has ended.
int emit_again(Emitter *emitter, int value, Table *replaced);

// Integers. Lower-case constants are known when compiling; division rounds down, and assumes that its dividend has
// not wrapped.
int emit_add(Emitter *emitter, int a, int b);
int emit_subtract(Emitter *emitter, int a, int b);
// scale * value + offset
int emit_affine(Emitter *emitter, int value, int scale, int offset);
// a + scale * b
int emit_add_scaled(Emitter *emitter, int a, int b, int scale);
// An operation whose result stays one term of the sums that it is part of, rather than being spread among them.
int emit_as_term(Emitter *emitter, Op op, int a, int b);
int emit_divide(Emitter *emitter, int value, int divisor);
int emit_modulo(Emitter *emitter, int value, int divisor);
// Splits an index that is not negative into index mod width and index / width.
void emit_split(Emitter *emitter, int index, int width, int parts[2]);
// 0 <= value < end
int emit_within(Emitter *emitter, int value, int end);
// To the range from 0 to end - 1; 0 if that is empty.
int emit_clamp(Emitter *emitter, int value, int end);

// A variable of this block.
int emit_variable(Emitter *emitter, int first_value);
// A variable of the whole kernel, which starts as zero: for values that pass from one turn of a loop to the next.
int emit_carried(Emitter *emitter, Type type);
int emit_get(Emitter *emitter, int variable);
void emit_set(Emitter *emitter, int variable, int value);

// `guard` may be NO_VALUE.
int emit_load(Emitter *emitter, int memory, int element, int guard);
void emit_effect(Emitter *emitter, Code code, int index, const int operands[4]);
void emit_comment(Emitter *emitter, const char *text);

// Returns the counter. Close with emit_end(), like an if.
int emit_loop(Emitter *emitter, int first, int end, int step, bool unroll);
// The same, from 0 to count - 1.
int emit_repeat(Emitter *emitter, int count, bool unroll);
void emit_if(Emitter *emitter, int condition);
void emit_end(Emitter *emitter);

#endif
