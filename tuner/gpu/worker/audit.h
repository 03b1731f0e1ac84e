/* A check of the task itself: could its reference and tolerance catch a lazy kernel? */
#ifndef TUNEFORK_GPU_WORKER_AUDIT_H
#define TUNEFORK_GPU_WORKER_AUDIT_H

#include "gpu/worker/oracle.h"

/* Adds a warning for an output that is constant or equals an input, and for an input whose change goes unnoticed, on
 * every input set. An output of nothing but zeros is the script's error. Inputs are changed only `with_inputs`. */
void audit_problem(Oracle *oracle, bool with_inputs, cJSON *warnings);

#endif
