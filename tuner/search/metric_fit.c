/* Learning a metric: gradient ascent on a Gaussian process's marginal likelihood, under log-normal priors. */
#include <stdlib.h>

#include "search/metric.h"
#include "search/triangle.h"

/* In natural logarithms. A weight is expected within a factor of 4 of the usual, as a few dozen trials tell little. */
static const double prior_spread = 1.4;
static const double first_stride = 0.3;
/* Below this, single precision no longer tells near twins apart. */
static const double least_noise = 1e-4;

typedef struct {
    size_t count;
    const double *targets;
    float *points;    /* feature by feature */
    float *distances; /* packed like the triangle */
    double *triangle;
    double *inverse;   /* row i is column i of L^-1 */
    double *residual;  /* L^-1 (targets - mean) */
    double *level;     /* L^-1 of all ones */
    double *influence; /* K^-1 (targets - mean) */
    float *pull;       /* for one row: how much the likelihood gains as each earlier point comes nearer */
} Fit;

static void factorise(const Metric *metric, Fit *fit) {
    size_t count = fit->count;
    for (size_t i = 0; i < count; i++) {
        float *restrict distances = fit->distances + triangle_start(i);
        for (size_t k = 0; k < i; k++)
            distances[k] = 0;
        for (size_t feature = 0; feature < metric->count; feature++) {
            const float *restrict values = fit->points + feature * count;
            float weight = metric->weights[feature];
            for (size_t k = 0; k < i; k++)
                distances[k] += weight * metric_gap(values[i], values[k]);
        }
        for (size_t k = 0; k < i; k++)
            fit->triangle[triangle_start(i) + k] = metric_likeness(distances[k]);
        triangle_extend(fit->triangle, i, metric->noise);
    }
    for (size_t i = 0; i < count; i++) {
        double *column = fit->inverse + i * count;
        for (size_t k = i; k < count; k++)
            column[k] = k == i;
        triangle_solve(fit->triangle, i, count, column);
    }
}

/* Of the log likelihood, by the log of each weight and then of the noise. The targets' mean and variance are taken at
 * their most likely values. */
static void find_slopes(const Metric *metric, Fit *fit, double *slopes) {
    size_t count = fit->count;
    factorise(metric, fit);
    for (size_t i = 0; i < count; i++) {
        fit->residual[i] = fit->targets[i];
        fit->level[i] = 1;
    }
    triangle_solve(fit->triangle, 0, count, fit->residual);
    triangle_solve(fit->triangle, 0, count, fit->level);
    double mean = triangle_dot(fit->residual, fit->level, count) / triangle_dot(fit->level, fit->level, count);
    for (size_t i = 0; i < count; i++)
        fit->residual[i] -= mean * fit->level[i];
    double variance = triangle_dot(fit->residual, fit->residual, count) / (double)count + 1e-12;
    for (size_t i = 0; i <= metric->count; i++)
        slopes[i] = 0;
    float *restrict sums = memory_new(metric->count * count, sizeof *sums);
    for (size_t i = 0; i < count; i++) {
        const double *column = fit->inverse + i * count + i;
        fit->influence[i] = triangle_dot(column, fit->residual + i, count - i);
        for (size_t k = 0; k <= i; k++) {
            double surprise = fit->influence[i] * fit->influence[k] / variance -
                              triangle_dot(column, fit->inverse + k * count + i, count - i);
            float distance = fit->distances[triangle_start(i) + k];
            fit->pull[k] = (float)surprise * metric_decline(distance);
            if (k == i)
                slopes[metric->count] += surprise * metric->noise / 2;
        }
        for (size_t feature = 0; feature < metric->count; feature++) {
            const float *values = fit->points + feature * count;
            for (size_t k = 0; k < i; k++)
                sums[feature * count + k] += fit->pull[k] * metric_gap(values[i], values[k]);
        }
    }
    for (size_t feature = 0; feature < metric->count; feature++)
        for (size_t k = 0; k < count; k++)
            slopes[feature] -= metric->weights[feature] * sums[feature * count + k];
    free(sums);
}

void metric_fit(Metric *metric, const Evidence *evidence, const double *targets, size_t count, size_t steps) {
    SCOPED(arena_free) Arena arena = {0};
    Fit fit = {
        .count = count,
        .targets = targets,
        .points = arena_new(&arena, count * metric->count, sizeof(float)),
        .distances = arena_new(&arena, triangle_start(count), sizeof(float)),
        .triangle = arena_new(&arena, triangle_start(count), sizeof(double)),
        .inverse = arena_new(&arena, count * count, sizeof(double)),
        .residual = arena_new(&arena, count, sizeof(double)),
        .level = arena_new(&arena, count, sizeof(double)),
        .influence = arena_new(&arena, count, sizeof(double)),
        .pull = arena_new(&arena, count, sizeof(float)),
    };
    for (size_t i = 0; i < count; i++)
        metric_place(metric, &evidence[i].config, evidence[i].origin, fit.points + i, count);
    /* Resilient propagation: each logarithm moves by its own stride, which halves when its slope changes sign. */
    double strides[METRIC_MAX_FEATURES + 1] = {0};
    for (size_t step = 0; step < steps; step++) {
        double slopes[METRIC_MAX_FEATURES + 1];
        find_slopes(metric, &fit, slopes);
        for (size_t i = 0; i <= metric->count; i++) {
            bool is_noise = i == metric->count;
            double value = is_noise ? metric->noise : metric->weights[i];
            double usual = is_noise ? metric->usual_noise : metric->features[i].usual_weight;
            double slope = slopes[i] - log(value / usual) / (prior_spread * prior_spread);
            double length = !step ? first_stride : fabs(strides[i]) * (slope * strides[i] > 0 ? 1.2 : 0.5);
            strides[i] = copysign(length, slope);
            value *= exp(strides[i]);
            if (is_noise)
                metric->noise = fmax(value, least_noise);
            else
                metric->weights[i] = (float)value;
        }
    }
}
