#include "script/trace.h"

static cJSON *ask_for_trace(const Instance *instance, Tracing tracing, bool for_key, Error *error) {
    static const char *const uses[] = {"fixed", "pinned", "followed"};
    SCOPED(json_free) cJSON *fields = cJSON_CreateObject();
    cJSON *variant = json_set(fields, "variant", cJSON_CreateObject());
    json_set_string(variant, "family", json_string(tracing.entry, "family", ""));
    json_merge(json_set(variant, "config", cJSON_CreateObject()), json_get(tracing.entry, "config"));
    if (json_get(tracing.entry, "stages"))
        json_set(variant, "stages", cJSON_Duplicate(json_get(tracing.entry, "stages"), true));
    if (!tracing.is_general)
        json_set_strings(fields, "free", &tracing.dimension, tracing.dimension != NULL);
    json_set_string(fields, "sm_count", uses[tracing.sm_count]);
    json_set_bool(fields, "for_key", for_key);
    return instance_call(instance, "trace", fields, error);
}

cJSON *trace_make(const Instance *instance, Tracing tracing, Error *error) {
    return ask_for_trace(instance, tracing, false, error);
}

cJSON *trace_sketch(const Instance *instance, Tracing tracing, Error *error) {
    return ask_for_trace(instance, tracing, true, error);
}

Digest trace_key(const Instance *instance, Tracing tracing) {
    SCOPED(json_free) cJSON *trace = trace_sketch(instance, tracing, &(Error){0});
    return trace ? json_digest(trace) : (Digest){0};
}

Digest trace_key_of_general(const Instance *instance) {
    return trace_key(instance, (Tracing){.entry = instance->space->general, .is_general = true});
}

void trace_plan_for_sm_count(const Instance *instance, const cJSON *entry, int64_t sm_count, Arena *arena, Plan *plan) {
    Instance model = {.space = instance->space, .precision = instance->precision, .device = instance->device};
    model.device.sm_count = sm_count;
    SCOPED(json_free) cJSON *sizes = cJSON_Parse(instance->shape.sizes);
    Instance *other = instance_open_resized(&model, sizes, false);
    if (!other || !instance_plan_stored(other, entry, true, arena, plan, &(Error){0}))
        *plan = (Plan){.label = "", .rejection = "the script fails"};
    instance_close(other);
}
