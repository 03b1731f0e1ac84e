/* Nights on one machine, and a scheduler's steps taken by hand. scripts/check/slurm runs them through a real Slurm. */
#include <signal.h>
#include <unistd.h>

#include "base/file.h"
#include "base/install.h"
#include "support/net.h"

#define NIGHT(...) TUNE("nightly", "nightly.lua", __VA_ARGS__)

static void write_manifest(const char *fields) {
    test_write("nightly.lua", test_format("return { options = { '--jobs=2' }, %s }", fields));
}

DEFINE_TEST(a_second_night_only_times_again_and_a_slowdown_is_reported) {
    toy_write("{ 5000 }, { 4000 }, { 4004 }, { 4008 }", "");
    test_setenv("FAKE_NOISE", "0.02");
    write_manifest("tasks = { { space = 'toy', exports = { { format = 'defines', path = 'include/toy.h' } } } }");
    Run first = NIGHT(NULL);
    assert_status(first, 0);
    assert_contains(first.out, "1 added");
    assert_contains(test_read("include/toy.h"), "#define");
    size_t measured = toy_logged("measure ");
    for (size_t night = 2; night <= 4; night++) {
        test_setenv("FAKE_SEED", test_format("%zu", night));
        assert_contains(NIGHT(NULL).out, "0 slower, 0 faster, 1 the same, 0 added, 0 removed; 0 winners replaced");
        assert_int_equal(toy_logged("finals "), night);
    }
    assert_int_equal(toy_logged("measure "), measured);
    test_setenv("FAKE_SCALE", "1.1");
    assert_fails(NIGHT(NULL), 1, "0 failures and 1 regression");
    assert_contains(test_read("reports/report.md"), "REGRESSION");
    assert_contains(test_read("reports/report.html"), "\"verdict\":\"regression\"");
    assert_status(NIGHT("--accept"), 0);
    assert_status(NIGHT(NULL), 0);
}

DEFINE_TEST(noise_replaces_no_winner_that_was_chosen_at_the_edge_of_a_tie) {
    toy_write("", "for v = 1, 12 do variants[v] = { 50000 - 50 * v } end");
    test_setenv("FAKE_NOISE", "0.02");
    write_manifest("tasks = { 'toy' }");
    for (int night = 0; night < 12; night++) {
        test_setenv("FAKE_SEED", test_format("%d", night));
        assert_contains(NIGHT(NULL).out, "; 0 winners replaced");
    }
}

DEFINE_TEST(a_short_winner_is_replaced_only_by_more_than_placement_can_explain) {
    toy_write("{ 2600 }, { 2520 }, { 2400 }", "");
    toy_result(TOY("--set=v=1"));
    write_manifest("tasks = { { space = 'toy', options = { '--set=v=1,2' } } }");
    assert_contains(NIGHT(NULL).out, "; 0 winners replaced");
    write_manifest("tasks = { 'toy' }");
    assert_contains(NIGHT(NULL).out, "; 1 winner replaced");
}

DEFINE_TEST(a_network_that_is_searched_again_keeps_a_winner_that_ties) {
    net_write("net.variants.dense = { { 1000 }, { 998 } }");
    toy_result(TOY("--set=dense.v=1"));
    assert_int_equal(unlink(TOY_JOURNAL), 0);
    test_setenv("FAKE_SCALE", "0.99");
    write_manifest("tasks = { 'toy' }");
    assert_contains(NIGHT(NULL).out, "1 the same, 0 added, 0 removed; 0 winners replaced");
}

DEFINE_TEST(a_night_tunes_what_changed_or_has_budget_left) {
    toy_write("", toy_valley(30, 11));
    write_manifest("budget = 5, tasks = { 'toy.lua' }");
    assert_status(NIGHT(NULL), 0);
    write_manifest("budget = 5, tasks = { { space = 'toy.lua', budget = 8 } }");
    assert_status(NIGHT(NULL), 0);
    assert_int_equal(toy_logged("measure "), 8);
    test_write("toy.cuh", "constexpr float factor = 3;\n");
    assert_contains(NIGHT(NULL).out, "kernel source");
    assert_int_equal(toy_logged("measure "), 16);
}

DEFINE_TEST(a_failed_task_stops_no_other) {
    toy_write("{ 5000 }", "");
    test_setenv("FAKE_GPUS", "sm_90,sm_80");
    test_write("broken.lua", "error('not today')");
    write_manifest("tasks = { 'broken.lua', { space = 'toy.lua', shapes = { 'tiny' } }, 'toy.lua' }");
    assert_fails(NIGHT("--dry-run"), 2, "task 1: ");
    assert_false(file_is_folder("reports"));
    Run run = NIGHT(NULL);
    assert_fails(run, 1, "2 failures and 0 regressions");
    assert_contains(run.out, "not today");
    assert_contains(test_read("reports/report.md"), "unknown shape 'tiny'");
    assert_true(file_exists(TOY_WINNERS) && file_exists("reports/a-typical-a100/toy.json"));
    assert_status(RUN("rm", "-r", "reports/a-typical-a100"), 0);
    assert_contains(NIGHT("--gpu=0").out, "1 removed");
    assert_contains(NIGHT("--gpu=0").out, "0 removed");
}

DEFINE_TEST(a_night_with_no_gpu_fails_and_replays_nothing) {
    toy_write("{ 5000 }", "");
    test_setenv("FAKE_GPUS", "");
    write_manifest("tasks = { 'toy.lua' }");
    assert_fails(NIGHT(NULL), 1, "1 failure");
    assert_contains(test_read("reports/report.md"), "no such GPU");
}

DEFINE_TEST(a_broken_manifest_changes_nothing) {
    static const char *const cases[][2] = {
        {"tasks = {", "nightly.lua:1:"},
        {"tasks = {}", "tasks is empty"},
        {"taks = { 'toy' }", "did you mean 'tasks'"},
        {"tasks = { 'toy', { space = 'toy', budget = 0 } }", "task 2: budget must be"},
        {"tasks = { 'toy' }, time = 'soon'", "not 'soon'"},
        {"tasks = { 'toy' }, precisions = { 'fp8' }", "unknown precision 'fp8'"},
        {"tasks = { 'toy' }, strategy = 'genetik'", "genetik"},
        {"tasks = { 'toy' }, scheduler = 'pbs'", "unknown scheduler"},
        {"tasks = { 'toy' }, architectures = { ['../x'] = {} }", "only letters"},
        {"tasks = { 'toy' }, architectures = { x = { gpu = 'first' } }", "--gpu takes"},
        {"tasks = { { space = 'toy', options = { '--sanitise' } } }", "did you mean '--sanitize'"},
        {"tasks = { { space = 'toy', options = { '--out=elsewhere' } } }", "--out is given twice"},
        {"tasks = { { space = 'toy', exports = { { format = 'rust', path = 'x' } } } }", "unknown export format"},
        {"tasks = { os.getenv('HOME') }", "'os' is not available"},
    };
    toy_write("{ 5000 }", "");
    assert_fails(NIGHT(NULL), 2, "cannot find the manifest");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_manifest(cases[i][0]);
        assert_fails(NIGHT(NULL), 2, cases[i][1]);
    }
    assert_false(file_is_folder("reports"));
}

DEFINE_TEST(an_interrupted_night_resumes_and_hides_no_regression) {
    toy_write("{ 5000 }", "");
    assert_status(RUN("sh", "-c", "sed \"s/'toy'/'late'/; s/{ 5000 }/{ 5000, WAIT }/\" toy.lua > late.lua"), 0);
    write_manifest("tasks = { 'toy', 'late' }");
    assert_status(NIGHT(NULL), 0);
    test_setenv("FAKE_SCALE", "1.1");
    test_write("fake_gpu_waits", "");
    Process *night = START_TUNE("nightly", "nightly.lua");
    process_await(night, TOY_LOG, "finals ", 4);
    assert_fails(NIGHT(NULL), 2, "still running");
    assert_int_equal(kill(night->id, SIGTERM), 0);
    assert_int_equal(unlink("fake_gpu_waits"), 0);
    assert_status(process_finish(night), 130);
    assert_fails(NIGHT(NULL), 1, "2 regressions");
}

DEFINE_TEST(the_time_limit_ends_a_search_that_has_no_budget) {
    toy_write("", toy_valley(2000, 11));
    test_setenv("FAKE_MEASURE_MS", "5");
    write_manifest("time = '1h', tasks = { 'toy' }");
    assert_status(NIGHT("--time=0.3s"), 0);
    assert_in_range(json_count(toy_trials()), 1, 199);
}

DEFINE_TEST(steps_share_the_budget_and_a_missing_one_is_reported) {
    toy_write("", toy_valley(60, 11));
    write_manifest("scheduler = 'slurm', budget = 12, tasks = { 'toy' }, architectures = { h100 = { shards = 3 } }");
    assert_contains(NIGHT("--dry-run").out, "--array=0-2");
    assert_status(NIGHT("--step=shard", "--architecture=h100", "--shard=0"), 0);
    assert_status(NIGHT("--step=shard", "--architecture=h100", "--shard=2"), 0);
    assert_fails(NIGHT("--step=shard", "--architecture=h100", "--shard=3"), 2, "from 0 to 2");
    assert_fails(NIGHT("--step=finals", "--architecture=h100"), 0, "lacks shard 1/3");
    assert_json(toy_stored(), "trials", "8");
    Run report = NIGHT("--step=report");
    assert_status(report, 1);
    assert_contains(report.out, "h100.shard-1 did not finish");
    assert_string_equal(NIGHT("--step=report").out, report.out);
    test_setenv("PATH", test_path("empty"));
    assert_fails(NIGHT(NULL), 0, "runs on this machine");
    assert_json(toy_stored(), "trials", "12");
}

DEFINE_TEST(the_example_manifest_has_every_shipped_task) {
    Run run = TUNE("nightly", install_data(test_arena(), "scripts/nightly_examples/shipped.lua"), "--dry-run");
    assert_status(run, 0);
    size_t count = 0;
    char **names = file_list(test_arena(), install_data(test_arena(), "search_spaces"), &count);
    assert_true(count > 0);
    for (size_t i = 0; i < count; i++)
        if (text_ends_with(names[i], ".lua"))
            assert_contains(run.out,
                            test_format("--space=%s ", text_split(test_arena(), names[i], '.', &(size_t){0})[0]));
}

RUN_TESTS(TEST(a_second_night_only_times_again_and_a_slowdown_is_reported),
          TEST(noise_replaces_no_winner_that_was_chosen_at_the_edge_of_a_tie),
          TEST(a_short_winner_is_replaced_only_by_more_than_placement_can_explain),
          TEST(a_network_that_is_searched_again_keeps_a_winner_that_ties),
          TEST(a_night_tunes_what_changed_or_has_budget_left), TEST(a_failed_task_stops_no_other),
          TEST(a_night_with_no_gpu_fails_and_replays_nothing), TEST(a_broken_manifest_changes_nothing),
          TEST(an_interrupted_night_resumes_and_hides_no_regression),
          TEST(the_time_limit_ends_a_search_that_has_no_budget),
          TEST(steps_share_the_budget_and_a_missing_one_is_reported), TEST(the_example_manifest_has_every_shipped_task))
