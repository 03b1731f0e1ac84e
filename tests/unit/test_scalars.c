/* The bits that a script's scalars become. */
#include "script/space.h"
#include "support/test.h"

/* The arguments of a launch whose list `args` the Lua statements fill. */
static const Step *launch_with(const char *statements) {
    const char *script = test_format("return task { name = 'scalars', shapes = { one = {} },\n"
                                     "  tensors = function() return { y = output('f32', 1) } end,\n"
                                     "  plan = function()\n"
                                     "    local args = {} %s\n"
                                     "    return launch { code = '', kernel = 'k', grid = 1, block = 1, args = args }\n"
                                     "  end }",
                                     statements);
    Error error;
    Device device;
    Shape shape;
    Plan plan = {0};
    Space *space = space_load_text("scalars.lua", script, &error);
    Instance *instance = space && space_shape(space, "one", &shape, &error) && device_typical("sm_90", &device, &error)
                             ? instance_open(space, &shape, PRECISION_FP32, &device, WHOLE_SPACE, &error)
                             : NULL;
    bool planned = instance && instance_plan(instance, instance->default_config, test_arena(), &plan, &error);
    instance_close(instance);
    space_free(space);
    if (!planned)
        fail_msg("%s", error.message);
    return plan.steps;
}

DEFINE_TEST(special_values_have_their_standard_bits) {
    static const struct {
        const char *lua;
        uint64_t bits;
    } cases[] = {
        {"f16(1)", 0x3C00},          {"f16(-0.0)", 0x8000},        {"f16(65519.9)", 0x7BFF},
        {"f16(65520)", 0x7C00},      {"f16(-1e300)", 0xFC00},      {"f16(1e-300)", 0},
        {"f16(0/0)", 0x7FFF},        {"bf16(-2)", 0xC000},         {"bf16(math.huge)", 0x7F80},
        {"bf16(math.pi)", 0x4049},   {"0.1", 0x3DCCCCCD},          {"f64(1)", 0x3FF0000000000000},
        {"-1", 0xFFFFFFFF},          {"i8(-128)", 0x80},           {"u32(0xFFFFFFFF)", 0xFFFFFFFF},
        {"i64(-2)", UINT64_MAX - 1}, {"u64(1 << 63)", 1ULL << 63}, {"true", 1},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_int_equal(launch_with(test_format("args[1] = %s", cases[i].lua))->arguments->scalar.bits, cases[i].bits);
}

/* For codes across the whole range: the value itself, the midpoint to the next, and a hair to either side of that. */
static void check_rounding(const char *type, int fraction_bits, int bias) {
    enum { STRIDE = 29, PROBES = 4 };
    const Step *launch = launch_with(
        test_format("local one, bias = 1 << %d, %d\n"
                    "local function value(code)\n"
                    "  local exponent, fraction = code // one, code %% one / one\n"
                    "  return (exponent > 0 and 1 + fraction or 2 * fraction) * 2.0 ^ (exponent - bias)\n"
                    "end\n"
                    "for code = 0, (2 * bias + 1) * one - 1, %d do\n"
                    "  local middle = (value(code) + value(code + 1)) / 2\n"
                    "  for _, x in ipairs { -value(code), middle * (1 - 1e-12), middle, middle * (1 + 1e-12) } do\n"
                    "    args[#args + 1] = %s(x)\n"
                    "  end\n"
                    "end",
                    fraction_bits, bias, STRIDE, type));
    assert_true(launch->argument_count > 4000);
    for (size_t i = 0; i < launch->argument_count; i++) {
        uint64_t code = i / PROBES * STRIDE, expected[PROBES] = {code | 0x8000, code, code + code % 2, code + 1};
        assert_int_equal(launch->arguments[i].scalar.bits, expected[i % PROBES]);
    }
}

DEFINE_TEST(short_floats_round_to_nearest_with_ties_to_even) {
    check_rounding("f16", 10, 15);
    check_rounding("bf16", 7, 127);
}

RUN_TESTS(TEST(special_values_have_their_standard_bits), TEST(short_floats_round_to_nearest_with_ties_to_even))
