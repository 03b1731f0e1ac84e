/* What is asked of a run of spaces/densenet_norms.lua, on a GPU or on the emulator. */
#ifndef TUNEFORK_TESTS_GPU_DENSENET_NORMS_H
#define TUNEFORK_TESTS_GPU_DENSENET_NORMS_H

#include "gpu/shipped.h"

/* All variants share their ReLUs, so one that hid a NaN would have the default's excuse. */
static inline void expect_nothing_waived(Tuned *tuned, const cJSON *result) {
    const cJSON *sets = json_get(json_get(result, "validation"), "stress_sets"), *set = NULL;
    bool has_nan = false;
    cJSON_ArrayForEach(set, sets) {
        has_nan |= field_is(set, "name", "NaN") && json_number(set, "magnitude", 0) > 0;
        expect(tuned, !json_flag(set, "waived"), "%s, %s fails the set '%s'", json_string(result, "shape", ""),
               json_string(result, "precision", ""), json_string(set, "name", ""));
    }
    expect(tuned, has_nan, "no NaN was tried: %s", shown(sets));
}

static inline void check_norms(Tuned tuned, size_t search_count) {
    expect(&tuned, json_count(tuned.results) == search_count, "%zu results, not %zu", json_count(tuned.results),
           search_count);
    for (const cJSON *result = tuned.results->child; result; result = result->next) {
        expect_sound_trials(&tuned, result);
        expect_nothing_waived(&tuned, result);
    }
    conclude(&tuned);
}

#endif
