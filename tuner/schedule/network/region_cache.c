#include "schedule/network/region_cache.h"

#include <string.h>

#include "base/cache_folder.h"
#include "base/file.h"
#include "base/install.h"
#include "script/stages.h"

enum { LEADERS = 3 };

static const char *path_of(const Instance *region, Arena *arena) {
    Digest key = digest_add(digest_add((Digest){0}, region->device.name), precision_names[region->precision]);
    key = digest_add(digest_add(key, region->space->name), region->shape.sizes);
    return arena_format(arena, "%s/regions/%s", install_cache(arena), digest_text(key).text);
}

static cJSON *read_entries(const char *path) {
    Error ignored;
    return cache_folder_claim(&ignored) ? json_read_file(path, MEGABYTES(1), &ignored) : NULL;
}

void region_cache_read(Part *part) {
    SCOPED(arena_free) Arena arena = {0};
    Instance *region = part->testbed->instance;
    SCOPED(json_free) cJSON *entries = region->space->is_template ? read_entries(path_of(region, &arena)) : NULL;
    Config config;
    JSON_EACH (entry, entries)
        if (instance_read_config(region, entry, &config))
            ARRAY_PUSH(part->earlier, part->earlier_count, part->earlier_capacity, config);
}

/* A search too short to have tried the suggestions knows less than they do. */
static bool has_tried_earlier(const Part *part) {
    for (size_t i = 0; i < part->earlier_count; i++)
        if (!trial_index_find(part->trials, &part->earlier[i]))
            return false;
    return true;
}

void region_cache_write(const Parts *parts) {
    Error ignored;
    for (size_t i = 1; i < parts->count; i++) {
        const Part *part = parts->list[i];
        const Instance *region = part->testbed->instance;
        if (!region->space->is_template || part->variant_count < 2 || !has_tried_earlier(part) ||
            !cache_folder_claim(&ignored))
            continue;
        SCOPED(arena_free) Arena arena = {0};
        SCOPED(json_free) cJSON *entries = cJSON_CreateArray();
        for (size_t rank = 0; rank < LEADERS && rank < part->variant_count; rank++)
            json_push(entries, stages_entry(region, &part->variants[rank].config, NULL, false));
        const char *text = json_text(&arena, entries);
        file_replace(path_of(region, &arena), text, strlen(text), FILE_DISPOSABLE, &ignored);
    }
}
