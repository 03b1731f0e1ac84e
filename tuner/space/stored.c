#include "space/stored.h"

static bool stored_shape(Space *space, const cJSON *result, Shape *shape, Error *error) {
    Text request = {0};
    const cJSON *sizes = json_get(result, "sizes"), *size = NULL;
    cJSON_ArrayForEach(size, sizes) {
        text_format(&request, "%s%s=%.0f", request.length ? "," : "", size->string, size->valuedouble);
    }
    bool known = space_shape(space, request.length ? request.data : space->shape_names[0], shape, error);
    text_free(&request);
    return known;
}

bool stored_fits(Space *space, const cJSON *result) {
    Shape shape;
    Error cause;
    bool fits = stored_shape(space, result, &shape, &cause);
    if (!fits)
        warn_user("skipping the stored result at shape %s, %s, which the script no longer takes: %s",
                  json_string(result, "shape", ""), json_string(result, "precision", ""), cause.message);
    return fits;
}

Instance *stored_open(Space *space, const cJSON *result, const Device *device, Error *error) {
    Decoder decoder = {.arena = &space->arena, .error = error};
    Device measured_on;
    device_decode(&decoder, json_get(json_get(result, "provenance"), "device"), &measured_on);
    Precision precision = (Precision)decode_choice(&decoder, result, "precision", precision_names, PRECISION_COUNT);
    Shape shape;
    bool known = !decoder.failed && stored_shape(space, result, &shape, error);
    return known ? instance_open(space, &shape, precision, device ? device : &measured_on, WHOLE_SPACE, error) : NULL;
}

bool stored_plan(Instance *instance, const cJSON *entry, Arena *arena, Plan *plan, Error *error) {
    return instance_plan_stored(instance, entry, json_flag(entry, "unlisted_values"), arena, plan, error);
}
