/* The results of one task on one model of GPU, one for each subject, and the winners file that holds them. store.h
 * joins that file with the journal, and is what commands read. */
#ifndef TUNEFORK_STORE_WINNERS_H
#define TUNEFORK_STORE_WINNERS_H

#include "model/result.h"
#include "store/format.h"

/* A zeroed Winners is empty, and has no names. */
typedef struct {
    cJSON *header; /* the file's fields but for "results" */
    const char *task, *gpu;
    Result **results; /* each has a winner */
    size_t count, capacity;
    DigestMap positions;
} Winners;

void winners_name(Winners *winners, const char *task, const char *gpu);
/* Takes the names, and any fields that a later version has added. */
void winners_take_header(Winners *winners, const Winners *from);
void winners_free(Winners *winners);

/* NULL when there is none. */
Result *winners_find(const Winners *winners, Digest subject);
/* Takes over `result`, and frees any of the same subject. */
void winners_put(Winners *winners, Result *result);
void winners_sort(Winners *winners);

/* Free the winners even on failure. `is_garbled`, which may be NULL, says that it failed for not being JSON. */
bool winners_read(Winners *winners, const char *path, bool *is_garbled, Error *error);
/* These sort the winners, and fail rather than give a file that is too large to be read. */
bool winners_print(Winners *winners, const char *path, Text *text, Error *error);
bool winners_write(const char *path, Winners *winners, Error *error);

#endif
