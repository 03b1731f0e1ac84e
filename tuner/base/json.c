/* Parsing, printing, and the optional-field helpers of json.h. */
#include "base/json.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"

static bool nests_too_deeply(const char *text, size_t length) {
    /* Counting is far quicker than following strings, and settles it for a journal's records. */
    size_t opening_count = 0;
    for (size_t i = 0; i < length; i++)
        opening_count += (text[i] == '[') | (text[i] == '{');
    if (opening_count <= JSON_DEPTH_LIMIT)
        return false;
    int depth = 0;
    bool in_string = false;
    for (size_t i = 0; i < length && depth <= JSON_DEPTH_LIMIT; i++) {
        if (text[i] == '"')
            in_string = !in_string;
        else if (in_string)
            i += text[i] == '\\';
        else
            depth += (text[i] == '[' || text[i] == '{') - (text[i] == ']' || text[i] == '}');
    }
    return depth > JSON_DEPTH_LIMIT;
}

cJSON *json_parse(const char *text, size_t length, Error *error) {
    if (nests_too_deeply(text, length))
        return error_null(error, STATUS_BAD_INPUT, "JSON nests deeper than the limit of %d", JSON_DEPTH_LIMIT);
    const char *end = text;
    cJSON *value = cJSON_ParseWithLengthOpts(text, length, &end, false);
    while (value && end < text + length && *end && strchr(" \t\r\n", *end))
        end++;
    if (value && end == text + length)
        return value;
    cJSON_Delete(value);
    size_t line = 1, column = 1;
    for (const char *at = text; at < end; at++) {
        line += *at == '\n';
        column = *at == '\n' ? 1 : column + 1;
    }
    return error_null(error, STATUS_BAD_INPUT, "not valid JSON at line %zu, column %zu", line, column);
}

cJSON *json_read_file(const char *path, size_t limit_bytes, Error *error) {
    SCOPED(text_free) Text text = {0};
    if (!file_read_text(path, limit_bytes, &text, error))
        return NULL;
    cJSON *value = json_parse(text.data, text.length, error);
    if (!value)
        error_prefix(error, "%s", path);
    return value;
}

/* Bytes in the UTF-8 sequence at `at`, or 0 when it is malformed. */
static size_t sequence_length(const unsigned char *at) {
    if (*at < 0x80)
        return 1;
    size_t length = *at < 0xC2 || *at > 0xF4 ? 0 : *at < 0xE0 ? 2 : *at < 0xF0 ? 3 : 4;
    for (size_t i = 1; i < length; i++)
        if ((at[i] & 0xC0) != 0x80)
            return 0;
    /* Forms longer than they need be, surrogates, and code points past the last. */
    if ((*at == 0xE0 && at[1] < 0xA0) || (*at == 0xF0 && at[1] < 0x90) || (*at == 0xED && at[1] >= 0xA0) ||
        (*at == 0xF4 && at[1] >= 0x90))
        return 0;
    return length;
}

static void print_string(Text *text, const char *string, JsonStyle style) {
    text_add(text, "\"");
    for (const unsigned char *at = (const unsigned char *)string; *at;) {
        const unsigned char *plain = at;
        while (*at >= 0x20 && *at != '"' && *at != '\\' && sequence_length(at))
            at += sequence_length(at);
        text_add_bytes(text, plain, (size_t)(at - plain));
        if (*at == '\n')
            text_add(text, "\\n");
        else if (*at == '"' || *at == '\\')
            text_format(text, "\\%c", *at);
        else if (*at >= 0x80 && style == JSON_VERBATIM)
            text_add_bytes(text, at, 1);
        else if (*at)
            text_format(text, "\\u%04x", *at < 0x20 ? *at : 0xFFFD);
        at += *at != '\0';
    }
    text_add(text, "\"");
}

/* Short containers of plain values stay on one line. */
static bool fits_one_line(const cJSON *container) {
    size_t count = 0;
    JSON_EACH (item, container)
        if (item->child || ++count > (cJSON_IsArray(container) ? 16U : 6U))
            return false;
    return true;
}

static void print_value(Text *text, const cJSON *value, JsonStyle style, int depth) {
    if (cJSON_IsString(value)) {
        print_string(text, value->valuestring, style);
    } else if (cJSON_IsRaw(value)) {
        text_add(text, value->valuestring);
    } else if (cJSON_IsNumber(value) && isfinite(value->valuedouble)) {
        text_add_number(text, value->valuedouble);
    } else if (cJSON_IsArray(value) || cJSON_IsObject(value)) {
        bool spaced = style == JSON_INDENTED, broken = spaced && !fits_one_line(value), object = cJSON_IsObject(value);
        text_add(text, object ? "{" : "[");
        JSON_EACH (item, value) {
            if (broken)
                text_format(text, "\n%*s", 2 * depth + 2, "");
            if (object) {
                print_string(text, item->string, style);
                text_add(text, spaced ? ": " : ":");
            }
            print_value(text, item, style, depth + 1);
            if (item->next)
                text_add(text, spaced && !broken ? ", " : ",");
        }
        if (broken)
            text_format(text, "\n%*s", 2 * depth, "");
        text_add(text, object ? "}" : "]");
    } else {
        text_add(text, cJSON_IsTrue(value) ? "true" : cJSON_IsFalse(value) ? "false" : "null");
    }
}

void json_print(Text *text, const cJSON *value, JsonStyle style) {
    print_value(text, value, style, 0);
}

void json_print_line(const cJSON *value, JsonStyle style) {
    SCOPED(text_free) Text text = {0};
    json_print(&text, value, style);
    puts(text_string(&text));
}

bool json_write_file(const char *path, const cJSON *value, Error *error) {
    SCOPED(text_free) Text text = {0};
    json_print(&text, value, JSON_INDENTED);
    return file_replace(path, text.data, text.length, FILE_DURABLE, error);
}

char *json_text(Arena *arena, const cJSON *value) {
    SCOPED(text_free) Text text = {0};
    json_print(&text, value, JSON_COMPACT);
    return arena_string(arena, text.data);
}

Digest json_digest(const cJSON *value) {
    SCOPED(text_free) Text text = {0};
    json_print(&text, value, JSON_COMPACT);
    return digest_bytes(text.data, text.length);
}

void json_free(cJSON **variable) {
    cJSON_Delete(*variable);
}

cJSON *json_set(cJSON *object, const char *key, cJSON *value) {
    if (json_get(object, key))
        cJSON_ReplaceItemInObjectCaseSensitive(object, key, value);
    else
        cJSON_AddItemToObject(object, key, value);
    return value;
}

cJSON *json_push(cJSON *array, cJSON *value) {
    cJSON_AddItemToArray(array, value);
    return value;
}

void json_set_string(cJSON *object, const char *key, const char *value) {
    json_set(object, key, cJSON_CreateString(value));
}

void json_set_number(cJSON *object, const char *key, double value) {
    json_set(object, key, cJSON_CreateNumber(value));
}

void json_set_integer(cJSON *object, const char *key, int64_t value) {
    json_set_number(object, key, (double)value);
}

void json_set_rounded(cJSON *object, const char *key, double value, int digits) {
    char rounded[40];
    snprintf(rounded, sizeof rounded, "%.*g", digits, value);
    json_set_number(object, key, strtod(rounded, NULL));
}

void json_set_bool(cJSON *object, const char *key, bool value) {
    json_set(object, key, cJSON_CreateBool(value));
}

void json_set_digest(cJSON *object, const char *key, Digest value) {
    json_set_string(object, key, digest_text(value).text);
}

void json_set_integers(cJSON *object, const char *key, const int64_t *values, size_t count) {
    cJSON *array = json_set(object, key, cJSON_CreateArray());
    for (size_t i = 0; i < count; i++)
        json_push(array, cJSON_CreateNumber((double)values[i]));
}

void json_set_strings(cJSON *object, const char *key, const char *const *values, size_t count) {
    cJSON *array = json_set(object, key, cJSON_CreateArray());
    for (size_t i = 0; i < count; i++)
        json_push(array, cJSON_CreateString(values[i]));
}

void json_push_format(cJSON *array, const char *format, ...) {
    char text[2 * sizeof(Error)];
    PRINT_ARGUMENTS(text, format);
    json_push(array, cJSON_CreateString(text));
}

void json_merge(cJSON *object, const cJSON *from) {
    for (const cJSON *field = cJSON_IsObject(from) ? from->child : NULL; field; field = field->next)
        json_set(object, field->string, cJSON_Duplicate(field, true));
}

cJSON *json_get(const cJSON *object, const char *key) {
    /* Trying the first letter before the whole name matters when a long journal is resumed. */
    cJSON *field = key && cJSON_IsObject(object) ? object->child : NULL;
    while (field && (field->string[0] != key[0] || strcmp(field->string, key) != 0))
        field = field->next;
    return field;
}

const char *json_string(const cJSON *object, const char *key, const char *fallback) {
    const cJSON *field = json_get(object, key);
    return field && cJSON_IsString(field) ? field->valuestring : fallback;
}

double json_number(const cJSON *object, const char *key, double fallback) {
    const cJSON *field = json_get(object, key);
    return field && cJSON_IsNumber(field) ? field->valuedouble : fallback;
}

bool json_flag(const cJSON *object, const char *key) {
    return cJSON_IsTrue(json_get(object, key));
}

Digest json_digest_field(const cJSON *object, const char *key) {
    Digest digest = {0};
    return digest_parse(json_string(object, key, ""), &digest) ? digest : (Digest){0};
}

const cJSON *json_first(const cJSON *container) {
    return container ? container->child : NULL;
}

size_t json_count(const cJSON *container) {
    return (size_t)cJSON_GetArraySize(container);
}
