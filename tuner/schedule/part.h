/* One search: of the task's own parameters, or of a problem of one of its stages. */
#ifndef TUNEFORK_SCHEDULE_PART_H
#define TUNEFORK_SCHEDULE_PART_H

#include "schedule/trial_index.h"
#include "search/search.h"

typedef struct {
    Config config;
    Digest binary_key;
    double cost;
} Variant;

typedef struct Part {
    Testbed *testbed;
    TrialIndex *trials;
    Search *search;
    Variant *variants; /* in a network, the valid ones, cheapest first, each binary once */
    size_t variant_count, variant_capacity;
    size_t pending;    /* proposed and not yet recorded */
    size_t since_gain; /* trials since the best last improved by more than noise */
    double floor_ns;   /* the least of its plans' in this run; 0 when unknown */
    bool exhausted;
    DigestMap proposed;
    /* The rest is a stage's alone. */
    struct Part *pilot; /* the sibling that explores for it, or itself */
    size_t pilot_number;
    struct Sketch *source; /* whose network gives it inputs */
    bool captured;
    double traffic_ns; /* of a region: what the memory needs for its bytes */
    double *log_sizes;
    size_t dimension_count;
    Config *earlier; /* what earlier runs chose */
    size_t earlier_count, earlier_capacity;
    Config *deferred; /* what its search proposed in families that were far behind, oldest first */
    size_t deferred_count, deferred_capacity;
} Part;

typedef struct {
    Part **list; /* the first is the task's own */
    size_t count, capacity;
} Parts;

/* Fills the variants from the trial index. Trials of whole networks are left out. */
bool part_load(Part *part, Error *error);
/* Appends a build's trial to the journal, and lets the search and the variants know. */
bool part_record(Part *part, const Config *config, const Build *build, double measure_s, Error *error);
/* Records that a valid variant has failed after all. */
bool part_disqualify(Part *part, const Config *config, const Trial *failure, Error *error);

/* Whether it was proposed in this run or tried in an earlier one. */
bool part_has_tried(const Part *part, const Config *config);
/* Of a configuration that is valid; otherwise infinity. */
double part_cost(const Part *part, const Config *config);
/* Whether the variant that `choices` gives each of a plan's calls is known to be valid. */
bool parts_vouch_for(const Parts *parts, const cJSON *choices, const Plan *plan);
/* NULL when there is no such problem. */
Part *parts_find(const Parts *parts, const char *problem);
/* Adds to `outcome_counts` unless that is NULL. */
size_t parts_count_trials(const Parts *parts, size_t *outcome_counts);

#endif
