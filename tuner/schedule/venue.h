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

/* Fill in the first eight fields. It must not move once it is in use. */
typedef struct {
    Rig *rig;
    Station *stations; /* finalists are compared on the first */
    size_t station_count;
    Instance *instance;
    CacheMode cache;
    TimerKind timer;
    Objective objective;
    const Instance *task; /* of a stage's instance; otherwise NULL */
    bool unaudited;
    bool is_tentative; /* see gpu/protocol.h */
    /* Told when a stage's variant, an element of an entry's "stages", fails in vetting; may be NULL. */
    bool (*condemn_stage)(void *context, const cJSON *choice, const Trial *failure, Error *error);
    void *context;
    DigestMap vetted;        /* by binary key; see schedule/vetting.h */
    const char *unsanitized; /* why the sanitizer did not check one of those; else NULL */
    VenueState state;
    Build support, reference;
    Digest reference_key; /* of a reference that is a kernel, once it is known; see binary_keys.h */
    cJSON *reply;         /* the first to its problem */
} Venue;

/* What its records name as their stage, and the name of the task's shape. */
const char *venue_stage(const Venue *venue);
const char *venue_shape(const Venue *venue);
/* Digest of all that makes two measurements of one plan comparable: the problem, the GPU, the compiler, the rules. It
 * needs reference_key. */
Digest venue_context(const Venue *venue);
/* {stage, shape, sizes, precision, cache, timer}, and an objective other than time: what a result is a result of. */
cJSON *venue_identity(const Venue *venue);

/* `wanted`, or time, with a warning, if one of the stations cannot measure it. */
Objective venue_feasible_objective(const Station *stations, size_t count, Objective wanted);

/* Starts compiling the reference, if it has not, and says whether that is done. */
bool venue_compile(Venue *venue, bool *compiled, Error *error);
/* Gives a station the problem unless it has it, once that is compiled. Other venues may take their turns there. */
void venue_occupy(Venue *venue, Station *station);
/* Prints the script's own warnings, the first time that a station has loaded the problem. */
void venue_note_reply(Venue *venue, const Station *station);

/* Tells the user, and adds to the warnings that results are stored with, once. The venue has been ready. */
void venue_warn(Venue *venue, const char *format, ...) PRINTF_LIKE(2);

/* Takes the next step toward VENUE_READY, where all the stations have the problem, without waiting. */
bool venue_prepare(Venue *venue, Error *error);
bool venue_await(Venue *venue, Error *error);
/* Has the first station, which is idle and has the problem, answer a request. Takes over the request; the caller
 * deletes the reply. */
cJSON *venue_ask(Venue *venue, cJSON *request, Error *error);
/* The "problem" request, once the venue is past compiling. */
cJSON *venue_problem_request(const Venue *venue);
void venue_close(Venue *venue);

#endif
