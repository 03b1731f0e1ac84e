/* Plans are drawn at random, with only the fields that their kinds use set. */
#include "base/random.h"
#include "model/plan.h"
#include "support/test.h"

enum { UNITS = 2, SCRATCH_BUFFERS = 2, NAMES = 2 };

static Random draws;
static const char *names[] = {"ns::add<half, 4>", "scale", "N=\"x\"", "--use_fast_math", "ns::table", "other"};

static size_t below(size_t limit) {
    return random_below(&draws, limit);
}

static int64_t any_size(void) {
    return (int64_t)(random_next(&draws) >> (11 + below(50)));
}

static void draw_sizes(int64_t *sizes, size_t count) {
    for (size_t i = 0; i < count; i++)
        sizes[i] = any_size();
}

static void draw_address(Address *address) {
    address->kind = (BufferKind)below(BUFFER_KIND_COUNT);
    address->index = below(SCRATCH_BUFFERS);
    address->offset_bytes = any_size();
}

static void draw_scalar(Scalar *scalar) {
    scalar->type = (ElementType)below(ELEMENT_TYPE_COUNT);
    scalar->bits = random_next(&draws);
}

static TensorMap *draw_tensor_map(void) {
    TensorMap *map = arena_new(test_arena(), 1, sizeof *map);
    map->type = (ElementType)below(ELEMENT_TYPE_COUNT);
    map->rank = 1 + below(TENSOR_MAP_MAX_RANK);
    draw_sizes(map->dims, map->rank);
    draw_sizes(map->box, map->rank);
    draw_sizes(map->element_strides, map->rank);
    draw_sizes(map->strides_bytes, map->rank - 1);
    map->swizzle_bytes = any_size();
    map->l2_promotion_bytes = any_size();
    map->round_to_tf32 = below(2);
    map->nan_fill = below(2);
    return map;
}

static void draw_arguments(Step *step) {
    step->argument_count = below(5);
    step->arguments = arena_new(test_arena(), step->argument_count, sizeof(Argument));
    for (Argument *argument = step->arguments; argument < step->arguments + step->argument_count; argument++) {
        argument->kind = (ArgumentKind)below(ARGUMENT_TENSOR_MAP + 1);
        if (argument->kind == ARGUMENT_SCALAR)
            draw_scalar(&argument->scalar);
        else
            draw_address(&argument->address);
        if (argument->kind == ARGUMENT_TENSOR_MAP)
            argument->tensor_map = draw_tensor_map();
    }
}

static void draw_step(Step *step) {
    StepKind kind = step->kind = (StepKind)below(STEP_KIND_COUNT);
    if (kind == STEP_LAUNCH || kind == STEP_CONSTANT) {
        step->unit = below(UNITS);
        step->name = below(NAMES);
    }
    if (kind == STEP_LAUNCH) {
        draw_sizes(step->grid, 3);
        draw_sizes(step->block, 3);
        draw_sizes(step->cluster, 3);
        step->shared_bytes = any_size();
        step->dependent = below(2);
        step->cooperative = below(2);
    }
    if (kind == STEP_LIBRARY) {
        step->operation = "matmul";
        step->attributes = "{\"m\":1}";
    }
    if (kind == STEP_LAUNCH || kind == STEP_LIBRARY)
        draw_arguments(step);
    else
        step->bytes = any_size();
    if (kind == STEP_FILL)
        draw_scalar(&step->value);
    if (kind == STEP_COPY || kind == STEP_CONSTANT)
        draw_address(&step->from);
    if (kind == STEP_COPY || kind == STEP_FILL)
        draw_address(&step->to);
}

static Plan draw_plan(uint64_t seed) {
    draws = (Random){seed};
    Plan plan = {.label = below(2) ? "cuBLAS" : "", .unit_count = UNITS, .scratch_count = SCRATCH_BUFFERS};
    plan.units = arena_new(test_arena(), UNITS, sizeof(Unit));
    for (size_t i = 0; i < UNITS; i++)
        plan.units[i] = (Unit){.source = {.name = "a.cu", .digest = {random_next(&draws), i}},
                               .kernels = names,
                               .kernel_count = NAMES,
                               .defines = names + 2,
                               .define_count = i,
                               .options = names + 3,
                               .option_count = 1,
                               .symbols = names + 4,
                               .symbol_count = NAMES};
    plan.scratch_bytes = arena_new(test_arena(), SCRATCH_BUFFERS, sizeof(int64_t));
    draw_sizes(plan.scratch_bytes, SCRATCH_BUFFERS);
    plan.step_count = 1 + below(5);
    plan.steps = arena_new(test_arena(), plan.step_count, sizeof(Step));
    for (size_t i = 0; i < plan.step_count; i++)
        draw_step(&plan.steps[i]);
    plan.work.bytes = 1e9 * random_unit(&draws);
    plan.work.flops = 1e15 * random_unit(&draws);
    plan.work.unit = (WorkUnit)below(WORK_UNIT_COUNT);
    return plan;
}

/* NULL when it decodes. */
static const char *decode(const cJSON *json, Plan *plan) {
    Error error;
    Decoder decoder = {test_arena(), &error, false};
    plan_decode(&decoder, json, plan);
    return decoder.failed ? arena_string(test_arena(), error.message) : NULL;
}

static void assert_same_strings(const char **left, size_t left_count, const char **right, size_t right_count) {
    assert_int_equal(left_count, right_count);
    for (size_t i = 0; i < left_count; i++)
        assert_string_equal(left[i], right[i]);
}

static void assert_same_unit(const Unit *left, const Unit *right) {
    assert_string_equal(left->source.name, right->source.name);
    assert_true(digest_equal(left->source.digest, right->source.digest));
    assert_same_strings(left->defines, left->define_count, right->defines, right->define_count);
    assert_same_strings(left->options, left->option_count, right->options, right->option_count);
    assert_same_strings(left->kernels, left->kernel_count, right->kernels, right->kernel_count);
    assert_same_strings(left->symbols, left->symbol_count, right->symbols, right->symbol_count);
}

static bool same_address(Address left, Address right) {
    return left.kind == right.kind && left.index == right.index && left.offset_bytes == right.offset_bytes;
}

static bool same_scalar(Scalar left, Scalar right) {
    return left.type == right.type && left.bits == right.bits;
}

static void assert_same_step(const Step *left, const Step *right) {
    assert_true(left->kind == right->kind && left->unit == right->unit && left->name == right->name);
    assert_memory_equal(left->grid, right->grid, sizeof left->grid);
    assert_memory_equal(left->block, right->block, sizeof left->block);
    assert_memory_equal(left->cluster, right->cluster, sizeof left->cluster);
    assert_true(left->shared_bytes == right->shared_bytes && left->bytes == right->bytes);
    assert_true(left->dependent == right->dependent && left->cooperative == right->cooperative);
    assert_true(same_address(left->from, right->from) && same_address(left->to, right->to));
    assert_true(same_scalar(left->value, right->value));
    if (left->kind == STEP_LIBRARY)
        assert_true(text_equal(left->operation, right->operation) && text_equal(left->attributes, right->attributes));
    assert_int_equal(left->argument_count, right->argument_count);
    for (size_t i = 0; i < left->argument_count; i++) {
        const Argument *one = &left->arguments[i], *other = &right->arguments[i];
        assert_int_equal(one->kind, other->kind);
        assert_true(same_scalar(one->scalar, other->scalar) && same_address(one->address, other->address));
        /* Both come zeroed from an arena, padding included. */
        if (one->tensor_map)
            assert_memory_equal(one->tensor_map, other->tensor_map, sizeof(TensorMap));
    }
}

DEFINE_TEST(a_plan_survives_as_text) {
    for (uint64_t seed = 0; seed < 500; seed++) {
        Plan plan = draw_plan(seed), again;
        assert_null(decode(test_json(test_json_text(test_keep(plan_encode(&plan)))), &again));
        assert_string_equal(again.label, plan.label);
        assert_true(again.unit_count == UNITS && again.scratch_count == SCRATCH_BUFFERS && !again.rejection);
        for (size_t i = 0; i < UNITS; i++)
            assert_same_unit(&plan.units[i], &again.units[i]);
        assert_memory_equal(plan.scratch_bytes, again.scratch_bytes, SCRATCH_BUFFERS * sizeof(int64_t));
        assert_int_equal(again.step_count, plan.step_count);
        for (size_t i = 0; i < plan.step_count; i++)
            assert_same_step(&plan.steps[i], &again.steps[i]);
        assert_true(again.work.bytes == plan.work.bytes && again.work.flops == plan.work.flops);
        assert_int_equal(again.work.unit, plan.work.unit);
        assert_true(digest_equal(plan_key(&again), plan_key(&plan)));
    }
}

DEFINE_TEST(a_rejection_survives) {
    Plan again;
    assert_null(decode(test_keep(plan_encode(&(Plan){.label = "", .rejection = "too wide"})), &again));
    assert_string_equal(again.rejection, "too wide");
}

DEFINE_TEST(the_key_follows_what_runs_and_not_the_work) {
    Plan plan = draw_plan(1);
    Digest key = plan_key(&plan), sources = plan_sources_digest(&plan);
    plan.work.flops *= 2;
    assert_true(digest_equal(plan_key(&plan), key));
    plan.units[1].define_count = 0;
    assert_false(digest_equal(plan_key(&plan), key));
    assert_true(digest_equal(plan_sources_digest(&plan), sources));
    key = plan_key(&plan);
    plan.units[1].source.digest.low++;
    assert_false(digest_equal(plan_key(&plan), key));
    assert_false(digest_equal(plan_sources_digest(&plan), sources));
}

/* Swaps one value somewhere below `json` for something else. */
static void damage(cJSON *json) {
    cJSON *item = cJSON_GetArrayItem(json, (int)below(json_count(json)));
    if (item->child && below(8)) {
        damage(item);
        return;
    }
    const char *const others[] = {"-1",         "2",    "0.5", "1e300",         "\"scratch\"",
                                  "\"launch\"", "null", "[]",  "[1,2,3,4,5,6]", "{}"};
    cJSON *other = cJSON_Parse(others[below(COUNT_OF(others))]);
    if (item->string)
        json_set(json, test_format("%s", item->string), other);
    else
        cJSON_ReplaceItemViaPointer(json, item, other);
}

static void assert_indices_hold(const Step *step, const Plan *plan) {
    if (step->kind == STEP_LAUNCH || step->kind == STEP_CONSTANT) {
        assert_true(step->unit < plan->unit_count);
        const Unit *unit = &plan->units[step->unit];
        assert_true(step->name < (step->kind == STEP_LAUNCH ? unit->kernel_count : unit->symbol_count));
    }
    for (size_t i = 0; i < step->argument_count + 2; i++) {
        Address address = i == 0 ? step->from : i == 1 ? step->to : step->arguments[i - 2].address;
        assert_true(address.kind != BUFFER_SCRATCH || address.index < plan->scratch_count);
    }
}

DEFINE_TEST(a_damaged_plan_is_refused_or_safe_to_use) {
    enum { PLANS = 2000 };
    int refused = 0;
    for (uint64_t seed = 0; seed < PLANS; seed++) {
        Plan plan = draw_plan(seed);
        cJSON *json = plan_encode(&plan);
        damage(json);
        const char *refusal = decode(json, &plan);
        cJSON_Delete(json);
        refused += refusal != NULL;
        if (refusal)
            assert_contains(refusal, "' must be ");
        for (size_t i = 0; !refusal && i < plan.step_count; i++)
            assert_indices_hold(&plan.steps[i], &plan);
    }
    assert_in_range(refused, PLANS / 2, PLANS - 1);
}

RUN_TESTS(TEST(a_plan_survives_as_text), TEST(a_rejection_survives), TEST(the_key_follows_what_runs_and_not_the_work),
          TEST(a_damaged_plan_is_refused_or_safe_to_use))
