/* The union of several journals of one task and GPU, written in an order that depends only on its records: runs by
 * date, each followed by what it recorded, and last the results that stand, so that no date decides among those.
 *
 * A reader lets a later trial overrule an earlier one about the same plan or binary, but across journals "later"
 * means nothing. So a failure outweighs a timing, and is repeated at the end if a timing would otherwise follow it.
 * The exception is a hang or compile timeout that its own journal went on to time, given a longer limit. */
#ifndef TUNEFORK_STORE_JOURNAL_UNION_H
#define TUNEFORK_STORE_JOURNAL_UNION_H

#include "store/winners.h"

typedef struct JournalUnion JournalUnion;

JournalUnion *journal_union_create(void);
void journal_union_free(JournalUnion *all);

/* Adds a journal, and appends a copy of each of its "run" records to the array `runs`. */
bool journal_union_add(JournalUnion *all, const char *path, cJSON *runs, Error *error);
/* Call once, after the last add. */
void journal_union_settle(JournalUnion *all);
/* Marks the entries of a result that any journal has disqualified. */
void journal_union_judge(const JournalUnion *all, Result *result);
/* Appends the whole journal, which is to be at `path`. `winners` are sorted. */
bool journal_union_print(const JournalUnion *all, const Winners *winners, const char *path, Text *text, Error *error);

#endif
