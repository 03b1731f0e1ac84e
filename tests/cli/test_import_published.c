/* T1 files as KTT and the benchmark suites publish them. */
#include <string.h>

#include "base/file.h"
#include "script/space.h"
#include "support/run.h"

/* The fields are JSON with ' for ". The kernel reads `in` and writes `out`. */
static void write_t1(const char *general, const char *input, const char *kernel) {
    char *text = test_format(
        "{'General': {%s}, 'Budget': {'Type': 'ConfigurationCount', 'BudgetValue': '10'}, 'ConfigurationSpace': "
        "{'TuningParameters': [{'Name': 'B', 'Type': 'int', 'Values': ['32', '64'], 'Default': '64'}]},"
        "'KernelSpecification': {'KernelFile': 'k.cu', 'KernelName': 'k', 'LocalSize': {'X': 'B'},"
        "'ProblemSize': ['4'], 'Arguments': [{'Name': 'in', 'MemoryType': 'Vector', 'AccessType': 'ReadOnly', "
        "'Output': '0', %s}, {'Name': 'out', 'Type': 'float', 'MemoryType': 'Vector', 'Size': 'ProblemSize[0] * 2', "
        "'FillValue': '0.0'}, {'Type': 'int32', 'MemoryType': 'Scalar', 'FillValue': '8.0'}]%s}}",
        general, input, kernel);
    for (char *quote = strchr(text, '\''); quote; quote = strchr(quote, '\''))
        *quote = '"';
    test_write("t.json", text);
    test_write("k.cu", "__global__ void k(const float *in, float *out, int n) {}");
}

#define FLOATS "'Type': 'float', 'Size': '8', "

static const char *script_of_t1(void) {
    Run run = TUNE("import", "t.json");
    assert_status(run, 0);
    return run.out;
}

DEFINE_TEST(a_version_may_be_text) {
    static const char *const versions[] = {"1", "0.0.1", "1.0.0"};
    for (size_t i = 0; i < COUNT_OF(versions); i++) {
        write_t1(test_format("'FormatVersion': '%s'", versions[i]), FLOATS "'FillValue': 1", "");
        Run run = TUNE("check", "--space", "t.json");
        assert_status(run, 0);
        assert_contains(run.err, "read as version 1");
    }
    write_t1("'FormatVersion': '2.0.1'", FLOATS "'FillValue': 1", "");
    assert_contains(TUNE("import", "t.json").err, "this program reads T1 version 1");
}

DEFINE_TEST(a_number_may_be_text) {
    write_t1("", FLOATS "'FillValue': ' 2.5e-1'", ", 'SharedMemory': '4096'");
    const char *script = script_of_t1();
    const char *const parts[] = {"B = { 32, 64 }",       "default = { B = 64 }", "input(\"f32\", 8)",
                                 "constant(0.25)",       "inout(\"f32\", 8)",    "i32(8)",
                                 "shared_bytes = 4096,", "--budget 10"};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        assert_contains(script, parts[i]);
    write_t1("", FLOATS "'FillValue': 1", ", 'SharedMemory': '4*B'");
    assert_contains(script_of_t1(), "shared_bytes = 4 * p.B,");
    write_t1("", FLOATS "'FillValue': '1,5'", "");
    assert_contains(TUNE("import", "t.json").err, "Arguments[0].FillValue must be a number");
}

static void free_space(void *space) {
    space_free(space);
}

static void close_instance(void *instance) {
    instance_close(instance);
}

static const Problem *problem_of_t1(void) {
    Error error = {0};
    Space *space = space_load("t.json", &error);
    test_defer(free_space, space);
    Shape shape;
    Device device;
    assert_true(space && space_shape(space, "imported", &shape, &error) && device_typical("sm_90", &device, &error));
    Instance *instance = instance_open(space, &shape, PRECISION_FP32, &device, WHOLE_SPACE, &error);
    test_defer(close_instance, instance);
    assert_string_equal(error.message, "");
    return &instance->problem;
}

static void assert_values(const Distribution *distribution, const double expected[8]) {
    Text content = {0};
    Error error;
    assert_true(file_read(distribution->path, MEGABYTES(1), &content, &error));
    bool same = !memcmp(content.data + distribution->offset_bytes, (const void *)expected, 8 * sizeof *expected);
    text_free(&content);
    assert_true(same);
}

DEFINE_TEST(a_generator_gives_inputs_and_answers) {
    write_t1("", FLOATS "'FillType': 'Generator', 'DataSource': 'i / 2 if i % 3 else i > 0'",
             ", 'ReferenceArguments': [{'TargetName': 'out', 'FillType': 'Generator', 'DataSource': '2 * i + 3'}]");
    const Problem *problem = problem_of_t1();
    assert_values(&problem->sets[0].inputs[0], (double[]){0, 0.5, 1, 1, 2, 2.5, 1, 3.5});
    assert_values(&problem->answers[1], (double[]){3, 5, 7, 9, 11, 13, 15, 17});
}

DEFINE_TEST(a_generator_that_cannot_be_had_leaves_the_space_countable) {
    static const char *const cases[][2] = {
        {FLOATS "'DataSource': 'random.random()'", "unknown function 'random.random'"},
        {"'Type': 'float', 'Size': '2**30', 'DataSource': 'i'", "past the limit of 2^23 elements"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_t1("", test_format("'FillType': 'Generator', %s", cases[i][0]), "");
        Run run = TUNE("check", "--space", "t.json");
        assert_status(run, 0);
        assert_contains(run.err, cases[i][1]);
    }
}

DEFINE_TEST(random_is_drawn_as_the_tuner_of_that_file_draws_it) {
    write_t1("", FLOATS "'FillType': 'Random', 'FillValue': 20.0", "");
    assert_contains(script_of_t1(), ":from(uniform(0, 20))");
    write_t1("", "'Type': 'int32', 'Size': 8, 'FillType': 'Random', 'FillValue': 8", "");
    assert_contains(script_of_t1(), ":promised(integers(0, 7))");
    write_t1("", FLOATS "'FillType': 'Random'", "");
    assert_contains(script_of_t1(), ":from(normal(0, 1))");
}

static void write_threshold(const char *fields) {
    write_t1(
        "", FLOATS "'FillValue': 2",
        test_format(", 'ReferenceArguments': [{'TargetName': 'out', 'FillType': 'Constant', 'FillValue': 1.414%s}]",
                    fields));
}

DEFINE_TEST(a_threshold_becomes_the_outputs_allowance) {
    static const struct {
        const char *method;
        double absolute, relative;
    } cases[] = {
        {"SideBySideComparison", 0.5, 0}, {"SideBySideRelativeComparison", 0, 0.5}, {"AbsoluteDifference", 0.0625, 0}};
    write_threshold("");
    Digest exact = problem_key(problem_of_t1());
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_threshold(test_format(", 'ValidationThreshold': '0.5', 'ValidationMethod': '%s'", cases[i].method));
        assert_lacks(script_of_t1(), "not used");
        const Problem *problem = problem_of_t1();
        assert_true(problem->tensors[0].is_promised);
        assert_float_equal(problem->tensors[1].absolute_allowance, cases[i].absolute, 0);
        assert_float_equal(problem->tensors[1].relative_allowance, cases[i].relative, 0);
        assert_false(digest_equal(problem_key(problem), exact));
    }
    write_threshold(", 'ValidationThreshold': 1, 'ValidationMethod': 'SideBySideRelativeComparison'");
    assert_contains(TUNE("check", "--space", "t.json").err, "from 0 to below 1");
}

RUN_TESTS(TEST(a_threshold_becomes_the_outputs_allowance), TEST(a_version_may_be_text), TEST(a_number_may_be_text),
          TEST(a_generator_gives_inputs_and_answers), TEST(a_generator_that_cannot_be_had_leaves_the_space_countable),
          TEST(random_is_drawn_as_the_tuner_of_that_file_draws_it))
