#include "store/store.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>

#include "base/file.h"
#include "store/archive.h"

/* The winners file is written when this part of its results is new. */
enum { UNSAVED_DIVISOR = 8 };

StorePaths store_paths(Arena *arena, const char *folder, const char *gpu, const char *task) {
    return (StorePaths){format_path(&winners_format, arena, folder, gpu, task),
                        format_path(&journal_format, arena, folder, gpu, task)};
}

StorePaths *store_find(Arena *arena, const char *folder, const char *task, size_t *count) {
    size_t gpu_count = 0;
    char **gpus = file_list(arena, folder, &gpu_count);
    StorePaths *found = arena_new(arena, gpu_count, sizeof *found);
    *count = 0;
    for (size_t i = 0; i < gpu_count; i++) {
        const char *gpu_folder = path_join(arena, folder, gpus[i]);
        StorePaths paths = {path_join(arena, gpu_folder, format_file_name(&winners_format, arena, task)),
                            path_join(arena, gpu_folder, format_file_name(&journal_format, arena, task))};
        if (file_exists(paths.winners) || (file_exists(paths.journal) && !text_equal(gpus[i], RECORDED_FOLDER)))
            found[(*count)++] = paths;
    }
    return found;
}

int64_t store_next_generation(const Store *store, Digest subject) {
    size_t highest = 0;
    digest_map_get(&store->generations, subject, &highest);
    return (int64_t)highest + 1;
}

/* Makes it the latest of its subject. One that was stored without a generation gets it from its place. */
static void put_latest(Store *store, Result *result) {
    const Result *held = winners_find(&store->winners, result->subject);
    bool is_copy = held && digest_equal(held->finals_key, result->finals_key);
    int64_t *generation = &result->provenance.generation, next = store_next_generation(store, result->subject);
    if (is_copy)
        store->unsaved_count += result_pool_findings(result, held);
    if (!*generation)
        *generation = is_copy ? held->provenance.generation : next;
    if (*generation >= next)
        digest_map_put(&store->generations, result->subject, (size_t)*generation);
    winners_put(&store->winners, result);
}

Result *store_read_result(const cJSON *record, Error *error) {
    cJSON *json = cJSON_Duplicate(record, true);
    cJSON_DeleteItemFromObjectCaseSensitive(json, "record");
    return result_new(json, true, error);
}

static void take_result(Store *store, const cJSON *record, int64_t offset) {
    Result *result = store_read_result(record, &(Error){0});
    if (!result)
        return;
    digest_map_put(&store->recorded, result->finals_key, (size_t)offset);
    put_latest(store, result);
    store->unsaved_count++;
}

static void take_binary_key(Store *store, const cJSON *record) {
    digest_map_put(&store->binary_key_of, json_digest_field(record, "source_key"), store->binary_key_count);
    ARRAY_PUSH(store->binary_keys, store->binary_key_count, store->binary_key_capacity,
               json_digest_field(record, "binary_key"));
}

static void take_failure(Result *result, const cJSON *record) {
    ResultEntry failed = result_entry(record);
    for (const ResultEntry *entry = result->entries; entry < result->entries + result->entry_count; entry++)
        if (digest_equal(entry->plan_key, failed.plan_key))
            result_fail_entry(result, entry, failed.trial.outcome, failed.trial.detail);
}

static bool take_record(void *context, const cJSON *record, int64_t offset, Error *error) {
    (void)error;
    Store *store = context;
    const char *kind = json_string(record, "record", "");
    if (offset == 0 && !store->winners.header)
        winners_name(&store->winners, json_string(record, "task", ""), json_string(record, "gpu", ""));
    if (text_equal(kind, "result"))
        take_result(store, record, offset);
    if (text_equal(kind, "binary"))
        take_binary_key(store, record);
    Result *named = winners_find(&store->winners, json_digest_field(record, "subject"));
    if (!named || !digest_equal(named->finals_key, json_digest_field(record, "finals")))
        return true;
    if (text_equal(kind, "stale"))
        result_set_staleness(named, json_string(record, "reason", ""));
    if (text_equal(kind, "failed"))
        take_failure(named, record);
    return true;
}

bool store_refresh(Store *store, Error *error) {
    return !store->paths.journal ||
           journal_index_update(&store->index, store->paths.journal, take_record, store, error);
}

static bool apply_verdicts(Store *store, Result *result, Error *error) {
    size_t recorded_at = 0;
    digest_map_get(&store->recorded, result->finals_key, &recorded_at);
    for (size_t i = 0; journal_index_has_failure(&store->index, result) && i < result->entry_count; i++) {
        const ResultEntry *entry = &result->entries[i];
        const IndexedTrial *verdict = journal_index_verdict(&store->index, result, entry);
        /* What hung before it won had been given less time. */
        if (!verdict || verdict->outcome == OUTCOME_TIMED || !result_entry_stands(entry) ||
            (verdict->outcome == OUTCOME_HANG && (size_t)verdict->offset < recorded_at))
            continue;
        SCOPED(json_free) cJSON *record = journal_record_at(&store->index.file, verdict->offset, error);
        if (!record)
            return false;
        result_fail_entry(result, entry, (Outcome)verdict->outcome, json_string(record, "detail", ""));
        store->unsaved_count++;
    }
    return true;
}

/* Empties `file` into the store, and counts what the file then lacks. */
static bool join_file(Store *store, Winners *file, Error *error) {
    size_t saved_count = 0;
    store->unsaved_count = 0;
    if (file->header)
        winners_take_header(&store->winners, file);
    for (size_t i = 0; i < file->count; i++) {
        Result *result = file->results[i];
        const Result *held = winners_find(&store->winners, result->subject);
        if (digest_map_get(&store->recorded, result->finals_key, NULL) &&
            !digest_equal(held->finals_key, result->finals_key))
            continue;
        put_latest(store, result);
        file->results[i] = NULL;
        saved_count++;
    }
    store->unsaved_count += store->winners.count - saved_count;
    bool read = true;
    for (size_t i = 0; read && i < store->winners.count; i++)
        read = apply_verdicts(store, store->winners.results[i], error);
    return read;
}

/* A winners file that is not JSON is passed over, if the journal has results to take its place. */
static bool gather(Store *store, Error *error) {
    SCOPED(winners_free) Winners file = {0};
    const char *path = store->paths.winners;
    Error cause;
    store->is_garbled = false;
    bool is_sound = !path || !file_exists(path) || winners_read(&file, path, &store->is_garbled, &cause);
    bool gathered = store_refresh(store, error);
    if (gathered && !is_sound && store->is_garbled && store->winners.count)
        warn_user("%s; its results are taken from the journal", cause.message);
    else if (gathered && !is_sound)
        gathered = error_set(error, cause.status, "%s", cause.message);
    return gathered && join_file(store, &file, error);
}

static void release(Store *store) {
    winners_free(&store->winners);
    journal_index_free(&store->index);
    journal_close(&store->journal);
    digest_map_free(&store->recorded);
    digest_map_free(&store->generations);
    digest_map_free(&store->binary_key_of);
    free(store->binary_keys);
    *store = (Store){0};
}

bool store_load(Winners *winners, StorePaths paths, Error *error) {
    Store store = {.paths = paths};
    bool loaded = gather(&store, error);
    winners_sort(&store.winners);
    *winners = store.winners;
    store.winners = (Winners){0};
    release(&store);
    return loaded;
}

cJSON *store_result_record(const Result *result) {
    cJSON *record = cJSON_CreateObject();
    json_set_string(record, "record", "result");
    json_merge(record, result->json);
    return record;
}

static cJSON *record_about(const Result *result, const char *kind) {
    cJSON *record = cJSON_CreateObject();
    json_set_string(record, "record", kind);
    json_set_digest(record, "subject", result->subject);
    json_set_digest(record, "finals", result->finals_key);
    return record;
}

cJSON *store_stale_record(const Result *result, const char *why) {
    cJSON *record = record_about(result, "stale");
    json_set_string(record, "reason", why);
    return record;
}

/* Takes over `record`. */
static bool append(Store *store, cJSON *record, Error *error) {
    bool appended = journal_append(&store->journal, record, NULL, error);
    cJSON_Delete(record);
    return appended;
}

/* The journal takes in the results that came with the winners file, so that it can rebuild all of it. */
static bool record_arrivals(Store *store, Error *error) {
    bool appended = true;
    for (size_t i = 0; appended && i < store->winners.count; i++)
        if (!digest_map_get(&store->recorded, store->winners.results[i]->finals_key, NULL))
            appended = append(store, store_result_record(store->winners.results[i]), error);
    size_t unsaved_count = store->unsaved_count;
    appended = appended && store_refresh(store, error);
    store->unsaved_count = unsaved_count;
    return appended;
}

/* It may hold what the journal does not, as after a conflict in version control. */
static bool set_garbled_aside(Store *store, Error *error) {
    SCOPED(arena_free) Arena arena = {0};
    const char *path = store->paths.winners, *kept = arena_format(&arena, "%s.damaged", path);
    for (int number = 2; file_exists(kept); number++)
        kept = arena_format(&arena, "%s.damaged-%d", path, number);
    if (rename(path, kept) != 0)
        return error_set(error, STATUS_BAD_INPUT, "cannot rename %s: %s", path, strerror(errno));
    warn_user("the damaged file is kept as %s", kept);
    return true;
}

/* Under the lock. The file is read each time, since something else than a run may have replaced it. */
static bool save(Store *store, Error *error) {
    bool saved = gather(store, error) && (!store->is_garbled || set_garbled_aside(store, error)) &&
                 record_arrivals(store, error) &&
                 (!store->unsaved_count || winners_write(store->paths.winners, &store->winners, error));
    store->unsaved_count = 0;
    store->is_open = saved;
    return saved;
}

int store_lock(const Store *store, Error *error) {
    SCOPED(arena_free) Arena arena = {0};
    const char *path = path_hidden(&arena, store->paths.winners, "lock");
    int lock = file_lock(path, LOCK_EX);
    if (lock < 0)
        error_format(error, STATUS_BAD_INPUT, "cannot lock %s: %s", path, strerror(errno));
    return lock;
}

static bool lock_and_save(Store *store, Error *error) {
    SCOPED(file_close) int lock = store_lock(store, error);
    return lock >= 0 && save(store, error);
}

bool store_open(Store *store, StorePaths paths, const char *task, const char *gpu, Error *error) {
    *store = (Store){.paths = paths};
    SCOPED(winners_free) Winners file = {0};
    bool is_sound =
        file_exists(paths.journal) || !file_exists(paths.winners) || winners_read(&file, paths.winners, NULL, error);
    return is_sound && journal_open(&store->journal, paths.journal, task, gpu, error) && lock_and_save(store, error);
}

bool store_close(Store *store, Error *error) {
    bool saved = !store->is_open || lock_and_save(store, error);
    Error cause;
    if (saved && store->is_open && journal_is_alone(&store->journal) &&
        !(store_refresh(store, &cause) && archive_dead_records(&store->index, &store->winners, &cause)))
        warn_user("old trials stay in the journal: %s", cause.message);
    release(store);
    return saved;
}

bool store_result(Store *store, Digest subject, const Result **result, Error *error) {
    if (!store_refresh(store, error))
        return false;
    Result *found = winners_find(&store->winners, subject);
    *result = found;
    return !found || apply_verdicts(store, found, error);
}

bool store_add(Store *store, const Result *result, Error *error) {
    return append(store, store_result_record(result), error) && store_refresh(store, error) &&
           (store->unsaved_count * UNSAVED_DIVISOR < store->winners.count || save(store, error));
}

bool store_mark_failed(Store *store, const Result *result, const ResultEntry *entry, const Trial *trial, Error *error) {
    cJSON *record = record_about(result, "failed");
    json_set_digest(record, "plan_key", entry->plan_key);
    result_encode_outcome(record, trial->outcome, trial->detail);
    return append(store, record, error);
}

bool store_mark_stale(Store *store, const Result *result, const char *why, Error *error) {
    return (result->staleness && text_equal(result->staleness, why)) ||
           append(store, store_stale_record(result, why), error);
}

Digest store_binary_key(const Store *store, Digest source_key) {
    size_t position = 0;
    return digest_map_get(&store->binary_key_of, source_key, &position) ? store->binary_keys[position] : (Digest){0};
}

bool store_add_binary_key(Store *store, Digest source_key, Digest binary_key, Error *error) {
    cJSON *record = cJSON_CreateObject();
    json_set_string(record, "record", "binary");
    json_set_digest(record, "source_key", source_key);
    json_set_digest(record, "binary_key", binary_key);
    take_binary_key(store, record);
    return append(store, record, error);
}
