// The scalar operations, one row each. The Graph and the Kernel IR share them; the interpreter, constant folding,
// the verifiers and the shader printer are all derived from the rows.
#ifndef KILN_IR_OPS_H
#define KILN_IR_OPS_H

#include "ir/elementary.h"
#include "ir/numbers.h"

#include <stdbool.h>

// The last two appear only in the Kernel IR. A half may stand in for a float in an OP_HALF row; a word is 32 bits of
// memory.
typedef enum { SCALAR_NONE, SCALAR_FLOAT, SCALAR_INT, SCALAR_BOOL, SCALAR_HALF, SCALAR_WORD } ScalarType;

// A bool is an `i` of 0 or 1.
typedef union {
    float f;
    int32_t i;
} Scalar;

enum {
    OP_HALF = 1,      // loses no more than one rounding in fp16, and applies lane by lane to vectors
    OP_COMMUTES = 2,  // in its first two operands
    OP_THRESHOLD = 4, // jumps as its first operand crosses a value, so rounding errors can flip it
    OP_EXPENSIVE = 8, // about four times the cost of an add
};

// ROW(id, name, result, a, b, c, flags, C expression in a, b and c, shader spelling in $0, $1 and $2).
// Types are F(loat), I(nt), B(ool) and N(one). Integers wrap. As in shaders, sqrt, log and pow are undefined
// outside their real domains, and min and max of a NaN may give either operand.
// clang-format off
#define SCALAR_OPS(ROW) \
    ROW(ADD,        "add",        F, F, F, N, OP_HALF | OP_COMMUTES, a + b,         "$0 + $1") \
    ROW(SUB,        "sub",        F, F, F, N, OP_HALF,               a - b,         "$0 - $1") \
    ROW(MUL,        "mul",        F, F, F, N, OP_HALF | OP_COMMUTES, a * b,         "$0 * $1") \
    ROW(FMA,        "fma",        F, F, F, F, OP_HALF,               a * b + c,     "fma($0, $1, $2)") \
    ROW(NEG,        "neg",        F, F, N, N, OP_HALF,               -a,            "-$0") \
    ROW(ABS,        "abs",        F, F, N, N, OP_HALF,               fabsf(a),      "abs($0)") \
    ROW(MIN,        "min",        F, F, F, N, OP_HALF | OP_COMMUTES, a < b ? a : b, "min($0, $1)") \
    ROW(MAX,        "max",        F, F, F, N, OP_HALF | OP_COMMUTES, a > b ? a : b, "max($0, $1)") \
    ROW(DIV,        "div",        F, F, F, N, OP_EXPENSIVE,          a / b,         "$0 / $1") \
    ROW(SQRT,       "sqrt",       F, F, N, N, OP_EXPENSIVE,          sqrtf(a),      "sqrt($0)") \
    ROW(EXP,        "exp",        F, F, N, N, OP_EXPENSIVE,          elementary_exp(a), "exp($0)") \
    ROW(LOG,        "log",        F, F, N, N, OP_EXPENSIVE,          elementary_log(a), "log($0)") \
    ROW(POW,        "pow",        F, F, F, N, OP_EXPENSIVE,          elementary_pow(a, b), "pow($0, $1)") \
    ROW(SIN,        "sin",        F, F, N, N, OP_EXPENSIVE,          elementary_sin(a), "sin($0)") \
    ROW(COS,        "cos",        F, F, N, N, OP_EXPENSIVE,          elementary_cos(a), "cos($0)") \
    ROW(TANH,       "tanh",       F, F, N, N, OP_EXPENSIVE,          elementary_tanh(a), "tanh(clamp($0, -10.0, 10.0))") \
    ROW(FLOOR,      "floor",      F, F, N, N, OP_THRESHOLD,          floorf(a),     "floor($0)") \
    ROW(ROUND,      "round",      F, F, N, N, OP_THRESHOLD,          rintf(a),      "roundEven($0)") \
    ROW(FINITE,     "finite",     F, F, N, N, 0,                     scalar_finite(a), \
        "(floatBitsToUint($0) & 0x7f800000u) != 0x7f800000u ? $0 : 0.0") \
    ROW(ROUND_HALF, "round_half", F, F, N, N, OP_EXPENSIVE,          scalar_round_half(a), \
        "(floatBitsToUint($0) & 0x7fffffffu) > 0x7f800000u ? 0.0 : " \
        "uintBitsToFloat((floatBitsToUint(clamp($0, -65504.0, 65504.0)) + 0x1000u) & 0xffffe000u)") \
    ROW(LT,         "lt",         B, F, F, N, OP_THRESHOLD,          a < b,         "$0 < $1") \
    ROW(LE,         "le",         B, F, F, N, OP_THRESHOLD,          a <= b,        "$0 <= $1") \
    ROW(EQ,         "eq",         B, F, F, N, OP_THRESHOLD,          a == b,        "$0 == $1") \
    ROW(SELECT,     "select",     F, B, F, F, OP_HALF,               a ? b : c,     "$0 ? $1 : $2") \
    ROW(TO_INT,     "to_int",     I, F, N, N, OP_THRESHOLD,          scalar_to_int(a), \
        "int(clamp($0, -1.0e9, 1.0e9))") \
    ROW(TO_FLOAT,   "to_float",   F, I, N, N, 0,                     (float)a,      "float($0)") \
    ROW(IADD,       "iadd",       I, I, I, N, OP_COMMUTES,           (int32_t)((uint32_t)a + (uint32_t)b), "$0 + $1") \
    ROW(ISUB,       "isub",       I, I, I, N, 0,                     (int32_t)((uint32_t)a - (uint32_t)b), "$0 - $1") \
    ROW(IMUL,       "imul",       I, I, I, N, OP_COMMUTES,           (int32_t)((uint32_t)a * (uint32_t)b), "$0 * $1") \
    ROW(IDIV,       "idiv",       I, I, I, N, OP_EXPENSIVE,          floor_divide(a, max_int(b, 1)), \
        "($0 >> 31) ^ int(uint($0 ^ ($0 >> 31)) / uint(max($1, 1)))") \
    ROW(UDIV,       "udiv",       I, I, I, N, 0,                     (int32_t)((uint32_t)a / (uint32_t)max_int(b, 1)), \
        "int(uint($0) / uint(max($1, 1)))") \
    ROW(SHR,        "shr",        I, I, I, N, 0,                     a >> (b & 31), "$0 >> $1") \
    ROW(IAND,       "iand",       I, I, I, N, OP_COMMUTES,           a & b,         "$0 & $1") \
    ROW(IMIN,       "imin",       I, I, I, N, OP_COMMUTES,           min_int(a, b), "min($0, $1)") \
    ROW(IMAX,       "imax",       I, I, I, N, OP_COMMUTES,           max_int(a, b), "max($0, $1)") \
    ROW(ILT,        "ilt",        B, I, I, N, 0,                     a < b,         "$0 < $1") \
    ROW(ULT,        "ult",        B, I, I, N, 0,                     (uint32_t)a < (uint32_t)b, "uint($0) < uint($1)") \
    ROW(IEQ,        "ieq",        B, I, I, N, OP_COMMUTES,           a == b,        "$0 == $1") \
    ROW(ISELECT,    "iselect",    I, B, I, I, 0,                     a ? b : c,     "$0 ? $1 : $2") \
    ROW(AND,        "and",        B, B, B, N, OP_COMMUTES,           a & b,         "$0 && $1") \
    ROW(OR,         "or",         B, B, B, N, OP_COMMUTES,           a | b,         "$0 || $1") \
    ROW(NOT,        "not",        B, B, N, N, 0,                     !a,            "!$0")
// clang-format on

// For code generated from the rows: a type letter's C type, and its member of Scalar.
#define SCALAR_C_TYPE_F float
#define SCALAR_C_TYPE_I int32_t
#define SCALAR_C_TYPE_B int32_t
#define SCALAR_C_TYPE_N int32_t
#define SCALAR_MEMBER_F f
#define SCALAR_MEMBER_I i
#define SCALAR_MEMBER_B i
#define SCALAR_MEMBER_N i

// NaN and the infinities become zero. A test of bits, because fast-math compilers remove isnan().
static inline float scalar_finite(float a) {
    return (float_bits(a) & 0x7f800000u) != 0x7f800000u ? a : 0.0f;
}

// Saturates, turns NaN into zero, and rounds to a half's 11 bits. Storing the result as a half is then exact from
// 2^-14 up, whichever way the hardware rounds: one that truncates would otherwise darken a history frame by frame.
static inline float scalar_round_half(float a) {
    float clamped = a < -HALF_MAX ? -HALF_MAX : a > HALF_MAX ? HALF_MAX : a;
    return (float_bits(a) & 0x7fffffffu) > 0x7f800000u ? 0.0f
                                                       : bits_float((float_bits(clamped) + 0x1000u) & 0xffffe000u);
}

// Rounds towards zero.
static inline int32_t scalar_to_int(float a) {
    return (int32_t)(a > -1e9f ? (a < 1e9f ? a : 1e9f) : -1e9f);
}

#define ROW(id, ...) OP_##id,
typedef enum { SCALAR_OPS(ROW) OP_COUNT } Op;
#undef ROW

typedef struct {
    const char *name;
    ScalarType result, operands[3];
    int arity, flags;
    const char *spelling;
} OpInfo;

const OpInfo *op_info(Op op);
Scalar op_evaluate(Op op, const Scalar operands[3]);

// If the constant operands make `op` return one of its operands unchanged (x + 0, select(true, x, y)), that operand's
// position; else -1. `constants[i]` is NULL where operand i is not constant.
int op_identity(Op op, const Scalar *const constants[3]);

#endif
