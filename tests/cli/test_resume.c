/* Nothing measured is lost or goes stale. */
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/random.h"
#include "support/toy.h"

/* This process inherits the orphans, so it can see every one of them end. The alarm only ends a test that would hang.
 */
static void await_orphans(void) {
    alarm(300);
    while (wait(NULL) > 0 || errno == EINTR)
        continue;
    alarm(0);
    assert_int_equal(errno, ECHILD);
}

static const char *whole_lines(const char *path) {
    const char *text = file_exists(path) ? test_read(path) : "", *end = strrchr(text, '\n');
    return arena_slice(test_arena(), text, end ? (size_t)(end - text) + 1 : 0);
}

DEFINE_TEST(a_hundred_kills_lose_no_finished_trial_and_leave_no_process) {
    enum { KILLS = 100, VARIANTS = 300, STEP = VARIANTS / KILLS };
    toy_write("", toy_valley(VARIANTS, 123));
    test_setenv("FAKE_MEASURE_MS", "1");
    assert_int_equal(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
    Random random = {1};
    size_t killed = 0;
    for (int round = 1; killed < KILLS; round++) {
        const char *before = whole_lines(TOY_JOURNAL);
        size_t started = toy_logged("start "), measured = toy_logged("measure "), finals = toy_logged("finals ");
        int budget = round * STEP < VARIANTS ? round * STEP : VARIANTS;
        bool has_work = json_count(toy_trials()) < (size_t)budget;
        Process *run = START_TOY("--strategy=random", "--retime", test_format("--budget=%d", budget));
        /* Counted from an event, the moments cover the whole run on a machine of any speed. */
        if (round % 3 == 0)
            process_await(run, TOY_LOG, "finals ", finals + 1);
        else if (round % 3 == 1 && has_work)
            process_await(run, TOY_LOG, "measure ", measured + 1);
        else
            process_await(run, TOY_LOG, "start ", started + 1);
        usleep((useconds_t)random_below(&random, 6000));
        process_signal(run, SIGKILL);
        killed += process_finish(run).status == 128 + SIGKILL;
        await_orphans();
        assert_true(text_starts_with(whole_lines(TOY_JOURNAL), before));
        if (file_exists(TOY_WINNERS))
            assert_in_range(toy_winner(toy_stored()), 1, VARIANTS);
    }
    prctl(PR_SET_CHILD_SUBREAPER, 0);
    assert_true(json_count(toy_trials()) > VARIANTS / 2);
    cJSON *result = toy_result(TOY("--strategy=exhaustive"));
    assert_int_equal(toy_winner(result), 123);
    assert_json(result, "trials", "300");
    assert_int_equal(json_count(toy_trials()), VARIANTS);
    /* A kill may cost the one measurement under way. */
    assert_in_range(toy_logged("measure "), VARIANTS, VARIANTS + KILLS);
}

DEFINE_TEST(workers_that_are_stuck_die_with_the_tuner) {
    toy_write("{ 100, HANG }, { 100, fate = 'slow' }", "");
    test_write("fake_compiler_is_slow", "");
    assert_int_equal(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
    Process *run = START_TOY("--kernel-timeout=10m");
    process_await(run, TOY_LOG, "hanging ", 1);
    process_await(run, TOY_LOG, "toy.cu", 3);
    process_signal(run, SIGKILL);
    assert_status(process_finish(run), 128 + SIGKILL);
    await_orphans();
    prctl(PR_SET_CHILD_SUBREAPER, 0);
}

DEFINE_TEST(a_signal_saves_the_best_so_far_once_it_is_validated) {
    const int signals[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < COUNT_OF(signals); i++) {
        toy_write(
            test_format("{ 6000 }, { 1000, WRONG_IN_FINALS }, { 5000 }, { 4000, fate = 'slow', code = %zu }", 9 + i),
            "");
        test_write("fake_compiler_is_slow", "");
        unlink(TOY_JOURNAL);
        unlink(TOY_WINNERS);
        Process *run = START_TOY("--strategy=exhaustive");
        process_await(run, TOY_JOURNAL, "\"trial\"", 3);
        process_signal(run, signals[i]);
        assert_fails(process_finish(run), 130, "the same command resumes");
        assert_int_equal(toy_winner(toy_stored()), 3);
        unlink("fake_compiler_is_slow");
        cJSON *result = toy_result(TOY("--strategy=exhaustive"));
        assert_json(result, "new_trials", "1");
        assert_int_equal(toy_winner(result), 4);
    }
}

DEFINE_TEST(a_repeated_signal_ends_a_run_that_is_waiting) {
    toy_write("{ 5000, WAIT }", "");
    test_write("fake_gpu_waits", "");
    Process *run = START_TOY();
    process_await(run, TOY_LOG, "measure ", 1);
    for (siginfo_t ending = {0}; !ending.si_pid; waitid(P_PID, (id_t)run->id, &ending, WEXITED | WNOHANG | WNOWAIT)) {
        process_signal(run, SIGINT);
        usleep(100000);
    }
    assert_status(process_finish(run), 130);
    assert_int_equal(json_count(toy_trials()), 0);
}

DEFINE_TEST(a_finished_job_compiles_and_measures_nothing) {
    toy_write("{ 5000 }, { 4000 }, { 100, fate = 'error' }, { 100, WRONG }", "toy.shapes.large = { n = 64 }");
    toy_result(TOY());
    const char *winners = test_read(TOY_WINNERS);
    unlink(TOY_LOG);
    test_setenv("TUNEFORK_CACHE", test_path("empty cache"));
    assert_json(toy_result(TOY()), "reused", "true");
    assert_string_equal(test_read(TOY_WINNERS), winners);
    unlink(TOY_WINNERS);
    toy_result(TOY());
    assert_string_equal(test_read(TOY_WINNERS), winners);
    assert_int_equal(toy_logged("\n"), toy_logged("start "));
    assert_json(toy_result(TOY("--retime")), "reused", "false");
    assert_int_equal(toy_logged("finals "), 2);
    assert_int_equal(toy_logged("measure "), 0);
}

DEFINE_TEST(only_a_torn_or_damaged_record_is_measured_again) {
    toy_write("", toy_valley(6, 2));
    toy_result(TOY());
    const char *journal = test_read(TOY_JOURNAL);
    assert_int_equal(truncate(TOY_JOURNAL, strstr(journal, "{\"record\":\"result\"") - journal - 40), 0);
    Run run = TOY();
    assert_json(toy_result(run), "new_trials", "1");
    assert_string_equal(run.err, "");
    assert_int_equal(json_count(toy_trials()), 6);

    char *damaged = test_format("%s", journal);
    *strstr(damaged, "\"outcome\"") = '?';
    *strstr(strchr(strchr(damaged, '?'), '\n'), "span_ns") = 'S';
    test_write(TOY_JOURNAL, damaged);
    run = TOY();
    assert_json(toy_result(run), "new_trials", "2");
    assert_contains(run.err, "skipped 1 damaged line, from line 4");
    assert_contains(run.err, "skipped 1 trials with missing or damaged fields");
}

DEFINE_TEST(damaged_cubins_are_built_again) {
    toy_write("{ 5000 }, { 4000 }", "");
    toy_result(TOY());
    size_t count = 0;
    char **names = file_list(test_arena(), ".cache/cubins", &count);
    assert_int_equal(count, 5);
    for (size_t i = 0; i < count; i++)
        assert_int_equal(truncate(test_format(".cache/cubins/%s", names[i]), 60 * (off_t)i), 0);
    cJSON *result = toy_result(TOY("--out=again"));
    assert_json(result, "outcomes", "{\"timed\":2}");
    assert_json(result, "profile.compiles", "5");
}

/* As on a disk with room for files of that many half kilobytes. */
static Run run_cramped(size_t blocks, const char *option) {
    return RUN("sh", "-c", test_format("ulimit -f %zu; exec \"$0\" --space=toy.lua --json %s", blocks, option),
               tune_path());
}

DEFINE_TEST(a_full_disk_is_named_and_leaves_the_old_files_whole) {
    toy_write("", toy_valley(40, 30));
    test_setenv("FAKE_LOG", NULL);
    toy_result(TOY("--out=elsewhere"));
    toy_result(TOY("--budget=4", "--precision=all"));
    const char *winners = test_read(TOY_WINNERS), *journal = test_read(TOY_JOURNAL);
    assert_fails(run_cramped(strlen(journal) / 512 + 5, ""), 2, "cannot write " TOY_JOURNAL ": File too large");
    assert_true(text_starts_with(test_read(TOY_JOURNAL), journal) && text_ends_with(test_read(TOY_JOURNAL), "}\n"));
    assert_string_equal(test_read(TOY_WINNERS), winners);

    winners = test_read(test_write(TOY_WINNERS, test_format("{\"note\": \"%*s\",%s", 20000, "", winners + 1)));
    unlink(TOY_JOURNAL);
    assert_fails(run_cramped(strlen(winners) / 512 - 1, "--budget=1"), 2, "cannot write " TOY_WINNERS);
    assert_string_equal(test_read(TOY_WINNERS), winners);
    assert_int_equal(toy_winner(toy_result(TOY())), 30);
    assert_fails(run_cramped(1 << 20, ">/dev/full"), 2, "cannot write to standard output");
}

DEFINE_TEST(runs_that_share_the_folder_and_the_cache_keep_each_others_results) {
    toy_write("", test_format("%s toy.shapes.large = { n = 64 }", toy_valley(30, 7)));
    test_setenv("FAKE_MEASURE_MS", "2");
    Process *runs[] = {START_TOY("--shape=large"), START_TOY("--shape=small", "--shard=0/2"),
                       START_TOY("--shape=small", "--shard=1/2")};
    for (size_t i = 0; i < COUNT_OF(runs); i++)
        assert_status(process_finish(runs[i]), 0);
    assert_int_equal(json_count(toy_trials()), 60);
    cJSON *winners = test_json(test_read(TOY_WINNERS));
    assert_json(winners, "results.0.winner.config.v", "7");
    assert_json(winners, "results.1.winner.config.v", "7");
    assert_json(toy_result(TOY("--shape=small")), "new_trials", "0");
}

static void assert_measures(size_t expected) {
    size_t before = toy_logged("measure ");
    toy_result(TOY());
    assert_int_equal(toy_logged("measure ") - before, expected);
}

DEFINE_TEST(what_changed_is_measured_again_and_nothing_else) {
    toy_write("{ 5000 }, { 4000 }, { 6000 }", "");
    assert_measures(3);
    test_write("toy.cuh", "constexpr float factor = 3;\n");
    assert_measures(3);
    toy_write("{ 5000 }, { 4000 }, { 6000 }", "-- a comment, and the old header");
    assert_measures(0);
    toy_write("{ 5000 }, { 4000 }, { 6000 }, { 3000 }", "");
    assert_measures(1);
    toy_write("{ 5000 }, { 4000 }, { 2000 }, { 3000 }", "");
    assert_measures(1);
    assert_int_equal(toy_winner(toy_stored()), 3);
    toy_write("{ 5000 }, { 4000 }", "");
    assert_measures(0);
    assert_int_equal(toy_winner(toy_stored()), 2);
    toy_write("{ 5000 }, { 4000 }", "toy.tolerance = 1e-3");
    assert_measures(2);
    test_setenv("FAKE_NVRTC", "newer");
    assert_measures(2);
}

DEFINE_TEST(export_refuses_a_stale_winner_until_it_is_tuned_again) {
    toy_write("{ 5000 }", "");
    toy_result(TOY());
    test_write("toy.cuh", "constexpr float factor = 3;\n");
    assert_fails(TUNE("export", "--space=toy.lua", "--format=defines", "-o", "toy.h"), 2, "stale");
    assert_false(file_exists("toy.h"));
    toy_result(TOY());
    assert_status(TUNE("export", "--space=toy.lua", "--format=defines", "-o", "toy.h"), 0);
}

DEFINE_TEST(a_header_that_only_the_variants_include_counts_too) {
    toy_write("{ 5000 }, { 4000 }",
              "toy.reference = function(t)\n"
              "  return launch { code = '', kernel = 'k', grid = 1, block = 1, args = { t.y, 1, 0 } }\n"
              "end");
    assert_measures(2);
    test_write("toy.cuh", "constexpr float factor = 3;\n");
    assert_measures(2);
}

DEFINE_TEST(a_module_that_is_required_late_counts_too) {
    toy_write("{}, {}, {}", "toy.plan = function(p, s, t) return run({ require('spans')[p.v] }, t) end");
    test_write("spans.lua", "return { 5000, 6000, 7000 }");
    assert_measures(3);
    assert_measures(0);
    test_write("spans.lua", "return { 5000, 6000, 3000 }");
    assert_measures(1);
    assert_int_equal(toy_winner(toy_stored()), 3);
}

DEFINE_TEST(newer_and_foreign_files_are_refused_and_left_untouched) {
    static const char *const cases[][3] = {
        {TOY_JOURNAL, "{\"format\":\"tunefork-journal\",\"version\":99}\n{\"torn", "tunefork-journal version 99"},
        {TOY_WINNERS, "{\"format\":\"tunefork-winners\",\"version\":99}", "tunefork-winners version 99"},
        {TOY_JOURNAL, "my notes", "is not a tunefork-journal file"},
        {TOY_WINNERS, "{\"mine\":1}", "is not a tunefork-winners file"},
        {TOY_WINNERS, "<<<<<<< ours\n", "not valid JSON at line 1"},
    };
    toy_write("{ 5000 }", "");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        test_write(cases[i][0], cases[i][1]);
        Run run = TOY();
        assert_fails(run, 2, cases[i][2]);
        assert_contains(run.err, cases[i][0]);
        assert_string_equal(test_read(cases[i][0]), cases[i][1]);
        unlink(cases[i][0]);
        assert_false(file_exists(TOY_JOURNAL) || file_exists(TOY_WINNERS));
    }
}

DEFINE_TEST(a_reader_that_has_gone_interrupts_the_run_and_costs_no_winner) {
    toy_write("{ 5000, WAIT }", "toy.shapes.tiny = { n = 1 }");
    test_write("fake_gpu_waits", "");
    test_setenv("FAKE_CONDITIONS", "{\"other_processes\":2}");
    signal(SIGPIPE, SIG_DFL);
    /* The finals warn before they save, by when nothing reads the pipe. */
    assert_status(RUN("bash", "-o", "pipefail", "-c", "\"$0\" --space=toy.lua 2>&1 | { exec <&-; rm fake_gpu_waits; }",
                      tune_path()),
                  130);
    assert_int_equal(toy_winner(toy_stored()), 1);
    assert_int_equal(json_count(toy_trials()), 1);
}

RUN_TESTS(TEST(a_hundred_kills_lose_no_finished_trial_and_leave_no_process),
          TEST(workers_that_are_stuck_die_with_the_tuner), TEST(a_signal_saves_the_best_so_far_once_it_is_validated),
          TEST(a_repeated_signal_ends_a_run_that_is_waiting), TEST(a_finished_job_compiles_and_measures_nothing),
          TEST(only_a_torn_or_damaged_record_is_measured_again), TEST(damaged_cubins_are_built_again),
          TEST(a_full_disk_is_named_and_leaves_the_old_files_whole),
          TEST(runs_that_share_the_folder_and_the_cache_keep_each_others_results),
          TEST(what_changed_is_measured_again_and_nothing_else),
          TEST(export_refuses_a_stale_winner_until_it_is_tuned_again),
          TEST(a_header_that_only_the_variants_include_counts_too), TEST(a_module_that_is_required_late_counts_too),
          TEST(newer_and_foreign_files_are_refused_and_left_untouched),
          TEST(a_reader_that_has_gone_interrupts_the_run_and_costs_no_winner))
