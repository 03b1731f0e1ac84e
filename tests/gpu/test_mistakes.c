/* Mistakes that ordinary inputs would not show are found, and right kernels that a fixed bound would refuse are not. */
#include "gpu/mistakes.h"

static Tuned tune_mistakes(const char *shapes, int status) {
    return suite_tune("mistakes", shapes, status);
}

DEFINE_TEST(each_mistake_is_found_and_each_right_kernel_accepted) {
    Tuned tuned = tune_mistakes(mistakes_shapes(), 0);
    expect_mistakes_found(&tuned);
}

DEFINE_TEST(a_range_is_only_typical_unless_it_is_promised) {
    Tuned tuned = tune_mistakes("--shape unpromised", 1);
    expect_promise_asked_for(&tuned);
}

DEFINE_TEST(a_product_may_cross_a_step_of_a_kernel_reference) {
    Tuned tuned = tune_mistakes("--shape step --precision tf32", 0);
    expect_step_allowed(&tuned);
}

DEFINE_TEST(a_border_that_the_reference_leaves_unwritten_is_named) {
    Tuned tuned = tune_mistakes("--shape border", 2);
    expect_border_named(&tuned);
}

DEFINE_TEST(a_long_sum_may_be_more_or_less_accurate_than_a_kernel_reference) {
    Tuned tuned = tune_mistakes("--shape inexact_reference --shape exact_reference", 0);
    expect_winner(&tuned, "inexact_reference", "right");
    expect_winner(&tuned, "exact_reference", "right");
    conclude(&tuned);
}

RUN_TESTS(TEST(each_mistake_is_found_and_each_right_kernel_accepted),
          TEST(a_range_is_only_typical_unless_it_is_promised), TEST(a_product_may_cross_a_step_of_a_kernel_reference),
          TEST(a_border_that_the_reference_leaves_unwritten_is_named),
          TEST(a_long_sum_may_be_more_or_less_accurate_than_a_kernel_reference))
