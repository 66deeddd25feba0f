// Small ONNX models for the fuzzer to start from.
#ifndef KILN_TESTS_FUZZ_ONNX_SEEDS_H
#define KILN_TESTS_FUZZ_ONNX_SEEDS_H

#include "tests/fuzz/fuzz.h"

// Every op is in at least one, with an open size and with a fixed one.
void add_onnx_seeds(const Workspace *workspace);

#endif
