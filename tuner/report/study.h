/* The trials of one search, gathered from a journal: the latest word on each configuration, in the order first tried,
 * with names and values held once. */
#ifndef TUNEFORK_REPORT_STUDY_H
#define TUNEFORK_REPORT_STUDY_H

#include "model/result.h"

/* Distinct JSON values, numbered in the order met. */
typedef struct {
    cJSON *list;
    DigestMap positions;
} Glossary;

typedef struct {
    const char *name;
    Glossary values;
} StudyParameter;

/* A script that gains or loses a parameter gives a second family of the same name. */
typedef struct {
    const char *name;
    StudyParameter *parameters;
    size_t parameter_count;
} StudyFamily;

typedef struct {
    size_t family;
    const uint32_t *values; /* positions in each parameter's glossary */
    Digest variant, plan_key, binary_key;
    Digest edition; /* the script, sources and family that it was made from */
    Outcome outcome;
    bool below_floor;
    size_t cause; /* of a failure */
    double span_ns, cost;
    double searched_s; /* the time spent on this search when it was first tried, over all runs */
    Resources resources;
} StudyTrial;

typedef struct {
    Digest context;
    cJSON *identity; /* "stage", "shape", "precision" and any "objective" */
    StudyFamily *families;
    StudyTrial *trials;
    size_t family_count, family_capacity, trial_count, trial_capacity;
    Glossary causes; /* an example of each: "outcome", "family", "config" and "detail" */
    /* The rest is the module's own. */
    DigestMap family_of, trial_of, failure_of;
    size_t last_run;
    double last_elapsed_s, searched_s;
} Study;

typedef struct {
    Study *studies;
    size_t count, capacity;
    DigestMap study_of;
    size_t run_count;
    Arena arena;
} Studies;

/* `journal_path` may be NULL. Free the studies even on failure. */
bool studies_read(Studies *studies, const char *journal_path, Error *error);
void studies_free(Studies *studies);
/* The search of a context, without the trials of older kernels than those of `result`, which may be NULL. NULL when the
 * journal has none. */
Study *studies_find(Studies *studies, Digest context, const Result *result);

/* Whether it could have won. */
static inline bool study_trial_is_valid(const StudyTrial *trial) {
    return trial->outcome == OUTCOME_TIMED && !trial->below_floor;
}

#endif
