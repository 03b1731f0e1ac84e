/* Files that earlier versions wrote stay usable: tests/data/formats holds a folder of results for each version. */
#include <string.h>
#include <unistd.h>

#include "model/trial.h"
#include "store/format.h"
#include "support/toy.h"

#define JOURNAL "reports/a-typical-h100/sample.journal.jsonl"
#define WINNERS "reports/a-typical-h100/sample.json"

static void copy_sample(const Format *format, int version) {
    const char *folder = test_data(test_format("data/formats/version%d", version));
    test_write(format_path(format, test_arena(), "reports", "a typical H100", "sample"),
               test_read(format_path(format, test_arena(), folder, "a typical H100", "sample")));
}

static cJSON *run_quietly(Run run) {
    assert_string_equal(run.err, "");
    return toy_result(run);
}

static const char *sample_space(void) {
    toy_write("", "");
    return test_format("--space=%s", test_data("data/formats/sample.lua"));
}

DEFINE_TEST(every_version_of_the_journal_replays_and_resumes) {
    for (int version = 1; version <= journal_format.version; version++) {
        copy_sample(&journal_format, version);
        const char *before = test_read(JOURNAL);
        cJSON *replay = run_quietly(TUNE("replay", JOURNAL, "--json"));
        assert_int_equal(json_count(json_get(replay, "trials")), 7);
        assert_json(replay, "best.time_ms", "0.002");
        cJSON *result = run_quietly(TUNE(sample_space(), "--json"));
        /* Only a change of the rules for measuring may make its trials stale. */
        assert_json(result, "new_trials", text_equal(MEASUREMENT_RULES, "rules 1") ? "0" : "7");
        assert_json(result, "outcomes", "{\"timed\":4,\"compile_error\":1,\"wrong\":2}");
        assert_json(result, "winner.config", "{\"block\":64,\"order\":\"rows\"}");
        assert_true(text_starts_with(test_read(JOURNAL), before));
        unlink(WINNERS);
    }
}

DEFINE_TEST(every_version_of_the_winners_opens_whole) {
    for (int version = 1; version <= winners_format.version; version++) {
        copy_sample(&winners_format, version);
        const char *stored = test_json_text(test_json_at(test_json(test_read(WINNERS)), "results.0"));
        bool has_these_rules = text_equal(MEASUREMENT_RULES, "rules 1");
        Run run = TUNE("bench", sample_space(), "--json");
        assert_json(toy_result(run), "stored_us", "3");
        assert_json(test_json_lines(run.out), "1.winner", "true");
        assert_json(test_json_lines(run.out), "1.stale", has_these_rules ? "false" : "true");
        assert_status(TUNE("export", sample_space(), "--format=defines", "-o", "-"), has_these_rules ? 0 : 2);
        run_quietly(TUNE(sample_space(), "--json", "--shape=n=64"));
        assert_json(test_json(test_read(WINNERS)), "results.0", stored);
    }
}

DEFINE_TEST(every_version_of_the_journal_rebuilds_its_winners) {
    static const char *const tasks[] = {"sample", "network"};
    for (int version = 1; version <= journal_format.version; version++) {
        for (size_t i = 0; i < COUNT_OF(tasks); i++) {
            const char *stem =
                test_format("%s/version%d/a-typical-h100/%s", test_data("data/formats"), version, tasks[i]);
            const char *out = test_format("v%d", version);
            assert_status(TUNE("merge", test_format("%s.journal.jsonl", stem), "--out", out), 0);
            assert_string_equal(test_read(test_format("%s/a-typical-h100/%s.json", out, tasks[i])),
                                test_read(test_format("%s.json", stem)));
        }
    }
}

DEFINE_TEST(a_stored_range_opens_whole) {
    const char *folder = test_data("data/formats/version1"), *script = test_data("data/formats/range.lua");
    const char *stored = test_read(test_format("%s/a-typical-h100/range.json", folder));
    toy_write("", "");
    assert_status(TUNE("merge", test_format("%s/a-typical-h100/range.json", folder), "--out=reports"), 0);
    assert_string_equal(test_read("reports/a-typical-h100/range.json"), stored);
    cJSON *lines = test_json_lines(TUNE("bench", "--space", script, "--shape=n=1..8", "--json").out);
    assert_int_equal(json_count(lines), 2);
    assert_json(lines, "0.config", "{\"tile\":8}");
    assert_json(lines, "1.config", "{\"tile\":1}");
    assert_json(lines, "1.stale", strstr(stored, MEASUREMENT_RULES) ? "false" : "true");
}

RUN_TESTS(TEST(a_stored_range_opens_whole), TEST(every_version_of_the_journal_rebuilds_its_winners),
          TEST(every_version_of_the_journal_replays_and_resumes), TEST(every_version_of_the_winners_opens_whole))
