// Checks MSL against the interpreter with the rules of `kiln verify`. The plan comes from the generated header, the
// player is examples/metal's, and the device is the stand-in in this folder.
#ifndef KILN_TESTS_METAL_CHECK_H
#define KILN_TESTS_METAL_CHECK_H

#include "cli/checker.h"
#include "tests/metal/host.h"

typedef struct {
    Context *context;
    Check check;
    kiln_plan plan;     // the header's
    const char *source; // every kernel
} MetalCheck;

// Skips the test if the stand-in's compiler is not installed.
void metal_need_clang(Context *context);
// With enough frames for the oldest state to be read. The caller adds sizes to the check, and may spoil the rest.
MetalCheck metal_compile(Context *context, const Graph *graph, CompileOptions options);
// Makes `check`, which has its sizes, play on the stand-in. `metal` must last as long as `context`.
void metal_attach(Context *context, const MetalCheck *metal, Check *check);
// What the compiler, the player or the device refuses is a failure in the verdict.
Verdict metal_check(const MetalCheck *metal);

#endif
