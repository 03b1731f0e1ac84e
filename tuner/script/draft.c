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

/* The headers that a kernel includes, other than the toolkit's. They only add macros to try, so some may be left out.
 */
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

static cJSON *describe_path(const char *path, const char *script_path, Arena *arena) {
    const char *absolute = path_join(arena, absolute_folder(arena, path), path_name(path));
    cJSON *json = cJSON_CreateObject();
    json_set_string(json, "path", absolute);
    json_set_string(json, "written", arena_format(arena, "%s%s", route(arena, script_path, path), path_name(path)));
    return json;
}

static void add_kernel_fields(cJSON *request, const KernelDraft *kernel, const char *script_path, Arena *arena) {
    add_headers(request, kernel->path, arena);
    json_set_string(request, "task", kernel->task);
    if (kernel->name)
        json_set_string(request, "name", kernel->name);
    if (kernel->database)
        json_set(request, "database", describe_path(kernel->database, script_path, arena));
    json_set_strings(request, "options", kernel->options, kernel->option_count);
    cJSON *folders = json_set(request, "folders", cJSON_CreateArray());
    for (size_t i = 0; i < kernel->folder_count; i++)
        json_push(folders, describe_path(kernel->folders[i], script_path, arena));
    json_set(request, "answers", cJSON_CreateArray());
}

static cJSON *answer(const cJSON *question, const Script *script, const KernelDraft *kernel, Error *error) {
    SCOPED(arena_free) Arena arena = {0};
    Decoder decoder = {.arena = &arena, .error = error};
    Unit unit;
    unit_decode(&decoder, question, &unit);
    if (decoder.failed)
        return NULL;
    unit.source = *sources_find(script->sources, unit.source.digest);
    return kernel->reflect(kernel->context, &unit, error);
}

/* A writer may reply with a question for the compiler, and is then called again. */
static cJSON *converse(Script *script, const cJSON *request, const KernelDraft *kernel, Error *error) {
    for (;;) {
        cJSON *reply = script_call(script, "draft", cJSON_Duplicate(request, true), error);
        if (!kernel || !json_get(reply, "question"))
            return reply;
        cJSON *reflection = answer(json_get(reply, "question"), script, kernel, error);
        cJSON_Delete(reply);
        if (!reflection)
            return NULL;
        json_push(json_get(request, "answers"), reflection);
    }
}

/* `kernel` is NULL for a T1 file. */
static const char *draft(const char *path, const char *script_path, const KernelDraft *kernel, Arena *arena,
                         Error *error) {
    SCOPED(text_free) Text content = {0};
    Script *script = file_read_text(path, INPUT_LIMIT_BYTES, &content, error) ? script_open(path, "", error) : NULL;
    SCOPED(json_free) cJSON *reply = NULL, *request = cJSON_CreateObject();
    if (script) {
        json_set_string(request, "from", kernel ? "kernel" : "t1");
        json_set_string(request, "content", content.data);
        json_set_string(request, "file", path_name(path));
        json_set_string(request, "route", route(arena, script_path, path));
        if (kernel)
            add_kernel_fields(request, kernel, script_path, arena);
        reply = converse(script, request, kernel, error);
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
    return draft(path, script_path, NULL, arena, error);
}

const char *draft_from_kernel(const KernelDraft *kernel, const char *script_path, Arena *arena, Error *error) {
    return draft(kernel->path, script_path, kernel, arena, error);
}
