#include "report/search_log.h"

#include <math.h>
#include <stdlib.h>

#include "store/journal.h"

static void value_set_free(ValueSet *set) {
    cJSON_Delete(set->list);
    digest_map_free(&set->positions);
}

static cJSON *copy_fields(const cJSON *record, const char *const *keys, size_t count) {
    cJSON *copy = cJSON_CreateObject();
    for (size_t i = 0; i < count; i++)
        if (json_get(record, keys[i]))
            json_set(copy, keys[i], cJSON_Duplicate(json_get(record, keys[i]), true));
    return copy;
}

static SearchLog *log_for(SearchLogs *logs, const cJSON *record) {
    static const char *const identity[] = {"stage", "shape", "precision", "objective"};
    size_t index = 0;
    if (digest_map_enrol(&logs->log_of, json_digest_field(record, "context"), &index))
        ARRAY_PUSH(logs->logs, logs->count, logs->capacity,
                   (SearchLog){.context = json_digest_field(record, "context"),
                               .identity = copy_fields(record, identity, COUNT_OF(identity)),
                               .causes.list = cJSON_CreateArray(),
                               .last_run = SIZE_MAX});
    return &logs->logs[index];
}

static size_t family_for(SearchLog *log, const cJSON *record, Arena *arena) {
    const cJSON *config = json_get(record, "config");
    Digest key = digest_add((Digest){0}, json_string(record, "family", ""));
    JSON_EACH (value, config)
        key = digest_add(key, value->string);
    size_t index = 0;
    if (!digest_map_enrol(&log->family_of, key, &index))
        return index;
    LoggedFamily family = {arena_string(arena, json_string(record, "family", "")),
                           arena_new(arena, json_count(config), sizeof(LoggedParameter)), 0};
    JSON_EACH (value, config)
        family.parameters[family.parameter_count++] =
            (LoggedParameter){arena_string(arena, value->string), {.list = cJSON_CreateArray()}};
    ARRAY_PUSH(log->families, log->family_count, log->family_capacity, family);
    return index;
}

/* Quicker than printing it, which matters for a million values. */
static Digest value_key(const cJSON *value) {
    const double parts[] = {value->type & 0xFF, value->valuedouble};
    return cJSON_IsString(value) ? digest_add((Digest){0}, value->valuestring) : digest_bytes(parts, sizeof parts);
}

static const uint32_t *place_values(LoggedFamily *family, const cJSON *config, Arena *arena) {
    uint32_t *positions = arena_new(arena, family->parameter_count, sizeof *positions);
    const cJSON *value = config->child;
    for (size_t i = 0; i < family->parameter_count; i++, value = value->next) {
        size_t position = 0;
        if (digest_map_enrol(&family->parameters[i].values.positions, value_key(value), &position))
            json_push(family->parameters[i].values.list, cJSON_Duplicate(value, true));
        positions[i] = (uint32_t)position;
    }
    return positions;
}

static size_t place_cause(SearchLog *log, const cJSON *record, const Trial *trial) {
    static const char *const kept[] = {"outcome", "family", "config", "detail"};
    size_t position = 0;
    if (digest_map_enrol(&log->causes.positions, digest_add(trial_cause(trial), json_string(record, "family", "")),
                         &position))
        json_push(log->causes.list, copy_fields(record, kept, COUNT_OF(kept)));
    return position;
}

/* "elapsed_s" counts from the start of a run, which may have tuned other shapes first. */
static void advance_clock(SearchLog *log, const cJSON *record, size_t run) {
    double elapsed_s = json_number(record, "elapsed_s", 0);
    if (log->last_run != run)
        log->last_elapsed_s = elapsed_s - json_number(record, "compile_s", 0) - json_number(record, "measure_s", 0);
    log->searched_s += fmax(0, elapsed_s - log->last_elapsed_s);
    log->last_elapsed_s = fmax(log->last_elapsed_s, elapsed_s);
    log->last_run = run;
}

static void add_trial(SearchLogs *logs, const cJSON *record, const Trial *trial) {
    SearchLog *log = log_for(logs, record);
    size_t family = family_for(log, record, &logs->arena), index = 0;
    LoggedTrial entry = {
        .family = family,
        .values = place_values(&log->families[family], json_get(record, "config"), &logs->arena),
        .variant = result_variant_key(record),
        .plan_key = json_digest_field(record, "plan_key"),
        .binary_key = json_digest_field(record, "binary_key"),
        .edition = digest_add(digest_join(json_digest_field(record, "script"), json_digest_field(record, "sources")),
                              log->families[family].name),
        .outcome = trial->outcome,
        .below_floor = json_flag(record, "below_floor"),
        .cause = trial->outcome == OUTCOME_TIMED ? 0 : place_cause(log, record, trial),
        .span_ns = trial->timing.span_ns,
        .cost = objective_cost(objective_of(log->identity), trial),
        .resources = trial->resources,
    };
    Digest key = digest_join(entry.variant, entry.plan_key);
    if (!digest_map_enrol(&log->trial_of, key, &index)) {
        entry.searched_s = log->trials[index].searched_s;
        log->trials[index] = entry;
    } else {
        advance_clock(log, record, logs->run_count);
        entry.searched_s = log->searched_s;
        ARRAY_PUSH(log->trials, log->trial_count, log->trial_capacity, entry);
    }
    if (digest_is_set(entry.binary_key) && (trial->outcome != OUTCOME_TIMED || log->failure_of.count))
        digest_map_put(&log->failure_of, entry.binary_key, index);
}

static bool visit(void *context, const cJSON *record, int64_t offset, Error *error) {
    (void)offset;
    SearchLogs *logs = context;
    const char *kind = json_string(record, "record", "");
    logs->run_count += text_equal(kind, "run");
    if (!text_equal(kind, "trial") || !cJSON_IsObject(json_get(record, "config")))
        return true;
    SCOPED(arena_free) Arena arena = {0};
    Decoder decoder = {.arena = &arena, .error = error};
    Trial trial;
    trial_decode(&decoder, record, &trial);
    if (!decoder.failed && (trial.outcome != OUTCOME_TIMED || isfinite(objective_cost(objective_of(record), &trial))))
        add_trial(logs, record, &trial);
    return true;
}

/* Configurations with one binary share its fate. */
static void spread_failures(SearchLog *log) {
    for (size_t i = 0, last = 0; i < log->trial_count; i++) {
        LoggedTrial *trial = &log->trials[i];
        if (trial->outcome == OUTCOME_TIMED && digest_map_get(&log->failure_of, trial->binary_key, &last)) {
            trial->cause = log->trials[last].cause;
            trial->outcome = log->trials[last].outcome;
        }
    }
}

bool search_logs_read(SearchLogs *logs, const char *journal_path, Error *error) {
    *logs = (SearchLogs){0};
    bool read = !journal_path || journal_read(journal_path, visit, logs, error);
    for (size_t i = 0; i < logs->count; i++)
        spread_failures(&logs->logs[i]);
    return read;
}

/* A result's variants were planned from the kernels of its day. An edition in which they had other plans is of
 * another day. Of what remains, the latest trial of each configuration stands. */
static void drop_other_editions(SearchLog *log, const Result *result) {
    SCOPED(digest_map_free) DigestMap anchored = {0}, plans = {0}, is_current = {0}, latest = {0};
    for (size_t i = 0; result && i < result->entry_count; i++) {
        digest_map_put(&anchored, result_variant_key(result->entries[i].json), 0);
        digest_map_put(&plans, result->entries[i].plan_key, 0);
    }
    for (size_t i = 0; i < log->trial_count; i++) {
        const LoggedTrial *trial = &log->trials[i];
        bool matches = digest_map_get(&plans, trial->plan_key, NULL);
        if (digest_map_get(&anchored, trial->variant, NULL) &&
            (matches || !digest_map_get(&is_current, trial->edition, NULL)))
            digest_map_put(&is_current, trial->edition, matches);
    }
    for (size_t i = 0, current = 0; i < log->trial_count; i++)
        if (!digest_map_get(&is_current, log->trials[i].edition, &current) || current)
            digest_map_put(&latest, log->trials[i].variant, i);
    size_t kept = 0;
    for (size_t i = 0, index = 0; i < log->trial_count; i++)
        if (digest_map_get(&latest, log->trials[i].variant, &index) && index == i)
            log->trials[kept++] = log->trials[i];
    log->trial_count = kept;
}

SearchLog *search_logs_find(SearchLogs *logs, Digest context, const Result *result) {
    size_t index = 0;
    if (!digest_map_get(&logs->log_of, context, &index))
        return NULL;
    drop_other_editions(&logs->logs[index], result);
    return &logs->logs[index];
}

static void search_log_free(SearchLog *log) {
    for (size_t i = 0; i < log->family_count; i++)
        for (size_t j = 0; j < log->families[i].parameter_count; j++)
            value_set_free(&log->families[i].parameters[j].values);
    value_set_free(&log->causes);
    cJSON_Delete(log->identity);
    free(log->families);
    free(log->trials);
    digest_map_free(&log->family_of);
    digest_map_free(&log->trial_of);
    digest_map_free(&log->failure_of);
}

void search_logs_free(SearchLogs *logs) {
    for (size_t i = 0; i < logs->count; i++)
        search_log_free(&logs->logs[i]);
    free(logs->logs);
    digest_map_free(&logs->log_of);
    arena_free(&logs->arena);
}
