/* The names, versions and places of stored files. A file of a newer version is refused by name and never touched;
 * one of an older version is read for ever. docs/formats.md describes each. */
#ifndef TUNEFORK_STORE_FORMAT_H
#define TUNEFORK_STORE_FORMAT_H

#include "base/json.h"

typedef struct {
    const char *name; /* the "format" field */
    int version;      /* the one written, and the newest read */
    const char *file_ending;
} Format;

extern const Format journal_format, winners_format;

/* The shipped run that `tune replay` searches lies beside the GPUs' folders, and is no GPU's results. */
#define RECORDED_FOLDER "recorded"

/* A new object with the format's name and version, and those names. */
cJSON *format_task_header(const Format *format, const char *task, const char *gpu);
bool format_check(const Format *format, const cJSON *header, const char *path, Error *error);
/* FOLDER/<gpu>/<task><ending>. Names that are not safe as file names are made so, and kept distinct. */
char *format_path(const Format *format, Arena *arena, const char *folder, const char *gpu, const char *task);
char *format_file_name(const Format *format, Arena *arena, const char *task);
/* `path`, a file of that format, with another ending. */
char *format_sibling(Arena *arena, const char *path, const Format *format, const char *ending);
/* The task's files for every GPU under FOLDER, sorted. */
char **format_find(const Format *format, Arena *arena, const char *folder, const char *task, size_t *count);

#endif
