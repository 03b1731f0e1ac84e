#include "gpu/worker/validate.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "gpu/worker/damping.h"
#include "gpu/worker/verdict.h"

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

/* The task's tensors, then the plan's scratch buffers. */
static GuardedBuffer buffer_at(const Candidate *candidate, size_t index) {
    const Workspace *workspace = candidate->runnable.workspace;
    size_t tensor_count = workspace->problem.tensor_count;
    return index < tensor_count ? workspace->tensors[index] : candidate->runnable.scratch[index - tensor_count];
}

static bool is_read_only(const Problem *problem, size_t buffer) {
    return buffer < problem->tensor_count && problem->tensors[buffer].role == ROLE_INPUT;
}

static bool is_prepared(const Candidate *candidate, size_t buffer) {
    size_t tensor_count = candidate->runnable.workspace->problem.tensor_count;
    return buffer >= tensor_count && candidate->runnable.is_prepared[buffer - tensor_count];
}

/* Runs the steps that run once, and queues the checksums of what they have prepared. */
static void prepare(Candidate *candidate, size_t buffer_count, CUdeviceptr findings) {
    Gpu *gpu = candidate->runnable.workspace->gpu;
    gpu_enter(gpu, candidate->is_witness ? PHASE_WITNESS : PHASE_CANDIDATE, candidate->entry);
    runnable_prepare(&candidate->runnable);
    gpu_wait(gpu);
    gpu_enter(gpu, PHASE_SUPPORT, 0);
    for (size_t i = 0; i < buffer_count; i++)
        if (is_prepared(candidate, i))
            guarded_queue_checksum(gpu, buffer_at(candidate, i), findings + i * sizeof(SupportFindings));
}

/* Returns the checksum of each read-only input and prepared buffer, which the caller frees. A network has hundreds, so
 * here and below all the buffers are inspected with one wait. */
static SupportFindings *set_traps(Candidate *candidate) {
    Workspace *workspace = candidate->runnable.workspace;
    Gpu *gpu = workspace->gpu;
    const Problem *problem = &workspace->problem;
    size_t buffer_count = problem->tensor_count + candidate->plan.scratch_count;
    CUdeviceptr findings = gpu_clear_batch(gpu, buffer_count);
    for (size_t i = 0; i < buffer_count; i++) {
        GuardedBuffer guarded = buffer_at(candidate, i);
        guarded_paint_bands(gpu, guarded, band_pattern(candidate, i));
        if (is_read_only(problem, i) && !workspace->has_checksums)
            guarded_queue_checksum(gpu, guarded, findings + i * sizeof(SupportFindings));
        else if (i >= problem->tensor_count || problem->tensors[i].role == ROLE_OUTPUT)
            guarded_paint(gpu, guarded, poison_for(candidate));
    }
    if (candidate->plan.once_count)
        prepare(candidate, buffer_count, findings);
    unsigned poison = poison_for(candidate);
    gpu_launch(gpu, SUPPORT_PAINT_SHARED, gpu->device.sm_count * gpu->device.max_threads_per_sm, (void *[]){&poison});
    SupportFindings *found = gpu_read_batch(gpu, buffer_count);
    for (size_t i = 0; i < problem->tensor_count; i++)
        found[i].checksum = workspace->checksums[i] =
            workspace->has_checksums ? workspace->checksums[i] : found[i].checksum;
    workspace->has_checksums = true;
    return found;
}

/* For each buffer, the findings of its bands and then its checksum. The caller frees them. */
enum { FINDINGS_A_BUFFER = GUARD_BANDS + 1 };
static SupportFindings *inspect_traps(const Candidate *candidate, size_t buffer_count) {
    Gpu *gpu = candidate->runnable.workspace->gpu;
    CUdeviceptr findings = gpu_clear_batch(gpu, buffer_count * FINDINGS_A_BUFFER);
    for (size_t i = 0; i < buffer_count; i++, findings += FINDINGS_A_BUFFER * sizeof(SupportFindings)) {
        guarded_search_bands(gpu, buffer_at(candidate, i), band_pattern(candidate, i), findings);
        if (is_read_only(&candidate->runnable.workspace->problem, i) || is_prepared(candidate, i))
            guarded_queue_checksum(gpu, buffer_at(candidate, i), findings + GUARD_BANDS * sizeof(SupportFindings));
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
        hold = guarded_bands_held(after, name.text, why);
        if (hold && after[GUARD_BANDS].checksum != before[i].checksum) {
            text_format(why,
                        is_prepared(candidate, i) ? "overwrites %s, which is prepared only once"
                                                  : "overwrites the read-only input %s",
                        name.text);
            hold = false;
        }
    }
    free(findings);
    return hold;
}

static bool outputs_are_right(Candidate *candidate, Oracle *oracle, Answer *answer, Text *why) {
    const Problem *problem = &oracle->workspace->problem;
    for (const Tensor *tensor = problem->tensors; tensor < problem->tensors + problem->tensor_count; tensor++) {
        Verdict verdict = {0};
        if (tensor->role != ROLE_INPUT &&
            !verdict_on_output(oracle, answer, tensor, poison_for(candidate), &verdict, why))
            return false;
        if (!answer->drawing.stress)
            candidate->trial.error = fmax(candidate->trial.error, verdict.error);
        candidate->drift = fabs(verdict.drift) > fabs(candidate->drift) ? verdict.drift : candidate->drift;
    }
    return true;
}

typedef enum { RUN_RIGHT, RUN_INEXACT, RUN_BROKEN } RunResult;

static bool is_finite_as_answer(Oracle *oracle, const Answer *answer) {
    const Problem *problem = &oracle->workspace->problem;
    for (size_t i = 0; i < problem->tensor_count; i++) {
        SupportArray values = workspace_array(oracle->workspace, &problem->tensors[i]);
        if (problem->tensors[i].role != ROLE_INPUT &&
            values.count - gpu_summarise(oracle->workspace->gpu, values, 0, false).infinite_count !=
                (SupportWord)answer->summaries[i].finite_count)
            return false;
    }
    return true;
}

static RunResult run_once(Candidate *candidate, Oracle *oracle, const Drawing *drawing, Answer *answer, Text *why) {
    Gpu *gpu = oracle->workspace->gpu;
    CHORE(gpu, CHORE_CHECKING);
    workspace_draw(oracle->workspace, drawing);
    SCOPED(memory_free) SupportFindings *checksums = set_traps(candidate);
    gpu->set = drawing->stress || candidate->is_witness ? drawing_name(drawing) : NULL;
    gpu_enter(gpu, candidate->is_witness ? PHASE_WITNESS : PHASE_CANDIDATE, candidate->entry);
    double start_s = clock_now_s();
    runnable_queue(&candidate->runnable);
    gpu_wait(gpu);
    candidate->run_s = clock_now_s() - start_s;
    gpu->set = NULL;
    gpu_enter(gpu, PHASE_SUPPORT, 0);
    if (!candidate_note_refusal(candidate) || !traps_hold(candidate, checksums, why))
        return RUN_BROKEN;
    oracle->workspace->intact_at = gpu->foreign_runs;
    if (!answer || outputs_are_right(candidate, oracle, answer, why))
        return RUN_RIGHT;
    return is_finite_as_answer(oracle, answer) ? RUN_INEXACT : RUN_BROKEN;
}

/* A twist can make a steady network chaotic, and real roundings may then lead elsewhere than random ones do. */
static bool may_be_chaos(const Candidate *candidate, const Oracle *oracle, const Answer *answer) {
    const Drawing *drawing = &answer->drawing;
    return candidate->is_staged && !oracle_is_decisive(oracle, drawing) &&
           !(drawing->stress && drawing->stress->is_relative) && damping_is_needed(oracle, answer);
}

bool validate_run(Candidate *candidate, Oracle *oracle, const Drawing *drawing, const char *occasion) {
    SCOPED(text_free) Text why = {0};
    RunResult result = RUN_BROKEN;
    bool is_chaos = false;
    /* An earlier variant's wild write may have hit the answer, or rounding may spoil it. This one then runs again. */
    for (int attempt = 0; attempt < 2 && candidate_stands(candidate); attempt++) {
        Answer *answer = oracle->workspace->problem.has_reference ? oracle_answer(oracle, drawing) : NULL;
        why.length = 0;
        result = run_once(candidate, oracle, drawing, answer, &why);
        is_chaos = answer && result == RUN_INEXACT && may_be_chaos(candidate, oracle, answer);
        if (result == RUN_RIGHT || !answer ||
            !(oracle_forget_if_damaged(oracle, answer) || damping_begin(oracle, answer)))
            break;
    }
    /* By now the driver has found room for its modules and its stacks. */
    if (!candidate->check_count++)
        gpu_free_bytes(oracle->workspace->gpu);
    Drawing damped = *drawing;
    if (result == RUN_RIGHT && drawing->damping < oracle->damping) {
        damping_apply(oracle, &damped);
        return validate_run(candidate, oracle, &damped, occasion);
    }
    if (is_chaos && damping_apply(oracle, &damped))
        return validate_run(candidate, oracle, &damped, occasion);
    bool right = result == RUN_RIGHT;
    if (drawing->stress && !*occasion)
        occasion = ", which leaves out inputs that are declared with :promised";
    if (!right && drawing->damping)
        occasion =
            arena_format(&candidate->arena, ", with the weights divided by %d%s", 1 << drawing->damping, occasion);
    if (!right && candidate_stands(candidate))
        candidate->trial =
            trial_failure(OUTCOME_WRONG, arena_format(&candidate->arena, "%s (input set '%s'%s)", text_string(&why),
                                                      drawing_name(drawing), occasion));
    return candidate_stands(candidate);
}

bool validate_under_stress(Candidate *candidate, Oracle *oracle) {
    for (size_t set = oracle->workspace->problem.set_count; set < oracle->set_count && candidate_stands(candidate);
         set++)
        if (!oracle->drawings[set].stress->is_relative && oracle_standing(oracle, set))
            validate_run(candidate, oracle, &oracle->drawings[set], "");
    return candidate_stands(candidate);
}
