#include "model/stress.h"

#include <math.h>

/* Adding nearly equal terms one by one rounds the same way each time, once their differences are below the last place
 * of the sum. So the mean, in deviations, times the number of terms must stay below this for a plain sum to be right.
 */
static const double UNBIASED_SUM = 0x1p22;

static const StressSet catalog[STRESS_SET_LIMIT] = {
    {"negative", TWIST_NEGATIVE, .magnitude = 1},
    {"large negative", TWIST_NEGATIVE, .magnitude = 1e6},
    {"opposite signs", TWIST_POSITIVE, .magnitude = 32},
    {"high mean", TWIST_ABOVE, .magnitude = 1000},
    {"low mean", TWIST_BELOW, .magnitude = 1000},
    {"large", TWIST_SCALE, .magnitude = 32, .by_element = true},
    {"small", TWIST_SCALE, .magnitude = 0x1p-9},
    {"very small", TWIST_SCALE, .magnitude = 1e-12},
    {"heavy ends", TWIST_ENDS, .magnitude = 1e4},
    {"wide range", TWIST_WIDE, .magnitude = 1e3},
    {"uneven rows", TWIST_ROWS, .magnitude = 1e6},
    {"outlier columns", TWIST_BALANCE, .magnitude = 1e10},
    {"varied constants", TWIST_VARY, .magnitude = 1},
    {"all integers", TWIST_INTEGERS, .magnitude = 0x1p26},
    {"NaN", TWIST_NAN, .magnitude = 1, .is_relative = true},
    {"NaN in the second input", TWIST_NAN, .magnitude = 1, .target = 1, .is_relative = true},
    {"NaN in the third input", TWIST_NAN, .magnitude = 1, .target = 2, .is_relative = true},
    {"infinity", TWIST_INFINITY, .magnitude = 1, .is_relative = true},
    {"minus infinity", TWIST_MINUS_INFINITY, .magnitude = 1, .is_relative = true},
};

static const Distribution *typical(const Problem *problem, const Tensor *tensor) {
    return &problem->sets[0].inputs[tensor - problem->tensors];
}

/* Whole numbers in a floating-point tensor are labels or positions. */
static bool holds_free_reals(const Problem *problem, const Tensor *tensor) {
    return tensor->role != ROLE_OUTPUT && !tensor->is_promised && element_is_float(tensor->type) &&
           typical(problem, tensor)->kind != DRAW_INTEGERS;
}

/* Data comes before weights, and larger inputs before smaller ones. */
static bool is_ranked(const Problem *problem, const Tensor *tensor, size_t rank) {
    size_t ahead = 0;
    for (const Tensor *other = problem->tensors; other < problem->tensors + problem->tensor_count && ahead <= rank;
         other++)
        if (holds_free_reals(problem, other))
            ahead += other->is_weight != tensor->is_weight ? tensor->is_weight
                     : other->count != tensor->count       ? other->count > tensor->count
                                                           : other < tensor;
    return ahead == rank;
}

static bool shares_rows_with_an_output(const Problem *problem, const Tensor *tensor) {
    for (const Tensor *output = problem->tensors; output < problem->tensors + problem->tensor_count; output++)
        if (output->role != ROLE_INPUT && output->shape[0] == tensor->shape[0])
            return tensor->count > tensor->shape[tensor->rank - 1];
    return false;
}

static bool may_change_sign(const Distribution *distribution, int caution) {
    if (distribution->kind == DRAW_NORMAL)
        return caution < 1 || distribution->a * distribution->scale < 4 * distribution->b * fabs(distribution->scale);
    double lowest = fmin(distribution->a * distribution->scale, distribution->b * distribution->scale);
    return lowest < 0 || caution < (lowest > 0 ? 1 : 2);
}

/* Only operators are known to take wide integers as numbers; a kernel may take them as indices. 0 and 1 are flags. */
static bool takes_all_integers(const Problem *problem, const Tensor *tensor) {
    const Distribution *distribution = typical(problem, tensor);
    int64_t bytes = element_bytes(tensor->type);
    if (tensor->role == ROLE_OUTPUT || tensor->is_promised || element_is_float(tensor->type) ||
        distribution->kind != DRAW_INTEGERS || (distribution->a == 0 && distribution->b <= 1))
        return false;
    return bytes == 1 || (!tensor->is_declared && (bytes == 2 || problem_has_operators(problem)));
}

/* Listed values may have a structure, such as symmetry or order, that only a positive factor keeps. A twist of weights
 * would multiply from layer to layer. */
static bool takes(const Problem *problem, const StressSet *set, const Tensor *tensor, int caution) {
    const Distribution *distribution = typical(problem, tensor);
    if (set->twist == TWIST_INTEGERS)
        return takes_all_integers(problem, tensor);
    if (!holds_free_reals(problem, tensor))
        return false;
    bool is_random = !tensor->is_weight && (distribution->kind == DRAW_NORMAL || distribution->kind == DRAW_UNIFORM);
    switch (set->twist) {
    case TWIST_NEGATIVE:
    case TWIST_BELOW:
        return is_random && may_change_sign(distribution, caution);
    case TWIST_POSITIVE:
        return is_random && !is_ranked(problem, tensor, 0);
    case TWIST_SCALE:
        return is_random || (!tensor->is_weight && distribution->kind == DRAW_FILE);
    case TWIST_ROWS:
        return is_random && shares_rows_with_an_output(problem, tensor);
    case TWIST_BALANCE:
        return tensor->summed_dimension != 0;
    case TWIST_VARY:
        return distribution->kind == DRAW_CONSTANT && (distribution->a != 0 || caution < STRESS_CAUTION_LIMIT);
    case TWIST_NAN:
    case TWIST_INFINITY:
    case TWIST_MINUS_INFINITY:
        return is_ranked(problem, tensor, set->target);
    default:
        return is_random;
    }
}

Twist stress_twist(const Problem *problem, const StressSet *set, const Tensor *tensor, int caution) {
    if (set->twist == TWIST_POSITIVE && is_ranked(problem, tensor, 0))
        return stress_twist(problem, &(StressSet){.twist = TWIST_NEGATIVE}, tensor, caution);
    return takes(problem, set, tensor, caution) ? set->twist : TWIST_NONE;
}

double stress_spread(const Distribution *distribution) {
    double a = distribution->a, b = distribution->b;
    return fabs(distribution->scale) * (distribution->kind == DRAW_NORMAL ? (b > 0 ? b : fabs(a)) : (b - a) / sqrt(12));
}

/* False when the script's limits on scale leave nothing of it. */
static bool fit_to_problem(const Problem *problem, StressSet *set) {
    double least = problem->magnitudes[0], greatest = problem->magnitudes[1];
    if (set->twist == TWIST_INTEGERS || set->magnitude == 1)
        return true;
    set->magnitude =
        set->magnitude < 1 ? fmin(1, fmax(set->magnitude, least)) : fmax(1, fmin(set->magnitude, greatest));
    if (set->twist == TWIST_WIDE || set->twist == TWIST_ROWS || set->twist == TWIST_BALANCE)
        set->magnitude = fmax(1, fmin(set->magnitude, 1 / least));
    double unbiased = UNBIASED_SUM / (double)problem->longest_sum;
    /* A kernel as the reference may be such a sum itself, and would then condemn those that do better. */
    if ((set->twist == TWIST_ABOVE || set->twist == TWIST_BELOW) && set->magnitude > unbiased) {
        set->is_relative = problem_has_operators(problem);
        set->magnitude = set->is_relative ? set->magnitude : fmax(2, unbiased);
    }
    return set->magnitude != 1;
}

size_t stress_sets(const Problem *problem, StressSet sets[STRESS_SET_LIMIT]) {
    size_t count = 0;
    for (size_t i = 0; i < STRESS_SET_LIMIT && problem->has_reference && !problem->answers; i++) {
        StressSet set = catalog[i];
        bool changes = false;
        for (size_t j = 0; j < problem->tensor_count && !changes; j++)
            changes = takes(problem, &set, &problem->tensors[j], 0);
        if (changes && fit_to_problem(problem, &set))
            sets[count++] = set;
    }
    return count;
}
