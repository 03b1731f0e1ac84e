/* `auto` beside a script's own default family. On the fake GPU, a generated map takes a nanosecond an element. */
#include <string.h>

#include "support/toy.h"

#define JOURNALED(part) (strstr(test_read(TOY_JOURNAL), part) != NULL)
/* Leaves the region three variants. */
#define FEW "--set=map.vectors.block=128", "--set=map.width=1,2,4"

/* The script's own variants have these spans, and `auto` has 8 us. */
static void write_task(const char *variants) {
    toy_write(variants, "toy.shapes.small.n = 8000\n"
                        "toy.tensors = function(s) return { x = input('f32', s.n), y = output('f32', s.n) } end\n"
                        "toy.reference = function(t) return { y = ref.relu(t.x) } end\n"
                        "toy.params.block = { 32 }\n"
                        "toy.families = { generated = auto, own = { params = toy.params, plan = toy.plan } }\n"
                        "toy.default_family, toy.baseline, toy.params, toy.plan = 'own', false");
    test_setenv("FAKE_REAL_COMPILER", test_program("../tune-compile-worker"));
}

static Run export_as(const char *format, const char *family) {
    return TUNE("export", "--space=toy.lua", "--force", "-o", "exported", "--format", format, family);
}

DEFINE_TEST(far_behind_it_gets_one_plan_and_is_not_vetted) {
    write_task("{ 6000 }, { 5000 }");
    cJSON *result = toy_result(TOY(NULL));
    assert_json(result, "winner.family", "own");
    assert_json(result, "trials", "4");
    assert_json(result, "families.0.span_us", "8");
    assert_json(toy_result(TOY(NULL)), "reused", "true");
    assert_fails(export_as("c", "--family=auto"), 2, "--family auto");
    assert_status(export_as("csv", NULL), 0);
    assert_contains(test_read("exported"), "precision,family,block,");
    assert_null(strstr(test_read("exported"), "vectors"));
    toy_result(TOY("--family=auto", FEW));
    assert_status(export_as("c", "--family=auto"), 0);
}

DEFINE_TEST(close_behind_it_is_tuned) {
    write_task("{ 7000 }");
    assert_json(toy_result(TOY(FEW)), "trials", "5");
}

DEFINE_TEST(ahead_it_wins_and_a_range_goes_without_it) {
    write_task("{ 9000 }");
    cJSON *result = toy_result(TOY("--budget=16", FEW));
    assert_json(result, "winner.family", "generated");
    assert_json(result, "winner.vetted", "true");
    assert_status(export_as("c", NULL), 0);
    assert_contains(test_read("exported"), "\"small, fp32: generated\",\n    \"small, fp32: own\"");
    assert_status(TUNE("--space=toy.lua", "--shape=n=7999..8000"), 0);
    assert_null(strstr(test_read(TOY_JOURNAL), "count=7999"));
    assert_status(export_as("c", NULL), 0);
}

DEFINE_TEST(short_or_narrowed_searches_leave_it_out) {
    write_task("{ 9000 }");
    assert_json(toy_result(TOY("--budget=15")), "trials", "1");
    assert_json(toy_result(TOY("--time=1s")), "trials", "1");
    assert_json(toy_result(TOY("--family=own")), "trials", "1");
    /* Only a template lists this value. */
    assert_json(toy_result(TOY("--set=block=64")), "trials", "1");
    assert_true(JOURNALED("\"block\":64"));
    assert_false(JOURNALED("generated"));
}

DEFINE_TEST(one_shard_tries_it) {
    write_task("{ 5000 }, { 5100 }, { 5200 }, { 5300 }, { 5400 }, { 5500 }, { 5600 }, { 5700 }");
    double trials = json_number(toy_result(TOY("--shard=0/2", "--out=first")), "trials", 0);
    assert_int_equal(trials + json_number(toy_result(TOY("--shard=1/2", "--out=second")), "trials", 0), 10);
}

RUN_TESTS(TEST(far_behind_it_gets_one_plan_and_is_not_vetted), TEST(close_behind_it_is_tuned),
          TEST(ahead_it_wins_and_a_range_goes_without_it), TEST(short_or_narrowed_searches_leave_it_out),
          TEST(one_shard_tries_it))
