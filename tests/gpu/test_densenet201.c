/* DenseNet's stages are right in every class and family, alone and assembled. Most of that is shown on a shallow
 * network, which spends no time on a hundred layers' references and baselines. */
#include "gpu/suite.h"

enum { CLASS_COUNT = 3, HOPPER_ARCH = 90 };

static size_t count_timed(const Tuned *tuned, const char *precision, const char *family) {
    size_t count = 0;
    for (const cJSON *trial = tuned->trials->child; trial; trial = trial->next)
        count += field_is(trial, "precision", precision) && field_is(trial, "family", family) &&
                 field_is(trial, "outcome", "timed");
    return count;
}

static Tuned tune_without_failures(const char *space, const char *task, const char *options, size_t search_count) {
    Tuned tuned = suite_finish(suite_start(space, options), task, 0);
    expect(&tuned, json_count(tuned.results) == search_count, "%zu results, not %zu", json_count(tuned.results),
           search_count);
    for (const cJSON *trial = tuned.trials->child; trial; trial = trial->next)
        expect(&tuned, field_is(trial, "outcome", "timed"), "a variant failed: %s", shown(trial));
    for (const cJSON *result = tuned.results->child; result; result = result->next)
        expect(&tuned, json_get(result, "winner") && json_flag(result, "validated"), "no validated winner: %s",
               shown(result));
    return tuned;
}

DEFINE_TEST(families_at_batches_of_one_and_three) {
    Tuned tuned = tune_without_failures(suite_space("shallow_densenet"), "shallow_densenet",
                                        "--precision all --set group=48 --budget 40", (size_t)2 * CLASS_COUNT);
    bool has_hopper = json_number(tuned.device, "arch", 0) == HOPPER_ARCH;
    for (const cJSON *result = tuned.results->child; result; result = result->next) {
        const char *precision = json_string(result, "precision", "");
        expect(&tuned, count_timed(&tuned, precision, "portable") > 0, "%s: no portable variant ran", precision);
        expect(&tuned, (count_timed(&tuned, precision, "hopper") > 0) == has_hopper,
               "%s: hopper variants should run on sm_90 alone", precision);
    }
    conclude(&tuned);
}

DEFINE_TEST(all_layers_in_the_strictest_class) {
    Tuned tuned = tune_without_failures("densenet201.lua", "densenet201", "--shape batch=3,classes=7 --budget 1", 1);
    conclude(&tuned);
}

RUN_TESTS(TEST(families_at_batches_of_one_and_three), TEST(all_layers_in_the_strictest_class))
