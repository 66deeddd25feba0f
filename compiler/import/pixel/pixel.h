// The pixel language: GLSL-like functions that expand into map stages. docs/pixel-language.md defines it.
#ifndef KILN_COMPILER_IMPORT_PIXEL_PIXEL_H
#define KILN_COMPILER_IMPORT_PIXEL_PIXEL_H

#include "ir/graph.h"

// A model's functions and constants, over those of the library.
typedef struct PixelProgram PixelProgram;

PixelProgram *pixel_program_create(Graph *graph);
// Messages quote `quoted`, which has the same lines and columns as `text`: the text itself, or a file that holds it.
void pixel_add_source(PixelProgram *program, const char *file, const char *text, const char *quoted);
// Fails if a file of this size would be too much code.
void pixel_check_room(const PixelProgram *program, const char *file, uint64_t bytes);
// The text of a file of models/lib, such as "color.px"; NULL if there is none.
const char *pixel_library_text(const char *name);

typedef enum {
    ARGUMENT_IMAGE,
    ARGUMENT_PARAMETER,
    ARGUMENT_NUMBERS,
    ARGUMENT_WEIGHTS,
    ARGUMENT_BOOL
} PixelArgumentKind;

typedef struct {
    PixelArgumentKind kind;
    Location where;
    int index; // the stage, the parameter's offset, or the truth value
    int count; // of the parameter's floats, or of `numbers`
    const float *numbers;
} PixelArgument;

typedef struct {
    const char *function;
    Location where; // names the function
    const PixelArgument *arguments;
    int argument_count;
    Grid grid;
    // If not zero, the function maps one channel and is applied to this many. It sees its own channel of each image,
    // and its own one of each list of this many numbers.
    int channelwise;
} PixelCall;

// Adds the map that makes the call at every pixel, and returns its stage.
int pixel_layer(PixelProgram *program, const char *name, const PixelCall *call);

#endif
