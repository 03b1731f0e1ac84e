#include "model/objective.h"

#include <math.h>

const char *const objective_names[OBJECTIVE_COUNT] = {"time", "energy"};

Objective objective_of(const cJSON *json) {
    return text_equal(json_string(json, "objective", ""), objective_names[OBJECTIVE_ENERGY]) ? OBJECTIVE_ENERGY
                                                                                             : OBJECTIVE_TIME;
}

void objective_mark(Objective objective, cJSON *json) {
    if (objective != OBJECTIVE_TIME)
        json_set_string(json, "objective", objective_names[objective]);
}

double objective_cost(Objective objective, const Trial *trial) {
    if (objective == OBJECTIVE_TIME)
        return trial->timing.span_ns;
    return trial->energy.samples ? trial->energy.median_nj : INFINITY;
}

bool objective_ties(Objective objective, const Trial *best, const Trial *other) {
    return objective == OBJECTIVE_TIME ? timing_ties(&best->timing, &other->timing)
                                       : energy_ties(&best->energy, &other->energy);
}

double objective_doubt(Objective objective, double cost) {
    return objective == OBJECTIVE_TIME && cost < TIMING_SHORT_NS ? TIMING_PLACEMENT_NS : 0;
}

double objective_widest_tie(Objective objective, double least_cost) {
    double ratio = objective == OBJECTIVE_TIME ? TIMING_WIDEST_TIE : ENERGY_WIDEST_TIE;
    return ratio * least_cost + objective_doubt(objective, least_cost);
}

Label objective_label(Objective objective, double cost) {
    return objective == OBJECTIVE_TIME ? label_span(cost) : energy_label(cost);
}

const char *objective_worse(Objective objective) {
    return objective == OBJECTIVE_TIME ? "slower" : "costlier in energy";
}
