/* Loading a script, and the choices that a command line makes in it: families, values and shapes. */
#include "space/space.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/install.h"
#include "space/draft.h"
#include "space/script.h"

static const char *locate(const char *name, Arena *arena, Error *error) {
    if (file_exists(name))
        return name;
    const char *shipped = install_data(arena, "search_spaces");
    const char *file = text_ends_with(name, ".lua") ? name : arena_format(arena, "%s.lua", name);
    const char *places[] = {file, path_join(arena, shipped, file),
                            arena_format(arena, "%s/examples/%s", shipped, file)};
    for (size_t i = 0; i < COUNT_OF(places); i++)
        if (file_exists(places[i]))
            return places[i];
    size_t count = 0;
    char **files = file_list(arena, shipped, &count);
    if (file_is_folder(name))
        error_format(error, STATUS_BAD_INPUT, "%s is a folder, not a script", name);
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
    parameter->values =
        decode_array(decoder, json, "values", &parameter->value_count, sizeof(Value), value_item_decode, context);
}

static void family_decode(Decoder *decoder, const cJSON *json, void *item, const void *context) {
    Family *family = item;
    family->name = decode_string(decoder, json, "name");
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
    summary_decode(decoder, json, stage);
}

static bool run_script(Space *space, Error *error) {
    cJSON *request = cJSON_CreateObject();
    json_set_string(request, "path", space->path);
    cJSON *summary = script_call(space->script, "load", request, error);
    if (!summary)
        return false;
    Decoder decoder = {.arena = &space->arena, .error = error};
    summary_decode(&decoder, summary, space);
    space->stages = decode_array(&decoder, summary, "stages", &space->stage_count, sizeof(Space), stage_decode, space);
    space->general = cJSON_DetachItemFromObjectCaseSensitive(summary, "general");
    /* Lua's empty table arrives as a list. */
    if (space->general && !json_count(json_get(space->general, "config")))
        json_set(space->general, "config", cJSON_CreateObject());
    cJSON_Delete(summary);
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

Space *space_load(const char *name, Error *error) {
    Arena arena = {0};
    const char *path = locate(name, &arena, error);
    bool is_t1 = path && draft_is_t1(path);
    const char *text = is_t1 ? draft_from_t1(path, path, &arena, error) : NULL;
    Space *space = path && (text || !is_t1) ? space_load_text(path, text, error) : NULL;
    if (text && !space)
        error_prefix(error, "in the script that 'tune import' makes of this file");
    arena_free(&arena);
    return space;
}

void space_free(Space *space) {
    if (!space)
        return;
    script_close(space->script);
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

static bool refuse_family(const Space *space, const char *name, Error *error) {
    Text known = {0};
    for (size_t i = 0; i < space->family_count; i++)
        text_add_item(&known, space->families[i].name);
    error_format(error, STATUS_BAD_INPUT, "unknown family '%s'; %s has %s", name, space->name, text_string(&known));
    text_free(&known);
    return false;
}

bool space_select_families(Space *space, const char *const *names, size_t count, Error *error) {
    for (size_t i = 0; i < count; i++)
        if (space_find_family(space, names[i]) < 0)
            return refuse_family(space, names[i], error);
    for (size_t i = 0; i < space->family_count && count; i++)
        space->excluded[i] |= text_find(space->families[i].name, names, count) < 0;
    return true;
}

/* Reads `word` as the kind of value that the parameter has. */
static bool read_value(const Parameter *parameter, const char *word, Value *value) {
    Value readings[] = {{.kind = VALUE_NUMBER},
                        {.kind = VALUE_BOOLEAN, .number = text_equal(word, "true")},
                        {.kind = VALUE_STRING, .string = word}};
    bool readable[] = {text_to_number(word, &readings[0].number), text_equal(word, "true") || text_equal(word, "false"),
                       *word != '\0'};
    for (int listed = 1; listed >= 0; listed--) {
        for (size_t i = 0; i < COUNT_OF(readings); i++) {
            *value = readings[i];
            if (readable[i] &&
                (listed ? parameter_find(parameter, value) >= 0 : value->kind == parameter->values[0].kind))
                return true;
        }
    }
    return false;
}

/* For each family, the parameter that a setting names, or NULL. */
static Parameter **named_parameters(Space *space, const char *name, Error *error) {
    Arena *arena = &space->arena;
    Parameter **named = arena_new(arena, space->family_count, sizeof(Parameter *));
    const char **known = arena_new(arena, space->family_count * CONFIG_MAX_PARAMETERS, sizeof *known);
    size_t known_count = 0, found_count = 0;
    for (size_t i = 0; i < space->family_count; i++) {
        Family *family = &space->families[i];
        for (size_t j = 0; j < family->parameter_count; j++) {
            const char *own = known[known_count++] = family->parameters[j].name;
            if (text_equal(name, own) || text_equal(name, arena_format(arena, "%s.%s", family->name, own)))
                named[i] = &family->parameters[j];
        }
        found_count += named[i] != NULL;
    }
    if (!found_count)
        error_format(error, STATUS_BAD_INPUT, "unknown parameter '%s'%s", name,
                     label_suggestion(name, known, known_count).text);
    return found_count ? named : NULL;
}

static bool any_lists(Parameter *const *parameters, size_t count, const char *word) {
    Value value;
    for (size_t i = 0; i < count; i++)
        if (parameters[i] && read_value(parameters[i], word, &value) && parameter_find(parameters[i], &value) >= 0)
            return true;
    return false;
}

bool space_set_values(Space *space, const char *setting, Error *error) {
    Arena *arena = &space->arena;
    const char *equals = strchr(setting, '=');
    if (!equals)
        return error_set(error, STATUS_BAD_INPUT, "'%s' is not of the form PARAM=V,V", setting);
    Parameter **named = named_parameters(space, arena_slice(arena, setting, (size_t)(equals - setting)), error);
    if (!named)
        return false;
    size_t word_count = 0;
    char **words = text_split(arena, equals + 1, ',', &word_count);
    Parameter *narrowed = arena_new(arena, space->family_count, sizeof *narrowed);
    for (size_t i = 0; i < space->family_count; i++) {
        if (!named[i])
            continue;
        narrowed[i] = (Parameter){.name = named[i]->name, .values = arena_new(arena, word_count, sizeof(Value))};
        for (size_t j = 0; j < word_count; j++) {
            Value value;
            bool is_new = !any_lists(named, space->family_count, words[j]),
                 readable = read_value(named[i], words[j], &value);
            if (is_new && !readable)
                return error_set(error, STATUS_BAD_INPUT, "'%s' is not the kind of value that %s takes", words[j],
                                 named[i]->name);
            if (readable && (is_new || parameter_find(named[i], &value) >= 0) &&
                parameter_find(&narrowed[i], &value) < 0)
                narrowed[i].values[narrowed[i].value_count++] = value;
        }
    }
    for (size_t i = 0; i < space->family_count; i++) {
        if (named[i] && narrowed[i].value_count)
            *named[i] = narrowed[i];
        else if (named[i])
            space->excluded[i] = true;
    }
    return true;
}

static bool read_shape_request(const Space *space, const char *text, Arena *arena, cJSON *request, Error *error) {
    cJSON *changes = json_set(request, "changes", cJSON_CreateObject());
    if (text_find(text, space->shape_names, space->shape_count) >= 0) {
        json_set_string(request, "base", text);
        return true;
    }
    size_t count = 0, halves = 0;
    char **parts = text_split(arena, text, ',', &count);
    for (size_t i = 0; i < count; i++) {
        char **pair = text_split(arena, parts[i], '=', &halves);
        int64_t size = 0;
        if (i == 0 && halves == 1)
            json_set_string(request, "base", pair[0]);
        else if (halves != 2 || !text_to_integer(pair[1], &size))
            return error_set(error, STATUS_BAD_INPUT, "'%s' is not a dimension and a whole number, such as n=1024",
                             parts[i]);
        else if (json_get(changes, pair[0]))
            return error_set(error, STATUS_BAD_INPUT, "'%s' is given twice", pair[0]);
        else
            json_set_integer(changes, pair[0], size);
    }
    return true;
}

bool space_shape(Space *space, const char *request, Shape *shape, Error *error) {
    cJSON *call = cJSON_CreateObject(), *reply = NULL;
    if (read_shape_request(space, request, &space->arena, call, error))
        reply = script_call(space->script, "shape", call, error);
    else
        cJSON_Delete(call);
    if (!reply)
        return error_wrap(error, "--shape %s", request);
    Text sizes = {0}, name = {0};
    const cJSON *dimensions = json_get(reply, "sizes"), *dimension = NULL;
    cJSON_ArrayForEach(dimension, dimensions) {
        text_format(&name, "%s%s=%.0f", name.length ? "," : "", dimension->string, dimension->valuedouble);
    }
    if (name.length)
        json_print(&sizes, dimensions, JSON_COMPACT);
    shape->sizes = arena_string(&space->arena, name.length ? sizes.data : "{}");
    shape->name = arena_string(&space->arena, json_string(reply, "name", text_string(&name)));
    text_free(&sizes);
    text_free(&name);
    cJSON_Delete(reply);
    return true;
}
