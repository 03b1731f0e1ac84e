/* Resuming: a trial of the journal counts again if its context is still the same, and its plan or its binary. */
#ifndef TUNEFORK_SCHEDULE_HISTORY_H
#define TUNEFORK_SCHEDULE_HISTORY_H

#include "schedule/ledger.h"
#include "search/search.h"
#include "store/store.h"

typedef struct {
    Store *store;             /* of the ledger's journal */
    double compile_timeout_s; /* a compile that was cut off sooner is tried again */
    /* For rekey.h. */
    DigestMap *allowances; /* empty at the start of a run */
    double deadline_s;
    void (*tick)(void *context); /* called while it waits */
    void *context;
} HistorySettings;

/* Fills the ledger and the search. */
bool history_resume(Ledger *ledger, Search *search, const HistorySettings *settings, Error *error);

#endif
