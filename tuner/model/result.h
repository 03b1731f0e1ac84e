/* A result: what the finals found at one stage, shape, precision, cache mode, timer and objective. It keeps the JSON
 * that docs/formats.md describes, so that fields of a later version survive; everything else reads this type. */
#ifndef TUNEFORK_MODEL_RESULT_H
#define TUNEFORK_MODEL_RESULT_H

#include "model/device.h"
#include "model/objective.h"
#include "model/range.h"

/* From the best to the worst. A result has the worst that applies. */
typedef enum {
    RESULT_VALID,
    RESULT_DISTURBED,   /* other processes had the GPU open while it was timed */
    RESULT_UNVALIDATED, /* the script had no reference */
    RESULT_STALE,       /* it is not what the script gives today, or older rules validated it */
    RESULT_FAILED,      /* it has no winner, or that failed a later check */
    RESULT_STATUS_COUNT,
} ResultStatus;

extern const char *const result_status_names[RESULT_STATUS_COUNT];

/* A variant or a baseline as it was measured. What it lacks is "", NULL or zero. */
typedef struct {
    const cJSON *json;
    const char *family, *label;                          /* the second is a baseline's */
    const cJSON *config, *stages, *counters, *libraries; /* the last is a baseline's */
    Digest plan_key, binary_key;
    Digest trace_key;     /* of a variant that serves other sizes too: see script/trace.h */
    Digest fewer_sms_key; /* see schedule/finals/fewer_sms.h */
    Trial trial;          /* its error is negative where there was no reference */
    Work work;            /* written, and not read back */
    double floor_ns;
    int64_t prepared_bytes; /* what it makes of the weights outside its span */
    bool unlisted_values, vetted;
} ResultEntry;

/* A common cause of failure in the search, with an example. */
typedef struct {
    size_t count;
    const char *outcome, *stage, *family, *detail;
    const cJSON *config;
} ResultFailure;

/* What the searches of a task and its stages came to. */
typedef struct {
    size_t trial_count, outcome_counts[OUTCOME_COUNT], failure_count;
    const ResultFailure *failures;
} ResultSearch;

/* One problem of a network's winner, over all its calls. A span that is not known is zero. */
typedef struct {
    const char *problem, *label;
    size_t calls, trials;
    double span_ns, default_ns, floor_ns;
} ResultProblem;

typedef struct {
    ResultProblem *problems;
    size_t problem_count;
    size_t assembled_after; /* SIZE_MAX when its stages were never tried in place */
    double other_ns;
    bool in_place;
} ResultNetwork;

/* How the GPU fared in a contest. */
typedef struct {
    bool throttled;
    int64_t other_processes;
    const char *warnings[2]; /* of each of those; NULL where there is nothing to say */
} Conditions;

typedef struct {
    Device device;
    const char *date, *tunefork, *driver, *nvrtc, *weights;
    const char *space, *space_path; /* the script's file name, and its path from the folder of results */
    const cJSON *libraries;
    Digest script, problem_key, context, lineup;
    Digest reference_plan_key, reference_binary_key; /* of a reference that is a kernel */
    bool of_shard;
    int64_t generation; /* one more than that of any result of its subject before it; 0 where none was stored */
} Provenance;

/* The variant that serves part of a range. */
typedef struct {
    Range sizes;
    /* The range's own as it was read, but at the shape where the piece was timed, and with its entry as the winner. */
    const struct Result *result;
} ResultPiece;

typedef struct Result {
    cJSON *json;
    const char *stage, *shape, *cache, *timer;
    const cJSON *sizes;
    Precision precision;
    Objective objective;
    Digest subject; /* of those, less `shape`, which is only a label */
    Digest sizes_key;
    Digest shape_key;  /* of its sizes, and of any range */
    Digest finals_key; /* equal in all copies of one result */

    /* Each may be NULL. They, the bests of `families` and the `ties` all lie in `entries`, which has no baseline. */
    const ResultEntry *winner, *default_entry, *general;
    const ResultEntry *baseline, *families, *ties, *below_floor;
    ResultEntry *entries;
    size_t family_count, tie_count, below_floor_count, entry_count;

    ResultSearch search;
    ResultNetwork network;

    /* Of a range, whose text is its stage. A size goes to the first piece that is valid for it. */
    Range range;
    const ResultPiece *pieces; /* their entries lie in `entries` too */
    size_t piece_count;

    bool validated, provisional;
    const char *unsanitized; /* why compute-sanitizer did not check it, which may be ""; NULL if it did */
    const char *rules;       /* see MEASUREMENT_RULES */
    Conditions conditions;
    Provenance provenance;
    /* Sentences about the task, the validation and the GPU's conditions, for whoever shows or uses the result. */
    const char **warnings;
    size_t warning_count;
    const cJSON *stage_warnings; /* those of them that are of stages: a list for each problem */

    const char *staleness; /* see result_set_staleness */
    Arena arena;
} Result;

/* Takes over `json`. NULL unless it has what the program relies on; with `needs_winner`, a winner is part of that. */
Result *result_new(cJSON *json, bool needs_winner, Error *error);
Result *result_copy(const Result *result);
void result_free(Result *result);

ResultStatus result_status(const Result *result);
/* Why it is stale, even if it has failed too; NULL when it is not. */
const char *result_staleness(const Result *result);
/* Whether it has failed, or been found stale, as against merely being of older rules. */
bool result_is_withdrawn(const Result *result);
/* Why it is not valid; "" when it is. */
const char *result_reason(const Result *result);
/* Says why it is not what the script gives today, or with NULL that it is. */
void result_set_staleness(Result *result, const char *why);
/* Records, in the JSON too, that one of its entries failed a later check. */
void result_fail_entry(Result *result, const ResultEntry *entry, Outcome outcome, const char *detail);
/* Takes over what has been found against another copy of the same result. Says whether an entry failed by that. */
bool result_pool_findings(Result *result, const Result *copy);
/* Each adds fields to an object: those of its subject, with the shape's label for its sizes; "status" and any "reason".
 */
void result_encode_subject(const Result *result, cJSON *json);
void result_encode_status(const Result *result, cJSON *json);
/* A copy of its JSON for programs to read, with "task", "gpu", its status and "warnings". */
cJSON *result_describe(const Result *result, const char *task, const char *gpu);

/* Of a result's JSON; the first also of a testbed's identity. */
Digest result_subject(const cJSON *json);
Digest result_finals_key(const cJSON *json);
/* Of Shape.sizes. */
Digest result_sizes_key(const char *sizes);
/* The order of a winners file. */
int result_compare(const Result *left, const Result *right);
/* " (warm) (energy)": the stage, cache mode, timer and objective, where they are not the usual ones. */
Label result_mode_label(const Result *result);

/* Of a list like a result's "failures". They point into it. */
const ResultFailure *result_failures(const cJSON *list, Arena *arena, size_t *count);
/* Of an entry, or of a journal's trial. It points into `json`. */
ResultEntry result_entry(const cJSON *json);
/* With a NULL family, as a baseline. */
cJSON *result_entry_encode(const ResultEntry *entry);
/* Only what says which variant it is. */
cJSON *result_variant_encode(const ResultEntry *entry);
/* The element of an entry's `stages` that has this problem, or NULL. */
const cJSON *result_choice(const cJSON *stages, const char *problem);
/* Of the "conditions" of a result, or of a worker's reply. */
Conditions result_conditions(const cJSON *json, Arena *arena);
/* Of the family and configuration of an entry or a trial. */
Digest result_variant_key(const cJSON *json);
/* "", or words to follow its configuration that say what its span leaves out. */
Label result_entry_caveat(const ResultEntry *entry);
static inline bool result_entry_stands(const ResultEntry *entry) {
    return entry->trial.outcome == OUTCOME_TIMED;
}

/* A stored entry as `tune bench` has measured it again. */
typedef struct {
    const Result *result;
    const ResultEntry *stored;
    cJSON *json;                    /* the line that docs/formats.md describes */
    ResultEntry measured, baseline; /* the second is zeroed where there is none */
    bool validated, throttled;
} Retiming;

/* What the finals make a result of. With no winner, only `identity`, `search` and `below_floor` are given. */
typedef struct {
    cJSON *identity; /* see testbed_identity */
    ResultSearch search;
    bool validated, provisional;
    cJSON *winner, *ties, *families, *default_entry, *general, *baseline, *below_floor, *stage_warnings, *range;
    const ResultNetwork *network; /* NULL for a task without stages */
    double tolerance;
    int64_t fresh_seed;
    const char *unsanitized;
    const cJSON *validation, *conditions, *run; /* the worker's, and what starts the provenance; these are copied */
    Provenance provenance;                      /* its date, weights, keys and generation */
} ResultParts;

/* Takes over the parts' JSON. */
Result *result_compose(const ResultParts *parts, Error *error);
/* Adds "problem_key" and any "reference". */
void result_encode_problem_keys(const Provenance *provenance, cJSON *json);
/* Adds "outcome" and any "detail" to an entry's JSON. */
void result_encode_outcome(cJSON *entry, Outcome outcome, const char *detail);

#endif
