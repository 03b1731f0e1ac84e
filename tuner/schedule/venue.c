#include "schedule/venue.h"

#include <stdarg.h>
#include <stdio.h>

#include "gpu/support_plan.h"

/* Each input costs the audit a run of the reference, and those of a network are audited in its stages. */
enum { AUDITED_TENSORS = 64 };

const char *venue_stage(const Venue *venue) {
    return venue->task ? venue->instance->shape.name : MAIN_STAGE;
}

const char *venue_shape(const Venue *venue) {
    return (venue->task ? venue->task : venue->instance)->shape.name;
}

cJSON *venue_identity(const Venue *venue) {
    const Instance *instance = venue->instance;
    cJSON *json = cJSON_CreateObject();
    json_set_string(json, "stage", venue_stage(venue));
    json_set_string(json, "shape", venue_shape(venue));
    json_set(json, "sizes", cJSON_Parse(instance->shape.sizes));
    json_set_string(json, "precision", precision_names[instance->precision]);
    json_set_string(json, "cache", cache_mode_names[venue->cache]);
    json_set_string(json, "timer", timer_names[venue->timer]);
    objective_mark(venue->objective, json);
    return json;
}

Objective venue_feasible_objective(const Station *stations, size_t count, Objective wanted) {
    for (size_t i = 0; wanted == OBJECTIVE_ENERGY && i < count; i++) {
        const char *obstacle = json_string(stations[i].greeting, "no_energy", NULL);
        if (obstacle) {
            warn_user("GPU %d cannot measure energy: %s; going on by time", stations[i].settings.index, obstacle);
            return OBJECTIVE_TIME;
        }
    }
    return wanted;
}

Digest venue_context(const Venue *venue) {
    /* A shape's name is only a label, and GPUs of one model report slightly different amounts of memory. */
    cJSON *json = venue_identity(venue);
    cJSON_DeleteItemFromObjectCaseSensitive(json, "shape");
    Device model = venue->instance->device;
    model.memory_bytes = 0;
    json_set(json, "device", device_encode(&model));
    json_set_string(json, "nvrtc", compiler_version(venue->rig->compiler));
    json_set_string(json, "rules", MEASUREMENT_RULES);
    Digest context = digest_join(json_digest(json), problem_key(&venue->instance->problem));
    context = digest_join(context, venue->reference_key);
    cJSON_Delete(json);
    return context;
}

cJSON *venue_problem_request(const Venue *venue) {
    cJSON *request = cJSON_CreateObject(), *reference = build_encode(&venue->reference);
    json_set_string(request, "request", "problem");
    json_set(request, "problem", problem_encode(&venue->instance->problem));
    json_set_string(request, "support", venue->support.units[0]->path);
    json_set(request, "reference", cJSON_DetachItemFromObjectCaseSensitive(reference, "binaries"));
    json_set_string(request, "cache", cache_mode_names[venue->cache]);
    json_set_string(request, "timer", timer_names[venue->timer]);
    json_set_bool(request, "stage", venue->task != NULL);
    json_set_bool(request, "tentative", venue->is_tentative);
    json_set_bool(request, "outputs_only",
                  (venue->task || venue->instance->space->stage_count) &&
                      venue->instance->problem.tensor_count > AUDITED_TENSORS);
    cJSON_Delete(reference);
    return request;
}

static void start_compiling(Venue *venue) {
    const Instance *instance = venue->instance;
    venue->support.plan = support_plan(&venue->instance->arena);
    venue->reference.plan = instance->problem.has_reference ? instance->problem.reference : (Plan){.label = ""};
    build_start(&venue->support, venue->rig->compiler, &instance->device, true);
    build_start(&venue->reference, venue->rig->compiler, &instance->device, true);
    venue->state = VENUE_COMPILING;
}

bool venue_compile(Venue *venue, bool *compiled, Error *error) {
    if (venue->state == VENUE_UNUSED)
        start_compiling(venue);
    *compiled = build_check(&venue->support) && build_check(&venue->reference);
    if (*compiled && venue->support.trial.outcome != OUTCOME_TIMED)
        return error_set(error, STATUS_ENVIRONMENT, "the tuner's own kernels do not compile: %s",
                         venue->support.trial.detail);
    if (*compiled && venue->reference.trial.outcome != OUTCOME_TIMED)
        return error_set(error, STATUS_BAD_INPUT, "the reference%s%s cannot run: %s", venue->task ? " of " : "",
                         venue->task ? venue_stage(venue) : "", venue->reference.trial.detail);
    return true;
}

void venue_occupy(Venue *venue, Station *station) {
    if (station->guest == venue)
        return;
    cJSON *request = venue_problem_request(venue);
    json_set_bool(request, "audit", !venue->unaudited && !venue->reply && (venue->task || station == venue->stations));
    station->guest = venue;
    station_set_problem(station, request);
}

void venue_note_reply(Venue *venue, const Station *station) {
    if (venue->reply || !station->problem_reply || (!venue->task && station != venue->stations))
        return;
    venue->reply = cJSON_Duplicate(station->problem_reply, true);
    const cJSON *warnings = json_get(venue->reply, "warnings"), *warning = NULL;
    cJSON_ArrayForEach(warning, warnings) {
        warn_user("%s %s: %s", venue->task ? "stage" : "shape", venue->instance->shape.name,
                  cJSON_IsString(warning) ? warning->valuestring : "");
    }
    if (venue->objective == OBJECTIVE_ENERGY && venue->cache == CACHE_COLD &&
        problem_traffic_bytes(&venue->instance->problem) < (double)venue->instance->device.l2_bytes)
        warn_user("shape %s: its tensors fit in L2, which is not flushed while energy is measured, so only the spans "
                  "are of a cold cache; --cache warm makes the two agree",
                  venue->instance->shape.name);
}

void venue_warn(Venue *venue, const char *format, ...) {
    Error said;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(said.message, sizeof said.message, format, arguments);
    va_end(arguments);
    cJSON *warnings = json_get(venue->reply, "warnings");
    const cJSON *warning = NULL;
    cJSON_ArrayForEach(warning, warnings) {
        if (text_equal(warning->valuestring, said.message))
            return;
    }
    json_push(warnings, cJSON_CreateString(said.message));
    warn_user("shape %s: %s", venue->instance->shape.name, said.message);
}

bool venue_prepare(Venue *venue, Error *error) {
    bool compiled = false;
    if (!venue_compile(venue, &compiled, error))
        return false;
    if (!compiled)
        return true;
    venue->state = VENUE_READY;
    for (size_t i = 0; i < venue->station_count; i++) {
        venue_occupy(venue, &venue->stations[i]);
        if (!venue->stations[i].problem_reply)
            venue->state = VENUE_LOADING;
    }
    venue_note_reply(venue, venue->stations);
    return true;
}

bool venue_await(Venue *venue, Error *error) {
    bool healthy = venue_prepare(venue, error) && rig_advance(venue->rig, error);
    while (healthy && venue->state != VENUE_READY)
        healthy = rig_wait(venue->rig, error) && venue_prepare(venue, error);
    return healthy;
}

cJSON *venue_ask(Venue *venue, cJSON *request, Error *error) {
    cJSON *reply = NULL;
    station_send(venue->stations, request);
    while (!reply && rig_wait(venue->rig, error))
        reply = station_take_reply(venue->stations);
    return reply;
}

void venue_close(Venue *venue) {
    for (size_t i = 0; i < venue->station_count; i++)
        if (venue->stations[i].guest == venue)
            venue->stations[i].guest = NULL;
    cJSON_Delete(venue->reply);
    digest_map_free(&venue->vetted);
    build_release(&venue->support);
    build_release(&venue->reference);
}
