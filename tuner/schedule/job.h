/* One shape and precision of a tuning run: resume, search, and hold the finals. */
#ifndef TUNEFORK_SCHEDULE_JOB_H
#define TUNEFORK_SCHEDULE_JOB_H

#include "schedule/related_trials.h"
#include "schedule/tuning_settings.h"
#include "store/store.h"

/* The run on one model of GPU. */
typedef struct {
    Workers *workers;
    Space *space;
    const TuningSettings *settings;
    size_t searches_left, empty_count;
    GpuClient *clients;
    size_t client_count;
    Store store;
    RelatedTrials *related;
    DigestMap allowances; /* see rekey.c */
    cJSON *provenance;
} TuningRun;

/* Fails if the instance cannot be tuned as the settings ask. */
bool job_check(Instance *instance, const TuningSettings *settings, Error *error);
bool job_run(TuningRun *run, const Workload *workload, Error *error);

/* When the next job's share of --time ends; infinite without it. */
double job_share_end_s(const TuningRun *run);

/* On clock_now_s's scale. With 0, there is no search or there are no finals. */
typedef struct {
    double search_until_s, finals_until_s;
} JobTimes;

/* As job_run, for part of a share. Adds to `*new_trials`. */
bool job_run_within(TuningRun *run, const Workload *workload, JobTimes times, size_t *new_trials, Error *error);

#endif
