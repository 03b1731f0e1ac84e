/* A bad candidate is a result and never ends the run; a bad device ends it and blames no candidate. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "gpu/gpu_client.h"
#include "model/problem.h"
#include "support/toy.h"

DEFINE_TEST(after_every_kind_of_failure_a_later_variant_wins) {
    toy_write("{ 9000 }, { 100, FAULT }, { 100, LOSE_CONTEXT }, { 100, WRONG }, { 100, REFUSED },"
              "{ 100, fate = 'error' }, { 100, fate = 'crash' }, { 4000 }",
              "");
    test_setenv("FAKE_LAST_WORDS", "k.cu:7: void k(int): block: [0,0,0], thread: [1,0,0] Assertion `n > 0` failed.\n");
    cJSON *result = toy_result(TOY("--strategy=exhaustive"));
    assert_int_equal(toy_winner(result), 8);
    assert_json(result, "outcomes", "{\"timed\":2,\"compile_error\":2,\"refused\":1,\"fault\":2,\"wrong\":1}");
    assert_json(result, "profile.workers_replaced", "2");
    assert_trial(2, "fault", "the GPU worker died");
    assert_trial(3, "fault", "illegal address: k.cu:7: Assertion `n > 0` failed.");
    assert_trial(4, "wrong", "pretending to be wrong");
    assert_trial(5, "refused", "too many registers");
    assert_null(json_get(toy_trial(5), "span_ns"));
    assert_trial(6, "compile_error", "pretending not to compile");
    assert_trial(7, "compile_error", "the compiler died: exit status 1: pretending to run out of stack");
    assert_int_equal(toy_logged("problem "), 3);
    assert_json(toy_result(TOY()), "new_trials", "0");
}

DEFINE_TEST(a_hang_is_recorded_and_tried_again_only_with_more_time) {
    toy_write("{ 9000 }, { 100, HANG }, { 4000 }", "");
    cJSON *result = toy_result(TOY("--strategy=exhaustive", "--kernel-timeout=1s"));
    assert_int_equal(toy_winner(result), 3);
    assert_json(result, "winner.span_us", "4");
    assert_trial(2, "hang", "--kernel-timeout");
    assert_json(toy_result(TOY("--kernel-timeout=1s")), "new_trials", "0");
    assert_json(toy_result(TOY("--kernel-timeout=2s")), "new_trials", "1");
}

DEFINE_TEST(a_slow_compile_is_cut_off_and_tried_again_only_with_more_time) {
    toy_write("{ 9000 }, { 4000, fate = 'slow', code = 2 }, { 3000, fate = 'slow', code = 2 }", "");
    test_write("fake_compiler_is_slow", "");
    toy_result(TOY("--set=v=1"));
    assert_json(toy_result(TOY("--compile-timeout=2s")), "outcomes", "{\"timed\":1,\"compile_timeout\":2}");
    assert_trial(2, "compile_timeout", "--compile-timeout");
    assert_json(toy_result(TOY("--compile-timeout=2s")), "new_trials", "0");
    unlink("fake_compiler_is_slow");
    assert_int_equal(toy_winner(toy_result(TOY())), 3);
}

DEFINE_TEST(a_compiler_killed_from_outside_costs_no_variant) {
    toy_write("{ 9000 }, { 4000, fate = 'unlucky' }", "");
    assert_int_equal(toy_winner(toy_result(TOY())), 2);
    assert_true(file_exists("fake_compiler_was_killed"));
}

DEFINE_TEST(a_gpu_worker_killed_from_outside_costs_no_variant) {
    toy_write("{ 4000, HANG }", "");
    Process *run = START_TOY("--kernel-timeout=10m");
    for (size_t round = 1; round <= 2; round++) {
        process_await(run, TOY_LOG, "hanging ", round);
        assert_int_equal(json_count(toy_trials()), 0);
        const char *log = test_read(TOY_LOG), *last = strstr(log, "hanging ");
        last = round == 1 ? last : strstr(last + 1, "hanging ");
        assert_int_equal(kill((pid_t)strtol(strstr(last, "pid=") + strlen("pid="), NULL, 10), SIGKILL), 0);
    }
    /* Twice on one variant is no accident. */
    assert_status(process_finish(run), 1);
    assert_trial(1, "fault", "Killed");
}

DEFINE_TEST(with_nothing_valid_causes_are_summed_up_and_winners_stay) {
    toy_write("{ 5000 }", "");
    toy_result(TOY());
    const char *winners = test_read(TOY_WINNERS);
    toy_write("{ 100, fate = 'error' }, { 100, fate = 'error' }, { 100, WRONG }", "");
    Run run = TUNE("--space=toy.lua");
    assert_fails(run, 1, "earlier winners are untouched");
    assert_contains(run.out, "Nothing was valid");
    assert_contains(run.out, "2 compile_error: error: pretending not to compile");
    assert_contains(run.out, "1 wrong: pretending to be wrong");
    assert_string_equal(test_read(TOY_WINNERS), winners);
}

DEFINE_TEST(a_shape_with_nothing_valid_does_not_stop_the_next) {
    toy_write("{ 5000 }", "toy.shapes.bad = { n = 1 }\n"
                          "toy.plan = function(p, s, t) return run({ 5000, s.n == 1 and WRONG or 0 }, t) end");
    assert_fails(TOY(), 1, "1 of 2 searches");
    assert_json(toy_stored(), "shape", "small");
}

DEFINE_TEST(a_span_below_the_floor_is_flagged_and_sets_no_pace) {
    /* An H100 needs 320 us to move a gigabyte. */
    toy_write("{ 1000 }, { 500000 }, { 400000 }", "toy.work = function() return { bytes = 1 << 30 } end");
    Run run = TOY("--strategy=exhaustive");
    cJSON *result = toy_result(run);
    assert_int_equal(toy_winner(result), 3);
    assert_json(result, "below_floor.0.config.v", "1");
    assert_json(toy_trial(1), "below_floor", "true");
    assert_contains(run.err, "below what this GPU could do");
    assert_json(toy_trial(3), "samples", "7");
    assert_status(TOY("--set=v=1", "--out=other"), 1);
}

DEFINE_TEST(what_the_device_rules_out_is_never_compiled) {
    toy_write("{ 5000 }, { 100, shared = 300 << 10 }, { 100 }",
              "toy.plan = function(p, s, t) return p.v == 3 and reject('not today') or run(variants[p.v], t) end");
    assert_json(toy_result(TOY()), "outcomes", "{\"timed\":1,\"rejected\":2}");
    assert_trial(2, "rejected", "307200 bytes of shared memory a block exceed the device's limit of 232448");
    assert_trial(3, "rejected", "not today");
    assert_int_equal(toy_logged("toy.cu"), 3); /* the reference, and the first as it is and with delays */
}

DEFINE_TEST(trouble_with_the_device_ends_the_run_and_blames_nobody) {
    static const char *const cases[][2] = {
        {"silence,start", "stopped answering"},     {"silence,problem", "stopped answering"},
        {"silence,measure,1", "stopped answering"}, {"silence,finals", "stopped answering"},
        {"memory,start", "out of memory"},          {"memory,problem", "out of memory"},
        {"memory,measure,1", "out of memory"},      {"memory,finals", "out of memory"},
        {"death,start", "did not start"},           {"death,problem", "keeps dying"},
        {"death,measure", "keeps dying"},           {"garbage,finals", "keeps dying"},
        {"zero,measure", "must be above zero"},
    };
    toy_write("{ 6000 }, { 5000 }, { 4000 }", "");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        unlink(TOY_JOURNAL);
        test_setenv("FAKE_TROUBLE", cases[i][0]);
        assert_fails(TOY(*cases[i][0] == 's' ? "--device-timeout=300ms" : "--device-timeout=10m"), 3, cases[i][1]);
        for (const cJSON *trial = toy_trials()->child; trial; trial = trial->next)
            assert_json(trial, "outcome", "timed");
        assert_false(file_exists(TOY_WINNERS));
    }
}

DEFINE_TEST(a_worker_that_dies_now_and_then_between_variants_is_replaced) {
    toy_write("{ 6000 }, { 5000 }, { 4000 }", "");
    test_setenv("FAKE_TROUBLE", "death,measure,1");
    cJSON *result = toy_result(TOY());
    assert_json(result, "outcomes", "{\"timed\":3}");
    assert_json(result, "profile.workers_replaced", "2");
}

DEFINE_TEST(a_fault_that_the_device_does_not_survive_is_not_remembered) {
    toy_write("{ 100, BREAK_DEVICE }", "");
    assert_fails(TOY(), 3, "GPU 0: the device has fallen off the bus");
    assert_int_equal(json_count(toy_trials()), 0);
}

DEFINE_TEST(a_missing_compiler_or_cache_is_the_environments_fault) {
    toy_write("{ 5000 }", "");
    test_setenv("TUNEFORK_CACHE", test_write("a_file", ""));
    assert_fails(TOY(), 3, "a_file");
    test_setenv("TUNEFORK_COMPILE_WORKER", test_path("missing"));
    assert_fails(TOY(), 3, "NVRTC");
    assert_int_equal(json_count(toy_trials()), 0);
}

DEFINE_TEST(a_reference_that_does_not_compile_is_the_scripts_fault) {
    toy_write("{ 5000 }", "toy.reference = function(t) return run({ 1000, fate = 'error' }, t) end");
    assert_fails(TOY(), 2, "the reference cannot run: error: pretending");
}

static void stop_client(void *client) {
    gpu_client_stop(client);
}

static cJSON *problem_request(const char *set_name) {
    Problem problem = {.sets = &(InputSet){.name = set_name}, .set_count = 1, .reference_identity = ""};
    cJSON *request = cJSON_CreateObject();
    json_set_string(request, "request", "problem");
    json_set(request, "problem", problem_encode(&problem));
    return request;
}

DEFINE_TEST(a_problem_set_while_another_is_loading_replaces_it) {
    toy_write("", "");
    Error error;
    GpuClient *client = arena_new(test_arena(), 1, sizeof *client);
    test_defer(stop_client, client);
    assert_true(gpu_client_start(client, (GpuClientSettings){.device_timeout_s = 600}, &error));
    for (; !client->greeting; usleep(1000))
        assert_true(gpu_client_advance(client, &error));
    gpu_client_set_problem(client, problem_request("first"));
    gpu_client_set_problem(client, problem_request("second"));
    for (; !client->problem_reply; usleep(1000))
        assert_true(gpu_client_advance(client, &error));
    assert_json(client->problem_reply, "sets.0.name", "second");
}

DEFINE_TEST(closed_streams_and_an_ignored_child_signal_change_no_verdict) {
    toy_write("{ 5000 }, { 100, FAULT }", "");
    assert_status(RUN("bash", "-c", "trap '' CHLD; exec \"$0\" --space=toy.lua <&- >&- 2>&-", tune_path()), 2);
    assert_int_equal(toy_winner(toy_stored()), 1);
    assert_trial(2, "fault", "exit status 1");
    assert_fails(RUN("sh", "-c", "\"$0\" --space=toy.lua >&-", tune_path()), 2, "cannot write to standard output");
}

RUN_TESTS(TEST(a_problem_set_while_another_is_loading_replaces_it),
          TEST(after_every_kind_of_failure_a_later_variant_wins),
          TEST(a_hang_is_recorded_and_tried_again_only_with_more_time),
          TEST(a_slow_compile_is_cut_off_and_tried_again_only_with_more_time),
          TEST(a_compiler_killed_from_outside_costs_no_variant),
          TEST(a_gpu_worker_killed_from_outside_costs_no_variant),
          TEST(with_nothing_valid_causes_are_summed_up_and_winners_stay),
          TEST(a_shape_with_nothing_valid_does_not_stop_the_next),
          TEST(a_span_below_the_floor_is_flagged_and_sets_no_pace), TEST(what_the_device_rules_out_is_never_compiled),
          TEST(trouble_with_the_device_ends_the_run_and_blames_nobody),
          TEST(a_worker_that_dies_now_and_then_between_variants_is_replaced),
          TEST(a_fault_that_the_device_does_not_survive_is_not_remembered),
          TEST(a_missing_compiler_or_cache_is_the_environments_fault),
          TEST(a_reference_that_does_not_compile_is_the_scripts_fault),
          TEST(closed_streams_and_an_ignored_child_signal_change_no_verdict))
