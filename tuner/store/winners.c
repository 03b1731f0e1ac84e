#include "store/winners.h"

#include <string.h>

#include "base/file.h"
#include "model/device.h"
#include "model/objective.h"

/* A result takes a few kilobytes, so this holds a sweep of thousands of shapes. */
#define WINNERS_LIMIT_BYTES MEGABYTES(64)

static void check_entry(Decoder *decoder, const cJSON *entry, Objective objective) {
    decode_string(decoder, entry, "family");
    decode_digest(decoder, entry, "plan_key");
    if (decode_number(decoder, entry, "span_us") <= 0)
        decode_fail(decoder, "span_us", "above zero");
    if (objective == OBJECTIVE_ENERGY && !energy_decode(decoder, entry).samples)
        decode_fail(decoder, "energy_uj", "a number");
    if (!cJSON_IsObject(json_get(entry, "config")))
        decode_fail(decoder, "config", "an object");
}

bool winners_check_result(const cJSON *result, Error *error) {
    Arena arena = {0};
    Decoder decoder = {.arena = &arena, .error = error};
    const char *const strings[] = {"stage", "shape", "cache", "timer"};
    for (size_t i = 0; i < COUNT_OF(strings); i++)
        decode_string(&decoder, result, strings[i]);
    decode_choice(&decoder, result, "precision", precision_names, PRECISION_COUNT);
    if (json_get(result, "objective"))
        decode_choice(&decoder, result, "objective", objective_names, OBJECTIVE_COUNT);
    const cJSON *sizes = json_get(result, "sizes"), *families = json_get(result, "families"), *item = NULL;
    if (!cJSON_IsObject(sizes))
        decode_fail(&decoder, "sizes", "an object");
    cJSON_ArrayForEach(item, sizes) {
        decode_size(&decoder, item, NULL);
    }
    check_entry(&decoder, json_get(result, "winner"), objective_of(result));
    if (!cJSON_IsArray(families))
        decode_fail(&decoder, "families", "a list");
    cJSON_ArrayForEach(item, families) {
        check_entry(&decoder, item, objective_of(result));
    }
    Device device;
    device_decode(&decoder, json_get(json_get(result, "provenance"), "device"), &device);
    arena_free(&arena);
    return !decoder.failed;
}

cJSON *winners_read(const char *path, Error *error) {
    cJSON *winners = json_read_file(path, WINNERS_LIMIT_BYTES, error);
    const cJSON *results = json_get(winners, "results");
    bool sound = winners && format_check(&winners_format, winners, path, error);
    if (sound && !(cJSON_IsArray(results) && json_string(winners, "task", NULL) && json_string(winners, "gpu", NULL)))
        sound =
            error_set(error, STATUS_BAD_INPUT, "%s is damaged: it needs 'task', 'gpu' and a list of 'results'", path);
    size_t number = 1;
    for (const cJSON *result = sound ? results->child : NULL; result && sound; result = result->next, number++)
        sound = winners_check_result(result, error) || error_wrap(error, "%s is damaged: result %zu", path, number);
    if (sound)
        return winners;
    cJSON_Delete(winners);
    return NULL;
}

cJSON *winners_read_or_new(const char *path, const char *task, const char *gpu, Error *error) {
    if (file_exists(path))
        return winners_read(path, error);
    cJSON *winners = format_header(&winners_format);
    json_set_string(winners, "task", task);
    json_set_string(winners, "gpu", gpu);
    json_set(winners, "results", cJSON_CreateArray());
    return winners;
}

static int compare_sizes(const cJSON *left_sizes, const cJSON *right_sizes) {
    const cJSON *left = cJSON_IsObject(left_sizes) ? left_sizes->child : NULL;
    const cJSON *right = cJSON_IsObject(right_sizes) ? right_sizes->child : NULL;
    for (; left && right; left = left->next, right = right->next) {
        int order = strcmp(left->string, right->string);
        if (order || left->valuedouble != right->valuedouble)
            return order ? order : left->valuedouble < right->valuedouble ? -1 : 1;
    }
    return (left != NULL) - (right != NULL);
}

static int precision_of(const cJSON *result) {
    return text_find(json_string(result, "precision", ""), precision_names, PRECISION_COUNT);
}

int winners_compare(const cJSON *left, const cJSON *right) {
    const char *const strings[] = {"stage", "objective", "cache", "timer"};
    int order = 0;
    for (size_t i = 0; i < COUNT_OF(strings) && !order; i++)
        order = strcmp(json_string(left, strings[i], ""), json_string(right, strings[i], ""));
    order = order ? order : compare_sizes(json_get(left, "sizes"), json_get(right, "sizes"));
    return order ? order : precision_of(left) - precision_of(right);
}

const cJSON *winners_find(const cJSON *winners, const cJSON *identity) {
    const cJSON *result = json_get(winners, "results")->child;
    while (result && winners_compare(result, identity) != 0)
        result = result->next;
    return result;
}

cJSON *winners_entries(const cJSON *result) {
    cJSON *entries = cJSON_CreateArray(), *entry = NULL;
    const cJSON *const lists[] = {json_get(result, "families"), json_get(result, "ties")};
    cJSON_AddItemReferenceToArray(entries, json_get(result, "default"));
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        cJSON_ArrayForEach(entry, lists[i]) {
            cJSON_AddItemReferenceToArray(entries, entry);
        }
    }
    return entries;
}

void winners_put(cJSON *winners, cJSON *result) {
    cJSON *old = json_get(winners, "results"), *sorted = cJSON_CreateArray();
    bool placed = false;
    while (old->child) {
        cJSON *next = cJSON_DetachItemViaPointer(old, old->child);
        int order = winners_compare(next, result);
        if (!placed && order >= 0)
            placed = json_push(sorted, result) != NULL;
        if (order == 0)
            cJSON_Delete(next);
        else
            json_push(sorted, next);
    }
    if (!placed)
        json_push(sorted, result);
    json_set(winners, "results", sorted);
}

int winners_lock(const char *path, Error *error) {
    Arena arena = {0};
    const char *folder = path_folder(&arena, path);
    int descriptor = file_make_folders(folder, error)
                         ? file_lock(arena_format(&arena, "%s/.%s.lock", folder, path_name(path)), error)
                         : -1;
    arena_free(&arena);
    return descriptor;
}

bool winners_write(const char *path, const cJSON *winners, Error *error) {
    Text text = {0};
    json_print(&text, winners, JSON_INDENTED);
    text_add(&text, "\n");
    bool written = file_replace(path, text.data, text.length, FILE_DURABLE, error);
    text_free(&text);
    return written;
}
