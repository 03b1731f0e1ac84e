/* The family `auto`, from a reference to its exports. `scripts/check/graphs` runs many more graphs. */
#include "emulator/emulated.h"
#include "support/toy.h"

static Tuned tune_graph(const char *options) {
    return emulated_tune("sm_90", test_data("data/references/auto.lua"), "auto", options, 0);
}

static const cJSON *winner_by(const Tuned *tuned, const char *method) {
    conclude(tuned);
    assert_json(tuned->results, "0.winner.config.method", method);
    return tuned->results->child;
}

static void assert_none_failed(const Tuned *tuned) {
    for (const cJSON *trial = tuned->trials->child; trial; trial = trial->next)
        if (!field_is(trial, "outcome", "timed"))
            fail_msg("%s", shown(trial));
}

static const char *write_map(const char *tensors) {
    return test_write("sum.lua",
                      test_format("return task { name = 'sum', shapes = { s = { n = 1531 } },\n"
                                  "  tensors = function(s) return { %s } end,\n"
                                  "  reference = function(t) return { y = ref.add(t.y, ref.silu(t.x)) } end }",
                                  tensors));
}

DEFINE_TEST(equal_regions_are_tuned_once_and_export_in_every_format) {
    Tuned tuned = tune_graph("--shape regions --budget 1");
    const cJSON *result = winner_by(&tuned, "tuned");
    assert_none_failed(&tuned);
    assert_int_equal(json_count(test_json_at(result, "network.problems")), 4);
    assert_json(result, "network.problems.0.calls", "2");
    assert_json(result, "network.problems.0.trials", "1");
    assert_true(test_json_at(result, "network.problems.0.floor_us")->valuedouble > 0);

    tuned = tune_graph("--shape regions --budget 1");
    assert_json(winner_by(&tuned, "tuned"), "new_trials", "0");
    const char *formats[] = {"c", "cuda", "torch", "defines", "csv"};
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        assert_status(TUNE("export", "--space", test_data("data/references/auto.lua"), "--from", "out", "--format",
                           formats[i], "-o", test_format("exported_%s", formats[i])),
                      0);
    assert_contains(test_read("exported_cuda"), "fused::Functors");
}

DEFINE_TEST(a_cache_is_written_in_place_unless_it_is_still_needed) {
    Tuned tuned = tune_graph("--shape moving --budget 1");
    const cJSON *result = winner_by(&tuned, "tuned");
    assert_none_failed(&tuned);
    assert_contains(shown(json_get(result, "winner")), "\"tiles\"");
    /* The emulator shares a plan's one second equally among its steps: one for the first cache, two and a copy for the
     * second, and one for each map. */
    assert_int_equal((int)(1e6 / test_json_at(result, "network.other_us")->valuedouble + 0.5), 6);
}

DEFINE_TEST(sums_that_read_the_same_tensor_are_one_region) {
    Tuned tuned = tune_graph("--shape sibling_sums --budget 1");
    assert_none_failed(&tuned);
    /* Seven sums in four regions, and two maps. */
    assert_int_equal(json_count(test_json_at(winner_by(&tuned, "tuned"), "network.problems")), 6);
}

/* `result` is an expression in z, a product whose terms largely cancel. */
static void assert_tf32_is_accepted(int size, const char *result) {
    const char *script = test_write(
        "steps.lua", test_format("return task { name = 'steps', shapes = { s = { n = %d } },\n"
                                 "  tensors = function(s) return { x = input('f32', s.n, 16):from(uniform(1, 1.2)),\n"
                                 "    w = input('f32', s.n, 8):weight(), y = output('f32', s.n, s.n) } end,\n"
                                 "  reference = function(t)\n"
                                 "    local z = ref.linear(t.x, ref.concat({ t.w, ref.neg(t.w) }, 2))\n"
                                 "    return { y = %s } end }",
                                 size, result));
    Tuned tuned =
        emulated_tune("sm_80", script, "steps", "--precision tf32 --family matmul.mma --budget 1 --no-baseline", 0);
    assert_none_failed(&tuned);
}

/* Times 1e6, the clamp is a step, and tf32 lands on its other side in a few elements. */
DEFINE_TEST(a_product_may_cross_a_step_that_rounding_can_reach) {
    assert_tf32_is_accepted(128, "ref.clamp(z, 0, 1)");
}

DEFINE_TEST(a_product_may_hit_a_narrow_dip_as_often_as_plain_runs_do) {
    assert_tf32_is_accepted(256, "ref.gelu(ref.minimum(ref.scale(z, 0.01), 0))");
}

DEFINE_TEST(an_output_may_be_zero_on_all_but_the_stress_sets) {
    assert_tf32_is_accepted(16, "ref.relu(ref.sub(ref.linear(t.x, t.x), 1e4))");
}

DEFINE_TEST(products_may_stay_in_fp32_beside_convolutions) {
    const char *space = test_write(
        "mixed.lua", "return task { name = 'mixed', shapes = { s = {} }, baseline = false, fp32_products = true,\n"
                     "  tensors = function() return { x = input('f32', 1, 16, 32), k = input('f32', 32, 16, 1),\n"
                     "    w = input('f32', 32, 32), y = output('f32', 1, 32, 32) } end,\n"
                     "  reference = function(t) return { y = ref.linear(ref.conv(t.x, t.k), t.w) } end }");
    Tuned tuned =
        emulated_tune("sm_80", space, "mixed", "--precision tf32 --family conv.mma --family matmul.mma --budget 1", 0);
    winner_by(&tuned, "tuned");
    JSON_EACH (trial, tuned.trials)
        assert_int_equal(json_number(trial, "error", 1) < 1e-6,
                         strstr(json_string(trial, "stage", ""), "matmul") != NULL);
}

DEFINE_TEST(small_outputs_share_a_launch) {
    Tuned tuned = tune_graph("--shape side_by_side --budget 1");
    assert_null(json_get(json_get(winner_by(&tuned, "tuned"), "winner"), "stages"));
    assert_none_failed(&tuned);
}

DEFINE_TEST(a_random_graph_agrees_with_the_naive_evaluation) {
    Tuned tuned = tune_graph("--shape random_regions,seed=2 --budget 1");
    winner_by(&tuned, "tuned");
    assert_none_failed(&tuned);
}

/* A header of the user's that has the name of a shipped one is not the template's. */
DEFINE_TEST(a_map_works_in_place_with_vectors_and_a_tail) {
    test_write("common/dependent_launch.cuh", "#error mine\n");
    Tuned tuned = emulated_tune("sm_80", write_map("x = input('bf16', 3, s.n), y = inout('bf16', 3, s.n)"), "sum",
                                "--family map.vectors --set block=64 --set width=8 --set unroll=1,2", 0);
    assert_json(winner_by(&tuned, "tuned"), "network.problems.0.trials", "2");
    assert_null(json_get(test_json_at(tuned.results, "0.network"), "other_us"));
    assert_none_failed(&tuned);
}

DEFINE_TEST(plain_kernels_serve_where_a_region_has_no_valid_variant) {
    const char *space = write_map("x = input('f32', s.n), y = inout('f32', s.n)");
    Tuned tuned = emulated_tune("sm_80", space, "sum", "--family map.vectors --set block=2048 --budget 1", 0);
    winner_by(&tuned, "plain");
    tuned = emulated_tune("sm_80", space, "sum", "--shape n=1532 --set block=2048 --budget 1", 0);
    assert_json(winner_by(&tuned, "tuned"), "winner.stages.0.family", "plain");
}

DEFINE_TEST(progress_names_a_region_and_another_model_tries_its_leaders) {
    test_setenv("TUNEFORK_GPU_WORKER", test_program("fake_gpu_worker"));
    test_setenv("FAKE_SPANS", "hash");
    const char *first = write_map("x = input('f32', s.n), y = inout('f32', s.n)");
    const char *command =
        test_format("FAKE_MEASURE_MS=110 %s --space %s --out=first --no-sanitize --set=block=64,1024 --set=width=2",
                    tune_path(), first);
    /* On a terminal, and with trials that outlast a redraw. */
    assert_contains(RUN("script", "--quiet", "--command", command, "/dev/null").out, ", tuning silu, add [1531]");

    const char *second = write_map("x = input('f16', s.n), y = inout('f32', s.n)");
    assert_status(TUNE("--space", second, "--out=out", "--no-sanitize", "--budget=4", "--shape=n=4000"), 0);
    const char *journal = test_read(suite_file(&journal_format, "sum"));
    assert_contains(journal, "{\"block\":64,\"unroll\":1,\"width\":2}");
    assert_contains(journal, "{\"block\":1024,\"unroll\":1,\"width\":2}");
}

DEFINE_TEST(a_deep_decoder_has_the_problems_of_one_layer) {
    const char *space = test_data("emulator/spaces/decoder.lua");
    const cJSON *two = test_json_lines(TUNE("check", "--space", space, "--shape", "layers=2", "--json").out)->child;
    const cJSON *deep = test_json_lines(TUNE("check", "--space", space, "--shape", "layers=96", "--json").out)->child;
    const char *known = shown(json_get(two, "regions"));
    assert_int_equal(json_count(json_get(deep, "regions")), 48 * json_count(json_get(two, "regions")));
    JSON_EACH (region, json_get(deep, "regions"))
        assert_contains(known, json_string(region, "problem", "no problem"));
}

/* A GPU's node may have no nvcc to fall back on. */
DEFINE_TEST(nvrtc_compiles_a_decoder) {
    assert_status(TUNE("check", "--space", test_data("emulator/spaces/decoder.lua"), "--shape", "layers=1,tokens=1",
                       "--compile", "1"),
                  0);
}

DEFINE_TEST(a_quotient_that_underflows_in_any_evaluation_is_held_against_no_plan) {
    const char *space = test_write(
        "shares.lua", "return task { name = 'shares', shapes = { s = {} }, baseline = false,\n"
                      "  tensors = function() return { x = input('f32', 8, 8), y = output('f32', 8, 8) } end,\n"
                      "  reference = function(t) local e = ref.exp(ref.scale(ref.abs(t.x), -10))\n"
                      "    return { y = ref.div(e, ref.sum(e, 2)) } end }");
    Tuned tuned = emulated_tune("sm_80", space, "shares", "--budget 1", 0);
    assert_none_failed(&tuned);
}

DEFINE_TEST(a_check_lists_the_regions) {
    Run run = TUNE("check", "--space", test_data("data/references/auto.lua"), "--shape", "regions", "--json");
    const cJSON *dry_run = test_json_lines(run.out)->child;
    assert_json(dry_run, "regions.0.operators", "[\"matmul\",\"mul\",\"sigmoid\"]");
    assert_json(dry_run, "regions.1.problem", test_json_at(dry_run, "regions.0.problem")->valuestring);
    assert_json(dry_run, "regions.4.template", "map");
    assert_int_equal(json_count(json_get(dry_run, "regions")), 5);
    assert_json(dry_run, "uncovered", "[]");
}

DEFINE_TEST(answers_are_worked_out_while_the_first_variants_compile) {
    const char *space = test_write(
        "ahead.lua", "return task { name = 'ahead', shapes = { s = { n = 64 } },\n"
                     "  tensors = function(s) return { x = input('f32', s.n), y = output('f32', s.n) } end,\n"
                     "  reference = function(t) return { y = ref.tanh(t.x) } end }");
    Tuned tuned = emulated_tune("sm_80", space, "ahead", "--set width=4 --set unroll=1", 0);
    conclude(&tuned);
    assert_true(test_json_at(tuned.results, "0.profile.gpu_work.choose.reference")->valuedouble > 0);
}

RUN_TESTS(TEST(answers_are_worked_out_while_the_first_variants_compile),
          TEST(equal_regions_are_tuned_once_and_export_in_every_format),
          TEST(a_cache_is_written_in_place_unless_it_is_still_needed),
          TEST(a_random_graph_agrees_with_the_naive_evaluation), TEST(a_map_works_in_place_with_vectors_and_a_tail),
          TEST(plain_kernels_serve_where_a_region_has_no_valid_variant),
          TEST(progress_names_a_region_and_another_model_tries_its_leaders),
          TEST(sums_that_read_the_same_tensor_are_one_region), TEST(a_product_may_cross_a_step_that_rounding_can_reach),
          TEST(a_product_may_hit_a_narrow_dip_as_often_as_plain_runs_do),
          TEST(an_output_may_be_zero_on_all_but_the_stress_sets), TEST(small_outputs_share_a_launch),
          TEST(a_deep_decoder_has_the_problems_of_one_layer), TEST(nvrtc_compiles_a_decoder),
          TEST(a_quotient_that_underflows_in_any_evaluation_is_held_against_no_plan), TEST(a_check_lists_the_regions),
          TEST(products_may_stay_in_fp32_beside_convolutions))
