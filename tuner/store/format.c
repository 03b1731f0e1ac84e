#include "store/format.h"

#include <string.h>

#include "base/file.h"
#include "base/install.h"

const Format journal_format = {"tunefork-journal", 1, ".journal.jsonl"};
const Format winners_format = {"tunefork-winners", 1, ".json"};

cJSON *format_task_header(const Format *format, const char *task, const char *gpu) {
    cJSON *header = cJSON_CreateObject();
    json_set_string(header, "format", format->name);
    json_set_integer(header, "version", format->version);
    json_set_string(header, "task", task);
    json_set_string(header, "gpu", gpu);
    return header;
}

bool format_check(const Format *format, const cJSON *header, const char *path, Error *error) {
    double version = json_number(header, "version", 0);
    if (!text_equal(json_string(header, "format", ""), format->name) || version < 1)
        return error_set(error, STATUS_BAD_INPUT, "%s is not a %s file; move it away or choose another folder", path,
                         format->name);
    if (version > format->version)
        return error_set(error, STATUS_BAD_INPUT,
                         "%s is %s version %g, but tune %s reads up to version %d; use a newer tune", path,
                         format->name, version, install_version(), format->version);
    return true;
}

char *format_file_name(const Format *format, Arena *arena, const char *task) {
    Label slug = label_slug(task);
    if (text_equal(slug.text, task))
        return arena_format(arena, "%s%s", task, format->file_ending);
    return arena_format(arena, "%s-%.6s%s", slug.text, digest_text(digest_add((Digest){0}, task)).text,
                        format->file_ending);
}

char *format_path(const Format *format, Arena *arena, const char *folder, const char *gpu, const char *task) {
    return path_join(arena, path_join(arena, folder, label_slug(gpu).text), format_file_name(format, arena, task));
}

char *format_sibling(Arena *arena, const char *path, const Format *format, const char *ending) {
    return arena_format(arena, "%.*s%s", (int)(strlen(path) - strlen(format->file_ending)), path, ending);
}

char **format_find(const Format *format, Arena *arena, const char *folder, const char *task, size_t *count) {
    size_t gpu_count = 0;
    char **paths = file_list(arena, folder, &gpu_count);
    *count = 0;
    for (size_t i = 0; i < gpu_count; i++) {
        char *path = path_join(arena, path_join(arena, folder, paths[i]), format_file_name(format, arena, task));
        if (file_exists(path))
            paths[(*count)++] = path;
    }
    return paths;
}
