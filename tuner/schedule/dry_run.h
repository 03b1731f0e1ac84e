/* A look at an instance without a GPU: counts its configurations, plans some, and compiles some. */
#ifndef TUNEFORK_SCHEDULE_DRY_RUN_H
#define TUNEFORK_SCHEDULE_DRY_RUN_H

#include "compile/compiler.h"
#include "script/space.h"

/* Returns {shape, precision, arch, total, allowed, exact, families: [{name, total, allowed, exact}], compiled:
 * [trial]}. Defaults and hints are compiled first, then seeded samples of each family by turns, until `compile_count`
 * variants have been; the reference and baselines are compiled too. `compiler` may be NULL when the count is 0.
 * "stages" has the same for each problem that those plans call; each stage's first and last problem are compiled. */
cJSON *dry_run_instance(Instance *instance, Compiler *compiler, size_t compile_count, Error *error);
/* Sets "visited": the number of configurations met on a walk through every family, as an exhaustive search takes. */
bool dry_run_enumerate(Instance *instance, cJSON *dry_run, Error *error);
/* How many of a dry run's compiles succeeded, and how many show a fault in the script or its kernels. */
void dry_run_tally(const cJSON *dry_run, size_t *succeeded, size_t *failed);

#endif
