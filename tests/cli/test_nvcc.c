/* Sources that only nvcc compiles. These are skipped where there is none. */
#include <string.h>

#include "support/one_kernel.h"

DEFINE_TEST(a_file_with_host_code_is_tuned_and_exported_from_any_cache) {
    use_nvcc();
    write_launch("#include <algorithm>\n"
                 "constexpr int twice(int n) { return 2 * n; }\n"
                 "constexpr int TWO = twice(1);\n"
                 "struct Pair { float *y; short n; };\n"
                 "namespace { __constant__ float table[64]; }\n"
                 "template <int W> static __global__ void k(Pair p) {\n"
                 "    constexpr uint step = TWO * W;\n"
                 "    p.y[step] = table[p.n];\n"
                 "}\n"
                 "int main() { k<3><<<1, 1>>>({}); }\n",
                 "W = { 1, 2 }", "kernel = 'k<W>', args = { { t.y, i16(1) } }, constants = { table = t.x }");
    cJSON *result = toy_result(TUNE("--space=k.lua", "--gpu=0", "--json", "--jobs=1"));
    assert_json(result, "outcomes", "{\"timed\":2}");
    assert_contains(CHECK("--compile=1").out, "by nvcc ");
    test_setenv("TUNEFORK_CACHE", test_path("another cache"));
    Run run = TUNE("export", "--space=k.lua", "--format=c", "-o", "-");
    assert_status(run, 0);
    assert_contains(run.out, "compiled by nvcc ");
}

DEFINE_TEST(what_another_nvcc_compiled_is_measured_again) {
    use_nvcc();
    write_launch("constexpr int one() { return 1; }\nconstexpr int ONE = one();\n"
                 "__global__ void k(const float *x, float *y) { y[0] = ONE * W; }\n",
                 "W = { 1 }", "");
    const char *const run[] = {"--space=k.lua", "--gpu=0", "--json", "--jobs=1"};
    assert_json(toy_result(TUNE(run[0], run[1], run[2], run[3])), "new_trials", "1");
    assert_json(toy_result(TUNE(run[0], run[1], run[2], run[3])), "reused", "true");
    const char *newer =
        test_write("nvcc", test_format("#!/bin/sh\n[ \"$1\" != --version ] || exec echo 'release, V13.99.0'\n"
                                       "exec '%s' \"$@\"\n",
                                       toolchain_find_nvcc(test_arena())));
    assert_status(RUN("chmod", "+x", newer), 0);
    test_setenv("TUNEFORK_NVCC", test_path("nvcc"));
    cJSON *again = toy_result(TUNE(run[0], run[1], run[2], run[3]));
    assert_json(again, "new_trials", "1");
    assert_json(again, "reused", "false");
    assert_contains(TUNE("export", "--space=k.lua", "--format=c", "-o", "-").out, "compiled by nvcc 13.99.0");
}

/* Whether a variant came first or followed others, or met no fork server, must not show. */
DEFINE_TEST(a_held_front_end_gives_each_variant_its_own_code_and_errors) {
    use_nvcc();
    test_write("gain.h", "constexpr int gain() { return GAIN; }\nconstexpr int FACTOR = gain();\n");
    write_launch("#include \"gain.h\"\n"
                 "template <int W> __global__ void k(const float *x, float *y) {\n"
                 "    static_assert(W != 2, \"not two\");\n"
                 "    __shared__ float room[W * FACTOR];\n"
                 "    room[threadIdx.x] = *x;\n"
                 "    *y = room[int(x[1])];\n"
                 "}\n",
                 "W = { 3, 2, 4 }, GAIN = { 10, 100 }", "kernel = 'k<W>'");
    for (int is_held = 1; is_held >= 0; is_held--) {
        const cJSON *compiled =
            test_json_at(test_json(CHECK(is_held ? "--compile=6" : "--compile=2", "--json").out), "compiled");
        assert_int_equal(json_count(compiled), is_held ? 6 : 2);
        for (const cJSON *variant = compiled->child; variant; variant = variant->next) {
            int width = test_json_at(variant, "config.W")->valueint,
                gain = test_json_at(variant, "config.GAIN")->valueint;
            assert_int_equal(test_json_at(variant, "shared_bytes")->valueint, width == 2 ? 0 : 4 * width * gain);
            const char *error = strstr(json_string(variant, "detail", ""), "k.cu(3): error: static assertion");
            assert_int_equal(error != NULL, width == 2);
            assert_lacks(error ? error + 1 : "", "k.cu(3)");
        }
        test_setenv("TUNEFORK_FORK_SERVER", test_path("missing.so"));
        test_setenv("TUNEFORK_CACHE", test_path("another cache"));
    }
}

DEFINE_TEST(sources_are_linked_and_a_missing_function_is_named) {
    use_nvcc();
    const char *code = "extern __device__ float shade(float);\n"
                       "__global__ void k(const float *x, float *y) { y[0] = shade(x[0]); }\n";
    /* Libraries such as CuTe ask the preprocessor whether they may use the architecture's own instructions. */
    test_write("shade.cu", "#ifdef __CUDA_ARCH_FEAT_SM90_ALL\n"
                           "__device__ float shade(float x) { return GAIN * x; }\n"
                           "#endif\n");
    write_launch(code, "GAIN = { 2 }", "link = { 'shade.cu' }");
    assert_status(CHECK("--compile=1", "--arch=sm_90"), 0);
    write_launch(code, "", "options = { '-rdc=true' }");
    assert_refused("shade");
    assert_contains(TUNE("init", "draft", "--kernel=k.cu").out, "TODO: other sources define");
}

DEFINE_TEST(a_script_cannot_have_nvcc_run_a_program) {
    use_nvcc();
    const char *code = "#include <vector>\n__global__ void k(const float *x, float *y) {}\n";
    write_launch(code, "", "options = { '--compiler-bindir=.' }");
    assert_refused("'--compiler-bindir=.' is not among the options");
    write_launch(test_format("static_assert(sizeof TEXT == 7);\n%s", code), "", "options = { '-DTEXT=\"$HOME,\"' }");
    assert_status(CHECK("--compile=1"), 0);
}

DEFINE_TEST(generated_kernels_neither_go_to_nvcc_nor_warn) {
    use_nvcc();
    use_real_compiler_and_fake_gpu();
    test_write("k.lua",
               "return task { name = 'k', shapes = { s = {} }, tensors = function() return {\n"
               "  x = input('f32', 64, 4, 66, 66), w = input('f32', 8, 4, 3, 3),\n"
               "  y = output('f32', 64, 8, 32, 32) } end,\n"
               "  reference = function(t) return { y = ref.max_pool(ref.conv(t.x, t.w), { size = 2 }) } end }");
    const char *out = CHECK("--compile=1", "--precision=tf32").out;
    assert_contains(out, "compiled: patches");
    assert_true(!strstr(out, "nvcc") && !strstr(out, "warning"));
}

RUN_TESTS(TEST(a_file_with_host_code_is_tuned_and_exported_from_any_cache),
          TEST(a_held_front_end_gives_each_variant_its_own_code_and_errors),
          TEST(sources_are_linked_and_a_missing_function_is_named), TEST(what_another_nvcc_compiled_is_measured_again),
          TEST(a_script_cannot_have_nvcc_run_a_program), TEST(generated_kernels_neither_go_to_nvcc_nor_warn))
