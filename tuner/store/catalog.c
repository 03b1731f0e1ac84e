#include "store/catalog.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "store/journal.h"
#include "store/winners.h"

/* The shipped run that `tune replay` searches lies beside the GPUs' folders, and is no GPU's results. */
static const char RECORDED_FOLDER[] = "recorded";

const CatalogEntry *catalog_find(const Catalog *catalog, const char *task, const char *gpu) {
    for (size_t i = 0; i < catalog->count; i++)
        if (text_equal(catalog->entries[i].task, task) && text_equal(catalog->entries[i].gpu, gpu))
            return &catalog->entries[i];
    return NULL;
}

static CatalogEntry *entry_for(Catalog *catalog, const cJSON *header) {
    const char *task = json_string(header, "task", ""), *gpu = json_string(header, "gpu", "");
    const CatalogEntry *found = catalog_find(catalog, task, gpu);
    if (found)
        return &catalog->entries[found - catalog->entries];
    ARRAY_PUSH(catalog->entries, catalog->count, catalog->capacity,
               (CatalogEntry){.task = arena_string(&catalog->arena, task), .gpu = arena_string(&catalog->arena, gpu)});
    return &catalog->entries[catalog->count - 1];
}

static bool refuse_second(const CatalogEntry *entry, const char *path, Error *error) {
    return error_set(error, STATUS_BAD_INPUT, "%s is a second file for %s on %s; move one of them away", path,
                     entry->task, entry->gpu);
}

static bool keep_header(void *context, const cJSON *record, int64_t offset, Error *error) {
    (void)offset;
    (void)error;
    *(cJSON **)context = cJSON_Duplicate(record, true);
    return false;
}

static bool add_journal(Catalog *catalog, const char *path, Error *error) {
    cJSON *header = NULL;
    bool is_empty = journal_read(path, keep_header, &header, error);
    if (!header)
        return is_empty;
    CatalogEntry *entry = entry_for(catalog, header);
    cJSON_Delete(header);
    if (entry->journal_path)
        return refuse_second(entry, path, error);
    entry->journal_path = path;
    return true;
}

static bool is_other_json(const char *path) {
    Error ignored;
    cJSON *json = json_read_file(path, MEGABYTES(256), &ignored);
    bool other = json && !text_equal(json_string(json, "format", ""), winners_format.name);
    cJSON_Delete(json);
    return other;
}

static bool add_winners(Catalog *catalog, const char *path, Error *error) {
    cJSON *winners = winners_read(path, error);
    if (!winners)
        return is_other_json(path);
    CatalogEntry *entry = entry_for(catalog, winners);
    if (entry->winners) {
        cJSON_Delete(winners);
        return refuse_second(entry, path, error);
    }
    entry->winners = winners;
    return true;
}

static bool add_path(Catalog *catalog, const char *path, int levels_left, Error *error) {
    if (!file_is_folder(path)) {
        if (text_ends_with(path, journal_format.file_ending))
            return add_journal(catalog, path, error);
        return !text_ends_with(path, winners_format.file_ending) || add_winners(catalog, path, error);
    }
    size_t count = 0;
    char **names = levels_left ? file_list(&catalog->arena, path, &count) : NULL;
    for (size_t i = 0; i < count; i++)
        if (!text_equal(names[i], RECORDED_FOLDER) &&
            !add_path(catalog, path_join(&catalog->arena, path, names[i]), levels_left - 1, error))
            return false;
    return true;
}

int catalog_order(const void *left, const void *right) {
    const CatalogEntry *a = left, *b = right;
    int order = strcmp(a->task, b->task);
    return order ? order : strcmp(a->gpu, b->gpu);
}

bool catalog_read(Catalog *catalog, const char *path, Error *error) {
    *catalog = (Catalog){0};
    bool read = add_path(catalog, arena_string(&catalog->arena, path), 2, error);
    if (catalog->count)
        qsort(catalog->entries, catalog->count, sizeof *catalog->entries, catalog_order);
    return read;
}

bool catalog_require(Catalog *catalog, const char *path, Error *error) {
    return catalog_read(catalog, path, error) &&
           (catalog->count ||
            error_set(error, STATUS_BAD_INPUT, "%s %s", path,
                      file_exists(path) || file_is_folder(path) ? "holds no results of tune" : "does not exist"));
}

void catalog_free(Catalog *catalog) {
    for (size_t i = 0; i < catalog->count; i++)
        cJSON_Delete(catalog->entries[i].winners);
    free(catalog->entries);
    arena_free(&catalog->arena);
    *catalog = (Catalog){0};
}
