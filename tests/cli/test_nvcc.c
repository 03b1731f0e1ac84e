/* Sources that only nvcc compiles. These are skipped where there is none. */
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
    assert_lacks(run.out, "UNVALIDATED");
}

DEFINE_TEST(sources_are_linked_and_a_missing_function_is_named) {
    use_nvcc();
    const char *code = "extern __device__ float shade(float);\n"
                       "__global__ void k(const float *x, float *y) { y[0] = shade(x[0]); }\n";
    test_write("shade.cu", "__device__ float shade(float x) { return GAIN * x; }\n");
    write_launch(code, "GAIN = { 2 }", "link = { 'shade.cu' }");
    assert_status(CHECK("--compile=1"), 0);
    write_launch(code, "", "options = { '-rdc=true' }");
    assert_refused("shade");
}

DEFINE_TEST(a_script_cannot_have_nvcc_run_a_program) {
    use_nvcc();
    const char *code = "#include <vector>\n__global__ void k(const float *x, float *y) {}\n";
    write_launch(code, "", "options = { '--compiler-bindir=.' }");
    assert_refused("'--compiler-bindir=.' is not among the options");
    write_launch(test_format("static_assert(sizeof TEXT == 7);\n%s", code), "", "options = { '-DTEXT=\"$HOME,\"' }");
    assert_status(CHECK("--compile=1"), 0);
}

RUN_TESTS(TEST(a_file_with_host_code_is_tuned_and_exported_from_any_cache),
          TEST(sources_are_linked_and_a_missing_function_is_named), TEST(a_script_cannot_have_nvcc_run_a_program))
