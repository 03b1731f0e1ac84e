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

DEFINE_TEST(a_member_may_be_a_tensor_map) {
    test_setenv("TUNEFORK_GPU_WORKER", test_program("emulator_gpu_worker"));
    test_setenv("TUNEFORK_COMPILE_WORKER", test_program("emulator_compile_worker"));
    test_setenv("TUNEFORK_EMULATED_ARCH", "sm_90");
    test_write("k.cu", "#include \"common/tma.cuh\"\n"
                       "struct Params { float *y; TensorMap maps[2]; };\n"
                       "__global__ void k(const __grid_constant__ Params p) {\n"
                       "    __shared__ __align__(128) float tile[32];\n"
                       "    __shared__ Mbarrier full;\n"
                       "    full.init(1);\n"
                       "    full.arrive_expecting(sizeof tile);\n"
                       "    tma_load(tile, p.maps[WHICH], full, 0, 0);\n"
                       "    full.wait(0);\n"
                       "    for (int i = 0; i < 32; i++) p.y[i] = tile[i];\n"
                       "}\n");
    test_write(
        "k.lua",
        "local function map(b) return tensor_map { buffer = b, dims = { 8, 4 }, box = { 8, 4 } } end\n"
        "return task { name = 'k', shapes = { s = { n = 32 } }, baseline = false, params = { WHICH = { 0, 1 } },\n"
        "  tensors = function(s) return { x = input('f32', 2 * s.n), y = output('f32', s.n) } end,\n"
        "  reference = function(t) return { y = ref.slice(t.x, 1, 32, 32) } end,\n"
        "  plan = function(p, s, t) return launch { source = 'k.cu', grid = 1, block = 1,\n"
        "    args = { { t.y, map(t.x), map(t.x:at(32)) } } } end }");
    cJSON *result = toy_result(TUNE("--space=k.lua", "--gpu=0", "--json", "--jobs=1", "--no-sanitize"));
    assert_json(result, "outcomes", "{\"timed\":1,\"wrong\":1}");
    assert_json(result, "winner.config.WHICH", "1");
}

RUN_TESTS(TEST(a_kernel_reads_each_member_of_its_structs), TEST(a_member_may_be_a_tensor_map))
