/* What the files of a contest share. */
#ifndef TUNEFORK_SCHEDULE_FINALS_CONTEST_STATE_H
#define TUNEFORK_SCHEDULE_FINALS_CONTEST_STATE_H

#include "schedule/finals/sanitize.h"
#include "schedule/trial_index.h"

/* In the order that wins a tie. The last three never win. */
typedef enum {
    STANDING_WINNER,
    STANDING_FAMILY_BEST,
    STANDING_CHALLENGER,
    STANDING_GENERAL,
    STANDING_UNTUNED, /* a network with every stage at its default */
    STANDING_BASELINE
} Standing;

typedef struct Contestant {
    Standing standing;
    const char *family;
    cJSON *config;
    bool unlisted_values; /* some came from --set, not from the script */
    Config position;      /* in the present space; a challenger's alone */
    bool is_default;
    bool is_recalled;              /* its trial is the journal's */
    bool is_provisional;           /* stored on the way by a search, so it has no claim on a tie */
    bool has_widest_tie;           /* a stored winner that is timed again: it ties whatever the intervals */
    Build build;                   /* its trial becomes the verdict */
    cJSON *libraries;              /* a baseline's calls */
    cJSON *counters;               /* see schedule/finals/counters.h */
    cJSON *steps_ns;               /* after an itemised contest, where the timer could tell */
    Digest fewer_sms_key;          /* see schedule/finals/fewer_sms.h */
    const struct Contestant *twin; /* an earlier one with the same binary, which runs for both */
} Contestant;

/* From the most thorough to the least. */
typedef enum {
    CONTEST_FINALS,
    CONTEST_PROVISIONAL, /* the finals will follow, and warn of the conditions then */
    CONTEST_REHEARSAL,   /* its figures are not reported, so it has no baselines, fresh inputs, vetting or warnings */
    CONTEST_RECALLED,    /* a rehearsal in which none runs whose binary has a trial already */
    CONTEST_ITEMISED,    /* a rehearsal that times each step, always by span */
    CONTEST_CHOOSING,    /* only the baselines' algorithms are timed */
} ContestKind;

typedef struct {
    ContestKind kind;
    Testbed *testbed;
    const TrialIndex *trials; /* of earlier verdicts; may be NULL */
    bool hurried;             /* few samples and no baselines, for an interrupted run */
    double deadline_s;        /* samples are fewer if they would last beyond it; infinite for none */
    Sanitizing sanitizing;
    Contestant **contestants;
    size_t count, capacity;
    int64_t seed; /* of the fresh inputs */
    cJSON *conditions;
} Contest;

#endif
