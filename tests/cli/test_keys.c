/* Measurements are keyed by what was compiled. Runs with the real compiler, and the fake GPU. */
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "model/binary.h"
#include "model/trial.h"
#include "support/net.h"

#define KERNEL "__global__ void toy(float *y, int, int) { y[threadIdx.x] = CODE * factor; }\n"
#define EXPORT(format) TUNE("export", "--space=toy.lua", "--force", "--format", format, "-o", "toy.h")

static void replace_in(const char *path, const char *old, const char *new) {
    const char *text = test_read(path), *at = strstr(text, old);
    assert_non_null(at);
    test_write(path, test_format("%.*s%s%s", (int)(at - text), text, new, at + strlen(old)));
}

static void empty_the_cache(void) {
    static int count;
    test_setenv("TUNEFORK_CACHE", test_path(test_format("cache %d", count++)));
}

static cJSON *assert_measures(size_t expected) {
    size_t before = toy_logged("measure ");
    cJSON *result = toy_result(TOY());
    assert_int_equal(toy_logged("measure ") - before, expected);
    return result;
}

static void assert_is_finished(void) {
    empty_the_cache();
    cJSON *result = assert_measures(0);
    assert_json(result, "profile.compiles", "0");
    assert_json(result, "reused", "true");
}

DEFINE_TEST(a_comment_a_renamed_file_and_a_moved_header_cost_no_compile) {
    toy_write("{ 5000 }, { 4000 }, { 100, WRONG }", "");
    use_real_compiler_and_fake_gpu();
    test_write("toy.cu", "#include \"toy.cuh\"\nnamespace { " KERNEL "}\n");
    assert_measures(3);
    test_write("lib/factor.cuh", "// Why it is two.\n\nconstexpr float factor = 2; /* exactly */\n");
    test_write("renamed.cu", "/* A toy. */\n#include <lib/factor.cuh>\nnamespace {\n" KERNEL "}\n");
    replace_in("toy.lua", "source = 'toy.cu'", "source = 'renamed.cu', kernel = 'toy'");
    assert_true(unlink("toy.cu") == 0 && unlink("toy.cuh") == 0);
    assert_is_finished();
    assert_status(EXPORT("c"), 0);
    assert_lacks(test_read("toy.h"), "UNVALIDATED");
    test_setenv("TUNEFORK_COMPILE_WORKER", test_path("there is no compiler"));
    assert_status(EXPORT("defines"), 0);
}

DEFINE_TEST(an_edit_that_leaves_the_binaries_keeps_every_trial_and_the_winner) {
    toy_write("{ 5000 }, { 4000 }, { 100, WRONG_IN_FINALS }, { 100, code = 99 }, { 100, shared = 1 << 20 }, { 7000 },"
              "{ 8000 }, { 9000 }",
              "");
    use_real_compiler_and_fake_gpu();
    test_write("toy.cuh", "#if CODE == 99\n#error no\n#endif\nconstexpr float factor = 2;\n");
    const char *outcomes = test_json_text(json_get(assert_measures(6), "outcomes"));
    replace_in("toy.cuh", "factor = 2;", "gain = 2;\n__device__ inline int unused() { return 1; }");
    replace_in("toy.cu", "factor", "gain");
    replace_in("toy.cu", "void toy", "void renamed");
    replace_in("toy.lua", "grid", "kernel = 'renamed', grid");
    assert_status(EXPORT("defines"), 0);
    assert_status(EXPORT("c"), 0);
    assert_json(toy_result(TUNE("bench", "--space=toy.lua", "--json")), "stale", "false");
    cJSON *result = assert_measures(0);
    assert_json(result, "new_trials", "0");
    assert_json(result, "outcomes", outcomes);
    assert_int_equal(toy_winner(result), 2);
    assert_is_finished();
}

DEFINE_TEST(an_edit_is_measured_where_it_changes_the_binary) {
    toy_write("{ 5000 }, { 4000 }, { 6000 }", "");
    use_real_compiler_and_fake_gpu();
    assert_measures(3);
    test_write("toy.cuh", "constexpr float factor = CODE == 2 ? 3 : 2;\n");
    assert_fails(EXPORT("defines"), 2, "stale: its kernel sources or its plan have changed");
    assert_json(assert_measures(1), "new_trials", "1");
    assert_is_finished();
    /* The reference is the same kernel, with CODE 0. */
    replace_in("toy.cu", "CODE * factor", "CODE ? CODE * factor : 1");
    assert_fails(EXPORT("defines"), 2, "stale: the task's tensors, reference or input sets have changed");
    assert_measures(3);
}

DEFINE_TEST(after_a_real_edit_few_old_trials_are_compiled_in_vain) {
    toy_write("", test_format("%s toy.reference = function(t)\n"
                              "  return launch { code = '', kernel = 'k', grid = 1, block = 1, args = { t.y, 1, 0 } }\n"
                              "end",
                              toy_valley(60, 30)));
    assert_measures(60);
    test_write("toy.cuh", "constexpr float factor = 3;\n");
    size_t before = toy_logged("compile ");
    assert_json(toy_result(TOY("--budget=2")), "trials", "2");
    assert_in_range(toy_logged("compile ") - before, 4, 16);
    empty_the_cache();
    assert_json(toy_result(TOY("--budget=2")), "profile.compiles", "0");
}

DEFINE_TEST(a_comment_counts_only_where_the_code_holds_line_numbers) {
    toy_write("{ 5000 }", "");
    use_real_compiler_and_fake_gpu();
    replace_in("toy.lua", "grid", "options = { '-lineinfo' }, grid");
    assert_measures(1);
    replace_in("toy.cu", "__global__", "// One more line.\n__global__");
    assert_status(EXPORT("c"), 0);
    assert_measures(0);
    test_write("toy.cuh", "constexpr float factor = __LINE__ + 10;\n");
    assert_measures(1);
    replace_in("toy.cuh", "constexpr", "// One more line.\nconstexpr");
    assert_fails(EXPORT("c"), 2, "stale");
    assert_measures(1);
    assert_status(EXPORT("c"), 0);
}

DEFINE_TEST(binaries_that_differ_in_more_than_names_are_told_apart) {
    static const char *const edits[][2] = {
        {"table[2] = {1, 2}", "table[2] = {1, 3}"},
        {"tile[32]", "tile[64]"},
        {"toy(float", "__launch_bounds__(32) toy(float"},
        {"first[2] = {4, 5}, second[2] = {6, 7}", "second[2] = {4, 5}, first[2] = {6, 7}"},
        {"#define NAME toy", "#define NAME other"},
    };
    toy_write("{ 5000 }", "");
    use_real_compiler_and_fake_gpu();
    replace_in("toy.lua", "grid", "kernel = 'NAME', grid");
    test_write("toy.cu", "#define NAME toy\n"
                         "__constant__ float table[2] = {1, 2};\n"
                         "__device__ float first[2] = {4, 5}, second[2] = {6, 7};\n"
                         "__global__ void other(float *y, int i, int) { y[i] = second[i]; }\n"
                         "__global__ void toy(float *y, int i, int j) {\n"
                         "    __shared__ float tile[32];\n"
                         "    tile[i] = table[i] + first[j];\n"
                         "    __syncthreads();\n"
                         "    y[i] = tile[j];\n"
                         "}\n");
    assert_measures(1);
    for (size_t i = 0; i < COUNT_OF(edits); i++) {
        replace_in("toy.cu", edits[i][0], edits[i][1]);
        assert_measures(1);
    }
    replace_in("toy.cu", "__shared__ float tile", "__shared__ float a_longer_name");
    replace_in("toy.cu", "tile[i]", "a_longer_name[i]");
    replace_in("toy.cu", "tile[j]", "a_longer_name[j]");
    assert_measures(0);
}

DEFINE_TEST(a_header_is_in_the_key_however_it_was_included) {
    const char *const cases[][2] = {
        {"#include <lib/gain.cuh>", "options = {}"},
        {"#include <gain.cuh>", "options = { '-I', 'lib' }"},
        {"#include \"gain.cuh\"", "options = { '--include-path=lib' }"},
        {"", "options = { '--pre-include=lib/gain.cuh' }"},
        {"", "options = { '-Ilib', '-include', 'gain.cuh' }"},
        {"#include HEADER", "options = { '-D', 'HEADER=<gain.cuh>' }, include_dirs = { 'lib' }"},
        {"#include HEADER", test_format("options = { '-DHEADER=\"%s\"' }", test_path("lib/gain.cuh"))},
        {"#define Q(x) #x\n#define IN(f) Q(lib/f.cuh)\n#include IN(gain)", "options = {}"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        toy_write("{ 5000 }", "");
        use_real_compiler_and_fake_gpu();
        replace_in("toy.lua", "grid", test_format("%s, grid", cases[i][1]));
        test_write("toy.cu", test_format("%s\n" KERNEL, cases[i][0]));
        test_write("lib/gain.cuh", test_format("constexpr float factor = %zu;\n", 100 + i));
        assert_measures(1);
        test_write("lib/gain.cuh", test_format("constexpr float factor = %zu;\n", 200 + i));
        assert_fails(EXPORT("c"), 2, "stale");
        assert_measures(1);
    }
}

DEFINE_TEST(a_parameter_may_name_a_header_that_mentions_another) {
    toy_write("", "toy.params = { HEADER = { '\"a.cuh\"', '\"b.cuh\"' }, CODE = { 1, 2 } }\n"
                  "toy.plan = function(p, s, t)\n"
                  "  return launch { code = '#include HEADER', kernel = 'toy', grid = 1, block = 32,\n"
                  "                  args = { t.y, 5000, 0 } }\n"
                  "end");
    use_real_compiler_and_fake_gpu();
    test_write("a.cuh", "constexpr float factor = 3;\n" KERNEL);
    test_write("b.cuh", "constexpr float factor = 5;\n" KERNEL);
    assert_measures(4);
    replace_in("b.cuh", "5", "7");
    assert_measures(2);
}

DEFINE_TEST(the_compiler_reads_no_file_that_is_in_no_key) {
    const char *hidden = test_write("hidden.cuh", "constexpr float factor = 2;\n");
    const char *const includes[] = {test_format("#include_next \"%s\"", hidden),
                                    test_format("#inc\\\nlude <../../../../../../../../../..%s>", hidden)};
    for (size_t i = 0; i < COUNT_OF(includes); i++) {
        toy_write("{ 5000 }", "");
        use_real_compiler_and_fake_gpu();
        test_write("toy.cu", test_format("%s\n" KERNEL, includes[i]));
        assert_fails(TOY(), 2, "hidden.cuh is included in a way that tune cannot follow");
    }
}

DEFINE_TEST(a_cubin_is_compiled_again_when_a_header_of_the_toolkit_differs) {
    toy_write("{ 5000 }", "");
    use_real_compiler_and_fake_gpu();
    test_write("toy.cuh", "#include <cuda_fp16.h>\nconstexpr float factor = 2;\n");
    toy_result(TOY());
    assert_json(toy_result(TOY("--out=second")), "profile.compiles", "0");
    size_t count = 0, changed = 0;
    char **names = file_list(test_arena(), ".cache/cubins", &count);
    for (size_t i = 0; i < count; i++) {
        const char *path = test_format(".cache/cubins/%s", names[i]);
        Binary binary;
        if (!text_ends_with(path, ".bin"))
            continue;
        assert_true(binary_read(path, true, test_arena(), &binary, &(Error){0}));
        if (text_find("cuda_fp16.h", binary.headers, binary.header_count) < 0)
            continue;
        binary.headers_digest.low++;
        changed += binary_write(path, &binary, &(Error){0});
    }
    assert_true(changed >= 2);
    assert_int_equal(test_json_at(toy_result(TOY("--out=third")), "profile.compiles")->valueint, changed);
}

DEFINE_TEST(a_network_keeps_its_stages_trials_through_a_rename) {
    net_write("");
    use_real_compiler_and_fake_gpu();
    cJSON *before = toy_result(TOY());
    replace_in("toy.cuh", "factor", "gain");
    replace_in("toy.cu", "factor", "gain");
    assert_status(EXPORT("defines"), 0);
    cJSON *after = assert_measures(0);
    assert_json(after, "new_trials", "0");
    assert_json(after, "trials", test_json_text(json_get(before, "trials")));
    assert_json(after, "winner.binary_key", json_string(json_get(before, "winner"), "binary_key", ""));
    assert_is_finished();
}

DEFINE_TEST(a_result_of_older_rules_is_stale_until_it_is_tuned_again) {
    toy_write("{ 5000 }", "");
    const char *const olds[] = {"\"rules\": \"rules 0\"", "\"other\": \"field\""};
    for (size_t i = 0; i < COUNT_OF(olds); i++) {
        toy_result(TOY());
        assert_status(EXPORT("defines"), 0);
        unlink(TOY_JOURNAL);
        replace_in(TOY_WINNERS, "\"rules\": \"" MEASUREMENT_RULES "\"", olds[i]);
        assert_fails(EXPORT("defines"), 2, "validated under older rules, and running tune again validates it");
        assert_json(toy_result(TOY()), "reused", "false");
    }
    assert_status(EXPORT("defines"), 0);
}

RUN_TESTS(TEST(a_comment_a_renamed_file_and_a_moved_header_cost_no_compile),
          TEST(an_edit_that_leaves_the_binaries_keeps_every_trial_and_the_winner),
          TEST(an_edit_is_measured_where_it_changes_the_binary),
          TEST(after_a_real_edit_few_old_trials_are_compiled_in_vain),
          TEST(a_comment_counts_only_where_the_code_holds_line_numbers),
          TEST(binaries_that_differ_in_more_than_names_are_told_apart),
          TEST(a_header_is_in_the_key_however_it_was_included),
          TEST(a_parameter_may_name_a_header_that_mentions_another), TEST(the_compiler_reads_no_file_that_is_in_no_key),
          TEST(a_cubin_is_compiled_again_when_a_header_of_the_toolkit_differs),
          TEST(a_network_keeps_its_stages_trials_through_a_rename),
          TEST(a_result_of_older_rules_is_stale_until_it_is_tuned_again))
