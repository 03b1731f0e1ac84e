/* Where a journal's trials and results lie, so that a run reads it once however many shapes and stages it has. */
#ifndef TUNEFORK_STORE_JOURNAL_INDEX_H
#define TUNEFORK_STORE_JOURNAL_INDEX_H

#include "model/result.h"
#include "store/journal.h"

/* Keys are the low halves of digests, and 0 where there is none. */
typedef struct {
    int64_t offset;
    uint64_t variant, plan, binary;
    uint64_t edition; /* its context, family and sources */
    uint32_t length;  /* with its newline */
    uint32_t context; /* a position among the contexts */
    uint32_t next;    /* the next trial of that context; 0 after the last */
    uint8_t outcome;
    bool can_guide; /* a timing of the whole task, from which another search may learn */
} IndexedTrial;

typedef struct {
    Digest key;
    Digest label; /* its stage, shape, precision and objective */
    uint32_t first, last;
    bool has_failed_binary;
} IndexedContext;

typedef struct {
    int64_t offset;
    uint32_t length;
    Digest subject;
} IndexedResult;

typedef struct {
    Journal file; /* for journal_record_at */
    JournalCursor cursor;
    IndexedTrial *trials;
    IndexedContext *contexts;
    IndexedResult *results;
    size_t trial_count, trial_capacity, context_count, context_capacity, result_count, result_capacity;
    DigestMap context_positions;
} JournalIndex;

/* Takes in what has been appended to the file since the last call; the index starts zeroed. `visit`, which may be NULL,
 * sees each of those records that is no trial. A missing file has none. `path` must outlive the index. */
bool journal_index_update(JournalIndex *index, const char *path, JournalVisitor *visit, void *context, Error *error);
void journal_index_free(JournalIndex *index);

/* A context's trials, in order; NULL after the last. */
const IndexedTrial *journal_index_first(const JournalIndex *index, Digest context);
bool journal_index_visit(const JournalIndex *index, Digest key, JournalVisitor *visit, void *context, Error *error);

/* The latest trial of the binary that an entry of `result` ran; NULL when there is none. */
const IndexedTrial *journal_index_verdict(const JournalIndex *index, const Result *result, const ResultEntry *entry);
/* Whether anything that compiled has failed in the result's context. */
bool journal_index_has_failure(const JournalIndex *index, const Result *result);

#endif
