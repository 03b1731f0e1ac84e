/* For the readers of tables. A reader names its families and adds rows in any order; table_read.c chooses one. */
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

bool table_is_journal(const char *text);
bool table_is_json(const char *text);
/* Their errors do not name the file. */
bool table_read_journal(TableBuilder *builder, Error *error);
bool table_read_json(TableBuilder *builder, const char *text, Error *error);
bool table_read_csv(TableBuilder *builder, const char *text, Error *error);

#endif
