#include "nightly/manifest.h"

#include "base/file.h"
#include "export/export.h"
#include "report/comparison.h"
#include "script/script.h"
#include "search/search.h"

static Words decode_words(Decoder *decoder, const cJSON *json, const char *key) {
    return words_make(decoder->arena, decode_strings(decoder, json, key, &(size_t){0}));
}

static double decode_time(Decoder *decoder, const cJSON *json) {
    const char *text = json_string(json, "time", NULL);
    double seconds = 0;
    if (text && !decoder->failed && !text_to_seconds(text, &seconds)) {
        error_format(decoder->error, STATUS_BAD_INPUT, "time must be such as \"90s\", \"10m\" or \"2h\", not '%s'",
                     text);
        decoder->failed = true;
    }
    return seconds;
}

static void decode_export(Decoder *decoder, const cJSON *json, void *item, const void *folder) {
    ManifestExport *export = item;
    *export = (ManifestExport){decode_string(decoder, json, "format"),
                               path_join(decoder->arena, folder, decode_string(decoder, json, "path")),
                               decode_words(decoder, json, "options")};
    SCOPED(text_free) Text known = {0};
    const ExportFormat *format = export_formats;
    for (; format->name && !text_equal(format->name, export->format); format++)
        text_add_item(&known, format->name);
    if (!format->name && !decoder->failed) {
        error_format(decoder->error, STATUS_BAD_INPUT, "unknown export format '%s'; known: %s", export->format,
                     known.data);
        decoder->failed = true;
    }
}

static void decode_task(Decoder *decoder, const cJSON *json, void *item, const void *folder) {
    ManifestTask *task = item;
    const char *name = decode_string(decoder, json, "space"), *beside = path_join(decoder->arena, folder, name);
    task->space = file_exists(beside) || file_exists(arena_format(decoder->arena, "%s.lua", beside)) ? beside : name;
    task->strategy = json_get(json, "strategy") ? decode_string(decoder, json, "strategy") : NULL;
    task->shapes = decode_words(decoder, json, "shapes");
    task->precisions = decode_words(decoder, json, "precisions");
    task->options = decode_words(decoder, json, "options");
    task->budget = json_get(json, "budget") ? decode_integer(decoder, json, "budget", 1, INT32_MAX) : 0;
    task->time_s = decode_time(decoder, json);
    task->exports =
        decode_array(decoder, json, "exports", &task->export_count, sizeof *task->exports, decode_export, folder);
    decoder->failed = decoder->failed || !search_check_strategy(task->strategy, decoder->error);
}

static void decode_architecture(Decoder *decoder, const cJSON *json, void *item, const void *context) {
    (void)context;
    *(ManifestArchitecture *)item =
        (ManifestArchitecture){decode_string(decoder, json, "name"), decode_string(decoder, json, "gpu"),
                               decode_size(decoder, json, "shards"), decode_words(decoder, json, "sbatch")};
}

static cJSON *evaluate(const char *path, Error *error) {
    Script *script = script_open(path, NULL, error);
    if (!script)
        return NULL;
    cJSON *request = cJSON_CreateObject();
    json_set_string(request, "path", path);
    cJSON *json = script_call(script, "manifest", request, error);
    script_close(script);
    return json;
}

bool manifest_read(Manifest *manifest, const char *path, Arena *arena, Error *error) {
    *manifest = (Manifest){.path = file_exists(path) ? path_resolve(arena, path) : NULL};
    if (!manifest->path)
        return error_set(error, STATUS_BAD_INPUT, "cannot find the manifest %s", path);
    SCOPED(json_free) cJSON *json = evaluate(path, error);
    if (!json)
        return false;
    Decoder decoder = {.arena = arena, .error = error};
    const char *folder = path_folder(arena, manifest->path);
    manifest->out = json_get(json, "out") ? path_join(arena, folder, decode_string(&decoder, json, "out")) : NULL;
    manifest->uses_slurm = text_equal(json_string(json, "scheduler", ""), "slurm");
    manifest->time_s = decode_time(&decoder, json);
    manifest->threshold_percent = json_number(json, "threshold", COMPARISON_DEFAULT_THRESHOLD_PERCENT);
    manifest->tasks =
        decode_array(&decoder, json, "tasks", &manifest->task_count, sizeof(ManifestTask), decode_task, folder);
    manifest->architectures = decode_array(&decoder, json, "architectures", &manifest->architecture_count,
                                           sizeof(ManifestArchitecture), decode_architecture, NULL);
    return !decoder.failed || error_wrap(error, "%s", path);
}
