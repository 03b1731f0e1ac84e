/* The journal: a header line, then one JSON record a line, only ever appended to. A record counts once its newline
 * is written, so a crash costs at most the record being written. Appends take a lock, and any number of runs can
 * share one file. Records have a "record" field: "run", "trial" or "result" (see docs/formats.md). */
#ifndef TUNEFORK_STORE_JOURNAL_H
#define TUNEFORK_STORE_JOURNAL_H

#include "store/format.h"

/* `record` lasts for the call. `offset` finds it again with journal_record_at. */
typedef bool JournalVisitor(void *context, const cJSON *record, int64_t offset, Error *error);

/* Visits the header, then every record, holding one at a time. A missing or empty file has none. Damaged lines are
 * skipped with a warning, and a torn last one silently. */
bool journal_read(const char *path, JournalVisitor *visit, void *context, Error *error);

typedef struct {
    const char *path;
    int descriptor;
    int presence; /* a shared lock, which keeps a merge from replacing the file */
} Journal;

/* Makes the file and its folders if they are missing. `path` must outlive the journal. */
bool journal_open(Journal *journal, const char *path, const char *task, const char *gpu, Error *error);
/* On failure the file is as it was. `offset` may be NULL. */
bool journal_append(Journal *journal, const cJSON *record, int64_t *offset, Error *error);
cJSON *journal_record_at(const Journal *journal, int64_t offset, Error *error);
/* Forces what was appended onto the disk, and closes. A zeroed Journal is closed already. */
void journal_close(Journal *journal);

/* Keeps runs from opening the journal, and fails if one has it open. Returns a descriptor to close, or -1. */
int journal_exclude_runs(const char *path, Error *error);

#endif
