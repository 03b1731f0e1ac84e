/* The energy estimator on made-up counters, and the rules that say how many windows to take. */
#include <math.h>

#include "base/random.h"
#include "gpu/energy_window.h"
#include "model/energy.h"
#include "support/test.h"

/* A board that draws 70 W until the load starts, at time 0, and `power_w` from a little later. */
typedef struct {
    double power_w, period_s, phase_s; /* the counter steps at the phase, and then every period */
    double poll_s;                     /* the mean time between readings */
    double launch_s, repeats;          /* a graph holds `repeats` launches */
    double reset_s;                    /* when the counter starts again from zero; 0 for never */
} Board;

static double counter_j(const Board *board, double at_s) {
    static const double IDLE_W = 70, LAG_S = 0.05;
    double stepped_s = board->phase_s + floor((at_s - board->phase_s) / board->period_s) * board->period_s;
    double used_j = IDLE_W * fmin(stepped_s, LAG_S) + board->power_w * fmax(0, stepped_s - LAG_S);
    return floor(1000 * ((board->reset_s > 0 && at_s > board->reset_s ? 0 : 9e9) + used_j)) / 1000;
}

static EnergyWindow watch(Board board, uint64_t seed) {
    static const double UPTIME_S = 1e7;
    Random random = {seed};
    EnergyWindow window = {.started_s = UPTIME_S};
    double read_s = 0;
    for (size_t graphs = 1; !energy_window_is_complete(&window) && !energy_window_is_hopeless(&window); graphs++) {
        double launches = (double)graphs * board.repeats, end_s = launches * board.launch_s;
        while (read_s < end_s) {
            energy_window_note_reading(&window, UPTIME_S + read_s, counter_j(&board, read_s));
            read_s += board.poll_s * (0.5 + random_unit(&random));
        }
        energy_window_note_launches(&window, UPTIME_S + end_s, launches);
    }
    return window;
}

static double error_of(Board board, uint64_t seed) {
    EnergyWindow window = watch(board, seed);
    assert_true(energy_window_is_complete(&window));
    return energy_window_launch_nj(&window) / (1e9 * board.power_w * board.launch_s) - 1;
}

DEFINE_TEST(neither_the_counter_s_period_nor_its_phase_shows_in_the_energy) {
    const double periods_s[] = {0.0001, 0.02, 0.05, 0.1}, launches_s[][2] = {{2e-6, 512}, {7e-4, 2}, {0.9, 1}};
    for (size_t i = 0; i < COUNT_OF(periods_s); i++)
        for (size_t j = 0; j < COUNT_OF(launches_s); j++)
            for (uint64_t phase = 0; phase < 20; phase++)
                assert_true(fabs(error_of((Board){400, periods_s[i], periods_s[i] * (double)phase / 20, 0.0007,
                                                  launches_s[j][0], launches_s[j][1], 0},
                                          phase)) < 0.005);
}

DEFINE_TEST(slow_readings_add_noise_but_no_bias) {
    enum { WINDOWS = 200 };
    double sum = 0;
    for (uint64_t seed = 0; seed < WINDOWS; seed++)
        sum += error_of((Board){300, 0.1, 0.1 * (double)seed / WINDOWS, 0.008, 1e-4, 20, 0}, seed);
    assert_true(fabs(sum / WINDOWS) < 0.003);
}

DEFINE_TEST(a_window_is_short_and_gives_the_power) {
    EnergyWindow window = watch((Board){250, 0.1, 0.03, 0.0007, 1e-4, 20, 0}, 1);
    assert_true(fabs(energy_window_power_w(&window) - 250) < 1);
    assert_true(window.read_s - window.started_s < 0.41);
}

DEFINE_TEST(a_counter_that_starts_again_costs_only_time) {
    assert_true(fabs(error_of((Board){400, 0.02, 0, 0.0007, 1e-4, 20, 0.21}, 1)) < 0.005);
}

DEFINE_TEST(a_counter_that_never_steps_gives_no_energy) {
    EnergyWindow window = watch((Board){400, 1e6, -1, 0.0007, 1e-4, 20, 0}, 1);
    assert_false(energy_window_is_complete(&window));
}

/* Of a variant whose windows give 1 mJ, plus and minus `wobble` by turns. */
static size_t windows_taken(bool in_finals, double rival_nj, double wobble) {
    double samples_nj[64];
    Energy energy = {0};
    while (in_finals ? energy_finals_go_on(&energy, rival_nj, false) : energy_search_goes_on(&energy, rival_nj)) {
        assert_true(energy.samples < COUNT_OF(samples_nj));
        samples_nj[energy.samples] = 1e6 * (1 + (energy.samples % 2 ? wobble : -wobble));
        energy = energy_summarise(samples_nj, energy.samples + 1, 100);
    }
    return energy.samples;
}

DEFINE_TEST(losers_get_few_windows_and_noisy_contenders_many) {
    assert_int_equal(windows_taken(false, 0, 0), 3);
    assert_int_equal(windows_taken(false, 0.95e6, 0), 3);
    assert_int_equal(windows_taken(false, 0.5e6, 0), 1);
    assert_int_equal(windows_taken(true, 0.5e6, 0), 3);
    assert_int_equal(windows_taken(true, 1e6, 0.002), 6);
    assert_int_equal(windows_taken(true, 1e6, 0.05), 12);
}

DEFINE_TEST(a_tie_needs_near_medians_or_intervals_that_meet) {
    const Energy best = {1000, 994, 1006, 5, 100, 6};
    assert_true(energy_ties(&best, &(Energy){1009, 1009, 1009, 0, 100, 6}));
    assert_true(energy_ties(&best, &(Energy){1025, 1005, 1040, 9, 100, 6}));
    assert_false(energy_ties(&best, &(Energy){1025, 1020, 1030, 3, 100, 6}));
    assert_false(energy_ties(&best, &(Energy){1040, 900, 1200, 90, 100, 6}));
}

RUN_TESTS(TEST(neither_the_counter_s_period_nor_its_phase_shows_in_the_energy),
          TEST(slow_readings_add_noise_but_no_bias), TEST(a_window_is_short_and_gives_the_power),
          TEST(a_counter_that_starts_again_costs_only_time), TEST(a_counter_that_never_steps_gives_no_energy),
          TEST(losers_get_few_windows_and_noisy_contenders_many), TEST(a_tie_needs_near_medians_or_intervals_that_meet))
