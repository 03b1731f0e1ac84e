#include "schedule/network/region_cache.h"

#include <math.h>
#include <string.h>

#include "base/cache_folder.h"
#include "base/file.h"
#include "base/install.h"
#include "schedule/network/transfer.h"
#include "script/stages.h"

/* A template's file has the leaders at so many sizes, the latest last. */
enum { LEADERS = 3, SIZES_LIMIT = 200 };
/* What won further away than this many doublings of its sizes says less than the template's own hints. */
static const double FARTHEST = 6;
enum { NEIGHBOURS = 2 };

static const char *path_of(const Instance *region, Arena *arena) {
    Digest key = digest_add(digest_add((Digest){0}, region->device.name), precision_names[region->precision]);
    key = digest_add(key, region->space->name);
    return arena_format(arena, "%s/regions/%s", install_cache(arena), digest_text(key).text);
}

/* An object, whose names are the texts of sizes. */
static cJSON *read_known(const char *path) {
    Error ignored;
    return cache_folder_claim(&ignored) ? json_read_file(path, MEGABYTES(1), &ignored) : NULL;
}

static double distance_to(const Part *part, const char *sizes_text) {
    SCOPED(json_free) cJSON *sizes = cJSON_Parse(sizes_text);
    double sum = json_count(sizes) == part->dimension_count ? 0 : INFINITY;
    size_t dimension = 0;
    for (const cJSON *size = isfinite(sum) ? json_first(sizes) : NULL; size; size = size->next)
        sum += fabs(transfer_log_size(size->valuedouble) - part->log_sizes[dimension++]);
    return sum;
}

/* The caller deletes it. */
static cJSON *take_nearest(const Part *part, cJSON *known) {
    cJSON *nearest = NULL;
    double least = FARTHEST;
    for (cJSON *leaders = known && cJSON_IsObject(known) ? known->child : NULL; leaders; leaders = leaders->next) {
        double distance = distance_to(part, leaders->string);
        nearest = distance <= least ? leaders : nearest;
        least = fmin(least, distance);
    }
    return cJSON_DetachItemViaPointer(known, nearest);
}

/* All the leaders at the nearest size, and the first at the next. */
void region_cache_read(Part *part) {
    SCOPED(arena_free) Arena arena = {0};
    Instance *region = part->testbed->instance;
    SCOPED(json_free) cJSON *known = region->space->is_template ? read_known(path_of(region, &arena)) : NULL;
    Config config;
    for (size_t rank = 0; rank < NEIGHBOURS; rank++) {
        SCOPED(json_free) cJSON *leaders = take_nearest(part, known);
        for (const cJSON *entry = json_first(leaders); entry; entry = rank ? NULL : entry->next)
            if (instance_read_config(region, entry, &config))
                ARRAY_PUSH(part->earlier, part->earlier_count, part->earlier_capacity, config);
    }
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
        SCOPED(json_free) cJSON *stored = read_known(path_of(region, &arena)), *fresh = cJSON_CreateObject();
        cJSON *known = cJSON_IsObject(stored) ? stored : fresh;
        cJSON_DeleteItemFromObjectCaseSensitive(known, region->shape.sizes);
        if (json_count(known) >= SIZES_LIMIT)
            cJSON_DeleteItemFromArray(known, 0);
        cJSON *leaders = json_set(known, region->shape.sizes, cJSON_CreateArray());
        for (size_t rank = 0; rank < LEADERS && rank < part->variant_count; rank++)
            json_push(leaders, stages_entry(region, &part->variants[rank].config, NULL, false));
        const char *text = json_text(&arena, known);
        file_replace(path_of(region, &arena), text, strlen(text), FILE_DISPOSABLE, &ignored);
    }
}
