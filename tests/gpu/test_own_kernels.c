/* Each way of bringing a kernel ends in a validated winner, and each kind of reference catches a wrong variant. */
#include <stdio.h>

#include "support/own_kernels.h"
#include "support/run.h"

static void check_tuned(Run run, int timed_count, int wrong_count) {
    printf("%s%s", run.out, run.err);
    assert_status(run, 0);
    assert_lacks(run.err, "cannot catch");
    const cJSON *result = test_json_at(test_json_lines(run.out), "0"), *outcomes = test_json_at(result, "outcomes");
    assert_true(json_flag(result, "validated"));
    assert_int_equal(json_number(outcomes, "timed", 0), timed_count);
    assert_int_equal(json_number(outcomes, "wrong", 0), wrong_count);
}

static void check_small_shape(const char *script) {
    check_tuned(TUNE("--space", script, "--gpu", "0", "--shape", "small", "--budget", "6", "--json"), 6, 0);
}

DEFINE_TEST(the_reduction_example) {
    check_small_shape("reduction");
}

DEFINE_TEST(the_stencil_example) {
    check_small_shape("stencil");
}

DEFINE_TEST(the_transpose_example) {
    check_small_shape("transpose");
}

DEFINE_TEST(what_init_writes) {
    assert_status(TUNE("init", "first"), 0);
    check_small_shape("first.lua");
}

DEFINE_TEST(a_kernel_tuner_kernel_through_t1) {
    check_tuned(TUNE("--space", test_data("data/own_kernels/smooth.json"), "--gpu", "0", "--json"), 8, 2);
}

DEFINE_TEST(inputs_and_answers_in_files) {
    test_write_tensor_files();
    test_write_file_task("npy('x.npy')", FILE_TASK_ANSWERS);
    check_tuned(TUNE("--space", "files.lua", "--gpu", "0", "--json"), 2, 4);
}

DEFINE_TEST(a_configuration_as_the_reference) {
    test_write_tensor_files();
    test_write_file_task("uniform(-4, 4)", "variant { block = 32, FLAW = 0 }");
    check_tuned(TUNE("--space", "files.lua", "--gpu", "0", "--json"), 2, 4);
}

RUN_TESTS(TEST(the_reduction_example), TEST(the_stencil_example), TEST(the_transpose_example), TEST(what_init_writes),
          TEST(a_kernel_tuner_kernel_through_t1), TEST(inputs_and_answers_in_files),
          TEST(a_configuration_as_the_reference))
