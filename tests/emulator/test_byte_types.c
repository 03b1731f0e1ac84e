/* Tensors of bool and fp8 are drawn and validated, and reach a kernel through an array of pointers. */
#include "support/toy.h"

/* It decodes by the formats' definitions, and encodes by looking for the nearest. FLAW 1 is two steps off. */
static const char KERNEL[] =
    "__device__ float decode(int bits, int fraction) {\n"
    "    int exponent = (bits & 127) >> fraction, bias = (64 >> fraction) - 1, steps = bits & ((1 << fraction) - 1);\n"
    "    if ((bits & 127) > (fraction == 3 ? 126 : 124)) return __uint_as_float(0x7FFFFFFF);\n"
    "    float size = fraction == 2 && exponent == 31 ? __uint_as_float(0x7F800000) :\n"
    "        (steps + (exponent ? 1 << fraction : 0)) * exp2f(max(exponent, 1) - bias - fraction);\n"
    "    return bits & 128 ? -size : size;\n"
    "}\n"
    "__global__ void k(const unsigned char *const *in, unsigned char *y, bool *copied) {\n"
    "    int i = blockIdx.x * 64 + threadIdx.x, best = 0;\n"
    "    float x = decode(in[0][i], 5 - FRACTION) * in[1][i], size = fminf(fabsf(x), 1e5f);\n"
    "    for (int bits = 1; bits < (FRACTION == 3 ? 127 : 124); bits++)\n"
    "        if (fabsf(decode(bits, FRACTION) - size) < fabsf(decode(best, FRACTION) - size)) best = bits;\n"
    "    y[i] = x != x ? 127 : (best + 2 * (FLAW == 1)) | (x < 0) << 7;\n"
    "    copied[i] = in[1][i] != (FLAW == 2 && i == 77);\n"
    "}\n";

static void tune_from(const char *from, const char *to, int fraction) {
    test_setenv("TUNEFORK_GPU_WORKER", test_program("emulator_gpu_worker"));
    test_setenv("TUNEFORK_COMPILE_WORKER", test_program("emulator_compile_worker"));
    test_write("k.cu", KERNEL);
    test_write("k.lua",
               test_format("return task { name = 'k', shapes = { s = { n = 256 } }, baseline = false,\n"
                           "  params = { FLAW = { 0, 1, 2 }, FRACTION = { %d } },\n"
                           "  tensors = function(s) return { x = input('%s', s.n), mask = input('bool', s.n),\n"
                           "    y = output('%s', s.n), copied = output('bool', s.n) } end,\n"
                           "  reference = function(t) return { y = ref.mul(t.x, t.mask), copied = t.mask } end,\n"
                           "  plan = function(p, s, t) return launch { source = 'k.cu', grid = 4, block = 64,\n"
                           "    args = { pointers { t.x, t.mask }, t.y, t.copied } } end }",
                           fraction, from, to));
    cJSON *result = toy_result(TUNE("--space=k.lua", "--gpu=0", "--json", "--jobs=1", "--no-sanitize"));
    assert_json(result, "outcomes", "{\"timed\":1,\"wrong\":2}");
    assert_json(result, "winner.config.FLAW", "0");
}

DEFINE_TEST(e4m3_is_read_and_e5m2_written) {
    tune_from("f8e4m3", "f8e5m2", 2);
}

DEFINE_TEST(e5m2_is_read_and_e4m3_written) {
    tune_from("f8e5m2", "f8e4m3", 3);
}

RUN_TESTS(TEST(e4m3_is_read_and_e5m2_written), TEST(e5m2_is_read_and_e4m3_written))
