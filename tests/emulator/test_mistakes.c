/* Validation's rules, on kernels that really run. */
#include "emulated.h"
#include "gpu/mistakes.h"

static Tuned tune_mistakes(const char *shapes, int status) {
    return emulated_tune("sm_80", suite_space("mistakes"), "mistakes", test_format("--strategy exhaustive %s", shapes),
                         status);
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

RUN_TESTS(TEST(each_mistake_is_found_and_each_right_kernel_accepted),
          TEST(a_range_is_only_typical_unless_it_is_promised), TEST(a_product_may_cross_a_step_of_a_kernel_reference),
          TEST(a_border_that_the_reference_leaves_unwritten_is_named))
