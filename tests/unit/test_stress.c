/* Which stress sets a problem gets, and which of its inputs they twist. */
#include "model/stress.h"
#include "script/space.h"
#include "support/test.h"

static void close_instance(void *instance) {
    Space *space = ((Instance *)instance)->space;
    instance_close(instance);
    space_free(space);
}

/* `fields` are further ones of the task. */
static const Problem *problem_of(const char *tensors, const char *reference, const char *fields) {
    Error error = {0};
    Space *space = space_load_text(
        test_path("a.lua"),
        test_format("return task { name = 'a', shapes = { one = { n = 1 } }, params = { p = { 1 } }, %s\n"
                    "plan = function() end, tensors = function() return { %s } end,\n"
                    "reference = function(t) return %s end }",
                    fields, tensors, reference),
        &error);
    Shape shape;
    Device device;
    Precision precision;
    Instance *instance = space && space_shape(space, "one", &shape, &error) &&
                                 device_typical("sm_90", &device, &error) &&
                                 space_own_precision(space, &shape, &precision, &error)
                             ? instance_open(space, &shape, precision, &device, WHOLE_SPACE, &error)
                             : NULL;
    assert_string_equal(error.message, "");
    test_defer(close_instance, instance);
    return &instance->problem;
}

/* The names of the inputs that a set twists, with a `?` after them if only the default's passing makes it binding. */
static const char *twisted(const Problem *problem, const char *name, int caution) {
    StressSet sets[STRESS_SET_LIMIT];
    const char *names = "";
    for (size_t i = 0, count = stress_sets(problem, sets); i < count; i++) {
        for (size_t j = 0; j < problem->tensor_count && text_equal(sets[i].name, name); j++)
            if (stress_twist(problem, &sets[i], &problem->tensors[j], caution) != TWIST_NONE)
                names = test_format("%s%s", names, problem->tensors[j].name);
        names = text_equal(sets[i].name, name) && sets[i].is_relative ? test_format("%s?", names) : names;
    }
    return names;
}

#define SUM "{ y = ref.add(ref.add(ref.add(t.a, t.b), ref.add(t.c, t.d)), t.e) }"
#define KERNEL "launch { code = '', kernel = 'k', grid = 1, block = 1, args = {} }"

DEFINE_TEST(a_range_is_typical_unless_promised_and_signs_go_back_with_caution) {
    const Problem *problem = problem_of(
        "a = input('f32', 64), b = input('f32', 64):from(uniform(0, 1)), c = input('f32', 64):from(uniform(1, 2)),"
        "d = input('f32', 64):promised(normal()), e = input('f32', 64):weight(), u = input('f32', 64),"
        "y = output('f32', 64)",
        SUM, "");
    assert_string_equal(twisted(problem, "negative", 0), "abc");
    assert_string_equal(twisted(problem, "negative", 1), "ab");
    assert_string_equal(twisted(problem, "negative", 2), "a");
    assert_string_equal(twisted(problem, "high mean", 2), "abc");
    assert_string_equal(twisted(problem, "NaN", 0), "a?");
    assert_string_equal(twisted(problem, "varied constants", 0), "");
}

DEFINE_TEST(constants_vary_but_for_a_cleared_output) {
    const char *tensors = "a = input('f32', 8):from(constant(1)):weight(), b = input('f32', 8):promised(constant(1)),"
                          "y = inout('f32', 8):from(constant(0))";
    assert_string_equal(twisted(problem_of(tensors, KERNEL, ""), "varied constants", 0), "a");
    assert_string_equal(
        twisted(problem_of(tensors, "{ y = ref.add(t.y, ref.mul(t.a, t.b)) }", ""), "varied constants", 0), "ay");
}

DEFINE_TEST(integers_that_may_be_indices_or_flags_keep_their_range) {
    const char *tensors = "a = input('i8', 8):from(integers(0, 9)), b = input('u8', 8):from(integers(0, 1)),"
                          "c = input('i32', 8), d = input('i32', 8):from(integers(0, 7)), e = input('i16', 8),"
                          "y = output('i32', 8)";
    assert_string_equal(twisted(problem_of(tensors, SUM, ""), "all integers", 0), "ace");
    assert_string_equal(twisted(problem_of(tensors, KERNEL, ""), "all integers", 0), "ae");
}

DEFINE_TEST(outlier_columns_follow_the_summed_dimension_of_each_operand) {
    const char *tensors = "a = input('f32', 2, 8, 8), b = input('f32', 8, 8):weight(), y = output('f32', 128)";
    const Problem *linear = problem_of(tensors, "{ y = ref.linear(t.a, t.b) }", "");
    assert_string_equal(twisted(linear, "outlier columns", 0), "ab");
    assert_int_equal(linear->tensors[0].summed_dimension, 3);
    assert_int_equal(linear->tensors[1].summed_dimension, -2);
    assert_int_equal(problem_of(tensors, "{ y = ref.matmul(t.a, t.b) }", "")->tensors[1].summed_dimension, -1);
}

DEFINE_TEST(a_high_mean_is_relative_in_a_long_sum_and_scale_keeps_to_the_scripts_limits) {
    const char *reference = "{ y = ref.sum(t.a) }", *form = "a = input('f32', %d), y = output('f32', 1)";
    assert_string_equal(twisted(problem_of(test_format(form, 4096), reference, ""), "high mean", 0), "a");
    assert_string_equal(twisted(problem_of(test_format(form, 8192), reference, ""), "high mean", 0), "a?");
    const Problem *unscaled = problem_of(test_format(form, 64), reference, "magnitudes = false,");
    assert_string_equal(twisted(unscaled, "negative", 0), "a");
    assert_string_equal(twisted(unscaled, "wide range", 0), "");
    assert_string_equal(twisted(unscaled, "small", 0), "");
}

DEFINE_TEST(each_output_is_bound_by_its_own_type) {
    const Problem *doubles = problem_of("a = input('f64', 8), y = output('f64', 8), z = output('f32', 8)", KERNEL, "");
    assert_true(doubles->tensors[1].bound == 1e-14 && doubles->tensors[2].bound == 5e-6);
    const Problem *narrow = problem_of("a = input('bf16', 8), y = output('bf16', 8), z = output('f32', 8)", KERNEL, "");
    assert_int_equal(narrow->stored_type, ELEMENT_BF16);
    assert_true(narrow->tensors[1].bound == 5e-6 + 0x1p-8 && narrow->tensors[2].bound == 5e-6);
}

RUN_TESTS(TEST(a_range_is_typical_unless_promised_and_signs_go_back_with_caution),
          TEST(constants_vary_but_for_a_cleared_output), TEST(integers_that_may_be_indices_or_flags_keep_their_range),
          TEST(outlier_columns_follow_the_summed_dimension_of_each_operand),
          TEST(a_high_mean_is_relative_in_a_long_sum_and_scale_keeps_to_the_scripts_limits),
          TEST(each_output_is_bound_by_its_own_type))
