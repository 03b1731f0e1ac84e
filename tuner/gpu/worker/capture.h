/* The inputs that stages meet inside a network. An outline is run once on the task's timed inputs, with each call's
 * reference in place of its variant, and what the first call of a problem reads is written to a file. */
#ifndef TUNEFORK_GPU_WORKER_CAPTURE_H
#define TUNEFORK_GPU_WORKER_CAPTURE_H

#include "gpu/worker/oracle.h"

/* Answers "capture" (see gpu/protocol.h). The oracle is the task's. */
cJSON *capture_inputs(Oracle *oracle, const cJSON *request);

#endif
