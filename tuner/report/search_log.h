/* The trials of one search, gathered from a journal: the latest word on each configuration, in the order first tried,
 * with names and values held once. */
#ifndef TUNEFORK_REPORT_SEARCH_LOG_H
#define TUNEFORK_REPORT_SEARCH_LOG_H

#include "model/result.h"

/* Distinct JSON values, numbered in the order met. */
typedef struct {
    cJSON *list;
    DigestMap positions;
} ValueSet;

typedef struct {
    const char *name;
    ValueSet values;
} LoggedParameter;

/* A script that gains or loses a parameter gives a second family of the same name. */
typedef struct {
    const char *name;
    LoggedParameter *parameters;
    size_t parameter_count;
} LoggedFamily;

typedef struct {
    size_t family;
    const uint32_t *values; /* positions in each parameter's value set */
    Digest variant, plan_key, binary_key;
    Digest edition; /* the script, sources and family that it was made from */
    Outcome outcome;
    bool below_floor;
    size_t cause; /* of a failure */
    double span_ns, cost;
    double searched_s; /* the time spent on this search when it was first tried, over all runs */
    Resources resources;
} LoggedTrial;

typedef struct {
    Digest context;
    cJSON *identity; /* "stage", "shape", "precision" and any "objective" */
    LoggedFamily *families;
    LoggedTrial *trials;
    size_t family_count, family_capacity, trial_count, trial_capacity;
    ValueSet causes; /* an example of each: "outcome", "family", "config" and "detail" */
    /* The rest is the module's own. */
    DigestMap family_of, trial_of, failure_of;
    size_t last_run;
    double last_elapsed_s, searched_s;
} SearchLog;

typedef struct {
    SearchLog *logs;
    size_t count, capacity;
    DigestMap log_of;
    size_t run_count;
    Arena arena;
} SearchLogs;

/* `journal_path` may be NULL. Free the search logs even on failure. */
bool search_logs_read(SearchLogs *logs, const char *journal_path, Error *error);
void search_logs_free(SearchLogs *logs);
/* The search of a context, without the trials of older kernels than those of `result`, which may be NULL. NULL when the
 * journal has none. */
SearchLog *search_logs_find(SearchLogs *logs, Digest context, const Result *result);

/* Whether it could have won. */
static inline bool logged_trial_is_valid(const LoggedTrial *trial) {
    return trial->outcome == OUTCOME_TIMED && !trial->below_floor;
}

#endif
