#include "script/draft.h"

#include <string.h>

#include "base/file.h"
#include "script/script.h"
#include "script/source.h"

/* Real T1 files and kernels are a thousand times smaller. */
#define INPUT_LIMIT_BYTES MEGABYTES(8)
/* A library's headers would take a script's whole time to search. */
enum { HEADERS_LIMIT_BYTES = 128 * 1024 };

bool draft_is_t1(const char *path) {
    return path_has_ending(path, ".json");
}

/* With a slash at its end. The folder need not exist yet. */
static const char *absolute_folder(Arena *arena, const char *path) {
    const char *folder = path_folder(arena, path), *resolved = path_resolve(arena, folder);
    if (!resolved && !text_equal(folder, path))
        resolved = path_join(arena, absolute_folder(arena, folder), path_name(folder));
    return path_join(arena, resolved ? resolved : folder, "");
}

/* What to put before a name in `path`'s folder to reach it from `script_path`'s. */
static const char *route(Arena *arena, const char *script_path, const char *path) {
    const char *from = absolute_folder(arena, script_path), *to = absolute_folder(arena, path);
    size_t shared = 0;
    for (size_t i = 0; from[i] && from[i] == to[i]; i++)
        shared = from[i] == '/' ? i + 1 : shared;
    if (shared <= 1)
        return text_equal(from, to) ? "" : to;
    const char *relative = to + shared;
    for (const char *slash = strchr(from + shared, '/'); slash; slash = strchr(slash + 1, '/'))
        relative = arena_format(arena, "../%s", relative);
    return relative;
}

/* The headers that a kernel includes, other than the toolkit's. They only improve a guess, so some may be left out. */
static void add_headers(cJSON *request, const char *path, Arena *arena) {
    Sources *sources = sources_create(path_folder(arena, path));
    const Source *source = sources_load(sources, &(SourceRequest){.file = path_name(path)}, &(Error){0});
    SCOPED(text_free) Text headers = {0};
    for (size_t i = 1; source && i < source->file_count; i++)
        if (headers.length + strlen(source->files[i].text) < HEADERS_LIMIT_BYTES)
            text_format(&headers, "%s\n", source->files[i].text);
    json_set_string(request, "headers", text_string(&headers));
    sources_free(sources);
}

static const char *draft(const char *from, const char *path, const char *script_path, const char *task, Arena *arena,
                         Error *error) {
    SCOPED(text_free) Text content = {0};
    Script *script = file_read_text(path, INPUT_LIMIT_BYTES, &content, error) ? script_open(path, "", error) : NULL;
    SCOPED(json_free) cJSON *reply = NULL;
    if (script) {
        cJSON *request = cJSON_CreateObject();
        json_set_string(request, "from", from);
        json_set_string(request, "content", content.data);
        json_set_string(request, "file", path_name(path));
        json_set_string(request, "route", route(arena, script_path, path));
        json_set_string(request, "task", task);
        if (text_equal(from, "kernel"))
            add_headers(request, path, arena);
        reply = script_call(script, "draft", request, error);
        if (!reply)
            error_prefix(error, "%s", path);
    }
    JSON_EACH (note, json_get(reply, "notes"))
        warn_user("%s: %s", path, cJSON_GetStringValue(note));
    const char *text = reply ? arena_string(arena, json_string(reply, "text", "")) : NULL;
    script_close(script);
    return text;
}

const char *draft_from_t1(const char *path, const char *script_path, Arena *arena, Error *error) {
    return draft("t1", path, script_path, "", arena, error);
}

const char *draft_from_kernel(const char *path, const char *script_path, const char *task, Arena *arena, Error *error) {
    return draft("kernel", path, script_path, task, arena, error);
}
