/* What a range's pieces must pass before they are stored, and the result that they make. A variant that fails is
 * excluded, after which the dispatch must be built again. */
#ifndef TUNEFORK_SCHEDULE_RANGE_CERTIFY_H
#define TUNEFORK_SCHEDULE_RANGE_CERTIFY_H

#include "schedule/range/dispatch.h"

/* Set `dispatch`. It remembers what has passed. */
typedef struct {
    Dispatch *dispatch;
    double deadline_s;
    DigestMap vetted;    /* by variant: whether the reference could take the size */
    cJSON *entries;      /* by variant and point: as a contest timed it */
    const Testbed *host; /* of the vetting, which tells it how the sanitizer fared */
    int64_t seed;
    cJSON *conditions;
} Certifier;

/* Validates each piece at its ends and at odd sizes inside, vets each variant once, and times each piece as a finalist
 * is timed. Sets `*passed` if none has failed. */
bool certify_pieces(Certifier *certifier, bool *passed, Error *error);
/* Of pieces that have passed. `provenance` has the lineup and the generation. */
Result *certify_result(const Certifier *certifier, const cJSON *identity, Provenance provenance, Error *error);
void certify_free(Certifier *certifier);

#endif
