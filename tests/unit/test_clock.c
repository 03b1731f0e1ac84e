/* The clock of workers' deadlines, on a system clock that only the test moves. */
#include <time.h>

#include "base/clock.h"
#include "support/test.h"

static long now_ms = 1000000;

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int clock_gettime(clockid_t clock, struct timespec *now) {
    (void)clock;
    *now = (struct timespec){now_ms / 1000, now_ms % 1000 * 1000000};
    return 0;
}

static double watched_over_s(int step_count, long step_ms) {
    double start_s = clock_watched_s();
    for (int i = 0; i < step_count; i++) {
        now_ms += step_ms;
        clock_watched_s();
    }
    return clock_watched_s() - start_s;
}

DEFINE_TEST(a_suspension_hardly_counts_and_attended_time_does) {
    assert_float_equal(watched_over_s(1, 3600000), 0.25, 1e-6);
    assert_float_equal(watched_over_s(40, 100), 4, 1e-6);
}

RUN_TESTS(TEST(a_suspension_hardly_counts_and_attended_time_does))
