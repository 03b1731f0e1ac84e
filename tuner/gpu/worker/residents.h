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
    Resident *present; /* may be NULL; it is listed once it is set up */
} Residents;

/* Makes a "problem" request's the present one. It may wait for other runs to free memory. */
Resident *residents_admit(Residents *residents, Gpu *gpu, const cJSON *request);
/* Frees all but the present one. */
void residents_make_room(Residents *residents);
/* And what that one can do without: a Gpu's `shed`, with the Residents as its context. */
void residents_shed(void *context);
/* Frees problems until so much memory is free, and then waits for other runs to. None is the present one afterwards. */
void residents_vacate(Residents *residents, Gpu *gpu, double bytes);

#endif
