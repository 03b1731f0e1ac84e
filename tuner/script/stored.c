#include "script/stored.h"

static bool stored_shape(Space *space, const Result *result, Shape *shape, Error *error) {
    SCOPED(text_free) Text request = {0};
    JSON_EACH (size, result->sizes)
        text_format(&request, "%s%s=%.0f", request.length ? "," : "", size->string, size->valuedouble);
    return space_shape(space, request.length ? request.data : space->shape_names[0], shape, error);
}

bool stored_fits(Space *space, const Result *result) {
    Shape shape;
    Error cause;
    bool fits = stored_shape(space, result, &shape, &cause);
    if (!fits)
        warn_user("skipping the stored result at shape %s, %s, which the script no longer takes: %s", result->shape,
                  precision_names[result->precision], cause.message);
    return fits;
}

Instance *stored_open(Space *space, const Result *result, const Device *device, Error *error) {
    Shape shape;
    if (!stored_shape(space, result, &shape, error))
        return NULL;
    return instance_open(space, &shape, result->precision, device ? device : &result->provenance.device, WHOLE_SPACE,
                         error);
}

bool stored_plan(Instance *instance, const cJSON *entry, Arena *arena, Plan *plan, Error *error) {
    return instance_plan_stored(instance, entry, result_entry(entry).unlisted_values, arena, plan, error);
}
