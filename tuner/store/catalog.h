/* What a folder of results holds: the winners file and the journal of each task on each model of GPU. */
#ifndef TUNEFORK_STORE_CATALOG_H
#define TUNEFORK_STORE_CATALOG_H

#include "store/store.h"

typedef struct {
    const char *task, *gpu;
    Winners winners;          /* of both files: see store.h */
    const char *journal_path; /* NULL when there is only a winners file */
} CatalogEntry;

/* A zeroed Catalog is empty. */
typedef struct {
    CatalogEntry *entries; /* by task, then by GPU */
    size_t count, capacity;
    Arena arena;
} Catalog;

/* `path` is a folder of results, one GPU's folder, or one file. JSON of other formats is passed over; a file that is
 * damaged, or of a newer version, is an error; but with `damage` its task is passed over, and the cause added to that
 * list of sentences. Free the catalog even on failure. */
bool catalog_read(Catalog *catalog, const char *path, cJSON *damage, Error *error);
/* With no `damage`, and finding nothing is an error too. */
bool catalog_require(Catalog *catalog, const char *path, Error *error);
/* NULL when there is none. */
const CatalogEntry *catalog_find(const Catalog *catalog, const char *task, const char *gpu);
/* Orders two entries as a catalog does. */
int catalog_order(const void *left, const void *right);
void catalog_free(Catalog *catalog);

#endif
