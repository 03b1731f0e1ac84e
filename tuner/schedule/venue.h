/* One instance set up on the GPUs of one model: where its variants are measured. The GPUs are given the problem only
 * when something is to be measured, so a finished job costs no compile. */
#ifndef TUNEFORK_SCHEDULE_VENUE_H
#define TUNEFORK_SCHEDULE_VENUE_H

#include "compile/build.h"
#include "model/objective.h"
#include "schedule/rig.h"
#include "space/space.h"

/* Every record and result names its stage; a task that declares none has this one. */
#define MAIN_STAGE "main"

typedef enum { VENUE_UNUSED, VENUE_COMPILING, VENUE_LOADING, VENUE_READY } VenueState;

/* Fill in the first seven fields. It must not move once it is in use. */
typedef struct {
    Rig *rig;
    Station *stations; /* finalists are compared on the first */
    size_t station_count;
    Instance *instance;
    CacheMode cache;
    TimerKind timer;
    Objective objective;
    VenueState state;
    Build support, reference;
} Venue;

/* Digest of all that makes two measurements of one plan comparable: the problem, the GPU, the compiler, the rules. */
Digest venue_context(const Venue *venue);
/* {stage, shape, sizes, precision, cache, timer}, and an objective other than time: what a result is a result of. */
cJSON *venue_identity(const Venue *venue);

/* `wanted`, or time, with a warning, if one of the stations cannot measure it. */
Objective venue_feasible_objective(const Station *stations, size_t count, Objective wanted);

/* Takes the next step toward VENUE_READY, without waiting. Prints the task's own warnings on arriving. */
bool venue_prepare(Venue *venue, Error *error);
bool venue_await(Venue *venue, Error *error);
/* The "problem" request, once the venue is past compiling. */
cJSON *venue_problem_request(const Venue *venue);
void venue_close(Venue *venue);

#endif
