/* JSON on top of cJSON: parsing within limits, printing that loses no digit, and decoding with one error check. */
#ifndef TUNEFORK_BASE_JSON_H
#define TUNEFORK_BASE_JSON_H

#include <cjson/cJSON.h>

#include "base/digest.h"
#include "base/text.h"

/* Real files nest less than ten deep. */
enum { JSON_DEPTH_LIMIT = 64 };

/* NULL, with the line and column in the error, unless the text is one JSON value. */
cJSON *json_parse(const char *text, size_t length, Error *error);
cJSON *json_read_file(const char *path, size_t limit_bytes, Error *error);

typedef enum { JSON_COMPACT, JSON_INDENTED, JSON_VERBATIM } JsonStyle;
/* For whatever a key is computed from, now or when it is read back: cJSON's own printer drops a number's last digits.
 * Appends to `text`. Numbers that are not finite become null, and bytes that are not UTF-8 become U+FFFD, except in
 * JSON_VERBATIM: that is compact, and for the workers, who must get a path as it is. */
void json_print(Text *text, const cJSON *value, JsonStyle style);
/* Prints a value and a newline on standard output. */
void json_print_line(const cJSON *value, JsonStyle style);
/* Replaces a file with the value, indented. */
bool json_write_file(const char *path, const cJSON *value, Error *error);
/* The compact text. */
char *json_text(Arena *arena, const cJSON *value);
/* Of the compact text, so the order of fields matters. */
Digest json_digest(const cJSON *value);

/* For SCOPED. */
void json_free(cJSON **variable);

/* Setting a field that exists replaces it. json_set and json_push take over `value`, and return it. */
cJSON *json_set(cJSON *object, const char *key, cJSON *value);
cJSON *json_push(cJSON *array, cJSON *value);
void json_set_string(cJSON *object, const char *key, const char *value);
void json_set_number(cJSON *object, const char *key, double value);
void json_set_integer(cJSON *object, const char *key, int64_t value);
/* To `digits` significant digits, for measured figures. */
void json_set_rounded(cJSON *object, const char *key, double value, int digits);
void json_set_bool(cJSON *object, const char *key, bool value);
void json_set_digest(cJSON *object, const char *key, Digest value);
void json_set_integers(cJSON *object, const char *key, const int64_t *values, size_t count);
void json_set_strings(cJSON *object, const char *key, const char *const *values, size_t count);
/* Appends a string to a list. */
void json_push_format(cJSON *array, const char *format, ...) PRINTF_LIKE(2);
/* Copies every field of `from`. */
void json_merge(cJSON *object, const cJSON *from);

/* Optional fields: absent or of another type gives NULL, or the fallback. `object` may be NULL. */
cJSON *json_get(const cJSON *object, const char *key);
const char *json_string(const cJSON *object, const char *key, const char *fallback);
double json_number(const cJSON *object, const char *key, double fallback);
bool json_flag(const cJSON *object, const char *key);
Digest json_digest_field(const cJSON *object, const char *key);
size_t json_count(const cJSON *container);
const cJSON *json_first(const cJSON *container);
#define JSON_EACH(item, container) for (const cJSON *(item) = json_first(container); (item); (item) = (item)->next)

/* Required fields. The first that is missing or wrong fills `error` and sets `failed`; every call still returns a
 * harmless value, so a decoder reads straight through and checks once. A NULL key means `object` itself. */
typedef struct {
    Arena *arena;
    Error *error;
    bool failed;
} Decoder;

void decode_fail(Decoder *decoder, const char *key, const char *expected);
const char *decode_string(Decoder *decoder, const cJSON *object, const char *key);
double decode_number(Decoder *decoder, const cJSON *object, const char *key);
int64_t decode_integer(Decoder *decoder, const cJSON *object, const char *key, int64_t low, int64_t high);
/* From 0 to 2^53, the whole numbers that JSON carries exactly. */
int64_t decode_size(Decoder *decoder, const cJSON *object, const char *key);
Digest decode_digest(Decoder *decoder, const cJSON *object, const char *key);
/* The position of the field's string among `names`. */
int decode_choice(Decoder *decoder, const cJSON *object, const char *key, const char *const *names, size_t count);
/* An absent array is an empty one in these three. decode_sizes returns how many it stored; the others
 * put a zeroed item after the last. */
size_t decode_sizes(Decoder *decoder, const cJSON *object, const char *key, int64_t *values, size_t capacity);
const char **decode_strings(Decoder *decoder, const cJSON *object, const char *key, size_t *count);
/* Calls `decode_item` on each element, with a zeroed item of `item_bytes` and `context`. */
typedef void DecodeItem(Decoder *decoder, const cJSON *json, void *item, const void *context);
void *decode_array(Decoder *decoder, const cJSON *object, const char *key, size_t *count, size_t item_bytes,
                   DecodeItem *decode_item, const void *context);

#endif
