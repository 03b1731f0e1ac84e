/* The GPU worker puts each member of a struct where the kernel reads it. */
#include "support/toy.h"

DEFINE_TEST(a_kernel_reads_each_member_of_its_structs) {
    test_setenv("TUNEFORK_GPU_WORKER", test_program("emulator_gpu_worker"));
    test_setenv("TUNEFORK_COMPILE_WORKER", test_program("emulator_compile_worker"));
    test_write("k.cu", "struct Base { signed char sign; const float *x; };\n"
                       "struct View : Base { short steps[2]; bool on; alignas(16) float2 gain; double bias; };\n"
                       "struct Empty {};\n"
                       "__global__ void k(int3 sizes, Empty, View v, float *y) {\n"
                       "    int i = threadIdx.x * v.steps[1] + v.steps[0];\n"
                       "    if (v.on && i < sizes.z) y[i] = v.sign * v.gain.y * v.x[i] + v.bias;\n"
                       "}\n");
    test_write(
        "k.lua",
        "return task { name = 'k', shapes = { s = { n = 50 } }, baseline = false, params = { sign = { -1, 1 } },\n"
        "  tensors = function(s) return { x = input('f32', s.n), y = output('f32', s.n) } end,\n"
        "  reference = function(t) return { y = ref.add(ref.scale(t.x, -3), 0.25) } end,\n"
        "  plan = function(p, s, t) return launch { source = 'k.cu', grid = 1, block = 64, args = {\n"
        "    { 0, 0, s.n }, {}, { i8(p.sign), t.x, { i16(0), i16(1) }, true, { 9.0, 3.0 }, f64(0.25) }, t.y } } end }");
    cJSON *result = toy_result(TUNE("--space=k.lua", "--gpu=0", "--json", "--jobs=1", "--no-sanitize"));
    assert_json(result, "outcomes", "{\"timed\":1,\"wrong\":1}");
    assert_json(result, "winner.config.sign", "-1");
}

RUN_TESTS(TEST(a_kernel_reads_each_member_of_its_structs))
