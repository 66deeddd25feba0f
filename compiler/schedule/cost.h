// Estimates of a kernel's work and time, so that the default schedule needs no device.
#ifndef KILN_COMPILER_SCHEDULE_COST_H
#define KILN_COMPILER_SCHEDULE_COST_H

#include "compiler/schedule/fusion.h"

// What does not depend on the kernel's sizes.
typedef struct {
    double *instructions; // for each step: to make one cell
    double *multiplies;   // for each step: FMA instructions in one cell
    double literals;      // FMA instructions in the code, if the weights are literals
    double unrolled;      // those that cannot be put in a loop
    int registers;        // that its threads need, matrices aside
} StepCosts;

typedef struct {
    double macs, issued_macs, bytes;
    double seconds;
    int registers;
    double wave_rows; // the height of strips that would just fill the device once
} Estimate;

StepCosts cost_of_steps(const Fusion *fusion);
// For a fusion that has been sized.
Estimate cost_estimate(const Fusion *fusion, const StepCosts *costs, FrameSize frame);

#endif
