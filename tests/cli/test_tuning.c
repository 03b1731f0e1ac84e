/* The options of `tune`, how it shares work, and what it shows. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/file.h"
#include "support/toy.h"

DEFINE_TEST(launch_parameters_share_a_compile_and_equal_binaries_a_measurement) {
    toy_write("{ 5000, code = 1 }, { 6000, code = 1 }, { 7000, code = 1 }", "");
    toy_result(TOY());
    assert_int_equal(toy_logged("toy.cu"), 3); /* one is the reference, and one has delays */
    assert_int_equal(toy_logged("measure "), 3);

    unlink(TOY_LOG);
    toy_write("", "for v = 1, 6 do variants[v] = { 4000, code = 2, unused = v } end");
    test_setenv("FAKE_GPUS", "sm_90,sm_90");
    cJSON *result = toy_result(TOY("--gpu=all"));
    assert_int_equal(toy_logged("measure "), 1);
    assert_json(result, "profile.shared_measurements", "5");
    assert_json(result, "outcomes", "{\"timed\":6}");
}

DEFINE_TEST(a_budget_counts_earlier_trials_and_the_default_goes_first) {
    toy_write("", test_format("%s toy.default = { v = 33 }", toy_valley(50, 20)));
    assert_int_equal(toy_winner(toy_result(TOY("--budget=1"))), 33);
    assert_json(toy_result(TOY("--budget=10")), "new_trials", "9");
    cJSON *result = toy_result(TOY("--budget=5"));
    assert_json(result, "new_trials", "0");
    assert_json(result, "default.config.v", "33");
}

DEFINE_TEST(every_strategy_covers_a_space_that_fits_its_budget) {
    static const char *const strategies[] = {"model", "exhaustive", "random", "genetic", "annealing", "local"};
    toy_write("", toy_valley(25, 20));
    for (size_t i = 0; i < COUNT_OF(strategies); i++) {
        cJSON *result = toy_result(TOY("--strategy", strategies[i], "--out", strategies[i]));
        assert_json(result, "new_trials", "25");
        assert_json(result, "provenance.strategy", strategies[i]);
        assert_int_equal(toy_winner(result), 20);
    }
}

static const char vast_space[] = "toy.params = {}\n"
                                 "for i = 1, 20 do toy.params['p' .. i] = { 0, 1, 2, 3, 4, 5, 6, 7, 8, 9 } end\n"
                                 "toy.constraints = { ordered = function(p1, p2) return p1 <= p2 end }\n"
                                 "toy.plan = function(p, s, t) return run({ 5000 + 100 * p.p7 + p.p19 }, t) end\n";

DEFINE_TEST(a_space_of_1e20_is_counted_and_searched) {
    toy_write("", vast_space);
    cJSON *counts = toy_result(TUNE("check", "--space=toy.lua", "--json"));
    assert_float_equal(json_number(counts, "total", 0) / 1e20, 1, 1e-6);
    assert_float_equal(json_number(counts, "allowed", 0) / 1e20, 0.55, 1e-6);
    assert_json(toy_result(TOY("--budget=50")), "outcomes", "{\"timed\":50}");
    assert_json(toy_result(TOY("--budget=55", "--strategy=exhaustive")), "new_trials", "5");
}

DEFINE_TEST(enumerating_visits_what_the_constraints_allow) {
    toy_write("{ 1000 }, { 2000 }", "toy.params.a, toy.params.b = { 1, 2, 3, 4 }, { 1, 2, 3, 4 }"
                                    "toy.constraints = { ordered = function(a, b) return a < b end }");
    assert_json(toy_result(TUNE("check", "--space=toy.lua", "--enumerate", "--json")), "visited", "12");
}

DEFINE_TEST(a_time_limit_ends_an_endless_search_with_a_winner_at_every_shape) {
    toy_write("", test_format("%s toy.shapes.large = { n = 64 }", vast_space));
    static const char *const limits[] = {"1ms", "400ms"};
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        Run run = TOY("--time", limits[i], "--out", limits[i]);
        assert_status(run, 0);
        assert_json(test_json_lines(run.out), "0.winner.family", "main");
        assert_json(test_json_lines(run.out), "1.winner.family", "main");
    }
}

DEFINE_TEST(other_shapes_gpus_and_folders_give_a_warm_start) {
    toy_write("", test_format("%s toy.shapes.large = { n = 64 }", toy_valley(200, 140)));
    toy_result(TOY("--shape=small", "--strategy=exhaustive", "--cold-start"));
    assert_in_range(toy_winner(toy_result(TOY("--shape=large", "--budget=4"))), 135, 145);
    assert_json(toy_result(TOY("--shape=n=5", "--budget=4", "--cold-start", "--strategy=exhaustive")),
                "winner.config.v", "4");
    test_setenv("FAKE_GPUS", "sm_80");
    cJSON *result = toy_result(TOY("--shape=small", "--budget=4", "--out=new", "--warm-start=reports"));
    assert_in_range(toy_winner(result), 135, 145);
    assert_json(result, "new_trials", "4");
}

DEFINE_TEST(gpus_of_one_model_share_a_search_and_each_model_has_its_own) {
    toy_write("{ 5000, WAIT }, { 4000, WAIT }, { 3000, shared = 200 << 10 }", "");
    test_setenv("FAKE_GPUS", "sm_90,sm_80,sm_90");
    test_write("fake_gpu_waits", "");
    Process *both = START_TOY("--gpu=2,0");
    process_await(both, TOY_LOG, "measure gpu=0", 1);
    process_await(both, TOY_LOG, "measure gpu=2", 1);
    unlink("fake_gpu_waits");
    assert_json(toy_result(process_finish(both)), "profile.gpus", "2");
    assert_int_equal(toy_logged("measure "), 3);
    assert_int_equal(toy_logged("gpu=1"), 0);

    Run run = TOY("--gpu=all");
    assert_json(toy_result(run), "gpu", "a typical A100");
    assert_json(test_json_lines(run.out), "1.reused", "true");
    assert_json(test_json(test_read("reports/a-typical-a100/toy.json")), "results.0.winner.config.v", "2");
    assert_int_equal(toy_winner(toy_stored()), 3);
}

DEFINE_TEST(families_and_values_can_be_narrowed_without_losing_the_rest) {
    toy_write("", "local function plan(p, s, t) return run({ p.span }, t) end\n"
                  "toy.params, toy.plan = nil, nil\n"
                  "toy.families = { a = { params = { span = { 6000, 5000 } }, plan = plan },\n"
                  "                 b = { params = { span = { 4000, 3000 } }, plan = plan } }");
    assert_json(toy_result(TOY("--family=a")), "winner.config.span", "5000");
    cJSON *result = toy_result(TOY("--set=span=4000"));
    assert_json(result, "trials", "1");
    assert_json(result, "winner.family", "b");
    assert_json(result, "families.0.config.span", "5000");
    result = toy_result(TOY("--set=a.span=2000", "--family=a"));
    assert_json(result, "winner.unlisted_values", "true");
    assert_json(toy_result(TOY()), "winner.config.span", "2000");
    assert_json(toy_stored(), "families.1.config.span", "3000");
}

DEFINE_TEST(shards_cover_the_space_once_even_when_some_are_empty) {
    toy_write("", toy_valley(6, 4));
    for (int i = 0; i < 9; i++)
        assert_status(TOY(test_format("--shard=%d/9", i)), 0);
    assert_int_equal(json_count(toy_trials()), 6);
    assert_int_equal(toy_winner(toy_stored()), 4);
    assert_json(toy_result(TOY()), "new_trials", "0");
}

DEFINE_TEST(bad_usage_gets_one_message_and_writes_nothing) {
    static const char *const cases[][2] = {
        {"--budgte=3", "did you mean '--budget'"},
        {"--budget", "needs a value"},
        {"--budget=0", "whole number from 1"},
        {"--budget=99999999999999999999", "whole number from 1"},
        {"--jobs=1", "given twice"},
        {"--time=soon", "90s, 10m or 2h"},
        {"--time=0", "90s, 10m or 2h"},
        {"--shape=smal", "did you mean 'small'"},
        {"--shape=m=3", "unknown dimension"},
        {"--shape=n=1.5", "whole number"},
        {"--shape=n=-1", "must be from 0"},
        {"--shape=n=0", "toy.lua:"},
        {"--precision=fp8", "fp32, tf32, fp16, bf16, fp64 or all"},
        {"--strategy=modle", "did you mean 'model'"},
        {"--family=other", "toy has main"},
        {"--set=w=1", "unknown parameter 'w'"},
        {"--set=v=fast", "not the kind of value"},
        {"--set=v", "PARAM=V,V"},
        {"--shard=2/2", "from 0 to N - 1"},
        {"--gpu=first", "a number from 0"},
        {"--gpu=0,0", "twice"},
        {"--cache=hot", "cold, warm"},
        {"--warm-start=nowhere", "cannot read nowhere"},
        {"--out=toy.cu/below", "cannot make the folder"},
        {"stray", "unexpected argument"},
    };
    toy_write("{ 5000 }", "");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Run run = TOY(cases[i][0]);
        assert_fails(run, 2, cases[i][1]);
        assert_string_equal(strchr(run.err, '\n'), "\n");
        assert_string_equal(run.out, "");
    }
    assert_false(file_exists(TOY_WINNERS));
    assert_fails(RUN(tune_path()), 2, "--space is required");
    assert_fails(TUNE("chekc"), 2, "did you mean 'check'");
    assert_fails(TUNE("toy.lua"), 2, "--space");
    assert_fails(TUNE("--space=gemm_gleu"), 2, "did you mean 'gemm_gelu.lua'");
    assert_fails(TUNE("check", "--space=toy.lua", "--arch=sm_12"), 2, "known: sm_75");
    assert_contains(TUNE("--help").out, "--budget TRIALS");
}

DEFINE_TEST(a_missing_gpu_is_status_3_unless_the_script_is_at_fault) {
    toy_write("{ 5000 }", "");
    assert_fails(TOY("--gpu=1"), 3, "GPU 1: no such GPU");
    test_setenv("FAKE_GPUS", "");
    assert_fails(TOY("--gpu=0"), 3, "no such GPU");
    assert_fails(TUNE("bench", "--space=toy.lua"), 3, "no such GPU");
    assert_fails(TOY(), 3, "no recorded run");
    toy_write("{ 5000 }", "toy.plan = function(p) return p.typo end");
    assert_fails(TOY("--gpu=0"), 2, "unknown parameter 'typo'");
    assert_false(file_is_folder("reports"));
}

static void close_descriptor(void *descriptor) {
    close(*(int *)descriptor);
}

DEFINE_TEST(progress_is_drawn_only_on_a_terminal_and_within_its_width) {
    enum { COLUMNS = 46 };
    toy_write("{ 5000 }, { 4000, fate = 'slow' }", "");
    test_write("fake_compiler_is_slow", "");
    int *terminal = arena_new(test_arena(), 1, sizeof *terminal);
    *terminal = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    test_defer(close_descriptor, terminal);
    assert_true(grantpt(*terminal) == 0 && unlockpt(*terminal) == 0);
    ioctl(*terminal, TIOCSWINSZ, &(struct winsize){.ws_row = 24, .ws_col = COLUMNS});
    Process *process =
        START("sh", "-c", "exec \"$0\" --space=toy.lua --jobs=2 2>\"$1\"", tune_path(), ptsname(*terminal));
    enum { SCREEN_BYTES = 1 << 20 };
    char *screen = arena_new(test_arena(), SCREEN_BYTES, 1);
    for (ssize_t got = 0, length = 0;
         (got = read(*terminal, screen + length, SCREEN_BYTES - 1 - (size_t)length)) > 0;) {
        length += got;
        if (strstr(screen, "\rsmall fp32: 1/2 trials, best 5.00 us"))
            unlink("fake_compiler_is_slow");
    }
    Run run = process_finish(process);
    assert_status(run, 0);
    assert_true(text_ends_with(screen, "\r\033[K"));
    for (const char *line = strchr(screen, '\r'); line; line = strchr(line + 1, '\r'))
        assert_in_range(strcspn(line + 1, "\033"), 0, COLUMNS - 1);
    assert_contains(run.out, "2 trials: 2 timed");

    run = TUNE("--space=toy.lua", "--out=piped");
    assert_lacks(run.out, "\033");
    assert_lacks(run.err, "\033");
}

RUN_TESTS(TEST(launch_parameters_share_a_compile_and_equal_binaries_a_measurement),
          TEST(a_budget_counts_earlier_trials_and_the_default_goes_first),
          TEST(every_strategy_covers_a_space_that_fits_its_budget), TEST(a_space_of_1e20_is_counted_and_searched),
          TEST(enumerating_visits_what_the_constraints_allow),
          TEST(a_time_limit_ends_an_endless_search_with_a_winner_at_every_shape),
          TEST(other_shapes_gpus_and_folders_give_a_warm_start),
          TEST(gpus_of_one_model_share_a_search_and_each_model_has_its_own),
          TEST(families_and_values_can_be_narrowed_without_losing_the_rest),
          TEST(shards_cover_the_space_once_even_when_some_are_empty),
          TEST(bad_usage_gets_one_message_and_writes_nothing),
          TEST(a_missing_gpu_is_status_3_unless_the_script_is_at_fault),
          TEST(progress_is_drawn_only_on_a_terminal_and_within_its_width))
