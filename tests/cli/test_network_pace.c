/* What a task of stages compiles ahead, and what work it leaves out, against the fake workers. */
#include <string.h>
#include <unistd.h>

#include "support/net.h"

#define DENSE "dense(size=100)"
#define PROVISIONAL "\"provisional\":true"
/* Every variant is better than the one before it, so each round of an exhaustive search finds a better network. */
#define IMPROVING "net.variants.dense = {} for v = 1, 60 do net.variants.dense[v] = { 1000 - 10 * v } end\n"

static size_t occurrences(const char *text, const char *part) {
    size_t count = 0;
    for (const char *at = strstr(text, part); at; at = strstr(at + 1, part))
        count++;
    return count;
}

static size_t checkpoints(void) {
    return occurrences(test_read(TOY_JOURNAL), PROVISIONAL);
}

DEFINE_TEST(other_families_compile_while_the_first_network_is_measured) {
    net_write("net.variants = { dense = { { 100, net.WAIT } }, pool = { { 50 } } }\n"
              "net.single = { { 19000, fate = 'its_own' } }");
    test_write("fake_gpu_waits", "");
    Process *process = START_TOY(NULL);
    /* The tuner's own kernels, the reference, the stages' one unit, and the other family's. */
    process_await(process, TOY_LOG, "compile ", 4);
    assert_int_equal(json_count(net_trials("main")), 0);
    unlink("fake_gpu_waits");
    assert_json(toy_result(process_finish(process)), "winner.family", "single");
    /* Each family's best has also been compiled with delays. */
    assert_int_equal(toy_logged("compile "), 6);
}

DEFINE_TEST(a_slow_compile_ahead_does_not_hold_up_the_first_network) {
    net_write("net.variants.dense[1] = { 100, net.WRONG } net.single = { { 9000, fate = 'slow' } }");
    test_write("fake_compiler_is_slow", "");
    Process *process = START_TOY(NULL);
    process_await(process, TOY_JOURNAL, PROVISIONAL, 1);
    unlink("fake_compiler_is_slow");
    assert_json(toy_result(process_finish(process)), "winner.family", "single");
}

DEFINE_TEST(a_compile_ahead_that_the_budget_never_reaches_is_abandoned) {
    net_write("net.single = { { 9000, fate = 'slow' } }");
    test_write("fake_compiler_is_slow", "");
    assert_json(toy_result(TOY("--budget=3")), "winner.span_us", "20.5");
}

DEFINE_TEST(the_conditions_are_told_once) {
    net_write("");
    test_setenv("FAKE_CONDITIONS", "{\"other_processes\":2}");
    Run run = TOY(NULL);
    assert_status(run, 0);
    assert_true(checkpoints() > 0);
    assert_int_equal(occurrences(run.err, "had the GPU open"), 1);
}

DEFINE_TEST(rounds_too_small_for_the_cores_are_joined) {
    net_write(IMPROVING);
    assert_json(toy_result(TUNE("--space=toy.lua", "--json", "--jobs=16", "--budget=40", "--strategy=exhaustive")),
                "trials", "40");
    assert_int_equal(checkpoints(), 1);
}

DEFINE_TEST(variants_that_cannot_win_cause_no_assembly) {
    net_write("net.variants.pool = { { 50 } } for v = 2, 60 do net.variants.dense[v] = { 200 + v } end");
    assert_json(toy_result(TOY("--budget=60")), "winner.span_us", "20.5");
    /* Those of the first checkpoint and of the finals, for their tables of stages. */
    assert_int_equal(toy_logged("itemise "), 2);
    /* The first network, its checkpoint and the finals. */
    assert_int_equal(toy_logged("finals "), 3);
}

DEFINE_TEST(assemblies_that_would_outlast_their_rounds_wait_for_the_end) {
    net_write(IMPROVING);
    test_setenv("FAKE_FINALIST_MS", "200");
    cJSON *result = toy_result(TOY("--budget=100", "--strategy=exhaustive"));
    assert_int_equal(net_choice(json_get(result, "winner"), DENSE), 60);
    assert_int_equal(checkpoints(), 1);
}

DEFINE_TEST(a_family_far_behind_waits_but_loses_no_variant) {
    net_write("net.variants.dense, net.rivals.dense = {}, {}\n"
              "for v = 1, 100 do net.variants.dense[v], net.rivals.dense[v] = { 100 + v }, { 600 + v } end\n"
              "net.rivals.dense[100] = { 50 }");
    toy_result(TOY("--budget=100", "--strategy=exhaustive"));
    assert_in_range(occurrences(test_json_text(net_trials(DENSE)), "\"rival\""), 4, 20);
    cJSON *result = toy_result(TOY("--budget=300", "--strategy=exhaustive"));
    assert_int_equal(json_count(net_trials(DENSE)), 200);
    assert_json(result, "winner.span_us", "10.4");
}

DEFINE_TEST(the_best_is_tried_with_each_value_of_a_parameter_that_acts_in_place) {
    static const char family[] = "net.variants.dense = {} for v = 1, 60 do net.variants.dense[v] = { 100 + v } end\n"
                                 "local declare = stage\n"
                                 "function stage(fields)\n"
                                 "  local plan = fields.plan\n"
                                 "  if fields.name == 'dense' then\n"
                                 "    fields.params.wait, fields.in_place = { 3000, 2000, 0 }, { '%s' }\n"
                                 "    fields.plan = function(p, s, t)\n"
                                 "      net.variants.dense[p.v].in_place = p.wait\n"
                                 "      return plan(p, s, t) end\n"
                                 "  end\n"
                                 "  return declare(fields) end";
    net_write(test_format(family, "wait"));
    assert_json(toy_result(TOY("--budget=12", "--strategy=random")), "winner.span_us", "20.7");
    net_write(test_format(family, "wiat"));
    assert_fails(TOY(NULL), 2, "parameter in in_place: 'wiat'");
}

DEFINE_TEST(a_small_graph_prepares_its_baselines_first_and_starts_each_sanitizer_once) {
    net_write("");
    use_real_compiler_and_fake_gpu();
    test_setenv("FAKE_SPANS", "hash");
    test_write("toy.lua", "return task { name = 'toy', shapes = { s = { n = 4096 } },\n"
                          "  tensors = function(s) return { x = input('f32', s.n), y = output('f32', s.n) } end,\n"
                          "  reference = function(t) return { y = ref.relu(t.x) } end }");
    cJSON *result = toy_result(TOY("--set=map.block=256", "--set=map.width=4", "--set=map.unroll=1"));
    assert_null(json_get(result, "unsanitized"));
    const char *log = test_read(TOY_LOG);
    assert_true(strstr(log, "choose ") && strstr(log, "choose ") < strstr(log, "measure "));
    /* Vetting takes over the two tools, and starts no others. */
    assert_int_equal(toy_logged("start "), 3);
    assert_int_equal(toy_logged("launch "), 2);
    assert_int_equal(toy_logged("choose "), 1);
}

RUN_TESTS(TEST(the_best_is_tried_with_each_value_of_a_parameter_that_acts_in_place),
          TEST(other_families_compile_while_the_first_network_is_measured),
          TEST(a_slow_compile_ahead_does_not_hold_up_the_first_network),
          TEST(a_compile_ahead_that_the_budget_never_reaches_is_abandoned), TEST(the_conditions_are_told_once),
          TEST(rounds_too_small_for_the_cores_are_joined), TEST(variants_that_cannot_win_cause_no_assembly),
          TEST(assemblies_that_would_outlast_their_rounds_wait_for_the_end),
          TEST(a_family_far_behind_waits_but_loses_no_variant),
          TEST(a_small_graph_prepares_its_baselines_first_and_starts_each_sanitizer_once))
