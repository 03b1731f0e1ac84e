/* Resuming: a trial of the journal counts again if its context is still the same, and its plan or its binary. */
#ifndef TUNEFORK_SCHEDULE_RESUME_H
#define TUNEFORK_SCHEDULE_RESUME_H

#include "schedule/search_frame.h"
#include "schedule/trial_index.h"
#include "search/search.h"
#include "store/store.h"

typedef struct {
    Store *store;             /* of the trials' journal */
    double compile_timeout_s; /* a compile that was cut off sooner is tried again */
    DigestMap *allowances;    /* for rekey.h */
    const SearchFrame *frame;
} ResumeSettings;

/* Fills the trial index and the search. */
bool resume_trials(TrialIndex *trials, Search *search, const ResumeSettings *settings, Error *error);

#endif
