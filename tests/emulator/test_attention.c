/* The template `attention`. Each run passes all input sets, the stress sets among them.
 * `scripts/check/products attention` runs many more. */
#include "emulator/emulated.h"
#include "support/toy.h"

static const char *space(void) {
    return test_data("emulator/spaces/attention.lua");
}

/* Returns the error on the typical inputs. */
static double run_family(const char *arch, const char *family, const char *shape_and_options) {
    const char *options = test_format("--family attention.%s --budget 1 --shape tiny,%s", family, shape_and_options);
    Tuned tuned = emulated_tune(arch, space(), "attention", options, 0);
    conclude(&tuned);
    JSON_EACH (trial, tuned.trials)
        if (!field_is(trial, "outcome", "timed"))
            fail_msg("%s", shown(trial));
    assert_int_equal(json_count(tuned.results), 1);
    assert_json(tuned.results, "0.winner.config.method", "tuned");
    assert_json(tuned.results, "0.winner.stages.0.family", family);
    const cJSON *winner = json_get(tuned.results->child, "winner");
    assert_null(strstr(shown(winner), "waived"));
    return json_number(winner, "error", 0);
}

DEFINE_TEST(flash_packs_values_and_splits_keys) {
    run_family("sm_80", "flash",
               "batch=1,queries=19,keys=37,mask=1,turned=1,type=2 --set splits=2 --set warps=1 --set step_keys=16");
}

DEFINE_TEST(decoding_joins_its_splits_in_a_cluster) {
    run_family("sm_90", "decode",
               "batch=1,queries=5,keys=70,mask=2 --set warps=2 --set unroll=1 --set splits=2 --set in_cluster=true");
}

DEFINE_TEST(a_short_sequence_takes_any_function_of_its_scores) {
    run_family("sm_75", "direct", "queries=5,keys=7,width=10,value_width=6,mask=6,type=3,spelled=2,scaled=1");
}

DEFINE_TEST(hopper_skips_hidden_tiles_unless_they_hold_nan) {
    run_family("sm_90", "hopper",
               "batch=1,queries=40,keys=100,value_width=16,mask=4 --set step_keys=32 --set stages=2");
}

/* An error of tf32's size shows that the typical inputs were not computed again in fp32. */
DEFINE_TEST(scaled_operands_are_redone_only_where_they_underflow) {
    const char *options =
        "batch=1,queries=18,keys=40,width=21,value_width=13,mask=1,type=3,spelled=1 --set step_keys=32";
    assert_true(run_family("sm_90", "hopper", test_format("%s --precision tf32", options)) > 1e-5);
}

DEFINE_TEST(split_operands_reach_fp32) {
    run_family("sm_90", "hopper", "batch=1,queries=18,keys=40,value_width=16,causal=1,type=3 --set step_keys=32");
}

DEFINE_TEST(a_learned_temperature_leaves_attention_on_the_tensor_cores) {
    run_family("sm_90", "hopper",
               "batch=1,queries=18,keys=20,value_width=16,mask=2,type=3,spelled=1,tempered=1 --precision tf32");
}

/* NVRTC alone compiles it, and ptxas neither spills nor runs wgmma one at a time. */
DEFINE_TEST(the_default_for_long_causal_heads_keeps_its_speed) {
    test_setenv("TUNEFORK_NVCC", "");
    Run run = TUNE("check", "--space", space(), "--compile", "1", "--shape",
                   "tiny,batch=16,queries=8192,keys=8192,width=128,value_width=128,causal=1");
    assert_status(run, 0);
    assert_contains(run.out, "takes_turns=true\n      128 registers, 0 bytes spilled");
    assert_null(strstr(run.out, "Performance Loss"));
}

RUN_TESTS(TEST(flash_packs_values_and_splits_keys), TEST(decoding_joins_its_splits_in_a_cluster),
          TEST(a_short_sequence_takes_any_function_of_its_scores), TEST(hopper_skips_hidden_tiles_unless_they_hold_nan),
          TEST(scaled_operands_are_redone_only_where_they_underflow), TEST(split_operands_reach_fp32),
          TEST(a_learned_temperature_leaves_attention_on_the_tensor_cores),
          TEST(the_default_for_long_causal_heads_keeps_its_speed))
