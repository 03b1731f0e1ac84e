/* What became of a build: a GPU worker's verdict on it, and what a search is told of that. */
#ifndef TUNEFORK_SCHEDULE_VERDICT_H
#define TUNEFORK_SCHEDULE_VERDICT_H

#include "compile/build.h"
#include "model/objective.h"

/* Makes a worker's reply the build's trial, joined with what the compiler said of it. */
bool verdict_read(const cJSON *reply, Objective objective, Build *build, Error *error);
/* Infinite unless it was timed, and at a speed that the GPU can reach. */
double verdict_cost(Objective objective, const Build *build);

#endif
