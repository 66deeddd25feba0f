// What lets model files be written once: a base file, named constants, and entries that a constant turns off. It all
// works on JSON, and every value keeps the place where it was written.
#ifndef KILN_COMPILER_IMPORT_TEMPLATE_H
#define KILN_COMPILER_IMPORT_TEMPLATE_H

#include "compiler/import/json.h"
#include "ir/graph.h"

// The files that led to a base, from the nearest.
typedef struct Derived {
    const Json *own;
    const struct Derived *next;
} Derived;

// Returns NULL, or the member of `base` that names another file to take its place. That member is inherited.
typedef const Json *(*ChooseStandIn)(const Json *base, const Derived *derived);

// The file laid over its "base", and that over its own. Adds each to the graph's files.
const Json *template_read_file(Graph *graph, const char *path, ChooseStandIn choose_stand_in);

// The object `constants` with the values that `given` has for some of them. Either may be NULL.
const Json *template_override(const Json *constants, const Json *given);

typedef struct {
    const Json *local, *global; // objects of constants, searched in this order; either may be NULL
    int values_made;
} Template;

// Counts `values` that are made on behalf of `value`, and fails there once they are too many.
void template_spend(Template *constants, const Json *value, int values);
// A copy of `value` with each "$name" replaced, and without the entries of lists whose "if" is false.
const Json *template_fill(Template *constants, const Json *value);

#endif
