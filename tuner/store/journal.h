/* The journal: a header line, then one JSON record a line, which a run only appends to. A record counts once its
 * newline is written, so a crash costs at most the record being written. Appends take a lock, and any number of runs
 * can share one file. Records have a "record" field: see docs/formats.md. */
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
    int presence; /* a shared lock, which keeps the file from being replaced; -1 for a reader */
} Journal;

/* Makes the file and its folders if they are missing. `path` must outlive the journal. */
bool journal_open(Journal *journal, const char *path, const char *task, const char *gpu, Error *error);
/* On failure the file is as it was. `offset` may be NULL. */
bool journal_append(Journal *journal, const cJSON *record, int64_t *offset, Error *error);
/* Whole lines, as a journal has them. */
bool journal_append_lines(Journal *journal, const Text *lines, Error *error);
bool journal_sync(const Journal *journal, Error *error);
/* Appends a record's line to `lines`; fails if it is too long to be read again. */
bool journal_print(Text *lines, const cJSON *record, const char *path, Error *error);

/* How far a journal has been read. It starts zeroed, and is past a record while that is visited. */
typedef struct {
    int64_t offset;
    size_t line_count;
} JournalCursor;

/* Leaves the journal zeroed if there is no such file. */
bool journal_open_to_read(Journal *journal, const char *path, Error *error);
/* As journal_read, from the cursor on. */
bool journal_read_on(const Journal *journal, JournalCursor *cursor, JournalVisitor *visit, void *context, Error *error);
cJSON *journal_record_at(const Journal *journal, int64_t offset, Error *error);
/* Forces what was appended onto the disk, and closes. A zeroed Journal is closed already. */
void journal_close(Journal *journal);

/* Keeps runs from opening the journal, and fails if one has it open. Returns a descriptor to close, or -1. */
int journal_exclude_runs(const char *path, Error *error);
/* The same for a run that is about to close its journal, which it may not append to afterwards. */
bool journal_is_alone(const Journal *journal);

#endif
