/* Reading a table's file, by whichever reader recognises it. */
#include <errno.h>
#include <string.h>
#include <zlib.h>

#include "base/file.h"
#include "import/table_reader.h"

static bool read_rows(TableBuilder *builder, const char *text, Error *error) {
    if (table_is_journal(text))
        return table_read_journal(builder, error);
    if (table_is_json(text))
        return table_read_json(builder, text, error);
    if (text_starts_with(text, "<?xml"))
        return error_set(error, STATUS_BAD_INPUT, "it is XML; have KTT save its results as JSON or JSON_T4");
    return table_read_csv(builder, text, error);
}

/* Gzipped or not, whatever the file is called. */
static bool read_text(const char *path, Text *content, Error *error) {
    gzFile file = gzopen(path, "rbe");
    int status = Z_ERRNO;
    char chunk[65536];
    text_add(content, "");
    for (int got; content->length <= MEGABYTES(TABLE_MAX_MEGABYTES) && (got = gzread(file, chunk, sizeof chunk)) > 0;)
        text_add_bytes(content, chunk, (size_t)got);
    const char *cause = strerror(errno);
    gzerror(file, &status);
    gzclose(file);
    if (status != Z_OK && status != Z_BUF_ERROR)
        return error_set(error, STATUS_BAD_INPUT, "cannot read %s: %s", path,
                         status == Z_ERRNO ? cause : "it is a damaged gzip file");
    if (content->length > MEGABYTES(TABLE_MAX_MEGABYTES))
        return error_set(error, STATUS_BAD_INPUT, "%s holds more than the limit of %s", path,
                         label_bytes(MEGABYTES(TABLE_MAX_MEGABYTES)).text);
    if (status == Z_BUF_ERROR) {
        warn_user("%s: the gzip file is cut short; reading what is there", path);
        /* Half a number would read as another number. */
        char *last_newline = strrchr(content->data, '\n');
        if (last_newline) {
            last_newline[1] = '\0';
            content->length = (size_t)(last_newline + 1 - content->data);
        }
    }
    return file_accept_text(path, content, error);
}

bool table_read(const char *path, TableChoice choice, Table *table, Error *error) {
    *table = (Table){0};
    SCOPED(text_free) Text content = {0};
    if (!read_text(path, &content, error))
        return false;
    TableBuilder builder = {.table = table, .path = path, .choice = choice};
    bool done = read_rows(&builder, content.data, error) &&
                (table->row_count || error_set(error, STATUS_BAD_INPUT, "it holds no configurations"));
    if (done)
        table_finish(&builder);
    digest_map_free(&builder.positions);
    return done || error_wrap(error, "%s", path);
}
