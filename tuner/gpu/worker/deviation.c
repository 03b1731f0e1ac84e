#include "gpu/worker/deviation.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/random.h"

enum { MOST_RUNS = 16, MAGNIFIED_AT_ONCE = 8, MOST_MAGNIFIED = 32 };
/* A slow reference gets its first runs and no more. */
static const double REFINING_LIMIT_S = 2;
/* float64 cannot show its own roundings, so larger ones stand in, and the deviations are scaled down. */
static const double FINEST_UNIT = 0x1p-40;

/* A 16-bit input moves by a whole rounding of its own, which is no fair measure of a kernel that takes it exactly. It
 * is one where the values are chosen to hurt, and where the output is a choice. */
static bool nudges_narrow(const Problem *problem, const Drawing *drawing) {
    bool narrow = drawing->stress != NULL;
    for (size_t i = 0; i < problem->tensor_count; i++)
        narrow |= problem->tensors[i].role != ROLE_INPUT && !element_is_float(problem->tensors[i].type);
    return narrow;
}

bool deviation_is_knowable(const Oracle *oracle, const Answer *answer) {
    const Problem *problem = &oracle->workspace->problem;
    bool knowable = problem_has_operators(problem), narrow = nudges_narrow(problem, &answer->drawing);
    for (const Tensor *tensor = problem->tensors; tensor < problem->tensors + problem->tensor_count; tensor++)
        knowable |= tensor->role != ROLE_OUTPUT && element_is_float(tensor->type) &&
                    (narrow || element_bytes(tensor->type) > 2);
    return knowable && !problem->answers && oracle_can_compare(oracle);
}

bool deviation_exceeds(const Problem *problem, const Answer *answer, const Tensor *tensor, double limit) {
    double share = fmin(1, (double)answer->run_count / FIRST_RUNS);
    return element_is_float(tensor->type) && answer->run_count &&
           answer->summaries[tensor - problem->tensors].typical_deviation > limit * sqrt(share);
}

static SupportPrecision precision_of(ElementType type, double unit) {
    ElementRange range = element_range(type);
    return (SupportPrecision){unit, range.least, range.highest};
}

/* A negative `gain` turns each error round. */
static SupportRounding rounding_of(const Problem *problem, uint64_t seed, double gain) {
    ElementType stored = problem->stored_type;
    SupportPrecision arithmetic =
        stored == ELEMENT_F64 ? precision_of(stored, FINEST_UNIT) : precision_of(ELEMENT_F32, 0x1p-24);
    SupportPrecision exact = {0, 0, DBL_MAX};
    bool is_narrow = element_bytes(stored) == 2;
    SupportRounding rounding = {
        .seed = seed | 1,
        .arithmetic = arithmetic,
        .operands = problem->operand_unit > arithmetic.unit ? precision_of(stored, problem->operand_unit) : exact,
        .stored = is_narrow ? precision_of(stored, element_range(stored).unit) : exact};
    rounding.arithmetic.unit *= gain;
    rounding.operands.unit *= gain;
    rounding.stored.unit *= gain;
    return rounding;
}

static void set_rounding(Gpu *gpu, SupportRounding rounding) {
    CUDA(gpu, cuMemcpyHtoDAsync(gpu->rounding, &rounding, sizeof rounding, gpu->stream));
    gpu_wait(gpu);
}

static const Answer *run_rounded(Oracle *oracle, const Answer *answer, uint64_t seed, double gain) {
    Workspace *workspace = oracle->workspace;
    workspace_draw(workspace, &answer->drawing);
    if (!problem_has_operators(&workspace->problem)) {
        workspace_round(workspace, &answer->drawing, seed, gain);
        return oracle_evaluate(oracle, &answer->drawing);
    }
    set_rounding(workspace->gpu, rounding_of(&workspace->problem, seed, gain));
    const Answer *run = oracle_evaluate(oracle, &answer->drawing);
    set_rounding(workspace->gpu, (SupportRounding){0});
    return run;
}

/* A kernel reference may add in double precision, and so not show what a plain sum would lose. An output with far fewer
 * elements than an input is taken to be such a sum, as tuner/graph/rounding.lua has them. */
static double sum_gain(const Problem *problem, const Tensor *output) {
    double terms = 1;
    for (const Tensor *tensor = problem->tensors; tensor < problem->tensors + problem->tensor_count; tensor++)
        terms = fmax(terms, (double)tensor->count / (double)output->count);
    return element_is_float(output->type) ? 0.43 * sqrt(fmin(terms, 0x1p18) - 1) : 0;
}

/* `firsts` is NULL for a run that rounded. */
static void add_run(Oracle *oracle, Answer *answer, const Answer *run, const GuardedBuffer *firsts, int is_first,
                    double slope_weight) {
    const Problem *problem = &oracle->workspace->problem;
    for (size_t i = 0; i < problem->tensor_count; i++) {
        const Tensor *tensor = &problem->tensors[i];
        if (tensor->role == ROLE_INPUT)
            continue;
        SupportArray values = answer_array(run, problem, tensor), expected = answer_array(answer, problem, tensor);
        CUdeviceptr first = firsts ? firsts[i].address : 0;
        double gain = sum_gain(problem, tensor), sum_error = gain * tensor->unit / sqrt(3);
        double weight = slope_weight * hypot(1, gain * tensor->unit / problem->operand_unit);
        gpu_launch(
            oracle->workspace->gpu, SUPPORT_DEVIATE, tensor->count,
            (void *[]){&values, &expected, &answer->deviations[i].address, &first, &is_first, &weight, &sum_error});
    }
}

static void add_sample(Oracle *oracle, Answer *answer, const GuardedBuffer *firsts) {
    Workspace *workspace = oracle->workspace;
    uint64_t seed = random_next(&(Random){answer->drawing.seed + ++answer->run_count});
    if (problem_has_operators(&workspace->problem)) {
        add_run(oracle, answer, run_rounded(oracle, answer, seed, 1), NULL, false, 0);
        return;
    }
    for (int direction = 1; direction >= -1; direction -= 2) {
        workspace_draw(workspace, &answer->drawing);
        double weight = workspace_nudge(workspace, &answer->drawing, seed, direction,
                                        nudges_narrow(&workspace->problem, &answer->drawing));
        add_run(oracle, answer, oracle_evaluate(oracle, &answer->drawing), firsts, direction > 0, weight);
    }
}

/* Twisted inputs can make a clamp, a sigmoid or a softmax after a product into a step, narrower than the product's
 * error. Of the many elements near one, some are crossed by a right variant and by none of a few plain runs. */
static bool may_have_steps(const Oracle *oracle, const Drawing *drawing) {
    const Problem *problem = &oracle->workspace->problem;
    if (problem_has_operators(problem))
        return problem->stored_type != ELEMENT_F64 && !oracle_is_decisive(oracle, drawing);
    /* A kernel's nudges are magnified already, but for a narrower class. And its own rounding to 16 bits would make a
     * step of every element. */
    bool may = problem->operand_unit > element_range(ELEMENT_F32).unit && (drawing->stress || drawing->magnitude != 1);
    for (size_t i = 0; i < problem->tensor_count; i++)
        may &= problem->tensors[i].role == ROLE_INPUT || problem->tensors[i].type == ELEMENT_F32;
    return may;
}

/* Opposite errors reach a step on either side. The larger gain is surer to, and the smaller passes fewer others. */
static void add_magnified_sample(Oracle *oracle, Answer *answer) {
    Workspace *workspace = oracle->workspace;
    const Problem *problem = &workspace->problem;
    size_t turn = answer->magnified_count++;
    double gain = turn / MAGNIFIED_AT_ONCE % 2 ? 8 : 32;
    uint64_t seed = random_next(&(Random){answer->drawing.seed + MOST_RUNS + 1 + turn / 2});
    const Answer *run = run_rounded(oracle, answer, seed, turn % 2 ? -gain : gain);
    for (size_t i = 0; i < problem->tensor_count; i++) {
        const Tensor *tensor = &problem->tensors[i];
        if (tensor->role == ROLE_INPUT)
            continue;
        SupportArray values = answer_array(run, problem, tensor), expected = answer_array(answer, problem, tensor);
        gpu_launch(workspace->gpu, SUPPORT_FIND_STEPS, tensor->count,
                   (void *[]){&values, &expected, &answer->deviations[i].address, &answer->summaries[i].deviation_scale,
                              &gain});
    }
}

/* The typical deviation is a ratio of plain sums, which the few elements that jump at a threshold hardly move. */
static void summarise(Oracle *oracle, Answer *answer, size_t index) {
    Gpu *gpu = oracle->workspace->gpu;
    const Problem *problem = &oracle->workspace->problem;
    const Tensor *tensor = &problem->tensors[index];
    SupportArray array = {answer->deviations[index].address, (SupportWord)tensor->count, ELEMENT_F32};
    SupportFindings found = gpu_summarise(gpu, array, 0, false);
    Summary *summary = &answer->summaries[index];
    bool is_scaled = problem_has_operators(problem) && problem->stored_type == ELEMENT_F64;
    /* Until the first runs are complete, the missing ones count as exact. What passes so would pass with them too. */
    summary->deviation_scale =
        (is_scaled ? tensor->unit / FINEST_UNIT : 1) / sqrt(fmax(FIRST_RUNS, (double)answer->run_count));
    summary->typical_deviation = 2 * found.infinite_count > (SupportWord)tensor->count ? INFINITY
                                 : summary->magnitudes > 0
                                     ? summary->deviation_scale * found.magnitudes / summary->magnitudes
                                     : 0;
}

static void copy_guarded(Gpu *gpu, GuardedBuffer to, GuardedBuffer from) {
    if (to.address && from.address)
        CUDA(gpu, cuMemcpyDtoDAsync(to.address, from.address, (size_t)to.bytes, gpu->stream));
}

/* The reference needs the inout tensors' inputs, where a variant's results are. */
static GuardedBuffer *save_inouts(Workspace *workspace) {
    GuardedBuffer *saved = memory_new(workspace->problem.tensor_count, sizeof *saved);
    for (size_t i = 0; i < workspace->problem.tensor_count; i++) {
        const Tensor *tensor = &workspace->problem.tensors[i];
        if (tensor->role == ROLE_INOUT)
            saved[i] = guarded_allocate(workspace->gpu, tensor_bytes(tensor), "a variant's results");
        copy_guarded(workspace->gpu, saved[i], workspace->tensors[i]);
    }
    return saved;
}

/* Frees `saved`. */
static void restore_inouts(Workspace *workspace, GuardedBuffer *saved) {
    for (size_t i = 0; i < workspace->problem.tensor_count; i++)
        copy_guarded(workspace->gpu, saved[i].address ? workspace->tensors[i] : saved[i], saved[i]);
    gpu_wait(workspace->gpu);
    for (size_t i = 0; i < workspace->problem.tensor_count; i++)
        guarded_free(workspace->gpu, &saved[i]);
    free(saved);
}

static void prepare_output(Oracle *oracle, Answer *answer, size_t index, GuardedBuffer *first) {
    Workspace *workspace = oracle->workspace;
    const Tensor *tensor = &workspace->problem.tensors[index];
    const char *purpose = "a plain evaluation's errors";
    int64_t bytes = tensor->count * (int64_t)sizeof(float);
    if (!answer->deviations[index].address) {
        answer->deviations[index] = guarded_allocate(workspace->gpu, bytes, purpose);
        oracle->held_bytes += (double)bytes;
    }
    if (!answer->run_count)
        guarded_paint(workspace->gpu, answer->deviations[index], 0);
    if (!problem_has_operators(&workspace->problem))
        *first = guarded_allocate(workspace->gpu, bytes, purpose);
}

bool deviation_refine(Oracle *oracle, Answer *answer) {
    Workspace *workspace = oracle->workspace;
    size_t tensor_count = workspace->problem.tensor_count;
    size_t wanted = !answer->run_count ? 1 : answer->run_count < FIRST_RUNS ? 2 * answer->run_count : MOST_RUNS;
    bool magnifies = answer->run_count > FIRST_RUNS;
    if (!deviation_is_knowable(oracle, answer) ||
        (magnifies && (answer->magnified_count == MOST_MAGNIFIED || !may_have_steps(oracle, &answer->drawing))))
        return false;
    CHORE(workspace->gpu, CHORE_DEVIATIONS);
    GuardedBuffer *saved = save_inouts(workspace), *firsts = memory_new(tensor_count, sizeof *firsts);
    for (size_t i = 0; i < tensor_count; i++)
        if (workspace->problem.tensors[i].role != ROLE_INPUT)
            prepare_output(oracle, answer, i, &firsts[i]);
    double deadline_s = clock_now_s() + REFINING_LIMIT_S;
    for (int i = 0; magnifies && i < MAGNIFIED_AT_ONCE; i++)
        add_magnified_sample(oracle, answer);
    if (magnifies && clock_now_s() > deadline_s + REFINING_LIMIT_S)
        answer->magnified_count = MOST_MAGNIFIED;
    while (!magnifies && answer->run_count < wanted && (answer->run_count <= FIRST_RUNS || clock_now_s() < deadline_s))
        add_sample(oracle, answer, firsts);
    restore_inouts(workspace, saved);
    for (size_t i = 0; i < tensor_count; i++) {
        if (workspace->problem.tensors[i].role != ROLE_INPUT && !magnifies)
            summarise(oracle, answer, i);
        guarded_free(workspace->gpu, &firsts[i]);
    }
    free(firsts);
    return true;
}

const Answer *deviation_run_afresh(Oracle *oracle, const Answer *answer, uint64_t number) {
    Workspace *workspace = oracle->workspace;
    CHORE(workspace->gpu, CHORE_DEVIATIONS);
    GuardedBuffer *saved = save_inouts(workspace);
    const Answer *run = run_rounded(oracle, answer, random_next(&(Random){~answer->drawing.seed + number}), 1);
    restore_inouts(workspace, saved);
    return run;
}
