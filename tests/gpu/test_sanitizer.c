/* The sanitizer disqualifies what validation cannot see. */
#include "gpu/suite.h"

DEFINE_TEST(a_stray_read_and_a_race_pass_validation_but_not_the_sanitizer) {
    static const Fate fates[] = {
        {"sanitizer", "out_of_bounds_read", "wrong", "compute-sanitizer memcheck: *Invalid __global__ read*"},
        {"sanitizer", "race", "wrong", "*[Rr]ace*"},
    };
    Tuned tuned = suite_tune("faults", "--shape sanitizer --sanitize", 0);
    for (size_t i = 0; i < COUNT_OF(fates); i++)
        expect_trial(&tuned, find_trial(&tuned, "sanitizer", fates[i].variant, false),
                     (Fate){"in the search", fates[i].variant, "timed", ""});
    expect_fates(&tuned, fates, COUNT_OF(fates));
    expect_winner(&tuned, "sanitizer", "right");
    expect(&tuned, json_flag(json_get(result_at(&tuned, "sanitizer"), "validation"), "sanitized"),
           "the result is not marked as sanitized");
    conclude(&tuned);
}

RUN_TESTS(TEST(a_stray_read_and_a_race_pass_validation_but_not_the_sanitizer))
