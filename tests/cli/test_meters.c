/* --objective energy and --profile, through every command. A fake variant draws 100 W plus its `shared`. */
#include "support/toy.h"

/* 1 is the fastest and uses 1200 uJ; 2 uses least, 600 uJ; 3 is worst on both counts. */
#define THRIFT "{ 4000, shared = 200 }, { 6000 }, { 9000, shared = 100 }"
#define BY_ENERGY "--objective=energy"
#define WITH_BASELINE "toy.baseline = function(t) return run({ 1000 }, t) end"

static const char *exported(const char *format, const char *option) {
    Run run = TUNE("export", "--space=toy.lua", "-o", "-", "--format", format, option);
    assert_status(run, 0);
    return run.out;
}

DEFINE_TEST(each_objective_has_its_own_winner_and_leaves_the_other_alone) {
    toy_write(THRIFT, "");
    assert_int_equal(toy_winner(toy_result(TOY())), 1);
    assert_lacks(test_read(TOY_JOURNAL), "objective");
    assert_lacks(test_read(TOY_JOURNAL), "energy");
    const cJSON *by_time = toy_stored(), *result = toy_result(TOY(BY_ENERGY));
    assert_int_equal(toy_winner(result), 2);
    assert_json(result, "new_trials", "3");
    assert_json(result, "objective", "energy");
    assert_json(result, "winner.energy_uj", "600");
    assert_json(result, "winner.span_us", "6");
    assert_json(toy_trial(1), "energy_uj", "1200");
    assert_true(cJSON_Compare(by_time, toy_stored(), true));
    assert_json(toy_result(TOY(BY_ENERGY)), "reused", "true");
    assert_json(toy_result(TOY()), "reused", "true");
}

DEFINE_TEST(the_search_itself_follows_energy) {
    toy_write("", "for v = 1, 300 do variants[v] = { 5000 + v, shared = 3 * math.abs(v - 240) } end");
    assert_int_equal(toy_winner(toy_result(TOY(BY_ENERGY, "--budget=60"))), 240);
}

DEFINE_TEST(the_incumbent_keeps_a_tie_in_energy_and_loses_to_a_real_saving) {
    toy_write("{ 2485, shared = 100 }, { 5000 }, { 4700 }", "");
    assert_int_equal(toy_winner(toy_result(TOY(BY_ENERGY, "--set=v=2"))), 2);
    cJSON *result = toy_result(TOY(BY_ENERGY, "--set=v=1,2"));
    assert_int_equal(toy_winner(result), 2);
    assert_json(result, "ties.0.config.v", "1");
    assert_int_equal(toy_winner(toy_result(TOY(BY_ENERGY))), 3);
}

DEFINE_TEST(without_the_energy_counter_a_run_fails_and_bench_goes_by_time) {
    toy_write(THRIFT, "");
    toy_result(TOY(BY_ENERGY, "--out=earlier"));
    test_setenv("FAKE_NO_ENERGY", "NVML says no");
    assert_fails(TOY(BY_ENERGY), 3, "cannot measure energy: NVML says no");
    assert_status(RUN("test", "-e", "reports"), 1);
    assert_lacks(TOY().err, "energy");
    const cJSON *line = toy_result(TUNE("bench", "--space=toy.lua", "--from=earlier", "--json"));
    assert_json(line, "stored_uj", "600");
    assert_json(line, "span_us", "6");
    assert_null(json_get(line, "energy_uj"));
}

DEFINE_TEST(bench_export_and_report_tell_the_objectives_apart) {
    toy_write(THRIFT, "");
    toy_result(TOY(BY_ENERGY));
    assert_contains(TUNE("export", "--space=toy.lua", "--format=defines", "-o", "-").err, "not tuned for time");
    toy_result(TOY());
    const cJSON *lines = test_json_lines(TUNE("bench", "--space=toy.lua", "--json").out);
    assert_json(lines, "0.config.v", "1");
    assert_json(lines, "1.energy_uj", "600");
    assert_contains(TUNE("bench", "--space=toy.lua").out, "600 uJ");
    assert_contains(exported("defines", NULL), "v=1");
    assert_contains(exported("defines", BY_ENERGY), "v=2");
    assert_contains(exported("defines", BY_ENERGY), "energy of 600 uJ");
    assert_lacks(exported("csv", NULL), "energy");
    assert_contains(exported("csv", BY_ENERGY), ",1200,300,");
    assert_json(test_json(exported("t4", BY_ENERGY)), "results.0.measurements.1.unit", "Joules");
    const char *report = TUNE("report").out;
    assert_contains(report, "toy small fp32 (energy)");
    assert_contains(report, "600 uJ");
    assert_contains(report, "the median takes 1.50x and the worst 2.25x");
    assert_contains(report, "the median takes 2.00x and the worst 3.00x");
}

DEFINE_TEST(more_power_is_a_regression_only_of_the_result_by_energy) {
    toy_write(THRIFT, "");
    for (int i = 0; i < 4; i++) {
        test_setenv("FAKE_POWER_W", i < 2 ? "100" : "110");
        toy_result(TOY(i < 2 ? "--out=old" : "--out=new", i % 2 ? BY_ENERGY : NULL));
    }
    Run run = TUNE("compare", "old", "new", "--json");
    assert_status(run, 1);
    const cJSON *lines = test_json(run.out);
    assert_json(lines, "0.verdict", "same");
    assert_json(lines, "1.verdict", "regression");
    assert_json(lines, "1.new_uj", "660");
    assert_contains(TUNE("compare", "old", "new").out, "660 uJ");
}

DEFINE_TEST(a_merge_keeps_the_shard_that_uses_least) {
    toy_write("", "for v = 1, 12 do variants[v] = { 5000 + 100 * v, shared = 20 * (12 - v) } end");
    toy_result(TOY(BY_ENERGY, "--shard=0/2", "--out=first"));
    toy_result(TOY(BY_ENERGY, "--shard=1/2", "--out=second"));
    assert_status(TUNE("merge", "first", "second", "--out=reports"), 0);
    assert_int_equal(toy_winner(toy_stored()), 12);
}

DEFINE_TEST(a_night_exports_by_its_task_s_objective) {
    toy_write(THRIFT, "");
    toy_result(TOY());
    test_write("night.lua",
               "return { tasks = { { space = 'toy.lua', options = { '--objective', 'energy', '--profile' },"
               " exports = { { format = 'defines', path = 'toy.h' } } } } }");
    assert_status(TUNE("nightly", "night.lua"), 0);
    assert_contains(test_read("toy.h"), "v=2");
    assert_contains(test_read("reports/report.md"), "DRAM read");
}

DEFINE_TEST(counters_are_read_after_the_finals_in_a_worker_of_their_own) {
    toy_write("{ 500 }, { 500, code = 1, unused = 1 }, { 501 }, { 9000 }", WITH_BASELINE);
    assert_null(json_get(json_get(toy_result(TOY("--no-sanitize")), "winner"), "counters"));
    assert_int_equal(toy_logged("start gpu"), 1);
    const cJSON *result = toy_result(TOY("--profile", "--no-sanitize"));
    assert_int_equal(toy_logged("start gpu"), 3);
    assert_int_equal(toy_logged("profile gpu"), 3);
    assert_json(result, "ties.0.counters.dram_read_bytes", "500");
    assert_json(result, "ties.1.counters.dram_read_bytes", "501");
    assert_json(result, "baseline.counters.dram_read_bytes", "1000");
    assert_json(toy_stored(), "winner.counters.dram_read_bytes", "500");
    assert_json(toy_result(TOY("--profile", "--no-sanitize")), "reused", "true");
    assert_contains(TUNE("--space=toy.lua", "--no-sanitize").out, "501 bytes");
    assert_contains(TUNE("report").out, "501 bytes");
    assert_contains(TUNE("bench", "--space=toy.lua", "--profile").out, "1000 bytes");
}

DEFINE_TEST(a_profiler_that_fails_costs_only_the_counters) {
    static const char *const troubles[][2] = {{"memory,profile", "out of memory"},
                                              {"death,profile", "dying"},
                                              {"garbage,profile", "dying"},
                                              {"silence,profile", "stopped answering"}};
    toy_write("{ 5000 }, { 5010 }", "");
    for (size_t i = 0; i < COUNT_OF(troubles); i++) {
        test_setenv("FAKE_TROUBLE", troubles[i][0]);
        Run run = TOY("--profile", i == 3 ? "--device-timeout=2s" : NULL);
        assert_contains(run.err, "going on without any hardware counters");
        assert_contains(run.err, troubles[i][1]);
        assert_json(toy_result(run), "outcomes", "{\"timed\":2}");
        assert_json(toy_stored(), "winner.span_us", "5");
    }
    test_setenv("FAKE_TROUBLE", "death,profile,1");
    assert_contains(TOY("--profile").err, "without some hardware counters");
    assert_json(toy_stored(), "winner.counters.dram_read_bytes", "5000");
}

RUN_TESTS(TEST(each_objective_has_its_own_winner_and_leaves_the_other_alone), TEST(the_search_itself_follows_energy),
          TEST(the_incumbent_keeps_a_tie_in_energy_and_loses_to_a_real_saving),
          TEST(without_the_energy_counter_a_run_fails_and_bench_goes_by_time),
          TEST(bench_export_and_report_tell_the_objectives_apart),
          TEST(more_power_is_a_regression_only_of_the_result_by_energy), TEST(a_merge_keeps_the_shard_that_uses_least),
          TEST(a_night_exports_by_its_task_s_objective),
          TEST(counters_are_read_after_the_finals_in_a_worker_of_their_own),
          TEST(a_profiler_that_fails_costs_only_the_counters))
