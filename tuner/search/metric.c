#include "search/metric.h"

#include <stdlib.h>

/* Before any trial, the distance between opposite corners is of the order of 1: everything is somewhat alike. Each
 * axis has an equal share of it, which its features take in these parts. */
static const double share_total = 1.2;
static const double rank_part = 1, round_part = 0.6, graded_identity_part = 0.2, plain_identity_part = 0.5;
/* A related problem is first taken to correlate 0.75 with this one. */
static const double usual_origin_weight = 0.3;
/* Timings repeat well, so nearly all their variance is the configuration's. */
static const double usual_noise = 0.003;

/* So few that each can be learned on its own. */
enum { FEW_VALUES = 4 };

/* Hardware comes in powers of two, so among sizes such as 16, 32, 48, 64, 80 those tend to behave alike. */
static bool is_round(const Value *value) {
    int exponent = 0;
    return value->number == 0 || frexp(value->number, &exponent) == 0.5;
}

static bool roundness_tells(const Axis *axis, const Value *values) {
    size_t count = 0;
    for (size_t i = 0; i < axis->value_count; i++)
        count += is_round(&values[i]);
    return axis->ordered && axis->value_count > FEW_VALUES && count > 1 && count < axis->value_count;
}

static float *add_feature(Metric *metric, const Axis *axis, double usual_weight) {
    Feature feature = {axis->parameter, memory_new(axis->value_count, sizeof(float)), usual_weight};
    metric->weights[metric->count] = (float)usual_weight;
    metric->features[metric->count++] = feature;
    return feature.values;
}

void metric_init(Metric *metric, const Subspace *subspace) {
    *metric = (Metric){.count = 1, .noise = usual_noise, .usual_noise = usual_noise};
    metric->features[0].usual_weight = usual_origin_weight;
    metric->weights[0] = (float)usual_origin_weight;
    double share = share_total / (double)subspace->axis_count;
    for (size_t i = 0; i < subspace->axis_count; i++) {
        const Axis *axis = &subspace->axes[i];
        const Value *values = domain_family(subspace->domain)->parameters[axis->parameter].values;
        bool graded = axis->ordered && axis->value_count > 2;
        float *identity = add_feature(metric, axis, share * (graded ? graded_identity_part : plain_identity_part));
        float *rank = graded ? add_feature(metric, axis, share * rank_part) : NULL;
        float *round = roundness_tells(axis, values) ? add_feature(metric, axis, share * round_part) : NULL;
        for (size_t k = 0; k < axis->value_count; k++) {
            identity[k] = (float)k;
            if (rank)
                rank[k] = (float)axis->rank_of[k] / (float)(axis->value_count - 1);
            if (round)
                round[k] = is_round(&values[k]);
        }
    }
}

void metric_free(Metric *metric) {
    for (size_t i = 0; i < metric->count; i++)
        free(metric->features[i].values);
}

void metric_place(const Metric *metric, const Config *config, uint16_t origin, float *point, size_t stride) {
    point[0] = origin;
    for (size_t i = 1; i < metric->count; i++)
        point[i * stride] = metric->features[i].values[config->positions[metric->features[i].parameter]];
}

float metric_distance(const Metric *metric, const float *left, const float *right) {
    float distance = 0;
    for (size_t i = 0; i < metric->count; i++)
        distance += metric->weights[i] * metric_gap(left[i], right[i]);
    return distance;
}
