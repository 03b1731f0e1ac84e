/* Ranges of sizes, on the fake GPU worker: each variant's span and fate are arithmetic on the size. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "support/toy.h"

/* A variant is { tile, nanoseconds a tile }, perhaps with `act`, a function of the size, and `multiple`. */
static void write_tiled(const char *variants, const char *changes) {
    toy_write(
        variants,
        test_format("toy.constraints = { divides = function(v, n) return n %% (variants[v].multiple or 1) == 0 end }\n"
                    "function toy.plan(p, s, t)\n"
                    "  local it = variants[p.v]\n"
                    "  return run({ 4000 + ceil_div(s.n, it[1]) * it[2], it.act and it.act(s.n), code = it.code }, t)\n"
                    "end\n%s",
                    changes));
}

static const char THREE_TILES[] = "{ 1, 900 }, { 16, 6000 }, { 128, 24000 }";
#define RANGE(...) TOY("--no-sanitize", "--shape", __VA_ARGS__)

/* The line of the range, which follows that of its largest size. */
static cJSON *range_of(Run run) {
    assert_status(run, 0);
    return test_json_at(test_json_lines(run.out), "1");
}

static const cJSON *pieces_of(const cJSON *result) {
    return test_json_at(result, "range.pieces");
}

/* The first piece that spans the size. */
static int variant_at(const cJSON *result, int size) {
    for (const cJSON *piece = pieces_of(result)->child; piece; piece = piece->next)
        if (json_number(piece, "from", 0) <= size && size <= json_number(piece, "to", 0))
            return test_json_at(piece, "config.v")->valueint;
    return 0;
}

static void build_sweep(void) {
    test_setenv("CPATH", CUDA_INCLUDE_FOLDERS);
    assert_status(TUNE("export", "--space=toy.lua", "--format=c", "-o", "toy.h"), 0);
    assert_status(
        RUN("cc", "-I.", test_data("data/export/sweep.c"), test_data("data/export/mock_cuda.c"), "-o", "sweep"), 0);
}

/* The span that the header's launch would pretend at each size from 1, or 0 where it refuses. */
static double *sweep(int last) {
    size_t count = 0;
    char **lines = text_split(test_arena(), RUN("./sweep", "1", test_format("%d", last)).out, '\n', &count);
    double *spans_ns = arena_new(test_arena(), count + 1, sizeof *spans_ns);
    assert_int_equal(count, last + 1);
    for (int i = 0; i < last; i++)
        spans_ns[i + 1] = strstr(lines[i], " a00 ") ? (double)strtol(strstr(lines[i], " a00 ") + 5, NULL, 16) : 0;
    return spans_ns;
}

static double tiled_ns(int size, int tile, int each_ns) {
    return 4000 + ceil((double)size / tile) * each_ns;
}

DEFINE_TEST(a_header_gives_every_size_a_variant_that_is_near_its_best) {
    write_tiled("{ 1, 900 }, { 16, 6000 }, { 128, 24000 }, { 128, 12000, multiple = 4 }", "");
    test_setenv("TUNEFORK_COMPILE_WORKER", test_program("../tune-compile-worker"));
    assert_json(range_of(RANGE("n=2..1000")), "shape", "n=2..1000");
    build_sweep();
    const double *spans_ns = sweep(1001);
    assert_true(spans_ns[1] == 0 && spans_ns[1001] == 0);
    int near_count = 0;
    for (int n = 2; n <= 1000; n++) {
        double best_ns =
            fmin(fmin(tiled_ns(n, 1, 900), tiled_ns(n, 16, 6000)), tiled_ns(n, 128, n % 4 ? 24000 : 12000));
        assert_in_range(spans_ns[n], best_ns, 1.3 * best_ns);
        near_count += spans_ns[n] <= 1.02 * best_ns;
    }
    assert_true(near_count > 970);
    assert_contains(TUNE("export", "--space=toy.lua", "--format=torch", "-o", "-").out, "..1000, fp32: main");
    assert_contains(TUNE("export", "--space=toy.lua", "--format=defines", "-o", "-").err, "leaving out the range");
    assert_lacks(TUNE("export", "--space=toy.lua", "--shape=n=1000", "--format=c", "-o", "-").out, "..1000");
    assert_fails(TUNE("export", "--space=toy.lua", "--shape=n=3..1000", "--format=c", "-o", "-"), 2,
                 "--shape n=3..1000");
}

static bool has_size(const cJSON *sizes, double wanted) {
    for (const cJSON *size = sizes->child; size; size = size->next)
        if (size->valuedouble == wanted)
            return true;
    return false;
}

DEFINE_TEST(each_piece_is_validated_at_its_ends_and_at_odd_sizes_inside) {
    write_tiled("{ 1, 10 }, { 1000000, 1000000 }", "");
    const cJSON *result = range_of(RANGE("n=1..1000000"));
    assert_int_equal(json_count(pieces_of(result)), 2);
    assert_int_equal(variant_at(result, 90000), 1);
    assert_int_equal(variant_at(result, 110000), 2);
    for (const cJSON *piece = pieces_of(result)->child; piece; piece = piece->next) {
        const cJSON *validated = json_get(piece, "validated_at");
        double from = json_number(piece, "from", 0), to = json_number(piece, "to", 0);
        int odd_count = 0;
        for (const cJSON *size = validated->child; size; size = size->next)
            odd_count += size->valueint % 2 && size->valueint > from && size->valueint < to;
        assert_true(has_size(validated, from) && has_size(validated, to) && odd_count >= 2);
        assert_json(piece, "vetted", "true");
    }
}

DEFINE_TEST(a_variant_that_is_wrong_at_some_size_serves_none) {
    const char *const faults[] = {"n % 2 * math.min(n // 100, 1)", "n % 2 * WRONG_IN_VETTING",
                                  "n % 2 * WRONG_IF_DELAYED", "n % 2 * BAD_ACCESS", "n % 2 * REFUSED"};
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        write_tiled(test_format("{ 1, 900 }, { 1, 100, act = function(n) return %s end }", faults[i]), "");
        Run run = TOY("--shape", "n=96..1024", "--out", test_format("out%zu", i));
        assert_int_equal(json_count(pieces_of(range_of(run))), 1);
        assert_int_equal(variant_at(range_of(run), 1024), 1);
    }
}

DEFINE_TEST(a_failure_that_another_run_found_in_the_range_counts) {
    write_tiled("{ 1, 900 }, { 1, 100, act = function(n) return 1 - math.min(1, math.max(n - 777, 777 - n)) end }", "");
    assert_int_equal(variant_at(range_of(RANGE("n=1..4096")), 4096), 2);
    assert_status(RANGE("n=777"), 0);
    assert_int_equal(variant_at(range_of(RANGE("n=1..4096")), 4096), 1);
}

DEFINE_TEST(a_range_that_nothing_serves_throughout_is_not_stored) {
    write_tiled("{ 1, 900, act = function(n) return n % 2 end }", "");
    assert_fails(RANGE("n=2..64"), 1, "say which in a constraint");
    assert_lacks(test_read(TOY_WINNERS), "\"range\"");
    write_tiled("{ 1, 900, act = function(n) return n % 2 end, multiple = 2 }", "");
    const cJSON *result = range_of(RANGE("n=1..64"));
    assert_json(result, "range.pieces.0.validated_at.0", "2");
    assert_json(result, "warnings", "[]");
}

DEFINE_TEST(a_macro_of_the_size_divides_the_range_and_the_size_itself_is_refused) {
    const char *plan = "function toy.plan(p, s, t) return run({ 5000, code = %s }, t) end";
    toy_write("{}", test_format(plan, "ceil_div(s.n, 100)"));
    const cJSON *result = range_of(RANGE("n=1..300"));
    DigestMap binaries = {0};
    for (const cJSON *piece = pieces_of(result)->child; piece; piece = piece->next)
        digest_map_put(&binaries, json_digest_field(piece, "binary_key"), 0);
    assert_int_equal(binaries.count, 3);
    assert_json(result, "warnings", "[]");
    digest_map_free(&binaries);
    toy_write("{}", test_format(plan, "s.n"));
    assert_fails(RANGE("n=1..300"), 2, "macro CODE depends on the shape");
    assert_fails(TUNE("check", "--space=toy.lua", "--shape=n=1..300"), 2, "macro CODE depends on the shape");
}

DEFINE_TEST(bad_ranges_are_refused_by_name) {
    write_tiled(THREE_TILES, "toy.shapes = { a = { k = 1, m = 2, n = 3 }, b = { k = 1, m = 4, n = 3 } }");
    const char *const bad[] = {"n=0..8", "n=8..1", "n=..8", "n=1..", "n=1...8", "n=1..2..3", "n=1.5..8"};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_fails(RANGE(bad[i]), 2, "is not a range");
    assert_fails(RANGE("m=1..8,n=1..8"), 2, "only one dimension");
    assert_fails(RANGE("n=1..8"), 2, "lacks the dimension 'm'");
    assert_json(range_of(RANGE("m=1..2")), "shape", "k=1,m=1..2,n=3");
    assert_json(toy_result(RANGE("a,n=3..3")), "shape", "a");
}

DEFINE_TEST(a_rerun_keeps_the_range_until_something_changes) {
    write_tiled(THREE_TILES, "");
    const char *pieces = test_json_text(pieces_of(range_of(RANGE("n=1..300"))));
    size_t requests = toy_logged("\n") - toy_logged("start");
    const cJSON *again = range_of(RANGE("n=1..300"));
    assert_json(again, "reused", "true");
    assert_int_equal(toy_logged("\n") - toy_logged("start"), requests);
    assert_string_equal(test_json_text(pieces_of(range_of(RANGE("n=1..300", "--retime", "--time=0.001s")))), pieces);

    /* The plans at the sizes that were timed stay as they were. */
    write_tiled("{ 1, 900 }, { 16, 6000 }, { 128, 24000, act = function(n) return n // 301 end }", "");
    assert_fails(TUNE("export", "--space=toy.lua", "--format=c", "-o", "-"), 2,
                 "at other sizes; run: tune --space toy.lua --gpu 0 --shape n=1..300");
    assert_lacks(TUNE("export", "--space=toy.lua", "--format=c", "--skip-stale", "-o", "-").out, "n=1..");
    assert_json(range_of(RANGE("n=1..300")), "reused", "false");
    assert_status(TUNE("export", "--space=toy.lua", "--format=c", "-o", "-"), 0);
}

DEFINE_TEST(the_other_commands_see_each_piece) {
    write_tiled(THREE_TILES, "");
    size_t piece_count = json_count(pieces_of(range_of(RANGE("n=1..300", "--out=old"))));
    const char *report = TUNE("report", "old").out;
    assert_contains(report, "sizes validated");
    assert_lacks(report, "toy n=1 ");
    assert_status(TUNE("merge", "old", "--out=new"), 0);
    assert_int_equal(
        json_count(test_json_lines(TUNE("bench", "--space=toy.lua", "--shape=n=1..300", "--from=new", "--json").out)),
        piece_count);

    /* Only the variant of the smallest sizes becomes slower. */
    write_tiled("{ 1, 990 }, { 16, 6000 }, { 128, 24000 }", "");
    assert_status(RANGE("n=1..300", "--out=new", "--retime"), 0);
    Run compared = TUNE("compare", "old", "new");
    assert_status(compared, 1);
    assert_contains(compared.out, "(n=1..300)");
    assert_contains(compared.out, "REGRESSION");
}

DEFINE_TEST(a_night_of_shards_finds_the_pieces_after_the_merge) {
    write_tiled(THREE_TILES, "");
    assert_status(RANGE("n=1..300", "--shard=0/2", "--out=a"), 0);
    assert_status(RANGE("n=1..300", "--shard=1/2", "--out=b"), 0);
    assert_status(TUNE("merge", "a", "b", "--out=reports"), 0);
    const cJSON *result = range_of(RANGE("n=1..300", "--budget=1"));
    assert_true(variant_at(result, 2) == 1 && variant_at(result, 16) == 2 && variant_at(result, 256) == 3);
    test_write("night.lua", "return { out = 'reports', tasks = { { space = 'toy.lua', shapes = { 'n=1..300' },\n"
                            "exports = { { format = 'c', path = 'toy.h' } } } } }");
    for (int night = 0; night < 2; night++)
        assert_status(TUNE("nightly", "night.lua"), 0);
    assert_contains(test_read("toy.h"), "..300, fp32: main");
}

RUN_TESTS(TEST(a_header_gives_every_size_a_variant_that_is_near_its_best),
          TEST(each_piece_is_validated_at_its_ends_and_at_odd_sizes_inside),
          TEST(a_variant_that_is_wrong_at_some_size_serves_none),
          TEST(a_failure_that_another_run_found_in_the_range_counts),
          TEST(a_range_that_nothing_serves_throughout_is_not_stored),
          TEST(a_macro_of_the_size_divides_the_range_and_the_size_itself_is_refused),
          TEST(bad_ranges_are_refused_by_name), TEST(a_rerun_keeps_the_range_until_something_changes),
          TEST(the_other_commands_see_each_piece), TEST(a_night_of_shards_finds_the_pieces_after_the_merge))
