#include "gpu/worker/oracle.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "base/random.h"

/* An output of few elements can come out near zero by chance, where any rounding is a large relative error. The
 * largest of several drawings is well conditioned. */
enum { FEW_ELEMENTS = 64, DRAWINGS_FOR_FEW = 6 };
/* Each takes the square root of a magnitude whose answer the outputs' types cannot hold: 1e12 comes down to 1.5. */
enum { RETREATS = 6 };
/* Each wait renews the deadline, but on a shared GPU it also costs a turn, and a network has a thousand steps. */
enum { REFERENCE_WAITS = 8 };

SupportArray answer_array(const Answer *answer, const Problem *problem, const Tensor *tensor) {
    return (SupportArray){answer->expected[tensor - problem->tensors].address, (SupportWord)tensor->count,
                          tensor->expected_type};
}

static void summarise(Oracle *oracle, Answer *answer, size_t index) {
    Gpu *gpu = oracle->workspace->gpu;
    const Problem *problem = &oracle->workspace->problem;
    SupportArray array = answer_array(answer, problem, &problem->tensors[index]);
    SupportFindings found =
        gpu_inspect(gpu, SUPPORT_SUMMARISE, (int64_t)array.count, (void *[]){&array, &gpu->findings});
    Summary *summary = &answer->summaries[index];
    *summary = (Summary){.norm = sqrt(found.squares),
                         .first_not_finite = found.faulty_count ? (int64_t)~found.first_faulty_inverted : -1,
                         .is_constant = !found.differing_count,
                         .checksum = region_checksum(gpu, answer->expected[index])};
    memcpy(&summary->largest, &found.largest_bits, sizeof summary->largest);
}

void oracle_run_reference(Runnable *reference) {
    Gpu *gpu = reference->workspace->gpu;
    const Problem *problem = &reference->workspace->problem;
    /* Operators are the tuner's own; a plain kernel is the script's. */
    bool is_the_scripts = !*problem->reference_identity;
    size_t count = problem->reference.step_count, stride = is_the_scripts ? 1 : 1 + count / REFERENCE_WAITS;
    for (size_t i = 0; i < count; i += stride) {
        gpu_enter(gpu, is_the_scripts ? PHASE_REFERENCE : PHASE_SUPPORT, 0);
        runnable_queue_steps(reference, i, i + stride < count ? i + stride : count);
        CUresult result = cuStreamSynchronize(gpu->stream);
        if (reference->refusal || result != CUDA_SUCCESS)
            gpu_fail(gpu, is_the_scripts ? STATUS_BAD_INPUT : STATUS_ENVIRONMENT, "the reference failed: %s",
                     reference->refusal ? reference->refusal : gpu_error_text(result).text);
    }
    gpu_enter(gpu, PHASE_SUPPORT, 0);
}

/* A reference that stays bound always writes the spare answer, from which the others are copied. */
static void work_out(Oracle *oracle, Answer *answer) {
    Workspace *workspace = oracle->workspace;
    Gpu *gpu = workspace->gpu;
    const Problem *problem = &workspace->problem;
    bool stays_bound = *problem->reference_identity && oracle->answer_count > problem->set_count;
    Answer *written = stays_bound ? &oracle->answers[oracle->answer_count - 1] : answer;
    workspace_draw(workspace, &answer->drawing, false);
    /* What the reference leaves unwritten is then NaN. */
    for (size_t i = 0; i < problem->tensor_count; i++)
        if (written->expected[i].address)
            region_paint(gpu, written->expected[i], 0xFFFF);
    for (size_t i = 0; problem->answers && i < problem->tensor_count; i++)
        if (written->expected[i].address)
            workspace_load_answer(workspace, &problem->tensors[i],
                                  answer_array(written, problem, &problem->tensors[i]));
    if (oracle->reference_scratch != workspace->scratch)
        runnable_release(&oracle->reference);
    if (!oracle->reference.plan)
        runnable_bind(&oracle->reference, workspace, &problem->reference, oracle->binaries, written->expected);
    oracle->reference_scratch = workspace->scratch;
    oracle_run_reference(&oracle->reference);
    gpu_free_bytes(gpu);
    if (!stays_bound)
        runnable_release(&oracle->reference);
    if (written != answer)
        written->drawing.set = NULL;
    for (size_t i = 0; i < problem->tensor_count; i++) {
        Region region = answer->expected[i];
        if (region.address && written != answer)
            CUDA(gpu,
                 cuMemcpyDtoDAsync(region.address, written->expected[i].address, (size_t)region.bytes, gpu->stream));
        if (region.address)
            summarise(oracle, answer, i);
    }
}

static bool same_drawing(const Drawing *left, const Drawing *right) {
    return left->set == right->set && left->seed == right->seed && left->magnitude == right->magnitude &&
           left->perturbed == right->perturbed;
}

Answer *oracle_answer(Oracle *oracle, const Drawing *drawing) {
    size_t set = (size_t)(drawing->set - oracle->workspace->problem.sets), spare = oracle->answer_count - 1;
    Answer *answer = &oracle->answers[same_drawing(drawing, &oracle->drawings[set]) && set < spare ? set : spare];
    if (!same_drawing(&answer->drawing, drawing)) {
        answer->drawing = *drawing;
        work_out(oracle, answer);
    }
    return answer;
}

bool oracle_forget_if_damaged(Oracle *oracle, Answer *answer) {
    for (size_t i = 0; i < oracle->workspace->problem.tensor_count; i++)
        if (answer->expected[i].address &&
            region_checksum(oracle->workspace->gpu, answer->expected[i]) != answer->summaries[i].checksum)
            answer->drawing.set = NULL;
    return !answer->drawing.set;
}

static double largest_magnitude(ElementType type) {
    if (element_is_float(type))
        /* An f64 answer's squares are summed. */
        return type == ELEMENT_F16 ? 65504 : type == ELEMENT_F64 ? 1e150 : FLT_MAX;
    bool is_signed = element_names[type][0] == 'i';
    return ldexp(1, 8 * (int)element_bytes(type) - is_signed) - !is_signed;
}

/* Whether the output's type can hold its answer; with `comfortably`, also with all the type's precision. */
static bool fits(const Tensor *tensor, const Summary *summary, bool comfortably) {
    double most = largest_magnitude(tensor->type);
    if (summary->first_not_finite >= 0 || summary->largest > most)
        return false;
    if (!comfortably || !element_is_float(tensor->type) || summary->largest == 0)
        return true;
    double least = tensor->type == ELEMENT_F16 ? 0x1p-11 : tensor->type == ELEMENT_F64 ? 1e-140 : 1e-30;
    return 16 * summary->largest <= most && summary->norm / sqrt((double)tensor->count) >= least;
}

static const Tensor *find_unfit(const Problem *problem, const Answer *answer, bool comfortably) {
    for (size_t i = 0; i < problem->tensor_count; i++)
        if (problem->tensors[i].role != ROLE_INPUT && !fits(&problem->tensors[i], &answer->summaries[i], comfortably))
            return &problem->tensors[i];
    return NULL;
}

static Drawing best_conditioned(Oracle *oracle, Drawing drawing) {
    const Problem *problem = &oracle->workspace->problem;
    Random seeds = {drawing.seed};
    Drawing best = drawing;
    double best_norm = -1;
    for (size_t attempt = 0; attempt < DRAWINGS_FOR_FEW; attempt++, drawing.seed = random_next(&seeds)) {
        double norm = INFINITY;
        for (size_t i = 0; i < problem->tensor_count; i++)
            if (problem->tensors[i].role != ROLE_INPUT && problem->tensors[i].count <= FEW_ELEMENTS)
                norm = fmin(norm, oracle_answer(oracle, &drawing)->summaries[i].norm);
        if (norm > best_norm) {
            best = drawing;
            best_norm = norm;
        }
    }
    return best;
}

/* `drawing` may be a standing one, whose answer is then left in its own place. */
static void settle(Oracle *oracle, Drawing *drawing) {
    const Problem *problem = &oracle->workspace->problem;
    *drawing = best_conditioned(oracle, *drawing);
    for (size_t i = 0;
         drawing->magnitude != 1 && i < RETREATS && find_unfit(problem, oracle_answer(oracle, drawing), true); i++)
        drawing->magnitude = sqrt(drawing->magnitude);
    const Answer *answer = oracle_answer(oracle, drawing);
    const Tensor *unfit = find_unfit(problem, answer, false);
    if (!unfit)
        return;
    const Summary *summary = &answer->summaries[unfit - problem->tensors];
    if (summary->first_not_finite >= 0)
        gpu_fail(oracle->workspace->gpu, STATUS_BAD_INPUT,
                 "the reference is not finite at %s[%lld] on input set '%s'; give the inputs "
                 "distributions that it can take, with :from",
                 unfit->name, (long long)summary->first_not_finite, drawing->set->name);
    gpu_fail(oracle->workspace->gpu, STATUS_BAD_INPUT,
             "the reference reaches %g in '%s' on input set '%s', which %s cannot hold", summary->largest, unfit->name,
             drawing->set->name, element_names[unfit->type]);
}

Drawing oracle_fresh_drawing(Oracle *oracle, size_t set, uint64_t seed) {
    Drawing drawing = oracle->drawings[set];
    drawing.seed ^= random_next(&(Random){seed});
    settle(oracle, &drawing);
    return drawing;
}

static void allocate_answers(Oracle *oracle) {
    Workspace *workspace = oracle->workspace;
    const Problem *problem = &workspace->problem;
    /* One for each set and a spare, in at most a third of what is free: candidates need scratch memory too. */
    size_t affordable = (size_t)(gpu_free_bytes(workspace->gpu) / 3 / workspace_expected_bytes(workspace));
    oracle->answer_count = affordable > problem->set_count ? problem->set_count + 1 : affordable ? affordable : 1;
    oracle->answers = arena_new(&oracle->arena, oracle->answer_count, sizeof(Answer));
    for (Answer *answer = oracle->answers; answer < oracle->answers + oracle->answer_count; answer++) {
        answer->expected = arena_new(&oracle->arena, problem->tensor_count, sizeof(Region));
        answer->summaries = arena_new(&oracle->arena, problem->tensor_count, sizeof(Summary));
        for (size_t i = 0; i < problem->tensor_count; i++)
            if (problem->tensors[i].role != ROLE_INPUT)
                answer->expected[i] = region_allocate(
                    workspace->gpu, problem->tensors[i].count * element_bytes(problem->tensors[i].expected_type),
                    "the reference's answer");
    }
}

void oracle_open(Oracle *oracle, Workspace *workspace, const cJSON *binaries) {
    const Problem *problem = &workspace->problem;
    *oracle = (Oracle){.workspace = workspace, .binaries = binaries};
    oracle->drawings = arena_new(&oracle->arena, problem->set_count, sizeof(Drawing));
    if (problem->has_reference)
        allocate_answers(oracle);
    for (size_t i = 0; i < problem->set_count; i++) {
        const InputSet *set = &problem->sets[i];
        oracle->drawings[i] =
            (Drawing){.set = set, .seed = digest_add((Digest){0}, set->name).low, .magnitude = set->magnitude};
        if (problem->has_reference)
            settle(oracle, &oracle->drawings[i]);
    }
}

void oracle_close(Oracle *oracle) {
    runnable_release(&oracle->reference);
    for (size_t i = 0; i < oracle->answer_count; i++)
        for (size_t j = 0; j < oracle->workspace->problem.tensor_count; j++)
            region_free(oracle->workspace->gpu, &oracle->answers[i].expected[j]);
    arena_free(&oracle->arena);
    *oracle = (Oracle){0};
}
