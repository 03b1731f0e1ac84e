/* What references and baselines are made of at full size: their calls, kernels and memory; and the errors on the way.
 */
#include "test_references_open.h"

/* `tensors` are the fields of a table, and `body` is the function that returns the outputs, from line 3. */
static cJSON *try_problem(const char *tensors, const char *body, const char *precision, Error *error) {
    const char *text = test_format("return task { name = 'a', shapes = { one = { n = 1 } }, params = { p = { 1 } },\n"
                                   "plan = function() end, tensors = function() return { %s } end,\n"
                                   "reference = function(t) %s\nend }",
                                   tensors, body);
    return open_problem(open_script(test_write("a.lua", text), NULL), "{\"n\":1}", precision, error);
}

static cJSON *problem_of(const char *tensors, const char *body, const char *precision) {
    Error error = {0};
    cJSON *problem = try_problem(tensors, body, precision, &error);
    assert_string_equal(error.message, "");
    return problem;
}

/* Each step's library operation, or else its kind. */
static const char *outline(const cJSON *problem, const char *path) {
    const char *text = "";
    const cJSON *step;
    cJSON_ArrayForEach(step, json_get(test_json_at(problem, path), "steps")) {
        text = test_format("%s%s%s", text, *text ? " " : "",
                           json_string(step, "operation", json_string(step, "step", "")));
    }
    return text;
}

static const char *labels(const cJSON *problem) {
    const char *text = "";
    const cJSON *baseline;
    cJSON_ArrayForEach(baseline, json_get(problem, "baselines")) {
        text = test_format("%s[%s]", text, json_string(baseline, "label", ""));
    }
    return text;
}

static double scratch_bytes(const cJSON *problem, const char *path) {
    double total = 0;
    const cJSON *bytes;
    cJSON_ArrayForEach(bytes, json_get(test_json_at(problem, path), "scratch_bytes")) {
        total += bytes->valuedouble;
    }
    return total;
}

static const cJSON *attributes_at(const cJSON *problem, const char *step) {
    return test_json(test_json_at(problem, test_format("%s.attributes", step))->valuestring);
}

static const char *const linear_tensors =
    "x = input('f32', 512, 256), w = input('f32', 128, 256), b = input('f32', 128), y = output('f32', 512, 128)";

DEFINE_TEST(each_class_states_its_math_and_only_loose_ones_approximate_gelu) {
    const char *body = "return { y = ref.gelu(ref.linear(t.x, t.w, t.b)) }";
    cJSON *strict = problem_of(linear_tensors, body, "fp32"), *loose = problem_of(linear_tensors, body, "fp16");
    assert_string_equal(labels(strict), "[cuBLASLt fp32, bias fused][cuBLASLt fp32]");
    assert_string_equal(labels(loose), "[cuBLASLt fp16, bias fused][cuBLASLt fp16, bias + tanh GELU fused]"
                                       "[cuBLASLt tf32, bias fused][cuBLASLt tf32, bias + tanh GELU fused]");
    assert_string_equal(outline(strict, "baselines.0"), "matmul launch");
    assert_string_equal(json_string(attributes_at(strict, "baselines.0.steps.0"), "math", ""), "fp32");
    assert_string_equal(outline(loose, "baselines.1"), "launch launch matmul");
    assert_string_equal(json_string(attributes_at(loose, "baselines.3.steps.0"), "math", ""), "tf32");
    assert_string_equal(outline(loose, "reference"), "launch launch matmul launch");
    assert_string_equal(json_string(attributes_at(loose, "reference.steps.2"), "math", ""), "fp64");
}

DEFINE_TEST(a_fused_call_needs_no_kernel_and_no_scratch) {
    cJSON *problem = problem_of(linear_tensors, "return { y = ref.relu(ref.linear(t.x, t.w, t.b)) }", "tf32");
    assert_string_equal(outline(problem, "baselines.0"), "matmul");
    assert_true(scratch_bytes(problem, "baselines.0") == 0);
    problem = problem_of("x = input('f32', 4, 8, 64), w = input('f32', 8, 8, 1), b = input('f32', 8), "
                         "y = output('f32', 4, 8, 64)",
                         "return { y = ref.relu(ref.add(t.x, ref.conv(t.x, t.w, t.b))) }", "fp32");
    assert_contains(labels(problem), "[cuDNN fp32, bias + residual + ReLU fused]");
    assert_string_equal(outline(problem, "baselines.0"), "convolution");
}

DEFINE_TEST(an_elementwise_update_is_one_kernel_in_place) {
    cJSON *problem = problem_of("x = input('f32', 1 << 26), y = inout('f32', 1 << 26)",
                                "return { y = ref.add(ref.scale(t.x, 2), t.y) }", "fp32");
    assert_string_equal(outline(problem, "baselines.0"), "launch");
    assert_true(scratch_bytes(problem, "baselines.0") == 0);
    assert_int_equal(test_json_at(problem, "baselines.0.steps.0.grid.0")->valueint, (1 << 26) / 4 / 256);
}

DEFINE_TEST(a_tensor_beyond_32_bits_is_not_copied_and_reaches_cudnn_in_parts) {
    cJSON *problem = problem_of("x = input('f32', 2750, 64, 112, 112), c = input('f32', 64), "
                                "y = output('f32', 2750, 64, 112, 112)",
                                "return { y = ref.relu(ref.batch_norm(t.x, { weight = t.c, bias = t.c, mean = t.c, "
                                "variance = t.c })) }",
                                "fp32");
    assert_true(scratch_bytes(problem, "reference") == 0);
    assert_string_equal(outline(problem, "baselines.1"), "batch_norm batch_norm batch_norm launch");
    double images = 0, image_bytes = 64 * 112 * 112 * 4;
    for (int i = 0; i < 3; i++) {
        const char *step = test_format("baselines.1.steps.%d", i);
        assert_true(test_json_at(problem, test_format("%s.arguments.0.offset_bytes", step))->valuedouble ==
                    images * image_bytes);
        images += test_json_at(attributes_at(problem, step), "input.0")->valuedouble;
    }
    assert_true(images == 2750);
}

DEFINE_TEST(a_batch_beyond_a_grids_side_reaches_the_libraries_in_parts) {
    cJSON *problem = problem_of("x = input('f32', 70000, 8, 4, 4), w = input('f32', 8, 8, 1, 1), "
                                "y = output('f32', 70000, 8, 4, 4)",
                                "return { y = ref.conv(t.x, t.w) }", "fp32");
    assert_contains(outline(problem, "reference"), "launch convolution convolution convolution launch");
    problem = problem_of("x = input('f32', 70000, 2, 2), y = output('f32', 70000, 2, 2)",
                         "return { y = ref.matmul(t.x, t.x) }", "fp32");
    assert_string_equal(outline(problem, "baselines.0"), "matmul matmul matmul");
    assert_true(json_number(attributes_at(problem, "baselines.0.steps.2"), "batch", 0) == 70000 - 65536);
}

DEFINE_TEST(a_deep_network_reuses_its_scratch) {
    cJSON *problem =
        problem_of("x = input('f32', 256, 256), y = output('f32', 256, 256)",
                   "local x = t.x for _ = 1, 300 do x = ref.tanh(ref.matmul(x, t.x)) end return { y = x }", "fp32");
    assert_true(scratch_bytes(problem, "reference") == 3 * 256 * 256 * 8);
    assert_int_equal(json_count(test_json_at(problem, "reference.units")), 1);
}

static const char *identity_of(const char *body, const char *precision) {
    cJSON *problem = problem_of("x = input('f32', 4, 4), y = output('f32', 16)", body, precision);
    return test_json_at(problem, "reference_identity")->valuestring;
}

DEFINE_TEST(the_identity_follows_the_meaning) {
    const char *first = identity_of("local a = ref.scale(t.x, 0.1) return { y = ref.add(a, ref.tril(a)) }", "fp32");
    const char *form = "return { y = ref.add(ref.scale(t.x, 0.1), ref.%s(ref.scale(t.x, %s), %d)) }";
    assert_string_equal(first, identity_of(test_format(form, "tril", "0.1", 0), "fp16"));
    assert_string_not_equal(first, identity_of(test_format(form, "triu", "0.1", 0), "fp32"));
    assert_string_not_equal(first, identity_of(test_format(form, "tril", "0.1", 1), "fp32"));
    assert_string_not_equal(first, identity_of(test_format(form, "tril", "0.10000000000000002", 0), "fp32"));
}

DEFINE_TEST(a_mistake_names_the_line_the_operator_and_the_shapes) {
    static const char *const mistakes[][2] = {
        {"ref.add(t.m, t.v)", "ref.add: [2 x 3] and [4] do not broadcast"},
        {"ref.mul(t.m, 'two')", "ref.mul: the second argument must be a tensor"},
        {"ref.rellu(t.m)", "did you mean 'relu'"},
        {"ref.sum(t.m, 0)", "ref.sum: [2 x 3] has no dimension 0"},
        {"ref.max(t.m, t.m)", "ref.maximum"},
        {"ref.reshape(t.m, 4, -1)", "ref.reshape: [2 x 3] has 6 elements, which do not make [4 x -1]"},
        {"ref.reshape(t.m, 1.5, 4)", "ref.reshape: a size must be a whole number"},
        {"ref.permute(t.m, 1, 1)", "ref.permute: (1, 1) does not name each dimension of [2 x 3] once"},
        {"ref.transpose(t.v)", "ref.transpose: needs two dimensions or more, not [4]"},
        {"ref.slice(t.m, 2, 1, 3)", "ref.slice: 3 elements from 1 overrun dimension 2 of [2 x 3]"},
        {"ref.concat({ t.m, t.v }, 1)", "ref.concat: [2 x 3] and [4] differ outside dimension 1"},
        {"ref.concat({ t.m, nil, t.m }, 1)", "nil"},
        {"ref.matmul(t.m, t.m)", "ref.matmul: cannot multiply [2 x 3] by [2 x 3]"},
        {"ref.linear(t.m, t.m, t.v)", "ref.linear: the bias is [4], not [2]"},
        {"ref.solve_triangular(t.m, t.m, { upper = true })", "cannot solve A X = B with A [2 x 3] and B [2 x 3]"},
        {"ref.solve_triangular(t.v, t.m, { upper = true })", "cannot solve A X = B with A [4] and B [2 x 3]"},
        {"ref.solve_triangular(t.m, t.m, {})", "'upper' must be true or false"},
        {"ref.conv(t.image, t.image, nil, { groups = 2 })", "the weight [1 x 2 x 5 x 5] does not suit the input"},
        {"ref.conv(t.image, t.image, nil, { dilation = 2 })", "a window of [9 x 9] does not fit in [1 x 2 x 5 x 5]"},
        {"ref.conv(t.image, t.image, nil, { strides = 2 })", "did you mean 'stride'"},
        {"ref.batch_norm(t.image, { mean = t.v, variance = t.v })", "ref.batch_norm: 'mean' is [4], not [2]"},
        {"ref.max_pool(t.image, { size = 2, padding = 2 })", "more than half of the window"},
        {"ref.avg_pool(t.m, { size = 2 })", "ref.avg_pool: the input must be"},
        {"t.v", "the reference gives [4] for 'y', which is [6]"},
    };
    for (size_t i = 0; i < COUNT_OF(mistakes); i++) {
        Error error = {0};
        assert_null(try_problem("m = input('f32', 2, 3), v = input('f32', 4), image = input('f32', 1, 2, 5, 5), "
                                "y = output('f32', 6)",
                                test_format("return { y = %s }", mistakes[i][0]), "fp32", &error));
        assert_contains(error.message, "a.lua:3: ");
        assert_contains(error.message, mistakes[i][1]);
    }
}

RUN_TESTS(TEST(each_class_states_its_math_and_only_loose_ones_approximate_gelu),
          TEST(a_fused_call_needs_no_kernel_and_no_scratch), TEST(an_elementwise_update_is_one_kernel_in_place),
          TEST(a_tensor_beyond_32_bits_is_not_copied_and_reaches_cudnn_in_parts),
          TEST(a_batch_beyond_a_grids_side_reaches_the_libraries_in_parts), TEST(a_deep_network_reuses_its_scratch),
          TEST(the_identity_follows_the_meaning), TEST(a_mistake_names_the_line_the_operator_and_the_shapes))
