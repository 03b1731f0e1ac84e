/* Who wins: ties, incumbents and disqualification. */
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/toy.h"

DEFINE_TEST(ten_noisy_runs_report_the_same_tie_and_break_it_the_same_way) {
    toy_write("{ 5150 }, { 5000 }, { 5000 }, { 5000, code = 2, unused = 1 }, { 7000 }", "");
    test_setenv("FAKE_NOISE", "0.01");
    for (int seed = 0; seed < 10; seed++) {
        test_setenv("FAKE_SEED", test_format("%d", seed));
        cJSON *result = toy_result(TOY(test_format("--out=run%d", seed), test_format("--seed=%d", seed)));
        assert_int_equal(toy_winner(result), 2);
        assert_int_equal(json_count(json_get(result, "ties")), 2);
        for (const cJSON *tie = json_get(result, "ties")->child; tie; tie = tie->next) {
            assert_in_range(test_json_at(tie, "config.v")->valueint, 3, 4);
            assert_true(json_number(tie, "low_us", 9) < json_number(tie, "high_us", 0));
        }
    }
}

DEFINE_TEST(the_incumbent_keeps_a_tie_and_loses_to_a_real_gain) {
    toy_write("{ 4990 }, { 5000 }, { 4850 }", "");
    assert_int_equal(toy_winner(toy_result(TOY("--set=v=2"))), 2);
    cJSON *result = toy_result(TOY("--set=v=1,2"));
    assert_int_equal(toy_winner(result), 2);
    assert_json(result, "ties.0.config.v", "1");
    assert_int_equal(toy_winner(toy_result(TOY())), 3);
}

DEFINE_TEST(a_short_run_leaves_the_better_winner_even_on_a_faster_day) {
    toy_write("", toy_valley(20, 17));
    toy_result(TOY());
    unlink(TOY_JOURNAL);
    test_setenv("FAKE_SCALE", "0.25");
    cJSON *result = toy_result(TOY("--budget=1", "--cold-start"));
    assert_json(result, "trials", "1");
    assert_int_equal(toy_winner(toy_stored()), 17);
    assert_json(toy_stored(), "winner.span_us", "1.25");
}

DEFINE_TEST(finalists_that_fail_give_way_to_those_behind_and_stay_out) {
    toy_write("{ 9000 }, { 1000, WRONG_IN_FINALS }, { 2000, FAULT_IN_FINALS }, { 3000, HANG_IN_FINALS }, { 5000 },"
              "{ 1000, WRONG_IN_FINALS, code = 2, unused = 1 }",
              "");
    assert_int_equal(toy_winner(toy_result(TOY("--set=v=1,2,3,5,6"))), 5);
    assert_trial(2, "wrong", "");
    assert_trial(6, "wrong", "");
    assert_trial(3, "fault", "");
    cJSON *result = toy_result(TOY("--kernel-timeout=1s"));
    assert_int_equal(toy_winner(result), 5);
    assert_trial(4, "hang", "");
    assert_json(result, "outcomes", "{\"timed\":2,\"fault\":1,\"hang\":1,\"wrong\":2}");
    assert_json(toy_result(TOY("--kernel-timeout=1s")), "reused", "true");
}

DEFINE_TEST(a_disqualified_variant_no_longer_sets_the_pace) {
    toy_write("{ 1000, WRONG_IN_FINALS }, { 9000 }, { 5000 }", "");
    toy_result(TOY("--set=v=1,2"));
    toy_result(TOY());
    assert_json(toy_trial(3), "samples", "7");
}

DEFINE_TEST(a_stored_winner_that_now_fails_is_replaced_with_a_warning) {
    toy_write("{ 4000 }, { 5000 }", "");
    toy_result(TOY());
    toy_write("{ 4000, WRONG }, { 5000 }", "");
    Run run = TOY();
    assert_int_equal(toy_winner(toy_result(run)), 2);
    assert_contains(run.err, "the stored winner no longer stands: pretending to be wrong");
}

DEFINE_TEST(work_without_bytes_counts_the_tensors) {
    toy_write("{ 4000 }", "toy.work = function() return { flops = 64 } end");
    cJSON *result = toy_result(TOY());
    assert_json(result, "winner.flops", "64");
    assert_json(result, "winner.bytes", "128");
}

DEFINE_TEST(conditions_and_doubts_about_the_task_are_told_and_stored) {
    toy_write("{ 100, FAULT }, { 5000 }", "");
    test_setenv("FAKE_WARNING", "the reference ignores 'x'");
    test_setenv("FAKE_CONDITIONS", "{\"other_processes\":2,\"sm_clock_mhz\":[1200,1980],\"throttling\":[\"power\"]}");
    Run run = TOY();
    assert_status(run, 0);
    assert_contains(run.err, "shape small: the reference ignores 'x'");
    assert_contains(run.err, "2 other processes");
    assert_contains(run.err, "1200 to 1980 MHz, throttled by power");
    assert_json(toy_stored(), "conditions.other_processes", "2");
    assert_json(toy_stored(), "validation.warnings.0", "the reference ignores 'x'");
}

DEFINE_TEST(timers_and_cache_modes_are_labelled_and_never_ranked_together) {
    toy_write("{ 5000 }, { 6000 }", "");
    toy_result(TOY("--set=v=2"));
    test_setenv("FAKE_SCALE", "0.5");
    assert_json(toy_result(TOY("--timer=events")), "new_trials", "2");
    assert_json(toy_result(TOY("--cache=warm")), "new_trials", "2");
    cJSON *winners = test_json(test_read(TOY_WINNERS));
    assert_json(winners, "results.0.winner.span_us", "6");
    assert_json(winners, "results.1.timer", "events");
    assert_json(winners, "results.2.cache", "warm");
    assert_contains(TUNE("--space=toy.lua", "--timer=events").out, "timed by events");
}

DEFINE_TEST(a_task_without_a_reference_is_refused_or_marked) {
    toy_write("{ 5000 }", "toy.reference = nil");
    assert_fails(TOY(), 2, "--no-reference");
    assert_contains(TUNE("--space=toy.lua", "--no-reference").out, "UNVALIDATED");
    assert_json(toy_stored(), "validated", "false");
    assert_json(toy_trial(1), "validated", "false");
}

DEFINE_TEST(bench_times_the_stored_winners_again_and_stores_no_span) {
    toy_write("{ 5000 }, { 4000 }", "");
    assert_fails(TUNE("bench", "--space=toy.lua"), 2, "there are no winners");
    toy_result(TOY("--precision=fp32,tf32"));
    const char *winners = test_read(TOY_WINNERS), *journal = test_read(TOY_JOURNAL);
    test_setenv("FAKE_SCALE", "2");
    Run run = TUNE("bench", "--space=toy.lua", "--json", "--threshold=150");
    cJSON *line = toy_result(run);
    static const char *const fields[][2] = {{"task", "toy"},    {"shape", "small"}, {"precision", "fp32"},
                                            {"family", "main"}, {"span_us", "8"},   {"stored_us", "4"},
                                            {"error", "1e-07"}, {"stale", "false"}, {"baseline_us", "null"}};
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        assert_json(line, fields[i][0], fields[i][1]);
    assert_int_equal(json_count(test_json_lines(run.out)), 2);
    assert_json(toy_result(TUNE("bench", "--space=toy.lua", "--json", "--threshold=150", "--precision=tf32")),
                "precision", "tf32");
    assert_fails(TUNE("bench", "--space=toy.lua", "--shape=n=7"), 2, "no winner at that shape");
    assert_string_equal(test_read(TOY_JOURNAL), journal);

    toy_write("{ 5000 }, { 4000, WRONG }", "");
    run = TUNE("bench", "--space=toy.lua");
    assert_fails(run, 1, "2 of 2 stored configurations are no longer valid");
    assert_contains(run.err, "is stale");
    assert_contains(run.out, "pretending to be wrong");
    assert_string_equal(test_read(TOY_WINNERS), winners);
}

DEFINE_TEST(bench_and_export_pass_over_results_whose_dimensions_are_gone) {
    toy_write("{ 5000 }", "");
    toy_result(TOY());
    toy_write("{ 5000 }", "toy.shapes.small.batch = 4");
    assert_fails(TUNE("bench", "--space=toy.lua"), 2, "tune it first");
    assert_fails(TUNE("export", "--space=toy.lua", "--format=defines", "-o", "-"), 2, "has no winner of toy");
    toy_result(TOY());
    assert_status(TUNE("export", "--space=toy.lua", "--format=defines", "-o", "-"), 0);
    Run run = TUNE("bench", "--space=toy.lua", "--json");
    assert_json(toy_result(run), "sizes.batch", "4");
    assert_contains(run.err, "skipping the stored result at shape small, fp32");
}

RUN_TESTS(TEST(ten_noisy_runs_report_the_same_tie_and_break_it_the_same_way),
          TEST(the_incumbent_keeps_a_tie_and_loses_to_a_real_gain),
          TEST(a_short_run_leaves_the_better_winner_even_on_a_faster_day),
          TEST(finalists_that_fail_give_way_to_those_behind_and_stay_out),
          TEST(a_disqualified_variant_no_longer_sets_the_pace),
          TEST(a_stored_winner_that_now_fails_is_replaced_with_a_warning), TEST(work_without_bytes_counts_the_tensors),
          TEST(conditions_and_doubts_about_the_task_are_told_and_stored),
          TEST(timers_and_cache_modes_are_labelled_and_never_ranked_together),
          TEST(a_task_without_a_reference_is_refused_or_marked),
          TEST(bench_times_the_stored_winners_again_and_stores_no_span),
          TEST(bench_and_export_pass_over_results_whose_dimensions_are_gone))
