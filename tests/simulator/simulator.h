// A device that runs the Kernel IR itself, for any profile, and is stricter than a real one. It fails at
// - two threads that touch one element of shared memory, one of them writing, with no barrier between them;
// - two dispatches that do the same to a resource, with no barrier in the plan;
// - an index outside its array or image, or outside the rows of a buffer that the plan gives the group;
// - two different values for one element of device memory in one dispatch.
// Memory that nothing has written holds NaN. It tests scheduling and lowering, and says nothing of printed source.
#ifndef KILN_TESTS_SIMULATOR_SIMULATOR_H
#define KILN_TESTS_SIMULATOR_SIMULATOR_H

#include "cli/checker.h"
#include "ir/kernel.h"

// The kernel of each of the program's dispatches, lowered again.
Kernel **simulator_kernels(Context *context, const Program *program);
// Makes `check`, which has its program and sizes, play on the simulator.
void simulator_attach(Context *context, Check *check, Kernel *const *kernels);

#endif
