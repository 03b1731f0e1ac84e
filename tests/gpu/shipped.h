/* Tunes a shipped task briefly, and holds it to what every shape is promised. */
#ifndef TUNEFORK_TESTS_GPU_SHIPPED_H
#define TUNEFORK_TESTS_GPU_SHIPPED_H

#include "gpu/suite.h"

static inline bool has_valid_variant(const cJSON *result, const char *family) {
    const cJSON *families = json_get(result, "families"), *entry = NULL;
    cJSON_ArrayForEach(entry, families) {
        if (field_is(entry, "family", family))
            return true;
    }
    return false;
}

/* A family named `control` is wrong on purpose, and is left to the caller. */
static inline void expect_sound_trials(Tuned *tuned, const cJSON *result) {
    const char *shape = json_string(result, "shape", ""), *precision = json_string(result, "precision", "");
    for (const cJSON *trial = tuned->trials->child; trial; trial = trial->next) {
        const char *family = json_string(trial, "family", "");
        if (!field_is(trial, "shape", shape) || !field_is(trial, "precision", precision) ||
            text_equal(family, "control"))
            continue;
        bool present = has_valid_variant(result, family);
        expect(tuned, field_is(trial, "outcome", "timed") || (present && field_is(trial, "outcome", "rejected")),
               "%s, %s: %s %s ended as %s: %s%s", shape, precision, family, shown(json_get(trial, "config")),
               json_string(trial, "outcome", ""), json_string(trial, "detail", ""),
               present ? "" : "; its family has no valid variant");
    }
    expect(tuned, json_get(result, "winner") && json_flag(result, "validated"), "%s, %s has no validated winner", shape,
           precision);
}

/* Families take turns at the start of a search, so a budget of twice their number tries each twice. */
static inline void check_shipped(const char *task, const char *options, size_t search_count) {
    Tuned tuned = suite_finish(suite_start(test_format("%s.lua", task), options), task, 0);
    expect(&tuned, json_count(tuned.results) == search_count, "%zu results, not %zu", json_count(tuned.results),
           search_count);
    for (const cJSON *result = tuned.results->child; result; result = result->next)
        expect_sound_trials(&tuned, result);
    conclude(&tuned);
}

#endif
