/* Runs with the real compiler, and the fake GPU. */
#include <string.h>

#include "base/file.h"
#include "base/install.h"
#include "support/toy.h"

/* It also compiles the GPU worker's own kernels. */
static void use_real_compiler(void) {
    test_setenv("TUNEFORK_COMPILE_WORKER", NULL);
    test_setenv("TUNEFORK_GPU_WORKER", test_program("fake_gpu_worker"));
    if (!file_exists(test_program("../tune-compile-worker")))
        skip();
}

DEFINE_TEST(the_manuals_first_script_tunes) {
    use_real_compiler();
    const char *start = strstr(test_read(install_data(test_arena(), "docs/lua.md")), "```lua\n") + strlen("```lua\n");
    test_write("saxpy.lua", arena_slice(test_arena(), start, (size_t)(strstr(start, "```") - start)));
    test_write("saxpy.cu", "__global__ void saxpy(const float *x, float *y, int n) {\n"
                           "    int first = (blockIdx.x * blockDim.x + threadIdx.x) * vec * unroll;\n"
                           "    for (int i = first; i < first + vec * unroll && i < n; i++)\n"
                           "        y[i] += 2 * x[i];\n"
                           "}\n");
    assert_json(toy_result(TUNE("check", "--space=saxpy.lua", "--json")), "allowed", "24");
    assert_json(toy_result(TUNE("check", "--space=saxpy.lua", "--json", "--shape=n=7")), "allowed", "12");
    test_setenv("FAKE_SPANS", "hash");
    cJSON *result = toy_result(TUNE("--space=saxpy.lua", "--json"));
    assert_json(result, "outcomes", "{\"timed\":24}");
    assert_true(test_json_at(result, "winner.registers")->valueint > 0);
    /* Six of the variants', since `block` is no macro, and a few for validation and the baseline. */
    assert_in_range(test_json_at(result, "profile.compiles")->valueint, 7, 12);
    assert_json(toy_result(TUNE("--space=saxpy.lua", "--json")), "profile.compiles", "0");
    Run bench = TUNE("bench", "--space=saxpy.lua", "--json");
    assert_json(toy_result(bench), "baseline_us", test_json_text(test_json_at(result, "baseline.span_us")));
    assert_contains(TUNE("--space=saxpy.lua").out, "vs baseline");
}

DEFINE_TEST(static_and_dynamic_shared_memory_count_together) {
    toy_write("", "for v, kilobytes in ipairs { 47, 48, 100, 226, 227, 300 } do\n"
                  "  variants[v] = { 5000, shared = kilobytes << 10, code = 1 }\n"
                  "end");
    use_real_compiler_and_fake_gpu();
    test_write("toy.cu", "__global__ void toy(float *y, int i, int j) {\n"
                         "    __shared__ float tile[256];\n"
                         "    tile[threadIdx.x] = y[i];\n"
                         "    __syncthreads();\n"
                         "    y[threadIdx.x] = tile[j];\n"
                         "}\n");
    assert_json(toy_result(TOY()), "outcomes", "{\"timed\":4,\"rejected\":2}");
    assert_json(toy_trial(1), "shared_bytes", "49152");
    assert_trial(5, "rejected", "1024 static and 232448 dynamic bytes");
    assert_trial(6, "rejected", "limit of 232448");
}

DEFINE_TEST(names_and_arguments_are_checked_against_the_compiled_kernel) {
    static const char *const cases[][3] = {
        {"", "timed", ""},
        {"kernel = 'ns::ad<half, 4>'", "compile_error", "\"ad\""},
        {"constants = { ['ns::wieghts'] = t.y }", "compile_error", "wieghts"},
        {"defines = { BROKEN = 1 }", "compile_error", "add.cu(3): catastrophic error: #error directive: no such tile"},
        {"options = { '--no-such-option' }", "compile_error", "--no-such-option"},
        {"args = { t.y, 5000, 0 }", "refused", "takes 4 arguments, but the plan passes 3"},
        {"args = { t.y, i64(5000), 0, f16(1) }", "refused",
         "argument 2 of ns::add<half, 4> must be an integer or pointer of 4"},
        {"args = { t.y, 5000, 0.0, f16(1) }", "refused", "passes f32"},
        {"args = { 1, 5000, 0, f16(1) }", "refused", "argument 1"},
        {"args = { t.y, 5000, 0, 1.0 }", "refused", "argument 4"},
        {"block = 2048", "rejected", "limit of 1024"},
    };
    const char *variants = "";
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        variants = test_format("%s { change = function(t) return { %s } end },", variants, cases[i][0]);
    toy_write(variants, "toy.params.TILE = { 4 }\n"
                        "toy.plan = function(p, s, t)\n"
                        "  local fields = { source = 'add.cu', kernel = 'ns::add<half, TILE>', grid = 1, block = 32,\n"
                        "                   constants = { ['ns::weights'] = t.y }, args = { t.y, 5000, 0, f16(1) } }\n"
                        "  for name, value in pairs(variants[p.v].change(t)) do fields[name] = value end\n"
                        "  return launch(fields)\n"
                        "end");
    use_real_compiler_and_fake_gpu();
    test_write("add.cu", "#include <cuda_fp16.h>\n"
                         "#ifdef BROKEN\n#error no such tile\n#endif\n"
                         "namespace ns {\n"
                         "__constant__ float weights[32];\n"
                         "template <typename T, int TILE> __global__ void add(float *y, int i, int, T x) {\n"
                         "    y[i] = weights[TILE] + float(x);\n"
                         "}\n"
                         "}\n");
    assert_int_equal(toy_winner(toy_result(TOY())), 1);
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_trial((int)i + 1, cases[i][1], cases[i][2]);
    assert_status(TUNE("check", "--space=toy.lua", "--compile=1", "--set=v=1"), 0);
    assert_fails(TUNE("check", "--space=toy.lua", "--compile=2", "--set=v=1,6"), 1, "1 of 2 samples");
}

DEFINE_TEST(with_no_gpu_samples_are_compiled_and_a_recorded_run_is_replayed) {
    use_real_compiler();
    test_setenv("FAKE_GPUS", "");
    Run run = TUNE("--space=gemm_gelu.lua");
    assert_status(run, 0);
    assert_contains(run.err, "there is no GPU");
    assert_contains(run.out, "compiled: ");
    assert_contains(run.out, "Replay: gemm_gelu");
    assert_contains(run.out, "winner");
    run = TUNE("--space=gemm_gelu.lua", "--json");
    assert_json(toy_result(run), "replay", "true");
    assert_false(file_is_folder("reports"));
}

DEFINE_TEST(a_header_that_was_missing_is_looked_for_again) {
    toy_write("{ 5000 }, { 4000 }, { 100 }", "");
    use_real_compiler_and_fake_gpu();
    test_write(
        "toy.cuh",
        "#if CODE == 2\n#include <not_installed.h>\n#elif CODE == 3\n#error no\n#endif\nconstexpr float factor = 2;\n");
    assert_json(toy_result(TOY()), "outcomes.compile_error", "2");
    cJSON *again = toy_result(TOY());
    assert_json(again, "new_trials", "1");
    assert_json(again, "outcomes.compile_error", "2");
    assert_json(again, "reused", "true");
}

DEFINE_TEST(paths_and_comments_need_not_be_utf8) {
    toy_write("{ 5000 }", "");
    use_real_compiler_and_fake_gpu();
    test_write("toy.cuh", "// d\xE9j\xE0 vu\nconstexpr float factor = sizeof \"\xE9\"; /* \xB5s */\n");
    test_setenv("TUNEFORK_CACHE", test_path("caf\xE9"));
    assert_int_equal(toy_winner(toy_result(TOY())), 1);
}

RUN_TESTS(TEST(with_no_gpu_samples_are_compiled_and_a_recorded_run_is_replayed), TEST(the_manuals_first_script_tunes),
          TEST(static_and_dynamic_shared_memory_count_together),
          TEST(names_and_arguments_are_checked_against_the_compiled_kernel),
          TEST(a_header_that_was_missing_is_looked_for_again), TEST(paths_and_comments_need_not_be_utf8))
