/* `tune replay`, as it is typed. */
#include <stdlib.h>
#include <string.h>

#include "model/trial.h"
#include "store/journal.h"
#include "support/run.h"

enum { SIDE = 30 };

/* A bowl whose bottom, 1 ms, is at x = 21, y = 4. Rows with x = y are missing and those with x = 0 fail. The time at
 * `altered`, given as x * SIDE + y, is changed to half a millisecond. */
static const char *write_bowl(const char *name, int altered) {
    Text text = {0};
    text_add(&text, "x,y,time_ms\n");
    for (int x = 0; x < SIDE; x++)
        for (int y = 0; y < SIDE; y++) {
            const char *time = x * SIDE + y == altered ? "0.5" : test_format("%d", 1 + abs(x - 21) + abs(y - 4));
            if (x != y)
                text_format(&text, "%d,%d,%s\n", x, y, x ? time : "");
        }
    const char *path = test_write(name, text_string(&text));
    text_free(&text);
    return path;
}

static cJSON *succeeded(Run run) {
    assert_status(run, 0);
    return test_json(run.out);
}

DEFINE_TEST(json_lists_the_trials_and_scores_the_best) {
    cJSON *json =
        succeeded(TUNE("replay", write_bowl("bowl.csv", -1), "--strategy=exhaustive", "--budget=31", "--json"));
    assert_int_equal(json_count(json_get(json, "trials")), 31);
    assert_string_equal(test_json_text(test_json_at(json, "trials.0")),
                        "{\"config\":{\"x\":0,\"y\":1},\"time_ms\":null}");
    assert_string_equal(test_json_text(json_get(json, "best")), "{\"config\":{\"x\":1,\"y\":2},\"time_ms\":23}");
    assert_string_equal(test_json_text(json_get(json, "optimum")), "{\"config\":{\"x\":21,\"y\":4},\"time_ms\":1}");
    assert_true(json_number(json, "fraction", 0) == 1.0 / 23 && json_flag(json, "replay"));
}

DEFINE_TEST(a_seed_gives_the_same_output) {
    const char *bowl = write_bowl("bowl.csv", -1);
    Run run = TUNE("replay", bowl, "--seed", "5", "--jobs", "8", "--json");
    assert_true(json_number(succeeded(run), "fraction", 0) == 1);
    assert_string_equal(run.out, TUNE("replay", bowl, "--seed", "5", "--jobs", "8", "--json").out);
    assert_string_not_equal(test_json_text(json_get(test_json(run.out), "trials")),
                            test_json_text(json_get(succeeded(TUNE("replay", bowl, "--jobs=8", "--json")), "trials")));
    run = TUNE("replay", bowl);
    assert_contains(run.out, "Replay of");
    assert_contains(run.out, "100.0% of the optimum");
}

DEFINE_TEST(a_time_that_was_not_paid_for_changes_nothing) {
    const char *trials = test_json_text(
        json_get(succeeded(TUNE("replay", write_bowl("bowl.csv", -1), "--budget=40", "--json")), "trials"));
    int unseen = 2 * SIDE + 20;
    while (strstr(trials, test_format("{\"x\":%d,\"y\":%d}", unseen / SIDE, unseen % SIDE)))
        unseen++;
    cJSON *json = succeeded(TUNE("replay", write_bowl("altered.csv", unseen), "--budget=40", "--json"));
    assert_true(test_json_at(json, "optimum.time_ms")->valuedouble == 0.5);
    assert_string_equal(test_json_text(json_get(json, "trials")), trials);
}

DEFINE_TEST(a_large_budget_tries_every_row_of_a_sparse_table) {
    Text text = {0};
    text_add(&text, "a,b,c,d,e,f,g,h,time_ms\n");
    for (int row = 1; row <= 300; row++) {
        for (int i = 1; i <= 8; i++)
            text_format(&text, "%d,", row * i * 37 % 307);
        text_format(&text, "%d\n", row);
    }
    const char *path = test_write("sparse.csv", text_string(&text));
    text_free(&text);
    cJSON *json = succeeded(TUNE("replay", path, "--budget", "1000", "--strategy", "genetic", "--json"));
    assert_int_equal(json_count(json_get(json, "trials")), 300);
}

DEFINE_TEST(a_warm_start_begins_near_the_related_best) {
    const char *related = test_write("related.csv", "y,x,other,time_ms\n9,9,1,70\n4,20.9,1,50\n");
    cJSON *json =
        succeeded(TUNE("replay", write_bowl("bowl.csv", -1), "--warm-start", related, "--budget=1", "--json"));
    assert_true(json_number(json, "fraction", 0) == 1);
}

static void check_refused(Run run, int status, const char *message) {
    assert_status(run, status);
    assert_contains(run.err, message);
}

DEFINE_TEST(mistakes_are_named) {
    const char *bowl = write_bowl("bowl.csv", -1);
    const char *failures = test_write("failures.csv", "n,time_ms\n1,\n2,\n");
    check_refused(TUNE("replay", "missing.csv"), 2, "missing.csv");
    check_refused(TUNE("replay", bowl, "--strategy", "genetics"), 2, "did you mean 'genetic'");
    check_refused(TUNE("replay", bowl, "--budget", "0"), 2, "--budget");
    check_refused(TUNE("replay", bowl, "--shape", "large"), 2, "records no shape");
    check_refused(TUNE("replay", bowl, "--warm-start", failures), 2, "shares no family and parameter");
    check_refused(TUNE("replay", failures), 1, "all 2 trials failed");
}

/* A span of 0 is a failure. */
static void append_trial(Journal *journal, const char *shape, const char *family, const char *config, double span_ns) {
    cJSON *record = test_json(test_format("{\"record\":\"trial\",\"shape\":%s,\"precision\":\"fp32\",\"family\":\"%s\","
                                          "\"config\":%s}",
                                          shape, family, config));
    Trial trial = trial_failure(span_ns > 0 ? OUTCOME_TIMED : OUTCOME_WRONG, "");
    trial.timing = (Timing){.span_ns = span_ns, .low_ns = span_ns, .high_ns = span_ns, .samples = 9};
    trial_encode(&trial, record);
    Error error;
    assert_true(journal_append(journal, record, NULL, &error));
}

DEFINE_TEST(a_journal_replays_the_latest_trials_of_one_problem) {
    const char *path = test_path("task.jsonl");
    Journal journal;
    Error error;
    assert_true(journal_open(&journal, path, "task", "gpu", &error));
    check_refused(TUNE("replay", path), 2, "holds no trials");
    append_trial(&journal, "{\"m\":2,\"n\":3}", "tiled", "{\"tile\":8}", 1000);
    append_trial(&journal, "\"large\"", "tiled", "{\"tile\":8}", 2000);
    append_trial(&journal, "\"large\"", "tiled", "{\"tile\":16}", 4000);
    append_trial(&journal, "\"large\"", "plain", "{}", 3000);
    append_trial(&journal, "\"large\"", "tiled", "{\"tile\":8}", 0);
    journal_close(&journal);

    cJSON *json = succeeded(TUNE("replay", path, "--json"));
    assert_contains(json_string(json, "problem", ""), "shape large, precision fp32 (of 2 problems");
    assert_int_equal(json_count(json_get(json, "trials")), 3);
    assert_string_equal(test_json_text(json_get(json, "best")),
                        "{\"family\":\"plain\",\"config\":{},\"time_ms\":0.003}");
    json = succeeded(TUNE("replay", path, "--shape", "n=3,m=2", "--json"));
    assert_true(test_json_at(json, "best.time_ms")->valuedouble == 0.001);
    check_refused(TUNE("replay", path, "--precision", "fp16"), 2, "--shape large --precision fp32");
    const char *newer = test_write("newer.jsonl", "{\"format\":\"tunefork-journal\",\"version\":999}\n");
    check_refused(TUNE("replay", newer), 2, "999");
}

RUN_TESTS(TEST(a_journal_replays_the_latest_trials_of_one_problem), TEST(json_lists_the_trials_and_scores_the_best),
          TEST(a_seed_gives_the_same_output), TEST(a_time_that_was_not_paid_for_changes_nothing),
          TEST(a_large_budget_tries_every_row_of_a_sparse_table), TEST(a_warm_start_begins_near_the_related_best),
          TEST(mistakes_are_named))
