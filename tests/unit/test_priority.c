/* When the search of a region ends before its budget does. */
#include <math.h>

#include "schedule/network/priority.h"
#include "support/test.h"

typedef struct {
    EarlyStop early_stop;
    double span_us, floor_us;
    size_t since_gain, pending;
    double other_us;               /* of a second region, whose search is exhausted */
    double start_us, suggested_us; /* what a start of the template takes here, or else the leader of a search nearby */
    bool has_neighbours;
} Situation;

static double trials_left(Situation situation) {
    Config tried = {.family = 1}, untried = {.family = 2};
    Space task = {0}, template = {.is_template = true};
    Instance instances[] = {{.space = &task},
                            {.space = &template, .starts = &tried, .start_count = situation.start_us > 0}};
    Testbed testbeds[] = {{.instance = &instances[0]}, {.instance = &instances[1], .task = &instances[0]}};
    TrialEntry entry = {{1, 1},
                        .cost = (float)(1e3 * (situation.start_us + situation.suggested_us)),
                        .outcome = OUTCOME_TIMED,
                        .counts = true};
    SCOPED(digest_map_free) DigestMap places = {0};
    digest_map_put(&places, config_digest(&tried), 0);
    digest_map_put(&places, entry.binary_key, 0);
    TrialIndex trials = {.entries = &entry, .by_config = places, .by_binary = places};
    Variant variants[] = {{.cost = 1e3 * situation.span_us}, {.cost = 1e3 * situation.other_us}};
    Part whole = {&testbeds[0], &trials, .exhausted = true};
    Part region = {&testbeds[1],
                   &trials,
                   .variants = &variants[0],
                   .variant_count = 1,
                   .since_gain = situation.since_gain,
                   .pending = situation.pending,
                   .traffic_ns = 1e3 * situation.floor_us,
                   .earlier = situation.suggested_us > 0 ? &tried : &untried,
                   .earlier_count = situation.suggested_us > 0 || situation.has_neighbours,
                   .pilot = &region};
    Part other = {&testbeds[1],       &trials,           .variants = &variants[1],
                  .variant_count = 1, .exhausted = true, .pilot = &other};
    Part *parts[] = {&whole, &region, &other};
    Sketch sketch = {.parts = parts + 1, .call_counts = (size_t[]){1, 1}, .part_count = 2};
    Sketches sketches = {.parts = {.list = parts, .count = COUNT_OF(parts)}, .list = (Sketch *[]){&sketch}, .count = 1};
    Claim claim = {0};
    Part *next = priority_next(&sketches, &(Priority){situation.early_stop, .shard = WHOLE_SPACE}, &claim);
    return next == &region ? claim.most_trials : 0;
}

DEFINE_TEST(a_region_stops_at_its_floor_unless_it_fits_in_the_cache_or_has_a_budget) {
    assert_true(trials_left((Situation){STOP_AT_FLOOR, .span_us = 1100, .floor_us = 1000}) == 0);
    assert_true(isinf(trials_left((Situation){STOP_AT_FLOOR, .span_us = 1200, .floor_us = 1000, .since_gain = 500})));
    assert_true(isinf(trials_left((Situation){STOP_AT_FLOOR, .span_us = 11, .floor_us = 10})));
    assert_true(isinf(trials_left((Situation){STOP_NEVER, .span_us = 1100, .floor_us = 1000})));
}

DEFINE_TEST(a_plateau_is_shorter_near_the_floor_and_for_a_small_share) {
    const EarlyStop stop = STOP_AT_FLOOR_OR_PLATEAU;
    assert_int_equal(trials_left((Situation){stop, .span_us = 2000, .floor_us = 1000, .since_gain = 10}), 10);
    assert_int_equal(trials_left((Situation){stop, .span_us = 2000, .since_gain = 10, .pending = 10}), 0);
    assert_int_equal(trials_left((Situation){stop, .span_us = 1200, .other_us = 18000}), 8);
    assert_int_equal(trials_left((Situation){stop, .span_us = 1200, .floor_us = 1000, .other_us = 18000}), 4);
    assert_int_equal(trials_left((Situation){stop, .span_us = 2, .other_us = 18000}), 3);
}

DEFINE_TEST(with_known_neighbours_a_plateau_is_shorter_while_a_start_or_a_suggestion_is_confirmed) {
    const EarlyStop stop = STOP_AT_FLOOR_OR_PLATEAU;
    assert_int_equal(trials_left((Situation){stop, .span_us = 100, .start_us = 101, .has_neighbours = true}), 10);
    assert_int_equal(trials_left((Situation){stop, .span_us = 100, .start_us = 101}), 20);
    assert_int_equal(trials_left((Situation){stop, .span_us = 100, .suggested_us = 101}), 10);
    assert_int_equal(trials_left((Situation){stop, .span_us = 100, .start_us = 105, .has_neighbours = true}), 20);
    assert_int_equal(trials_left((Situation){stop, .span_us = 100, .suggested_us = 105}), 20);
}

RUN_TESTS(TEST(a_region_stops_at_its_floor_unless_it_fits_in_the_cache_or_has_a_budget),
          TEST(a_plateau_is_shorter_near_the_floor_and_for_a_small_share),
          TEST(with_known_neighbours_a_plateau_is_shorter_while_a_start_or_a_suggestion_is_confirmed))
