#include "export/spelling.h"

#include <ctype.h>
#include <string.h>

bool spelling_is_identifier(const char *name) {
    for (const char *at = name; *at; at++)
        if (!isalnum((unsigned char)*at) && *at != '_')
            return false;
    return *name && !isdigit((unsigned char)*name);
}

char *spelling_word(Arena *arena, const char *name) {
    char *word = arena_string(arena, name), *end = word;
    for (const char *at = name; *at; at++) {
        if (isalnum((unsigned char)*at))
            *end++ = *at;
        else if (end == word || end[-1] != '_')
            *end++ = '_';
    }
    *end = '\0';
    return word;
}

char *spelling_macro(Arena *arena, const char *name) {
    char *macro = spelling_word(arena, name);
    for (char *at = macro; *at; at++)
        *at = (char)toupper((unsigned char)*at);
    return macro;
}

static bool is_printable(char character) {
    return character >= ' ' && character <= '~';
}

char *spelling_string(Arena *arena, const char *text) {
    SCOPED(text_free) Text literal = {0};
    /* Question marks can form trigraphs. */
    for (const char *at = text; *at; at++) {
        if (is_printable(*at) && !strchr("\"\\?", *at))
            text_add_bytes(&literal, at, 1);
        else
            text_format(&literal, "\\%03o", (unsigned char)*at);
    }
    return arena_format(arena, "\"%s\"", text_string(&literal));
}

char *spelling_comment(Arena *arena, const char *text) {
    char *line = arena_string(arena, text);
    for (char *at = line; *at; at++)
        if (!is_printable(*at) || strchr("*\\?", *at))
            *at = '_';
    return line;
}

char *spelling_line_comment(Arena *arena, const char *text) {
    char *line = arena_format(arena, "// %s", text), *end = line;
    for (; *end; end++)
        if (!is_printable(*end) && *end != '\t')
            *end = '_';
    while (isblank((unsigned char)end[-1]))
        *--end = '\0';
    return end[-1] == '\\' || text_ends_with(line, "?\?/") ? arena_format(arena, "%s //", line) : line;
}
