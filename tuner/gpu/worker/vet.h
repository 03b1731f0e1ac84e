/* The checks that only a variant about to be stored is worth: the "vet" request of gpu/protocol.h. */
#ifndef TUNEFORK_GPU_WORKER_VET_H
#define TUNEFORK_GPU_WORKER_VET_H

#include "gpu/worker/oracle.h"

cJSON *vet_variants(Oracle *oracle, const cJSON *request);

#endif
