/* The references agree with independent statements of what they should compute. */
#include "gpu/shipped.h"

DEFINE_TEST(library_calls_agree_with_a_naive_evaluation) {
    Tuned tuned = suite_finish(suite_start(test_data("data/references/operators.lua"), "--budget 1"), "operators", 0);
    expect(&tuned, tuned.results->child != NULL, "there are no results");
    for (const cJSON *result = tuned.results->child; result; result = result->next) {
        expect_sound_trials(&tuned, result);
        expect(&tuned, json_get(result, "baseline") != NULL, "%s has no valid baseline",
               json_string(result, "shape", ""));
    }
    conclude(&tuned);
}

DEFINE_TEST(gibbs_chains_reach_their_mean_and_covariance) {
    static const Fate controls[] = {
        {"many", "one_sweep", "wrong", "* of 32 elements of 'average' are wrong: *"},
        {"many", "same_noise", "wrong", "* of 1024 elements of 'covariance' are wrong: *"},
    };
    Tuned tuned = suite_finish(suite_start(suite_space("gibbs_moments"), "--budget 16"), "gibbs_moments", 0);
    const cJSON *result = result_at(&tuned, "many");
    expect_fates(&tuned, controls, COUNT_OF(controls));
    expect_sound_trials(&tuned, result);
    expect(&tuned, has_valid_variant(result, "looped") && has_valid_variant(result, "unrolled"),
           "both shipped families should pass, not only %s", shown(json_get(result, "families")));
    conclude(&tuned);
}

RUN_TESTS(TEST(library_calls_agree_with_a_naive_evaluation), TEST(gibbs_chains_reach_their_mean_and_covariance))
