#include "gpu/worker/damping.h"

#include "gpu/worker/deviation.h"

enum { MOST_DAMPING = 10 };
/* The least damping that gets there is taken, since each halving hides more of the early layers. */
static const double STEADY_DEVIATION = USELESS_DEVIATION / 4;

static bool deviates(const Problem *problem, const Answer *answer, double limit) {
    for (const Tensor *tensor = problem->tensors; tensor < problem->tensors + problem->tensor_count; tensor++)
        if (tensor->role != ROLE_INPUT && deviation_exceeds(problem, answer, tensor, limit))
            return true;
    return false;
}

static bool is_steady(Oracle *oracle, const Drawing *drawing) {
    const Problem *problem = &oracle->workspace->problem;
    Answer *answer = oracle_answer(oracle, drawing);
    while (!deviates(problem, answer, STEADY_DEVIATION) && answer->run_count < FIRST_RUNS)
        if (!deviation_refine(oracle, answer))
            return false;
    return !deviates(problem, answer, STEADY_DEVIATION);
}

bool damping_is_needed(const Oracle *oracle, const Answer *answer) {
    const Problem *problem = &oracle->workspace->problem;
    bool has_weights = false;
    for (size_t i = 0; i < problem->tensor_count; i++)
        has_weights |= workspace_damps(&problem->tensors[i]);
    return has_weights && !problem->is_region && deviates(problem, answer, USELESS_DEVIATION);
}

bool damping_apply(Oracle *oracle, Drawing *drawing) {
    while (drawing->damping < MOST_DAMPING) {
        drawing->damping = drawing->damping < oracle->damping ? oracle->damping : drawing->damping + 1;
        if (is_steady(oracle, drawing))
            return true;
    }
    return false;
}

bool damping_begin(Oracle *oracle, const Answer *answer) {
    if (oracle->has_tried_damping || !oracle_is_decisive(oracle, &answer->drawing) ||
        !damping_is_needed(oracle, answer))
        return false;
    oracle->has_tried_damping = true;
    Drawing damped = answer->drawing;
    oracle->damping = damping_apply(oracle, &damped) ? damped.damping : 0;
    for (size_t set = 1; set < oracle->set_count; set++)
        oracle->drawings[set].damping = oracle->damping;
    return oracle->damping > 0;
}
