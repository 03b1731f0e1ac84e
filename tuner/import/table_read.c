/* Reading a table's file, by whichever reader recognises it. */
#include <errno.h>
#include <string.h>
#include <zlib.h>

#include "base/file.h"
#include "import/table_reader.h"

static bool is_xml(const Text *content) {
    return text_starts_with(text_string(content), "<?xml");
}

static bool refuse_xml(TableBuilder *builder, const Text *content, Error *error) {
    (void)builder;
    (void)content;
    return error_set(error, STATUS_BAD_INPUT, "it is XML; have KTT save its results as JSON or JSON_T4");
}

static const TableReader table_reader_xml = {is_xml, refuse_xml};

/* The first that recognises a file reads it. The last takes anything. */
static const TableReader *const readers[] = {&table_reader_journal, &table_reader_json, &table_reader_xml,
                                             &table_reader_csv};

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
    Text content = {0};
    bool done = read_text(path, &content, error);
    TableBuilder builder = {.table = table, .path = path, .choice = choice};
    if (done) {
        size_t chosen = 0;
        while (chosen + 1 < COUNT_OF(readers) && !readers[chosen]->recognises(&content))
            chosen++;
        done = readers[chosen]->read(&builder, &content, error) &&
               (table->row_count || error_set(error, STATUS_BAD_INPUT, "it holds no configurations"));
        if (!done)
            error_prefix(error, "%s", path);
    }
    text_free(&content);
    if (done)
        table_finish(&builder);
    digest_map_free(&builder.positions);
    return done;
}
