// Random valid models and random legal schedules, the same for a seed on every machine.
#ifndef KILN_TESTS_RANDOM_MODEL_H
#define KILN_TESTS_RANDOM_MODEL_H

#include "compiler/schedule/schedule.h"

enum { MAX_RECIPE_STEPS = 7 };

// Each step adds a layer or a small block from a seed of its own, so leaving one out changes the others little.
typedef struct {
    int seed;                    // of the inputs, the outputs and the weights
    int widest;                  // the most channels that an input or a convolution has
    int steps[MAX_RECIPE_STEPS]; // 0 for none
} Recipe;

// From 0 to count - 1.
int random_below(uint64_t *seed, int count);
Recipe random_recipe(uint64_t *seed, int widest);
// As model JSON. Its values stay near 1, and its biases are not zero.
const char *random_model(Context *context, const Recipe *recipe);
Schedule *random_schedule(Context *context, uint64_t *seed, const Dataflow *flow);

#endif
