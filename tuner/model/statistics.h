/* Summaries of timing samples, when to stop taking them, and when two summaries cannot be told apart. */
#ifndef TUNEFORK_MODEL_STATISTICS_H
#define TUNEFORK_MODEL_STATISTICS_H

#include <stdbool.h>
#include <stddef.h>

/* Where the driver puts a kernel's code and its graph can move a span by up to the first of these. Below the
 * second, that is enough to change the order of finalists. */
#define TIMING_PLACEMENT_NS 80
#define TIMING_SHORT_NS 20e3
/* However wide the intervals, a greater ratio is no tie: the winner must stay within 2% of the best. */
#define TIMING_WIDEST_TIE 1.015

typedef struct {
    double span_ns;         /* the median */
    double low_ns, high_ns; /* its 95% confidence interval, which assumes no distribution */
    double spread_ns;       /* half the distance between the quartiles */
    size_t samples;
} Timing;

/* Sorts the samples. The GPU's timer ticks in steps of 32 ns, 3% of the shortest kernels, so quantiles are
 * interpolated between tied values (Parzen's mid-quantiles); without ties the median is the ordinary one. */
Timing timing_summarise(double *samples_ns, size_t count);

typedef struct {
    size_t least_samples, most_samples;
    double tightness;    /* the interval's half-width over the median that is good enough */
    double budget_ns;    /* of kernel time; past it, least_samples will do */
    double rival_ns;     /* the span to beat; 0 when there is none */
    double most_span_ns; /* what the span is known not to exceed; 0 when nothing is known */
} StoppingRule;

/* For a trial in a search, and for a finalist. */
StoppingRule stopping_for_search(double rival_ns);
StoppingRule stopping_for_finals(bool hurried);
/* How many more samples to take before asking again; 0 to stop. */
size_t stopping_next_batch(const StoppingRule *rule, const Timing *so_far);
/* So far behind the rival that no more samples could change the order. */
bool timing_is_clear_loser(const Timing *timing, double rival_ns);

/* Whether `other` is not measurably slower than `best`. */
bool timing_ties(const Timing *best, const Timing *other);

#endif
