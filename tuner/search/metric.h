/* How alike two configurations of a family are: the covariance function of the surrogate.
 *
 * A configuration becomes a point, with a few features for each parameter. The distance between points is the weighted
 * sum of their differences in each feature, capped at 1, and the weights are learned from the trials. One more
 * feature tells problems apart, so the trials also decide how far a related problem is believed. */
#ifndef TUNEFORK_SEARCH_METRIC_H
#define TUNEFORK_SEARCH_METRIC_H

#include <math.h>

#include "search/subspace.h"

enum { METRIC_MAX_FEATURES = 1 + 3 * CONFIG_MAX_PARAMETERS };

/* A trial as the surrogate sees it. */
typedef struct {
    Config config;
    uint16_t origin; /* 0 for this problem, and one number for each related problem */
    double cost;     /* NAN while it is awaited */
} Evidence;

typedef struct {
    size_t parameter;
    float *values;       /* by position; NULL for the first feature, which is the origin */
    double usual_weight; /* before any trial */
} Feature;

typedef struct {
    Feature features[METRIC_MAX_FEATURES];
    float weights[METRIC_MAX_FEATURES];
    size_t count;
    double noise; /* the variance that distance does not explain, where a point's own is 1 */
    double usual_noise;
} Metric;

void metric_init(Metric *metric, const Subspace *subspace);
void metric_free(Metric *metric);
/* Writes feature i to point[i * stride]. */
void metric_place(const Metric *metric, const Config *config, uint16_t origin, float *point, size_t stride);
float metric_distance(const Metric *metric, const float *left, const float *right);

/* The lesser of their difference and 1, written without a branch so that loops over it use vectors. */
static inline float metric_gap(float left, float right) {
    float gap = fabsf(left - right);
    return (gap + 1 - fabsf(gap - 1)) / 2;
}

/* The rational quadratic, (1 + d/4)^-4: nearly exp(-d), but far cheaper, and distant points still count a little. */
static inline float metric_likeness(float distance) {
    float root = 1 / (1 + distance / 4);
    return root * root * (root * root);
}

/* Minus the derivative of the likeness. */
static inline float metric_decline(float distance) {
    return metric_likeness(distance) / (1 + distance / 4);
}

/* Moves the weights and the noise `steps` steps towards the most probable, given a target for each piece of evidence.
 */
void metric_fit(Metric *metric, const Evidence *evidence, const double *targets, size_t count, size_t steps);

#endif
