#include "base/text.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void text_add_bytes(Text *text, const void *bytes, size_t length) {
    text->data = memory_reserve(text->data, &text->capacity, text->length + length + 1, 1);
    if (length)
        memcpy(text->data + text->length, bytes, length);
    text->length += length;
    text->data[text->length] = '\0';
}

void text_add(Text *text, const char *string) {
    text_add_bytes(text, string, strlen(string));
}

void text_format(Text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t length = (size_t)vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    text->data = memory_reserve(text->data, &text->capacity, text->length + length + 1, 1);
    va_start(arguments, format);
    vsnprintf(text->data + text->length, length + 1, format, arguments);
    va_end(arguments);
    text->length += length;
}

void text_add_item(Text *text, const char *item) {
    if (text->length)
        text_add(text, ", ");
    text_add(text, item);
}

void text_add_number(Text *text, double number) {
    char digits[32];
    if (fabs(number) < 1e18 && number == trunc(number)) {
        snprintf(digits, sizeof digits, "%lld", (long long)number);
    } else {
        for (int precision = 15; precision <= 17; precision++) {
            snprintf(digits, sizeof digits, "%.*g", precision, number);
            if (strtod(digits, NULL) == number)
                break;
        }
    }
    text_add(text, digits);
}

const char *text_string(const Text *text) {
    return text->data ? text->data : "";
}

void text_normalise(Text *text) {
    if (!text->data)
        return;
    size_t kept = 0;
    for (size_t i = text_starts_with(text->data, "\xEF\xBB\xBF") ? 3 : 0; i < text->length; i++)
        if (text->data[i] != '\r' || text->data[i + 1] != '\n')
            text->data[kept++] = text->data[i];
    text->data[kept] = '\0';
    text->length = kept;
}

void text_free(Text *text) {
    free(text->data);
    *text = (Text){0};
}

Label label_span(double span_ns) {
    Label label;
    const char *unit = span_ns < 1e6 ? "us" : span_ns < 1e9 ? "ms" : "s";
    double value = span_ns / (span_ns < 1e6 ? 1e3 : span_ns < 1e9 ? 1e6 : 1e9);
    snprintf(label.text, sizeof label.text, "%.*f %s", value < 100 ? 2 : 1, value, unit);
    return label;
}

Label label_duration(double seconds) {
    Label label;
    long whole = lround(seconds);
    if (whole < 60)
        snprintf(label.text, sizeof label.text, "%.*f s", seconds < 10 ? 1 : 0, seconds);
    else if (whole < 3600)
        snprintf(label.text, sizeof label.text, "%ld min %02ld s", whole / 60, whole % 60);
    else
        snprintf(label.text, sizeof label.text, "%ld h %02ld min", whole / 3600, whole / 60 % 60);
    return label;
}

Label label_bytes(double bytes) {
    static const char *const units[] = {"bytes", "KB", "MB", "GB", "TB", "PB"};
    size_t unit = 0;
    for (; bytes >= 1024 && unit + 1 < COUNT_OF(units); unit++)
        bytes /= 1024;
    Label label;
    snprintf(label.text, sizeof label.text, "%.*f %s", bytes == trunc(bytes) ? 0 : 1, bytes, units[unit]);
    return label;
}

Label label_slug(const char *name) {
    Label label = {0};
    size_t length = 0;
    for (; *name && length + 1 < sizeof label.text; name++) {
        unsigned char letter = (unsigned char)*name;
        if (isalnum(letter) || letter == '_')
            label.text[length++] = (char)tolower(letter);
        else if (length && label.text[length - 1] != '-')
            label.text[length++] = '-';
    }
    if (length && label.text[length - 1] == '-')
        label.text[length - 1] = '\0';
    if (!length)
        label.text[0] = '_';
    return label;
}

enum { LONGEST_COMPARED_NAME = 63 };

/* Edits between two names, letter case aside; swapping neighbours counts as one. */
static size_t edit_distance(const char *left, size_t rows, const char *right, size_t columns) {
    unsigned char cost[LONGEST_COMPARED_NAME + 1][LONGEST_COMPARED_NAME + 1];
    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            size_t best = i > j ? i : j;
            if (i && j) {
                best =
                    cost[i - 1][j - 1] + (tolower((unsigned char)left[i - 1]) != tolower((unsigned char)right[j - 1]));
                size_t gap = 1U + (cost[i - 1][j] < cost[i][j - 1] ? cost[i - 1][j] : cost[i][j - 1]);
                best = gap < best ? gap : best;
            }
            if (i > 1 && j > 1 && left[i - 1] == right[j - 2] && left[i - 2] == right[j - 1] &&
                cost[i - 2][j - 2] < best)
                best = cost[i - 2][j - 2] + 1U;
            cost[i][j] = (unsigned char)best;
        }
    }
    return cost[rows][columns];
}

Label label_suggestion(const char *name, const char *const *candidates, size_t count) {
    Label label = {0};
    size_t length = strlen(name);
    size_t nearest = length < 2 ? 1 : 2 + length / 5;
    for (size_t i = 0; i < count && length <= LONGEST_COMPARED_NAME; i++) {
        size_t other_length = strlen(candidates[i]);
        if (other_length > LONGEST_COMPARED_NAME)
            continue;
        size_t distance = edit_distance(name, length, candidates[i], other_length);
        if (distance < nearest) {
            nearest = distance;
            snprintf(label.text, sizeof label.text, "; did you mean '%s'?", candidates[i]);
        }
    }
    return label;
}

bool text_equal(const char *left, const char *right) {
    return strcmp(left, right) == 0;
}

bool text_starts_with(const char *string, const char *prefix) {
    return strncmp(string, prefix, strlen(prefix)) == 0;
}

bool text_ends_with(const char *string, const char *suffix) {
    size_t length = strlen(string), suffix_length = strlen(suffix);
    return length >= suffix_length && text_equal(string + length - suffix_length, suffix);
}

int text_find(const char *name, const char *const *names, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (text_equal(name, names[i]))
            return (int)i;
    return -1;
}

char **text_split(Arena *arena, const char *string, char separator, size_t *count) {
    size_t total = 1;
    for (const char *at = string; *at; at++)
        total += *at == separator;
    if (count)
        *count = total;
    char **parts = arena_new(arena, total + 1, sizeof *parts);
    for (size_t i = 0; i < total; i++) {
        const char *end = strchrnul(string, separator), *last = end;
        while (string < last && isspace((unsigned char)*string))
            string++;
        while (string < last && isspace((unsigned char)last[-1]))
            last--;
        parts[i] = arena_slice(arena, string, (size_t)(last - string));
        string = end + 1;
    }
    return parts;
}

bool text_to_integer(const char *string, int64_t *value) {
    char *end = NULL;
    errno = 0;
    *value = strtoll(string, &end, 10);
    return end != string && !*end && errno == 0;
}

bool text_to_number(const char *string, double *value) {
    char *end = NULL;
    *value = strtod(string, &end);
    return end != string && !*end && isfinite(*value);
}

bool text_to_seconds(const char *string, double *seconds) {
    static const char *const units[] = {"", "ms", "s", "m", "min", "h"};
    static const double unit_seconds[] = {1, 1e-3, 1, 60, 60, 3600};
    char *end = NULL;
    double amount = strtod(string, &end);
    int unit = text_find(end, units, COUNT_OF(units));
    if (end == string || unit < 0 || !isfinite(amount * unit_seconds[unit]) || amount <= 0)
        return false;
    *seconds = amount * unit_seconds[unit];
    return true;
}
