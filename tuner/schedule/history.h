/* Resuming: a trial of the journal counts again if its context and its plan are still the same. */
#ifndef TUNEFORK_SCHEDULE_HISTORY_H
#define TUNEFORK_SCHEDULE_HISTORY_H

#include "schedule/ledger.h"
#include "search/search.h"
#include "store/journal_index.h"

typedef struct {
    const JournalIndex *index; /* of the ledger's journal */
    double compile_timeout_s;  /* a compile that was cut off sooner is tried again */
} HistorySettings;

/* Fills the ledger and the search. */
bool history_resume(Ledger *ledger, Search *search, const HistorySettings *settings, Error *error);

#endif
