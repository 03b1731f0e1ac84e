/* A result has one status and one list of warnings, which every command shows, and the gates fail on. */
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/net.h"

#define EXPORT(...) TUNE("export", "--space=toy.lua", "--format=defines", "-o", "-", __VA_ARGS__)
#define BENCH(...) TUNE("bench", "--space=toy.lua", __VA_ARGS__)

static void edit(const char *path, const char *command) {
    assert_status(RUN("sed", "-i", command, path), 0);
}

static void keep_copy(void) {
    assert_status(RUN("rm", "-rf", "old"), 0);
    assert_status(RUN("cp", "-r", "reports", "old"), 0);
}

static cJSON *compared(int status) {
    Run run = TUNE("compare", "old", "reports", "--json");
    assert_status(run, status);
    return test_json(run.out);
}

static void assert_said_everywhere(const char *sentence) {
    Run rerun = TOY();
    assert_json(toy_result(rerun), "reused", "true");
    assert_contains(rerun.err, sentence);
    assert_contains(test_json_text(test_json_at(toy_result(rerun), "warnings")), sentence);
    assert_contains(TUNE("report").out, sentence);
    assert_contains(TUNE("report", TOY_WINNERS, "--format=html").out, sentence);
    Run exported = EXPORT(NULL);
    assert_status(exported, 0);
    assert_contains(exported.err, sentence);
    assert_contains(exported.out, sentence);
}

/* With a sanitizer that only this run has, and that objects to BAD_ACCESS. */
static Run bench_sanitized(const char *option) {
    const char *path = test_format("%s", getenv("PATH"));
    chmod(test_write("bin/compute-sanitizer", "#!/bin/sh\nexport FAKE_SANITIZER_TOOL=$2\nshift $(($# - 3))\n\"$@\"\n"),
          0755);
    test_setenv("PATH", test_format("%s:%s", test_path("bin"), path));
    Run run = BENCH("--sanitize", option);
    test_setenv("PATH", path);
    return run;
}

DEFINE_TEST(doubts_about_the_task_are_said_again) {
    toy_write("{ 5000 }", "");
    test_setenv("FAKE_WARNING", "the reference ignores */ x");
    assert_json(toy_result(TOY()), "status", "valid");
    test_setenv("FAKE_WARNING", NULL);
    assert_said_everywhere("the reference ignores");
    assert_lacks(EXPORT(NULL).out, "*/ x");
}

DEFINE_TEST(doubts_about_a_stage_outlast_finals_that_do_not_audit_it) {
    net_write("");
    test_setenv("FAKE_WARNING", "blind");
    toy_result(TOY(NULL));
    test_setenv("FAKE_WARNING", NULL);
    assert_said_everywhere("stage dense(size=100): blind");
    assert_contains(test_json_text(test_json_at(toy_result(TOY("--retime")), "warnings")), "dense(size=100): blind");
}

DEFINE_TEST(a_shared_gpu_disturbs_a_result_until_it_is_timed_again) {
    toy_write("{ 5000 }", "");
    test_setenv("FAKE_CONDITIONS", "{\"other_processes\":3}");
    assert_json(toy_result(TOY()), "status", "disturbed");
    test_setenv("FAKE_CONDITIONS", NULL);
    assert_said_everywhere("3 other processes");
    assert_contains(TUNE("report").out, "(DISTURBED)");
    assert_json(toy_result(TOY("--retime")), "status", "valid");
    assert_lacks(TUNE("report").out, "other process");
}

DEFINE_TEST(a_winner_that_bench_finds_invalid_has_failed_for_every_command) {
    toy_write("{ 4000, BAD_ACCESS }, { 5000 }", "");
    toy_result(TOY("--no-sanitize"));
    keep_copy();
    assert_fails(bench_sanitized(NULL), 1, "no longer valid");
    assert_fails(EXPORT(NULL), 2, "failed a later check");
    assert_contains(TUNE("report").out, "(FAILED)");
    assert_json(compared(1), "0.verdict", "failed");
    assert_fails(BENCH("--no-sanitize"), 1, "failed an earlier check");
    /* A sound copy of the same result does not bring it back, and either file tells of it alone. */
    assert_status(TUNE("merge", "old", "reports", "--out=merged"), 0);
    assert_fails(EXPORT("--from=merged"), 2, "failed a later check");
    assert_contains(TUNE("report", TOY_WINNERS).out, "(FAILED)");
    assert_contains(TUNE("report", TOY_JOURNAL).out, "(FAILED)");
    keep_copy();
    assert_int_equal(toy_winner(toy_result(TOY())), 2);
    assert_status(EXPORT(NULL), 0);
    assert_json(compared(0), "0.verdict", "mended");
}

DEFINE_TEST(a_hang_is_forgiven_by_finals_with_more_time) {
    toy_write("{ 4000 }", "");
    toy_result(TOY());
    cJSON *hang = toy_trial(1);
    json_merge(hang, test_json("{\"outcome\": \"hang\", \"detail\": \"slow\", \"limit_s\": 0.1}"));
    test_write(TOY_JOURNAL, test_format("%s%s\n", test_read(TOY_JOURNAL), test_json_text(hang)));
    assert_fails(EXPORT(NULL), 2, "failed a later check");
    assert_json(toy_result(TOY()), "status", "valid");
    assert_status(EXPORT(NULL), 0);
}

DEFINE_TEST(a_failure_is_recorded_without_a_journal_and_under_another_compiler) {
    toy_write("{ 4000, BAD_ACCESS }", "");
    toy_result(TOY("--shape=small", "--shape=n=64", "--no-sanitize"));
    assert_int_equal(unlink(TOY_JOURNAL), 0);
    test_setenv("FAKE_NVRTC", "newer");
    assert_status(bench_sanitized("--shape=small"), 1);
    test_setenv("FAKE_NVRTC", NULL);
    assert_contains(TUNE("report").out, "Status failed");
    assert_status(EXPORT("--shape=small"), 2);
    assert_status(TUNE("compare", "reports", "reports"), 1);
    assert_status(EXPORT("--shape=n=64"), 0);
}

DEFINE_TEST(an_edit_that_leaves_nothing_valid_makes_the_winner_stale_until_it_is_taken_back) {
    toy_write("{ 5000 }, { 4000 }", "");
    toy_result(TOY());
    keep_copy();
    const char *winners = test_read(TOY_WINNERS);
    toy_write("{ 5000, WRONG }, { 4000, WRONG }", "");
    Run run = TOY();
    assert_status(run, 1);
    assert_json(test_json(run.out), "status", "failed");
    assert_string_equal(test_read(TOY_WINNERS), winners);
    assert_contains(TUNE("report").out, "(STALE)");
    assert_contains(json_string(compared(1)->child, "reason", ""), "pretending to be wrong");
    assert_status(TUNE("merge", "old", "reports", "--out=merged"), 0);
    assert_contains(TUNE("report", "merged").out, "(STALE)");
    toy_write("{ 5000 }, { 4000 }", "");
    assert_status(EXPORT(NULL), 0);
    assert_json(toy_result(TOY()), "new_trials", "0");
    assert_lacks(TUNE("report").out, "STALE");
}

DEFINE_TEST(a_result_of_older_rules_is_stale_until_it_is_validated_again) {
    toy_write("{ 5000 }", "");
    toy_result(TOY("--shape=small", "--shape=n=64"));
    assert_int_equal(unlink(TOY_JOURNAL), 0);
    edit(TOY_WINNERS, "0,/\"rules\": \"/s//&older /");
    assert_contains(TUNE("report").out, "(STALE)");
    assert_fails(EXPORT(NULL), 2, "validated under older rules");
    assert_fails(EXPORT("--skip-stale"), 0, "leaving out the winner at shape small");
    assert_fails(EXPORT("--skip-stale", "--shape=small"), 2, "has no winner");
    assert_json(toy_result(BENCH("--json")), "stale", "true");
    assert_json(toy_result(TOY()), "reused", "false");
    assert_status(EXPORT(NULL), 0);
}

DEFINE_TEST(compare_fails_on_what_is_removed_unvalidated_or_not_timed_again) {
    toy_write("{ 5000 }", "");
    toy_result(TOY("--precision=fp32,tf32"));
    keep_copy();
    toy_result(TOY("--retime"));
    assert_json(compared(1), "0.verdict", "same");
    assert_json(compared(1), "1.verdict", "not_timed");
    assert_status(TUNE("compare", "old", "reports", "--partial"), 0);
    toy_result(TOY("--retime", "--precision=tf32"));
    compared(0);
    toy_result(TOY("--out=fewer"));
    assert_fails(TUNE("compare", "old", "fewer"), 1, "1 removed");
    toy_write("{ 5000 }", "toy.reference = nil");
    toy_result(TOY("--no-reference", "--replace"));
    assert_fails(TUNE("compare", "old", "reports", "--partial"), 1, "1 no longer validated");
}

DEFINE_TEST(bench_fails_on_a_regression_beyond_the_noise) {
    toy_write("{ 5000 }", "");
    toy_result(TOY());
    test_setenv("FAKE_SCALE", "1.02");
    assert_json(toy_result(BENCH("--json")), "verdict", "same");
    test_setenv("FAKE_SCALE", "1.05");
    assert_fails(BENCH(NULL), 1, "regressed from 5.00 us to 5.25 us");
    assert_status(BENCH("--threshold=10"), 0);
    assert_status(EXPORT(NULL), 0);
    test_setenv("FAKE_CONDITIONS", "{\"throttling\": [\"power\"]}");
    assert_status(BENCH(NULL), 0);
}

DEFINE_TEST(a_variant_that_was_never_vetted_covers_no_shape) {
    toy_write("{}, {}, {}",
              "toy.shapes.large = { n = 64 }\n"
              "toy.plan = function(p, s, t)\n"
              "  return run({ p.v == 1 and 52000 or p.v == s.n // 32 + 1 and 50000 or 90000, code = p.v }, t)\n"
              "end");
    assert_json(toy_result(TOY()), "default.config.v", "1");
    assert_fails(EXPORT("--cover=5%"), 0, "covered by 2 configurations");
    edit(TOY_WINNERS, "s/\"default\": {/& \"vetted\": true,/");
    assert_fails(EXPORT("--cover=5%"), 0, "covered by 1 configuration");
}

RUN_TESTS(TEST(a_variant_that_was_never_vetted_covers_no_shape), TEST(doubts_about_the_task_are_said_again),
          TEST(doubts_about_a_stage_outlast_finals_that_do_not_audit_it),
          TEST(a_shared_gpu_disturbs_a_result_until_it_is_timed_again),
          TEST(a_winner_that_bench_finds_invalid_has_failed_for_every_command),
          TEST(a_hang_is_forgiven_by_finals_with_more_time),
          TEST(a_failure_is_recorded_without_a_journal_and_under_another_compiler),
          TEST(an_edit_that_leaves_nothing_valid_makes_the_winner_stale_until_it_is_taken_back),
          TEST(a_result_of_older_rules_is_stale_until_it_is_validated_again),
          TEST(compare_fails_on_what_is_removed_unvalidated_or_not_timed_again),
          TEST(bench_fails_on_a_regression_beyond_the_noise))
