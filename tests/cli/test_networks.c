/* Tuning a task of stages, against the fake workers. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "support/net.h"

#define DENSE "dense(size=100)"
#define POOL "pool(size=10)"

static const char *many_variants(const char *stage, int count, int best) {
    return test_format("net.variants.%s = {}\n"
                       "for v = 1, %d do net.variants.%s[v] = { 100 + 5 * math.abs(v - %d) } end\n",
                       stage, count, stage, best);
}

static size_t captured_files(void) {
    size_t count = 0;
    file_list(test_arena(), test_format("%s/inputs", getenv("TUNEFORK_CACHE")), &count);
    return count;
}

DEFINE_TEST(equal_calls_are_tuned_once_and_the_whole_is_what_is_reported) {
    net_write("");
    cJSON *result = toy_result(TOY(NULL));
    assert_int_equal(json_count(net_trials(DENSE)), 3);
    assert_int_equal(json_count(net_trials(POOL)), 2);
    assert_json(result, "trials", "6");
    assert_int_equal(net_choice(json_get(result, "winner"), DENSE), 3);
    assert_int_equal(net_choice(json_get(result, "winner"), POOL), 2);
    assert_json(result, "winner.span_us", "12.4");
    assert_json(result, "default.span_us", "20.5");
    assert_json(result, "network.problems.0",
                "{\"problem\":\"" DENSE
                "\",\"label\":\"dense1\",\"calls\":2,\"trials\":3,\"span_us\":12,\"default_us\":20}");
    assert_null(json_get(toy_stored(), "provisional"));
    assert_int_equal(toy_logged("capture "), 1);
    assert_int_equal(captured_files(), 0);
}

/* No variant gains on another, so the shares do not depend on which trials happen to end first. */
DEFINE_TEST(the_budget_follows_the_spans) {
    net_write("for v = 1, 200 do net.variants.dense[v], net.variants.pool[v] = { 100 }, { 100 } end\n"
              "net.layouts = { { { 'dense', 100 }, { 'pool', 10 }, { 'dense', 100 } } }");
    assert_json(toy_result(TOY("--budget=90", "--strategy=exhaustive")), "trials", "90");
    size_t dense = json_count(net_trials(DENSE)), pool = json_count(net_trials(POOL));
    assert_true(pool >= 3 && dense >= 4 * pool);
}

DEFINE_TEST(siblings_take_over_what_their_pilot_found_without_compiling) {
    net_write(test_format("%s net.layouts = { {} } for i = 1, 12 do net.layouts[1][i] = { 'dense', 99 + i } end",
                          many_variants("dense", 300, 211)));
    cJSON *winner = json_get(toy_result(TOY("--budget=160")), "winner");
    assert_json(winner, "stages.0.config.v", "211");
    assert_int_equal(json_count(test_json_at(winner, "stages.0.problems")), 12);
    assert_true(json_count(net_trials("dense(size=111)")) < 15);
    assert_true(toy_logged("compile ") < 110);
}

DEFINE_TEST(a_runner_up_wins_in_place) {
    net_write("net.variants.dense = { { 100 }, { 60, in_place = 900 }, { 65 } }\n"
              "net.variants.pool = { { 50 }, { 40 }, { 45, in_place = 2000 } }");
    cJSON *winner = json_get(toy_result(TOY(NULL)), "winner");
    assert_int_equal(net_choice(winner, DENSE), 3);
    assert_int_equal(net_choice(winner, POOL), 2);
    assert_json(winner, "span_us", "13.4");
}

DEFINE_TEST(wrong_stage_variants_never_reach_the_winner) {
    net_write("net.variants.dense = { { 10, net.WRONG }, { 20, net.FAULT }, { 30, net.WRONG_ON_CAPTURED },\n"
              "                       { 70, net.WRONG_IN_NETWORK }, { 80 }, { 90 } }");
    cJSON *result = toy_result(TOY(NULL));
    assert_int_equal(net_choice(json_get(result, "winner"), DENSE), 5);
    assert_int_equal(net_choice(json_get(result, "winner"), POOL), 2);
    assert_json(result, "outcomes", "{\"timed\":5,\"fault\":1,\"wrong\":3}");
    assert_json(result, "failures.0.stage", DENSE);
    assert_contains(test_json_text(net_trials(DENSE)), "in the network: pretending to be wrong");
    assert_null(json_get(result, "default"));
}

DEFINE_TEST(a_stage_with_nothing_valid_is_named) {
    net_write("net.variants.pool = { { 10, net.WRONG }, { 20, net.WRONG } }");
    Run run = TOY(NULL);
    assert_status(run, 1);
    assert_contains(run.out, "no variant of the stage " POOL " is valid");
    assert_false(file_exists(TOY_WINNERS));
    assert_contains(TUNE("report").out, "pretending to be wrong");
}

DEFINE_TEST(a_family_that_only_faults_is_given_up) {
    net_write("net.variants.pool = {} for v = 1, 30 do net.variants.pool[v] = { v, net.FAULT } end");
    assert_status(TOY(NULL), 1);
    assert_int_equal(json_count(net_trials(POOL)), 6);
}

DEFINE_TEST(layouts_are_judged_by_their_tuned_stages) {
    net_write("net.variants.fused = { { 300 }, { 100 } }\n"
              "net.layouts[2] = { { 'fused', 100 }, { 'pool', 10 } }\n"
              "net.single = { { 19000 }, { 15000 } }");
    cJSON *result = toy_result(TOY(NULL));
    assert_json(result, "winner.config.layout", "2");
    assert_json(result, "winner.span_us", "10.4");
    assert_json(result, "families.0.config.v", "2");
    assert_int_equal(json_count(net_trials(POOL)), 2);
}

DEFINE_TEST(a_family_without_stages_can_win) {
    net_write("net.single = { { 19000 }, { 9000 }, { 5000, net.WRONG } }");
    cJSON *result = toy_result(TOY(NULL));
    assert_json(result, "winner.family", "single");
    assert_int_equal(toy_winner(result), 2);
    assert_json(result, "families.1.span_us", "12.4");
}

DEFINE_TEST(a_layout_whose_own_launch_faults_leaves_its_stages_to_the_others) {
    net_write("net.layouts = { { { own = { 100, net.FAULT } }, { 'dense', 100 } }, { { own = { 700 } }, { 'dense', 100 "
              "} } }");
    cJSON *result = toy_result(TOY(NULL));
    assert_json(result, "winner.config.layout", "2");
    assert_json(result, "winner.span_us", "6.7");
    assert_json(result, "network.other_us", "0.7");
    assert_json(result, "outcomes.fault", "1");
    assert_json(toy_result(TOY(NULL)), "reused", "true");
}

DEFINE_TEST(a_finished_job_does_nothing_and_a_larger_budget_goes_on) {
    net_write(test_format("%s net.layouts[1][3] = { 'dense', 3 }", many_variants("dense", 40, 30)));
    assert_json(toy_result(TOY("--budget=20")), "trials", "20");
    test_write(TOY_LOG, "");
    cJSON *again = toy_result(TOY("--budget=20"));
    assert_json(again, "reused", "true");
    assert_int_equal(toy_logged("\n"), toy_logged("start "));
    cJSON *more = toy_result(TOY("--budget=100"));
    assert_json(more, "new_trials", "63");
    assert_int_equal(json_count(net_trials(DENSE)), 40);
    assert_int_equal(net_choice(json_get(more, "winner"), DENSE), 30);
}

DEFINE_TEST(an_edit_is_measured_again_where_it_matters) {
    net_write("");
    toy_result(TOY(NULL));
    net_write("net.variants.dense[3] = { 60, net.WRONG_ON_CAPTURED }");
    assert_fails(TUNE("export", "--space=toy.lua", "--format=defines", "-o", "toy.h"), 2, "is stale");
    assert_int_equal(net_choice(json_get(toy_result(TOY(NULL)), "winner"), DENSE), 2);
    assert_int_equal(json_count(net_trials(DENSE)), 4);
    assert_int_equal(json_count(net_trials(POOL)), 2);
    /* Another step before it gives a stage other inputs. */
    net_write("net.layouts[1][1] = { own = { 50 } }");
    toy_result(TOY(NULL));
    assert_int_equal(json_count(net_trials(POOL)), 4);
}

static Process *start_until_waiting(void) {
    net_write("net.variants.dense = { { 100 }, { 80 }, { 60, net.WAIT } }");
    test_write("fake_gpu_waits", "");
    Process *process = START_TOY("--strategy=exhaustive");
    process_await(process, TOY_LOG, "span=6000", 1);
    return process;
}

DEFINE_TEST(a_killed_run_leaves_a_whole_network_and_resumes) {
    Process *process = start_until_waiting();
    process_signal(process, SIGKILL);
    process_finish(process);
    unlink("fake_gpu_waits");
    assert_json(toy_stored(), "provisional", "true");
    assert_json(toy_stored(), "winner.span_us", "20.5");
    assert_status(TUNE("export", "--space=toy.lua", "--format=defines", "-o", "toy.h"), 0);
    assert_int_equal(captured_files(), 1);
    assert_json(toy_result(TOY(NULL)), "winner.span_us", "12.4");
    assert_int_equal(json_count(net_trials(DENSE)), 3);
    assert_int_equal(captured_files(), 0);
}

DEFINE_TEST(an_interrupted_run_stores_what_it_found) {
    Process *process = start_until_waiting();
    process_signal(process, SIGINT);
    unlink("fake_gpu_waits");
    assert_status(process_finish(process), 130);
    assert_int_equal(net_choice(json_get(toy_stored(), "winner"), DENSE), 3);
}

DEFINE_TEST(time_that_runs_out_at_once_still_gives_a_network) {
    net_write("");
    assert_json(toy_result(TOY("--time=1ms")), "winner.span_us", "20.5");
}

DEFINE_TEST(several_gpus_and_shards_share_the_stages) {
    net_write("");
    test_setenv("FAKE_GPUS", "sm_90,sm_90");
    assert_json(toy_result(TOY("--shard=0/2", "--out=first", "--gpu=all")), "winner.span_us", "12.5");
    assert_json(toy_result(TOY("--shard=1/2", "--out=second")), "winner.span_us", "20.4");
    assert_status(TUNE("merge", "first", "second", "--out=reports"), 0);
    cJSON *result = toy_result(TOY(NULL));
    assert_json(result, "new_trials", "0");
    assert_json(result, "winner.span_us", "12.4");
}

DEFINE_TEST(energy_ranks_the_whole_and_events_time_stages_alone) {
    net_write("");
    assert_json(toy_result(TOY("--objective=energy")), "winner.energy_uj", "1240");
    test_setenv("FAKE_SPANS", "hash");
    assert_json(toy_result(TOY("--timer=events")), "network.in_place", "false");
}

RUN_TESTS(TEST(equal_calls_are_tuned_once_and_the_whole_is_what_is_reported), TEST(the_budget_follows_the_spans),
          TEST(siblings_take_over_what_their_pilot_found_without_compiling), TEST(a_runner_up_wins_in_place),
          TEST(wrong_stage_variants_never_reach_the_winner), TEST(a_stage_with_nothing_valid_is_named),
          TEST(a_family_that_only_faults_is_given_up), TEST(layouts_are_judged_by_their_tuned_stages),
          TEST(a_family_without_stages_can_win), TEST(a_layout_whose_own_launch_faults_leaves_its_stages_to_the_others),
          TEST(a_finished_job_does_nothing_and_a_larger_budget_goes_on),
          TEST(an_edit_is_measured_again_where_it_matters), TEST(a_killed_run_leaves_a_whole_network_and_resumes),
          TEST(an_interrupted_run_stores_what_it_found), TEST(time_that_runs_out_at_once_still_gives_a_network),
          TEST(several_gpus_and_shards_share_the_stages), TEST(energy_ranks_the_whole_and_events_time_stages_alone))
