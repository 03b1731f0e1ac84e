#include "base/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

bool file_read(const char *path, size_t limit_bytes, Text *content, Error *error) {
    content->length = 0;
    text_add(content, "");
    SCOPED(file_close) int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t got = descriptor < 0 ? -1 : 1;
    while (got > 0 && content->length <= limit_bytes) {
        char chunk[65536];
        got = TEMP_FAILURE_RETRY(read(descriptor, chunk, sizeof chunk));
        if (got > 0)
            text_add_bytes(content, chunk, (size_t)got);
    }
    if (got < 0)
        return error_set(error, STATUS_BAD_INPUT, "cannot read %s: %s", path, strerror(errno));
    if (content->length > limit_bytes)
        return error_set(error, STATUS_BAD_INPUT, "%s is larger than the limit of %s", path,
                         label_bytes((double)limit_bytes).text);
    return true;
}

bool file_read_text(const char *path, size_t limit_bytes, Text *content, Error *error) {
    return file_read(path, limit_bytes, content, error) && file_accept_text(path, content, error);
}

bool file_accept_text(const char *path, Text *content, Error *error) {
    if (text_starts_with(content->data, "\xFF\xFE") || text_starts_with(content->data, "\xFE\xFF"))
        return error_set(error, STATUS_BAD_INPUT, "%s is UTF-16; save it as UTF-8", path);
    if (strlen(content->data) != content->length)
        return error_set(error, STATUS_BAD_INPUT, "%s is binary, not text", path);
    text_normalise(content);
    return true;
}

bool file_write_all(int descriptor, const void *bytes, size_t length) {
    for (size_t done = 0; done < length;) {
        ssize_t wrote = TEMP_FAILURE_RETRY(write(descriptor, (const char *)bytes + done, length - done));
        if (wrote < 0)
            return false;
        done += (size_t)wrote;
    }
    return true;
}

/* `replaced` may be NULL. A file system that has no permissions to give is no reason to fail. */
static bool write_whole(const char *path, const void *bytes, size_t length, FileSafety safety,
                        const struct stat *replaced) {
    int descriptor = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return false;
    if (replaced)
        (void)fchmod(descriptor, replaced->st_mode & ACCESSPERMS);
    bool written = file_write_all(descriptor, bytes, length) && (safety != FILE_DURABLE || fsync(descriptor) == 0);
    int cause = errno;
    if (close(descriptor) != 0)
        return false;
    errno = cause;
    return written;
}

bool file_replace(const char *path, const void *bytes, size_t length, FileSafety safety, Error *error) {
    SCOPED(arena_free) Arena arena = {0};
    const char *resolved = path_resolve(&arena, path);
    const char *target = resolved ? resolved : path;
    /* Machines that share a folder can have equal process numbers. */
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    const char *draft = path_hidden(&arena, target, arena_format(&arena, "%s.%d.tmp", host, (int)getpid()));
    struct stat facts;
    /* Renaming over a device or a pipe, such as /dev/stdout, would destroy it. */
    bool exists = stat(path, &facts) == 0, special = exists && !S_ISREG(facts.st_mode);
    if (!special && !file_make_folders(path_folder(&arena, target), error))
        return false;
    if (special ? write_whole(path, bytes, length, FILE_DISPOSABLE, NULL)
                : write_whole(draft, bytes, length, safety, exists ? &facts : NULL) && rename(draft, target) == 0)
        return true;
    error_format(error, STATUS_BAD_INPUT, "cannot write %s: %s", path, strerror(errno));
    unlink(draft);
    return false;
}

bool file_make_folders(const char *path, Error *error) {
    if (file_is_folder(path))
        return true;
    SCOPED(memory_free) char *partial = memory_string(path);
    int cause = *path ? 0 : ENOENT;
    for (size_t i = 1; !cause && path[i - 1]; i++) {
        if (path[i] != '/' && path[i] != '\0')
            continue;
        partial[i] = '\0';
        int failure = mkdir(partial, 0777) == 0 ? 0 : errno;
        if (failure && !file_is_folder(partial))
            cause = failure == EEXIST ? ENOTDIR : failure;
        partial[i] = path[i];
    }
    return !cause || error_set(error, STATUS_BAD_INPUT, "cannot make the folder %s: %s", path, strerror(cause));
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
    (void)facts, (void)kind, (void)place;
    remove(path);
    return 0;
}

void file_remove_folder(const char *path) {
    enum { OPEN_FOLDERS = 16 };
    if (path)
        nftw(path, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
}

bool file_exists(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && !S_ISDIR(facts.st_mode);
}

bool file_is_folder(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISDIR(facts.st_mode);
}

bool file_is_same(const char *left, const char *right) {
    struct stat a, b;
    return stat(left, &a) == 0 && stat(right, &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

static int is_visible(const struct dirent *entry) {
    return entry->d_name[0] != '.';
}

char **file_list(Arena *arena, const char *folder, size_t *count) {
    SCOPED(memory_free) struct dirent **entries = NULL;
    int found = scandir(folder, &entries, is_visible, alphasort);
    size_t total = found > 0 ? (size_t)found : 0;
    if (count)
        *count = total;
    char **names = arena_new(arena, total + 1, sizeof *names);
    for (size_t i = 0; i < total; i++) {
        names[i] = arena_string(arena, entries[i]->d_name);
        free(entries[i]);
    }
    return names;
}

void file_read_tail(int descriptor, int64_t start, Text *tail) {
    char bytes[FILE_TAIL_BYTES];
    off_t size = lseek(descriptor, 0, SEEK_END);
    ssize_t got =
        pread(descriptor, bytes, sizeof bytes, size - start > FILE_TAIL_BYTES ? size - FILE_TAIL_BYTES : start);
    while (got > 0 && bytes[got - 1] == '\n')
        got--;
    text_add_bytes(tail, bytes, got > 0 ? (size_t)got : 0);
}

int file_lock(const char *path, int operation) {
    int descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor < 0 || TEMP_FAILURE_RETRY(flock(descriptor, operation)) == 0)
        return descriptor;
    file_close(&descriptor);
    return -1;
}

void file_close(const int *descriptor) {
    int cause = errno;
    if (*descriptor >= 0)
        close(*descriptor);
    errno = cause;
}

char *path_join(Arena *arena, const char *folder, const char *name) {
    if (name[0] == '/')
        return arena_string(arena, name);
    return arena_format(arena, "%s%s%s", folder, text_ends_with(folder, "/") ? "" : "/", name);
}

char *path_folder(Arena *arena, const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? arena_slice(arena, path, slash == path ? 1 : (size_t)(slash - path)) : arena_string(arena, ".");
}

const char *path_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool path_has_ending(const char *path, const char *ending) {
    const char *dot = strrchr(path, '.');
    return dot && !strcasecmp(dot, ending);
}

char *path_resolve(Arena *arena, const char *path) {
    char resolved[PATH_MAX];
    return realpath(path, resolved) ? arena_string(arena, resolved) : NULL;
}

char *path_search(Arena *arena, const char *folders, const char *name) {
    for (char **folder = text_split(arena, folders ? folders : "", ':', NULL); *folder; folder++) {
        char *path = path_join(arena, *folder, name);
        if (**folder && file_exists(path) && access(path, X_OK) == 0)
            return path;
    }
    return NULL;
}

char *path_hidden(Arena *arena, const char *path, const char *ending) {
    return arena_format(arena, "%s/.%s.%s", path_folder(arena, path), path_name(path), ending);
}

char *path_relative(Arena *arena, const char *folder, const char *path) {
    const char *from = path_join(arena, folder, "");
    size_t shared = 0;
    for (size_t i = 0; from[i] && from[i] == path[i]; i++)
        shared = from[i] == '/' ? i + 1 : shared;
    char *relative = arena_string(arena, path + shared);
    for (const char *at = from + shared; *at; at++)
        relative = *at == '/' ? arena_format(arena, "../%s", relative) : relative;
    return relative;
}
