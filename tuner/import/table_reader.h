/* For the readers of tables. A reader names its families and adds rows in any order; table_read.c lists them. */
#ifndef TUNEFORK_IMPORT_TABLE_READER_H
#define TUNEFORK_IMPORT_TABLE_READER_H

#include "import/table.h"

typedef struct {
    Table *table;
    const char *path;
    TableChoice choice;
    size_t family_capacity, row_capacity;
    DigestMap positions; /* by family, parameter and value */
} TableBuilder;

/* Finds the family of that name and those parameters, or adds it. Copies the names. */
bool table_add_family(TableBuilder *builder, const char *name, const char *const *parameters, size_t count,
                      uint16_t *family, Error *error);
/* One value for each parameter, copied. Rows with equal values become one, with the mean of their finite times. */
bool table_add_row(TableBuilder *builder, uint16_t family, const Value *values, double time_ms, Error *error);
/* Sorts the values and the rows. */
void table_finish(TableBuilder *builder);

typedef struct {
    bool (*recognises)(const Text *content);
    /* Its errors need not name the file. */
    bool (*read)(TableBuilder *builder, const Text *content, Error *error);
} TableReader;

extern const TableReader table_reader_journal, table_reader_json, table_reader_csv;

#endif
