// The core of `kiln verify`: runs a Program beside the interpreter, frame by frame, and finds the kernel at fault.
#ifndef KILN_CLI_CHECKER_H
#define KILN_CLI_CHECKER_H

#include "cli/compare.h"
#include "cli/inputs.h"
#include "cli/player.h"

typedef struct {
    const Graph *graph;
    const Program *program; // of `graph`. NULL checks only the interpreter, against `expected`
    Device *device;
    // If set, plays the program in place of a device. It returns the frame's outputs and then its captures.
    const Tensor *(*play)(void *user, Context *memory, const PlayerFrame *frame);
    void *user;

    // The frames come from `sequence` if it is set. Otherwise they are synthetic, with these sizes used in turn, and
    // with the PARAM=VALUE `settings`.
    const Sequence *sequence;
    DimensionsList sizes, displays;
    StringList settings;
    int frames;

    const Tensor *expected;     // NULL, or the last frame's value for each output; one without data is left out
    uint32_t max_binding_bytes; // 0 means the device's limit
    double tolerance;           // 0 for that of `program`
} Check;

typedef enum {
    ROLE_OUTPUT,   // against the interpreter, which starts each frame from the device's state
    ROLE_STATE,    // likewise
    ROLE_EXPECTED, // an output against the caller's own
    ROLE_DRIFT     // an output against an interpreter that keeps its own state. It cannot fail a check
} ValueRole;

typedef struct {
    ValueRole role;
    const char *name;
    Comparison comparison; // over all frames
} Measurement;

// The first kernel whose result does not follow from what it read.
typedef struct {
    int dispatch; // -1 if there is none
    int stage;    // in the imported graph
    Comparison comparison;
} Culprit;

typedef struct {
    double tolerance;
    int frames; // that were run: a check stops after the first that fails
    LIST(Measurement) measurements;
    StringList failures; // none if the check passed
    const char *warning; // or NULL
    Culprit culprit;
} Verdict;

// Gives a program that was compiled for HLSL or Unity the SPIR-V of those sources, so that a device can run it.
void program_translate_hlsl(Context *context, Program *program, Target target);
// Covers every frame of the check.
FrameSize check_largest_size(const Check *check);
// Fails only on bad input. The device's validation messages, if it has any, fail the check.
Verdict check_program(Context *context, const Check *check);

#endif
