#include "gpu/worker/audit.h"

#include "base/clock.h"
#include "gpu/worker/verdict.h"

/* Each input costs a run of the reference, and a network has a thousand. */
static const double AUDIT_LIMIT_S = 10;

/* Every winner meets the stress sets too, unless the default variant fails them. A kernel may not survive one. */
static const Drawing *binding_drawing(Oracle *oracle, size_t set) {
    const StressSet *stress = oracle->drawings[set].stress;
    return stress && (stress->is_relative || !problem_has_operators(&oracle->workspace->problem))
               ? NULL
               : oracle_standing(oracle, set);
}

static bool equals_input(Oracle *oracle, const Tensor *output, const Tensor *input) {
    Workspace *workspace = oracle->workspace;
    bool equal = input->role != ROLE_OUTPUT && input->count == output->count;
    for (size_t set = 0; equal && set < oracle->set_count; set++) {
        const Drawing *drawing = binding_drawing(oracle, set);
        if (!drawing)
            continue;
        const Answer *answer = oracle_answer(oracle, drawing);
        /* A network has thousands of such pairs, and hundreds of inout tensors, which only the reference has met. */
        if (!drawing_equal(&workspace->drawn, drawing) || !problem_has_operators(&workspace->problem))
            workspace_draw(workspace, drawing);
        equal = verdict_is_within_bound(oracle, answer, output, workspace_array(workspace, input));
    }
    return equal;
}

static void audit_output(Oracle *oracle, const Tensor *output, cJSON *warnings) {
    const Problem *problem = &oracle->workspace->problem;
    bool zero = true, constant = output->count > 1;
    for (size_t set = 0; set < oracle->set_count && (zero || constant); set++) {
        const Drawing *drawing = binding_drawing(oracle, set);
        if (!drawing)
            continue;
        const Summary *summary = &oracle_answer(oracle, drawing)->summaries[output - problem->tensors];
        zero &= summary->largest == 0;
        constant &= summary->is_constant;
    }
    if (zero && output->count > 1)
        gpu_fail(oracle->workspace->gpu, STATUS_BAD_INPUT,
                 "the reference for '%s' is zero on every input set, so a kernel that writes zeros would pass",
                 output->name);
    double largest = oracle_answer(oracle, &oracle->drawings[0])->summaries[output - problem->tensors].largest;
    if (largest > 0 && output->absolute_allowance >= (1 - output->relative_allowance) * largest)
        gpu_fail(oracle->workspace->gpu, STATUS_BAD_INPUT,
                 "the reference for '%s' is at most %g, so its allowance would let a kernel that writes zeros pass",
                 output->name, largest);
    if (constant)
        json_push_format(
            warnings,
            "the reference for '%s' is constant: this task cannot catch a kernel that writes one value everywhere",
            output->name);
    for (const Tensor *input = problem->tensors; input < problem->tensors + problem->tensor_count; input++)
        if (equals_input(oracle, output, input))
            json_push_format(warnings,
                             "the reference for '%s' equals the input '%s' within the "
                             "tolerance: this task cannot catch a kernel that just copies it",
                             output->name, input->name);
}

static bool moves_outputs(Oracle *oracle, const Drawing *drawing, const Tensor *input, Perturbation perturbation) {
    const Problem *problem = &oracle->workspace->problem;
    const Answer *usual = oracle_answer(oracle, drawing);
    Drawing perturbed = *drawing;
    perturbed.perturbed = input;
    perturbed.perturbation = perturbation;
    CHORE(oracle->workspace->gpu, CHORE_REFERENCE);
    workspace_draw(oracle->workspace, &perturbed);
    const Answer *changed = oracle_evaluate(oracle, &perturbed);
    for (const Tensor *output = problem->tensors; output < problem->tensors + problem->tensor_count; output++)
        if (output->role != ROLE_INPUT &&
            !verdict_is_within_bound(oracle, usual, output, answer_array(changed, problem, output)))
            return true;
    return false;
}

/* Whether a drawing gives the input another mean, or a wider spread, than the first set does. Or whether its data is so
 * large that biases no longer swamp what a deep network's early layers do. */
static bool displaces(const Problem *problem, const Drawing *drawing, const Tensor *input) {
    const Distribution *distribution = &drawing->set->inputs[input - problem->tensors];
    if (!drawing->stress)
        return distribution->ramped || (distribution->extreme && drawing->magnitude > 1);
    Twist twist = stress_twist(problem, drawing->stress, input, drawing->caution);
    return twist == TWIST_ABOVE ||
           ((twist == TWIST_SCALE || drawing->stress->twist == TWIST_NEGATIVE) && drawing->magnitude > 1);
}

/* Other values of the same distribution leave a mean of millions as it is, and a factor does not change a mask. */
static bool is_noticed(Oracle *oracle, const Tensor *input) {
    const Problem *problem = &oracle->workspace->problem;
    DrawKind kind = problem->sets[0].inputs[input - problem->tensors].kind;
    for (size_t set = 0; set < problem->set_count; set++)
        if (moves_outputs(oracle, &oracle->drawings[set], input, PERTURB_VALUES))
            return true;
    if (kind == DRAW_FILE)
        return (input->type == ELEMENT_BOOL || problem_has_operators(problem)) &&
               moves_outputs(oracle, &oracle->drawings[0], input, PERTURB_FLAGS);
    for (size_t set = 1; set < oracle->set_count; set++)
        if (displaces(problem, &oracle->drawings[set], input) && binding_drawing(oracle, set) &&
            moves_outputs(oracle, &oracle->drawings[set], input, PERTURB_SET))
            return true;
    return false;
}

void audit_problem(Oracle *oracle, bool with_inputs, cJSON *warnings) {
    const Problem *problem = &oracle->workspace->problem;
    double deadline_s = clock_now_s() + AUDIT_LIMIT_S;
    size_t skipped = 0;
    oracle->workspace->drawn.set = NULL;
    for (const Tensor *tensor = problem->tensors; tensor < problem->tensors + problem->tensor_count; tensor++) {
        if (tensor->role != ROLE_INPUT)
            audit_output(oracle, tensor, warnings);
        /* Answers in files cannot follow a change, and a cleared output is no input that a kernel has to read. */
        if (!with_inputs || tensor->role == ROLE_OUTPUT || problem->answers ||
            (tensor->role == ROLE_INOUT && problem->sets[0].inputs[tensor - problem->tensors].kind == DRAW_CONSTANT))
            continue;
        if (!oracle_can_compare(oracle) || clock_now_s() > deadline_s)
            skipped++;
        else if (!is_noticed(oracle, tensor))
            json_push_format(warnings,
                             "the reference does not notice when the input '%s' changes: this "
                             "task cannot catch a kernel that ignores it",
                             tensor->name);
    }
    if (skipped)
        json_push_format(
            warnings, "there was no time or memory to test whether the reference notices a change in %zu of the inputs",
            skipped);
}
