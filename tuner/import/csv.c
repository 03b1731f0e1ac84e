#include "import/csv.h"

#include <math.h>
#include <string.h>

static const char digits[] = "0123456789";

/* The bytes of the space at `text`, a no-break space included; 0 if there is none. */
static size_t space_length(const char *text) {
    static const char *const spaces[] = {" ", "\t", "\xC2\xA0", "\xE2\x80\xAF"};
    for (size_t i = 0; i < COUNT_OF(spaces); i++)
        if (*text == *spaces[i] && text_starts_with(text, spaces[i]))
            return strlen(spaces[i]);
    return 0;
}

static bool ends_field(const CsvReader *reader) {
    return !*reader->next || *reader->next == reader->delimiter || *reader->next == '\n' || *reader->next == '\r';
}

static void skip_spaces(CsvReader *reader) {
    while (!ends_field(reader) && space_length(reader->next))
        reader->next += space_length(reader->next);
}

static bool read_quoted(CsvReader *reader, Error *error) {
    for (reader->next++; *reader->next != '"' || *++reader->next == '"'; reader->next++) {
        if (!*reader->next || reader->storage.length > CSV_MAX_RECORD_BYTES)
            return error_set(error, STATUS_BAD_INPUT, "a quote is opened and never closed");
        reader->lines_passed += *reader->next == '\n';
        text_add_bytes(&reader->storage, reader->next, 1);
    }
    skip_spaces(reader);
    return ends_field(reader) ||
           error_set(error, STATUS_BAD_INPUT, "text follows a closing quote; write a quote inside quotes as \"\"");
}

/* Appends the field and a NUL to the storage, and says where it starts. */
static bool read_field(CsvReader *reader, size_t *start, Error *error) {
    Text *storage = &reader->storage;
    *start = storage->length;
    skip_spaces(reader);
    if (*reader->next == '"' && !read_quoted(reader, error))
        return false;
    const char *plain = reader->next;
    while (!ends_field(reader))
        reader->next++;
    if (storage->length + (size_t)(reader->next - plain) > CSV_MAX_RECORD_BYTES)
        return error_set(error, STATUS_BAD_INPUT, "the row is longer than the limit of %s",
                         label_bytes(CSV_MAX_RECORD_BYTES).text);
    text_add_bytes(storage, plain, (size_t)(reader->next - plain));
    text_add_bytes(storage, "", 1);
    while (space_length(storage->data + *start))
        *start += space_length(storage->data + *start);
    size_t end = *start;
    for (size_t at = end; storage->data[at];) {
        size_t space = space_length(storage->data + at);
        at += space ? space : 1;
        end = space ? end : at;
    }
    storage->data[end] = '\0';
    return true;
}

void csv_seek(CsvReader *reader, const char *text, char delimiter, size_t lines_passed) {
    reader->next = text;
    reader->delimiter = delimiter;
    reader->lines_passed = lines_passed;
}

bool csv_read_record(CsvReader *reader, Error *error) {
    size_t starts[CSV_MAX_FIELDS];
    size_t count = 0;
    reader->line = reader->lines_passed + 1;
    reader->storage.length = reader->field_count = reader->filled_count = 0;
    for (char ending = reader->delimiter; ending == reader->delimiter; reader->next += ending != '\0') {
        if (count == CSV_MAX_FIELDS)
            return error_set(error, STATUS_BAD_INPUT, "more than the limit of %d columns", CSV_MAX_FIELDS);
        if (!read_field(reader, &starts[count++], error))
            return false;
        ending = *reader->next;
    }
    reader->lines_passed++;
    for (size_t i = 0; i < count; i++) {
        reader->fields[reader->field_count++] = reader->storage.data + starts[i];
        if (*reader->fields[i])
            reader->filled_count = i + 1;
    }
    return true;
}

bool csv_number(const char *field, char decimal_mark, double *number) {
    char plain[128];
    if (strlen(field) >= sizeof plain)
        return false;
    size_t length = 0;
    if (*field == '-' || *field == '+')
        plain[length++] = *field++;
    size_t run = strspn(field, digits);
    bool may_group = run >= 1 && run <= 3 && *field != '0';
    for (;;) {
        memcpy(plain + length, field, run);
        length += run;
        field += run;
        size_t gap = *field == (decimal_mark == '.' ? ',' : '.') || *field == '\'' ? 1 : space_length(field);
        if (!gap || !may_group || strspn(field + gap, digits) != 3)
            break;
        field += gap;
        run = 3;
    }
    if (*field == decimal_mark) {
        plain[length++] = '.';
        field++;
    }
    if (field[strspn(field, "0123456789eE+-")])
        return false;
    memcpy(plain + length, field, strlen(field) + 1);
    return text_to_number(plain, number) && isfinite(*number);
}
