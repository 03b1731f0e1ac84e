/* What became of one variant. A bad candidate is a Trial like any other, never an error. */
#ifndef TUNEFORK_MODEL_TRIAL_H
#define TUNEFORK_MODEL_TRIAL_H

#include "base/json.h"
#include "model/energy.h"
#include "model/statistics.h"

/* Part of every measurement's key. Change it when validation or timing would judge a variant differently. */
#define MEASUREMENT_RULES "rules 2"

typedef enum {
    OUTCOME_TIMED,
    OUTCOME_REJECTED, /* by the script or by the device's limits */
    OUTCOME_COMPILE_ERROR,
    OUTCOME_COMPILE_TIMEOUT,
    OUTCOME_REFUSED, /* the launch was */
    OUTCOME_FAULT,
    OUTCOME_HANG,
    OUTCOME_WRONG,
    OUTCOME_COUNT,
} Outcome;

extern const char *const outcome_names[OUTCOME_COUNT];

/* Over a plan's launches: the most of each, and the least occupancy. */
typedef struct {
    int64_t registers, spill_bytes, shared_bytes;
    double occupancy; /* resident threads over the most an SM holds */
} Resources;

typedef struct {
    Outcome outcome;
    const char *detail;   /* why it failed; "" when timed */
    const char *warnings; /* the compiler's; may be "" */
    Timing timing;
    Energy energy; /* only under that objective */
    double error;  /* the largest relative error over outputs and input sets */
    Resources resources;
} Trial;

/* `detail` must outlive the trial. */
Trial trial_failure(Outcome outcome, const char *detail);
/* Equal for failures of one outcome whose first lines differ only in their numbers. */
Digest trial_cause(const Trial *trial);
/* Adds the trial's fields to `object`, leaving out those that say nothing. */
void trial_encode(const Trial *trial, cJSON *object);
void trial_decode(Decoder *decoder, const cJSON *json, Trial *trial);

#endif
