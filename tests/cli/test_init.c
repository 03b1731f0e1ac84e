/* tune init, and the tutorial that starts with it. */
#include <stdio.h>
#include <string.h>

#include "support/one_kernel.h"

/* Drafts k.lua, which must have each of the parts and compile. */
#define assert_drafted(run, ...) check_draft(run, (const char *[]){__VA_ARGS__, NULL})
static void check_draft(Run run, const char *const *parts) {
    assert_status(run, 0);
    for (; *parts; parts++)
        assert_contains(test_read("k.lua"), *parts);
    use_real_compiler_and_fake_gpu();
    assert_status(CHECK("--compile=1"), 0);
    remove("k.lua");
}

static Run init_from(const char *code) {
    return TUNE("init", "k", "--kernel", test_write("k.cu", code));
}

DEFINE_TEST(the_starter_compiles_and_is_never_replaced) {
    assert_status(TUNE("init", "my work/first try"), 0);
    assert_status(TUNE("check", "--space", "my work/first try.lua", "--shape", "small", "--compile", "1"), 0);
    assert_contains(test_read("my work/.luarc.json"), "search_spaces/annotations");
    test_write("my work/first try.lua", "mine");
    assert_status(TUNE("init", "my work/first try"), 2);
    assert_string_equal(test_read("my work/first try.lua"), "mine");
    test_write("blur.cu", "mine");
    assert_contains(TUNE("init", "blur").err, "add --kernel blur.cu");
    assert_string_equal(test_read("blur.cu"), "mine");
    assert_status(TUNE("init", "a\"b"), 2);
}

DEFINE_TEST(a_draft_follows_the_signature_and_the_macros) {
    test_write("src/k.cu", "#ifndef TILE\r\n#define TILE 16\r\n#endif\r\n#define TAPS 3\r\n"
                           "// __global__ void old(int *a) {} IN_COMMENT\n"
                           "constexpr int SIDE = TAPS + 2;\n__constant__ short table[SIDE * 2];\n"
                           "__global__ void other(float *a) {}\n"
                           "template <typename T, int ITEMS = 2>\n"
                           "__global__ void __launch_bounds__(BLOCK_SIZE)\n"
                           "blur(T *out, double *__restrict__ sums, const unsigned char *in,\n"
                           "     float gain, size_t n) {\n"
                           "    size_t i = blockIdx.x * BLOCK_SIZE * ITEMS * TILE;\n"
                           "#if USE_GAIN\n    out[i] = gain * in[i];\n#else\n    out[i] = in[i];\n#endif\n"
                           "#pragma unroll loop_unroll_factor_j\n"
                           "    for (int j = 0; j < SIDE; j++) sums[i] += table[j];\n}\n");
    Run run = TUNE("init", "blur", "--kernel", "src/k.cu");
    assert_status(run, 0);
    assert_contains(run.out, "the file also has other");
    assert_contains(run.out, ": TODO: to tune TAPS");
    static const char *const expected[] = {
        "out = output(\"f32\", s.n)",
        "sums = inout(\"f64\", s.n)",
        "[\"in\"] = input(\"u8\", s.n)",
        "table = input(\"i16\", 10)",
        "TILE = { 8, 16, 32 }",
        "USE_GAIN = { 0, 1 }",
        "block = { p.BLOCK_SIZE }",
        "\"blur<float, ITEMS>\"",
        "default = { TILE = 16, loop_unroll_factor_j = 0, ITEMS = 2 }",
        "u64(s.n), -- n",
        "TODO: the right answer",
    };
    for (size_t i = 0; i < COUNT_OF(expected); i++)
        assert_contains(test_read("blur.lua"), expected[i]);
    assert_lacks(test_read("blur.lua"), "IN_COMMENT");
    assert_status(TUNE("check", "--space", "blur.lua", "--compile", "2"), 0);
    use_real_compiler_and_fake_gpu();
    run = TUNE("--space", "blur.lua");
    assert_status(run, 2);
    assert_contains(run.err, "--no-reference");
}

DEFINE_TEST(a_draft_knows_namespaces_vector_types_and_what_headers_define) {
    test_write("common.cuh", "#define FULL_MASK 0xffffffff\nconstexpr int TAPS = 3;\ntypedef double real;\n");
    test_write("k.cu", "#include \"common.cuh\"\n#ifndef THREADS\n#define THREADS (256u)\n#endif\n"
                       "#define INDEX short\nenum Mode { ADD, MUL };\nnamespace closed {}\n"
                       "namespace image { __constant__ int low, high[TAPS];\nnamespace detail {\n"
                       "template <typename T = unsigned char>\n"
                       "__global__ void k(float4 *out, const real *a, const INDEX *b, const T *c, int n) {\n"
                       "    out[THREADS].x = __shfl_sync(FULL_MASK, a[ADD], MUL) + low + high[n];\n} } }\n"
                       "#ifndef __CUDACC_RTC__\nint main() {}\n#endif\n");
    Run run = TUNE("init", "k", "--kernel", "k.cu");
    assert_status(run, 0);
    static const char *const expected[] = {
        "out = output(\"f32\", s.n, 4)", "a = input(\"f64\", s.n)",
        "b = input(\"i16\", s.n)",       "c = input(\"u8\", s.n)",
        "high = input(\"i32\", 3)",      "[\"image::low\"] = t.low",
        "\"image::detail::k<>\"",        "params = {\n    THREADS = { 128, 256, 512 },\n  },",
    };
    for (size_t i = 0; i < COUNT_OF(expected); i++)
        assert_contains(test_read("k.lua"), expected[i]);
    assert_status(TUNE("check", "--space", "k.lua", "--compile", "1"), 0);
}

DEFINE_TEST(a_kernel_can_include_what_it_would_under_nvcc) {
    test_write("k.cu", "#include <cuda.h>\n#include <float.h>\n#include <cstdint>\n#include <mma.h>\n"
                       "#if UINTPTR_MAX <= UINT32_MAX\n#error narrow\n#endif\n#include <cuda/std/cstdint>\n"
                       "#define NDEBUG\n#include <cassert>\n__device__ void f() { assert(never_compiled()); }\n"
                       "__global__ void k(float *y, std::uint32_t n) { y[n] = FLT_MAX; }\n");
    assert_status(TUNE("init", "k", "--kernel", "k.cu"), 0);
    Run run = TUNE("check", "--space", "k.lua", "--compile", "1");
    assert_status(run, 0);
    assert_lacks(run.out, "redefinition");
}

DEFINE_TEST(a_draft_tells_sizes_and_threads_from_what_resembles_them) {
    assert_drafted(init_from("enum Mode { ADD, MUL };\nstruct Cap { union { char none; float value; }; int *data; };\n"
                             "template <int BLOCK_SIZE, int THREADS>\n"
                             "__global__ void k(float *y, long n, Mode mode, Cap cap, cudaTextureObject_t image) {\n"
                             "    y[n] = tex1Dfetch<float>(image, mode) * cap.value * *cap.data;\n"
                             "}\n"
                             "template __global__ void k<16, 0>(float *, long, Mode, Cap, cudaTextureObject_t);\n"
                             "template __global__ void k<16, 64>(float *, long, Mode, Cap, cudaTextureObject_t);\n"),
                   "i64(s.n), -- n", "1, -- mode", "f32(1), -- cap.value", "t.cap, -- cap.data",
                   "block = { p.THREADS }", "THREADS = 64 }", "TODO: the kernel uses a texture");
    Run run = init_from("struct Divisor { lost::type impl; __device__ int get() { return impl; } };\n"
                        "__global__ void k(Divisor d) {}");
    assert_fails(run, 2, "lost::type impl;");
}

DEFINE_TEST(a_header_in_the_working_folder_is_taken_only_where_the_script_says_so) {
    test_write("here.h", "\n");
    test_write("a/b/k.cu", "#include \"here.h\"\n__global__ void k(float *y) { *y = 1; }\n");
    assert_contains(TUNE("init", "a/b/k", "--kernel", "a/b/k.cu").out, "TODO: these folders");
    assert_status(TUNE("check", "--space", "a/b/k.lua", "--compile", "1"), 0);
    char *script = arena_string(test_arena(), test_read("a/b/k.lua"));
    assert_contains(script, "include_dirs = { \"../..\" }");
    memset(strstr(script, "include_dirs"), '-', 2);
    test_write("a/b/k.lua", script);
    assert_contains(TUNE("check", "--space", "a/b/k.lua", "--compile", "1").out, "source file \"here.h\"");
}

DEFINE_TEST(the_compiler_says_what_is_missing_and_how_pointers_are_used) {
    assert_drafted(init_from("struct View { float *unused; void *from; real *to; bool on; };\n"
                             "__global__ void k(View v, half *h, int **lists, int *count, float gain = fmaxf(1, 2)) {\n"
                             "    extern __shared__ real room[];\n"
                             "    real *to = v.to + passes * threadIdx.x;\n"
                             "    *to = room[lists[0][1]] + *(float *)v.from + float(*h);\n"
                             "    atomicAdd(count, 1);\n"
                             "}"),
                   "nullptr, -- v.unused", "from = input(\"u8\", s.n), -- TODO: the type", "to = output(\"f32\"",
                   "false, -- v.on", "h = input(\"f16\"", "pointers { t.lists }", "count = inout(\"i32\"",
                   "real = { \"float\" }", "TODO: nothing defines passes", "--pre-include=cuda_fp16.h", "shared_bytes");
}

DEFINE_TEST(a_draft_has_what_host_code_must_do_for_the_kernel) {
    assert_drafted(init_from("#include <cooperative_groups.h>\n__device__ short table[5];\n"
                             "__global__ void k(float *y) { cooperative_groups::this_grid().sync(); *y = table[4]; }"),
                   "cooperative = true", "table = input(\"i16\", 5)", "constants = { table = t.table }");
}

DEFINE_TEST(a_draft_has_what_kernel_launchers_pragmas_state) {
    assert_drafted(
        init_from("#pragma kernel tune(threads = 96, 160) tune(depth = 3, 5)\n"
                  "#pragma kernel block_size(threads) grid_divisor(threads * depth) problem_size(n)\n"
                  "#pragma kernel buffers(y[n / 2]) restriction(threads * depth < 500 && depth != n) new(1)\n"
                  "template <int depth> __global__ void k(float *y, int n) { y[threads] = depth; }"),
        "threads = { 96, 160 }", "depth = { 3, 5 }", "block = { p.threads }", "grid_div = { p.threads * p.depth }",
        "y = output(\"f32\", s.n // 2)", "function(threads, depth, n) return threads * depth < 500 and depth ~= n end",
        "TODO: the pragma new(1) is not carried over");
}

DEFINE_TEST(a_template_that_cannot_be_guessed_is_never_drafted_in_silence) {
    Run run = init_from("template <int W> __global__ void k(const short *x) { static_assert(W == 77); }");
    assert_contains(run.out, "TODO: the kernel does not compile with the first values");
    assert_contains(test_read("k.lua"), "x = input(\"i16\"");
    remove("k.lua");
    assert_fails(init_from("__device__ float twice(float v) { return 2 * v; }\n"
                           "template <float (*F)(float), int W> __global__ void k(float *y) { y[W] = F(1); }"),
                 2, "--name 'k<...>'");
    assert_drafted(TUNE("init", "k", "--kernel=k.cu", "--name=k<twice, 8>"), "\"k<twice, W>\"", "W = { 4, 8, 16 }");
    assert_fails(init_from("__global__ void k(float *y) { y[0] = lost(1); }"), 2, "\"lost\" is undefined");
    assert_false(file_exists("k.lua"));
}

DEFINE_TEST(the_instances_that_host_code_launches_give_the_template_arguments) {
    use_nvcc();
    assert_drafted(
        init_from("constexpr int next(int i) { return i + 1; }\n"
                  "__host__ __device__ int row(int i) { return next(i); }\n"
                  "namespace n { template <int> struct Tile { int rows; };\n"
                  "template <class T, int W> __global__ void k(T tile, float *y) { y[row(tile.rows)] = W; } }\n"
                  "int main() { n::k<n::Tile<3>, 5><<<1, 1>>>({}, 0); n::k<n::Tile<3>, 7><<<1, 1>>>({}, 0); }"),
        "\"n::k<n::Tile<3>, W>\"", "W = { 5, 7 }", "1, -- tile.rows", "--expt-relaxed-constexpr");
}

DEFINE_TEST(functions_among_the_template_arguments_are_named_as_in_the_source) {
    use_nvcc();
    assert_drafted(init_from("static __device__ float twice(float x) { return 2 * x; }\n"
                             "template <class T> __device__ T same(const T &x) { return x; }\n"
                             "template <float (*F)(float), float (*G)(const float &)>\n"
                             "static __global__ void k(float *y) { *y = F(G(*y)); }\n"
                             "int main() { k<twice, same<float>><<<1, 1>>>(0); }"),
                   "\"k<&twice, &same<float>>\"");
}

DEFINE_TEST(an_overloaded_kernel_is_chosen_by_a_cast) {
    if (!toolchain_find_program("c++filt", test_arena()))
        skip();
    assert_drafted(init_from("__global__ void k(float *y) { *y = 1; }\n__global__ void k(double *y) { *y = 2; }"),
                   "static_cast<void (*)(float*)>(k)", "k(double*), which --name chooses");
    assert_status(TUNE("init", "wide", "--kernel=k.cu", "--name=k(double *)"), 0);
    assert_contains(test_read("wide.lua"), "y = output(\"f64\"");
}

DEFINE_TEST(a_file_without_a_kernel_is_refused) {
    Run run = TUNE("init", "k", "--kernel", test_write("k.cu", "__device__ void f() {}"));
    assert_status(run, 2);
    assert_contains(run.err, "no __global__ function");
}

DEFINE_TEST(the_tutorial_runs_as_far_as_it_goes_without_a_gpu) {
    use_real_compiler_and_fake_gpu();
    test_setenv("FAKE_SPANS", "hash");
    Run run = RUN("bash", test_data("gpu/follow_tutorial.sh"), tune_path(), "--without-gpu");
    assert_status(run, 0);
    assert_contains(run.out, "12 trials");
    assert_contains(run.err, "+ tune export");
}

RUN_TESTS(TEST(a_draft_has_what_host_code_must_do_for_the_kernel),
          TEST(a_draft_tells_sizes_and_threads_from_what_resembles_them),
          TEST(a_kernel_can_include_what_it_would_under_nvcc),
          TEST(a_header_in_the_working_folder_is_taken_only_where_the_script_says_so),
          TEST(the_compiler_says_what_is_missing_and_how_pointers_are_used),
          TEST(a_draft_has_what_kernel_launchers_pragmas_state),
          TEST(a_template_that_cannot_be_guessed_is_never_drafted_in_silence),
          TEST(the_instances_that_host_code_launches_give_the_template_arguments),
          TEST(the_starter_compiles_and_is_never_replaced), TEST(a_draft_follows_the_signature_and_the_macros),
          TEST(a_file_without_a_kernel_is_refused),
          TEST(functions_among_the_template_arguments_are_named_as_in_the_source),
          TEST(an_overloaded_kernel_is_chosen_by_a_cast),
          TEST(a_draft_knows_namespaces_vector_types_and_what_headers_define),
          TEST(the_tutorial_runs_as_far_as_it_goes_without_a_gpu))
