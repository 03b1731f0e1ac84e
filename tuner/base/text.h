/* Growing strings, and reading and writing the small values that people type. Nothing here depends on the locale. */
#ifndef TUNEFORK_BASE_TEXT_H
#define TUNEFORK_BASE_TEXT_H

#include <stdint.h>

#include "base/memory.h"

/* A zeroed Text is empty. `data` ends with a NUL once anything was added. */
typedef struct {
    char *data;
    size_t length, capacity;
} Text;

void text_add_bytes(Text *text, const void *bytes, size_t length);
void text_add(Text *text, const char *string);
void text_format(Text *text, const char *format, ...) PRINTF_LIKE(2);
/* Adds `item`, after ", " unless it is the first. */
void text_add_item(Text *text, const char *item);
/* The shortest digits that read back as the same double. */
void text_add_number(Text *text, double number);
const char *text_string(const Text *text);
/* Drops a UTF-8 byte-order mark and turns CRLF into LF. */
void text_normalise(Text *text);
void text_free(Text *text);

/* Strings returned by value, for use as printf arguments. */
typedef struct {
    char text[160];
} Label;

/* "1.15 us", "727 us", "5.41 ms". */
Label label_span(double span_ns);
/* "12 s", "3 min 05 s". */
Label label_duration(double seconds);
/* "48 KB", "1.5 GB", in powers of 1024. */
Label label_bytes(double bytes);
/* Lower-case letters, digits, '_' and '-' only: safe as a file name. */
Label label_slug(const char *name);
/* "; did you mean 'NAME'?" for the candidate nearest to `name`, or nothing when none is near. */
Label label_suggestion(const char *name, const char *const *candidates, size_t count);

bool text_equal(const char *left, const char *right);
bool text_starts_with(const char *string, const char *prefix);
bool text_ends_with(const char *string, const char *suffix);
/* The position of `name` among `names`, or -1. */
int text_find(const char *name, const char *const *names, size_t count);
/* Splits at each `separator`, trimming blanks round the parts. The list ends with NULL; `count` may be NULL. */
char **text_split(Arena *arena, const char *string, char separator, size_t *count);

/* Each accepts the whole string or nothing. */
bool text_to_integer(const char *string, int64_t *value);
bool text_to_number(const char *string, double *value);
/* "90", "90s", "10m", "1.5h", "250ms". */
bool text_to_seconds(const char *string, double *seconds);

#endif
