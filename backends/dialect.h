// A shading language, as the source printer sees it: spellings, and a function for what comes before the body.
//
// In a spelling, $0 to $3 are the operands, $m the memory's name, $t the result's type, $z its zero and $n the
// result's name. A value's spelling that has $n is a statement, and declares the name itself.
// Of the memory's element or written texel, $b is the bytes, $w the lanes unless there is one, and $s the swizzle that
// takes those lanes from four. $a is the memory's address space.
#ifndef KILN_BACKENDS_DIALECT_H
#define KILN_BACKENDS_DIALECT_H

#include "ir/kernel.h"

typedef struct {
    const char *types[SCALAR_WORD + 1][4]; // by lanes - 1
    const char *matrix_a, *matrix_b, *half_sum, *float_sum;
    const char *float_suffix, *half_suffix; // the first may be NULL
    const char *bits_as_float;              // a function, for the constants that have no literal
    const char *uniform_prefix;             // may be NULL
    // If a matrix's constructor does not serve: the function that fills one, and the spelling of a conversion.
    const char *matrix_constant, *matrix_convert;
    const char *builtins[BUILTIN_LANE + 1];
    const char *ops[OP_COUNT];             // where the op table's spelling does not serve
    const char *overflowing_ops[OP_COUNT]; // if overflow is undefined: for where it can happen, and must wrap
    const char *codes[CODE_COMMENT + 1];
    // By the type of the value: a float, two floats, two halves.
    const char *pack[3], *unpack[3];
    const char *guarded_load, *matrix_b_load, *unrolled_loop;
    const char *buffer_load, *guarded_buffer_load, *buffer_store; // if buffers are not spelt as arrays
    const char *layered_fetch, *layered_store;
    // By MemoryKind: what a binding's number follows. Kinds with the same spelling are numbered together, from 0.
    const char *slots[MEMORY_SHARED];
    const char *address_spaces[MEMORY_SHARED + 1]; // by MemoryKind
    // Everything from the opening comment to the entry point's opening brace.
    void (*print_interface)(const Kernel *kernel, Text *text);
} Dialect;

const Dialect *dialect_glsl(void);
const Dialect *dialect_hlsl(void);
const Dialect *dialect_msl(void);
// A kernel's part of the file that unity.h assembles.
const Dialect *dialect_unity(void);

// For print_interface.

// The number of a memory's binding.
int dialect_slot(const Dialect *dialect, const Kernel *kernel, const Memory *memory);
// The kernel's uniform at a word of the frame's constants, or NULL if it reads none there.
const Uniform *dialect_uniform_at(const Kernel *kernel, int word);
// One past the last word of the frame's constants that the kernel reads.
int dialect_uniform_words(const Kernel *kernel);
bool dialect_uses_halves(const Kernel *kernel);
// A written image's format as GLSL names it, such as "rgba16f".
const char *dialect_texel_format(Context *context, const Memory *memory);

#endif
