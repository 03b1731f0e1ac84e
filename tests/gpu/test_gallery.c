/* Wrong kernels are refused for the right reason, right ones of every form are accepted, and weak tasks are named. */
#include "gpu/suite.h"

#define TYPICAL " (input set 'typical')"
#define BAND "writes out of bounds: * bytes of the guard band changed, from "

/* A `?` stands for each square bracket, which a pattern would read as a set. */
static const Fate gallery[] = {
    {"doubling", "writes_half", "wrong", "500 of 1000 elements of 'y' were never written: y?500? is nan, *" TYPICAL},
    {"doubling", "writes_nothing", "wrong", "1000 of 1000 elements of 'y' were never written: y?0? is nan, *" TYPICAL},
    {"doubling", "overwrites_input", "wrong", "overwrites the read-only input 'x'" TYPICAL},
    {"doubling", "nan_last", "wrong", "1 of 1000 elements of 'y' are wrong: y?999? is nan, expected *" TYPICAL},
    {"doubling", "infinity_last", "wrong", "1 of 1000 elements of 'y' are wrong: y?999? is inf, expected *" TYPICAL},
    {"doubling", "drops_sign", "wrong", "* of 1000 elements of 'y' are wrong: y* is [0-9]*, expected -*" TYPICAL},
    {"doubling", "slightly_off", "wrong", "the relative error of 'y' is 2e-05, above the bound of 5e-06" TYPICAL},
    {"doubling", "saturates", "wrong", "* are wrong: y?0? is *131008, expected * (input set 'huge')"},
    {"doubling", "underflows", "wrong", "* are wrong: y?0? is 0, expected * (input set 'tiny')"},
    {"doubling", "no_bounds_check", "wrong", BAND "0 bytes past the end of 'y'" TYPICAL},
    {"doubling", "writes_before_start", "wrong", BAND "4 bytes before the start of 'y'" TYPICAL},
    {"doubling", "writes_past_input", "wrong", BAND "8 bytes past the end of 'x'" TYPICAL},
    {"doubling", "writes_past_scratch", "wrong", BAND "0 bytes past the end of scratch buffer 1" TYPICAL},
    {"doubling", "right_four_times", "wrong", "* are wrong: * (input set 'typical', after timing)"},
    {"doubling", "remembers", "wrong", "* are wrong: * (input set 'ramp')"},
    {"doubling", "needs_zeroed_scratch", "wrong", "1000 of 1000 elements of 'y' are wrong: y?0? is nan, *" TYPICAL},
    {"doubling", "hides_poison", "wrong", "1000 of 1000 elements of 'y' * is *e+36, expected * (input set 'ramp')"},
    {"finals", "remembers_a_repeat", "wrong", "* are wrong: * (input set 'typical', drawn afresh after timing)"},
    {"millions", "one_wrong", "wrong", "1 of 16777216 elements of 'y' are wrong: y?12345678? is *, expected *" TYPICAL},
    {"faint", "zeros", "wrong", "1000 of 1000 elements of 'y' are wrong: y?0? is 0, expected *e-06" TYPICAL},
    {"mean", "reads_half", "wrong", "the relative error of 'y' is * (input set 'ramp')"},
    {"product", "through_half", "wrong", "* of 4096 elements of 'y' are wrong: *" TYPICAL},
    {"convolution", "own_channel", "wrong", "5?? of 512 elements of 'y' are wrong: *" TYPICAL},
    {"norm", "skips_norm", "wrong", "* of 512 elements of 'y' are wrong: *" TYPICAL},
    {"integers", "through_float", "wrong", "9?? of 1000 elements of 'y' are wrong: *" TYPICAL},
    {"wide_integers", "off_by_one", "wrong", "1 of 1000 elements of 'y' are wrong: y?500? is *" TYPICAL},
};

DEFINE_TEST(each_wrong_kernel_is_refused_for_its_reason) {
    Tuned tuned = suite_tune("wrong", "", 0);
    expect_fates(&tuned, gallery, COUNT_OF(gallery));
    for (size_t i = 0; i < COUNT_OF(gallery); i++)
        if (i == 0 || !text_equal(gallery[i].shape, gallery[i - 1].shape))
            expect_winner(&tuned, gallery[i].shape, "right");
    conclude(&tuned);
}

DEFINE_TEST(half_operands_compete_only_in_their_own_class) {
    Tuned tuned = suite_tune("wrong", "--shape product --precision tf32,fp16", 0);
    expect_trial(&tuned, find_trial(&tuned, "product", "through_half", false),
                 (Fate){"product in tf32", "through_half", "wrong", "* (input set 'huge')"});
    expect_trial(&tuned, find_trial(&tuned, "product", "through_half", true),
                 (Fate){"product in fp16", "through_half", "timed", ""});
    conclude(&tuned);
}

static void expect_every_type_checked(Tuned *tuned) {
    const char *const types[] = {"f32", "f64", "f16", "bf16", "i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64"};
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        const char *detail = test_format("1 of 1000 elements of 'y_%s' *?999? is *" TYPICAL, types[i]);
        expect_fates(tuned, &(Fate){"types", types[i], "wrong", detail}, 1);
    }
}

static void expect_shared_memory_up_to_the_limit(Tuned *tuned) {
    const int kilobytes[] = {47, 48, 100, 300};
    double limit_bytes = json_number(tuned->device, "max_shared_bytes", 0);
    const char *excess = test_format("*shared memory*limit of %.0f*", limit_bytes);
    for (size_t i = 0; i < COUNT_OF(kilobytes); i++) {
        bool fits = 1024 * (kilobytes[i] + 1) <= limit_bytes;
        Fate fate = {"shared", test_format("%d KB", kilobytes[i]), fits ? "timed" : "rejected", fits ? "" : excess};
        expect_fates(tuned, &fate, 1);
    }
    expect_fates(tuned, &(Fate){"shared", "to_the_limit", "timed", ""}, 1);
    expect_fates(tuned, &(Fate){"shared", "over_with_static", "rejected", test_format("1024 static and %s", excess)},
                 1);
}

DEFINE_TEST(right_plans_of_every_form_are_accepted) {
    static const Fate fates[] = {
        {"in_place", "right", "timed", ""},
        {"in_place", "skips_last", "wrong", "1 of 1000 elements of 'x' are wrong: x?999? is *"},
        {"kernel_reference", "right", "timed", ""},
        {"kernel_reference", "skips_last", "wrong", "1 of 1000 elements of 'x' are wrong: x?999? is *"},
        {"split_k", "right", "timed", ""},
        {"split_k", "no_clear", "wrong", "128 of 128 elements of 'y' *: y?0? is nan, *"},
        {"types", "right", "timed", ""},
        {"types", "filled", "timed", ""},
        {"steps", "copied", "timed", ""},
        {"steps", "in_two_parts", "timed", ""},
        {"steps", "dependent", "timed", ""},
        {"steps", "clustered", "timed", ""},
        {"steps", "cooperative", "timed", ""},
    };
    Tuned tuned = suite_tune("plans", "", 0);
    expect_fates(&tuned, fates, COUNT_OF(fates));
    expect_every_type_checked(&tuned);
    expect_shared_memory_up_to_the_limit(&tuned);
    conclude(&tuned);
}

static void expect_warnings(Tuned *tuned, const char *shape, size_t count, const char *first) {
    const cJSON *warnings = json_get(json_get(result_at(tuned, shape), "validation"), "warnings");
    expect(tuned, warnings && json_count(warnings) == count && strstr(shown(warnings), first),
           "%s should record %zu warnings, not %s", shape, count, shown(warnings));
    if (count)
        expect_said(tuned, test_format("shape %s: %s", shape, first));
}

DEFINE_TEST(a_task_that_cannot_catch_a_wrong_kernel_is_warned_of) {
    Tuned tuned =
        suite_tune("tasks", "--shape sound --shape constant --shape identity --shape ignoring --shape drowning", 0);
    expect_warnings(&tuned, "sound", 0, "");
    expect_warnings(&tuned, "constant", 2, "the reference for 'y' is constant");
    expect_warnings(&tuned, "identity", 1, "the reference for 'y' equals the input 'x'");
    expect_warnings(&tuned, "ignoring", 1, "the reference does not notice when the input 'unused' changes");
    expect_warnings(&tuned, "drowning", 1, "the reference does not notice when the input 'faint' changes");
    conclude(&tuned);
}

static void check_task_error(const char *task, const char *shape, const char *message) {
    Tuned tuned = suite_tune(task, test_format("--shape %s", shape), 2);
    expect_said(&tuned, message);
    expect(&tuned, !tuned.trials->child, "a variant was blamed: %s", shown(tuned.trials));
    conclude(&tuned);
}

DEFINE_TEST(a_reference_that_is_not_finite_is_the_tasks_error) {
    check_task_error("tasks", "not_finite", "the reference is not finite at y[");
}

DEFINE_TEST(a_reference_of_zeros_is_the_tasks_error) {
    check_task_error("tasks", "zero", "the reference for 'y' is zero on every input set");
}

DEFINE_TEST(a_reference_that_crashes_is_the_tasks_error) {
    check_task_error("tasks", "crashing", "the reference failed: an illegal memory access");
}

DEFINE_TEST(a_shape_too_large_for_memory_is_refused) {
    check_task_error("ballast", "terabyte", "this shape does not fit in the GPU's");
}

RUN_TESTS(TEST(each_wrong_kernel_is_refused_for_its_reason), TEST(half_operands_compete_only_in_their_own_class),
          TEST(right_plans_of_every_form_are_accepted), TEST(a_task_that_cannot_catch_a_wrong_kernel_is_warned_of),
          TEST(a_reference_that_is_not_finite_is_the_tasks_error), TEST(a_reference_of_zeros_is_the_tasks_error),
          TEST(a_reference_that_crashes_is_the_tasks_error), TEST(a_shape_too_large_for_memory_is_refused))
