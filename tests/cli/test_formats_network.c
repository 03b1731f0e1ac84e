/* A network's results, by time with counters and by energy, stay usable as tests/data/formats/version1 stores them. */
#include "model/trial.h"
#include "store/format.h"
#include "support/toy.h"

#define GPU "a typical H100"

/* Returns the option that names the script. */
static const char *copy_sample(const Format *format) {
    toy_write("", "");
    test_setenv("FAKE_SPANS", "steps");
    test_write(format_path(format, test_arena(), "reports", GPU, "network"),
               test_read(format_path(format, test_arena(), test_data("data/formats/version1"), GPU, "network")));
    return test_format("--space=%s", test_data("data/formats/network.lua"));
}

DEFINE_TEST(its_journal_resumes_every_stage) {
    cJSON *result = toy_result(TUNE(copy_sample(&journal_format), "--json"));
    /* Only a change of the rules for measuring may make its trials stale. */
    if (text_equal(MEASUREMENT_RULES, "rules 1"))
        assert_json(result, "new_trials", "0");
    assert_json(result, "winner.span_us", "18");
}

DEFINE_TEST(its_winners_rebuild_the_plan_that_was_timed) {
    const char *space = copy_sample(&winners_format);
    Run run = TUNE("bench", space, "--json");
    assert_json(toy_result(run), "stale", "true");
    assert_json(toy_result(run), "span_us", "18");
    assert_fails(TUNE("export", space, "--format=defines", "--objective=energy", "-o", "energy.h"), 2, "is stale");
    Run report = TUNE("report");
    assert_status(report, 0);
    assert_contains(report.out, "second");
    assert_contains(report.out, "DRAM");
}

RUN_TESTS(TEST(its_journal_resumes_every_stage), TEST(its_winners_rebuild_the_plan_that_was_timed))
