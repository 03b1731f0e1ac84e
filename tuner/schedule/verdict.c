#include "schedule/verdict.h"

#include <math.h>

bool verdict_read(const cJSON *reply, Objective objective, Build *build, Error *error) {
    Decoder decoder = {.arena = &build->arena, .error = error};
    Trial verdict;
    trial_decode(&decoder, reply, &verdict);
    if (verdict.outcome == OUTCOME_TIMED && isinf(objective_cost(objective, &verdict)))
        decode_fail(&decoder, "energy_uj", "a number");
    double occupancy = verdict.resources.occupancy;
    verdict.resources = build->trial.resources;
    verdict.resources.occupancy = occupancy;
    verdict.warnings = build->trial.warnings;
    build->trial = verdict;
    return !decoder.failed ||
           error_set(error, STATUS_ENVIRONMENT, "the GPU worker's reply makes no sense: %s", error->message);
}

double verdict_cost(Objective objective, const Build *build) {
    bool believed = build->trial.outcome == OUTCOME_TIMED && !build_is_below_floor(build);
    return believed ? objective_cost(objective, &build->trial) : INFINITY;
}
