/* Vetting a network: a stage's variant that fails gives way to the next best. */
#include "support/net.h"

#define DENSE "dense(size=100)"
#define POOL "pool(size=10)"

/* The latest trial of a problem's variant. */
static const cJSON *trial_of(const char *problem, int v) {
    const cJSON *latest = NULL;
    for (const cJSON *trial = net_trials(problem)->child; trial; trial = trial->next)
        latest = test_json_at(trial, "config.v")->valueint == v ? trial : latest;
    assert_non_null(latest);
    return latest;
}

static void assert_wrong(const char *problem, int v, const char *part) {
    assert_json(trial_of(problem, v), "outcome", "wrong");
    assert_contains(json_string(trial_of(problem, v), "detail", ""), part);
}

static void assert_chose(const cJSON *result, int dense, int pool) {
    assert_int_equal(net_choice(json_get(result, "winner"), DENSE), dense);
    assert_int_equal(net_choice(json_get(result, "winner"), POOL), pool);
    assert_json(result, "winner.vetted", "true");
    assert_json(result, "validation.sanitized", "true");
}

DEFINE_TEST(each_check_makes_a_stage_give_way_and_spares_the_others) {
    net_write(
        "net.variants.dense = { { 200 }, { 60, net.BAD_ACCESS }, { 70, net.RACE }, { 80, net.WRONG_IN_VETTING },\n"
        "                       { 90, net.WRONG_IF_DELAYED }, { 150 } }");
    assert_chose(toy_result(TOY()), 6, 2);
    assert_wrong(DENSE, 2, "as dense(size=100): compute-sanitizer memcheck");
    assert_wrong(DENSE, 3, "racecheck: Error: Race reported");
    assert_wrong(DENSE, 4, "pretending");
    assert_wrong(DENSE, 5, "has a race, which shows when blocks and warps are delayed");
    assert_json(toy_result(TOY()), "reused", "true");
}

/* An entry's "stages" lists such variants together. */
DEFINE_TEST(stages_whose_variants_have_the_same_values_are_judged_apart) {
    net_write("net.variants = { dense = { { 100 }, { 60, net.RACE } }, pool = { { 50 }, { 40 } } }");
    assert_chose(toy_result(TOY()), 1, 2);
    net_write("net.variants = { dense = { { 100 }, { 60 } }, pool = { { 50 }, { 40, net.RACE } } }");
    assert_chose(toy_result(TOY("--out=other")), 2, 1);
}

DEFINE_TEST(a_variant_that_fails_for_one_problem_is_no_next_best_for_another) {
    net_write("net.variants.dense = { { 200 }, { 60, net.RACE }, { 70 } }\n"
              "net.layouts[2] = { { 'dense', 100 }, { 'dense', 1000 }, { 'dense', 100 } }");
    assert_chose(toy_result(TOY()), 3, 2);
    assert_wrong("dense(size=1000)", 2, "as dense(size=100): compute-sanitizer racecheck");
}

DEFINE_TEST(every_sketch_that_ran_the_variant_is_mended) {
    net_write("net.variants.dense = { { 200 }, { 60, net.RACE }, { 100 } }\n"
              "net.layouts[2] = { { 'dense', 100 }, { 'pool', 10 }, { own = { 7000 } } }");
    cJSON *result = toy_result(TOY());
    assert_chose(result, 3, 2);
    assert_json(result, "winner.config.layout", "2");
}

DEFINE_TEST(a_stored_network_that_the_sanitizer_later_convicts_is_mended_in_that_run) {
    net_write("net.variants.dense[3][2] = net.RACE");
    assert_int_equal(net_choice(json_get(toy_result(TOY("--no-sanitize")), "winner"), DENSE), 3);
    assert_chose(toy_result(TOY()), 2, 2);
}

DEFINE_TEST(a_default_that_fails_the_first_checkpoint_gives_way_too) {
    net_write("net.variants.dense = { { 50, net.WRONG_IN_VETTING }, { 80 } }");
    assert_chose(toy_result(TOY()), 2, 2);
}

DEFINE_TEST(a_stage_with_no_sound_variant_leaves_the_field_to_other_layouts) {
    net_write("net.variants.dense = { { 100, net.RACE }, { 80, net.RACE } }\n"
              "net.layouts[2] = { { 'pool', 1000 } }");
    assert_json(toy_result(TOY()), "winner.config.layout", "2");
    net_write("net.variants.dense = { { 100, net.RACE }, { 80, net.RACE } }");
    assert_status(TOY("--out=other"), 1);
    assert_int_not_equal(TUNE("export", "--space=toy.lua", "--from=other", "--format=defines", "-o", "toy.h").status,
                         0);
}

DEFINE_TEST(a_tie_goes_to_the_network_that_is_vetted_already) {
    net_write("net.variants = { dense = { { 100 } }, pool = { { 50 } } }\n"
              "net.layouts = { { { 'dense', 100 }, { own = { 20 } } }, { { 'dense', 100 }, { own = { 10 } } } }");
    cJSON *result = toy_result(TOY());
    assert_json(result, "winner.config.layout", "2");
    assert_json(result, "ties.0.config.layout", "1");
}

RUN_TESTS(TEST(a_tie_goes_to_the_network_that_is_vetted_already),
          TEST(each_check_makes_a_stage_give_way_and_spares_the_others),
          TEST(stages_whose_variants_have_the_same_values_are_judged_apart),
          TEST(a_variant_that_fails_for_one_problem_is_no_next_best_for_another),
          TEST(every_sketch_that_ran_the_variant_is_mended),
          TEST(a_stored_network_that_the_sanitizer_later_convicts_is_mended_in_that_run),
          TEST(a_default_that_fails_the_first_checkpoint_gives_way_too),
          TEST(a_stage_with_no_sound_variant_leaves_the_field_to_other_layouts))
