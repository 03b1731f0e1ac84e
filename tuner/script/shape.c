/* The shapes that users ask for: the part of space.h about them. */
#include <string.h>

#include "script/script.h"
#include "script/space.h"

/* Sets `*size` to its largest. */
static bool read_range(const char *dimension, const char *text, Arena *arena, Range *range, int64_t *size,
                       Error *error) {
    const char *dots = strstr(text, "..");
    int64_t low = 0;
    if (!text_to_integer(arena_slice(arena, text, (size_t)(dots - text)), &low) || !text_to_integer(dots + 2, size) ||
        low < 1 || *size < low)
        return error_set(error, STATUS_BAD_INPUT,
                         "'%s' is not a range, which rises from one whole number above 0 to another, as in %s=1..8192",
                         text, dimension);
    if (low < *size && range->dimension)
        return error_set(error, STATUS_BAD_INPUT,
                         "only one dimension can be a range; give a --shape for each size of '%s' or of '%s'",
                         range->dimension, dimension);
    if (low < *size)
        *range = (Range){dimension, low, *size};
    return true;
}

static bool read_request(const Space *space, const char *text, Arena *arena, cJSON *request, Range *range,
                         Error *error) {
    cJSON *changes = json_set(request, "changes", cJSON_CreateObject());
    if (text_find(text, space->shape_names, space->shape_count) >= 0) {
        json_set_string(request, "base", text);
        return true;
    }
    size_t count = 0, halves = 0;
    char **parts = text_split(arena, text, ',', &count);
    for (size_t i = 0; i < count; i++) {
        char **pair = text_split(arena, parts[i], '=', &halves);
        bool is_range = halves == 2 && strstr(pair[1], "..");
        int64_t size = 0;
        if (i == 0 && halves == 1)
            json_set_string(request, "base", pair[0]);
        else if (is_range && !read_range(pair[0], pair[1], arena, range, &size, error))
            return false;
        else if (!is_range && (halves != 2 || !text_to_integer(pair[1], &size)))
            return error_set(error, STATUS_BAD_INPUT, "'%s' is not a dimension and a whole number, such as n=1024",
                             parts[i]);
        else if (json_get(changes, pair[0]))
            return error_set(error, STATUS_BAD_INPUT, "'%s' is given twice", pair[0]);
        else
            json_set_integer(changes, pair[0], size);
    }
    json_set_bool(request, "is_range", range->dimension != NULL);
    return true;
}

static Shape describe(const cJSON *sizes, Range range, Arena *arena) {
    SCOPED(text_free) Text printed = {0}, name = {0};
    JSON_EACH (size, sizes) {
        text_add(&name, name.length ? "," : "");
        if (range.dimension && text_equal(size->string, range.dimension))
            text_add(&name, range_text(&range, arena));
        else
            text_format(&name, "%s=%.0f", size->string, size->valuedouble);
    }
    if (name.length)
        json_print(&printed, sizes, JSON_COMPACT);
    Shape shape = {arena_string(arena, text_string(&name)), arena_string(arena, name.length ? printed.data : "{}"),
                   range};
    return shape;
}

Shape shape_of_sizes(const cJSON *sizes, Arena *arena) {
    return describe(sizes, (Range){0}, arena);
}

bool space_shape(Space *space, const char *request, Shape *shape, Error *error) {
    SCOPED(json_free) cJSON *call = cJSON_CreateObject(), *reply = NULL;
    Range range = {0};
    if (read_request(space, request, &space->arena, call, &range, error))
        reply = script_call(space->script, "shape", cJSON_Duplicate(call, true), error);
    if (!reply)
        return error_wrap(error, "--shape %s", request);
    *shape = describe(json_get(reply, "sizes"), range, &space->arena);
    if (!range.dimension)
        shape->name = arena_string(&space->arena, json_string(reply, "name", shape->name));
    return true;
}

Shape shape_at(Space *space, const Shape *range, int64_t size) {
    SCOPED(json_free) cJSON *sizes = cJSON_Parse(range->sizes);
    json_set_integer(sizes, range->range.dimension, size);
    Shape shape = shape_of_sizes(sizes, &space->arena), named;
    /* Only the largest gets a result, which may take the place of one that has the script's name for it. */
    return size == range->range.high && space_shape(space, shape.name, &named, &(Error){0}) ? named : shape;
}

Digest shape_key(const Shape *shape) {
    SCOPED(arena_free) Arena arena = {0};
    SCOPED(json_free) cJSON *sizes = cJSON_Parse(shape->sizes);
    Digest key = json_digest(sizes);
    return shape->range.dimension ? digest_add(key, range_text(&shape->range, &arena)) : key;
}
