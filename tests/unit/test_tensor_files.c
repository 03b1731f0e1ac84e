/* Inputs and answers from files, and a configuration as the reference: what reaches the Problem, and what is refused.
 */
#include <string.h>

#include "base/file.h"
#include "script/space.h"
#include "support/own_kernels.h"

/* Tensors are in the order of their names. */
enum { SIGNS, WEIGHT, X, Y };

static void free_space(void *space) {
    space_free(space);
}

static void close_instance(void *instance) {
    instance_close(instance);
}

static Instance *open_task(const char *x_source, const char *reference, Error *error) {
    test_write_file_task(x_source, reference);
    Space *space = space_load("files.lua", error);
    test_defer(free_space, space);
    Shape shape;
    Device device;
    if (!space || !space_shape(space, "only", &shape, error) || !device_typical("sm_90", &device, error))
        return NULL;
    Instance *instance = instance_open(space, &shape, PRECISION_FP32, &device, WHOLE_SPACE, error);
    test_defer(close_instance, instance);
    return instance;
}

static const Problem *problem_of(const char *x_source, const char *reference) {
    Error error = {0};
    Instance *instance = open_task(x_source, reference, &error);
    assert_string_equal(error.message, "");
    return &instance->problem;
}

static const char *refusal_of(const char *x_source, const char *reference) {
    Error error = {0};
    assert_null(open_task(x_source, reference, &error));
    assert_int_equal(error.status, STATUS_BAD_INPUT);
    assert_contains(error.message, "files.lua:");
    return test_format("%s", error.message);
}

/* Reads it as the GPU worker would. */
static double element_of(const Distribution *distribution, size_t index) {
    Text content = {0};
    Error error;
    size_t size = (size_t)element_bytes(distribution->stored);
    assert_true(file_read(distribution->path, MEGABYTES(1), &content, &error));
    const char *elements = content.data + distribution->offset_bytes;
    assert_true(digest_equal(distribution->digest, digest_bytes(elements, size * FILE_TASK_ROWS * FILE_TASK_COLUMNS)));
    union {
        float f32;
        double f64;
    } value = {0};
    memcpy(&value, elements + index * size, size);
    text_free(&content);
    return distribution->stored == ELEMENT_F32 ? value.f32 : value.f64;
}

DEFINE_TEST(elements_are_found_and_survive_encoding) {
    test_write_tensor_files();
    Problem problem;
    Error error;
    Decoder decoder = {.arena = test_arena(), .error = &error};
    problem_decode(&decoder, test_keep(problem_encode(problem_of("npy('x.npy')", FILE_TASK_ANSWERS))), &problem);
    assert_false(decoder.failed);
    assert_true(problem.has_reference);
    assert_int_equal(problem.set_count, 1);
    assert_float_equal(element_of(&problem.sets[0].inputs[X], 8), 5.5, 0);
    assert_float_equal(element_of(&problem.sets[0].inputs[WEIGHT], 8), 9, 0);
    assert_float_equal(element_of(&problem.sets[0].inputs[Y], 8), 1, 0);
    assert_float_equal(element_of(&problem.answers[Y], 8), 50.5, 0);
    assert_int_equal(problem.tensors[SIGNS].expected_type, ELEMENT_I64);
}

DEFINE_TEST(a_changed_answer_is_another_problem) {
    test_write_tensor_files();
    Digest before = problem_key(problem_of("npy('x.npy')", FILE_TASK_ANSWERS));
    assert_true(digest_equal(before, problem_key(problem_of("npy('./x.npy')", FILE_TASK_ANSWERS))));
    test_write_npy("y.npy", "{'descr': '<f8', 'shape': (20, 50)}", (double[1000]){1}, 8000);
    assert_false(digest_equal(before, problem_key(problem_of("npy('x.npy')", FILE_TASK_ANSWERS))));
}

DEFINE_TEST(a_file_that_does_not_fit_is_named) {
    static const char *const cases[][2] = {
        {"{'descr': '<f4', 'fortran_order': False, 'shape': (50, 20)}", "its shape is [50, 20], not [20, 50]"},
        {"{'descr': '<f4', 'fortran_order': True, 'shape': (20, 50)}", "it is in Fortran order"},
        {"{'descr': '>f4', 'fortran_order': False, 'shape': (20, 50)}", "it is big-endian"},
        {"{'descr': '<U1', 'fortran_order': False, 'shape': (20, 50)}", "its element type 'U1' is not supported"},
        {"{'descr': '<f8', 'fortran_order': False, 'shape': (20, 50)}", "it is cut short: 4000 of 8000 bytes"},
        {"nonsense", "its header is damaged"},
    };
    test_write_tensor_files();
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        test_write_npy("bad.npy", cases[i][0], (float[1000]){0}, 4000);
        assert_contains(refusal_of("npy('bad.npy')", "nil"), test_format("'x' from bad.npy: %s", cases[i][1]));
    }
    assert_contains(refusal_of("npy('absent.npy')", "nil"), "No such file");
    assert_contains(refusal_of("npy('update.cu')", "nil"), "not a .npy file");
    assert_contains(refusal_of("safetensors('x.npy')", "nil"), "not a safetensors file");
    assert_contains(refusal_of("safetensors('model.safetensors', 'layer.wieght')", "nil"),
                    "unknown tensor 'layer.wieght'; did you mean 'layer.weight'?");
    assert_contains(refusal_of("binary('x.npy')", "nil"), "but 1000 elements of f32 take 4000");
}

DEFINE_TEST(fixed_answers_need_fixed_inputs_and_every_output) {
    test_write_tensor_files();
    assert_contains(refusal_of("normal(0, 1)", FILE_TASK_ANSWERS), "the input 'x' must be too");
    assert_contains(refusal_of("npy('x.npy')", "function() return { y = npy('y.npy') } end"), "output 'signs' needs");
    assert_contains(refusal_of("npy('x.npy')", "function() return { y = npy('y.npy'), signs = npy('x.npy') } end"),
                    "it holds f64, which i32 cannot hold");
}

DEFINE_TEST(a_variant_writes_the_expected_values) {
    test_write_tensor_files();
    const Plan *plan = &problem_of("normal(0, 1)", "variant { block = 32, FLAW = 0 }")->reference;
    assert_int_equal(plan->step_count, 2);
    assert_int_equal(plan->steps[0].kind, STEP_COPY);
    assert_int_equal(plan->steps[1].grid[0], 32);
    assert_int_equal(plan->steps[1].arguments[0].address.kind, BUFFER_EXPECTED);
    assert_int_equal(plan->steps[1].arguments[2].address.kind, BUFFER_TENSOR);
    assert_string_equal(plan->units[0].defines[0], "FLAW=0");
    assert_contains(refusal_of("normal(0, 1)", "variant { blok = 32 }"), "did you mean 'block'?");
    assert_contains(refusal_of("normal(0, 1)", "variant { block = 33 }"), "constraint 'warps' refuses it");
    assert_contains(refusal_of("normal(0, 1)", "variant('other', {})"), "unknown family 'other'");
}

RUN_TESTS(TEST(elements_are_found_and_survive_encoding), TEST(a_changed_answer_is_another_problem),
          TEST(a_file_that_does_not_fit_is_named), TEST(fixed_answers_need_fixed_inputs_and_every_output),
          TEST(a_variant_writes_the_expected_values))
