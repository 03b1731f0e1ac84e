#include "report/study.h"

#include <math.h>
#include <stdlib.h>

#include "store/journal.h"

/* Leaves `*is_new` set when the caller must add the value to the list. */
static size_t glossary_place(Glossary *glossary, Digest key, bool *is_new) {
    size_t position = glossary->positions.count;
    *is_new = !digest_map_get(&glossary->positions, key, &position);
    if (*is_new)
        digest_map_put(&glossary->positions, key, position);
    return position;
}

static void glossary_free(Glossary *glossary) {
    cJSON_Delete(glossary->list);
    digest_map_free(&glossary->positions);
}

static cJSON *copy_fields(const cJSON *record, const char *const *keys, size_t count) {
    cJSON *copy = cJSON_CreateObject();
    for (size_t i = 0; i < count; i++)
        if (json_get(record, keys[i]))
            json_set(copy, keys[i], cJSON_Duplicate(json_get(record, keys[i]), true));
    return copy;
}

static Study *study_for(Studies *studies, const cJSON *record) {
    static const char *const identity[] = {"stage", "shape", "precision", "objective"};
    size_t index = studies->count;
    if (!digest_map_get(&studies->study_of, json_digest_field(record, "context"), &index)) {
        digest_map_put(&studies->study_of, json_digest_field(record, "context"), index);
        ARRAY_PUSH(studies->studies, studies->count, studies->capacity,
                   (Study){.context = json_digest_field(record, "context"),
                           .identity = copy_fields(record, identity, COUNT_OF(identity)),
                           .causes.list = cJSON_CreateArray(),
                           .last_run = SIZE_MAX});
    }
    return &studies->studies[index];
}

static size_t family_for(Study *study, const cJSON *record, Arena *arena) {
    const cJSON *config = json_get(record, "config");
    Digest key = digest_add((Digest){0}, json_string(record, "family", ""));
    for (const cJSON *value = config->child; value; value = value->next)
        key = digest_add(key, value->string);
    size_t index = study->family_count;
    if (digest_map_get(&study->family_of, key, &index))
        return index;
    StudyFamily family = {arena_string(arena, json_string(record, "family", "")),
                          arena_new(arena, json_count(config), sizeof(StudyParameter)), 0};
    for (const cJSON *value = config->child; value; value = value->next)
        family.parameters[family.parameter_count++] =
            (StudyParameter){arena_string(arena, value->string), {.list = cJSON_CreateArray()}};
    ARRAY_PUSH(study->families, study->family_count, study->family_capacity, family);
    digest_map_put(&study->family_of, key, index);
    return index;
}

/* Quicker than printing it, which matters for a million values. */
static Digest value_key(const cJSON *value) {
    const double parts[] = {value->type & 0xFF, value->valuedouble};
    return cJSON_IsString(value) ? digest_add((Digest){0}, value->valuestring) : digest_bytes(parts, sizeof parts);
}

static const uint32_t *place_values(StudyFamily *family, const cJSON *config, Arena *arena) {
    uint32_t *positions = arena_new(arena, family->parameter_count, sizeof *positions);
    const cJSON *value = config->child;
    for (size_t i = 0; i < family->parameter_count; i++, value = value->next) {
        bool is_new = false;
        positions[i] = (uint32_t)glossary_place(&family->parameters[i].values, value_key(value), &is_new);
        if (is_new)
            json_push(family->parameters[i].values.list, cJSON_Duplicate(value, true));
    }
    return positions;
}

static size_t place_cause(Study *study, const cJSON *record, const Trial *trial) {
    static const char *const kept[] = {"outcome", "family", "config", "detail"};
    bool is_new = false;
    size_t position =
        glossary_place(&study->causes, digest_add(trial_cause(trial), json_string(record, "family", "")), &is_new);
    if (is_new)
        json_push(study->causes.list, copy_fields(record, kept, COUNT_OF(kept)));
    return position;
}

/* "elapsed_s" counts from the start of a run, which may have tuned other shapes first. */
static void advance_clock(Study *study, const cJSON *record, size_t run) {
    double elapsed_s = json_number(record, "elapsed_s", 0);
    if (study->last_run != run)
        study->last_elapsed_s = elapsed_s - json_number(record, "compile_s", 0) - json_number(record, "measure_s", 0);
    study->searched_s += fmax(0, elapsed_s - study->last_elapsed_s);
    study->last_elapsed_s = fmax(study->last_elapsed_s, elapsed_s);
    study->last_run = run;
}

static void add_trial(Studies *studies, const cJSON *record, const Trial *trial) {
    Study *study = study_for(studies, record);
    size_t family = family_for(study, record, &studies->arena), index = study->trial_count;
    StudyTrial entry = {
        .family = family,
        .values = place_values(&study->families[family], json_get(record, "config"), &studies->arena),
        .variant = result_variant_key(record),
        .plan_key = json_digest_field(record, "plan_key"),
        .binary_key = json_digest_field(record, "binary_key"),
        .edition = digest_add(digest_join(json_digest_field(record, "script"), json_digest_field(record, "sources")),
                              study->families[family].name),
        .outcome = trial->outcome,
        .below_floor = json_flag(record, "below_floor"),
        .cause = trial->outcome == OUTCOME_TIMED ? 0 : place_cause(study, record, trial),
        .span_ns = trial->timing.span_ns,
        .cost = objective_cost(objective_of(study->identity), trial),
        .resources = trial->resources,
    };
    Digest key = digest_join(entry.variant, entry.plan_key);
    if (digest_map_get(&study->trial_of, key, &index)) {
        entry.searched_s = study->trials[index].searched_s;
        study->trials[index] = entry;
    } else {
        advance_clock(study, record, studies->run_count);
        entry.searched_s = study->searched_s;
        ARRAY_PUSH(study->trials, study->trial_count, study->trial_capacity, entry);
        digest_map_put(&study->trial_of, key, index);
    }
    if (digest_is_set(entry.binary_key) && (trial->outcome != OUTCOME_TIMED || study->failure_of.count))
        digest_map_put(&study->failure_of, entry.binary_key, index);
}

static bool visit(void *context, const cJSON *record, int64_t offset, Error *error) {
    (void)offset;
    Studies *studies = context;
    const char *kind = json_string(record, "record", "");
    studies->run_count += text_equal(kind, "run");
    if (!text_equal(kind, "trial") || !cJSON_IsObject(json_get(record, "config")))
        return true;
    Arena arena = {0};
    Decoder decoder = {.arena = &arena, .error = error};
    Trial trial;
    trial_decode(&decoder, record, &trial);
    if (!decoder.failed && (trial.outcome != OUTCOME_TIMED || isfinite(objective_cost(objective_of(record), &trial))))
        add_trial(studies, record, &trial);
    arena_free(&arena);
    return true;
}

/* Configurations with one binary share its fate. */
static void spread_failures(Study *study) {
    for (size_t i = 0, last = 0; i < study->trial_count; i++) {
        StudyTrial *trial = &study->trials[i];
        if (trial->outcome == OUTCOME_TIMED && digest_map_get(&study->failure_of, trial->binary_key, &last)) {
            trial->cause = study->trials[last].cause;
            trial->outcome = study->trials[last].outcome;
        }
    }
}

bool studies_read(Studies *studies, const char *journal_path, Error *error) {
    *studies = (Studies){0};
    bool read = !journal_path || journal_read(journal_path, visit, studies, error);
    for (size_t i = 0; i < studies->count; i++)
        spread_failures(&studies->studies[i]);
    return read;
}

/* A result's variants were planned from the kernels of its day. An edition in which they had other plans is of
 * another day. Of what remains, the latest trial of each configuration stands. */
static void drop_other_editions(Study *study, const Result *result) {
    DigestMap anchored = {0}, plans = {0}, is_current = {0}, latest = {0};
    for (size_t i = 0; result && i < result->entry_count; i++) {
        digest_map_put(&anchored, result_variant_key(result->entries[i].json), 0);
        digest_map_put(&plans, result->entries[i].plan_key, 0);
    }
    for (size_t i = 0; i < study->trial_count; i++) {
        const StudyTrial *trial = &study->trials[i];
        bool matches = digest_map_get(&plans, trial->plan_key, NULL);
        if (digest_map_get(&anchored, trial->variant, NULL) &&
            (matches || !digest_map_get(&is_current, trial->edition, NULL)))
            digest_map_put(&is_current, trial->edition, matches);
    }
    for (size_t i = 0, current = 0; i < study->trial_count; i++)
        if (!digest_map_get(&is_current, study->trials[i].edition, &current) || current)
            digest_map_put(&latest, study->trials[i].variant, i);
    size_t kept = 0;
    for (size_t i = 0, index = 0; i < study->trial_count; i++)
        if (digest_map_get(&latest, study->trials[i].variant, &index) && index == i)
            study->trials[kept++] = study->trials[i];
    study->trial_count = kept;
    DigestMap *const maps[] = {&anchored, &plans, &is_current, &latest};
    for (size_t i = 0; i < COUNT_OF(maps); i++)
        digest_map_free(maps[i]);
}

Study *studies_find(Studies *studies, Digest context, const Result *result) {
    size_t index = 0;
    if (!digest_map_get(&studies->study_of, context, &index))
        return NULL;
    drop_other_editions(&studies->studies[index], result);
    return &studies->studies[index];
}

static void study_free(Study *study) {
    for (size_t i = 0; i < study->family_count; i++)
        for (size_t j = 0; j < study->families[i].parameter_count; j++)
            glossary_free(&study->families[i].parameters[j].values);
    glossary_free(&study->causes);
    cJSON_Delete(study->identity);
    free(study->families);
    free(study->trials);
    digest_map_free(&study->family_of);
    digest_map_free(&study->trial_of);
    digest_map_free(&study->failure_of);
}

void studies_free(Studies *studies) {
    for (size_t i = 0; i < studies->count; i++)
        study_free(&studies->studies[i]);
    free(studies->studies);
    digest_map_free(&studies->study_of);
    arena_free(&studies->arena);
}
