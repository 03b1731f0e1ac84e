/* A recorded search space: configurations and their times, whatever kind of file they came from. */
#ifndef TUNEFORK_IMPORT_TABLE_H
#define TUNEFORK_IMPORT_TABLE_H

#include "model/config.h"

enum { TABLE_MAX_MEGABYTES = 1024, TABLE_MAX_ROWS = 2000000 };

typedef struct {
    Config config;
    double time_ms; /* INFINITY for a failure */
} TableRow;

typedef struct {
    Arena arena;
    Family *families; /* the values of a parameter are those that occur: numbers ascending, then booleans, then text */
    size_t family_count;
    TableRow *rows; /* at least one, distinct, in config_compare's order */
    size_t row_count;
    const char *problem; /* which was read, of a file that can hold several; otherwise NULL */
} Table;

/* Picks among the problems of a file that holds several. NULL accepts any. */
typedef struct {
    const char *shape, *precision;
} TableChoice;

/* The reader is chosen by the file's content. Free the table even after a failure. */
bool table_read(const char *path, TableChoice choice, Table *table, Error *error);
void table_free(Table *table);
/* The first row of `config`'s family that agrees with it in the first `length` parameters, or NULL. */
const TableRow *table_find(const Table *table, const Config *config, size_t length);
/* NULL when every row failed. */
const TableRow *table_fastest(const Table *table);

#endif
