/* The loop that joins a search to whatever measures its proposals. Live runs and replays both go through it. */
#ifndef TUNEFORK_SCHEDULE_SEARCH_LOOP_H
#define TUNEFORK_SCHEDULE_SEARCH_LOOP_H

#include "search/search.h"

typedef enum {
    AWAIT_RESULT,  /* `config` and `cost` are set */
    AWAIT_ROOM,    /* no result yet, but another proposal is welcome */
    AWAIT_STOPPED, /* time is up, or the user interrupted */
    AWAIT_FAILED,
} AwaitStatus;

typedef struct {
    void *context;
    bool (*has_room)(void *context);
    bool (*submit)(void *context, const Config *config, Error *error);
    /* Called only while a submitted configuration has no result. */
    AwaitStatus (*await)(void *context, Config *config, double *cost, Error *error);
} Evaluator;

/* Runs until the search has nothing more to propose or the evaluator stops. Adds the time spent choosing to
 * `*proposing_s`. */
bool search_loop_run(Search *search, const Evaluator *evaluator, double *proposing_s, Error *error);

#endif
