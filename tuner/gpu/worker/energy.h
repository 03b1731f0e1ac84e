/* The energy of a launch, for entries that have been timed. docs/meters.md has the method and its limits. */
#ifndef TUNEFORK_GPU_WORKER_ENERGY_H
#define TUNEFORK_GPU_WORKER_ENERGY_H

#include "gpu/worker/entries.h"
#include "gpu/worker/timer.h"

/* Does nothing unless the objective of `request`, a "measure" or a "finals", is energy. The entries then take turns,
 * a window at a time, and each that stands gets its trial's `energy`. The inputs must be those of the timing. */
void energy_measure(Entry *entries, size_t count, Oracle *oracle, const Timer *timer, const cJSON *request);

#endif
