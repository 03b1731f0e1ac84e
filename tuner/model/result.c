/* A result's status and order. */
#include "model/result.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *const result_status_names[RESULT_STATUS_COUNT] = {"valid", "disturbed", "unvalidated", "stale", "failed"};

void result_free(Result *result) {
    if (!result)
        return;
    cJSON_Delete(result->json);
    arena_free(&result->arena);
    free(result);
}

const char *result_staleness(const Result *result) {
    return text_equal(result->rules, MEASUREMENT_RULES)
               ? result->staleness
               : "it was validated under older rules, and running tune again validates it";
}

/* Its winner, unless a piece has failed. */
static const ResultEntry *weakest_entry(const Result *result) {
    for (size_t i = 0; i < result->piece_count; i++)
        if (!result_entry_stands(result->pieces[i].result->winner))
            return result->pieces[i].result->winner;
    return result->winner;
}

ResultStatus result_status(const Result *result) {
    if (!result->winner || !result_entry_stands(weakest_entry(result)))
        return RESULT_FAILED;
    if (result_staleness(result))
        return RESULT_STALE;
    return !result->validated                   ? RESULT_UNVALIDATED
           : result->conditions.other_processes ? RESULT_DISTURBED
                                                : RESULT_VALID;
}

bool result_is_withdrawn(const Result *result) {
    return result->staleness || result_status(result) == RESULT_FAILED;
}

const char *result_reason(const Result *result) {
    switch (result_status(result)) {
    case RESULT_FAILED:
        return result->winner ? weakest_entry(result)->trial.detail : "nothing was valid";
    case RESULT_STALE:
        return result_staleness(result);
    case RESULT_UNVALIDATED:
        return "the script had no reference";
    case RESULT_DISTURBED:
        return "other processes had the GPU open";
    default:
        return "";
    }
}

void result_set_staleness(Result *result, const char *why) {
    result->staleness = why ? arena_string(&result->arena, why) : NULL;
}

void result_encode_outcome(cJSON *entry, Outcome outcome, const char *detail) {
    json_set_string(entry, "outcome", outcome_names[outcome]);
    if (outcome != OUTCOME_TIMED)
        json_set_string(entry, "detail", detail);
}

void result_fail_entry(Result *result, const ResultEntry *entry, Outcome outcome, const char *detail) {
    ResultEntry *own = &result->entries[entry - result->entries];
    own->trial.outcome = outcome;
    own->trial.detail = arena_string(&result->arena, detail);
    result_encode_outcome((cJSON *)own->json, outcome, own->trial.detail);
}

bool result_pool_findings(Result *result, const Result *copy) {
    bool any_failed = false;
    if (!result->staleness)
        result_set_staleness(result, copy->staleness);
    for (size_t i = 0; result->entry_count == copy->entry_count && i < result->entry_count; i++) {
        const Trial *trial = &copy->entries[i].trial;
        if (result_entry_stands(&result->entries[i]) && trial->outcome != OUTCOME_TIMED) {
            result_fail_entry(result, &result->entries[i], trial->outcome, trial->detail);
            any_failed = true;
        }
    }
    return any_failed;
}

static int compare_sizes(const cJSON *left, const cJSON *right) {
    for (left = left->child, right = right->child; left && right; left = left->next, right = right->next) {
        int order = strcmp(left->string, right->string);
        if (order || left->valuedouble != right->valuedouble)
            return order ? order : left->valuedouble < right->valuedouble ? -1 : 1;
    }
    return (left != NULL) - (right != NULL);
}

int result_compare(const Result *left, const Result *right) {
    int order = strcmp(left->stage, right->stage);
    order = order ? order : (int)left->objective - (int)right->objective;
    order = order ? order : strcmp(left->cache, right->cache);
    order = order ? order : strcmp(left->timer, right->timer);
    order = order ? order : compare_sizes(left->sizes, right->sizes);
    return order ? order : (int)left->precision - (int)right->precision;
}

Label result_mode_label(const Result *result) {
    const char *const modes[][2] = {{result->piece_count ? "main" : result->stage, "main"},
                                    {result->cache, "cold"},
                                    {result->timer, "cupti"},
                                    {objective_names[result->objective], "time"}};
    Label label = {""};
    for (size_t i = 0; i < COUNT_OF(modes); i++) {
        size_t used = strlen(label.text);
        if (!text_equal(modes[i][0], modes[i][1]))
            snprintf(label.text + used, sizeof label.text - used, " (%s)", modes[i][0]);
    }
    return label;
}

Label result_entry_caveat(const ResultEntry *entry) {
    Label label = {""};
    if (entry->prepared_bytes)
        snprintf(label.text, sizeof label.text, " (%.12s of weights prepared once, untimed)",
                 label_bytes((double)entry->prepared_bytes).text);
    return label;
}
