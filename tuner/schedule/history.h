/* What earlier runs left behind. A trial whose plan is still the same is resumed; any other timed trial of the task,
 * from another shape, precision, GPU or version of the kernel, only guides the search. */
#ifndef TUNEFORK_SCHEDULE_HISTORY_H
#define TUNEFORK_SCHEDULE_HISTORY_H

#include "schedule/ledger.h"
#include "search/search.h"

typedef struct {
    /* Folders of results whose journals for this task, for any GPU, guide the search. None for a cold start. */
    const char **folders;
    size_t folder_count;
    double compile_timeout_s; /* a compile that was cut off sooner is tried again */
} HistorySettings;

/* Fills the ledger and the search. `*last_result` becomes the journal's latest result for this venue, or NULL. */
bool history_load(Ledger *ledger, Search *search, const HistorySettings *settings, cJSON **last_result, Error *error);

/* Where a journal's trials are, so that a hundred stages need not each read all of it. Free `trials`. */
typedef struct {
    struct IndexedTrial {
        Digest context;
        int64_t offset;
    } * trials;
    size_t count, capacity;
} HistoryIndex;

bool history_index(HistoryIndex *index, const Journal *journal, Error *error);
/* Visits those of the ledger's context, in order. */
bool history_revisit(const HistoryIndex *index, const Ledger *ledger, JournalVisitor *visitor, void *context,
                     Error *error);
/* Fills the ledger and the search from those alone. */
bool history_resume(Ledger *ledger, Search *search, const HistorySettings *settings, const HistoryIndex *index,
                    Error *error);

#endif
