#include "base/clock.h"

#include <time.h>

double clock_now_s(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

double clock_watched_s(void) {
    /* Well above the longest sleep of any loop that waits for a worker. */
    const double longest_step_s = 0.25;
    static double read_s, watched_s;
    double now_s = clock_now_s(), step_s = now_s - read_s;
    read_s = now_s;
    return watched_s += step_s < longest_step_s ? step_s : longest_step_s;
}

Label clock_timestamp(void) {
    Label label;
    time_t now = time(NULL);
    struct tm parts;
    strftime(label.text, sizeof label.text, "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&now, &parts));
    return label;
}
