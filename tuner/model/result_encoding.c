/* The JSON of result.h. */
#include <math.h>

#include "model/result.h"

/* Of results that name none. */
static const char FIRST_RULES[] = "rules 1";
/* Steps of one or two clock bins, 15 MHz each, are normal. */
static const double STEADY_CLOCK = 0.97;

static size_t count_field(const cJSON *json, const char *key) {
    return (size_t)fmin(fmax(json_number(json, key, 0), 0), 0x1p53);
}

static double span_field_ns(const cJSON *json, const char *key) {
    return 1000 * json_number(json, key, 0);
}

/* The first element of a list, or NULL. */
static const cJSON *first_of(const cJSON *json, const char *key) {
    const cJSON *list = json_get(json, key);
    return cJSON_IsArray(list) ? list->child : NULL;
}

static const cJSON *object_field(const cJSON *json, const char *key) {
    const cJSON *object = json_get(json, key);
    return cJSON_IsObject(object) ? object : NULL;
}

ResultEntry result_entry(const cJSON *json) {
    int outcome = text_find(json_string(json, "outcome", "timed"), outcome_names, OUTCOME_COUNT);
    Error ignored;
    return (ResultEntry){
        .json = json,
        .family = json_string(json, "family", ""),
        .label = json_string(json, "label", ""),
        .config = object_field(json, "config"),
        .stages = json_get(json, "stages"),
        .counters = object_field(json, "counters"),
        .plan_key = json_digest_field(json, "plan_key"),
        .binary_key = json_digest_field(json, "binary_key"),
        .trace_key = json_digest_field(json, "trace_key"),
        .fewer_sms_key = json_digest_field(json, "fewer_sms_key"),
        .floor_ns = span_field_ns(json, "floor_us"),
        .unlisted_values = json_flag(json, "unlisted_values"),
        .vetted = json_flag(json, "vetted"),
        .trial = {.outcome = outcome < 0 ? OUTCOME_FAULT : (Outcome)outcome,
                  .detail = json_string(json, "detail", ""),
                  .warnings = "",
                  .timing = {json_number(json, "span_ns", span_field_ns(json, "span_us")),
                             span_field_ns(json, "low_us"), span_field_ns(json, "high_us"),
                             span_field_ns(json, "spread_us"), count_field(json, "samples")},
                  .energy = energy_decode(&(Decoder){.error = &ignored}, json),
                  .error = json_number(json, "error", -1),
                  .resources = {(int64_t)count_field(json, "registers"), (int64_t)count_field(json, "spill_bytes"),
                                (int64_t)count_field(json, "shared_bytes"), json_number(json, "occupancy", 0)}},
    };
}

Digest result_variant_key(const cJSON *json) {
    Digest key = digest_add((Digest){0}, json_string(json, "family", ""));
    const cJSON *config = object_field(json, "config"), *value = NULL;
    cJSON_ArrayForEach(value, config) {
        /* Quicker than printing it, which matters for a million trials. */
        const double number[] = {value->type & 0xFF, value->valuedouble};
        key = digest_add(key, value->string);
        key = cJSON_IsString(value) ? digest_add(key, value->valuestring)
                                    : digest_join(key, digest_bytes(number, sizeof number));
    }
    return key;
}

Digest result_sizes_key(const char *sizes) {
    cJSON *json = cJSON_Parse(sizes);
    Digest key = json_digest(json);
    cJSON_Delete(json);
    return key;
}

Digest result_subject(const cJSON *json) {
    static const char *const keys[] = {"stage", "precision", "cache", "timer"};
    Digest subject = digest_add(json_digest(json_get(json, "sizes")), objective_names[objective_of(json)]);
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        subject = digest_add(subject, json_string(json, keys[i], ""));
    return subject;
}

/* No two finals draw the same inputs. */
Digest result_finals_key(const cJSON *json) {
    Digest key = digest_join(result_subject(json), json_digest_field(json_get(json, "provenance"), "lineup"));
    return digest_join(key, (Digest){.low = count_field(json_get(json, "validation"), "fresh_seed")});
}

static void decode_subject(Decoder *decoder, Result *result) {
    const cJSON *json = result->json, *size = NULL;
    result->stage = decode_string(decoder, json, "stage");
    result->shape = decode_string(decoder, json, "shape");
    result->cache = decode_string(decoder, json, "cache");
    result->timer = decode_string(decoder, json, "timer");
    result->precision = (Precision)decode_choice(decoder, json, "precision", precision_names, PRECISION_COUNT);
    if (json_get(json, "objective"))
        result->objective = (Objective)decode_choice(decoder, json, "objective", objective_names, OBJECTIVE_COUNT);
    result->sizes = object_field(json, "sizes");
    if (!result->sizes)
        decode_fail(decoder, "sizes", "an object");
    cJSON_ArrayForEach(size, result->sizes) {
        decode_size(decoder, size, NULL);
    }
    result->sizes_key = json_digest(result->sizes);
    result->subject = result_subject(json);
}

/* Those that can be exported. */
static void check_entry(Decoder *decoder, const cJSON *entry, Objective objective) {
    decode_string(decoder, entry, "family");
    decode_digest(decoder, entry, "plan_key");
    if (decode_number(decoder, entry, "span_us") <= 0)
        decode_fail(decoder, "span_us", "above zero");
    if (objective == OBJECTIVE_ENERGY && !energy_decode(decoder, entry).samples)
        decode_fail(decoder, "energy_uj", "a number");
    if (!object_field(entry, "config"))
        decode_fail(decoder, "config", "an object");
}

/* Each takes its room from `*next`. */
static const ResultEntry *take_entry(const cJSON *json, const char *key, ResultEntry **next) {
    if (!object_field(json, key))
        return NULL;
    **next = result_entry(json_get(json, key));
    return (*next)++;
}

static const ResultEntry *take_entries(const cJSON *json, const char *key, ResultEntry **next, size_t *count) {
    const ResultEntry *first = *next;
    for (const cJSON *entry = first_of(json, key); entry; entry = entry->next)
        if (cJSON_IsObject(entry))
            *(*next)++ = result_entry(entry);
    *count = (size_t)(*next - first);
    return first;
}

static void decode_entries(Decoder *decoder, Result *result, bool needs_winner) {
    enum { SINGLE_ENTRIES = 4 };
    const cJSON *json = result->json;
    if (needs_winner || json_get(json, "winner")) {
        check_entry(decoder, json_get(json, "winner"), result->objective);
        if (!cJSON_IsArray(json_get(json, "families")))
            decode_fail(decoder, "families", "a list");
        device_decode(decoder, json_get(json_get(json, "provenance"), "device"), &result->provenance.device);
    }
    for (const cJSON *entry = first_of(json, "families"); entry; entry = entry->next)
        check_entry(decoder, entry, result->objective);
    size_t room = SINGLE_ENTRIES + json_count(json_get(json, "families")) + json_count(json_get(json, "ties")) +
                  json_count(json_get(json, "below_floor"));
    ResultEntry *next = result->entries = arena_new(&result->arena, room, sizeof *next);
    result->winner = take_entry(json, "winner", &next);
    result->families = take_entries(json, "families", &next, &result->family_count);
    result->ties = take_entries(json, "ties", &next, &result->tie_count);
    result->default_entry = take_entry(json, "default", &next);
    result->general = take_entry(json, "general", &next);
    result->entry_count = (size_t)(next - result->entries);
    result->baseline = take_entry(json, "baseline", &next);
    result->below_floor = take_entries(json, "below_floor", &next, &result->below_floor_count);
}

const ResultFailure *result_failures(const cJSON *list, Arena *arena, size_t *count) {
    ResultFailure *failures = arena_new(arena, json_count(list), sizeof *failures);
    *count = 0;
    for (const cJSON *item = list ? list->child : NULL; item; item = item->next)
        failures[(*count)++] = (ResultFailure){count_field(item, "count"),      json_string(item, "outcome", ""),
                                               json_string(item, "stage", ""),  json_string(item, "family", ""),
                                               json_string(item, "detail", ""), object_field(item, "config")};
    return failures;
}

static void decode_search(Result *result) {
    const cJSON *json = result->json, *network = json_get(json, "network");
    result->trial_count = count_field(json, "trials");
    for (size_t i = 0; i < OUTCOME_COUNT; i++)
        result->outcome_counts[i] = count_field(json_get(json, "outcomes"), outcome_names[i]);
    result->failures = result_failures(json_get(json, "failures"), &result->arena, &result->failure_count);
    result->network.problems =
        arena_new(&result->arena, json_count(json_get(network, "problems")), sizeof(ResultProblem));
    for (const cJSON *item = first_of(network, "problems"); item; item = item->next)
        result->network.problems[result->network.problem_count++] = (ResultProblem){
            json_string(item, "problem", ""), json_string(item, "label", ""), count_field(item, "calls"),
            count_field(item, "trials"),      span_field_ns(item, "span_us"), span_field_ns(item, "default_us")};
    result->network.assembled_after =
        json_get(network, "assembled_after") ? count_field(network, "assembled_after") : SIZE_MAX;
    result->network.other_ns = span_field_ns(network, "other_us");
    result->network.in_place = json_flag(network, "in_place");
}

static void decode_provenance(Provenance *provenance, const cJSON *json) {
    provenance->date = json_string(json, "date", "");
    provenance->tunefork = json_string(json, "tunefork", "");
    provenance->driver = json_string(json, "driver", "");
    provenance->nvrtc = json_string(json, "nvrtc", "");
    provenance->weights = json_string(json, "weights", "");
    provenance->space = json_string(json, "space", "");
    provenance->space_path = json_string(json, "space_path", "");
    provenance->libraries = object_field(json, "libraries");
    provenance->script = json_digest_field(json, "script");
    provenance->problem_key = json_digest_field(json, "problem_key");
    provenance->reference_plan_key = json_digest_field(json_get(json, "reference"), "plan_key");
    provenance->reference_binary_key = json_digest_field(json_get(json, "reference"), "binary_key");
    provenance->context = json_digest_field(json, "context");
    provenance->lineup = json_digest_field(json, "lineup");
    provenance->of_shard = json_get(json, "shard") != NULL;
    provenance->generation = (int64_t)count_field(json, "generation");
}

static void add_warning(Result *result, const char *warning) {
    if (warning)
        result->warnings[result->warning_count++] = warning;
}

static void add_stored_warnings(Result *result, const cJSON *validation) {
    enum { OF_CONDITIONS = 2 };
    const cJSON *stage = NULL, *warning = NULL;
    size_t room = OF_CONDITIONS + json_count(json_get(validation, "warnings"));
    result->stage_warnings = object_field(validation, "stage_warnings");
    cJSON_ArrayForEach(stage, result->stage_warnings) {
        room += json_count(stage);
    }
    result->warnings = arena_new(&result->arena, room, sizeof *result->warnings);
    for (warning = first_of(validation, "warnings"); warning; warning = warning->next)
        add_warning(result, cJSON_GetStringValue(warning));
    cJSON_ArrayForEach(stage, result->stage_warnings) {
        cJSON_ArrayForEach(warning, stage) {
            if (cJSON_IsString(warning))
                add_warning(result, arena_format(&result->arena, "stage %s: %s", stage->string, warning->valuestring));
        }
    }
}

static void decode_conditions(Result *result, const cJSON *conditions) {
    const cJSON *lowest = first_of(conditions, "sm_clock_mhz"), *cause = first_of(conditions, "throttling");
    double lowest_mhz = lowest ? lowest->valuedouble : 0,
           highest_mhz = lowest && lowest->next ? lowest->next->valuedouble : 0;
    result->throttled = cause != NULL;
    result->other_processes = (int64_t)count_field(conditions, "other_processes");
    if (result->other_processes)
        add_warning(result, arena_format(&result->arena,
                                         "%lld other process%s had the GPU open; if they used it, time again when it "
                                         "is idle, with --retime",
                                         (long long)result->other_processes, result->other_processes > 1 ? "es" : ""));
    if (cause || lowest_mhz < STEADY_CLOCK * highest_mhz)
        add_warning(result, arena_format(&result->arena,
                                         "the GPU ran at %.0f to %.0f MHz%s%s; finalists took turns, so their order "
                                         "holds, but spans may be longer than on a rested GPU",
                                         lowest_mhz, highest_mhz, cause ? ", throttled by " : "",
                                         cause && cJSON_IsString(cause) ? cause->valuestring : ""));
}

Result *result_new(cJSON *json, bool needs_winner, Error *error) {
    Result *result = memory_new(1, sizeof *result);
    Decoder decoder = {.arena = &result->arena, .error = error};
    const cJSON *validation = json_get(json, "validation");
    result->json = json;
    decode_subject(&decoder, result);
    decode_entries(&decoder, result, needs_winner);
    decode_search(result);
    decode_provenance(&result->provenance, json_get(json, "provenance"));
    result->validated = json_flag(json, "validated");
    result->provisional = json_flag(json, "provisional");
    result->validation = validation;
    result->rules = json_string(validation, "rules", FIRST_RULES);
    result->finals_key = result_finals_key(json);
    add_stored_warnings(result, validation);
    decode_conditions(result, json_get(json, "conditions"));
    if (!decoder.failed)
        return result;
    result_free(result);
    return NULL;
}

Result *result_copy(const Result *result) {
    Error impossible;
    Result *copy = result_new(cJSON_Duplicate(result->json, true), false, &impossible);
    copy->provenance.generation = result->provenance.generation;
    result_set_staleness(copy, result->staleness);
    return copy;
}

static void set_if_present(cJSON *json, const char *key, cJSON *value) {
    if (value)
        json_set(json, key, value);
}

static void encode_circumstances(const ResultParts *parts, cJSON *json) {
    set_if_present(json_set(json, "validation", parts->validation), "stage_warnings", parts->stage_warnings);
    json_merge(json_set(json, "conditions", cJSON_CreateObject()), parts->conditions);
    cJSON *provenance = json_set(json, "provenance", cJSON_CreateObject());
    json_merge(provenance, parts->run);
    json_set_string(provenance, "date", parts->provenance.date);
    json_set_integer(provenance, "generation", parts->provenance.generation);
    json_set_digest(provenance, "problem_key", parts->provenance.problem_key);
    if (digest_is_set(parts->provenance.reference_plan_key)) {
        cJSON *reference = json_set(provenance, "reference", cJSON_CreateObject());
        json_set_digest(reference, "plan_key", parts->provenance.reference_plan_key);
        json_set_digest(reference, "binary_key", parts->provenance.reference_binary_key);
    }
    if (parts->provenance.weights)
        json_set_string(provenance, "weights", parts->provenance.weights);
    json_set_digest(provenance, "context", parts->provenance.context);
    json_set_digest(provenance, "lineup", parts->provenance.lineup);
}

Result *result_compose(const ResultParts *parts, Error *error) {
    cJSON *json = parts->identity;
    json_set_bool(json, "validated", parts->validated);
    if (parts->provisional)
        json_set_bool(json, "provisional", true);
    set_if_present(json, "winner", parts->winner);
    set_if_present(json, "ties", parts->ties);
    set_if_present(json, "families", parts->families);
    set_if_present(json, "default", parts->default_entry);
    set_if_present(json, "general", parts->general);
    set_if_present(json, "baseline", parts->baseline);
    set_if_present(json, "below_floor", parts->below_floor);
    json_merge(json, parts->trials);
    cJSON_Delete(parts->trials);
    set_if_present(json, "network", parts->network);
    if (parts->winner)
        encode_circumstances(parts, json);
    return result_new(json, false, error);
}

void result_encode_subject(const Result *result, cJSON *json) {
    json_set_string(json, "stage", result->stage);
    json_set_string(json, "shape", result->shape);
    json_set_string(json, "precision", precision_names[result->precision]);
    json_set_string(json, "cache", result->cache);
    json_set_string(json, "timer", result->timer);
    objective_mark(result->objective, json);
}

void result_encode_status(const Result *result, cJSON *json) {
    json_set_string(json, "status", result_status_names[result_status(result)]);
    if (result_status(result) != RESULT_VALID)
        json_set_string(json, "reason", result_reason(result));
}

cJSON *result_describe(const Result *result, const char *task, const char *gpu) {
    cJSON *json = cJSON_CreateObject();
    json_set_string(json, "task", task);
    json_set_string(json, "gpu", gpu);
    json_merge(json, result->json);
    result_encode_status(result, json);
    json_set_strings(json, "warnings", result->warnings, result->warning_count);
    return json;
}
