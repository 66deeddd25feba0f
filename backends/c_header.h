// The C header that puts a compiled model into a host: its plans with their weights, and names for its images and
// parameters. It compiles as C99 and as C++11.
#ifndef KILN_BACKENDS_C_HEADER_H
#define KILN_BACKENDS_C_HEADER_H

#include "ir/graph.h"
#include "runtime/kiln_plan.h"

#define C_HEADER_MARK "compiled by Kiln" // in the first line of every header

typedef enum {
    HEADER_VULKAN, // with SPIR-V, for runtime/kiln_runtime.h
    HEADER_NEUTRAL // for any API: it needs only runtime/kiln_plan.h
} HeaderKind;

// `plans` are one or more profiles of `graph`.
void c_header_print(const Graph *graph, const kiln_plan *const *plans, int plan_count, HeaderKind kind, Text *text);

#endif
