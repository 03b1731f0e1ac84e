/* A JSON object with one long member, read an entry at a time: memory stays small, and a file that a writer never
 * finished still gives every entry that is whole. Python's NaN and Infinity read as null. */
#ifndef TUNEFORK_IMPORT_JSON_ENTRIES_H
#define TUNEFORK_IMPORT_JSON_ENTRIES_H

#include "base/json.h"

typedef struct {
    const char *start, *end;
} JsonSpan;

typedef struct {
    int member;      /* which of the names was found first; -1 for none */
    cJSON *head;     /* the object, with that member empty */
    JsonSpan *spans; /* the objects inside that member */
    size_t count, capacity;
    bool is_cut_short;
} JsonEntries;

/* The entries point into `text`. Free them even after a failure. */
bool json_entries_find(JsonEntries *entries, const char *text, const char *const *names, size_t name_count,
                       Error *error);
cJSON *json_entries_parse(const JsonEntries *entries, size_t index, Error *error);
void json_entries_free(JsonEntries *entries);

#endif
