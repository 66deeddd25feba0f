// Estimates of a kernel's work and time, so that the default schedule needs no device.
#ifndef KILN_COMPILER_SCHEDULE_COST_H
#define KILN_COMPILER_SCHEDULE_COST_H

#include "compiler/schedule/fusion.h"

// One thread's work for one cell of a step or, in a matrix step, for one result matrix.
typedef struct {
    double instructions; // besides those below
    double multiplies;   // FMA instructions of convolutions
    double accesses;     // of shared memory and buffers
    double image_loads, image_stores;
    int trips;          // to device memory, one after another
    double live_values; // the most words that it works on at once
} StepWork;

// What does not depend on the kernel's sizes.
typedef struct {
    StepWork *steps;
    double literals; // FMA instructions in the code, if the weights are literals
    double unrolled; // those that cannot be put in a loop
    int constants;   // the most vectors of per-channel numbers that a matrix step has
} KernelWork;

typedef struct {
    double macs, issued_macs, bytes;
    double seconds;
    double wave_rows; // the height of strips that would just fill the device once
} Estimate;

// work.c
KernelWork work_of_kernel(const Fusion *fusion);
// The bytes of one of a value's pixels that the kernel moves to or from device memory.
int work_bytes_moved(const Fusion *fusion, const Value *value);

// cost.c. For a fusion that has been sized.
Estimate cost_estimate(const Fusion *fusion, const KernelWork *work, FrameSize frame);

#endif
