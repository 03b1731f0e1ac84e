/* Merging loses nothing, depends on no order, and changes nothing when it fails. */
#include <unistd.h>

#include "base/file.h"
#include "support/toy.h"

#define JOURNAL "/a-typical-h100/toy.journal.jsonl"
#define WINNERS "/a-typical-h100/toy.json"

static void tune_shards(int count) {
    for (int i = 0; i < count; i++)
        assert_status(TOY("--strategy=exhaustive", test_format("--shard=%d/%d", i, count), test_format("--out=s%d", i)),
                      0);
}

static void assert_same_files(const char *left, const char *right) {
    assert_string_equal(test_read(test_format("%s" JOURNAL, left)), test_read(test_format("%s" JOURNAL, right)));
    assert_string_equal(test_read(test_format("%s" WINNERS, left)), test_read(test_format("%s" WINNERS, right)));
}

/* Merges a and b into reports, as if each in turn had been run last. */
static void merge_with_later(const char *later) {
    assert_status(RUN("rm", "-rf", "reports"), 0);
    for (const char *folder = "a"; folder; folder = *folder == 'a' ? "b" : NULL)
        assert_status(RUN("sed", "-i",
                          test_format("s/\"date\":\"..../\"date\":\"%d/", 2000 + text_equal(folder, later)),
                          test_format("%s" JOURNAL, folder)),
                      0);
    assert_status(TUNE("merge", "a", "b", "--out=reports"), 0);
    assert_status(RUN("rm", "-rf", "again"), 0);
    assert_status(TUNE("merge", "b", "reports", "a", "--out=again"), 0);
    assert_same_files("reports", "again");
}

DEFINE_TEST(every_order_and_grouping_gives_the_same_bytes) {
    toy_write("", toy_valley(30, 11));
    tune_shards(3);
    assert_contains(TUNE("merge", "s0", "s1", "s2", "--out=reports").out, "within their shard");
    assert_int_equal(json_count(toy_trials()), 30);
    assert_int_equal(toy_winner(toy_stored()), 11);
    assert_status(TUNE("merge", "s2", "s0", "s1", "s0", "--out=other"), 0);
    assert_same_files("reports", "other");
    assert_status(TUNE("merge", "s1", "s2", "s0", "--out=other"), 0);
    assert_same_files("reports", "other");
    assert_status(TUNE("merge", "s2", "s1", "--partial", "--out=part"), 0);
    assert_status(TUNE("merge", "s0", "part", "--out=whole"), 0);
    assert_same_files("reports", "whole");
}

DEFINE_TEST(the_finals_after_a_merge_try_nothing_again_and_outlast_another_merge) {
    toy_write("", toy_valley(30, 11));
    tune_shards(2);
    assert_status(TUNE("merge", "s0", "s1", "--out=reports"), 0);
    cJSON *result = toy_result(TOY("--budget=1"));
    assert_json(result, "new_trials", "0");
    assert_json(result, "trials", "30");
    assert_json(result, "reused", "false");
    const char *settled = test_read(TOY_WINNERS);
    assert_lacks(settled, "\"shard\"");
    assert_json(test_json(TUNE("merge", "s0", "s1", "--out=reports", "--json").out), "0.unsettled", "0");
    assert_string_equal(test_read(TOY_WINNERS), settled);
}

DEFINE_TEST(missing_shards_are_named) {
    toy_write("", toy_valley(30, 11));
    tune_shards(4);
    assert_fails(TUNE("merge", "s0", "s2", "--out=reports"), 2, "toy on a typical H100 lacks shards 1/4, 3/4");
    assert_fails(TUNE("merge", "s0", "s1", "s2", "s3", "s4", "--out=reports"), 2, "s4 is not a folder of results");
    assert_false(file_is_folder("reports"));
    Run partial = TUNE("merge", "s0", "s2", "--out=reports", "--partial", "--json");
    assert_fails(partial, 0, "lacks shards 1/4, 3/4");
    assert_json(test_json(partial.out), "0.missing_shards", "[1,3]");
    assert_fails(TUNE("merge", "s1", "s3", "--out=reports"), 2, "lacks shards 0/4, 2/4");
}

DEFINE_TEST(a_disqualification_survives_a_later_timing_of_the_same_binary) {
    const char *const acts[] = {"WRONG_IN_FINALS", "HANG_IN_FINALS"};
    for (size_t i = 0; i < COUNT_OF(acts); i++) {
        assert_status(RUN("rm", "-rf", "a", "b"), 0);
        toy_write(test_format("{ 5000 }, { 4000, %s }, { 4000, %s, code = 2 }", acts[i], acts[i]), "");
        assert_int_equal(toy_winner(toy_result(TOY("--set=v=1,2", "--kernel-timeout=1s", "--out=a"))), 1);
        assert_status(TOY("--set=v=1,3", "--kernel-timeout=1s", "--out=b"), 0);
        /* As if b had been stopped before its finals. */
        assert_status(RUN("sed", "-i", "/\"outcome\":\"\\(wrong\\|hang\\)\"/d", ("b" JOURNAL)), 0);
        for (int later = 0; later < 2; later++) {
            merge_with_later(later ? "b" : "a");
            size_t finals = toy_logged("finals ");
            assert_int_equal(toy_winner(toy_result(TOY("--budget=1", "--kernel-timeout=1s", "--retime"))), 1);
            /* Had either entered the finals and fallen, they would have been held twice. */
            assert_int_equal(toy_logged("finals ") - finals, 1);
        }
    }
}

DEFINE_TEST(a_winner_that_another_run_disqualified_is_left_out) {
    toy_write("{ 5000 }, { 4000 }", "");
    assert_int_equal(toy_winner(toy_result(TOY("--out=a"))), 2);
    assert_status(TOY("--set=v=1", "--out=b"), 0);
    assert_status(RUN("sh", "-c", "grep '\"trial\".*\"v\":2' a" JOURNAL " | sed s/timed/wrong/ >> b" JOURNAL), 0);
    assert_status(RUN("sed", "-i", "s/\"date\": \"..../\"date\": \"2999/", ("a" WINNERS)), 0);
    merge_with_later("a");
    assert_int_equal(toy_winner(toy_stored()), 1);
    assert_int_equal(unlink(TOY_WINNERS), 0);
    assert_int_equal(toy_winner(toy_result(TOY("--budget=1"))), 1);
}

DEFINE_TEST(a_timeout_that_was_timed_with_a_longer_limit_stays_timed) {
    toy_write("{ 5000 }, { 4000, fate = 'slow' }", "");
    test_write("fake_compiler_is_slow", "");
    assert_int_equal(toy_winner(toy_result(TOY("--compile-timeout=1s", "--out=a"))), 1);
    assert_status(RUN("cp", "-r", "a", "b"), 0);
    assert_int_equal(unlink("fake_compiler_is_slow"), 0);
    assert_int_equal(toy_winner(toy_result(TOY("--compile-timeout=1m", "--out=b"))), 2);
    for (int later = 0; later < 2; later++) {
        merge_with_later(later ? "b" : "a");
        assert_json(toy_trial(2), "outcome", "timed");
    }
}

DEFINE_TEST(what_cannot_be_merged_changes_nothing) {
    toy_write("", toy_valley(30, 11));
    assert_status(TOY("--budget=3"), 0);
    assert_status(RUN("cp", "-r", "reports", "before"), 0);
    tune_shards(2);
    assert_status(TOY("--shard=2/3", "--out=third"), 0);
    assert_fails(TUNE("merge", "s0", "s1", "third", "--partial", "--out=reports"), 2, "is one of 3");
    test_write("newer/gpu/zebra.journal.jsonl", "{\"format\":\"tunefork-journal\",\"version\":99}\n");
    assert_fails(TUNE("merge", "s0", "s1", "newer", "--out=reports"), 2, "version 99");
    test_write("torn/gpu/zebra.json", "{\"format\":\"tunefork-winners\",");
    assert_fails(TUNE("merge", "s0", "s1", "torn", "--out=reports"), 2, "torn/gpu/zebra.json");
    assert_fails(RUN("sh", "-c", "ulimit -f 8; exec \"$0\" merge s0 s1 --out=reports", tune_path()), 2, "cannot write");
    assert_fails(TUNE("merge", "s0", "s1", "--out=toy.lua"), 2, "not a folder");
    assert_status(RUN("diff", "-r", "reports", "before"), 0);
}

DEFINE_TEST(a_journal_that_a_run_has_open_is_not_replaced) {
    toy_write("{ 5000 }, { 4000, WAIT }", "");
    assert_status(TOY("--out=a"), 0);
    test_write("fake_gpu_waits", "");
    Process *run = START_TOY("--cold-start");
    process_await(run, TOY_JOURNAL, "\"run\"", 1);
    assert_fails(TUNE("merge", "a", "--out=reports"), 2, "a run is using it");
    assert_int_equal(unlink("fake_gpu_waits"), 0);
    assert_status(process_finish(run), 0);
    assert_status(TUNE("merge", "a", "--out=reports"), 0);
}

RUN_TESTS(TEST(every_order_and_grouping_gives_the_same_bytes),
          TEST(the_finals_after_a_merge_try_nothing_again_and_outlast_another_merge), TEST(missing_shards_are_named),
          TEST(a_disqualification_survives_a_later_timing_of_the_same_binary),
          TEST(a_winner_that_another_run_disqualified_is_left_out),
          TEST(a_timeout_that_was_timed_with_a_longer_limit_stays_timed), TEST(what_cannot_be_merged_changes_nothing),
          TEST(a_journal_that_a_run_has_open_is_not_replaced))
