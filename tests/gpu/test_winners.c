/* Noise does not pick the winner, figures of different kinds stay apart, and an interrupted run loses nothing. */
#include <signal.h>

#include "base/clock.h"
#include "gpu/suite.h"

enum { SHORT_TRIALS = 8, LONG_TRIALS = 106 };

static void expect_config(Tuned *tuned, const char *variant, int ignored) {
    const cJSON *winner = json_get(tuned->results->child, "winner");
    expect(tuned,
           text_equal(variant_of(winner), variant) && json_number(json_get(winner, "config"), "ignored", 0) == ignored,
           "'%s' with ignored = %d should win, not %s", variant, ignored, shown(winner));
}

/* Of the four configurations of `first` and `last`, one wins and three tie. */
static void expect_ties(Tuned *tuned) {
    const cJSON *ties = json_get(tuned->results->child, "ties"), *tie = NULL;
    bool right = json_count(ties) == 3;
    cJSON_ArrayForEach(tie, ties) {
        double span_us = json_number(tie, "span_us", 0), low_us = json_number(tie, "low_us", 0);
        right = right && (text_equal(variant_of(tie), "first") || text_equal(variant_of(tie), "last")) && 0 < low_us &&
                low_us <= span_us && span_us <= json_number(tie, "high_us", 0);
    }
    expect(tuned, right, "the ties of %s are %s", shown(json_get(tuned->results->child, "winner")), shown(ties));
}

DEFINE_TEST(the_same_kernel_first_and_last_ties_and_the_first_wins) {
    Tuned tuned = suite_tune("timing", "--shape short", 0);
    expect_config(&tuned, "first", 1);
    expect_ties(&tuned);
    const cJSON *conditions = json_get(tuned.results->child, "conditions");
    expect(&tuned, json_count(json_get(conditions, "sm_clock_mhz")) == 2 && json_get(conditions, "throttling"),
           "clocks and throttling are not recorded: %s", shown(conditions));
    conclude(&tuned);
}

DEFINE_TEST(the_incumbent_keeps_a_tie) {
    Tuned before = suite_tune("timing", "--shape short --set variant=last --set ignored=2", 0);
    conclude(&before);
    Tuned tuned = suite_tune("timing", "--shape short", 0);
    expect_config(&tuned, "last", 2);
    expect_ties(&tuned);
    conclude(&tuned);
}

DEFINE_TEST(each_timer_and_cache_mode_is_labelled_and_measured_apart) {
    static const struct {
        const char *timer, *cache;
    } modes[] = {{"cupti", "warm"}, {"events", "warm"}, {"events", "cold"}};
    for (size_t i = 0; i < COUNT_OF(modes); i++) {
        Tuned tuned =
            suite_tune("timing", test_format("--shape short --timer %s --cache %s", modes[i].timer, modes[i].cache), 0);
        const cJSON *result = tuned.results->child;
        expect(&tuned,
               field_is(result, "timer", modes[i].timer) && field_is(result, "cache", modes[i].cache) &&
                   json_number(result, "new_trials", 0) == SHORT_TRIALS &&
                   json_number(json_get(result, "outcomes"), "timed", 0) == SHORT_TRIALS &&
                   json_number(json_get(result, "winner"), "span_us", 0) > 0,
               "%s, %s should time every variant afresh: %s", modes[i].timer, modes[i].cache, shown(result));
        conclude(&tuned);
    }
    const cJSON *stored = test_json(test_read(suite_file(&winners_format, "timing")));
    assert_int_equal(json_count(json_get(stored, "results")), COUNT_OF(modes));
}

/* The journal's folder is named after the GPU. */
static const char *await_journal(const char *task) {
    enum { PATIENCE_S = 60 };
    double deadline_s = clock_now_s() + PATIENCE_S;
    while (!suite_file(&journal_format, task) && clock_now_s() < deadline_s)
        usleep(2000);
    assert_non_null(suite_file(&journal_format, task));
    return suite_file(&journal_format, task);
}

DEFINE_TEST(ctrl_c_saves_a_validated_winner_and_the_same_command_resumes) {
    const char *options = "--strategy exhaustive --shape long";
    Process *process = suite_start(suite_space("timing"), options);
    process_await(process, await_journal("timing"), "\"timed\"", 3);
    /* A terminal signals the whole process group. */
    assert_int_equal(kill(-process->id, SIGINT), 0);
    Tuned stopped = suite_finish(process, "timing", 130);
    size_t finished = json_count(stopped.trials);
    expect(&stopped, finished < LONG_TRIALS, "the search went on to its end");
    expect_winner(&stopped, "long", "first");
    expect(&stopped, suite_file(&winners_format, "timing") != NULL, "no winner was saved");
    conclude(&stopped);

    Tuned resumed = suite_finish(suite_start(suite_space("timing"), options), "timing", 0);
    const cJSON *outcomes = json_get(resumed.results->child, "outcomes");
    expect(&resumed, json_count(resumed.trials) == LONG_TRIALS && json_number(outcomes, "timed", 0) == LONG_TRIALS,
           "%zu trials became %zu, with the outcomes %s", finished, json_count(resumed.trials), shown(outcomes));
    expect_winner(&resumed, "long", "first");
    conclude(&resumed);
}

RUN_TESTS(TEST(the_same_kernel_first_and_last_ties_and_the_first_wins), TEST(the_incumbent_keeps_a_tie),
          TEST(each_timer_and_cache_mode_is_labelled_and_measured_apart),
          TEST(ctrl_c_saves_a_validated_winner_and_the_same_command_resumes))
