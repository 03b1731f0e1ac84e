/* What a night is compared with, what it exports, and what a damaged file costs it. */
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "support/toy.h"

#define NIGHT(...) TUNE("nightly", "nightly.lua", __VA_ARGS__)
#define EXPORTING "{ space = 'toy', exports = { { format = 'defines', path = 'toy.h' } } }"
#define BASELINE "reports/nightly/baseline/a-typical-h100/toy.json"

static void write_manifest(const char *options, const char *fields) {
    test_write("nightly.lua", test_format("return { options = { '--jobs=1', %s }, %s }", options, fields));
}

static void write_toy_night(void) {
    toy_write("{ 5000 }", "");
    write_manifest("", "tasks = { 'toy' }");
}

static Run night_at(double scale) {
    test_setenv("FAKE_SCALE", test_format("%g", scale));
    return NIGHT(NULL);
}

static void edit_toy(const char *expression, const char *to) {
    test_write(to, RUN("sed", expression, "toy.lua").out);
}

DEFINE_TEST(a_slow_drift_fails_each_night_until_it_is_accepted) {
    write_toy_night();
    assert_fails(NIGHT("--accept"), 2, "no results to accept");
    double scale = 1;
    for (int night = 0; night <= 10; night++) {
        assert_status(night_at(scale), night < 2 ? 0 : 1);
        scale *= night < 10 ? 1.025 : 1;
    }
    Run run = night_at(scale);
    assert_fails(run, 1, "0 failures and 1 regression");
    assert_contains(run.out, "+28.0%");
    assert_contains(run.out, "--accept");
    assert_contains(test_read("reports/report.md"), "against the baseline of");
    size_t finals = toy_logged("finals ");
    assert_contains(NIGHT("--accept").out, "1 result");
    assert_int_equal(toy_logged("finals "), finals);
    assert_status(night_at(scale), 0);
}

DEFINE_TEST(the_baseline_follows_an_improvement_and_forgives_a_mended_slowdown) {
    write_toy_night();
    static const struct {
        double scale;
        int status;
    } nights[] = {{1, 0}, {1.2, 1}, {1.1, 1}, {1, 0}, {0.5, 0}, {0.51, 0}, {0.52, 1}};
    for (size_t i = 0; i < COUNT_OF(nights); i++)
        assert_status(night_at(nights[i].scale), nights[i].status);
}

DEFINE_TEST(a_missing_baseline_starts_from_the_last_night_and_outlasts_the_results) {
    write_toy_night();
    assert_status(night_at(1), 0);
    assert_int_equal(unlink(BASELINE), 0);
    assert_status(night_at(1.02), 0);
    assert_status(RUN("rm", "-r", "reports/a-typical-h100", "reports/nightly/previous"), 0);
    assert_fails(night_at(1.04), 1, "1 regression");
}

DEFINE_TEST(a_result_that_the_night_does_not_time_fails_none) {
    write_toy_night();
    toy_result(TOY("--shape=n=1000"));
    assert_status(night_at(1), 0);
    test_setenv("FAKE_SCALE", "2");
    toy_result(TOY("--shape=n=1000", "--retime"));
    assert_fails(night_at(1), 1, "1 regression");
    Run run = night_at(1);
    assert_status(run, 0);
    assert_contains(run.out, "1 not timed again");
}

DEFINE_TEST(a_winner_that_has_failed_since_the_last_night_is_reported_once) {
    toy_write("{ 5000 }, { 4000, BAD_ACCESS }", "");
    write_manifest("'--set=v=1'", "tasks = { 'toy' }");
    toy_result(TOY("--shape=n=1000", "--no-sanitize"));
    assert_status(NIGHT(NULL), 0);
    test_write("bin/compute-sanitizer", "#!/bin/sh\nexport FAKE_SANITIZER_TOOL=$2\nshift $(($# - 3))\n\"$@\"\n");
    assert_status(RUN("chmod", "+x", "bin/compute-sanitizer"), 0);
    test_setenv("PATH", test_format("%s:%s", test_path("bin"), getenv("PATH")));
    assert_status(TUNE("bench", "--space=toy.lua", "--shape=n=1000", "--sanitize"), 1);
    Run run = NIGHT(NULL);
    assert_fails(run, 1, "1 failure and 0 regressions");
    assert_contains(run.out, "toy n=1000 fp32 on a typical H100 is now failed");
    assert_status(NIGHT(NULL), 0);
}

DEFINE_TEST(a_night_exports_the_result_of_its_own_mode) {
    static const char *const options[] = {"'--cache=warm'", "'--timer', 'events'"};
    toy_write("{ 5000 }, { 4000 }", "");
    toy_result(TOY("--set=v=1"));
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        write_manifest(options[i], "tasks = { " EXPORTING " }");
        assert_status(NIGHT(NULL), 0);
        assert_contains(test_read("toy.h"), "_V 2\n");
        assert_int_equal(unlink("toy.h"), 0);
    }
    test_setenv("FAKE_GPUS", "");
    assert_fails(NIGHT(NULL), 1, "toy.h is not written, since its task failed");
    assert_false(file_exists("toy.h"));
}

DEFINE_TEST(a_shape_that_was_tuned_by_hand_is_exported_until_it_is_stale) {
    toy_write("{ 5000 }", "");
    write_manifest("", "tasks = { " EXPORTING " }");
    toy_result(TOY("--shape=n=1000"));
    assert_status(NIGHT(NULL), 0);
    assert_contains(test_read("toy.h"), "n=1000");
    toy_write("{ 5000, code = 7 }", "");
    for (int night = 0; night < 2; night++) {
        assert_fails(NIGHT(NULL), 0, "leaving out the winner at shape n=1000");
        assert_lacks(test_read("toy.h"), "n=1000");
        assert_contains(test_read("toy.h"), "_V 1\n");
    }
}

DEFINE_TEST(a_gpu_that_failed_tonight_is_not_left_out_of_an_export) {
    toy_write("{ 5000 }", "");
    write_manifest("", "tasks = { " EXPORTING " }, architectures = { a = { gpu = 0 }, b = { gpu = 1 } }");
    test_setenv("FAKE_GPUS", "sm_90,sm_80");
    assert_status(NIGHT(NULL), 0);
    const char *whole = test_read("toy.h");
    toy_write("{ 5000, code = 7 }", "");
    test_setenv("FAKE_GPUS", "sm_90");
    assert_contains(NIGHT(NULL).out, "is stale");
    assert_string_equal(test_read("toy.h"), whole);
}

static void write_two_tasks(const char *fields) {
    toy_write("{ 5000 }", "");
    edit_toy("s/'toy'/'other'/", "other.lua");
    write_manifest(
        "", test_format(
                "tasks = { 'toy', { space = 'other', exports = { { format = 'defines', path = 'other.h' } } } }, %s",
                fields));
}

static void assert_other_task_is_whole(Run run, const char *damaged) {
    assert_status(run, 1);
    assert_contains(run.out, damaged);
    assert_contains(run.out, "0 removed");
    assert_lacks(run.out, "not timed again");
    assert_contains(test_read("reports/report.md"), "other");
    assert_int_equal(unlink("other.h"), 0);
}

DEFINE_TEST(a_damaged_file_stops_no_other_task_and_is_not_lost) {
    static const char *const files[][2] = {
        {TOY_JOURNAL, "not a journal\nat all\n"},
        {TOY_WINNERS, "{\"format\": \"tunefork-winners\", \"version\": 99}"},
        {BASELINE, "{\"format\": \"tunefork-win"},
    };
    write_two_tasks("");
    assert_status(NIGHT(NULL), 0);
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        const char *whole = test_read(files[i][0]);
        test_write(files[i][0], files[i][1]);
        assert_int_equal(unlink("other.h"), 0);
        assert_other_task_is_whole(NIGHT(NULL), files[i][0]);
        assert_string_equal(test_read(files[i][0]), files[i][1]);
        test_write(files[i][0], whole);
        assert_contains(NIGHT(NULL).out, "2 the same");
    }
    test_write("reports/nightly/previous/a-typical-h100/toy.json", "{");
    assert_other_task_is_whole(NIGHT(NULL), "previous/a-typical-h100/toy.json");
    assert_int_equal(truncate(TOY_WINNERS, 500), 0);
    assert_contains(NIGHT(NULL).out, "2 the same");
}

DEFINE_TEST(a_damaged_file_stops_no_other_task_of_a_shard_or_its_merge) {
    static const char *const files[] = {TOY_JOURNAL,
                                        "reports/nightly/shards/a/0-of-1/a-typical-h100/toy.journal.jsonl"};
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        assert_status(RUN("rm", "-rf", "reports"), 0);
        write_two_tasks("architectures = { a = {} }");
        test_write(files[i], "not a journal\nat all\n");
        assert_contains(NIGHT("--step=shard", "--architecture=a", "--shard=0").err, "other done");
        size_t measured = toy_logged("measure ");
        assert_contains(NIGHT("--step=finals", "--architecture=a").err, "other done");
        assert_int_equal(toy_logged("measure "), measured + i);
        assert_other_task_is_whole(NIGHT("--step=report"), files[i]);
    }
}

DEFINE_TEST(two_scripts_cannot_share_a_name) {
    toy_write("{ 5000 }", "");
    edit_toy("s/5000/4000/", "copy.lua");
    write_manifest("", "tasks = { 'toy', './toy.lua' }");
    assert_status(NIGHT("--dry-run"), 0);
    write_manifest("", "tasks = { 'toy', 'copy' }");
    assert_fails(NIGHT("--dry-run"), 2, "copy.lua both name their task 'toy'");
    Run run = NIGHT(NULL);
    assert_fails(run, 1, "1 failure");
    assert_contains(run.out, "the result of another script");
}

DEFINE_TEST(a_task_is_tuned_in_the_class_of_its_tensors_or_in_those_named) {
    write_toy_night();
    edit_toy("s/'f32'/'f64'/g", "toy.lua");
    assert_contains(NIGHT(NULL).out, "fp64");
    write_manifest("'--no-sanitize'", "tasks = { 'toy' }, precisions = { 'bf16', 'fp64' }");
    assert_contains(NIGHT("--dry-run").out, "--no-sanitize");
    Run run = NIGHT(NULL);
    assert_status(run, 0);
    assert_contains(run.out, "bf16");
    assert_lacks(run.out, "fp32");
}

RUN_TESTS(TEST(a_winner_that_has_failed_since_the_last_night_is_reported_once),
          TEST(a_slow_drift_fails_each_night_until_it_is_accepted),
          TEST(the_baseline_follows_an_improvement_and_forgives_a_mended_slowdown),
          TEST(a_missing_baseline_starts_from_the_last_night_and_outlasts_the_results),
          TEST(a_result_that_the_night_does_not_time_fails_none), TEST(a_night_exports_the_result_of_its_own_mode),
          TEST(a_shape_that_was_tuned_by_hand_is_exported_until_it_is_stale),
          TEST(a_gpu_that_failed_tonight_is_not_left_out_of_an_export),
          TEST(a_damaged_file_stops_no_other_task_and_is_not_lost),
          TEST(a_damaged_file_stops_no_other_task_of_a_shard_or_its_merge), TEST(two_scripts_cannot_share_a_name),
          TEST(a_task_is_tuned_in_the_class_of_its_tensors_or_in_those_named))
