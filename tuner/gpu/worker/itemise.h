/* Where the time goes inside whole plans: each is validated, and timed as one graph by turns with the others. */
#ifndef TUNEFORK_GPU_WORKER_ITEMISE_H
#define TUNEFORK_GPU_WORKER_ITEMISE_H

#include "gpu/worker/oracle.h"
#include "gpu/worker/timer.h"

/* Answers "itemise" (see gpu/protocol.h). */
cJSON *itemise_plans(Oracle *oracle, Timer *timer, const cJSON *request);

#endif
