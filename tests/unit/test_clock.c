/* The clock of workers' deadlines. */
#include <unistd.h>

#include "base/clock.h"
#include "support/test.h"

DEFINE_TEST(a_suspension_hardly_counts_and_attended_time_does) {
    double start_s = clock_watched_s();
    usleep(600000);
    assert_true(clock_watched_s() - start_s < 0.3);
    start_s = clock_watched_s();
    for (int i = 0; i < 40; i++, clock_watched_s())
        usleep(10000);
    assert_true(clock_watched_s() - start_s >= 0.4);
}

RUN_TESTS(TEST(a_suspension_hardly_counts_and_attended_time_does))
