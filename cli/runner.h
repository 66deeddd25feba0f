// Times and checks schedules in another process, which can be stopped at a deadline and whose crash costs only one
// candidate. docs/tuning.md has the protocol.
#ifndef KILN_CLI_RUNNER_H
#define KILN_CLI_RUNNER_H

#include "backends/target.h"
#include "cli/options.h"
#include "compiler/tune/tune.h"

typedef struct Runner Runner;

// The user's --runner or, without one, this program itself.
Runner *runner_create(Context *context, const Options *options, const Dataflow *flow, Targets targets);
// As a Workbench's.
Trial runner_time(Runner *runner, Context *memory, const Schedule *schedule, double deadline);
Trial runner_check(Runner *runner, Context *memory, const Schedule *schedule, double deadline);

#endif
