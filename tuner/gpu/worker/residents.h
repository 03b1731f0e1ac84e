/* The problems that are set up on the GPU. A task's problem stays while its stages come and go, and so do the stages
 * that were used last, since setting one up costs as much as many trials. */
#ifndef TUNEFORK_GPU_WORKER_RESIDENTS_H
#define TUNEFORK_GPU_WORKER_RESIDENTS_H

#include "gpu/worker/oracle.h"

typedef struct {
    cJSON *request;
    Digest key;
    bool is_stage;
    Arena arena;
    Workspace workspace;
    Oracle oracle;
} Resident;

/* A zeroed Residents has none. */
typedef struct {
    Resident **list; /* by when they were last used; the present problem is last */
    size_t count, capacity;
} Residents;

/* Makes a "problem" request's the present one. */
Resident *residents_admit(Residents *residents, Gpu *gpu, const cJSON *request);
/* Frees all but the present one. */
void residents_make_room(Residents *residents);

#endif
