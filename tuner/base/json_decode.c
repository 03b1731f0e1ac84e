/* The required-field readers of json.h. */
#include <math.h>
#include <stdio.h>

#include "base/json.h"

static const cJSON *field_of(const cJSON *object, const char *key) {
    return key ? json_get(object, key) : object;
}

void decode_fail(Decoder *decoder, const char *key, const char *expected) {
    if (!decoder->failed)
        error_format(decoder->error, STATUS_BAD_INPUT, "'%s' must be %s", key ? key : "an element", expected);
    decoder->failed = true;
}

const char *decode_string(Decoder *decoder, const cJSON *object, const char *key) {
    const char *string = cJSON_GetStringValue(field_of(object, key));
    if (!string)
        decode_fail(decoder, key, "a string");
    return string ? arena_string(decoder->arena, string) : "";
}

double decode_number(Decoder *decoder, const cJSON *object, const char *key) {
    double number = cJSON_GetNumberValue(field_of(object, key));
    if (!isfinite(number))
        decode_fail(decoder, key, "a number");
    return isfinite(number) ? number : 0;
}

int64_t decode_integer(Decoder *decoder, const cJSON *object, const char *key, int64_t low, int64_t high) {
    double number = cJSON_GetNumberValue(field_of(object, key));
    /* As a double, INT64_MAX rounds up to a number that does not fit. */
    if (number >= (double)low && number <= (double)high && number < 0x1p63 && number == trunc(number))
        return (int64_t)number;
    char expected[96];
    snprintf(expected, sizeof expected, "a whole number from %lld to %lld", (long long)low, (long long)high);
    decode_fail(decoder, key, expected);
    return low;
}

int64_t decode_size(Decoder *decoder, const cJSON *object, const char *key) {
    return decode_integer(decoder, object, key, 0, (int64_t)1 << 53);
}

Digest decode_digest(Decoder *decoder, const cJSON *object, const char *key) {
    const char *text = cJSON_GetStringValue(field_of(object, key));
    Digest digest = {0};
    if (!text || !digest_parse(text, &digest))
        decode_fail(decoder, key, "32 hexadecimal digits");
    return digest;
}

int decode_choice(Decoder *decoder, const cJSON *object, const char *key, const char *const *names, size_t count) {
    const char *name = cJSON_GetStringValue(field_of(object, key));
    int choice = name ? text_find(name, names, count) : -1;
    if (choice >= 0)
        return choice;
    SCOPED(text_free) Text list = {0};
    for (size_t i = 0; i < count; i++)
        text_format(&list, "%s%s", i ? ", " : "one of ", names[i]);
    decode_fail(decoder, key, text_string(&list));
    return 0;
}

static const cJSON *array_of(Decoder *decoder, const cJSON *object, const char *key) {
    const cJSON *array = field_of(object, key);
    if (!array || cJSON_IsArray(array))
        return array;
    decode_fail(decoder, key, "a list");
    return NULL;
}

size_t decode_sizes(Decoder *decoder, const cJSON *object, const char *key, int64_t *values, size_t capacity) {
    const cJSON *array = array_of(decoder, object, key);
    size_t count = 0;
    JSON_EACH (item, array) {
        if (count == capacity)
            decode_fail(decoder, key, "a shorter list");
        else
            values[count++] = decode_size(decoder, item, NULL);
    }
    return count;
}

void *decode_array(Decoder *decoder, const cJSON *object, const char *key, size_t *count, size_t item_bytes,
                   DecodeItem *decode_item, const void *context) {
    const cJSON *array = array_of(decoder, object, key);
    *count = json_count(array);
    char *items = arena_new(decoder->arena, *count + 1, item_bytes), *item = items;
    for (const cJSON *json = array ? array->child : NULL; json; json = json->next, item += item_bytes)
        decode_item(decoder, json, item, context);
    return items;
}

static void decode_string_item(Decoder *decoder, const cJSON *json, void *item, const void *context) {
    (void)context;
    *(const char **)item = decode_string(decoder, json, NULL);
}

const char **decode_strings(Decoder *decoder, const cJSON *object, const char *key, size_t *count) {
    return decode_array(decoder, object, key, count, sizeof(const char *), decode_string_item, NULL);
}
