// From the command line to a model's frames: which files, at what size, with which parameters.
#ifndef KILN_CLI_INPUTS_H
#define KILN_CLI_INPUTS_H

#include "cli/arguments.h"
#include "cli/options.h"
#include "cli/picture.h"

typedef struct Sequence Sequence;

typedef struct {
    FrameSize size;    // passes graph_check_size(); `display` is `render` if the graph does not use it
    Tensor *inputs;    // for each input, at its logical extent, rounded to its format. NaN and infinity are kept
    float *parameters; // the defaults, then the manifest's values, then --set
    bool reset;
    Remainder remainder; // of the first input's file
} Frame;

// The frames that `options->inputs` names: a file for each input, repeated --frames times, or a capture manifest.
// Reads no image yet. Open it before widening the graph's ranges: they decide how pictures are scaled.
Sequence *sequence_open(Context *context, const Graph *graph, const Options *options);
int sequence_length(const Sequence *sequence);
// How many frames the manifest lists, whatever --frames is.
int sequence_sample_count(const Sequence *sequence);
// Loads one frame into `memory`.
Frame sequence_frame(Context *memory, const Sequence *sequence, int index);
bool sequence_has_targets(const Sequence *sequence);
// What the first output should be in a frame of this size, in the model's own numbers. Without a target, no channels.
Tensor sequence_target(Context *memory, const Sequence *sequence, int index, FrameSize size);
// Reads every frame, with its target if asked, so that a bad file is found before any work. Returns the largest size.
// If `widened` is set, the ranges of its inputs and parameters grow to cover the data.
FrameSize sequence_survey(const Sequence *sequence, Graph *widened, bool targets);
// How pictures hold an output's values.
Coding sequence_output_coding(const Sequence *sequence, int output);

// Grows `largest` to hold `size`.
static inline void frame_size_cover(FrameSize *largest, FrameSize size) {
    for (int axis = 0; axis < 2; axis++) {
        largest->render[axis] = max_int(largest->render[axis], size.render[axis]);
        largest->display[axis] = max_int(largest->display[axis], size.display[axis]);
    }
}

// What an image of this format would hold. NaN and infinity are kept where it can hold them.
float round_to_format(float value, Format format);
// Grows the input's range to cover the data's finite values.
void widen_range(Input *input, const Tensor *data);

// The input's value for a picture's white: 1 or 255. The slack allows for --calibrate, which may widen a range a
// little.
static inline float input_white(const Input *input) {
    bool bytes = input->range[0] > -1 && input->range[1] >= 255 && input->range[1] <= 256;
    return bytes && input->format != FORMAT_UNORM8 ? 255 : 1;
}

// Applies --calibrate, and returns the paths of the files that it read.
StringList inputs_calibrate(Context *context, Graph *graph, const Options *options);

#endif
