/* What a worker does with plans; gpu/protocol.h has their requests and replies. */
#ifndef TUNEFORK_GPU_WORKER_EXAMINE_H
#define TUNEFORK_GPU_WORKER_EXAMINE_H

#include "gpu/worker/oracle.h"
#include "gpu/worker/timer.h"

/* One trial of a search: validated, timed unless it is a clear loser, and then validated further. */
cJSON *examine_variant(Oracle *oracle, Timer *timer, const cJSON *request);
/* Adds the fastest algorithm of each of their library calls to those that are known, and then works ahead. */
cJSON *examine_baselines(Oracle *oracle, Timer *timer, DigestMap *algorithms, const cJSON *request);
/* Times all entries by turns, so that drift falls on each alike, then validates them on inputs never seen before. */
cJSON *examine_finalists(Oracle *oracle, Timer *timer, DigestMap *algorithms, const cJSON *request);
/* Runs a build once, for a sanitizer to watch. */
void examine_bare(Oracle *oracle, const cJSON *build);

#endif
