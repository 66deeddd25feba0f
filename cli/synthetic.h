// Seeded frames for any model, for checking and timing it without files.
#ifndef KILN_CLI_SYNTHETIC_H
#define KILN_CLI_SYNTHETIC_H

#include "cli/inputs.h"

// The `given` sizes or, if there are none, `usual` with the sides that the model fixes in place of its own.
DimensionsList synthetic_render_sizes(Context *context, const Graph *graph, DimensionsList given, Dimensions usual);
// The sizes of frame `index`: `sizes` and `displays` are each used in turn. With no display size, it is twice the
// largest render size.
FrameSize synthetic_size(const Graph *graph, DimensionsList sizes, DimensionsList displays, int index);

// Each input shows waves and hard edges that drift from frame to frame, plus fresh noise. It spans the input's typical
// range and is rounded to its format. Parameters vary over their ranges.
Frame synthetic_frame(Context *memory, const Graph *graph, FrameSize size, int index);
// For timing: a corner of each input, to repeat across it, with as little noise as a rendered frame has.
Tensor *synthetic_patches(Context *memory, const Graph *graph, FrameSize size);

#endif
