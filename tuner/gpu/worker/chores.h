/* What the time of one request went into. A chore that is done within another counts for itself alone. */
#ifndef TUNEFORK_GPU_WORKER_CHORES_H
#define TUNEFORK_GPU_WORKER_CHORES_H

#include "base/json.h"

typedef enum {
    CHORE_OTHER,
    CHORE_WAITING,    /* for other runs on the GPU */
    CHORE_BINDING,    /* loading a plan's modules, and preparing its library calls */
    CHORE_REFERENCE,  /* working out an answer */
    CHORE_DEVIATIONS, /* plain evaluations */
    CHORE_CHECKING,
    CHORE_SAMPLING,
    CHORE_COUNT,
} Chore;

typedef struct {
    Chore present;
    double since_s, spent_s[CHORE_COUNT];
    size_t counts[CHORE_COUNT];
} Chores;

typedef struct {
    Chores *chores;
    Chore outer;
} ChoreScope;

void chores_start(Chores *chores);
/* {"checking": how often, "checking_s": how long} and so on, for those that were done. */
cJSON *chores_encode(Chores *chores);

/* The rest of the enclosing block is that chore. */
#define CHORE(gpu, chore)                                                                                              \
    SCOPED(chore_end) __attribute__((unused)) ChoreScope chore_scope = chore_begin(&(gpu)->chores, chore)
ChoreScope chore_begin(Chores *chores, Chore chore);
void chore_end(const ChoreScope *scope);

#endif
