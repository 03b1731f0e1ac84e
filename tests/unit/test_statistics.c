/* Summaries, stopping rules and ties, on made-up samples. */
#include <math.h>

#include "base/random.h"
#include "model/statistics.h"
#include "support/test.h"

/* Skewed as real spans are, with a median of `median_ns`. */
static double draw(Random *random, double median_ns, double noise) {
    return median_ns * (1 + noise * (-log(1 - random_unit(random)) - M_LN2));
}

static Timing sample_until_stopped(StoppingRule rule, double median_ns, double noise, uint64_t seed) {
    double *samples_ns = arena_new(test_arena(), rule.most_samples, sizeof(double));
    Random random = {seed};
    Timing timing = {0};
    size_t count = 0;
    for (size_t batch; (batch = stopping_next_batch(&rule, &timing)); timing = timing_summarise(samples_ns, count)) {
        assert_true(count + batch <= rule.most_samples);
        while (batch--)
            samples_ns[count++] = draw(&random, median_ns, noise);
    }
    return timing;
}

DEFINE_TEST(the_median_is_the_ordinary_one_and_ignores_outliers) {
    assert_true(timing_summarise((double[]){30, 1e9, 10, 20, 40}, 5).span_ns == 30);
    assert_true(timing_summarise((double[]){40, 10, 20, 30}, 4).span_ns == 25);
    assert_true(timing_summarise((double[]){40, 10, 20, 30}, 4).spread_ns == 10);
    Timing one = timing_summarise((double[]){7}, 1);
    assert_true(one.span_ns == 7 && one.low_ns == 7 && one.high_ns == 7 && one.spread_ns == 0);
    assert_int_equal(timing_summarise(NULL, 0).samples, 0);
}

DEFINE_TEST(a_coarse_timer_still_resolves_a_fraction_of_its_tick) {
    enum { TICK_NS = 32, COUNT = 400 };
    Random random = {1};
    for (int true_ns = 1000; true_ns < 1000 + TICK_NS; true_ns += 3) {
        double samples_ns[COUNT];
        for (size_t i = 0; i < COUNT; i++)
            samples_ns[i] = TICK_NS * floor((double)true_ns / TICK_NS + random_unit(&random));
        assert_float_equal(timing_summarise(samples_ns, COUNT).span_ns, true_ns, TICK_NS / 8.0);
    }
}

DEFINE_TEST(ticks_that_were_rescaled_and_rounded_are_still_told_apart) {
    enum { TICK_NS = 32, COUNT = 400 };
    Random random = {3};
    for (int true_ns = 1760; true_ns < 1760 + TICK_NS; true_ns += 3) {
        double samples_ns[COUNT];
        for (size_t i = 0; i < COUNT; i++) {
            double start_ns = TICK_NS * floor(1e6 * random_unit(&random)), rate = 1.00004;
            double span_ns = TICK_NS * floor((double)true_ns / TICK_NS + random_unit(&random));
            samples_ns[i] = floor(rate * (start_ns + span_ns)) - floor(rate * start_ns) - (i % 3 == 0);
        }
        Timing timing = timing_summarise(samples_ns, COUNT);
        assert_float_equal(timing.span_ns, true_ns, TICK_NS / 8.0);
    }
}

DEFINE_TEST(the_interval_holds_the_true_median_19_times_in_20) {
    static const size_t counts[] = {7, 21, 100, 400};
    Random random = {2};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        size_t held = 0;
        for (int round = 0; round < 2000; round++) {
            double samples_ns[400];
            for (size_t j = 0; j < counts[i]; j++)
                samples_ns[j] = draw(&random, 1000, 0.1);
            Timing timing = timing_summarise(samples_ns, counts[i]);
            held += timing.low_ns <= 1000 && 1000 <= timing.high_ns;
        }
        /* Seven samples give their whole range, which holds it 63 times in 64. */
        assert_in_range(held, 1860, counts[i] == 7 ? 1985 : 1940);
    }
}

DEFINE_TEST(sampling_stops_when_tight_or_at_a_limit) {
    StoppingRule search = stopping_for_search(0), finals = stopping_for_finals(false);
    assert_int_equal(sample_until_stopped(search, 5000, 0, 0).samples, search.least_samples);
    assert_int_equal(sample_until_stopped(finals, 5000, 0, 0).samples, finals.least_samples);
    assert_int_equal(sample_until_stopped(search, 5000, 0.5, 0).samples, search.most_samples);
    assert_int_equal(sample_until_stopped(search, 20e6, 0.5, 0).samples, search.least_samples);
    assert_int_equal(sample_until_stopped(search, 1e9, 0.01, 0).samples, 3);
    for (uint64_t seed = 0; seed < 100; seed++) {
        Timing timing = sample_until_stopped(finals, 5000, 0.01, seed);
        assert_true(timing.high_ns - timing.low_ns <= 2 * finals.tightness * timing.span_ns);
    }
    assert_int_equal(stopping_next_batch(&finals, &(Timing){40e6, 30e6, 50e6, 1e6, 3}), 1);
}

DEFINE_TEST(clear_losers_are_dropped_early_and_contenders_never) {
    StoppingRule rule = stopping_for_search(5000);
    assert_int_equal(sample_until_stopped(rule, 11000, 0.01, 0).samples, 1);
    assert_int_equal(sample_until_stopped(rule, 6000, 0.01, 0).samples, 3);
    for (uint64_t seed = 0; seed < 500; seed++)
        assert_true(sample_until_stopped(rule, 5000, 0.05, seed).samples >= rule.least_samples);
}

DEFINE_TEST(a_brief_plan_starts_with_three_samples) {
    StoppingRule rule = stopping_for_search(5000);
    rule.most_span_ns = 30e3;
    assert_int_equal(sample_until_stopped(rule, 11000, 0.01, 0).samples, 3);
    rule.most_span_ns = 1e6;
    assert_int_equal(sample_until_stopped(rule, 11000, 0.01, 0).samples, 1);
}

DEFINE_TEST(equals_tie_and_three_percent_never_does) {
    size_t ties = 0;
    StoppingRule rule = stopping_for_finals(false);
    for (uint64_t seed = 0; seed < 200; seed++) {
        Timing one = sample_until_stopped(rule, 5000, 0.02, 3 * seed),
               same = sample_until_stopped(rule, 5000, 0.02, 3 * seed + 1),
               slower = sample_until_stopped(rule, 5150, 0.02, 3 * seed + 2);
        ties += timing_ties(&one, &same) && timing_ties(&same, &one);
        assert_false(timing_ties(&one, &slower));
    }
    assert_in_range(ties, 190, 200);
    assert_false(timing_ties(&(Timing){1000, 500, 2000, 0, 7}, &(Timing){1030, 500, 2000, 0, 7}));
}

RUN_TESTS(TEST(the_median_is_the_ordinary_one_and_ignores_outliers),
          TEST(a_coarse_timer_still_resolves_a_fraction_of_its_tick),
          TEST(ticks_that_were_rescaled_and_rounded_are_still_told_apart),
          TEST(the_interval_holds_the_true_median_19_times_in_20), TEST(sampling_stops_when_tight_or_at_a_limit),
          TEST(clear_losers_are_dropped_early_and_contenders_never), TEST(a_brief_plan_starts_with_three_samples),
          TEST(equals_tie_and_three_percent_never_does))
