/* The emulator runs right kernels as CUDA defines them, and shows each kind of flaw that it claims to. */
#include <math.h>

#include "emulated.h"
#include "emulator.h"

static const Fate flaws[] = {
    {"only", "barrier_upward_flawed", "wrong", "*"},
    {"only", "barrier_downward_flawed", "wrong", "*"},
    {"only", "warp_barrier_flawed", "wrong", "*"},
    {"only", "named_barrier_flawed", "hang", "*32 threads wait for what will never come*"},
    {"only", "cleared_shared_flawed", "wrong", "*"},
    {"only", "shared_bounds_flawed", "fault", "*wrote past its 256 bytes of dynamic shared memory*"},
    {"only", "copy_wait_flawed", "wrong", "*"},
    {"only", "copy_target_flawed", "wrong", "*"},
    {"only", "alignment_flawed", "fault", "alignment<true>, thread (*, 0, 0) of block (*, 0, 0): misaligned address*"},
    {"only", "wild_address_flawed", "fault", "*an illegal memory access*"},
    {"only", "grid_barrier_flawed", "wrong", "*"},
    {"only", "warp_operations_flawed", "fault", "*leaves out the lane that calls it*"},
    {"only", "matrix_load_flawed", "fault", "*ldmatrix*"},
    {"only", "inline_ptx_flawed", "compile_error", "*runs PTX only through the twins*"},
    {"only", "bulk_wait_flawed", "wrong", "*"},
    {"only", "cluster_exchange_flawed", "fault", "*need not have started*"},
};

DEFINE_TEST(right_kernels_pass_and_flawed_ones_do_not) {
    Tuned tuned =
        emulated_tune("sm_90", test_data("emulator/spaces/mechanisms.lua"), "mechanisms", "--strategy exhaustive", 0);
    expect_fates(&tuned, flaws, COUNT_OF(flaws));
    size_t right_count = 0;
    for (const cJSON *trial = tuned.trials->child; trial; trial = trial->next) {
        if (!text_ends_with(variant_of(trial), "_flawed")) {
            expect_trial(&tuned, trial, (Fate){"only", variant_of(trial), "timed", "*"});
            right_count++;
        }
    }
    expect(&tuned, right_count > COUNT_OF(flaws), "only %zu right kernels were tried", right_count);
    conclude(&tuned);
}

DEFINE_TEST(its_results_cannot_pass_for_measurements) {
    const char *const timers[] = {"cupti", "events"};
    for (size_t i = 0; i < COUNT_OF(timers); i++) {
        Tuned tuned = emulated_tune("sm_80", test_data("emulator/spaces/mechanisms.lua"), "mechanisms",
                                    test_format("--set variant=sleep --timer %s", timers[i]), 0);
        conclude(&tuned);
        assert_string_equal(json_string(tuned.device, "name", ""), "Emulated sm_80 without timings");
        assert_true(json_number(test_json_at(tuned.results, "0.winner"), "span_us", 0) == 1e6);
    }
}

static void check_rounding(unsigned short (*narrow)(double), unsigned bits, double value, double next) {
    double middle = (value + next) / 2, nudge = (next - value) * 0x1p-30;
    assert_int_equal(narrow(value), bits);
    assert_int_equal(narrow(-value), bits | 0x8000);
    assert_int_equal(narrow(middle - nudge), bits);
    assert_int_equal(narrow(middle), bits + bits % 2);
    assert_int_equal(narrow(middle + nudge), bits + 1);
}

/* Of a finite number that is not negative, by the definition. One past the largest gives the next power of two. */
static double value_of(unsigned bits, int fraction_bits) {
    int exponent = (int)bits >> fraction_bits, bias = (1 << (14 - fraction_bits)) - 1;
    unsigned one = 1U << fraction_bits;
    return ldexp(bits % one + (exponent ? one : 0), (exponent ? exponent : 1) - bias - fraction_bits);
}

DEFINE_TEST(every_16_bit_number_converts_and_rounds_to_even) {
    for (unsigned bits = 0; bits < 0x7C00; bits++) {
        assert_true(emulator_from_f16(bits | 0x8000) == -value_of(bits, 10));
        check_rounding(emulator_to_f16, bits, value_of(bits, 10), value_of(bits + 1, 10));
    }
    for (unsigned bits = 0; bits < 0x7F80; bits++)
        check_rounding(emulator_to_bf16, bits, value_of(bits, 7), value_of(bits + 1, 7));
    assert_true(emulator_from_f16(0x7BFF) == 65504 && emulator_from_f16(emulator_to_f16(-1e300)) == -INFINITY);
    assert_true(isnan(emulator_from_f16(emulator_to_f16(NAN))));
}

RUN_TESTS(TEST(right_kernels_pass_and_flawed_ones_do_not), TEST(its_results_cannot_pass_for_measurements),
          TEST(every_16_bit_number_converts_and_rounds_to_even))
