/* The trials of one testbed, those of earlier runs included: an index in memory over records in the journal. A later
 * record about the same configuration, or the same binary, overrules an earlier one. */
#ifndef TUNEFORK_SCHEDULE_TRIAL_INDEX_H
#define TUNEFORK_SCHEDULE_TRIAL_INDEX_H

#include "model/result.h"
#include "schedule/testbed.h"
#include "store/journal.h"

typedef struct {
    Digest binary_key; /* none when it never compiled */
    int64_t offset;    /* of its record */
    float span_ns, cost;
    uint16_t family;
    uint8_t outcome;
    bool counts; /* it is the latest word on a configuration of the present space */
    bool below_floor;
} TrialEntry;

typedef struct {
    const Testbed *testbed;
    Journal *journal;
    Digest context;
    Digest nvcc;      /* the version that compiled the entries that count; none if NVRTC did */
    double started_s; /* of the run */
    TrialEntry *entries;
    size_t entry_count, entry_capacity;
    DigestMap by_config, by_binary;
    size_t trial_count, outcome_counts[OUTCOME_COUNT]; /* of the entries that count */
    double *best_cost;                                 /* a family; 0 until one of its trials is timed */
} TrialIndex;

/* An empty one, of the testbed's present context. */
TrialIndex trial_index_make(const Testbed *testbed, Journal *journal, double started_s);
void trial_index_free(TrialIndex *trials);

/* Indexes a record that is in the journal. `config` is NULL when it is outside the present space. Returns whether
 * it is the first about that configuration. */
bool trial_index_add(TrialIndex *trials, const Config *config, const cJSON *record, const Trial *trial, int64_t offset);
/* Appends a build's trial to the journal, and indexes it. */
bool trial_index_record(TrialIndex *trials, const Config *config, const Build *build, double measure_s, Error *error);
/* Records that a stored configuration's binary has failed, unless that is known. It may be outside the space. */
bool trial_index_disqualify(TrialIndex *trials, const char *family, const cJSON *values, const Build *build,
                            Error *error);

/* Makes a configuration's trial count no longer, in this run only. */
void trial_index_retract(TrialIndex *trials, const Config *config);

/* Whether an entry, which may be NULL, counts and was timed, and its binary has not failed since. */
bool trial_index_stands(const TrialIndex *trials, const TrialEntry *entry);
/* The latest entry for a configuration, or for a binary; NULL when there is none. */
const TrialEntry *trial_index_find(const TrialIndex *trials, const Config *config);
const TrialEntry *trial_index_find_binary(const TrialIndex *trials, Digest binary_key);
/* Reads an entry's record back. Either result may be NULL. */
bool trial_index_read(const TrialIndex *trials, const TrialEntry *entry, Arena *arena, Config *config, Trial *trial,
                      Error *error);
/* The best over all families, or 0. */
double trial_index_best_cost(const TrialIndex *trials);

/* The number of trials in several trial indexes. Adds to `outcome_counts` unless that is NULL. */
size_t trial_index_total(const TrialIndex *const *indexes, size_t count, size_t outcome_counts[OUTCOME_COUNT]);
/* With the commonest causes of failure. The list `examples` keeps their configurations. */
bool trial_index_summarise(const TrialIndex *const *indexes, size_t count, Arena *arena, cJSON *examples,
                           ResultSearch *search, Error *error);

#endif
