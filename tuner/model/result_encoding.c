/* Writes the JSON of result.h. */
#include <math.h>

#include "model/result.h"

static void set_if_present(cJSON *json, const char *key, cJSON *value) {
    if (value)
        json_set(json, key, value);
}

static void set_span(cJSON *json, const char *key, double span_ns, int digits) {
    if (isfinite(span_ns))
        json_set_rounded(json, key, span_ns / 1000, digits);
}

cJSON *result_variant_encode(const ResultEntry *entry) {
    cJSON *json = cJSON_CreateObject();
    json_set_string(json, entry->family ? "family" : "label", entry->family ? entry->family : entry->label);
    set_if_present(json, "config", cJSON_Duplicate(entry->config, true));
    set_if_present(json, "libraries", cJSON_Duplicate(entry->libraries, true));
    set_if_present(json, "stages", cJSON_Duplicate(entry->stages, true));
    if (entry->unlisted_values)
        json_set_bool(json, "unlisted_values", true);
    return json;
}

cJSON *result_entry_encode(const ResultEntry *entry) {
    const Trial *trial = &entry->trial;
    cJSON *json = result_variant_encode(entry);
    set_span(json, "span_us", trial->timing.span_ns, 5);
    set_span(json, "low_us", trial->timing.low_ns, 5);
    set_span(json, "high_us", trial->timing.high_ns, 5);
    set_span(json, "spread_us", trial->timing.spread_ns, 2);
    json_set_integer(json, "samples", (int64_t)trial->timing.samples);
    energy_encode(&trial->energy, json);
    set_if_present(json, "counters", cJSON_Duplicate(entry->counters, true));
    if (trial->error >= 0)
        json_set_rounded(json, "error", trial->error, 2);
    if (entry->prepared_bytes)
        json_set_integer(json, "prepared_bytes", entry->prepared_bytes);
    if (!entry->family)
        return json;
    if (entry->vetted)
        json_set_bool(json, "vetted", true);
    if (digest_is_set(entry->fewer_sms_key))
        json_set_digest(json, "fewer_sms_key", entry->fewer_sms_key);
    set_span(json, "floor_us", entry->floor_ns, 4);
    json_set_number(json, "bytes", entry->work.bytes);
    json_set_number(json, "flops", entry->work.flops);
    json_set_integer(json, "registers", trial->resources.registers);
    json_set_integer(json, "spill_bytes", trial->resources.spill_bytes);
    json_set_integer(json, "shared_bytes", trial->resources.shared_bytes);
    json_set_rounded(json, "occupancy", trial->resources.occupancy, 3);
    json_set_digest(json, "plan_key", entry->plan_key);
    if (digest_is_set(entry->binary_key))
        json_set_digest(json, "binary_key", entry->binary_key);
    return json;
}

static void encode_search(const ResultSearch *search, cJSON *json) {
    json_set_integer(json, "trials", (int64_t)search->trial_count);
    cJSON *outcomes = json_set(json, "outcomes", cJSON_CreateObject());
    for (size_t i = 0; i < OUTCOME_COUNT; i++)
        if (search->outcome_counts[i])
            json_set_integer(outcomes, outcome_names[i], (int64_t)search->outcome_counts[i]);
    cJSON *failures = json_set(json, "failures", cJSON_CreateArray());
    for (size_t i = 0; i < search->failure_count; i++) {
        const ResultFailure *failure = &search->failures[i];
        cJSON *item = json_push(failures, cJSON_CreateObject());
        json_set_string(item, "outcome", failure->outcome);
        json_set_integer(item, "count", (int64_t)failure->count);
        if (*failure->stage)
            json_set_string(item, "stage", failure->stage);
        json_set_string(item, "family", failure->family);
        json_set(item, "config", cJSON_Duplicate(failure->config, true));
        json_set_string(item, "detail", failure->detail);
    }
}

static void encode_network(const ResultNetwork *network, cJSON *json) {
    if (network->assembled_after != SIZE_MAX)
        json_set_integer(json, "assembled_after", (int64_t)network->assembled_after);
    if (!network->problem_count)
        return;
    cJSON *rows = json_set(json, "problems", cJSON_CreateArray());
    json_set_bool(json, "in_place", network->in_place);
    for (size_t i = 0; i < network->problem_count; i++) {
        const ResultProblem *problem = &network->problems[i];
        cJSON *row = json_push(rows, cJSON_CreateObject());
        json_set_string(row, "problem", problem->problem);
        json_set_string(row, "label", problem->label);
        json_set_integer(row, "calls", (int64_t)problem->calls);
        json_set_integer(row, "trials", (int64_t)problem->trials);
        if (problem->span_ns > 0)
            set_span(row, "span_us", problem->span_ns, 4);
        if (problem->default_ns > 0)
            set_span(row, "default_us", problem->default_ns, 4);
        if (problem->floor_ns > 0)
            set_span(row, "floor_us", problem->floor_ns, 4);
    }
    if (network->other_ns > 0)
        set_span(json, "other_us", network->other_ns, 4);
}

void result_encode_problem_keys(const Provenance *provenance, cJSON *json) {
    json_set_digest(json, "problem_key", provenance->problem_key);
    if (digest_is_set(provenance->reference_plan_key)) {
        cJSON *reference = json_set(json, "reference", cJSON_CreateObject());
        json_set_digest(reference, "plan_key", provenance->reference_plan_key);
        json_set_digest(reference, "binary_key", provenance->reference_binary_key);
    }
}

static void encode_circumstances(const ResultParts *parts, cJSON *json) {
    cJSON *validation = json_set(json, "validation", cJSON_CreateObject());
    json_set_string(validation, "rules", MEASUREMENT_RULES);
    json_set_number(validation, "tolerance", parts->tolerance);
    json_merge(validation, parts->validation);
    json_set_integer(validation, "fresh_seed", parts->fresh_seed);
    json_set_bool(validation, "sanitized", !parts->unsanitized);
    if (parts->unsanitized)
        json_set_string(validation, "unsanitized", parts->unsanitized);
    set_if_present(validation, "stage_warnings", parts->stage_warnings);
    json_merge(json_set(json, "conditions", cJSON_CreateObject()), parts->conditions);
    cJSON *provenance = json_set(json, "provenance", cJSON_CreateObject());
    json_merge(provenance, parts->run);
    json_set_string(provenance, "date", parts->provenance.date);
    json_set_integer(provenance, "generation", parts->provenance.generation);
    result_encode_problem_keys(&parts->provenance, provenance);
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
    encode_search(&parts->search, json);
    if (parts->network)
        encode_network(parts->network, json_set(json, "network", cJSON_CreateObject()));
    set_if_present(json, "range", parts->range);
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
