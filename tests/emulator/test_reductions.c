/* Convolutions with the reductions after them in one region. `scripts/check/reductions` runs many more. */
#include "emulated.h"
#include "support/toy.h"

/* The graph must come to one region, which is valid in the family `patches`. */
static void expect_fused(const char *shape) {
    test_setenv("TUNEFORK_EMULATED_SMS", "1");
    Tuned tuned = emulated_tune("sm_90", test_data("emulator/spaces/reductions.lua"), "reductions",
                                test_format("--budget 1 --precision tf32 --set operands=tf32 --shape %s", shape), 0);
    int convolutions = 0, others = 0;
    for (const cJSON *trial = tuned.trials->child; trial; trial = trial->next) {
        expect(&tuned, field_is(trial, "outcome", "timed"), "%s", shown(trial));
        convolutions += field_is(trial, "family", "patches");
        others += !field_is(trial, "family", "patches") && !field_is(trial, "family", "auto");
    }
    conclude(&tuned);
    assert_int_equal(convolutions, 1);
    assert_int_equal(others, 0);
    assert_json(tuned.results, "0.winner.config.method", "tuned");
}

DEFINE_TEST(a_pool_over_all_phases_goes_on_through_the_channels) {
    expect_fused("after=9,size=7,transposed=1,stride=2,outputs=10");
}

DEFINE_TEST(normalised_rows_go_on_to_a_variance_over_places) {
    expect_fused("after=15,outputs=6");
}

/* The sizes are those of a real layer, so nothing is run. */
DEFINE_TEST(only_a_cheap_convolution_is_computed_twice_for_a_norm) {
    const char *space = test_format("--space=%s", test_data("emulator/spaces/reductions.lua"));
    const char *cheap = TUNE("check", space, "--shape=after=6,images=64,outputs=64,size=100", "--precision=tf32").out;
    assert_contains(cheap, ": conv, add, moments\n");
    assert_contains(cheap, ": conv, add, batch_norm, relu\n");
    const char *costly =
        TUNE("check", space, "--shape=after=6,images=63,inputs=128,outputs=63,size=61", "--precision=tf32").out;
    assert_contains(costly, ": conv, add, with_moments\n");
}

DEFINE_TEST(a_wide_stride_with_few_filters_has_its_phases_as_filters) {
    const char *space = test_format("--space=%s", test_data("emulator/spaces/convolutions.lua"));
    const char *shape = "--shape=tiny,rank=1,outputs=2,taps=256,stride=64,padding=0,transposed=1";
    assert_contains(TUNE("check", space, shape).out, "region conv(batch=2,k=76,m=128,");
}

RUN_TESTS(TEST(a_wide_stride_with_few_filters_has_its_phases_as_filters),
          TEST(a_pool_over_all_phases_goes_on_through_the_channels),
          TEST(normalised_rows_go_on_to_a_variance_over_places),
          TEST(only_a_cheap_convolution_is_computed_twice_for_a_norm))
