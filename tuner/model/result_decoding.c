/* Reads the JSON of result.h. */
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

/* NULL unless it is one. */
static const cJSON *list_field(const cJSON *json, const char *key) {
    const cJSON *list = json_get(json, key);
    return cJSON_IsArray(list) ? list : NULL;
}

static const cJSON *object_field(const cJSON *json, const char *key) {
    const cJSON *object = json_get(json, key);
    return cJSON_IsObject(object) ? object : NULL;
}

ResultEntry result_entry(const cJSON *json) {
    int outcome = text_find(json_string(json, "outcome", "timed"), outcome_names, OUTCOME_COUNT);
    return (ResultEntry){
        .json = json,
        .family = json_string(json, "family", ""),
        .label = json_string(json, "label", ""),
        .config = object_field(json, "config"),
        .stages = json_get(json, "stages"),
        .counters = object_field(json, "counters"),
        .libraries = json_get(json, "libraries"),
        .plan_key = json_digest_field(json, "plan_key"),
        .binary_key = json_digest_field(json, "binary_key"),
        .trace_key = json_digest_field(json, "trace_key"),
        .fewer_sms_key = json_digest_field(json, "fewer_sms_key"),
        .floor_ns = span_field_ns(json, "floor_us"),
        .prepared_bytes = (int64_t)count_field(json, "prepared_bytes"),
        .unlisted_values = json_flag(json, "unlisted_values"),
        .vetted = json_flag(json, "vetted"),
        .trial = {.outcome = outcome < 0 ? OUTCOME_FAULT : (Outcome)outcome,
                  .detail = json_string(json, "detail", ""),
                  .warnings = "",
                  .timing = {json_number(json, "span_ns", span_field_ns(json, "span_us")),
                             span_field_ns(json, "low_us"), span_field_ns(json, "high_us"),
                             span_field_ns(json, "spread_us"), count_field(json, "samples")},
                  .energy = energy_decode(&(Decoder){.error = &(Error){0}}, json),
                  .error = json_number(json, "error", -1),
                  .resources = {(int64_t)count_field(json, "registers"), (int64_t)count_field(json, "spill_bytes"),
                                (int64_t)count_field(json, "shared_bytes"), json_number(json, "occupancy", 0)}},
    };
}

const cJSON *result_choice(const cJSON *stages, const char *problem) {
    JSON_EACH (choice, stages)
        JSON_EACH (name, json_get(choice, "problems"))
            if (cJSON_IsString(name) && text_equal(name->valuestring, problem))
                return choice;
    return NULL;
}

Digest result_variant_key(const cJSON *json) {
    Digest key = digest_add((Digest){0}, json_string(json, "family", ""));
    const cJSON *config = object_field(json, "config");
    JSON_EACH (value, config) {
        /* Quicker than printing it, which matters for a million trials. */
        const double number[] = {value->type & 0xFF, value->valuedouble};
        key = digest_add(key, value->string);
        key = cJSON_IsString(value) ? digest_add(key, value->valuestring)
                                    : digest_join(key, digest_bytes(number, sizeof number));
    }
    return key;
}

Digest result_sizes_key(const char *sizes) {
    SCOPED(json_free) cJSON *json = cJSON_Parse(sizes);
    return json_digest(json);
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

static const cJSON *decode_dimensions(Decoder *decoder, const cJSON *json) {
    const cJSON *sizes = object_field(json, "sizes");
    if (!sizes)
        decode_fail(decoder, "sizes", "an object");
    JSON_EACH (size, sizes)
        decode_size(decoder, size, NULL);
    return sizes;
}

static void decode_subject(Decoder *decoder, Result *result) {
    const cJSON *json = result->json;
    result->stage = decode_string(decoder, json, "stage");
    result->shape = decode_string(decoder, json, "shape");
    result->cache = decode_string(decoder, json, "cache");
    result->timer = decode_string(decoder, json, "timer");
    result->precision = (Precision)decode_choice(decoder, json, "precision", precision_names, PRECISION_COUNT);
    if (json_get(json, "objective"))
        result->objective = (Objective)decode_choice(decoder, json, "objective", objective_names, OBJECTIVE_COUNT);
    result->sizes = decode_dimensions(decoder, json);
    result->shape_key = result->sizes_key = json_digest(result->sizes);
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
    JSON_EACH (entry, list_field(json, key))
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
    JSON_EACH (entry, list_field(json, "families"))
        check_entry(decoder, entry, result->objective);
    JSON_EACH (entry, list_field(json_get(json, "range"), "pieces"))
        check_entry(decoder, entry, result->objective);
    size_t room = SINGLE_ENTRIES + json_count(json_get(json, "families")) + json_count(json_get(json, "ties")) +
                  json_count(json_get(json, "below_floor")) + json_count(json_get(json_get(json, "range"), "pieces"));
    ResultEntry *next = result->entries = arena_new(&result->arena, room, sizeof *next);
    result->winner = take_entry(json, "winner", &next);
    result->families = take_entries(json, "families", &next, &result->family_count);
    result->ties = take_entries(json, "ties", &next, &result->tie_count);
    result->default_entry = take_entry(json, "default", &next);
    result->general = take_entry(json, "general", &next);
    take_entries(json_get(json, "range"), "pieces", &next, &result->piece_count);
    result->entry_count = (size_t)(next - result->entries);
    result->baseline = take_entry(json, "baseline", &next);
    result->below_floor = take_entries(json, "below_floor", &next, &result->below_floor_count);
}

const ResultFailure *result_failures(const cJSON *list, Arena *arena, size_t *count) {
    ResultFailure *failures = arena_new(arena, json_count(list), sizeof *failures);
    *count = 0;
    JSON_EACH (item, list)
        failures[(*count)++] = (ResultFailure){count_field(item, "count"),      json_string(item, "outcome", ""),
                                               json_string(item, "stage", ""),  json_string(item, "family", ""),
                                               json_string(item, "detail", ""), object_field(item, "config")};
    return failures;
}

static void decode_search(Result *result) {
    const cJSON *json = result->json, *network = json_get(json, "network");
    result->search.trial_count = count_field(json, "trials");
    for (size_t i = 0; i < OUTCOME_COUNT; i++)
        result->search.outcome_counts[i] = count_field(json_get(json, "outcomes"), outcome_names[i]);
    result->search.failures =
        result_failures(json_get(json, "failures"), &result->arena, &result->search.failure_count);
    result->network.problems =
        arena_new(&result->arena, json_count(json_get(network, "problems")), sizeof(ResultProblem));
    JSON_EACH (item, list_field(network, "problems"))
        result->network.problems[result->network.problem_count++] = (ResultProblem){
            json_string(item, "problem", ""), json_string(item, "label", ""), count_field(item, "calls"),
            count_field(item, "trials"),      span_field_ns(item, "span_us"), span_field_ns(item, "default_us"),
            span_field_ns(item, "floor_us")};
    result->network.assembled_after =
        json_get(network, "assembled_after") ? count_field(network, "assembled_after") : SIZE_MAX;
    result->network.other_ns = span_field_ns(network, "other_us");
    result->network.in_place = json_flag(network, "in_place");
}

static void decode_problem_keys(Provenance *provenance, const cJSON *json) {
    provenance->problem_key = json_digest_field(json, "problem_key");
    provenance->reference_plan_key = json_digest_field(json_get(json, "reference"), "plan_key");
    provenance->reference_binary_key = json_digest_field(json_get(json, "reference"), "binary_key");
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
    decode_problem_keys(provenance, json);
    provenance->context = json_digest_field(json, "context");
    provenance->lineup = json_digest_field(json, "lineup");
    provenance->of_shard = json_get(json, "shard") != NULL;
    provenance->generation = (int64_t)count_field(json, "generation");
}

static void add_warning(Result *result, const char *warning) {
    if (warning)
        result->warnings[result->warning_count++] = warning;
}

static void gather_warnings(Result *result, const cJSON *validation) {
    size_t room = COUNT_OF(result->conditions.warnings) + json_count(json_get(validation, "warnings"));
    result->stage_warnings = object_field(validation, "stage_warnings");
    JSON_EACH (stage, result->stage_warnings)
        room += json_count(stage);
    result->warnings = arena_new(&result->arena, room, sizeof *result->warnings);
    JSON_EACH (warning, list_field(validation, "warnings"))
        add_warning(result, cJSON_GetStringValue(warning));
    JSON_EACH (stage, result->stage_warnings)
        JSON_EACH (warning, stage)
            if (cJSON_IsString(warning))
                add_warning(result, arena_format(&result->arena, "stage %s: %s", stage->string, warning->valuestring));
    for (size_t i = 0; i < COUNT_OF(result->conditions.warnings); i++)
        add_warning(result, result->conditions.warnings[i]);
}

Conditions result_conditions(const cJSON *json, Arena *arena) {
    const cJSON *lowest = json_first(list_field(json, "sm_clock_mhz")),
                *cause = json_first(list_field(json, "throttling"));
    double lowest_mhz = lowest ? lowest->valuedouble : 0,
           highest_mhz = lowest && lowest->next ? lowest->next->valuedouble : 0;
    int64_t others = (int64_t)count_field(json, "other_processes");
    Conditions conditions = {.throttled = cause != NULL, .other_processes = others};
    if (others)
        conditions.warnings[0] = arena_format(
            arena, "%lld other process%s had the GPU open; if they used it, time again when it is idle, with --retime",
            (long long)others, others > 1 ? "es" : "");
    if (cause || lowest_mhz < STEADY_CLOCK * highest_mhz)
        conditions.warnings[1] =
            arena_format(arena,
                         "the GPU ran at %.0f to %.0f MHz%s%s; finalists took turns, so their order "
                         "holds, but spans may be longer than on a rested GPU",
                         lowest_mhz, highest_mhz, cause ? ", throttled by " : "",
                         cause && cJSON_IsString(cause) ? cause->valuestring : "");
    return conditions;
}

/* Last, since each piece's result is a copy of the rest. */
static void decode_range(Decoder *decoder, Result *result) {
    const cJSON *json = json_get(result->json, "range");
    if (!json)
        return;
    Range range = {decode_string(decoder, json, "dimension"), decode_size(decoder, json, "low"),
                   decode_size(decoder, json, "high")};
    if (!result->piece_count)
        decode_fail(decoder, "pieces", "a list that is not empty");
    ResultPiece *pieces = arena_new(&result->arena, result->piece_count, sizeof *pieces);
    for (size_t i = 0; i < result->piece_count; i++) {
        const ResultEntry *entry = &result->entries[result->entry_count - result->piece_count + i];
        Result *own = arena_new(&result->arena, 1, sizeof *own);
        *own = *result;
        own->arena = (Arena){0};
        own->shape = decode_string(decoder, entry->json, "shape");
        own->sizes = decode_dimensions(decoder, entry->json);
        own->winner = own->families = entry;
        own->family_count = 1;
        own->piece_count = 0;
        decode_problem_keys(&own->provenance, entry->json);
        pieces[i] = (ResultPiece){
            {range.dimension, decode_size(decoder, entry->json, "from"), decode_size(decoder, entry->json, "to")}, own};
    }
    result->range = range;
    result->pieces = pieces;
    result->shape_key = digest_add(result->sizes_key, result->stage);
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
    result->unsanitized = json_flag(validation, "sanitized") ? NULL : json_string(validation, "unsanitized", "");
    result->rules = json_string(validation, "rules", FIRST_RULES);
    result->finals_key = result_finals_key(json);
    result->conditions = result_conditions(json_get(json, "conditions"), &result->arena);
    gather_warnings(result, validation);
    decode_range(&decoder, result);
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
