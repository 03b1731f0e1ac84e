#include "report/changes.h"

typedef struct {
    const Result *before, *after;
    cJSON *phrases;
    Arena arena;
} Changes;

static void note(Changes *changes, bool changed, const char *phrase) {
    if (changed)
        json_push(changes->phrases, cJSON_CreateString(phrase));
}

/* Nothing is said where either is unknown. */
static void note_text(Changes *changes, const char *title, const char *old, const char *new) {
    if (*old && *new && !text_equal(old, new))
        note(changes, true, arena_format(&changes->arena, "%s %s -> %s", title, old, new));
}

static const char *text_of(Changes *changes, const cJSON *value) {
    return !value ? "" : cJSON_IsString(value) ? value->valuestring : json_text(&changes->arena, value);
}

static void note_fields(Changes *changes, const char *prefix, const cJSON *old, const cJSON *new) {
    JSON_EACH (field, new)
        if (!cJSON_Compare(json_get(old, field->string), field, true))
            note_text(changes, arena_format(&changes->arena, "%s%s", prefix, field->string),
                      text_of(changes, json_get(old, field->string)), text_of(changes, field));
}

static bool same_stages(const ResultEntry *left, const ResultEntry *right) {
    return left->stages == right->stages || cJSON_Compare(left->stages, right->stages, true);
}

bool changes_same_variant(const ResultEntry *left, const ResultEntry *right) {
    return text_equal(left->family, right->family) && cJSON_Compare(left->config, right->config, true) &&
           same_stages(left, right);
}

/* A plan's key covers its sources, so one configuration with two keys shows that they, or its launch, changed. */
static bool kernels_changed(const Result *before, const Result *after) {
    bool changed = false;
    for (const ResultEntry *old = before->entries; old < before->entries + before->entry_count; old++)
        for (const ResultEntry *new = after->entries; new < after->entries + after->entry_count; new ++)
            changed |= !digest_equal(old->plan_key, new->plan_key) &&
                       !(digest_is_set(old->binary_key) && digest_equal(old->binary_key, new->binary_key)) &&
                       changes_same_variant(old, new);
    return changed;
}

static void note_provenance(Changes *changes) {
    const Provenance *old = &changes->before->provenance, *new = &changes->after->provenance;
    note_text(changes, "driver", old->driver, new->driver);
    note_text(changes, "toolkit (NVRTC)", old->nvrtc, new->nvrtc);
    note_fields(changes, "", old->libraries, new->libraries);
    note_text(changes, "tunefork", old->tunefork, new->tunefork);
    note(changes, !text_equal(changes->before->rules, changes->after->rules), "the rules of validation");
    note(changes, !digest_equal(old->script, new->script), "script");
    note(changes, kernels_changed(changes->before, changes->after), "kernel source or launch");
    note(changes,
         !digest_equal(old->problem_key, new->problem_key) ||
             (!digest_equal(old->reference_plan_key, new->reference_plan_key) &&
              !digest_equal(old->reference_binary_key, new->reference_binary_key)),
         "tensors, reference or input sets");
    note(changes, !text_equal(old->weights, new->weights), "weights");
}

static void note_winner(Changes *changes) {
    const ResultEntry *old = changes->before->winner, *new = changes->after->winner;
    note_text(changes, "winner's family", old->family, new->family);
    if (!text_equal(old->family, new->family))
        return;
    note_fields(changes, "winner's ", old->config, new->config);
    note(changes, !same_stages(old, new), "the variants of the winner's stages");
}

cJSON *changes_list(const Result *before, const Result *after, bool baseline_moved) {
    Changes changes = {before, after, cJSON_CreateArray(), {0}};
    Objective objective = after->objective;
    note_provenance(&changes);
    note_winner(&changes);
    if (baseline_moved)
        note_text(&changes, "baseline",
                  objective_label(objective, objective_cost(objective, &before->baseline->trial)).text,
                  objective_label(objective, objective_cost(objective, &after->baseline->trial)).text);
    note(&changes, before->conditions.throttled && !after->conditions.throttled,
         "the GPU was throttled in the old run");
    note(&changes, after->conditions.throttled && !before->conditions.throttled,
         "the GPU was throttled in the new run");
    note(&changes, after->conditions.other_processes > before->conditions.other_processes,
         "other processes had the GPU open");
    note(&changes, before->provisional, "the old run did not finish");
    note(&changes, after->provisional, "the new run did not finish");
    arena_free(&changes.arena);
    return changes.phrases;
}
