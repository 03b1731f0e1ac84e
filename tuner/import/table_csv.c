/* A table from CSV: a header that names the parameters and then `time_ms`, and one row a configuration. Row
 * numbers may come first, in columns with no name.
 *
 * The header settles the delimiter, and the whole file the decimal mark. Nothing ambiguous is guessed. */
#include <math.h>
#include <string.h>
#include <strings.h>

#include "import/csv.h"
#include "import/table_reader.h"

enum { TITLE_LINE_LIMIT = 100 };

typedef struct {
    CsvReader reader;
    const char *body; /* what follows the header */
    size_t header_lines;
    const char *header[CSV_MAX_FIELDS];
    size_t first_column, end_column, time_column; /* columns outside the range have no name */
    char decimal_mark;
    size_t decimal_line;   /* the first that shows it */
    size_t ambiguous_line; /* the first with a number such as 1,234 */
    Label ambiguous_text;
    Error near_miss; /* why the first line that looks like a header is not one */
} Sheet;

static bool is_time_name(const char *name) {
    char letters[8] = "";
    size_t length = 0;
    for (; *name && length + 1 < sizeof letters; name++)
        if (!strchr(" _-()[]\n", *name))
            letters[length++] = *name;
    return !strcasecmp(letters, "timems");
}

static bool mentions(const char *text, size_t length, const char *word) {
    for (size_t i = 0; i < length; i++)
        if (!strncasecmp(text + i, word, strlen(word)))
            return true;
    return false;
}

/* pandas gives its index no name, and calls it "Unnamed: 0" on reading the file back. */
static bool is_unnamed(const char *name) {
    static const char start[] = "Unnamed: ";
    return !*name ||
           (text_starts_with(name, start) && !name[strlen(start) + strspn(name + strlen(start), "0123456789.")]);
}

/* Whether the line at `start`, split at `delimiter`, is the header. */
static bool try_header(Sheet *sheet, const char *start, size_t lines_passed, char delimiter) {
    CsvReader *reader = &sheet->reader;
    csv_seek(reader, start, delimiter, lines_passed);
    Error error;
    if (!csv_read_record(reader, &error)) {
        if (!sheet->near_miss.status && mentions(start, strcspn(start, "\r\n"), "time_ms"))
            error_format(&sheet->near_miss, STATUS_BAD_INPUT, "line %zu: %s", reader->line, error.message);
        return false;
    }
    sheet->end_column = reader->filled_count;
    sheet->first_column = 0;
    while (sheet->first_column < sheet->end_column && is_unnamed(reader->fields[sheet->first_column]))
        sheet->first_column++;
    for (sheet->time_column = sheet->first_column; sheet->time_column < sheet->end_column; sheet->time_column++)
        if (is_time_name(reader->fields[sheet->time_column]))
            return sheet->end_column - sheet->first_column > 1;
    for (size_t i = 0; sheet->end_column > 1 && i < sheet->end_column && !sheet->near_miss.status; i++)
        if (strcasestr(reader->fields[i], "time"))
            error_format(&sheet->near_miss, STATUS_BAD_INPUT,
                         "line %zu has the column '%.60s' but no time_ms: give the times in milliseconds, in a last "
                         "column of that name",
                         reader->line, reader->fields[i]);
    return false;
}

static bool find_header(Sheet *sheet, const char *text, Error *error) {
    for (size_t line = 0; line < TITLE_LINE_LIMIT && *text; line++) {
        for (const char *delimiter = ",;\t|"; *delimiter; delimiter++)
            if (try_header(sheet, text, line, *delimiter))
                return true;
        text += strcspn(text, "\r\n");
        text += *text != '\0';
    }
    if (sheet->near_miss.status)
        return error_set(error, STATUS_BAD_INPUT, "%s", sheet->near_miss.message);
    return error_set(error, STATUS_BAD_INPUT,
                     "no header in the first %d lines: a table needs a row that names the parameters and then time_ms, "
                     "separated by commas, semicolons or tabs",
                     TITLE_LINE_LIMIT);
}

static bool take_header(Sheet *sheet, TableBuilder *builder, Error *error) {
    const char *parameters[CSV_MAX_FIELDS];
    size_t count = 0;
    for (size_t i = sheet->first_column; i < sheet->end_column; i++) {
        sheet->header[i] = arena_string(&builder->table->arena, sheet->reader.fields[i]);
        if (!*sheet->header[i])
            return error_set(error, STATUS_BAD_INPUT, "column %zu has no name", i + 1);
        if (i != sheet->time_column && is_time_name(sheet->header[i]))
            return error_set(error, STATUS_BAD_INPUT, "two columns are named time_ms");
        if (i != sheet->time_column)
            parameters[count++] = sheet->header[i];
    }
    if (sheet->time_column != sheet->first_column && sheet->time_column + 1 != sheet->end_column)
        return error_set(error, STATUS_BAD_INPUT,
                         "column '%s' follows time_ms: move it before time_ms if it is a parameter, or remove it",
                         sheet->header[sheet->time_column + 1]);
    sheet->body = sheet->reader.next;
    sheet->header_lines = sheet->reader.lines_passed;
    uint16_t family = 0;
    return table_add_family(builder, "", parameters, count, &family, error);
}

static bool is_row_number(const char *field) {
    double number = 0;
    return text_to_number(field, &number) && number >= 0 && number == floor(number);
}

static bool check_width(const Sheet *sheet, Error *error) {
    const CsvReader *reader = &sheet->reader;
    if (reader->field_count < sheet->end_column || reader->filled_count > sheet->end_column)
        return error_set(error, STATUS_BAD_INPUT, "%zu fields where the header has %zu%s", reader->field_count,
                         sheet->end_column,
                         reader->field_count > sheet->end_column && reader->delimiter == ','
                             ? "; a number with a decimal comma needs quotes, or semicolons between the fields"
                             : "");
    for (size_t i = 0; i < sheet->first_column; i++)
        if (!is_row_number(reader->fields[i]) && !is_unnamed(reader->fields[i]))
            return error_set(error, STATUS_BAD_INPUT,
                             "'%.60s' is in column %zu, which has no name and so can hold only row numbers",
                             reader->fields[i], i + 1);
    return true;
}

static bool learn_decimal_mark(Sheet *sheet, Error *error) {
    for (size_t i = sheet->first_column; i < sheet->end_column; i++) {
        const char *field = sheet->reader.fields[i];
        double number = 0;
        if (!strpbrk(field, ".,"))
            continue;
        bool point = csv_number(field, '.', &number);
        bool comma = csv_number(field, ',', &number);
        if (point && comma && !sheet->ambiguous_line && strchr(field, ',')) {
            sheet->ambiguous_line = sheet->reader.line;
            memccpy(sheet->ambiguous_text.text, field, '\0', sizeof sheet->ambiguous_text.text - 1);
        }
        if (point == comma)
            continue;
        char mark = point ? '.' : ',';
        if (!sheet->decimal_mark) {
            sheet->decimal_mark = mark;
            sheet->decimal_line = sheet->reader.line;
        } else if (sheet->decimal_mark != mark) {
            return error_set(error, STATUS_BAD_INPUT, "'%s' has the decimal mark '%c', but line %zu has '%c'; use one",
                             field, mark, sheet->decimal_line, sheet->decimal_mark);
        }
    }
    return true;
}

static bool read_time(const Sheet *sheet, const char *field, double *time_ms, Error *error) {
    static const char *const failures[] = {"", "-", "failed", "nan", "inf", "na", "n/a", "#n/a", "null", "none"};
    *time_ms = INFINITY;
    for (size_t i = 0; i < COUNT_OF(failures); i++)
        if (!strcasecmp(field, failures[i]))
            return true;
    return (csv_number(field, sheet->decimal_mark, time_ms) && *time_ms > 0) ||
           error_set(error, STATUS_BAD_INPUT,
                     "time_ms is '%.60s', not a positive number; leave it empty where the configuration failed", field);
}

static bool add_row(const Sheet *sheet, TableBuilder *builder, Error *error) {
    Value values[CONFIG_MAX_PARAMETERS];
    size_t count = 0;
    for (size_t i = sheet->first_column; i < sheet->end_column; i++) {
        const char *field = sheet->reader.fields[i];
        if (i == sheet->time_column)
            continue;
        if (!*field)
            return error_set(error, STATUS_BAD_INPUT, "parameter '%s' has no value", sheet->header[i]);
        Value value = {.kind = VALUE_NUMBER};
        if (!strcasecmp(field, "true") || !strcasecmp(field, "false"))
            value = (Value){.kind = VALUE_BOOLEAN, .number = !strcasecmp(field, "true")};
        else if (!csv_number(field, sheet->decimal_mark, &value.number))
            value = (Value){.kind = VALUE_STRING, .string = field};
        values[count++] = value;
    }
    double time_ms = 0;
    return read_time(sheet, sheet->reader.fields[sheet->time_column], &time_ms, error) &&
           table_add_row(builder, 0, values, time_ms, error);
}

/* Without a builder, only checks the rows and looks for the decimal mark. */
static bool read_rows(Sheet *sheet, TableBuilder *builder, Error *error) {
    CsvReader *reader = &sheet->reader;
    csv_seek(reader, sheet->body, reader->delimiter, sheet->header_lines);
    while (*reader->next) {
        if (!csv_read_record(reader, error))
            return false;
        if (!reader->filled_count)
            continue;
        if (!check_width(sheet, error))
            return false;
        bool repeats_header = true;
        for (size_t i = sheet->first_column; i < sheet->end_column && repeats_header; i++)
            repeats_header = !strcasecmp(reader->fields[i], sheet->header[i]);
        if (!repeats_header && !(builder ? add_row(sheet, builder, error) : learn_decimal_mark(sheet, error)))
            return false;
    }
    return true;
}

static bool settle_decimal_mark(Sheet *sheet, Error *error) {
    if (sheet->decimal_mark)
        return true;
    sheet->decimal_mark = '.';
    if (!sheet->ambiguous_line)
        return true;
    sheet->reader.line = sheet->ambiguous_line;
    return error_set(error, STATUS_BAD_INPUT,
                     "the comma in '%s' could mark decimals or thousands, and no other number tells; write numbers "
                     "with a decimal point and no grouping",
                     sheet->ambiguous_text.text);
}

bool table_read_csv(TableBuilder *builder, const char *text, Error *error) {
    Sheet sheet = {0};
    bool done = find_header(&sheet, text, error);
    if (done && !(take_header(&sheet, builder, error) && read_rows(&sheet, NULL, error) &&
                  settle_decimal_mark(&sheet, error) && read_rows(&sheet, builder, error)))
        done = error_wrap(error, "line %zu", sheet.reader.line);
    text_free(&sheet.reader.storage);
    return done;
}
