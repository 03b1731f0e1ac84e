/* Records and numbers of delimited text, as spreadsheets in any locale write them. */
#ifndef TUNEFORK_IMPORT_CSV_H
#define TUNEFORK_IMPORT_CSV_H

#include "base/text.h"

enum { CSV_MAX_FIELDS = 1024, CSV_MAX_RECORD_BYTES = 1 << 20 };

/* It starts zeroed, and csv_seek gives it a text. Free `storage` afterwards. */
typedef struct {
    const char *next; /* ends with a NUL */
    char delimiter;
    size_t lines_passed;

    size_t line;                        /* where the record starts, from 1 */
    const char *fields[CSV_MAX_FIELDS]; /* unquoted and trimmed; valid until the next record */
    size_t field_count;
    size_t filled_count; /* up to the last field that is not empty: 0 for a blank row */
    Text storage;
} CsvReader;

void csv_seek(CsvReader *reader, const char *text, char delimiter, size_t lines_passed);
/* Reads the record at `next`, which must not be the end. Errors do not name the line. */
bool csv_read_record(CsvReader *reader, Error *error);

/* Reads a number that has `decimal_mark` ('.' or ','), and whose digits may be grouped in threes by the other mark, a
 * space or an apostrophe. */
bool csv_number(const char *field, char decimal_mark, double *number);

#endif
