// A trial is a folder of three files: model.json, schedule.json, and trial.json with the language, the profile and
// each frame's size. It needs no generator to run again, so one that failed can be kept in tests/regressions.
#ifndef KILN_TESTS_TRIAL_H
#define KILN_TESTS_TRIAL_H

#include "tests/languages.h"
#include "tests/random_model.h"

enum { TRIAL_SIZES = 3 };
enum { SCHEDULE_DEFAULT, SCHEDULE_UNFUSED, SCHEDULE_FIRST_RANDOM };

// What a random trial is made from.
typedef struct {
    Language language;
    const char *profile;
    Recipe recipe;
    int schedule;           // a seed, from SCHEDULE_FIRST_RANDOM on
    int sizes[TRIAL_SIZES]; // seeds, used in turn; 0 for none
} Design;

Design random_design(uint64_t *seed, Language language, const char *profile, int widest);

typedef struct {
    Language language;
    CompileOptions options;
    Check check;
} Trial;

Trial trial_read(Context *context, Device *device, const char *folder);
// On the simulator, and then in its own language. Fails at any difference.
void trial_run(Context *context, const Trial *trial);

typedef struct {
    Device *device;
    const char *folder;
    void (*run)(Context *context, const Trial *trial);
} Bench;

typedef struct {
    // It was not run, because some output or state is nearly zero, as after a ReLU of mostly negative sums. That
    // would hide faults, and make rounding errors look large.
    bool faint;
    const char *failure; // or NULL
} Attempt;

// Writes a trial in the bench's folder, and runs it.
Attempt trial_attempt(Context *context, const Bench *bench, const Design *design);
// Simplifies a design that fails for as long as it still does, and leaves that trial in the bench's folder.
Design trial_shrink(Context *context, const Bench *bench, Design design);

#endif
