// The fuzz targets, one for each kind of file that Kiln reads. A target may fail() on any input. A finding is a crash,
// a sanitizer's report, a leak, a hang, or a failure that is internal or names no file.
#ifndef KILN_TESTS_FUZZ_FUZZ_H
#define KILN_TESTS_FUZZ_FUZZ_H

#include "ir/graph.h"
#include "ir/system.h"

typedef struct {
    Context *context;   // lasts for the whole run
    const char *folder; // for the input, and the files that it may name
    const char *seeds;  // a folder for fuzz_add_seed()
} Workspace;

// Changes one part of `input`, perhaps to a part of `donor`. Returns no data if either cannot be parsed.
typedef Bytes Mutator(Context *context, uint64_t *seed, Bytes input, Bytes donor);
Mutator mutate_json, mutate_onnx;

typedef struct {
    const char *name;
    Mutator *mutate; // besides libFuzzer's own changes to bytes; may be NULL
    // Runs once, and returns the `fixture`; may be NULL.
    const void *(*prepare)(const Workspace *workspace);
    void (*read)(Context *context, const char *folder, const void *fixture, Bytes input);
} FuzzTarget;

extern const FuzzTarget fuzz_model, fuzz_pixel, fuzz_onnx, fuzz_weights, fuzz_image, fuzz_schedule, fuzz_manifest,
    fuzz_plan;

void fuzz_add_seed(const Workspace *workspace, const void *data, size_t size);
// Runs one of several jobs on an input, and ends the program if it fails in a way that is a finding.
void fuzz_try(Context *context, void (*job)(Context *, void *), void *argument);
// What a reader accepts must not break what comes after it: interprets a small graph, and may compile it.
void fuzz_use_graph(Context *context, const Graph *graph, Bytes input);
// A number at or beside some limit, or a small one.
int64_t fuzz_integer(uint64_t *seed);
double fuzz_real(uint64_t *seed);

#endif
