#include "gpu/worker/validate.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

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

static bool is_read_only(const Problem *problem, size_t buffer) {
    return buffer < problem->tensor_count && problem->tensors[buffer].role == ROLE_INPUT;
}

/* Returns the checksum of each read-only input, which the caller frees. A network has hundreds, so here and below all
 * the buffers are inspected with one wait. */
static SupportFindings *set_traps(const Candidate *candidate) {
    Gpu *gpu = candidate->runnable.workspace->gpu;
    const Problem *problem = &candidate->runnable.workspace->problem;
    CUdeviceptr findings = gpu_clear_batch(gpu, problem->tensor_count);
    for (size_t i = 0; i < problem->tensor_count + candidate->plan.scratch_count; i++) {
        Region region = buffer_at(candidate, i);
        region_paint_bands(gpu, region, band_pattern(candidate, i));
        if (is_read_only(problem, i))
            region_queue_checksum(gpu, region, findings + i * sizeof(SupportFindings));
        else if (i >= problem->tensor_count || problem->tensors[i].role == ROLE_OUTPUT)
            region_paint(gpu, region, poison_for(candidate));
    }
    return gpu_read_batch(gpu, problem->tensor_count);
}

/* For each buffer, the findings of its bands and then its checksum. The caller frees them. */
enum { FINDINGS_A_BUFFER = REGION_BANDS + 1 };
static SupportFindings *inspect_traps(const Candidate *candidate, size_t buffer_count) {
    Gpu *gpu = candidate->runnable.workspace->gpu;
    CUdeviceptr findings = gpu_clear_batch(gpu, buffer_count * FINDINGS_A_BUFFER);
    for (size_t i = 0; i < buffer_count; i++, findings += FINDINGS_A_BUFFER * sizeof(SupportFindings)) {
        region_search_bands(gpu, buffer_at(candidate, i), band_pattern(candidate, i), findings);
        if (is_read_only(&candidate->runnable.workspace->problem, i))
            region_queue_checksum(gpu, buffer_at(candidate, i), findings + REGION_BANDS * sizeof(SupportFindings));
    }
    return gpu_read_batch(gpu, buffer_count * FINDINGS_A_BUFFER);
}

static bool traps_hold(const Candidate *candidate, const SupportFindings *before, Text *why) {
    const Problem *problem = &candidate->runnable.workspace->problem;
    size_t buffer_count = problem->tensor_count + candidate->plan.scratch_count;
    SupportFindings *findings = inspect_traps(candidate, buffer_count);
    bool hold = true;
    for (size_t i = 0; i < buffer_count && hold; i++) {
        const SupportFindings *after = &findings[i * FINDINGS_A_BUFFER];
        Label name;
        if (i < problem->tensor_count)
            snprintf(name.text, sizeof name.text, "'%s'", problem->tensors[i].name);
        else
            snprintf(name.text, sizeof name.text, "scratch buffer %zu", i - problem->tensor_count + 1);
        hold = region_bands_held(after, name.text, why);
        if (hold && is_read_only(problem, i) && after[REGION_BANDS].checksum != before[i].checksum) {
            text_format(why, "overwrites the read-only input %s", name.text);
            hold = false;
        }
    }
    free(findings);
    return hold;
}

static bool run_is_right(Candidate *candidate, Oracle *oracle, const Drawing *drawing, const Answer *answer,
                         Text *why) {
    Workspace *workspace = oracle->workspace;
    const Problem *problem = &workspace->problem;
    workspace_draw(workspace, drawing, false);
    SupportFindings *checksums = set_traps(candidate);
    gpu_enter(workspace->gpu, PHASE_CANDIDATE, candidate->entry);
    runnable_queue(&candidate->runnable);
    gpu_wait(workspace->gpu);
    gpu_enter(workspace->gpu, PHASE_SUPPORT, 0);
    bool right = candidate_note_refusal(candidate) && traps_hold(candidate, checksums, why);
    free(checksums);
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
    /* By now the driver has found room for its modules and its stacks. */
    if (!candidate->check_count++)
        gpu_free_bytes(oracle->workspace->gpu);
    if (!right && candidate_stands(candidate))
        candidate->trial = trial_failure(OUTCOME_WRONG, arena_format(&candidate->arena, "%s (input set '%s'%s)",
                                                                     text_string(&why), drawing->set->name, occasion));
    text_free(&why);
    return candidate_stands(candidate);
}
