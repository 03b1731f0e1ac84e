/* Moves what no run will use again out of a journal and into <task>.archive.jsonl, so that a journal's length follows
 * the present kernels and not their history. docs/formats.md says what counts as dead. */
#ifndef TUNEFORK_STORE_ARCHIVE_H
#define TUNEFORK_STORE_ARCHIVE_H

#include "store/journal_index.h"
#include "store/winners.h"

/* Does nothing while the dead records are few. The caller keeps other runs out, and `index` is up to date; after this
 * it describes a file that may have been replaced. On failure the journal is as it was. */
bool archive_dead_records(const JournalIndex *index, const Winners *winners, Error *error);

#endif
