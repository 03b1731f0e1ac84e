/* What a search has from the run that it is part of. */
#ifndef TUNEFORK_SCHEDULE_SEARCH_FRAME_H
#define TUNEFORK_SCHEDULE_SEARCH_FRAME_H

#include <stddef.h>

typedef struct {
    size_t new_trials, shared_measurements;
    double proposing_s, planning_s;
} SearchTotals;

typedef struct {
    double deadline_s; /* on clock_now_s's scale; INFINITY for none */
    /* Called often, for the progress line. */
    void (*tick)(void *context);
    void *context;
    SearchTotals *totals;
} SearchFrame;

#endif
