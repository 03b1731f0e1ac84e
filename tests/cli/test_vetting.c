/* What a variant must pass before it is stored: the supervisor's side. */
#include <sys/stat.h>

#include "support/toy.h"

static void assert_wrong(int v, const char *part) {
    assert_json(toy_trial(v), "outcome", "wrong");
    assert_contains(json_string(toy_trial(v), "detail", ""), part);
}

DEFINE_TEST(the_guilty_give_way_by_default_however_far_behind_the_next_is) {
    toy_write("{ 5000, BAD_ACCESS }, { 5010, RACE }, { 6000, WRONG_IN_VETTING }, { 7000, WRONG_IF_DELAYED }, { 9000 }",
              "");
    cJSON *result = toy_result(TOY());
    assert_int_equal(toy_winner(result), 5);
    assert_json(result, "winner.vetted", "true");
    assert_json(result, "validation.sanitized", "true");
    assert_wrong(1, "memcheck: Invalid __global__ read");
    assert_wrong(2, "racecheck: Error: Race reported");
    assert_wrong(3, "pretending");
    assert_wrong(4, "has a race, which shows when blocks and warps are delayed");
    assert_json(toy_result(TOY()), "reused", "true");
}

DEFINE_TEST(a_result_without_the_sanitizer_says_so_and_is_checked_later) {
    toy_write("{ 5000, BAD_ACCESS }, { 5200 }", "");
    assert_int_equal(toy_winner(toy_result(TOY("--no-sanitize"))), 1);
    assert_json(toy_stored(), "validation.sanitized", "false");
    assert_json(toy_stored(), "validation.unsanitized", "declined");
    assert_int_equal(toy_winner(toy_result(TOY())), 2);
    assert_fails(TOY("--sanitize", "--no-sanitize"), 2, "exclude each other");

    test_setenv("TUNEFORK_SANITIZER", "missing");
    Run run = TOY("--out=other");
    assert_contains(run.err, "the finalists were not sanitized");
    assert_contains(test_json_text(test_json_at(toy_result(run), "validation.warnings")), "not sanitized");
    assert_json(toy_result(TOY("--out=other")), "reused", "true");
    assert_fails(TOY("--out=other", "--sanitize"), 3, "compute-sanitizer is not at");
}

DEFINE_TEST(a_winner_once_found_wrong_does_not_return_on_a_luckier_day) {
    toy_write("{ 4000, RACE }, { 5000, WRONG }, { 6000 }", "");
    toy_result(TOY("--set=v=1", "--no-sanitize"));
    assert_status(TOY("--set=v=2"), 1);
    assert_int_not_equal(TUNE("export", "--space=toy.lua", "--format=defines", "-o", "toy.h").status, 0);
    assert_int_equal(toy_winner(toy_result(TOY("--set=v=3"))), 3);
    assert_status(TUNE("export", "--space=toy.lua", "--format=defines", "-o", "toy.h"), 0);
    assert_int_equal(toy_winner(toy_result(TOY("--no-sanitize"))), 3);
}

DEFINE_TEST(a_sanitizer_that_cannot_work_blames_nobody) {
    static const char *const failures[] = {"echo '========= Error: Device not supported'; exit 1",
                                           "\"$@\"; echo '========= Error: Device not supported'; exit 99"};
    toy_write("{ 5000 }, { 5100 }", "");
    for (size_t i = 0; i < COUNT_OF(failures); i++) {
        const char *broken = test_write("broken", test_format("#!/bin/sh\nshift $(($# - 3))\n%s\n", failures[i]));
        chmod(broken, 0755);
        test_setenv("TUNEFORK_SANITIZER", test_path("broken"));
        assert_fails(TOY("--sanitize"), 3, "Device not supported");
        assert_int_equal(json_count(toy_trials()), 2);
        cJSON *result = toy_result(TOY("--retime"));
        assert_int_equal(toy_winner(result), 1);
        assert_json(result, "validation.unsanitized", "failed");
        assert_contains(test_json_text(test_json_at(result, "validation.warnings")), "Device not supported");
    }
}

DEFINE_TEST(an_error_counts_though_the_sanitizer_never_finishes) {
    toy_write("{ 5000, BAD_ACCESS }, { 9000 }", "");
    test_setenv("FAKE_TROUBLE", "death,report");
    cJSON *result = toy_result(TOY());
    assert_int_equal(toy_winner(result), 2);
    assert_json(result, "validation.sanitized", "true");
    assert_wrong(1, "Invalid __global__ read");
}

DEFINE_TEST(the_sanitizer_runs_where_the_gpu_allows_one_process) {
    toy_write("{ 5000, RACE }, { 6000, BAD_ACCESS }, { 7000 }", "");
    test_setenv("FAKE_EXCLUSIVE", test_path("owner"));
    cJSON *result = toy_result(TOY());
    assert_int_equal(toy_winner(result), 3);
    assert_json(result, "validation.sanitized", "true");
}

DEFINE_TEST(a_mere_hazard_counts_only_if_the_default_has_none) {
    toy_write("{ 9000 }, { 5000, HAZARD }", "");
    assert_int_equal(toy_winner(toy_result(TOY())), 1);
    toy_write("{ 9000, HAZARD }, { 5000, HAZARD }", "");
    Run run = TOY("--out=other");
    assert_int_equal(toy_winner(toy_result(run)), 2);
    assert_contains(run.err, "the default variant has hazards too");
}

DEFINE_TEST(a_default_that_hangs_on_a_set_only_excuses_the_others_from_it) {
    toy_write("{ 9000, HANG_AS_WITNESS }, { 5000 }", "");
    cJSON *result = toy_result(TOY("--kernel-timeout=1s"));
    assert_int_equal(toy_winner(result), 2);
    assert_json(result, "outcomes", "{\"timed\":2}");
    assert_json(result, "profile.workers_replaced", "1");
}

DEFINE_TEST(a_general_variant_that_fails_at_odd_sizes_is_refuted) {
    const char *changes =
        "toy.general = { config = { v = 2 } }\n"
        "toy.plan = function(p, s, t) local it = variants[p.v]\n"
        "  return run({ it[1], s.n %% 4 ~= 0 and %s and WRONG_IN_VETTING or 0, code = it.code }, t) end";
    toy_write("{ 9000 }, { 5000 }", test_format(changes, "p.v == 2"));
    cJSON *result = toy_result(TOY());
    assert_int_equal(toy_winner(result), 1);
    assert_contains(test_json_at(result, "general.detail")->valuestring, "at --shape n=");
    /* It keeps all that the default gets right, so it may win at its own shape. */
    toy_write("{ 9000 }, { 5000 }", test_format(changes, "true"));
    result = toy_result(TOY("--out=other"));
    assert_int_equal(toy_winner(result), 2);
    assert_json(result, "general.outcome", "wrong");
}

DEFINE_TEST(a_variant_that_both_tools_convict_leaves_the_rest_sanitized) {
    toy_write("{ 5000, BAD_SHARED_ACCESS }, { 5001 }", "");
    test_setenv("FAKE_NOISE", "0.02");
    cJSON *result = toy_result(TOY("--sanitize"));
    assert_int_equal(toy_winner(result), 2);
    assert_wrong(1, "memcheck: Invalid __shared__");
}

DEFINE_TEST(a_variant_that_does_not_compile_smaller_is_checked_for_races_as_it_is) {
    toy_write("{ 90000 }, { 50000, RACE }",
              "toy.shapes.small.n = 1 << 22\n"
              "toy.plan = function(p, s, t) local it = variants[p.v]\n"
              "  return run({ it[1], it[2], code = it.code, fate = s.n < 1 << 22 and 'error' or nil }, t) end");
    assert_int_equal(toy_winner(toy_result(TOY())), 1);
    assert_wrong(2, "racecheck");
}

DEFINE_TEST(an_odd_size_at_which_the_reference_does_not_compile_is_left_out) {
    toy_write("{ 9000 }, { 5000 }", "toy.general = { config = { v = 2 } }\n"
                                    "toy.reference = function(t)\n"
                                    "  return run({ 1000, fate = t.y.count == 1 and 'error' or nil }, t) end");
    assert_json(toy_result(TOY()), "general.vetted", "true");
}

RUN_TESTS(TEST(a_variant_that_both_tools_convict_leaves_the_rest_sanitized),
          TEST(a_variant_that_does_not_compile_smaller_is_checked_for_races_as_it_is),
          TEST(an_odd_size_at_which_the_reference_does_not_compile_is_left_out),
          TEST(the_guilty_give_way_by_default_however_far_behind_the_next_is),
          TEST(a_result_without_the_sanitizer_says_so_and_is_checked_later),
          TEST(a_winner_once_found_wrong_does_not_return_on_a_luckier_day),
          TEST(a_sanitizer_that_cannot_work_blames_nobody), TEST(the_sanitizer_runs_where_the_gpu_allows_one_process),
          TEST(an_error_counts_though_the_sanitizer_never_finishes),
          TEST(a_mere_hazard_counts_only_if_the_default_has_none),
          TEST(a_default_that_hangs_on_a_set_only_excuses_the_others_from_it),
          TEST(a_general_variant_that_fails_at_odd_sizes_is_refuted))
