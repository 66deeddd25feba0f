// Chooses a kernel's sizes by the cost model, once its stages and its strategy are settled.
#ifndef KILN_COMPILER_SCHEDULE_SIZES_H
#define KILN_COMPILER_SCHEDULE_SIZES_H

#include "compiler/schedule/schedule.h"

// The cheapest kernel so far or, while `seconds` is infinite, why the last one did not fit.
typedef struct {
    KernelSchedule kernel;
    double seconds;
    const char *refusal;
    CandidateList *all; // if set, gets everything that is priced
} Choice;

// Improves `best`, if it can, with the sizes that `kernel` leaves zero, and with `literal` if asked.
void sizes_choose(Context *context, const Schedule *schedule, const KernelSchedule *kernel, bool choose_literal,
                  Choice *best);

#endif
