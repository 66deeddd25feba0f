// For tests that compile a model under a given schedule and check its kernels on the device.
#ifndef KILN_TESTS_KERNELS_H
#define KILN_TESTS_KERNELS_H

#include "compiler/compile.h"

// From an input 'x' to a layer 'y'. `members` are more of the model's keys, each followed by a comma.
Graph *seeded_model(Context *context, int channels, const char *members, const char *layers);
// `kernels` is the text between the brackets of a schedule's list, with ' for ", or NULL for the default schedule.
CompileOptions scheduled(Context *context, const Profile *profile, const char *kernels);
Program *compile_with(Context *context, const Graph *graph, const char *profile, const char *kernels);
// Over enough frames to fill its state, at a size with several tiles and at a tiny one, under the validation layers.
// Skips the test if the device cannot run the program.
void assert_verifies(Context *context, const Program *program);
int count_occurrences(const char *text, const char *part);

#endif
