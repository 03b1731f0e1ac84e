/* tune compare and tune report. scripts/check/page uses the page in a browser. */
#include <string.h>

#include "support/toy.h"

static Run compare_scaled(const char *scale, const char *option) {
    test_setenv("FAKE_SCALE", scale);
    test_setenv("FAKE_SEED", scale + strlen(scale) - 1);
    assert_status(TOY("--retime"), 0);
    return TUNE("compare", "old", "reports", option);
}

static cJSON *page_facts(void) {
    Run run = TUNE("report", "--format=html");
    assert_status(run, 0);
    const char *start = strstr(run.out, "id=\"facts\">") + strlen("id=\"facts\">");
    return test_json(arena_slice(test_arena(), start, (size_t)(strstr(start, "</script>") - start)));
}

DEFINE_TEST(a_slowdown_beyond_the_noise_is_a_regression) {
    toy_write("{ 5000 }, { 4000 }", "");
    test_setenv("FAKE_NOISE", "0.02");
    assert_status(TOY("--out=old"), 0);
    assert_status(compare_scaled("1.01", NULL), 0);
    Run slower = compare_scaled("1.10", "--json");
    assert_fails(slower, 1, "1 regression");
    assert_json(test_json(slower.out), "0.verdict", "regression");
    assert_in_range(test_json_at(test_json(slower.out), "0.change_percent")->valueint, 9, 10);
    assert_status(compare_scaled("1.10", "--threshold=15"), 0);
    assert_contains(compare_scaled("0.9", NULL).out, "0 slower, 1 faster");
    assert_status(compare_scaled("1.05", NULL), 1);
    test_setenv("FAKE_CONDITIONS", "{\"throttling\": [\"power\"]}");
    Run throttled = compare_scaled("1.05", NULL);
    assert_status(throttled, 0);
    assert_contains(throttled.out, "throttled in the new run");
    assert_status(compare_scaled("1.10", NULL), 1);
}

DEFINE_TEST(intervals_that_overlap_are_no_regression) {
    toy_write("{ 5000 }", "");
    test_setenv("FAKE_NOISE", "1.5");
    assert_status(TOY("--out=old"), 0);
    test_setenv("FAKE_SCALE", "1.1");
    assert_status(TOY(NULL), 0);
    Run run = TUNE("compare", "old", "reports");
    assert_status(run, 0);
    assert_contains(run.out, "+10.0%");
}

DEFINE_TEST(a_comparison_says_what_else_changed) {
    toy_write("{ 5000 }, { 4000 }", "");
    assert_status(TOY("--out=old", "--precision=fp32,fp16"), 0);
    assert_json(test_json(TUNE("compare", "old", "old", "--json").out), "0.changes", "[]");
    toy_write("{ 5000 }, { 4000 }, { 3000 }", "");
    test_write("toy.cuh", "constexpr float factor = 3;\n");
    test_setenv("FAKE_NVRTC", "99.1");
    assert_status(TOY("--precision=fp32,tf32"), 0);
    assert_status(RUN("sed", "-i", "s/\"driver\": \"fake\"/\"driver\": \"600.1\"/", TOY_WINNERS), 0);
    Run run = TUNE("compare", "old", TOY_WINNERS, "--partial");
    assert_status(run, 0);
    const char *const parts[] = {"driver fake -> 600.1", "-> 99.1",           "script",
                                 "kernel source",        "winner's v 2 -> 3", "1 added, 1 removed; 1 winner replaced"};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        assert_contains(run.out, parts[i]);
}

DEFINE_TEST(bad_input_is_named) {
    toy_write("{ 5000 }", "");
    assert_fails(TUNE("report"), 2, "reports does not exist");
    assert_status(TOY(NULL), 0);
    assert_status(TOY("--out=other", "--precision=tf32"), 0);
    assert_fails(TUNE("compare", "reports", "other"), 2, "no winner of the same");
    assert_fails(TUNE("compare", "reports", "reports", "--threshold=-1"), 2, "percentage");
    assert_fails(TUNE("report", "--format=htlm"), 2, "did you mean 'html'");
    test_write("reports/exports/t4.json", "{\"results\": []}");
    assert_status(TUNE("report"), 0);
    test_write("kept.md", "as it was");
    test_write(TOY_WINNERS, "{\"format\": \"tunefork-winners\", \"version\": 7}");
    assert_fails(TUNE("report", "-o", "kept.md"), 2, "version 7");
    assert_string_equal(test_read("kept.md"), "as it was");
}

DEFINE_TEST(the_parameter_that_sets_the_span_is_the_one_that_matters) {
    toy_write("{ 8000 }, { 4000 }, { 6000 }",
              "toy.params.idle = { 1, 2, 3, 4, 5, 6 }\n"
              "toy.plan = function(p, s, t) return run({ variants[p.v][1], code = 10 * p.v + p.idle }, t) end");
    assert_status(TOY("--strategy=exhaustive"), 0);
    const cJSON *analysis = test_json_at(page_facts(), "results.0.analysis");
    assert_json(analysis, "parameters.0.name", "v");
    assert_json(analysis, "parameters.0.effect", "1");
    assert_json(analysis, "parameters.1.effect", "0");
    const cJSON *step = test_json_at(analysis, "progress.0");
    for (; step->next; step = step->next)
        assert_true(json_number(step->next, "cost", 0) < json_number(step, "cost", 0));
    assert_json(step, "cost", "4");
    assert_contains(TUNE("report").out, "6 are within 5% of it, the median takes 1.50x and the worst 2.00x");
}

DEFINE_TEST(disqualified_and_outdated_trials_are_not_the_best_so_far) {
    toy_write("{ 5000 }, { 1000 }, { 1500 }, { 1600 }, { 1700 }", "");
    assert_status(TOY(NULL), 0);
    toy_write("{ 5100 }, { 4000 }, { 3000, WRONG_IN_FINALS }, { 3000, WRONG_IN_FINALS, code = 3 }", "");
    assert_status(TOY(NULL), 0);
    const cJSON *analysis = test_json_at(page_facts(), "results.0.analysis");
    assert_json(analysis, "trials", "4");
    assert_json(analysis, "best_cost", "4");
    assert_json(analysis, "causes.0.count", "2");
    assert_json(analysis, "causes.0.detail", "pretending to be wrong");
}

DEFINE_TEST(either_file_is_enough_and_a_search_with_no_winner_shows) {
    toy_write("{ 5000, WRONG }", "");
    assert_status(TOY("--precision=tf32"), 1);
    toy_write("{ 5000 }", "");
    assert_status(TOY(NULL), 0);
    Run from_journal = TUNE("report", TOY_JOURNAL);
    assert_contains(from_journal.out, "5.00 us");
    assert_contains(from_journal.out, "no winner");
    assert_contains(from_journal.out, "pretending to be wrong");
    assert_contains(TUNE("report", TOY_WINNERS).out, "5.00 us");
}

DEFINE_TEST(hostile_names_stay_text) {
    toy_write("{ 5000 }", "");
    test_setenv("FAKE_GPUS", "sm_90:</script><b>|[x](y)\033[2J");
    assert_status(TOY(NULL), 0);
    assert_lacks(TUNE("report").out, "\033");
    assert_status(TUNE("report", "-o", "report.md"), 0);
    assert_contains(test_read("report.md"), "| \\</script\\>\\<b\\>\\|\\[x\\](y) \\[2J |");
    assert_status(TUNE("report", "-o", "REPORT.MD"), 0);
    assert_string_equal(test_read("REPORT.MD"), test_read("report.md"));
    assert_json(page_facts(), "results.0.gpu", "</script><b>|[x](y)\033[2J");
}

RUN_TESTS(TEST(a_slowdown_beyond_the_noise_is_a_regression), TEST(intervals_that_overlap_are_no_regression),
          TEST(a_comparison_says_what_else_changed), TEST(bad_input_is_named),
          TEST(the_parameter_that_sets_the_span_is_the_one_that_matters),
          TEST(disqualified_and_outdated_trials_are_not_the_best_so_far),
          TEST(either_file_is_enough_and_a_search_with_no_winner_shows), TEST(hostile_names_stay_text))
