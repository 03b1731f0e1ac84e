/* A Gaussian process, kept up to date over a pool of candidates.
 *
 * Its rows are the trials. Their covariance does not depend on their results, so a trial joins as soon as it is
 * proposed, and any number of quantities can be predicted from the one factorisation. */
#ifndef TUNEFORK_SEARCH_GAUSSIAN_PROCESS_H
#define TUNEFORK_SEARCH_GAUSSIAN_PROCESS_H

#include "search/metric.h"

/* Candidates are worked on in blocks, side by side. A full pool takes about 3 MB. */
enum { PROCESS_MAX_ROWS = 352, PROCESS_MAX_CANDIDATES = 2048, PROCESS_BLOCK = 32 };

/* It starts zeroed. Clear it before any other use, and whenever the metric's weights change. */
typedef struct {
    const Metric *metric;
    size_t row_count, candidate_count;
    float *points;
    double *triangle;
    struct CandidateBlock *blocks[PROCESS_MAX_CANDIDATES / PROCESS_BLOCK];
} GaussianProcess;

void process_clear(GaussianProcess *process, const Metric *metric);
void process_free(GaussianProcess *process);
void process_add_row(GaussianProcess *process, const Evidence *evidence);
void process_add_candidate(GaussianProcess *process, const Config *config);

/* Turns each of `count` vectors, which have a value for every row, into independent terms of unit variance. The rows
 * marked `unknown` are given the values that the others predict, so they lower the variance around
 * them and move no mean. */
void process_whiten(const GaussianProcess *process, const bool *unknown, double *const *vectors, size_t count);
/* The mean, given a whitened vector, at each candidate from `first` on. */
void process_predict(GaussianProcess *process, const double *whitened, size_t first, float *means);
/* Between 0 and 1, as of the last prediction at that candidate. */
float process_variance(const GaussianProcess *process, size_t candidate);

#endif
