#include "store/winners.h"

#include <stdlib.h>

#include "base/file.h"

/* A result takes a few kilobytes, so this holds a sweep of thousands of shapes. */
#define WINNERS_LIMIT_BYTES MEGABYTES(64)

static void set_header(Winners *winners, cJSON *header) {
    cJSON_Delete(winners->header);
    winners->header = header;
    winners->task = json_string(header, "task", NULL);
    winners->gpu = json_string(header, "gpu", NULL);
}

void winners_name(Winners *winners, const char *task, const char *gpu) {
    set_header(winners, format_task_header(&winners_format, task, gpu));
}

void winners_take_header(Winners *winners, const Winners *from) {
    set_header(winners, cJSON_Duplicate(from->header, true));
}

void winners_free(Winners *winners) {
    for (size_t i = 0; i < winners->count; i++)
        result_free(winners->results[i]);
    free((void *)winners->results);
    cJSON_Delete(winners->header);
    digest_map_free(&winners->positions);
    *winners = (Winners){0};
}

Result *winners_find(const Winners *winners, Digest subject) {
    size_t position = 0;
    return digest_map_get(&winners->positions, subject, &position) ? winners->results[position] : NULL;
}

void winners_put(Winners *winners, Result *result) {
    size_t position = 0;
    if (digest_map_enrol(&winners->positions, result->subject, &position))
        ARRAY_PUSH(winners->results, winners->count, winners->capacity, NULL);
    result_free(winners->results[position]);
    winners->results[position] = result;
}

static int in_file_order(const void *left, const void *right) {
    return result_compare(*(Result *const *)left, *(Result *const *)right);
}

void winners_sort(Winners *winners) {
    if (winners->count)
        qsort((void *)winners->results, winners->count, sizeof(Result *), in_file_order);
    for (size_t i = 0; i < winners->count; i++)
        digest_map_put(&winners->positions, winners->results[i]->subject, i);
}

static bool take_results(Winners *winners, const char *path, Error *error) {
    static const char remedy[] = "mend it, or remove it to have it rebuilt from the journal";
    SCOPED(json_free) cJSON *results = cJSON_DetachItemFromObjectCaseSensitive(winners->header, "results");
    bool sound = (cJSON_IsArray(results) && winners->task && winners->gpu) ||
                 error_set(error, STATUS_BAD_INPUT, "%s is damaged: it needs 'task', 'gpu' and a list of 'results'; %s",
                           path, remedy);
    for (size_t number = 1; sound && results->child; number++) {
        Result *result = result_new(cJSON_DetachItemViaPointer(results, results->child), true, error);
        if (result)
            winners_put(winners, result);
        else
            sound = error_set(error, STATUS_BAD_INPUT, "%s is damaged: result %zu: %s; %s", path, number,
                              error->message, remedy);
    }
    return sound;
}

bool winners_read(Winners *winners, const char *path, bool *is_garbled, Error *error) {
    *winners = (Winners){0};
    SCOPED(text_free) Text text = {0};
    bool read = file_read(path, WINNERS_LIMIT_BYTES, &text, error);
    if (read && file_accept_text(path, &text, error)) {
        set_header(winners, json_parse(text.data, text.length, error));
        if (!winners->header)
            error_prefix(error, "%s", path);
    }
    if (is_garbled)
        *is_garbled = read && !winners->header;
    return winners->header && format_check(&winners_format, winners->header, path, error) &&
           take_results(winners, path, error);
}

bool winners_print(Winners *winners, const char *path, Text *text, Error *error) {
    winners_sort(winners);
    SCOPED(json_free) cJSON *file = cJSON_Duplicate(winners->header, true);
    cJSON *results = json_set(file, "results", cJSON_CreateArray());
    for (size_t i = 0; i < winners->count; i++)
        cJSON_AddItemReferenceToArray(results, winners->results[i]->json);
    json_print(text, file, JSON_INDENTED);
    text_add(text, "\n");
    return text->length <= WINNERS_LIMIT_BYTES ||
           error_set(error, STATUS_BAD_INPUT,
                     "%s would be larger than the limit of %s, so it is left as it was; keep further shapes in "
                     "another folder",
                     path, label_bytes(WINNERS_LIMIT_BYTES).text);
}

bool winners_write(const char *path, Winners *winners, Error *error) {
    SCOPED(text_free) Text text = {0};
    return winners_print(winners, path, &text, error) &&
           file_replace(path, text.data, text.length, FILE_DURABLE, error);
}
