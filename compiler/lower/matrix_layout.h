// A convolution as products of matrices.
//
// Each matrix row stands for a group of `pixels_per_row` neighbouring pixels. A group's inputs, for all horizontal
// taps, are one stretch of the source's row in shared memory; cut into pieces of K halves, they are the A matrices.
// Its outputs, cut into pieces of N, are the sums. A weight matrix joins one piece to another, with zeros where no tap
// does. So an A matrix serves several taps, a matrix may hold parts of two pixels, and a grouped or dilated layer
// skips the products that would be all zero.
#ifndef KILN_COMPILER_LOWER_MATRIX_LAYOUT_H
#define KILN_COMPILER_LOWER_MATRIX_LAYOUT_H

#include "compiler/lower/parts.h"

typedef struct {
    int input;    // in MatrixLayout.inputs
    int row, sum; // rows count from the one that this turn completes
    int fragment;
} MatrixProduct;

// A span's outputs are cut into blocks of N, and each part of the step takes `across` neighbouring ones. All parts have
// the same products, with their own weights.
typedef struct {
    IntList inputs;               // elements from the start of the source's row, for the first group and part
    LIST(const int *) fragments;  // [part][N][K] indices into Conv.weights, or -1
    LIST(MatrixProduct) products; // by input
    LIST(const float *) vectors;  // the bias, then the tables of the maps that follow
    int sums, across;             // sum i is the part's block i % across of span i / across
    int span;                     // in pixels
} MatrixLayout;

MatrixLayout matrix_lay_out(Lowering *lower, const Step *step);
// Appends one subgroup's weight matrices, then its vectors as matrices, each padded with zeros to the given count.
void matrix_pack(Lowering *lower, const Step *step, const MatrixLayout *layout, int part, int fragments, int constants);

static inline int matrix_constants(const MatrixLayout *layout) {
    return layout->vectors.count * layout->across;
}

#endif
