#include "model/statistics.h"

#include <math.h>
#include <stdlib.h>

/* One slow sample can be an accident, so a loser is judged by its fastest: the more there are, the less margin. */
static const double LOSER_AFTER_ONE = 2.0, LOSER_AFTER_SEVERAL = 1.15;
/* Where a kernel and its data land in memory moves a span by about this much from one process to the next. */
static const double SAME_SPEED = 1.005;
/* A batch stays well inside the deadline for one launch. */
static const double BATCH_LIMIT_NS = 50e6;
/* About what fetching a batch's records takes. Where two samples take less, stopping after the first saves nothing. */
static const double BATCH_COST_NS = 300e3;

/* CUPTI rescales the GPU's clock to the host's and rounds, so one number of ticks reads as up to three spans. */
static const double SAME_TICK_NS = 2;

static int compare_samples(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static double mid_quantile(const double *sorted, size_t count, double fraction) {
    double wanted = fraction * (double)count, previous_middle = 0, previous_value = 0;
    for (size_t start = 0, end = 0; start < count; start = end) {
        while (end < count && sorted[end] <= sorted[start] + SAME_TICK_NS)
            end++;
        double middle = 0.5 * (double)(start + end), value = sorted[(start + end) / 2];
        if (middle >= wanted)
            return start ? value - (value - previous_value) * (middle - wanted) / (middle - previous_middle) : value;
        previous_middle = middle;
        previous_value = value;
    }
    return previous_value;
}

Timing timing_summarise(double *samples_ns, size_t count) {
    if (!count)
        return (Timing){0};
    qsort(samples_ns, count, sizeof *samples_ns, compare_samples);
    /* The number of samples below the true median is binomial: 1.96 deviations of sqrt(count) / 2. */
    double reach = 0.98 / sqrt((double)count);
    return (Timing){
        .span_ns = mid_quantile(samples_ns, count, 0.5),
        .low_ns = mid_quantile(samples_ns, count, 0.5 - reach),
        .high_ns = mid_quantile(samples_ns, count, 0.5 + reach),
        .spread_ns = 0.5 * (mid_quantile(samples_ns, count, 0.75) - mid_quantile(samples_ns, count, 0.25)),
        .samples = count,
    };
}

StoppingRule stopping_for_search(double rival_ns) {
    return (StoppingRule){
        .least_samples = 7, .most_samples = 100, .tightness = 0.01, .budget_ns = 30e6, .rival_ns = rival_ns};
}

StoppingRule stopping_for_finals(bool hurried) {
    if (hurried)
        return stopping_for_search(0);
    return (StoppingRule){.least_samples = 21, .most_samples = 400, .tightness = 0.0025, .budget_ns = 60e6};
}

bool timing_is_clear_loser(const Timing *timing, double rival_ns) {
    return rival_ns > 0 && timing->low_ns > rival_ns * (timing->samples < 3 ? LOSER_AFTER_ONE : LOSER_AFTER_SEVERAL);
}

size_t stopping_next_batch(const StoppingRule *rule, const Timing *so_far) {
    size_t taken = so_far->samples;
    if (!taken)
        return rule->most_span_ns > 0 && 2 * rule->most_span_ns < BATCH_COST_NS ? 3 : 1;
    double spent_ns = so_far->span_ns * (double)taken;
    bool tight = so_far->high_ns - so_far->low_ns <= 2 * rule->tightness * so_far->span_ns;
    /* Kernels of a large part of a second hardly vary, and three samples of them cost more than a compile. */
    bool enough = taken >= rule->least_samples || (taken >= 3 && spent_ns > 20 * rule->budget_ns);
    if (taken >= rule->most_samples || timing_is_clear_loser(so_far, rule->rival_ns) ||
        (enough && (tight || spent_ns >= rule->budget_ns)))
        return 0;
    size_t target = taken < 3 ? 3 : taken < rule->least_samples ? rule->least_samples : 2 * taken;
    size_t wanted = (target < rule->most_samples ? target : rule->most_samples) - taken;
    return (size_t)fmax(1, fmin((double)wanted, BATCH_LIMIT_NS / so_far->span_ns));
}

bool timing_ties(const Timing *best, const Timing *other) {
    return other->span_ns <= best->span_ns * SAME_SPEED ||
           (other->low_ns <= best->high_ns && other->span_ns <= best->span_ns * TIMING_WIDEST_TIE);
}
