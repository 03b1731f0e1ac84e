/* Results going out as T4 and CSV, and other tuners' results coming in as a warm start. */
#include "support/run.h"

/* The fake worker takes a launch's first scalar as the span, and its second as whether to be wrong. */
static void write_task(const char *body, const char *reference) {
    use_cached_cubins_and_fake_gpu();
    test_write("k.cu", test_format("__global__ void k(float *y, int span, int act) { %s }", body));
    test_write("k.lua",
               test_format("local function run(t, span, act) return launch { source = 'k.cu', grid = 1,\n"
                           "  block = 1, args = { t.y, span, act } } end\n"
                           "local sizes = {} for i = 1, 60 do sizes[i] = i end\n"
                           "return task { name = 'k', shapes = { a = { n = 1 }, b = { n = 2 } },\n"
                           "  tensors = function() return { y = output('f32', 1) } end, reference = %s,\n"
                           "  params = { size = sizes, mode = { '=1+1,\"x\"' } },\n"
                           "  plan = function(p, s, t) return run(t, 10000 * s.n + 100 * math.abs(p.size - 41),\n"
                           "    p.size == 2 and 1 or 0) end }",
                           reference));
}

static const char *exported(const char *format) {
    Run run = TUNE("export", "--space", "k.lua", "--format", format, "-o", test_format("out.%s", format));
    assert_status(run, 0);
    return test_read(test_format("out.%s", format));
}

DEFINE_TEST(t4_lists_every_trial_and_replays) {
    write_task("", "variant {}");
    assert_status(TUNE("export", "--space", "k.lua", "--format", "t4", "-o", "-"), 2);
    assert_status(TUNE("--space", "k.lua", "--set", "size=1,2,41"), 0);
    const cJSON *results = test_json_at(test_json(exported("t4")), "results");
    assert_int_equal(json_count(results), 6);
    assert_string_equal(json_string(test_json_at(results, "0.configuration"), "tunefork_shape", ""), "a");
    assert_null(json_get(test_json_at(results, "0.configuration"), "tunefork_family"));
    assert_contains(test_json_text(results), "\"invalidity\":\"correctness\",\"correctness\":0");
    assert_contains(test_json_text(results), "\"runtimes\":[0.014]},\"invalidity\":\"correct\",\"correctness\":1");
    Run run = TUNE("replay", "out.t4", "--shape", "b", "--json");
    assert_status(run, 0);
    assert_int_equal(json_count(test_json_at(test_json(run.out), "trials")), 3);
    assert_contains(run.out, "\"time_ms\":0.02}");
}

DEFINE_TEST(csv_keeps_text_as_text_and_drops_an_older_kernel) {
    write_task("", "variant {}");
    assert_status(TUNE("--space", "k.lua", "--shape", "a", "--set", "size=1,2,41"), 0);
    const char *csv = exported("csv");
    assert_contains(csv, "gpu,shape,precision,family,mode,size,outcome,validation,span_us,");
    assert_contains(csv, ",a,fp32,main,\"'=1+1,\"\"x\"\"\",41,timed,validated,10,");
    assert_contains(csv, ",2,wrong,,,,");
    write_task("*y = 1;", "variant {}");
    assert_status(TUNE("--space", "k.lua", "--shape", "a", "--set", "size=1,3"), 0);
    assert_contains(exported("csv"), ",3,timed,");
    assert_lacks(exported("csv"), ",41,timed,");
}

DEFINE_TEST(unvalidated_results_say_so) {
    write_task("", "nil");
    assert_status(TUNE("--space", "k.lua", "--shape", "a", "--set", "size=1", "--no-reference"), 0);
    assert_contains(exported("csv"), ",timed,unvalidated,");
    const cJSON *result = test_json_at(test_json(exported("t4")), "results.0");
    assert_int_equal(json_number(result, "correctness", -1), 0);
    assert_contains(test_json_text(result), "unvalidated");
    assert_contains(TUNE("replay", "out.t4").err, "unvalidated");
}

DEFINE_TEST(a_cache_from_another_tuner_guides_the_search) {
    write_task("", "variant {}");
    const char *cache = "{\"tune_params_keys\": [\"size\"], \"cache\": {";
    for (int size = 1; size <= 60; size++)
        cache =
            test_format("%s\"%d\": {\"size\": %d, \"time\": %d},\n", cache, size, size, 9 + (size - 41) * (size - 41));
    test_write("cache.json", cache);
    assert_status(TUNE("--space", "k.lua", "--shape", "a", "--budget", "3", "--jobs", "1"), 0);
    assert_lacks(exported("csv"), ",41,timed,");
    assert_status(TUNE("--space", "k.lua", "--shape", "a", "--budget", "3", "--jobs", "1", "--out", "warm",
                       "--warm-start", "cache.json"),
                  0);
    assert_contains(TUNE("export", "--space", "k.lua", "--format", "csv", "--from", "warm", "-o", "-").out,
                    ",41,timed,");
    Run run = TUNE("--space", "k.lua", "--warm-start", test_write("other.csv", "tile,time_ms\n1,1\n"));
    assert_status(run, 2);
    assert_contains(run.err, "shares no family and parameter");
}

RUN_TESTS(TEST(t4_lists_every_trial_and_replays), TEST(csv_keeps_text_as_text_and_drops_an_older_kernel),
          TEST(unvalidated_results_say_so), TEST(a_cache_from_another_tuner_guides_the_search))
