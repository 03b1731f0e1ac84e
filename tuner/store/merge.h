/* Merges folders of results into one. The files written depend on the records alone: not on the order of the
 * folders, nor on how often one is given. Nothing is written until everything has been read and found sound. */
#ifndef TUNEFORK_STORE_MERGE_H
#define TUNEFORK_STORE_MERGE_H

#include "base/json.h"

typedef struct {
    const char *const *folders;
    size_t folder_count;
    const char *out; /* what it already holds is merged too */
    bool partial;    /* missing shards and empty folders get a warning, not an error */
    cJSON *damage;   /* if given, it gets a sentence for each file that cannot be read, and the rest is merged */
} MergeRequest;

/* A list with an object for each task and GPU: "task", "gpu", "journals", "results", "missing_shards", and
 * "unsettled", the number of results that come from one shard's finals. */
cJSON *merge_folders(const MergeRequest *request, Error *error);

#endif
