/* What `tune check` says of a launch's arguments, limits and macros, with NVRTC alone. */
#include "support/one_kernel.h"

static const char COPY[] = "__global__ void k(const float *x, float *y) { y[threadIdx.x] = x[threadIdx.x]; }\n";

DEFINE_TEST(a_struct_needs_each_of_its_members) {
    static const char *const cases[][2] = {
        {"{ t.x, t.y }", "has 4 members, but the plan passes 2; they are v.x, v.stride, v.gain.x, v.gain.y"},
        {"{ t.x, 1, { 1.0, 2.0 } }", "k.lua:6: v.stride in argument 1 of k must be i64"},
        {"{ 1, i64(1), { 1.0, 2.0 } }", "v.x in argument 1 of k must be an address"},
        {"{ t.x, i64(1), { 1.0, 2.0 } }", "v.x in argument 1 of k points to i32, but the plan passes a tensor of f32"},
        {"{}", "has 24 bytes, but the plan passes an empty struct"},
    };
    const char *code = "struct View { const int *x; long stride; float2 gain; };\n__global__ void k(View v) {}";
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_launch(code, "", test_format("args = { %s }", cases[i][0]));
        assert_refused(cases[i][1]);
    }
    write_launch(code, "", "args = { { reinterpret(t.x), i64(1), { 1.0, 2.0 } } }");
    assert_status(CHECK("--compile=1"), 0);
}

DEFINE_TEST(what_the_driver_would_refuse_is_refused_with_the_scripts_line) {
    static const char *const cases[][3] = {
        {"__launch_bounds__(32)", "", "k.lua:6: k: its"},
        {"__cluster_dims__(2)", "grid = 3", "k.lua:6: the grid is not a whole number of the clusters"},
        {"__cluster_dims__(2)", "grid = 4, cluster = 4", "k.lua:6: k demands a cluster of 2 x 1 x 1"},
        {"", "grid = 133, cooperative = true, shared_bytes = 200000", "k.lua:6: the blocks of a cooperative launch"},
        {"", "args = { t.x, tensor_map { buffer = t.x, dims = { 64 }, box = { 4 }, element_strides = { 9 } } }",
         "k.lua:6: a tensor map's element_strides may be at most 8"},
        {"", "args = { t.x, tensor_map { buffer = t.x, dims = { 64 }, box = { 4 }, type = 'i32', nan_fill = true } }",
         "k.lua:6: a tensor map's nan_fill needs"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_launch(test_format("__global__ void %s k(const float *x, float *y) {}", cases[i][0]), "", cases[i][1]);
        assert_refused(cases[i][2]);
    }
}

DEFINE_TEST(any_architectures_of_the_compilers_are_checked_together) {
    write_launch(test_format("#if __CUDA_ARCH__ == 870\n#error not here\n#endif\n%s", COPY), "", "");
    Run run = CHECK("--compile=1", "--arch=sm_80,87", "--arch=sm_90a", "--json");
    const cJSON *result = test_json(run.out);
    assert_status(run, 1);
    assert_json(result, "shapes.0.compiled.0.outcome", "compiled");
    assert_json(result, "shapes.1.arch", "87");
    assert_json(result, "shapes.1.compiled.0.outcome", "compile_error");
    assert_json(result, "shapes.2.compiled.0.outcome", "compiled");
    assert_contains(CHECK("--arch=all").out, "sm_87");
    assert_fails(CHECK("--arch=sm_91"), 2, "sm_87");
}

DEFINE_TEST(the_whole_log_is_shown) {
    const char *code = COPY;
    for (int i = 0; i < 40; i++)
        code = test_format("%s__device__ int v%d = missing_%d;\n", code, i, i);
    write_launch(code, "", "");
    assert_refused("missing_39");
}

DEFINE_TEST(a_parameter_stays_out_of_other_kernels_and_the_toolkits_headers) {
    test_write("mma.h", "#error the toolkit's was meant\n");
    write_launch("#include <mma.h>\n"
                 "template <class T> __global__ void other(T *y, int block_size) { y[block_size] = 0; }\n"
                 "__global__ void k(const float *x, float *y) { static_assert(block_size + T + a == 67); }\n",
                 "block_size = { 64 }, T = { 1 }, a = { 2 }", "");
    assert_status(CHECK("--compile=1"), 0);
}

DEFINE_TEST(fixed_width_integers_are_those_of_nvcc) {
    write_launch(test_format("#include <stdint.h>\n#include <cuda/std/cstdint>\n#include <cuda_pipeline.h>\n"
                             "__device__ void f(int64_t *a, uint64_t *b) { long *c = a; unsigned long *d = b; }\n%s",
                             COPY),
                 "", "");
    assert_status(CHECK("--compile=1"), 0);
}

DEFINE_TEST(without_nvcc_host_code_gets_the_remedy) {
    write_launch(test_format("#include <vector>\n%s", COPY), "", "");
    assert_refused("there is no nvcc to try");
}

DEFINE_TEST(without_nvcc_a_function_with_no_execution_space_is_the_devices) {
    write_launch(test_format("int twice(int x) { return 2 * x; }\n%s", COPY), "", "");
    assert_status(CHECK("--compile=1"), 0);
}

DEFINE_TEST(paths_and_flags_come_from_a_compilation_database) {
    test_write("my include/gain.h", "#define GAIN (BASE + 1)\n");
    test_write("out/flags.rsp", "-I\"../my include\"");
    test_write("out/compile_commands.json",
               "[{\"directory\": \".\", \"file\": \"../other.cu\", \"command\": \"nvcc -DBASE=7 -c ../other.cu\"},"
               " {\"directory\": \".\", \"file\": \"../k.cu\", \"command\": \"nvcc -D BASE=2 --options-file flags.rsp "
               "-gencode arch=compute_80,code=sm_80 -Xcompiler -DBASE=9 -O3 -std=c++20 -o k.o -c ../k.cu\"}]");
    write_launch(test_format("#include <gain.h>\nstatic_assert(GAIN == 3 && __cplusplus > 202000);\n%s", COPY), "",
                 "compile_commands = 'out/compile_commands.json'");
    assert_status(CHECK("--compile=1"), 0);
}

RUN_TESTS(TEST(a_struct_needs_each_of_its_members), TEST(what_the_driver_would_refuse_is_refused_with_the_scripts_line),
          TEST(any_architectures_of_the_compilers_are_checked_together), TEST(the_whole_log_is_shown),
          TEST(a_parameter_stays_out_of_other_kernels_and_the_toolkits_headers),
          TEST(fixed_width_integers_are_those_of_nvcc), TEST(without_nvcc_host_code_gets_the_remedy),
          TEST(without_nvcc_a_function_with_no_execution_space_is_the_devices),
          TEST(paths_and_flags_come_from_a_compilation_database))
