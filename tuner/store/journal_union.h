/* The union of several journals of one task and GPU, written in an order that depends only on its records: runs by
 * date, each followed by what it recorded.
 *
 * A reader lets a later trial overrule an earlier one about the same plan or binary, but across journals "later"
 * means nothing. So a failure outweighs a timing, and is repeated at the end if a timing would otherwise follow it.
 * The exception is a hang or compile timeout that its own journal went on to time, given a longer limit. */
#ifndef TUNEFORK_STORE_JOURNAL_UNION_H
#define TUNEFORK_STORE_JOURNAL_UNION_H

#include "base/json.h"

typedef struct JournalUnion JournalUnion;

JournalUnion *journal_union_create(void);
void journal_union_free(JournalUnion *all);

/* Adds a journal, and appends a copy of each of its "run" records to the array `runs`. */
bool journal_union_add(JournalUnion *all, const char *path, cJSON *runs, Error *error);
/* Call once, after the last add. Appends the whole journal, less the results that are overturned. */
void journal_union_write(JournalUnion *all, const char *task, const char *gpu, Text *text);
/* After the write: whether a result's winner, or the best of one of its families, was disqualified. */
bool journal_union_overturns(const JournalUnion *all, const cJSON *result);

#endif
