#include "store/catalog.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"

const CatalogEntry *catalog_find(const Catalog *catalog, const char *task, const char *gpu) {
    for (size_t i = 0; i < catalog->count; i++)
        if (text_equal(catalog->entries[i].task, task) && text_equal(catalog->entries[i].gpu, gpu))
            return &catalog->entries[i];
    return NULL;
}

static bool is_other_json(const char *path) {
    SCOPED(json_free) cJSON *json = json_read_file(path, MEGABYTES(256), &(Error){0});
    return json && !text_equal(json_string(json, "format", ""), winners_format.name);
}

static bool add_store(Catalog *catalog, StorePaths paths, Error *error) {
    CatalogEntry entry = {.journal_path = paths.journal};
    bool loaded = store_load(&entry.winners, paths, error);
    entry.task = entry.winners.task;
    entry.gpu = entry.winners.gpu;
    if (loaded && entry.task && catalog_find(catalog, entry.task, entry.gpu))
        loaded = error_set(error, STATUS_BAD_INPUT, "%s is a second file for %s on %s; move one of them away",
                           paths.winners ? paths.winners : paths.journal, entry.task, entry.gpu);
    else if (!loaded)
        loaded = !paths.journal && is_other_json(paths.winners);
    else if (entry.task) {
        ARRAY_PUSH(catalog->entries, catalog->count, catalog->capacity, entry);
        return true;
    }
    winners_free(&entry.winners);
    return loaded;
}

/* In a folder, a winners file is read with the journal beside it. */
static bool add_file(Catalog *catalog, const char *path, bool is_alone, Error *error) {
    bool is_journal = text_ends_with(path, journal_format.file_ending);
    if (!is_journal && !text_ends_with(path, winners_format.file_ending))
        return true;
    const char *other = format_sibling(&catalog->arena, path, is_journal ? &journal_format : &winners_format,
                                       (is_journal ? winners_format : journal_format).file_ending);
    other = !is_alone && file_exists(other) ? other : NULL;
    return is_journal ? add_store(catalog, (StorePaths){other, path}, error)
                      : other || add_store(catalog, (StorePaths){path, NULL}, error);
}

static bool add_path(Catalog *catalog, const char *path, int level, cJSON *damage, Error *error) {
    enum { LEVELS = 2 }; /* a folder of results, and a GPU's */
    if (level == LEVELS && file_is_folder(path))
        return true;
    if (!file_is_folder(path)) {
        bool added = add_file(catalog, path, level == 0, error);
        if (!added && damage)
            json_push(damage, cJSON_CreateString(error->message));
        return added || damage;
    }
    for (char **name = file_list(&catalog->arena, path, NULL); *name; name++)
        if (!text_equal(*name, RECORDED_FOLDER) &&
            !add_path(catalog, path_join(&catalog->arena, path, *name), level + 1, damage, error))
            return false;
    return true;
}

int catalog_order(const void *left, const void *right) {
    const CatalogEntry *a = left, *b = right;
    int order = strcmp(a->task, b->task);
    return order ? order : strcmp(a->gpu, b->gpu);
}

bool catalog_read(Catalog *catalog, const char *path, cJSON *damage, Error *error) {
    *catalog = (Catalog){0};
    bool read = add_path(catalog, arena_string(&catalog->arena, path), 0, damage, error);
    if (catalog->count)
        qsort(catalog->entries, catalog->count, sizeof *catalog->entries, catalog_order);
    return read;
}

bool catalog_require(Catalog *catalog, const char *path, Error *error) {
    return catalog_read(catalog, path, NULL, error) &&
           (catalog->count ||
            error_set(error, STATUS_BAD_INPUT, "%s %s", path,
                      file_exists(path) || file_is_folder(path) ? "holds no results of tune" : "does not exist"));
}

void catalog_free(Catalog *catalog) {
    for (size_t i = 0; i < catalog->count; i++)
        winners_free(&catalog->entries[i].winners);
    free(catalog->entries);
    arena_free(&catalog->arena);
    *catalog = (Catalog){0};
}
