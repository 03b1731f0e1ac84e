/* The journal is the record, no clock decides, and a run reads no more than its work calls for. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "support/toy.h"

#define TOY_ARCHIVE "reports/a-typical-h100/toy.archive.jsonl"

static const char *exported(void) {
    Run run = TUNE("export", "--space=toy.lua", "--format=defines", "-o", "-");
    assert_status(run, 0);
    return run.out;
}

static size_t size_of(const char *path) {
    struct stat facts;
    assert_int_equal(stat(path, &facts), 0);
    return (size_t)facts.st_size;
}

static size_t count_of(const char *path, const char *part) {
    return (size_t)strtoul(RUN("grep", "-c", part, path).out, NULL, 10);
}

static const char *sweep_of(int count) {
    return test_format("toy.shapes = {} for i = 1, %d do toy.shapes['s' .. i] = { n = 32 * i } end", count);
}

DEFINE_TEST(a_lost_winners_file_is_rebuilt_whole) {
    toy_write("{ 5000 }, { 4000 }", sweep_of(3));
    toy_result(TOY("--precision=all"));
    const char *winners = test_read(TOY_WINNERS), *header = exported();
    assert_int_equal(unlink(TOY_WINNERS), 0);
    assert_string_equal(exported(), header);
    assert_status(TUNE("bench", "--space=toy.lua", "--shape=s1"), 0);
    assert_status(TUNE("merge", "reports", "--out=merged"), 0);
    assert_string_equal(test_read("merged/a-typical-h100/toy.json"), winners);
    toy_result(TOY("--shape=s1"));
    assert_string_equal(test_read(TOY_WINNERS), winners);
}

DEFINE_TEST(a_garbled_winners_file_is_rebuilt_and_kept) {
    toy_write("{ 5000 }", sweep_of(2));
    toy_result(TOY());
    const char *winners = test_read(TOY_WINNERS), *header = exported();
    test_write(TOY_WINNERS, "<<<<<<< ours\n");
    assert_string_equal(exported(), header);
    assert_fails(TUNE("report"), 0, "taken from the journal");
    assert_fails(TOY("--shape=s1"), 0, "is kept as " TOY_WINNERS ".damaged");
    assert_string_equal(test_read(TOY_WINNERS), winners);
    assert_string_equal(test_read(TOY_WINNERS ".damaged"), "<<<<<<< ours\n");
}

DEFINE_TEST(a_winners_file_yields_to_the_journal_only_where_that_has_gone_on) {
    toy_write("{ 5000 }, { 4000 }, { 3000 }", "");
    toy_result(TOY("--set=v=1"));
    const char *earlier = test_read(TOY_WINNERS);
    toy_result(TOY("--set=v=2"));
    test_write(TOY_WINNERS, earlier);
    assert_contains(exported(), "v=2");

    toy_result(TOY("--set=v=3", "--out=elsewhere"));
    test_write(TOY_WINNERS, test_read("elsewhere/a-typical-h100/toy.json"));
    assert_contains(exported(), "v=3");
    toy_result(TOY("--shape=n=7"));
    assert_int_equal(unlink(TOY_WINNERS), 0);
    assert_contains(exported(), "small, fp32: main v=3");
}

DEFINE_TEST(a_clock_that_was_ahead_does_not_beat_later_finals) {
    toy_write("{ 5000 }, { 4000 }", "");
    toy_result(TOY("--set=v=1", "--out=ahead"));
    toy_result(TOY("--set=v=1", "--out=ahead", "--retime"));
    toy_result(TOY("--out=right"));
    assert_status(RUN("sh", "-c", "sed -i -E 's/(\"date\": ?\")[0-9]{4}/\\12999/' ahead/*/toy.*"), 0);
    assert_status(TUNE("merge", "ahead", "right", "--out=reports"), 0);
    /* Nor does a faster day. */
    test_setenv("FAKE_SCALE", "2");
    toy_result(TOY());
    const char *settled = test_read(TOY_WINNERS);
    assert_status(TUNE("merge", "ahead", "right", "--out=reports"), 0);
    assert_string_equal(test_read(TOY_WINNERS), settled);
    assert_int_equal(unlink(TOY_WINNERS), 0);
    assert_contains(exported(), "8.00 us");
}

DEFINE_TEST(a_winners_file_too_large_to_read_is_not_written) {
    toy_write("{ 5000 }", "");
    toy_result(TOY());
    const char *winners = test_read(TOY_WINNERS);
    int padding = (int)(MEGABYTES(64) - strlen(winners) - 100);
    test_write(TOY_WINNERS, test_format("{\"note\": \"%*s\",%s", padding, "", winners + 1));
    size_t size = size_of(TOY_WINNERS);
    assert_fails(TOY("--shape=n=64"), 2, "larger than the limit of 64 MB");
    assert_int_equal(size_of(TOY_WINNERS), size);
    assert_contains(TUNE("report").out, "toy n=64 fp32");
}

/* The kernel's count, which takes in the processes that a shell has waited for. */
static double bytes_moved(const char *counter, const char *option) {
    Run run = RUN("sh", "-c", "\"$0\" --space=toy.lua --jobs=1 $2 >/dev/null && grep \"$1\" /proc/$$/io", tune_path(),
                  counter, option);
    assert_status(run, 0);
    return strtod(strchr(run.out, ' '), NULL);
}

DEFINE_TEST(a_sweep_reads_and_writes_in_proportion_to_its_shapes) {
    if (!file_exists("/proc/self/io"))
        skip();
    double written[2], read[2];
    for (int i = 0; i < 2; i++) {
        toy_write("{ 5000 }, { 4000 }", sweep_of(i ? 200 : 50));
        written[i] = bytes_moved("wchar", test_format("--out=o%d", i));
        read[i] = bytes_moved("rchar", test_format("--out=o%d", i));
    }
    assert_true(written[1] < 6 * written[0]);
    assert_true(read[1] < 6 * read[0]);
}

/* Puts copies of the journal's records before them, with other values of `keys`, as if from `count` earlier nights. */
static void add_history(int count, const char *keys) {
    static const char script[] =
        "head -n 1 \"$0\" >longer; for i in $(seq 1000 $((999 + $1))); do "
        "sed -E \"1d; s/(\\\"($2)\\\":\\\")..../\\1$i/g\" \"$0\"; done >>longer; sed 1d \"$0\" >>longer; "
        "mv longer \"$0\"";
    assert_status(RUN("sh", "-c", script, TOY_JOURNAL, test_format("%d", count), keys), 0);
}

DEFINE_TEST(dead_trials_move_to_the_archive_and_live_ones_stay) {
    enum { VARIANTS = 50, NIGHTS = 60 };
    static const char *const keys[] = {"sources|plan_key|binary_key", "context"};
    toy_write("", toy_valley(VARIANTS, 7));
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        assert_status(RUN("rm", "-rf", "reports"), 0);
        toy_result(TOY());
        toy_result(TOY("--cache=warm"));
        const char *winners = test_read(TOY_WINNERS);
        size_t young_size = size_of(TOY_JOURNAL);
        add_history(NIGHTS, keys[i]);
        /* A run that sees little of the space must not take the rest for dead. */
        toy_result(TOY("--set=v=1", "--shape=n=1"));
        assert_true(size_of(TOY_JOURNAL) < 4 * young_size);
        assert_int_equal(count_of(TOY_JOURNAL, "\"trial\"") + count_of(TOY_ARCHIVE, "\"trial\""),
                         2 * VARIANTS * (NIGHTS + 1) + 1);
        assert_json(toy_result(TOY()), "reused", "true");
        assert_json(toy_result(TOY("--cache=warm")), "reused", "true");
        assert_status(TUNE("merge", TOY_JOURNAL, "--out=rebuilt"), 0);
        assert_string_equal(
            test_json_text(test_json_at(test_json(test_read("rebuilt/a-typical-h100/toy.json")), "results.1")),
            test_json_text(test_json_at(test_json(winners), "results.0")));
        assert_status(RUN("rm", "-r", "rebuilt"), 0);
    }
}

DEFINE_TEST(a_journal_is_not_rewritten_under_another_run_or_without_its_archive) {
    toy_write("", test_format(
                      "%s toy.plan = function(p, s, t) return run({ 5000, s.n == 1 and WAIT or 0, code = p.v }, t) end",
                      toy_valley(50, 7)));
    toy_result(TOY());
    add_history(60, "sources|plan_key|binary_key");
    size_t size = size_of(TOY_JOURNAL), measured = toy_logged("measure ");
    assert_int_equal(mkdir(TOY_ARCHIVE, 0777), 0);
    assert_fails(TOY(), 0, "old trials stay in the journal");
    assert_int_equal(rmdir(TOY_ARCHIVE), 0);
    test_write("fake_gpu_waits", "");
    Process *other = START_TOY("--shape=n=1", "--budget=1");
    process_await(other, TOY_LOG, "measure ", measured + 1);
    toy_result(TOY());
    assert_true(size_of(TOY_JOURNAL) > size);
    assert_int_equal(unlink("fake_gpu_waits"), 0);
    assert_status(process_finish(other), 0);
    assert_true(size_of(TOY_JOURNAL) < size / 10);
}

RUN_TESTS(TEST(a_lost_winners_file_is_rebuilt_whole), TEST(a_garbled_winners_file_is_rebuilt_and_kept),
          TEST(a_winners_file_yields_to_the_journal_only_where_that_has_gone_on),
          TEST(a_clock_that_was_ahead_does_not_beat_later_finals),
          TEST(a_winners_file_too_large_to_read_is_not_written),
          TEST(a_sweep_reads_and_writes_in_proportion_to_its_shapes),
          TEST(dead_trials_move_to_the_archive_and_live_ones_stay),
          TEST(a_journal_is_not_rewritten_under_another_run_or_without_its_archive))
