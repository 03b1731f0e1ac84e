/* Steps that run once, on kernels that really run. */
#include "emulated.h"

DEFINE_TEST(what_is_prepared_is_validated_kept_from_the_other_steps_and_named) {
    static const Fate fates[] = {
        {"small", "right", "timed", ""},
        {"small", "packs wrongly", "wrong", "*'y'*"},
        {"small", "spoils it", "wrong", "overwrites scratch buffer 1, which is prepared only once*"}};
    Tuned tuned = emulated_tune("sm_80", suite_space("packed"), "packed", "--strategy exhaustive", 0);
    expect_fates(&tuned, fates, COUNT_OF(fates));
    conclude(&tuned);
    assert_int_equal(test_json_at(tuned.results, "0.winner.prepared_bytes")->valueint, 33 * 4);
    assert_contains(TUNE("report", "out").out, "of weights prepared once, untimed");
}

DEFINE_TEST(each_call_of_a_stage_keeps_its_own_and_only_of_weights) {
    Tuned tuned = emulated_tune("sm_80", suite_space("packed_stages"), "packed_stages", "", 0);
    conclude(&tuned);
    assert_int_equal(test_json_at(tuned.results, "0.winner.prepared_bytes")->valueint, 2 * 32 * 4);
}

RUN_TESTS(TEST(what_is_prepared_is_validated_kept_from_the_other_steps_and_named),
          TEST(each_call_of_a_stage_keeps_its_own_and_only_of_weights))
