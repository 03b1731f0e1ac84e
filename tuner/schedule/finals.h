/* From a search's trials to a stored result: the shortlist meets the incumbents and the baselines in a contest, the
 * disqualified are recorded and replaced, and the winner is written to the journal and the winners file. */
#ifndef TUNEFORK_SCHEDULE_FINALS_H
#define TUNEFORK_SCHEDULE_FINALS_H

#include "schedule/ledger.h"

typedef struct {
    const char *winners_path;
    const cJSON *provenance;  /* of the run */
    const cJSON *last_result; /* the journal's, which stands in for one missing from the winners file; may be NULL */
    bool hurried, sanitize;
    bool retime; /* even when nothing has changed since the stored result */
    bool profile;
} FinalsSettings;

/* The result, with "reused": true when it is the stored one. If nothing is valid it has no "winner", and what was
 * stored is left alone. */
cJSON *finals_run(Venue *venue, Ledger *ledger, const FinalsSettings *settings, Error *error);

#endif
