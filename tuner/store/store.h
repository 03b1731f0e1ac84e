/* What is stored of one task on one model of GPU. The journal is the record: its latest result of each subject stands,
 * less what later trials have disqualified. The winners file is a copy of those that can travel alone, so a result
 * that only it has came from elsewhere, and counts as the latest. No date decides anything. */
#ifndef TUNEFORK_STORE_STORE_H
#define TUNEFORK_STORE_STORE_H

#include "store/journal_index.h"
#include "store/winners.h"

/* Either path may be NULL, or name no file. */
typedef struct {
    const char *winners, *journal;
} StorePaths;

StorePaths store_paths(Arena *arena, const char *folder, const char *gpu, const char *task);
/* Those of every GPU under `folder` that has either file, sorted. */
StorePaths *store_find(Arena *arena, const char *folder, const char *task, size_t *count);

/* For reading only. The winners are sorted, and have no names if neither file exists. Free them even on failure. */
bool store_load(Winners *winners, StorePaths paths, Error *error);

/* For adding to. It must not move once it is open. */
typedef struct {
    StorePaths paths;
    Winners winners;
    Journal journal;
    JournalIndex index;
    /* The rest is the module's own. */
    DigestMap recorded;      /* the offset of each result that the journal has had */
    DigestMap generations;   /* the highest of each subject */
    DigestMap binary_key_of; /* positions among `binary_keys`, by source key */
    Digest *binary_keys;
    size_t binary_key_count, binary_key_capacity;
    size_t unsaved_count;
    bool is_garbled, is_open;
} Store;

/* Writes nothing if a file is there that cannot be read. Close it even on failure. */
bool store_open(Store *store, StorePaths paths, const char *task, const char *gpu, Error *error);
/* Brings the winners file up to date and archives what is dead. */
bool store_close(Store *store, Error *error);

/* Takes in what this run and others have appended. Results that were found before may be freed. */
bool store_refresh(Store *store, Error *error);
/* Takes in what this run and others have appended, which may free results that were found before. Sets `*result` to the
 * subject's, or to NULL. */
bool store_result(Store *store, Digest subject, const Result **result, Error *error);
int64_t store_next_generation(const Store *store, Digest subject);

/* Hold this from store_result to store_add, so that runs which share a folder meet each other's results. Returns a
 * descriptor to close, or -1. */
int store_lock(const Store *store, Error *error);
/* Appends to the journal. A large winners file follows only now and then, so that a sweep's cost stays linear. */
bool store_add(Store *store, const Result *result, Error *error);
/* These record what no trial in the result's own context shows. The first fails each entry of that one's variant. */
bool store_mark_failed(Store *store, const Result *result, const ResultEntry *entry, const Trial *trial, Error *error);
bool store_mark_stale(Store *store, const Result *result, const char *why, Error *error);

/* Records of the journal. */
cJSON *store_result_record(const Result *result);
cJSON *store_stale_record(const Result *result, const char *why);

/* What the journal says that a plan compiles to, or none. `source_key` covers the plan, the target and the compiler. */
Digest store_binary_key(const Store *store, Digest source_key);
bool store_add_binary_key(Store *store, Digest source_key, Digest binary_key, Error *error);
/* NULL when the record is damaged. */
Result *store_read_result(const cJSON *record, Error *error);

#endif
