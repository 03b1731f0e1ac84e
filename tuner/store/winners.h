/* The winners file, FOLDER/<gpu>/<task>.json: one result for each stage, shape, precision, cache mode, timer and
 * objective. It is held as the JSON that docs/formats.md describes, so fields that a later version adds survive an
 * update. */
#ifndef TUNEFORK_STORE_WINNERS_H
#define TUNEFORK_STORE_WINNERS_H

#include "store/format.h"

/* Checks the version, and that each result has what the program relies on. */
cJSON *winners_read(const char *path, Error *error);
/* As winners_read, but a missing file gives a document with no results. */
cJSON *winners_read_or_new(const char *path, const char *task, const char *gpu, Error *error);
/* Whether `result` has what the program relies on. */
bool winners_check_result(const cJSON *result, Error *error);

/* Orders results by what they are results of; 0 when they are of the same thing. */
int winners_compare(const cJSON *left, const cJSON *right);
const cJSON *winners_find(const cJSON *winners, const cJSON *identity);
/* A new list that refers to every variant timed in a result: the default, the ties and the best of each family. */
cJSON *winners_entries(const cJSON *result);
/* Takes over `result`, and replaces any of the same thing. */
void winners_put(cJSON *winners, cJSON *result);

/* Hold this from reading to writing, so that runs which share a folder keep each other's results. Returns a
 * descriptor to close, or -1. Readers need no lock. */
int winners_lock(const char *path, Error *error);
bool winners_write(const char *path, const cJSON *winners, Error *error);

#endif
