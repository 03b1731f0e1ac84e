/* Runs builds under compute-sanitizer's memcheck and racecheck, in workers of their own. */
#ifndef TUNEFORK_SCHEDULE_SANITIZE_H
#define TUNEFORK_SCHEDULE_SANITIZE_H

#include "schedule/venue.h"

typedef enum { SANITIZE_NEVER, SANITIZE_IF_POSSIBLE, SANITIZE_REQUIRED } Sanitizing;

/* Whether a stored result's "validation" has all that the sanitizer could add to it now. */
bool sanitize_is_satisfied(Sanitizing sanitizing, const cJSON *validation);
/* Fails, saying where it looked, unless the program is there. */
bool sanitize_check_available(Error *error);
/* A build that either tool objects to becomes OUTCOME_WRONG, with the start of the report. The venue is ready. */
bool sanitize_builds(Venue *venue, Build **builds, size_t count, Error *error);

#endif
