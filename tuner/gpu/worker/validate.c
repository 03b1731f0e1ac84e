#include "gpu/worker/validate.h"

#include <math.h>
#include <stdio.h>

/* One element may be this many times the bound off, relative to its own size plus the output's typical size. Honest
 * rounding stays within about six deviations in a billion elements; a wrong element is off by its whole size. */
static const double ELEMENT_ALLOWANCE = 10;

/* Poison alternates between NaN, in every floating-point type, and large finite values, which a max() cannot swallow
 * and which no arithmetic leaves unchanged. */
static unsigned poison_for(const Candidate *candidate) {
    return candidate->check_count % 2 ? 0x7B7B : 0xFFFF;
}

/* Bands differ from buffer to buffer, or copying past the end of one into another would change nothing. */
static unsigned band_pattern(const Candidate *candidate, size_t buffer) {
    return candidate->check_count % 2 ? 0x5A01 + (unsigned)buffer % 251 : 0xFFF0 + (unsigned)buffer % 13;
}

bool candidate_stands(const Candidate *candidate) {
    return candidate->trial.outcome == OUTCOME_TIMED;
}

bool candidate_note_refusal(Candidate *candidate) {
    if (candidate->runnable.refusal && candidate_stands(candidate))
        candidate->trial = trial_failure(OUTCOME_REFUSED, arena_string(&candidate->arena, candidate->runnable.refusal));
    return candidate_stands(candidate);
}

static void describe_element(Gpu *gpu, const Tensor *tensor, SupportArray actual, SupportArray expected,
                             SupportWord index, Text *why) {
    SupportFindings found = gpu_inspect(gpu, SUPPORT_PEEK, 1, (void *[]){&actual, &expected, &index, &gpu->findings});
    text_format(why, "%s[%llu] is %.9g, expected %.9g", tensor->name, index, isnan(found.value) ? NAN : found.value,
                found.expected);
}

bool validate_values(Oracle *oracle, const Answer *answer, const Tensor *tensor, SupportArray actual, unsigned poison,
                     double *error, Text *why) {
    Gpu *gpu = oracle->workspace->gpu;
    const Problem *problem = &oracle->workspace->problem;
    SupportArray expected = answer_array(answer, problem, tensor);
    double norm = answer->summaries[tensor - problem->tensors].norm;
    double bound = element_is_float(tensor->type) ? problem_bound(problem, tensor) : 0;
    double relative = ELEMENT_ALLOWANCE * bound, absolute = relative * norm / sqrt((double)tensor->count);
    SupportFindings found = gpu_inspect(gpu, SUPPORT_COMPARE, tensor->count,
                                        (void *[]){&actual, &expected, &relative, &absolute, &poison, &gpu->findings});
    double relative_error = found.squares == 0 ? 0 : sqrt(found.squares) / norm;
    if (found.faulty_count) {
        text_format(why, "%llu of %lld elements of '%s' %s: ",
                    found.unwritten_count ? found.unwritten_count : found.faulty_count, (long long)tensor->count,
                    tensor->name, found.unwritten_count ? "were never written" : "are wrong");
        describe_element(gpu, tensor, actual, expected, ~found.first_faulty_inverted, why);
        return false;
    }
    if (!(relative_error <= bound)) {
        text_format(why, "the relative error of '%s' is %.2g, above the bound of %.2g", tensor->name, relative_error,
                    bound);
        return false;
    }
    *error = fmax(*error, relative_error);
    return true;
}

/* The task's tensors, then the plan's scratch buffers. */
static Region buffer_at(const Candidate *candidate, size_t index) {
    const Workspace *workspace = candidate->runnable.workspace;
    size_t tensor_count = workspace->problem.tensor_count;
    return index < tensor_count ? workspace->tensors[index] : candidate->runnable.scratch[index - tensor_count];
}

static void set_traps(const Candidate *candidate, uint64_t *checksums) {
    const Workspace *workspace = candidate->runnable.workspace;
    const Problem *problem = &workspace->problem;
    for (size_t i = 0; i < problem->tensor_count + candidate->plan.scratch_count; i++) {
        Region region = buffer_at(candidate, i);
        region_paint_bands(workspace->gpu, region, band_pattern(candidate, i));
        if (i >= problem->tensor_count || problem->tensors[i].role == ROLE_OUTPUT)
            region_paint(workspace->gpu, region, poison_for(candidate));
        else if (problem->tensors[i].role == ROLE_INPUT)
            checksums[i] = region_checksum(workspace->gpu, region);
    }
}

static bool traps_hold(const Candidate *candidate, const uint64_t *checksums, Text *why) {
    const Workspace *workspace = candidate->runnable.workspace;
    const Problem *problem = &workspace->problem;
    for (size_t i = 0; i < problem->tensor_count + candidate->plan.scratch_count; i++) {
        Region region = buffer_at(candidate, i);
        Label name;
        if (i < problem->tensor_count)
            snprintf(name.text, sizeof name.text, "'%s'", problem->tensors[i].name);
        else
            snprintf(name.text, sizeof name.text, "scratch buffer %zu", i - problem->tensor_count + 1);
        if (!region_bands_hold(workspace->gpu, region, band_pattern(candidate, i), name.text, why))
            return false;
        if (i < problem->tensor_count && problem->tensors[i].role == ROLE_INPUT &&
            region_checksum(workspace->gpu, region) != checksums[i]) {
            text_format(why, "overwrites the read-only input %s", name.text);
            return false;
        }
    }
    return true;
}

static bool run_is_right(Candidate *candidate, Oracle *oracle, const Drawing *drawing, const Answer *answer,
                         Text *why) {
    Workspace *workspace = oracle->workspace;
    const Problem *problem = &workspace->problem;
    uint64_t *checksums = arena_new(&candidate->arena, problem->tensor_count, sizeof *checksums);
    workspace_draw(workspace, drawing, false);
    set_traps(candidate, checksums);
    gpu_wait(workspace->gpu);
    gpu_enter(workspace->gpu, PHASE_CANDIDATE, candidate->entry);
    runnable_queue(&candidate->runnable);
    gpu_wait(workspace->gpu);
    gpu_enter(workspace->gpu, PHASE_SUPPORT, 0);
    bool right = candidate_note_refusal(candidate) && traps_hold(candidate, checksums, why);
    for (const Tensor *tensor = problem->tensors; right && answer && tensor < problem->tensors + problem->tensor_count;
         tensor++)
        right =
            tensor->role == ROLE_INPUT || validate_values(oracle, answer, tensor, workspace_array(workspace, tensor),
                                                          poison_for(candidate), &candidate->trial.error, why);
    return right;
}

bool validate_run(Candidate *candidate, Oracle *oracle, const Drawing *drawing, const char *occasion) {
    Text why = {0};
    bool right = false;
    /* An earlier variant's wild write may have hit the answer. This one then gets a new answer and a second run. */
    for (int attempt = 0; attempt < 2 && candidate_stands(candidate); attempt++) {
        Answer *answer = oracle->workspace->problem.has_reference ? oracle_answer(oracle, drawing) : NULL;
        why.length = 0;
        right = run_is_right(candidate, oracle, drawing, answer, &why);
        if (right || !answer || !oracle_forget_if_damaged(oracle, answer))
            break;
    }
    candidate->check_count++;
    if (!right && candidate_stands(candidate))
        candidate->trial = trial_failure(OUTCOME_WRONG, arena_format(&candidate->arena, "%s (input set '%s'%s)",
                                                                     text_string(&why), drawing->set->name, occasion));
    text_free(&why);
    return candidate_stands(candidate);
}
