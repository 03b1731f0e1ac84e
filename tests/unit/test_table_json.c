/* Tables from T4 files, Kernel Tuner caches and KTT's results: whole, cut short and gzipped. */
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "import/table.h"
#include "support/test.h"

static const char cache[] =
    "{\"tune_params_keys\": [\"block\", \"kind\"], \"tune_params\": {\"cache\": [1]}, \"objective\": \"time\",\n"
    "\"cache\": {\n"
    "\"32\": {\"block\": 32, \"kind\": \"a}\\\"\", \"time\": \"2.5\", \"times\": [2, 3], \"GB/s\": NaN},\n"
    "\"64\": {\"block\": 64, \"kind\": [1, 2], \"time\": \"CompilationFailedConfig\"},\n"
    "\"80\": {\"block\": 80, \"kind\": \"b\", \"time\": \"InvalidConfig\"},\n"
    "\"96\": {\"block\": 96, \"kind\": \"b\", \"time\": 1e20},\n"
    "\"128\": {\"block\": 128, \"kind\": \"b\", \"time\": 0.125}}\n}";

static void free_table(void *table) {
    table_free(table);
}

/* The rows' times in order, or the error. */
static const char *times_in(const char *path) {
    Table *table = arena_new(test_arena(), 1, sizeof *table);
    Error error;
    test_defer(free_table, table);
    if (!table_read(path, (TableChoice){0}, table, &error))
        return test_format("%s", error.message);
    assert_int_equal(table->family_count, 1);
    const char *times = "";
    for (size_t i = 0; i < table->row_count; i++)
        times = test_format("%s%s%g", times, i ? " " : "", table->rows[i].time_ms);
    return times;
}

DEFINE_TEST(a_cache_keeps_failures_and_drops_what_was_ruled_out) {
    assert_string_equal(times_in(test_write("c.json", cache)), "2.5 inf inf 0.125");
}

DEFINE_TEST(a_cache_cut_anywhere_gives_its_whole_entries) {
    size_t first = (size_t)(strstr(cache, "\"128\"") - cache), last = (size_t)(strstr(cache, "}}\n}") - cache);
    for (size_t length = first - 2; length < strlen(cache); length++)
        assert_string_equal(times_in(test_write("c.json", arena_slice(test_arena(), cache, length))),
                            length > last ? "2.5 inf inf 0.125" : "2.5 inf inf");
}

DEFINE_TEST(gzip_is_known_by_content_and_may_be_cut_short) {
    gzFile file = gzopen("c.dat", "wb0"); /* stored, so that a cut falls at a known place */
    assert_true(gzputs(file, cache) > 0);
    assert_int_equal(gzclose(file), Z_OK);
    assert_string_equal(times_in("c.dat"), "2.5 inf inf 0.125");
    assert_int_equal(truncate("c.dat", (off_t)strlen(cache)), 0);
    assert_string_equal(times_in("c.dat"), "2.5 inf inf");
    assert_contains(times_in(test_write("bad.gz", "\x1F\x8Bnot gzip at all")), "damaged gzip");
    assert_contains(times_in("absent.gz"), "cannot read absent.gz: No such file");
    assert_contains(times_in("."), "Is a directory");
}

DEFINE_TEST(t4_times_are_converted_from_their_units) {
    const char *t4 = "{\"results\": ["
                     "{\"configuration\": {\"a\": 1, \"b\": 1}, \"invalidity\": \"correct\", \"measurements\": ["
                     "{\"name\": \"power\", \"value\": 9}, {\"name\": \"TotalDuration\", \"value\": 500,"
                     "\"unit\": \"Microseconds\"}]},"
                     "{\"configuration\": {\"b\": 1, \"a\": 2}, \"times\": {\"runtimes\": [1, 2]}},"
                     "{\"configuration\": {\"a\": 3, \"b\": 1}, \"invalidity\": \"constraints\"},"
                     "{\"configuration\": {\"a\": 4, \"b\": 1}, \"invalidity\": \"correctness\","
                     "\"times\": {\"runtimes\": [1]}}], \"metadata\": {\"timeunit\": \"%s\"}}";
    assert_string_equal(times_in(test_write("t.json", test_format(t4, "miliseconds"))), "0.5 1.5 inf");
    assert_string_equal(times_in(test_write("t.json", test_format(t4, "seconds"))), "0.5 1500 inf");
    assert_contains(times_in(test_write("t.json", test_format(t4, "ticks"))), "'ticks' is not a known unit");
}

DEFINE_TEST(a_cache_may_list_its_objectives) {
    const char *listed = "{\"tune_params_keys\": [\"n\"], \"objective\": [%s], \"cache\": {"
                         "\"1\": {\"n\": 1, \"time\": 2, \"flops\": 9}, \"2\": {\"n\": 2, %s}}}";
    const char *path = test_write("c.json", test_format(listed, "\"flops\"", "\"flops\": \"RuntimeFailedConfig\""));
    assert_string_equal(times_in(path), "2 inf");
    path = test_write("c.json", test_format(listed, "\"time\", \"flops\"", "\"__error__\": \"InvalidConfig\""));
    assert_string_equal(times_in(path), "2");
}

DEFINE_TEST(ktt_results_are_read_in_their_unit_with_their_failures) {
    const char *ktt =
        "{\"Metadata\": {\"TimeUnit\": \"%s\"}, \"Results\": ["
        "{\"KernelName\": \"k\", \"Status\": \"Ok\", \"TotalDuration\": 30, \"Configuration\": ["
        "{\"Name\": \"a\", \"Value\": 1}, {\"Name\": \"b\", \"Value\": true}]},"
        "{\"KernelName\": \"k\", \"Status\": \"ValidationFailed\", \"TotalDuration\": 1, \"Configuration\": ["
        "{\"Name\": \"b\", \"Value\": true}, {\"Name\": \"a\", \"Value\": 2}]},"
        "{\"KernelName\": \"%s\", \"Status\": \"Ok\", \"TotalDuration\": 20, \"Configuration\": ["
        "{\"Name\": \"a\", \"Value\": 3}, {\"Name\": \"b\"%s}]}]}";
    const char *value = ", \"Value\": \"text\"";
    assert_string_equal(times_in(test_write("k.json", test_format(ktt, "Microseconds", "k", value))), "0.03 inf 0.02");
    assert_string_equal(times_in(test_write("k.json", test_format(ktt, "Seconds", "k", value))), "30000 inf 20000");
    assert_contains(times_in(test_write("k.json", test_format(ktt, "Seconds", "other", value))), "kernel 'other'");
    assert_contains(times_in(test_write("k.json", test_format(ktt, "Seconds", "k", ""))), "entry 3");
    assert_contains(times_in(test_write("k.xml", "<?xml version=\"1.0\"?>\n<KttOutput/>")), "as JSON");
}

DEFINE_TEST(other_json_is_refused_by_cause) {
    assert_contains(times_in(test_write("a.json", "{\"ConfigurationSpace\": {}}")), "a T1 file holds no times");
    assert_contains(times_in(test_write("a.json", "{\"schema_version\": \"2.0.0\", \"results\": []}")), "2.0.0");
    assert_contains(times_in(test_write("a.json", "{\"results\": [\n\n{\"times\": {}}]}")),
                    "entry 1, which starts on line 3: it has no configuration");
}

RUN_TESTS(TEST(a_cache_keeps_failures_and_drops_what_was_ruled_out), TEST(a_cache_cut_anywhere_gives_its_whole_entries),
          TEST(gzip_is_known_by_content_and_may_be_cut_short), TEST(t4_times_are_converted_from_their_units),
          TEST(a_cache_may_list_its_objectives), TEST(ktt_results_are_read_in_their_unit_with_their_failures),
          TEST(other_json_is_refused_by_cause))
