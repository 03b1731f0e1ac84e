#include "store/journal.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/file.h"

/* A trial takes half a kilobyte, and a whole network's result some hundreds. */
#define RECORD_LIMIT_BYTES MEGABYTES(16)

typedef struct {
    int descriptor;
    const char *path;
    size_t chunk_bytes;
    int64_t buffer_offset; /* in the file */
    size_t position;       /* in the buffer, of the next line */
    Text buffer;
} LineReader;

typedef enum { LINE_WHOLE, LINE_NONE, LINE_FAILED } LineStatus;

static LineStatus read_line(LineReader *reader, const char **line, size_t *length, Error *error) {
    Text *buffer = &reader->buffer;
    text_add(buffer, "");
    for (size_t searched = reader->position;;) {
        const char *end = memchr(buffer->data + searched, '\n', buffer->length - searched);
        if (end) {
            *line = buffer->data + reader->position;
            *length = (size_t)(end - *line);
            reader->position += *length + 1;
            return LINE_WHOLE;
        }
        searched = buffer->length -= reader->position;
        memmove(buffer->data, buffer->data + reader->position, buffer->length);
        reader->buffer_offset += (int64_t)reader->position;
        reader->position = 0;
        if (buffer->length > RECORD_LIMIT_BYTES) {
            error_format(error, STATUS_BAD_INPUT, "%s has a line longer than the limit of %s", reader->path,
                         label_bytes(RECORD_LIMIT_BYTES).text);
            return LINE_FAILED;
        }
        buffer->data = memory_reserve(buffer->data, &buffer->capacity, buffer->length + reader->chunk_bytes + 1, 1);
        ssize_t got = TEMP_FAILURE_RETRY(pread(reader->descriptor, buffer->data + buffer->length, reader->chunk_bytes,
                                               reader->buffer_offset + (int64_t)buffer->length));
        if (got < 0)
            error_format(error, STATUS_BAD_INPUT, "cannot read %s: %s", reader->path, strerror(errno));
        if (got <= 0)
            return got < 0 ? LINE_FAILED : LINE_NONE;
        buffer->length += (size_t)got;
    }
}

/* Leaves `*header` NULL for a file that is empty, or was cut inside its header. */
static bool read_header(LineReader *reader, cJSON **header, Error *error) {
    const char *line = NULL;
    size_t length = 0;
    *header = NULL;
    LineStatus status = read_line(reader, &line, &length, error);
    if (status == LINE_FAILED)
        return false;
    static const char start[] = "{\"format\":\"tunefork-journal\",\"version\":";
    size_t torn_length = reader->buffer.length < sizeof start - 1 ? reader->buffer.length : sizeof start - 1;
    *header = status == LINE_WHOLE ? json_parse(line, length, error)
                                   : json_parse(reader->buffer.data, reader->buffer.length, error);
    if (!*header && status == LINE_NONE && memcmp(reader->buffer.data, start, torn_length) == 0)
        return true;
    return format_check(&journal_format, *header, reader->path, error);
}

static bool visit_records(LineReader *reader, JournalCursor *cursor, JournalVisitor *visit, void *context,
                          Error *error) {
    size_t damaged = 0, first_damaged = 0, length = 0;
    const char *line = NULL;
    LineStatus status = LINE_WHOLE;
    while (status == LINE_WHOLE && (status = read_line(reader, &line, &length, error)) == LINE_WHOLE) {
        int64_t offset = cursor->offset;
        cursor->offset += (int64_t)length + 1;
        size_t number = ++cursor->line_count;
        if (length <= 1)
            continue;
        SCOPED(json_free) cJSON *record = json_parse(line, length, error);
        if (!cJSON_IsObject(record))
            first_damaged = damaged++ ? first_damaged : number;
        else if (!visit(context, record, offset, error))
            status = LINE_FAILED;
    }
    if (damaged)
        warn_user("%s: skipped %zu damaged line%s, from line %zu", reader->path, damaged, damaged > 1 ? "s" : "",
                  first_damaged);
    return status != LINE_FAILED;
}

bool journal_open_to_read(Journal *journal, const char *path, Error *error) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    *journal = descriptor < 0 ? (Journal){0} : (Journal){path, descriptor, -1};
    return descriptor >= 0 || errno == ENOENT ||
           error_set(error, STATUS_BAD_INPUT, "cannot read %s: %s", path, strerror(errno));
}

bool journal_read_on(const Journal *journal, JournalCursor *cursor, JournalVisitor *visit, void *context,
                     Error *error) {
    LineReader reader = {.descriptor = journal->descriptor,
                         .path = journal->path,
                         .chunk_bytes = 65536,
                         .buffer_offset = cursor->offset};
    SCOPED(json_free) cJSON *header = NULL;
    bool done = cursor->offset || read_header(&reader, &header, error);
    if (done && header) {
        *cursor = (JournalCursor){(int64_t)reader.position, 1};
        done = visit(context, header, 0, error);
    }
    done = done && (!cursor->offset || visit_records(&reader, cursor, visit, context, error));
    text_free(&reader.buffer);
    return done;
}

bool journal_read(const char *path, JournalVisitor *visit, void *context, Error *error) {
    SCOPED(journal_close) Journal journal = {0};
    return journal_open_to_read(&journal, path, error) &&
           (!journal.path || journal_read_on(&journal, &(JournalCursor){0}, visit, context, error));
}

bool journal_print(Text *lines, const cJSON *record, const char *path, Error *error) {
    size_t start = lines->length;
    json_print(lines, record, JSON_COMPACT);
    text_add(lines, "\n");
    return lines->length - start <= RECORD_LIMIT_BYTES ||
           error_set(error, STATUS_BAD_INPUT, "cannot write %s: a record would be longer than the limit of %s", path,
                     label_bytes(RECORD_LIMIT_BYTES).text);
}

/* Where the last whole line ends; -1 when the file cannot be read. */
static int64_t whole_length(int descriptor, int64_t size) {
    char chunk[256];
    while (size > 0) {
        int64_t start = size > (int64_t)sizeof chunk ? size - (int64_t)sizeof chunk : 0;
        if (pread(descriptor, chunk, (size_t)(size - start), start) != size - start)
            return -1;
        const char *newline = memrchr(chunk, '\n', (size_t)(size - start));
        if (newline)
            return start + (newline - chunk) + 1;
        size = start;
    }
    return size;
}

/* Drops a torn last line, then adds `lines`; a header is added only to a file that is left empty. */
static bool append_locked(Journal *journal, const Text *lines, bool is_header, int64_t *offset, Error *error) {
    bool locked = TEMP_FAILURE_RETRY(flock(journal->descriptor, LOCK_EX)) == 0;
    int64_t size = lseek(journal->descriptor, 0, SEEK_END), end = locked ? whole_length(journal->descriptor, size) : -1;
    bool written = end >= 0 && (end == size || ftruncate(journal->descriptor, end) == 0) &&
                   ((is_header && end > 0) || file_write_all(journal->descriptor, lines->data, lines->length));
    if (!written) {
        error_format(error, STATUS_BAD_INPUT, "cannot write %s: %s", journal->path, strerror(errno));
        /* Should this fail too, the next append drops the torn record. */
        if (end >= 0 && ftruncate(journal->descriptor, end) != 0)
            errno = 0;
    }
    flock(journal->descriptor, LOCK_UN);
    if (offset)
        *offset = end;
    return written;
}

static bool append_record(Journal *journal, const cJSON *record, bool is_header, int64_t *offset, Error *error) {
    SCOPED(text_free) Text line = {0};
    return journal_print(&line, record, journal->path, error) &&
           append_locked(journal, &line, is_header, offset, error);
}

/* On a file of its own, since appends lock the journal itself. -1 leaves the cause in errno. */
static int lock_presence(const char *path, int operation) {
    SCOPED(arena_free) Arena arena = {0};
    return file_lock(path_hidden(&arena, path, "lock"), operation);
}

int journal_exclude_runs(const char *path, Error *error) {
    int descriptor = lock_presence(path, LOCK_EX | LOCK_NB);
    if (descriptor < 0)
        error_format(error, STATUS_BAD_INPUT, "cannot replace %s: %s", path,
                     errno == EWOULDBLOCK ? "a run is using it; try again when that has ended" : strerror(errno));
    return descriptor;
}

bool journal_is_alone(const Journal *journal) {
    return journal->presence >= 0 && flock(journal->presence, LOCK_EX | LOCK_NB) == 0;
}

bool journal_open(Journal *journal, const char *path, const char *task, const char *gpu, Error *error) {
    SCOPED(arena_free) Arena arena = {0};
    if (!file_make_folders(path_folder(&arena, path), error))
        return false;
    int presence = lock_presence(path, LOCK_SH), descriptor = open(path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (descriptor < 0) {
        file_close(&presence);
        return error_set(error, STATUS_BAD_INPUT, "cannot write %s: %s", path, strerror(errno));
    }
    *journal = (Journal){path, descriptor, presence};
    LineReader reader = {.descriptor = descriptor, .path = path, .chunk_bytes = 4096};
    SCOPED(json_free) cJSON *found = NULL, *header = format_task_header(&journal_format, task, gpu);
    bool opened = read_header(&reader, &found, error) && append_record(journal, header, true, NULL, error);
    text_free(&reader.buffer);
    if (!opened)
        journal_close(journal);
    return opened;
}

bool journal_append(Journal *journal, const cJSON *record, int64_t *offset, Error *error) {
    return append_record(journal, record, false, offset, error);
}

bool journal_append_lines(Journal *journal, const Text *lines, Error *error) {
    return append_locked(journal, lines, false, NULL, error);
}

bool journal_sync(const Journal *journal, Error *error) {
    return fsync(journal->descriptor) == 0 ||
           error_set(error, STATUS_BAD_INPUT, "cannot write %s: %s", journal->path, strerror(errno));
}

cJSON *journal_record_at(const Journal *journal, int64_t offset, Error *error) {
    LineReader reader = {
        .descriptor = journal->descriptor, .path = journal->path, .chunk_bytes = 4096, .buffer_offset = offset};
    const char *line = NULL;
    size_t length = 0;
    cJSON *record = read_line(&reader, &line, &length, error) == LINE_WHOLE ? json_parse(line, length, error) : NULL;
    if (!record)
        error_format(error, STATUS_BAD_INPUT, "%s was changed while this run was using it", journal->path);
    text_free(&reader.buffer);
    return record;
}

void journal_close(Journal *journal) {
    if (journal->path) {
        if (fcntl(journal->descriptor, F_GETFL) & O_APPEND)
            fsync(journal->descriptor);
        close(journal->descriptor);
        file_close(&journal->presence);
    }
    *journal = (Journal){0};
}
