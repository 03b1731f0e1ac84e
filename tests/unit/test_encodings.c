/* Seeded round trips, through text, of trials, devices, problems and binaries. */
#include <math.h>
#include <string.h>

#include "base/file.h"
#include "base/random.h"
#include "model/binary.h"
#include "model/device.h"
#include "model/problem.h"
#include "model/trial.h"
#include "support/test.h"

enum { ROUNDS = 200 };
static Random source = {1};
static Error error;

#define NEW(type, count) ((type *)arena_new(test_arena(), count, sizeof(type)))
#define assert_same(left, right, field) assert_true((left)->field == (right)->field)
#define assert_same_text(left, right, field) assert_string_equal((left)->field, (right)->field)

static int64_t below(int64_t limit) {
    return (int64_t)random_below(&source, (uint64_t)limit);
}

static int64_t any_size(void) {
    return below((int64_t)1 << (1 + below(53)));
}

static double any_number(void) {
    return ldexp(random_unit(&source) - 0.5, (int)below(200) - 100);
}

static const char *any_text(void) {
    static const char *const pieces[] = {"", "name", "\"\\", "\n\t\001", "é€😀", "*/"};
    return test_format("%s%s", pieces[below(COUNT_OF(pieces))], pieces[below(COUNT_OF(pieces))]);
}

static cJSON *through_text(cJSON *json) {
    return test_json(test_json_text(test_keep(json)));
}

static Decoder *new_decoder(void) {
    Decoder *decoder = NEW(Decoder, 1);
    *decoder = (Decoder){.arena = test_arena(), .error = &error};
    return decoder;
}

DEFINE_TEST(trials_survive) {
    for (int round = 0; round < ROUNDS; round++) {
        Trial trial = {(Outcome)below(OUTCOME_COUNT), any_text(), any_text(),
                       .resources = {1 + below(255), any_size(), any_size(), (double)below(9) / 8}},
              back;
        /* Spans are kept to six digits, and the spread to three. */
        if (trial.outcome == OUTCOME_TIMED) {
            trial.timing = (Timing){(double)(1 + below(999999)), (double)below(999999), (double)below(999999),
                                    (double)below(999), (size_t)any_size()};
            trial.error = (double)below(99) / 1e6;
        }
        cJSON *json = cJSON_CreateObject();
        trial_encode(&trial, json);
        Decoder *decoder = new_decoder();
        trial_decode(decoder, through_text(json), &back);
        assert_false(decoder->failed);
        assert_same(&trial, &back, outcome);
        assert_same(&trial, &back, error);
        assert_same_text(&trial, &back, detail);
        assert_same_text(&trial, &back, warnings);
        assert_memory_equal(&trial.timing, &back.timing, sizeof back.timing);
        assert_memory_equal(&trial.resources, &back.resources, sizeof back.resources);
    }
}

DEFINE_TEST(devices_survive) {
    for (int round = 0; round < ROUNDS; round++) {
        Device device = {0}, back;
        strncpy(device.name, any_text(), sizeof device.name - 1);
        /* By position, so that a field which the encoding forgets is noticed. */
        for (size_t at = sizeof device.name; at < sizeof device; at += sizeof(int64_t))
            memcpy((char *)&device + at, &(int64_t){any_size()}, sizeof(int64_t));
        Decoder *decoder = new_decoder();
        device_decode(decoder, through_text(device_encode(&device)), &back);
        assert_false(decoder->failed);
        assert_memory_equal(&device, &back, sizeof device);
    }
}

static Problem any_problem(void) {
    Problem problem = {.tensor_count = (size_t)(1 + below(4)),
                       .set_count = (size_t)(1 + below(3)),
                       .tolerance = any_number(),
                       .has_reference = below(2),
                       .reference = {.label = ""},
                       .reference_identity = any_text()};
    problem.tensors = NEW(Tensor, problem.tensor_count);
    problem.sets = NEW(InputSet, problem.set_count);
    for (Tensor *it = problem.tensors; it < problem.tensors + problem.tensor_count; it++) {
        *it = (Tensor){any_text(),
                       (TensorRole)below(ROLE_COUNT),
                       (ElementType)below(ELEMENT_TYPE_COUNT),
                       (ElementType)below(ELEMENT_TYPE_COUNT),
                       .count = 1,
                       .rank = (size_t)below(TENSOR_MAX_RANK + 1)};
        for (size_t i = 0; i < it->rank; i++)
            it->count *= it->shape[i] = 1 + below(64);
    }
    for (InputSet *set = problem.sets; set < problem.sets + problem.set_count; set++) {
        *set = (InputSet){any_text(), any_number(), NEW(Distribution, problem.tensor_count)};
        for (Distribution *it = set->inputs; it < set->inputs + problem.tensor_count; it++)
            *it = (Distribution){(DrawKind)below(DRAW_KIND_COUNT),
                                 any_number(),
                                 any_number(),
                                 any_number(),
                                 below(2),
                                 below(2),
                                 any_text(),
                                 any_size(),
                                 (ElementType)below(ELEMENT_TYPE_COUNT),
                                 {random_next(&source), random_next(&source)},
                                 random_next(&source) % 2};
    }
    return problem;
}

static void compare_distributions(const Distribution *left, const Distribution *right) {
    assert_true(left->kind == right->kind && left->a == right->a && left->b == right->b);
    assert_true(left->scale == right->scale && left->ramped == right->ramped && left->extreme == right->extreme);
    if (left->kind != DRAW_FILE)
        return;
    assert_same_text(left, right, path);
    assert_same(left, right, offset_bytes);
    assert_true(left->stored == right->stored && digest_equal(left->digest, right->digest));
}

DEFINE_TEST(problems_survive_and_their_key_ignores_only_where_files_are) {
    for (int round = 0; round < ROUNDS; round++) {
        Problem problem = any_problem(), back;
        Decoder *decoder = new_decoder();
        problem_decode(decoder, through_text(problem_encode(&problem)), &back);
        assert_false(decoder->failed);
        assert_same(&problem, &back, tolerance);
        assert_same(&problem, &back, has_reference);
        for (size_t i = 0; i < problem.tensor_count; i++) {
            const Tensor *left = &problem.tensors[i], *right = &back.tensors[i];
            assert_same_text(left, right, name);
            assert_true(left->role == right->role && left->type == right->type && left->count == right->count);
            assert_same(left, right, expected_type);
            assert_memory_equal(left->shape, right->shape, sizeof left->shape);
            for (size_t j = 0; j < problem.set_count; j++)
                compare_distributions(&problem.sets[j].inputs[i], &back.sets[j].inputs[i]);
        }
        back.sets->inputs->path = "moved";
        assert_true(digest_equal(problem_key(&problem), problem_key(&back)));
        back.sets->inputs->scale = nextafter(back.sets->inputs->scale, INFINITY);
        assert_false(digest_equal(problem_key(&problem), problem_key(&back)));
    }
}

static Binary any_binary(void) {
    static const char *symbols[] = {"first", "second"};
    Binary binary = {.kernel_count = (size_t)below(3),
                     .lowered_symbols = symbols,
                     .symbol_count = (size_t)below(3),
                     .warnings = any_text(),
                     .cubin_bytes = (size_t)below(300)};
    char *cubin = NEW(char, binary.cubin_bytes + 1);
    for (size_t i = 0; i < binary.cubin_bytes; i++)
        cubin[i] = (char)below(16);
    binary.cubin = cubin;
    binary.kernels = NEW(Kernel, binary.kernel_count);
    for (Kernel *it = binary.kernels; it < binary.kernels + binary.kernel_count; it++) {
        *it = (Kernel){any_text(),          any_size(), any_size(), any_size(), any_size(), NEW(KernelParameter, 1),
                       .parameter_count = 1};
        *it->parameters =
            (KernelParameter){(PassedKind)below(PASSED_KIND_COUNT), any_size(), .pointee = &pointees[below(9)]};
    }
    return binary;
}

DEFINE_TEST(binaries_survive_and_any_damage_is_noticed) {
    for (int round = 0; round < ROUNDS; round++) {
        Binary binary = any_binary(), back;
        assert_true(binary_write("unit.bin", &binary, &error) &&
                    binary_read("unit.bin", true, test_arena(), &back, &error));
        assert_true(back.kernel_count == binary.kernel_count && back.symbol_count == binary.symbol_count);
        assert_same_text(&binary, &back, warnings);
        assert_true(back.cubin_bytes == binary.cubin_bytes && !memcmp(back.cubin, binary.cubin, back.cubin_bytes));
        for (size_t i = 0; i < binary.kernel_count; i++) {
            const Kernel *left = &binary.kernels[i], *right = &back.kernels[i];
            assert_same_text(left, right, lowered_name);
            assert_true(left->registers == right->registers && left->spill_bytes == right->spill_bytes);
            assert_true(left->stack_bytes == right->stack_bytes && left->parameters->kind == right->parameters->kind);
            assert_same(left, right, static_shared_bytes);
            assert_same(left, right, parameters->bytes);
        }
        Text file = {0};
        assert_true(file_read("unit.bin", MEGABYTES(1), &file, &error));
        size_t at = (size_t)below((int64_t)file.length);
        file.data[at] = (char)(file.data[at] ^ 1 << below(8));
        assert_true(file_replace("unit.bin", file.data, round % 2 ? at : file.length, FILE_DISPOSABLE, &error));
        text_free(&file);
        assert_false(binary_read("unit.bin", false, test_arena(), &back, &error));
    }
}

RUN_TESTS(TEST(trials_survive), TEST(devices_survive),
          TEST(problems_survive_and_their_key_ignores_only_where_files_are),
          TEST(binaries_survive_and_any_damage_is_noticed))
