/* The tutorial, followed with nothing but the installed program, ends in a tuned header that gives the right sums. */
#include <stdio.h>

#include "support/run.h"

DEFINE_TEST(the_tutorial_ends_in_a_header_that_runs) {
    Run run = RUN("bash", test_data("gpu/follow_tutorial.sh"), tune_path());
    printf("%s%s", run.out, run.err);
    assert_status(run, 0);
    assert_contains(run.out, "9 timed, 3 wrong");
    assert_contains(run.out, "4000 of 4000 sums are right");
}

RUN_TESTS(TEST(the_tutorial_ends_in_a_header_that_runs))
