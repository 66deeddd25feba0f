// Inside the interpreter: how one stage is computed from the values before it.
#ifndef KILN_IR_INTERPRETER_STAGES_H
#define KILN_IR_INTERPRETER_STAGES_H

#include "ir/interpreter.h"

// Pixels of a row that are computed together. A loop of constant length is one that compilers vectorise.
enum { RUN = 64 };

// Also compiles a function for AVX2. Lanes are separate pixels, so the width changes no bit of a result.
#if defined(__x86_64__) && defined(__GLIBC__)
#define WIDE_VECTORS __attribute__((target_clones("avx2", "default")))
#else
#define WIDE_VECTORS
#endif

// Up to RUN floats. Compilers give a short copy of unknown length a string instruction, which is slow to start.
static inline void copy_run(void *to, const void *from, int count) {
    if (count == RUN)
        memcpy(to, from, RUN * sizeof(float));
    else
        memcpy(to, from, (size_t)count * sizeof(float));
}

// Zero is invalid state.
typedef struct {
    Tensor tensor; // over the padded extent
    int logical[2];
    Context *memory; // owns the pixels; NULL if they are borrowed or gone
} Value;

void interpret_conv(Context *scratch, const Conv *conv, const Tensor *source, Tensor *result);
// Fills `values[index]`. If the frame has an observer, returns the largest magnitude in any float node.
float interpret_map(Context *scratch, const Graph *graph, Value *values, int index, const InterpreterFrame *frame);

// Of `peak` and the values, ignoring NaN.
static inline float largest_magnitude(float peak, const float *values, size_t count) {
    for (size_t i = 0; i < count; i++)
        peak = fabsf(values[i]) > peak ? fabsf(values[i]) : peak;
    return peak;
}

#endif
