// Image sizes as functions of the render or display size, which are known only at run time. Axis 0 is x, axis 1 is y.
#ifndef KILN_IR_GRID_H
#define KILN_IR_GRID_H

#include <stdbool.h>

enum { MAX_EXTENT_STEPS = 8, MAX_IMAGE_SIDE = 32768, MAX_GRID_RATIO = 4096 };

// What a grid's size derives from. BASE_UNIT is always 1x1: the results of reductions.
typedef enum { BASE_RENDER, BASE_DISPLAY, BASE_UNIT, BASE_COUNT } Base;

// n -> floor((multiply * n + add) / divide)
typedef struct {
    int multiply, add, divide;
} ExtentStep;

typedef struct {
    int count;
    ExtentStep steps[MAX_EXTENT_STEPS];
} Extent;

// Zero is the render grid.
typedef struct {
    Base base;
    Extent axis[2];
} Grid;

// In lowest terms.
typedef struct {
    int numerator, denominator;
} Ratio;

// A base size is padded up to the next n with n mod modulus = residue.
typedef struct {
    int modulus, residue;
} Padding;

const char *base_name(Base base);

// Appends a step, in canonical form. Returns false past MAX_EXTENT_STEPS or MAX_GRID_RATIO.
bool extent_then(Extent *extent, ExtentStep step);
int extent_at(const Extent *extent, int base_size);
// How fast the extent grows with the base size.
Ratio extent_ratio(const Extent *extent);
// In lowest terms. `b` is not zero.
Ratio ratio_divide(Ratio a, Ratio b);
// Adding this to the base size adds a constant to the extent.
int extent_period(const Extent *extent);
bool grid_identical(const Grid *a, const Grid *b);
// Its pixels for each pixel of its base.
double grid_density(const Grid *grid);

int padding_apply(Padding padding, int size);
// Whether the extents are equal at every padded size.
bool extents_agree(const Extent *a, const Extent *b, Padding padding);
// Makes `padding` coarser, as little as possible, until the extents agree. Returns false if none would do.
bool padding_refine(Padding *padding, const Extent *a, const Extent *b);

#endif
