#include "import/json_entries.h"

#include <stdlib.h>
#include <string.h>

/* Past the string or the single character at `at`. */
static const char *skip(const char *at) {
    if (*at++ != '"')
        return at;
    while (*at && *at != '"')
        at += at[0] == '\\' && at[1] ? 2 : 1;
    return *at ? at + 1 : at;
}

static void add_as_json(Text *text, const char *at, const char *end) {
    static const char *const words[] = {"NaN", "Infinity", "-Infinity"};
    while (at < end) {
        size_t i = *at == 'N' ? 0 : *at == 'I' ? 1 : 2;
        bool is_word = *at == words[i][0] && text_starts_with(at, words[i]);
        const char *next = is_word ? at + strlen(words[i]) : skip(at);
        text_add_bytes(text, is_word ? "null" : at, is_word ? strlen("null") : (size_t)(next - at));
        at = next;
    }
}

/* Which name the key at `at` is, if an object or a list follows; `*opener` is then its bracket. */
static int match_member(const char *at, const char *const *names, size_t name_count, const char **opener) {
    const char *after = skip(at);
    *opener = after + strspn(after, " \t\r\n:");
    for (size_t i = 0; i < name_count && (**opener == '{' || **opener == '['); i++)
        if ((size_t)(after - at) == strlen(names[i]) + 2 && text_starts_with(at + 1, names[i]))
            return (int)i;
    return -1;
}

/* Returns the member's closing bracket, or the end of the text. */
static const char *gather(JsonEntries *entries, const char *opener) {
    const char *at = opener + 1, *start = at;
    for (size_t depth = 0; *at; at = skip(at)) {
        if ((*at == '{' || *at == '[') && depth++ == 0)
            start = at;
        if (*at != '}' && *at != ']')
            continue;
        if (depth == 0)
            break;
        if (--depth == 0)
            ARRAY_PUSH(entries->spans, entries->count, entries->capacity, (JsonSpan){start, at + 1});
    }
    return at;
}

bool json_entries_find(JsonEntries *entries, const char *text, const char *const *names, size_t name_count,
                       Error *error) {
    *entries = (JsonEntries){.member = -1};
    const char *opener = text, *end = text + strlen(text);
    int64_t depth = 0;
    for (const char *at = text; *at && entries->member < 0; at = skip(at)) {
        depth += (*at == '{' || *at == '[') - (*at == '}' || *at == ']');
        if (*at == '"' && depth == 1)
            entries->member = match_member(at, names, name_count, &opener);
    }
    SCOPED(text_free) Text head = {0};
    add_as_json(&head, text, entries->member < 0 ? end : opener + 1);
    if (entries->member >= 0) {
        const char *closer = gather(entries, opener);
        entries->is_cut_short = !*closer || !strchr(closer + 1, '}');
        /* So that an error in what follows names the right line. */
        for (const char *at = opener; at < closer; at++)
            text_add_bytes(&head, at, *at == '\n');
        if (entries->is_cut_short)
            text_add(&head, *opener == '{' ? "}}" : "]}");
        else
            add_as_json(&head, closer, end);
    }
    entries->head = json_parse(text_string(&head), head.length, error);
    return entries->head != NULL;
}

cJSON *json_entries_parse(const JsonEntries *entries, size_t index, Error *error) {
    SCOPED(text_free) Text text = {0};
    add_as_json(&text, entries->spans[index].start, entries->spans[index].end);
    return json_parse(text.data, text.length, error);
}

void json_entries_free(JsonEntries *entries) {
    cJSON_Delete(entries->head);
    free(entries->spans);
    *entries = (JsonEntries){0};
}
