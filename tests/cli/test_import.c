/* T1 files, through `tune import` and --space. The expected values and counts are what Python gives. */
#include "support/run.h"

static const char *write_t1(const char *values, const char *condition, const char *kernel_fields) {
    return test_write("t.json", test_format("{\"ConfigurationSpace\": {\"TuningParameters\": ["
                                            "{\"Name\": \"a\", \"Values\": \"%s\"},"
                                            "{\"Name\": \"b\", \"Values\": \"[0, 1, 2]\"},"
                                            "{\"Name\": \"on\", \"Values\": \"[False, True]\"}],"
                                            "\"Conditions\": [{\"Expression\": \"%s\"}]},"
                                            "\"KernelSpecification\": {%s}}",
                                            values, condition, kernel_fields));
}

static double allowed_by(const char *space) {
    Run run = TUNE("check", "--space", space, "--json");
    assert_status(run, 0);
    return json_number(test_json(run.out), "allowed", -1);
}

DEFINE_TEST(values_are_pythons) {
    static const char *const cases[][2] = {
        {"[128+64*i for i in range(3)]", "128, 192, 256"},
        {"[1, 2] + list(range(8, 2, -3))", "1, 2, 8, 5"},
        {"[i*j for i in (1, 10) for j in range(4) if j % 2]", "1, 3, 10, 30"},
        {"[-2**2, 2**3**2, 2**-1, 7/2, 6/2, -9//2, -7%3, 7.5//-3]", "-4, 512, 0.5, 3.5, 3.0, -5, 2, -3.0"},
        {"[1<<4|1, -9>>1, 6^3, ~6, 0x10, 1_000, 1e-3, True+2]", "17, -5, 5, -7, 16, 1000, 0.001, 3"},
        {"[round(2.5), round(3.5), int(-1.5), max(7, 9), min([8, 6]), [4, 5][-1]]", "2, 4, -1, 9, 6, 5"},
        {"[0 or 5, 3 and 0, 7 if 0 else False, 'a' + 'b' * 2]", "5, 0, false, \"abb\""},
        {"16, 32", "16, 32"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_contains(TUNE("import", write_t1(cases[i][0], "True", "")).out, test_format("a = { %s },", cases[i][1]));
}

DEFINE_TEST(conditions_are_pythons) {
    static const struct {
        const char *condition;
        int allowed;
    } cases[] = {
        {"-1 < a <= b != 2", 6},
        {"b", 28},
        {"not a % 3", 18},
        {"a / 2 == a // 2", 18},
        {"a % b == 0", 20},
        {"b == 0 or a % b == 0", 34},
        {"on == 1 and a > 0", 9},
        {"on + on * b > 1", 14},
        {"a not in [1, 2]", 30},
        {"(a or 5) > 2", 12},
        {"a if on else b > 1", 25},
        {"a ** 2 - -a == 6", 12},
        {"all(a % n for n in (2, 3))", 12},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        if (allowed_by(write_t1("range(-3, 4)", cases[i].condition, "")) != cases[i].allowed)
            fail_msg("%s allows %g, not %d", cases[i].condition, allowed_by("t.json"), cases[i].allowed);
}

DEFINE_TEST(what_is_not_an_expression_is_named) {
    static const char *const cases[][2] = {
        {"open('f')", "unknown function 'open'"},
        {"np.arange(4)", "unknown function 'np.arange'"},
        {"lambda: 1", "'lambda' is unexpected or not supported"},
        {"[1, 2][0:1]", "':' is unexpected or not supported"},
        {"[1 2]", "'2' is unexpected"},
        {"[1, 2", "it ends too early"},
        {"[2**64]", "does not fit 64 bits"},
        {"range(10**12)", "longer than the limit"},
        {"[1/0]", "division by zero"},
        {"[(1, 2)]", "itself a list"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Run run = TUNE("import", write_t1(cases[i][0], "True", ""), "-o", "t.lua");
        assert_status(run, 2);
        assert_contains(run.err, "the values of a");
        assert_contains(run.err, cases[i][1]);
    }
    assert_contains(TUNE("import", write_t1("[1]", "onn > 1", "")).err, "condition 1, \"onn > 1\": unknown name 'onn'");
    assert_contains(TUNE("import", test_write("t4.json", "{\"results\": []}")).err, "not a T1 file");
}

DEFINE_TEST(strings_stay_text) {
    write_t1("['\\\" .. error(1) --', ']]\\\\n']", "a != 'x'",
             "\"KernelName\": \"k\\\"\\nerror(2)\", \"x\\nerror(3)\": 1");
    assert_status(TUNE("import", "t.json", "-o", "t.lua"), 0);
    assert_int_equal(allowed_by("t.lua"), 12);
}

DEFINE_TEST(an_edited_script_is_replaced_only_when_forced) {
    write_t1("[1]", "True", "");
    test_write("t.lua", "-- mine");
    assert_status(TUNE("import", "t.json", "-o", "t.lua"), 2);
    assert_string_equal(test_read("t.lua"), "-- mine");
    assert_status(TUNE("import", "t.json", "-o", "t.lua", "--force"), 0);
    assert_status(TUNE("import", "t.json", "-o", "t.lua"), 0);
}

DEFINE_TEST(a_space_that_cannot_run_is_counted_and_says_why) {
    static const char *const cases[][2] = {
        {"\"Language\": \"OpenCL\"", "its kernel is OpenCL"},
        {"\"Arguments\": [{\"Name\": \"y\", \"Type\": \"float\", \"MemoryType\": \"Vector\", \"Size\": 4}]",
         "the kernel file k.cu is missing"},
        {"\"Arguments\": [{\"Name\": \"y\", \"Type\": \"float\", \"MemoryType\": \"Vector\", \"Size\": 4,"
         "\"FillType\": \"BinaryHDF\"}]",
         "'y' has the FillType 'BinaryHDF'"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(allowed_by(write_t1("[1]", "on", test_format("\"KernelFile\": \"k.cu\", %s", cases[i][0]))),
                         3);
        Run run = TUNE("--space", "t.json", "--no-reference");
        assert_status(run, 2);
        assert_contains(run.err, test_format("cannot run: %s", cases[i][1]));
    }
}

DEFINE_TEST(an_options_value_may_be_the_next_item) {
    Run run = TUNE("import", write_t1("[1]", "True",
                                      "\"CompilerOptions\": [\"-arch\", \"sm_80\", \"-I\", \"inc\", \"-Xcompiler\", "
                                      "\"-fPIC\", \"-DA\"]"));
    assert_contains(run.err, "-arch sm_80 is left out");
    assert_contains(run.out, "options = { \"-Iinc\", \"-DA\" }");
}

DEFINE_TEST(a_kernel_tuner_kernel_compiles_unchanged_from_anywhere) {
    test_write("in é/smooth.cu", test_read(test_data("data/own_kernels/smooth.cu")));
    test_write("in é/smooth.json",
               test_format("\xEF\xBB\xBF%s\r\n", test_read(test_data("data/own_kernels/smooth.json"))));
    Run run = TUNE("import", "in é/smooth.json", "-o", "out/deep/smooth.lua");
    assert_status(run, 0);
    assert_contains(run.err, "not used: General.OutputFormat, KernelSpecification.GlobalSize");
    assert_contains(run.err, "-O3 is left out");
    const char *script = test_read("out/deep/smooth.lua");
    assert_contains(script, "\"../../in é/smooth.cu\"");
    assert_contains(script, "return 64 <= block_size_x * tile_size_x and block_size_x * tile_size_x < 300");
    assert_contains(script, "d_filter = input(\"f32\", 7)");
    assert_contains(script, "constants = { d_filter = t.d_filter }");
    assert_contains(script, "reference = variant {}");
    assert_int_equal(allowed_by("in é/smooth.json"), 10);
    run = TUNE("check", "--space", "out/deep/smooth.lua", "--compile", "4");
    assert_status(run, 0);
    assert_lacks(run.out, "warning");
}

DEFINE_TEST(ktt_files_count_threads_and_bring_their_answers) {
    test_write("k.cu", "__constant__ int c; __global__ void k(unsigned char *y, double2 *x) { y[0] = c; }");
    test_write("y.bin", "abcd");
    write_t1("[32]", "True",
             "\"KernelFile\": \"k.cu\", \"KernelName\": \"k\", \"GlobalSizeType\": \"OpenCL\","
             "\"GlobalSize\": {\"X\": \"4096 / a\"}, \"LocalSize\": {\"X\": \"a\"}, \"Arguments\": ["
             "{\"Name\": \"y\", \"Type\": \"uint8\", \"MemoryType\": \"Vector\", \"Size\": 4, \"AccessType\": "
             "\"WriteOnly\"},"
             "{\"Name\": \"x\", \"Type\": \"double2\", \"MemoryType\": \"Vector\", \"Size\": 3, \"FillValue\": 1.5},"
             "{\"Name\": \"c\", \"Type\": \"int32\", \"MemoryType\": \"Symbol\", \"FillValue\": 3},"
             "{\"Type\": \"float\", \"MemoryType\": \"Local\", \"Size\": 8}], \"ReferenceArguments\": ["
             "{\"TargetName\": \"y\", \"FillType\": \"BinaryRaw\", \"DataSource\": \"y.bin\"},"
             "{\"TargetName\": \"x\", \"FillType\": \"Constant\", \"FillValue\": 2}]");
    const char *script = TUNE("import", "t.json").out;
    assert_contains(script, "problem_size = { python.int(4096 / p.a) }");
    assert_contains(script, "x = inout(\"f64\", 6):promised(constant(1.5))");
    assert_contains(script, "shared_bytes = 32,\n      args = { t.y, t.x },");
    assert_contains(script, "y = binary(\"y.bin\")");
    assert_status(TUNE("check", "--space", "t.json", "--compile", "1"), 0);
}

RUN_TESTS(TEST(values_are_pythons), TEST(conditions_are_pythons), TEST(what_is_not_an_expression_is_named),
          TEST(strings_stay_text), TEST(an_edited_script_is_replaced_only_when_forced),
          TEST(a_space_that_cannot_run_is_counted_and_says_why),
          TEST(a_kernel_tuner_kernel_compiles_unchanged_from_anywhere), TEST(an_options_value_may_be_the_next_item),
          TEST(ktt_files_count_threads_and_bring_their_answers))
