/* Files and paths. Every read has a size limit, and a file is replaced whole or not at all. */
#ifndef TUNEFORK_BASE_FILE_H
#define TUNEFORK_BASE_FILE_H

#include "base/text.h"

#define MEGABYTES(count) ((size_t)(count) << 20)

/* Replaces `*content`, which the caller frees even after a failure. */
bool file_read(const char *path, size_t limit_bytes, Text *content, Error *error);
/* As file_read, then text_normalise. Binary and UTF-16 files are refused by name. */
bool file_read_text(const char *path, size_t limit_bytes, Text *content, Error *error);
/* The second half of file_read_text, for content that was read in another way. */
bool file_accept_text(const char *path, Text *content, Error *error);

typedef enum {
    FILE_DURABLE,    /* on the disk before it takes the old file's place */
    FILE_DISPOSABLE, /* for caches, whose readers check what they read */
} FileSafety;

/* Writes beside `path` and renames, making the folders above it first. */
bool file_replace(const char *path, const void *bytes, size_t length, FileSafety safety, Error *error);
/* Retries short writes; on failure errno tells why. */
bool file_write_all(int descriptor, const void *bytes, size_t length);
bool file_make_folders(const char *path, Error *error);
/* With all that is in it, as far as it can be. Links are not followed, and `path` may be NULL. */
void file_remove_folder(const char *path);
bool file_exists(const char *path);
bool file_is_folder(const char *path);
/* Whether two paths lead to one file or folder. */
bool file_is_same(const char *left, const char *right);
/* The names in a folder that do not start with a dot, sorted; none when it cannot be read. As for text_split,
 * the list ends with NULL and `count` may be NULL. */
char **file_list(Arena *arena, const char *folder, size_t *count);

/* Enough for a loader's complaint or a sanitizer's report. */
enum { FILE_TAIL_BYTES = 3000 };
/* Appends that many of the last bytes of an open file, from `start` at the earliest, less any closing newlines. */
void file_read_tail(int descriptor, int64_t start, Text *tail);

/* flock's `operation` on `path`, which is made if missing. Returns a descriptor to close, or -1 with errno set. */
int file_lock(const char *path, int operation);
/* For SCOPED. Ignores -1, and leaves errno as it is. */
void file_close(const int *descriptor);

/* An absolute `name` stands alone. */
char *path_join(Arena *arena, const char *folder, const char *name);
char *path_folder(Arena *arena, const char *path);
const char *path_name(const char *path);
/* In any letter case. `ending` is like ".json". */
bool path_has_ending(const char *path, const char *ending);
/* With links and ".." resolved; NULL when there is no such file. */
char *path_resolve(Arena *arena, const char *path);
/* The first program of that name in `folders`, a list such as PATH; NULL when there is none. */
char *path_search(Arena *arena, const char *folders, const char *name);
/* FOLDER/.NAME.ENDING, beside `path`. */
char *path_hidden(Arena *arena, const char *path, const char *ending);
/* The way from a folder to a file, both resolved. */
char *path_relative(Arena *arena, const char *folder, const char *path);

#endif
