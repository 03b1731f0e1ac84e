/* A T1 file's threshold holds for each element, and its Random inputs suit a kernel that needs them positive. */
#include <string.h>

#include "support/run.h"

/* Variant 1 is 0.005 off in every element, and variant 2 is 0.02 off in one. The fields are JSON with ' for ". */
static Run tune_t1(const char *fill, const char *reference) {
    test_write("root.cu", "__global__ void root(const float *mass, float *out) {\n"
                          "    int i = blockIdx.x * blockDim.x + threadIdx.x;\n"
                          "    out[i] = sqrtf(mass[i]) + (FLAW == 1 ? 0.005f : FLAW == 2 && i == 777 ? 0.02f : 0);\n"
                          "}\n");
    char *text = test_format(
        "{'ConfigurationSpace': {'TuningParameters': [{'Name': 'FLAW', 'Values': '[0, 1, 2]', 'Default': 0}]},"
        "'KernelSpecification': {'KernelFile': 'root.cu', 'KernelName': 'root', 'LocalSize': {'X': 64},"
        "'ProblemSize': 4096, 'Arguments': [{'Name': 'mass', 'Type': 'float', 'MemoryType': 'Vector', 'Size': 4096,"
        "'AccessType': 'ReadOnly', %s}, {'Name': 'out', 'Type': 'float', 'MemoryType': 'Vector', 'Size': 4096,"
        "'FillValue': 0}], 'ReferenceArguments': [%s]}}",
        fill, reference);
    for (char *quote = strchr(text, '\''); quote; quote = strchr(quote, '\''))
        *quote = '"';
    test_setenv("TUNEFORK_GPU_WORKER", test_program("emulator_gpu_worker"));
    test_setenv("TUNEFORK_COMPILE_WORKER", test_program("emulator_compile_worker"));
    return TUNE("--space", test_write("root.json", text), "--gpu=0", "--json", "--jobs=1", "--kernel-timeout=2m");
}

static Run tune_within(const char *method, double threshold) {
    return tune_t1("'FillType': 'Generator', 'DataSource': '(2 + i % 2) ** 2'",
                   test_format("{'TargetName': 'out', 'FillType': 'Generator', 'DataSource': '2.001 + i %% 2',"
                               "'ValidationMethod': '%s', 'ValidationThreshold': %g}",
                               method, threshold));
}

static void assert_timed(Run run, int count) {
    assert_status(run, 0);
    const cJSON *outcomes = test_json_at(test_json_lines(run.out), "0.outcomes");
    assert_int_equal(json_number(outcomes, "timed", 0), count);
    assert_int_equal(json_number(outcomes, "wrong", 0), 3 - count);
}

DEFINE_TEST(a_threshold_holds_for_each_element) {
    assert_timed(tune_within("SideBySideComparison", 0.01), 2);
    assert_timed(tune_within("SideBySideComparison", 0.002), 1);
    assert_timed(tune_within("SideBySideRelativeComparison", 0.007), 3);
    assert_timed(tune_within("SideBySideRelativeComparison", 0.003), 2);
}

DEFINE_TEST(a_threshold_that_zeros_would_pass_is_refused) {
    Run run = tune_within("SideBySideComparison", 4);
    assert_status(run, 2);
    assert_contains(run.err, "writes zeros pass");
}

DEFINE_TEST(random_inputs_have_square_roots) {
    assert_timed(tune_t1("'FillType': 'Random', 'FillValue': 20", ""), 1);
}

RUN_TESTS(TEST(a_threshold_holds_for_each_element), TEST(a_threshold_that_zeros_would_pass_is_refused),
          TEST(random_inputs_have_square_roots))
