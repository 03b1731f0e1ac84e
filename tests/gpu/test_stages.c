/* Stages are checked on the inputs that they meet in the network, and timed inside it. */
#include <math.h>

#include "gpu/suite.h"

#define FIRST "magnitude(n=262144)"
#define SECOND "magnitude(n=65536)"

static void expect_in_stage(Tuned *tuned, Fate fate) {
    const cJSON *found = NULL;
    for (const cJSON *trial = tuned->trials->child; trial; trial = trial->next)
        if (field_is(trial, "stage", fate.shape) && text_equal(variant_of(trial), fate.variant))
            found = trial;
    expect_trial(tuned, found, fate);
}

DEFINE_TEST(a_variant_that_only_the_networks_inputs_expose_is_refused) {
    static const Fate fates[] = {
        {FIRST, "assumes_positive", "wrong", "* (input set 'network')"},
        {SECOND, "assumes_positive", "timed", ""},
        {FIRST, "assumes_small", "wrong", "* (input set 'network')"},
        {SECOND, "assumes_small", "wrong", "* (input set 'network')"},
        {FIRST, "overruns", "wrong", "writes out of bounds: * past the end of 'y' *"},
    };
    Tuned tuned = suite_tune("stages", "", 0);
    for (size_t i = 0; i < COUNT_OF(fates); i++)
        expect_in_stage(&tuned, fates[i]);
    const cJSON *result = result_at(&tuned, "only"), *winner = json_get(result, "winner");
    const cJSON *choices = json_get(winner, "stages"), *network = json_get(result, "network"), *row = NULL;
    expect(&tuned, json_count(choices) == 1 && text_equal(variant_of(choices->child), "right"),
           "both calls should run 'right': %s", shown(choices));
    expect(&tuned, json_flag(network, "in_place") && json_count(json_get(network, "problems")) == 2,
           "both problems should be timed in place: %s", shown(network));
    double sum_us = json_number(network, "other_us", 0);
    const cJSON *rows = json_get(network, "problems");
    cJSON_ArrayForEach(row, rows) {
        sum_us += json_number(row, "span_us", NAN);
    }
    expect(&tuned, fabs(sum_us / json_number(winner, "span_us", NAN) - 1) < 0.25,
           "the steps should add up to about the winner's %.2f us: %s", json_number(winner, "span_us", 0),
           shown(network));
    expect(&tuned, json_number(json_get(result, "profile"), "gpu_memory_bytes", 0) > 0,
           "no peak of memory is recorded");
    conclude(&tuned);
}

DEFINE_TEST(the_example_network_is_tuned_and_benched) {
    Tuned tuned = suite_finish(suite_start("perceptron", "--budget 30"), "perceptron", 0);
    const cJSON *result = result_at(&tuned, "small");
    expect(&tuned, json_get(result, "baseline") && json_count(json_get(result, "outcomes")) == 1,
           "every variant should be valid, beside a baseline: %s", shown(result));
    conclude(&tuned);
    assert_status(TUNE("bench", "--space", "perceptron", "--from", "out", "--threshold=50"), 0);
}

RUN_TESTS(TEST(a_variant_that_only_the_networks_inputs_expose_is_refused),
          TEST(the_example_network_is_tuned_and_benched))
