// The float functions whose last bit differs between C libraries, and between one library's code for different CPUs.
// These use only arithmetic that IEEE 754 fixes, so a constant folded with them is the same on every machine. They
// work in double, and are within a unit in the last place. Special values are as in <math.h>.
#ifndef KILN_IR_ELEMENTARY_H
#define KILN_IR_ELEMENTARY_H

float elementary_exp(float x);
float elementary_log(float x);
float elementary_pow(float x, float y);
float elementary_tanh(float x);
// Past |x| = 1e15, these two are only some number from -1 to 1.
float elementary_sin(float x);
float elementary_cos(float x);

#endif
