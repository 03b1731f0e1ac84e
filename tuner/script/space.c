/* Loading a script, and the choices that a command line makes in it: weights and shapes. */
#include "script/space.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/install.h"
#include "script/draft.h"
#include "script/model_import.h"
#include "script/script.h"

static const char *locate(const char *name, Arena *arena, Error *error) {
    if (file_exists(name))
        return name;
    const char *shipped = install_data(arena, "search_spaces");
    const char *file = text_ends_with(name, ".lua") ? name : arena_format(arena, "%s.lua", name);
    const char *places[] = {file, path_join(arena, shipped, file),
                            arena_format(arena, "%s/examples/%s", shipped, file)};
    /* With a folder it is a path, and no shipped script's name, unless that folder is the shipped examples'. */
    bool is_path = strchr(name, '/') && !text_starts_with(name, "examples/");
    for (size_t i = 0; i < (is_path ? 1 : COUNT_OF(places)); i++)
        if (file_exists(places[i]))
            return places[i];
    size_t count = 0;
    char **files = file_list(arena, shipped, &count);
    if (file_is_folder(name))
        error_format(error, STATUS_BAD_INPUT, "%s is a folder, not a script", name);
    else if (model_import_takes(name))
        error_format(error, STATUS_BAD_INPUT, "cannot find the model %s", name);
    else if (is_path)
        error_format(error, STATUS_BAD_INPUT, "cannot find the script %s", name);
    else
        error_format(error, STATUS_BAD_INPUT, "cannot find the script %s, here or among the shipped ones%s", name,
                     label_suggestion(file, (const char *const *)files, count).text);
    return NULL;
}

static void value_item_decode(Decoder *decoder, const cJSON *json, void *item, const void *context) {
    (void)context;
    Value *value = item;
    if (!value_decode(json, value))
        decode_fail(decoder, "values", "numbers, booleans or strings");
    else if (value->kind == VALUE_STRING)
        value->string = arena_string(decoder->arena, value->string);
}

static void parameter_decode(Decoder *decoder, const cJSON *json, void *item, const void *context) {
    Parameter *parameter = item;
    parameter->name = decode_string(decoder, json, "name");
    parameter->in_place = json_flag(json, "in_place");
    parameter->values =
        decode_array(decoder, json, "values", &parameter->value_count, sizeof(Value), value_item_decode, context);
}

static void family_decode(Decoder *decoder, const cJSON *json, void *item, const void *context) {
    Family *family = item;
    family->name = decode_string(decoder, json, "name");
    family->is_generated = json_flag(json, "is_generated");
    family->parameters = decode_array(decoder, json, "parameters", &family->parameter_count, sizeof(Parameter),
                                      parameter_decode, context);
}

static void summary_decode(Decoder *decoder, const cJSON *json, Space *space) {
    space->name = decode_string(decoder, json, "name");
    space->description = arena_string(decoder->arena, json_string(json, "description", ""));
    space->cannot_run = json_get(json, "cannot_run") ? decode_string(decoder, json, "cannot_run") : NULL;
    space->shape_names = decode_strings(decoder, json, "shapes", &space->shape_count);
    space->families =
        decode_array(decoder, json, "families", &space->family_count, sizeof(Family), family_decode, NULL);
    space->excluded = arena_new(decoder->arena, space->family_count, sizeof *space->excluded);
    space->default_family = space_find_family(space, json_string(json, "default_family", ""));
    space->digest = space->script->digest;
}

static void stage_decode(Decoder *decoder, const cJSON *json, void *item, const void *context) {
    const Space *task = context;
    Space *stage = item;
    *stage = (Space){.path = task->path, .script = task->script, .is_stage = true};
    stage->is_template = json_flag(json, "is_template");
    summary_decode(decoder, json, stage);
}

static bool run_script(Space *space, Error *error) {
    cJSON *request = cJSON_CreateObject();
    json_set_string(request, "path", space->path);
    SCOPED(json_free) cJSON *summary = script_call(space->script, "load", request, error);
    if (!summary)
        return false;
    Decoder decoder = {.arena = &space->arena, .error = error};
    summary_decode(&decoder, summary, space);
    space->stages = decode_array(&decoder, summary, "stages", &space->stage_count, sizeof(Space), stage_decode, space);
    space->general = cJSON_DetachItemFromObjectCaseSensitive(summary, "general");
    /* Lua's empty table arrives as a list. */
    if (space->general && !json_count(json_get(space->general, "config")))
        json_set(space->general, "config", cJSON_CreateObject());
    return !decoder.failed;
}

Space *space_load_text(const char *path, const char *text, Error *error) {
    Space *space = memory_new(1, sizeof *space);
    space->path = arena_string(&space->arena, path);
    space->script = script_open(path, text, error);
    if (space->script && run_script(space, error))
        return space;
    space_free(space);
    return NULL;
}

static Space *load_model(const char *path, cJSON *uncovered, Error *error) {
    Space *space = memory_new(1, sizeof *space);
    Arena *arena = &space->arena;
    const char *stem = model_import_stem(arena, path);
    space->path = arena_string(arena, path);
    space->imported = model_import(path, stem, uncovered, arena, error);
    SCOPED(text_free) Text text = {0};
    if (space->imported &&
        file_read_text(arena_format(arena, "%s/%s.lua", space->imported, stem), MEGABYTES(16), &text, error))
        space->script = script_open(arena_format(arena, "%s's script", path), text.data, error);
    if (space->script)
        space->script->folder = space->imported;
    if (space->script && run_script(space, error))
        return space;
    space_free(space);
    return NULL;
}

Space *space_load(const char *name, Error *error) {
    return space_load_naming_uncovered(name, NULL, error);
}

Space *space_load_naming_uncovered(const char *name, cJSON *uncovered, Error *error) {
    if (model_import_takes(name) && file_exists(name))
        return load_model(name, uncovered, error);
    SCOPED(arena_free) Arena arena = {0};
    const char *path = locate(name, &arena, error);
    bool is_t1 = path && draft_is_t1(path);
    const char *text = is_t1 ? draft_from_t1(path, path, &arena, error) : NULL;
    Space *space = path && (text || !is_t1) ? space_load_text(path, text, error) : NULL;
    if (text && !space)
        error_prefix(error, "in the script that 'tune import' makes of this file");
    return space;
}

void space_free(Space *space) {
    if (!space)
        return;
    script_close(space->script);
    file_remove_folder(space->imported);
    cJSON_Delete(space->general);
    arena_free(&space->arena);
    free(space);
}

int space_find_family(const Space *space, const char *name) {
    for (size_t i = 0; i < space->family_count; i++)
        if (text_equal(space->families[i].name, name))
            return (int)i;
    return -1;
}

bool space_is_generated(const Space *space) {
    for (size_t i = 0; i < space->family_count; i++)
        if (!space->excluded[i] && !space->families[i].is_generated)
            return false;
    return true;
}

bool space_is_guest(const Space *space, size_t family) {
    return space->stage_count && space->families[family].is_generated && space->default_family >= 0 &&
           !space->families[space->default_family].is_generated && !space_is_generated(space);
}

int space_find_guest(const Space *space) {
    for (size_t i = 0; i < space->family_count; i++)
        if (space_is_guest(space, i))
            return (int)i;
    return -1;
}

bool space_has_stages(const Space *space) {
    for (size_t i = 0; i < space->stage_count; i++)
        if (!space->stages[i].is_template || space_find_guest(space) < 0)
            return true;
    return false;
}

bool space_use_weights(Space *space, const char *path, Error *error) {
    space->weights = path_resolve(&space->arena, path);
    /* An index's shards lie beside it even where it is a link, as in Hugging Face's cache. */
    if (file_exists(path))
        space->weights =
            path_join(&space->arena, path_resolve(&space->arena, path_folder(&space->arena, path)), path_name(path));
    return space->weights || error_set(error, STATUS_BAD_INPUT, "--weights: there is no file or folder %s", path);
}

bool space_own_precision(Space *space, const Shape *shape, Precision *precision, Error *error) {
    cJSON *call = cJSON_CreateObject();
    json_set(call, "sizes", cJSON_Parse(shape->sizes));
    SCOPED(json_free) cJSON *reply = script_call(space->script, "own_precision", call, error);
    Decoder decoder = {.arena = &space->arena, .error = error, .failed = !reply};
    if (reply)
        *precision = (Precision)decode_choice(&decoder, reply, "precision", precision_names, PRECISION_COUNT);
    return !decoder.failed;
}
