/* The live evaluator: proposals are planned, compiled on every core and measured on every GPU, all at once, and each
 * is in the journal before the search hears of it. */
#ifndef TUNEFORK_SCHEDULE_PIPELINE_H
#define TUNEFORK_SCHEDULE_PIPELINE_H

#include "schedule/trial_index.h"
#include "search/search.h"

typedef struct {
    double deadline_s; /* on clock_now_s's scale; INFINITY for none */
    /* Called often, for the progress line. */
    void (*tick)(void *context);
    void *context;
} PipelineSettings;

typedef struct {
    size_t new_trials, shared_measurements;
    double proposing_s, planning_s;
} PipelineTotals;

/* Runs the search until it ends, time is up or the user interrupts. */
bool pipeline_run(Testbed *testbed, TrialIndex *trials, Search *search, const PipelineSettings *settings,
                  PipelineTotals *totals, Error *error);

/* The request that has a finished build of `family` measured. */
cJSON *pipeline_measure_request(const TrialIndex *trials, size_t family, const Build *build);
/* What a search is told of a trial. */
double pipeline_cost(Objective objective, const Build *build);
/* A worker's verdict on a build, joined with what the compiler said of it. */
bool pipeline_read_verdict(const cJSON *reply, Objective objective, Build *build, Error *error);

#endif
