/* `tune export` of winners, as it is typed: what is chosen, what is refused, and how the general variant is traced. */
#include "base/file.h"
#include "support/fake_pretence.h"
#include "support/run.h"

/* The fake worker takes the first argument for the span in nanoseconds, and a second of 1 for a wrong answer. */
static void write_script(const char *fields, const char *launch_fields) {
    use_cached_cubins_and_fake_gpu();
    test_write("k.cu", "extern \"C\" __global__ void k(float *y, int span, int act) { y[span] = act; }\n");
    test_write("t.lua",
               test_format("local fields = {\n"
                           "name = 't', shapes = { a = { n = 64 } }, baseline = false,\n"
                           "tensors = function(s) return { x = input('f32', s.n), y = output('f32', s.n) } end,\n"
                           "reference = function(t) return { y = ref.relu(t.x) } end,\n"
                           "params = { tile = { 3, 2, 4 } },\n"
                           "plan = function(p, s, t) local span, act, grid, defines = 1000 * p.tile, 0, 1, {}\n"
                           "%s\n"
                           "return launch { source = 'k.cu', grid = grid, block = 32, defines = defines,\n"
                           "                args = { t.y, span, act } } end }\n"
                           "%s\nreturn task(fields)",
                           launch_fields, fields));
}

#define TUNE_SCRIPT(...) assert_status(TUNE("--space", "t.lua", __VA_ARGS__), 0)
#define EXPORT(...) TUNE("export", "--space", "t.lua", "-o", "out.h", "--format", __VA_ARGS__)

static const char *exported(Run run) {
    assert_status(run, 0);
    return test_read("out.h");
}

static void assert_refused(Run run, const char *cause) {
    assert_status(run, 2);
    assert_contains(run.err, cause);
}

DEFINE_TEST(defines_are_selected_by_architecture) {
    write_script("fields.params.tile = { 3, 2, 4, 5 }\n"
                 "fields.constraints = { c = function(tile, device) return device.arch == 90 or tile > 3 end }",
                 "");
    test_setenv("FAKE_GPUS", "sm_90,sm_80");
    TUNE_SCRIPT("--gpu", "all");
    assert_contains(exported(EXPORT("defines")), "#define T_A_FP32_TILE 2\n");
    exported(EXPORT("defines", "--shape", "a", "--precision", "fp32", "--name", "mine"));
    test_write("use.c", "#include \"out.h\"\nint tile = MINE_TILE;\n");
    assert_contains(RUN("cc", "-E", "-D__CUDA_ARCH__=800", "use.c").out, "tile = 4;");
    assert_contains(RUN("cc", "-E", "-DMINE_ARCH=90", "use.c").out, "tile = 2;");
    assert_contains(RUN("cc", "-E", "-DMINE_ARCH=75", "use.c").err, "not tuned for this architecture");
    assert_lacks(exported(EXPORT("defines", "--arch", "sm_80")), "H100");
}

DEFINE_TEST(missing_and_stale_winners_say_what_to_run_and_leave_the_file_alone) {
    write_script("", "");
    assert_refused(EXPORT("c"), "run: tune --space t.lua --gpu 0 --out reports");
    assert_false(file_exists("out.h"));
    TUNE_SCRIPT("--gpu", "0");
    const char *first = exported(EXPORT("c"));
    test_setenv("TUNEFORK_CACHE", test_path("another cache"));
    assert_string_equal(first, exported(EXPORT("c")));
    assert_refused(EXPORT("c", "--shape", "n=5", "--precision", "tf32"), "--shape n=5 --precision tf32 --out");
    assert_refused(EXPORT("c", "--name", "2 b"), "--name");
    assert_refused(EXPORT("c", "--cover", "5"), "such as 5%");
    assert_refused(EXPORT("pdf"), "--format");
    test_write("k.cu", "extern \"C\" __global__ void k(float *y, int span, int act) { y[span] = -act; }\n");
    assert_refused(EXPORT("defines"), "is stale: its kernel sources or its plan have changed; run: tune --space t.lua");
    assert_string_equal(first, test_read("out.h"));
}

DEFINE_TEST(unvalidated_results_are_marked_and_give_no_general_variant) {
    write_script("fields.reference, fields.general = nil, {}", "");
    TUNE_SCRIPT("--gpu", "0", "--no-reference");
    assert_contains(exported(EXPORT("defines")), "#define T_A_FP32_UNVALIDATED 1");
    const char *header = exported(EXPORT("c"));
    assert_contains(header, "UNVALIDATED");
    assert_lacks(header, "\"general, ");
}

DEFINE_TEST(other_binaries_than_the_validated_ones_need_asking_for_and_are_marked) {
    write_script("fields.general = {}", "");
    TUNE_SCRIPT("--gpu", "0");
    assert_lacks(exported(EXPORT("c", "--allow-other-binaries")), "UNVALIDATED");
    test_setenv("FAKE_REAL_COMPILER", NULL);
    const char *const formats[] = {"c", "cuda", "torch"};
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        assert_refused(EXPORT(formats[i]), " and is fake. Export with the toolkit that tuned them");
        Run run = EXPORT(formats[i], "--allow-other-binaries");
        const char *text = exported(run);
        assert_contains(run.err, "marked as unvalidated");
        assert_contains(text, "UNVALIDATED: the binaries of 'a, fp32: main'");
        assert_contains(text, "\"general, fp32: main (unvalidated)\"");
        assert_lacks(text, "relative error");
    }
    assert_lacks(exported(EXPORT("defines")), "UNVALIDATED");
}

DEFINE_TEST(only_an_earlier_export_is_replaced) {
    write_script("", "");
    TUNE_SCRIPT("--gpu", "0");
    const char *const formats[] = {"c", "cuda", "torch", "defines"}, *kernel = test_read("k.cu");
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        exported(EXPORT(formats[i]));
        exported(EXPORT(formats[i], "--name", "another"));
        assert_refused(TUNE("export", "--space", "t.lua", "--format", formats[i], "-o", "k.cu"), "--force");
    }
    assert_string_equal(test_read("k.cu"), kernel);
}

DEFINE_TEST(a_module_defaults_to_the_class_of_its_tensors) {
    const char *const cases[][2] = {{"f32", "fp32"}, {"f16", "fp32"}, {"bf16", "bf16"}, {"f64", "fp64"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_script(test_format("fields.name, fields.tensors = '%s', function(s)\n"
                                 "return { x = input('%s', s.n), y = output('%s', s.n) } end",
                                 cases[i][0], cases[i][0], cases[i][0]),
                     "");
        test_write("k.cu", "__global__ void k(void *, int, int) {}\n");
        TUNE_SCRIPT("--gpu", "0", "--budget", "1");
        const char *module = exported(EXPORT("torch"));
        assert_contains(module, test_format("DEFAULT_PRECISION = \"%s\"\n", cases[i][1]));
        assert_contains(module, test_format("\"a, %s: main\"", cases[i][1]));
    }
}

DEFINE_TEST(hostile_names_stay_text) {
    write_script(
        "local evil = '*/ \"\"\" \\n#error @name@ \\u{e9} ?\?/ \\\\'\n"
        "fields.name, fields.shapes = '1' .. evil, { [evil] = { n = 64, int = 1, ['a-b'] = 2, ['a+b'] = 3 } }\n"
        "fields.params[evil] = { '*/ \"x' }",
        "");
    TUNE_SCRIPT("--gpu", "0");
    exported(EXPORT("defines"));
    assert_status(RUN("cc", "-std=c99", "-Wall", "-Werror", "-fsyntax-only", "out.h"), 0);
    const char *header = exported(EXPORT("c"));
    assert_contains(header, "int64_t a_b;\n    int64_t a_b_;\n    int64_t int_;\n");
    assert_lacks(header, "\n#error");
    assert_lacks(exported(EXPORT("torch")), "\n#error");
}

DEFINE_TEST(a_general_variant_needs_a_validation_that_still_holds) {
    write_script("fields.general = { config = { tile = 4 } }", "if s.n == 7 and p.tile == 4 then act = 1 end");
    TUNE_SCRIPT("--gpu", "0", "--set", "tile=3");
    const char *header = exported(EXPORT("c"));
    assert_contains(header, "\"general, fp32: main\"");
    assert_contains(header, "main tile=3");
    TUNE_SCRIPT("--gpu", "0", "--shape", "n=7");
    Run run = EXPORT("c", "--shape", "a");
    assert_lacks(exported(run), "\"general, ");
    assert_contains(run.err, "the general variant failed at shape n=7");
    write_script("fields.general = { config = { tile = 2 } }", "");
    run = EXPORT("c");
    assert_lacks(exported(run), "\"general, ");
    assert_contains(run.err, "has not been validated; run: tune");
    write_script("fields.general = { config = { tile = 9 } }", "");
    assert_refused(EXPORT("c"), "tile = 9, which is not among its values");
}

DEFINE_TEST(a_general_variant_that_has_not_passed_at_odd_sizes_is_left_out) {
    write_script("fields.general = { config = { tile = 4 } }", "");
    TUNE_SCRIPT("--gpu", "0", "--set", "tile=3");
    assert_contains(exported(EXPORT("c")), "\"general, ");
    assert_status(RUN("sh", "-c", "rm reports/*/*.jsonl && sed -i s/vetted/unknown/ reports/*/t.json"), 0);
    Run run = EXPORT("c");
    assert_lacks(exported(run), "\"general, ");
    assert_contains(run.err, "has not been validated; run: tune");
    TUNE_SCRIPT("--gpu", "0", "--set", "tile=3", "--retime");
    write_script("fields.general = { config = { tile = 4 } }", "-- a comment");
    test_write("k.cu", test_format("// another\n%s", test_read("k.cu")));
    assert_contains(exported(EXPORT("c")), "\"general, ");
    /* The plan at the tuned shape stays as it was. */
    write_script("fields.general = { config = { tile = 4 } }",
                 test_format("act = p.tile == 4 and s.n %% 2 * %d or 0", ACT_WRONG_IN_VETTING));
    assert_lacks(exported(EXPORT("c")), "\"general, ");
    TUNE_SCRIPT("--gpu", "0", "--set", "tile=3");
    run = EXPORT("c");
    assert_lacks(exported(run), "\"general, ");
    assert_contains(run.err, "the general variant failed at shape a");
}

DEFINE_TEST(what_tracing_cannot_follow_is_named) {
    const char *const cases[][2] = {
        {"grid = math.ceil(s.n / 32)", "t.lua:8: a size may only meet whole numbers"},
        {"defines.N = s.n", "macro N depends on the shape"},
        {"defines.N = 'x' .. s.n", "t.lua:7: a size may only reach"},
        {"for _ = 1, s.n do grid = grid + 1 end", "t.lua:7: bad 'for' limit"},
        {"grid = ({ [128] = 2 })[s.n] or 1", "at {\"n\":128} the script does something else"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_script("fields.general = {}", cases[i][0]);
        TUNE_SCRIPT("--gpu", "0", "--budget", "1");
        assert_refused(EXPORT("c"), cases[i][1]);
    }
}

/* No sampling of shapes would find these. */
DEFINE_TEST(an_equality_with_a_size_becomes_a_condition) {
    write_script("fields.general = {}",
                 "if s.n == 123457 or #'a==b' ~= 4 or #[[~=]] ~= 2 then grid = 2 end -- it's ==");
    TUNE_SCRIPT("--gpu", "0");
    assert_contains(exported(EXPORT("c")), "{12, 123457, -1},");
}

DEFINE_TEST(a_sweep_is_covered_within_the_loss_by_what_was_measured) {
    /* Tile 3 is best at n = 3, and 4% behind at n = 2 and n = 4. */
    write_script("", "span = 10000 + 400 * math.abs(p.tile - s.n) + (s.n == 9 and (4 - p.tile) * 9000 or 0)");
    TUNE_SCRIPT("--gpu", "0", "--shape", "n=2", "--shape", "n=3", "--shape", "n=4", "--shape", "n=9");
    TUNE_SCRIPT("--gpu", "0", "--shape", "n=1", "--set", "tile=2");
    Run run = EXPORT("defines", "--cover", "5%", "--shape", "n=2", "--shape", "n=3", "--shape", "n=4");
    assert_contains(run.err, "3 shapes are covered by 1 configuration, at most 4.0% slower");
    assert_contains(exported(run), "#define T_N_4_FP32_TILE 3\n");
    assert_contains(EXPORT("defines", "--cover", "3%").err, "5 shapes are covered by 3 configurations, at most 0.0%");
    const char *header = exported(EXPORT("defines", "--cover", "20%"));
    assert_contains(header, "#define T_N_1_FP32_TILE 2\n");
    assert_contains(header, "#define T_N_9_FP32_TILE 4\n");
    assert_lacks(header, "TILE 3\n");
}

RUN_TESTS(TEST(defines_are_selected_by_architecture),
          TEST(missing_and_stale_winners_say_what_to_run_and_leave_the_file_alone),
          TEST(unvalidated_results_are_marked_and_give_no_general_variant),
          TEST(other_binaries_than_the_validated_ones_need_asking_for_and_are_marked),
          TEST(only_an_earlier_export_is_replaced), TEST(a_module_defaults_to_the_class_of_its_tensors),
          TEST(hostile_names_stay_text), TEST(a_general_variant_needs_a_validation_that_still_holds),
          TEST(a_general_variant_that_has_not_passed_at_odd_sizes_is_left_out),
          TEST(what_tracing_cannot_follow_is_named), TEST(an_equality_with_a_size_becomes_a_condition),
          TEST(a_sweep_is_covered_within_the_loss_by_what_was_measured))
