#include "gpu/worker/oracle.h"

#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "base/random.h"

/* Each takes the square root of a magnitude whose answer the outputs' types cannot hold: 1e12 comes down to 1.5. */
enum { RETREATS = 6, STRESS_RETREATS = 3 };
/* Each wait renews the deadline, but on a shared GPU it also costs a turn, and a network has a thousand steps. */
enum { REFERENCE_WAITS = 8 };
/* A reference that takes this many times longer on a stress set than at first has hung on it. */
static const double PATIENCE = 10;
/* A network has dozens of stages on the GPU at once, whose references are quick. */
static const double STAGE_STRESS_BYTES = 64 << 20;
/* Of the GPU's memory: what answers leave for scratch memory and the libraries, and what those of stress sets take. */
static const double HEADROOM_PART = 0.1, STRESS_PART = 0.05;
/* Working ahead stops once the problem holds this part, which lets it stay beside its regions, or after this long. */
static const double AHEAD_PART = 0.35, AHEAD_S = 0.6;
enum { WRITTEN, SHARED, FIRST_SET };

SupportArray answer_array(const Answer *answer, const Problem *problem, const Tensor *tensor) {
    return (SupportArray){answer->expected[tensor - problem->tensors].address, (SupportWord)tensor->count,
                          tensor->expected_type};
}

const char *drawing_name(const Drawing *drawing) {
    return drawing->stress ? drawing->stress->name : drawing->set->name;
}

bool oracle_is_decisive(const Oracle *oracle, const Drawing *drawing) {
    return !drawing->stress && drawing->set == oracle->workspace->problem.sets && drawing->damping >= oracle->damping;
}

/* Copies `written`'s values on the way. */
static void summarise(Oracle *oracle, Answer *answer, const Answer *written, size_t index) {
    const Problem *problem = &oracle->workspace->problem;
    const Tensor *tensor = &problem->tensors[index];
    SupportFindings found =
        gpu_summarise(oracle->workspace->gpu, answer_array(written, problem, tensor),
                      written == answer ? 0 : answer->expected[index].address, tensor->may_be_infinite);
    Summary *summary = &answer->summaries[index];
    *summary = (Summary){.norm = sqrt(found.squares),
                         .magnitudes = found.magnitudes,
                         .finite_count = tensor->count - (int64_t)found.infinite_count,
                         .first_faulty = found.faulty_count ? (int64_t)~found.first_faulty_inverted : -1,
                         .is_constant = !found.differing_count,
                         .has_unwritten = found.unwritten_count > 0,
                         .checksum = found.checksum};
    memcpy(&summary->largest, &found.largest_bits, sizeof summary->largest);
}

void oracle_run_reference(Runnable *reference) {
    Gpu *gpu = reference->workspace->gpu;
    const Problem *problem = &reference->workspace->problem;
    /* Operators are the tuner's own; a plain kernel is the script's. */
    bool is_the_scripts = !problem_has_operators(problem);
    gpu->foreign_runs += is_the_scripts;
    size_t count = problem->reference.step_count, stride = is_the_scripts ? 1 : 1 + count / REFERENCE_WAITS;
    for (size_t i = 0; i < count; i += stride) {
        gpu_enter(gpu, is_the_scripts || gpu->set ? PHASE_REFERENCE : PHASE_SUPPORT, 0);
        runnable_queue_steps(reference, i, i + stride < count ? i + stride : count);
        CUresult result = cuStreamSynchronize(gpu->stream);
        if (reference->refusal || result != CUDA_SUCCESS)
            gpu_fail(gpu, is_the_scripts ? STATUS_BAD_INPUT : STATUS_ENVIRONMENT, "the reference failed: %s",
                     reference->refusal ? reference->refusal : gpu_error_text(result).text);
    }
    gpu_enter(gpu, PHASE_SUPPORT, 0);
}

static Answer *allocated(Oracle *oracle, Answer *answer) {
    const Problem *problem = &oracle->workspace->problem;
    if (answer->expected)
        return answer;
    answer->expected = arena_new(&oracle->arena, problem->tensor_count, sizeof(GuardedBuffer));
    answer->deviations = arena_new(&oracle->arena, problem->tensor_count, sizeof(GuardedBuffer));
    answer->summaries = arena_new(&oracle->arena, problem->tensor_count, sizeof(Summary));
    for (size_t i = 0; i < problem->tensor_count; i++)
        if (problem->tensors[i].role != ROLE_INPUT)
            answer->expected[i] = guarded_allocate(
                oracle->workspace->gpu, problem->tensors[i].count * element_bytes(problem->tensors[i].expected_type),
                "the reference's answer");
    oracle->held_bytes += (double)workspace_expected_bytes(oracle->workspace);
    return answer;
}

const Answer *oracle_evaluate(Oracle *oracle, const Drawing *drawing) {
    Workspace *workspace = oracle->workspace;
    Gpu *gpu = workspace->gpu;
    const Problem *problem = &workspace->problem;
    Answer *written = allocated(oracle, &oracle->answers[WRITTEN]);
    /* What the reference leaves unwritten is then NaN. */
    for (size_t i = 0; i < problem->tensor_count; i++)
        if (written->expected[i].address)
            guarded_paint(gpu, written->expected[i], 0xFFFF);
    for (size_t i = 0; problem->answers && i < problem->tensor_count; i++)
        if (written->expected[i].address)
            workspace_load_answer(workspace, &problem->tensors[i],
                                  answer_array(written, problem, &problem->tensors[i]));
    if (oracle->reference_scratch != workspace->scratch)
        runnable_release(&oracle->reference);
    if (!oracle->reference.plan)
        runnable_bind(&oracle->reference, workspace, &problem->reference, oracle->settings.binaries, written->expected);
    oracle->reference_scratch = workspace->scratch;
    bool may_fail = oracle->settings.is_tentative || (drawing->stress && !problem_has_operators(problem));
    double start_s = clock_now_s();
    gpu->set = may_fail ? drawing_name(drawing) : NULL;
    gpu->patience_s = PATIENCE * oracle->first_run_s;
    oracle_run_reference(&oracle->reference);
    gpu->set = NULL;
    oracle->first_run_s = oracle->first_run_s > 0 ? oracle->first_run_s : clock_now_s() - start_s;
    gpu_free_bytes(gpu);
    /* A script's kernel may keep something in its module from one launch to the next. */
    if (!problem_has_operators(problem))
        runnable_release(&oracle->reference);
    return written;
}

static void work_out(Oracle *oracle, Answer *answer, const Drawing *drawing) {
    Gpu *gpu = oracle->workspace->gpu;
    CHORE(gpu, CHORE_REFERENCE);
    workspace_draw(oracle->workspace, drawing);
    const Answer *written = oracle_evaluate(oracle, drawing);
    answer->drawing = *drawing;
    answer->run_count = answer->magnified_count = 0;
    for (size_t i = 0; i < oracle->workspace->problem.tensor_count; i++)
        if (answer->expected[i].address)
            summarise(oracle, answer, written, i);
}

bool oracle_can_compare(const Oracle *oracle) {
    return oracle->answer_count > SHARED;
}

Answer *oracle_answer(Oracle *oracle, const Drawing *drawing) {
    const Problem *problem = &oracle->workspace->problem;
    size_t set = drawing->stress ? problem->set_count + (size_t)(drawing->stress - oracle->stress_sets)
                                 : (size_t)(drawing->set - problem->sets);
    bool has_place = FIRST_SET + set < oracle->answer_count && drawing_equal(drawing, &oracle->drawings[set]);
    Answer *answer = &oracle->answers[has_place ? FIRST_SET + set : oracle_can_compare(oracle) ? SHARED : WRITTEN];
    oracle->latest = answer;
    if (!drawing_equal(&allocated(oracle, answer)->drawing, drawing))
        work_out(oracle, answer, drawing);
    return answer;
}

bool oracle_forget_if_damaged(Oracle *oracle, Answer *answer) {
    const Problem *problem = &oracle->workspace->problem;
    for (size_t i = 0; i < problem->tensor_count; i++)
        if (answer->expected[i].address &&
            gpu_summarise(oracle->workspace->gpu, answer_array(answer, problem, &problem->tensors[i]), 0, false)
                    .checksum != answer->summaries[i].checksum)
            answer->drawing.set = NULL;
    return !answer->drawing.set;
}

/* Whether the output's type can hold its answer; with `comfortably`, also with all the type's precision. */
static bool fits(const Tensor *tensor, const Summary *summary, bool comfortably) {
    ElementRange range = element_range(tensor->type);
    /* An f64 answer's squares are summed. */
    double most = fmin(fmax(range.highest, -range.lowest), 1e150);
    if (summary->first_faulty >= 0 || summary->largest > most)
        return false;
    if (!comfortably || summary->largest == 0)
        return true;
    if (!element_is_float(tensor->type))
        return summary->largest <= range.highest;
    double least = tensor->type == ELEMENT_F16 ? 0x1p-11 : tensor->type == ELEMENT_F64 ? 1e-140 : 1e-30;
    least = element_bytes(tensor->type) == 1 ? range.least / range.unit : least;
    return 16 * summary->largest <= most && summary->norm / sqrt((double)tensor->count) >= least;
}

static const Tensor *find_unfit(Oracle *oracle, const Drawing *drawing, bool comfortably) {
    const Problem *problem = &oracle->workspace->problem;
    const Answer *answer = oracle_answer(oracle, drawing);
    for (size_t i = 0; i < problem->tensor_count; i++)
        if (problem->tensors[i].role != ROLE_INPUT && !fits(&problem->tensors[i], &answer->summaries[i], comfortably))
            return &problem->tensors[i];
    return NULL;
}

static _Noreturn void blame_script(Oracle *oracle, const Drawing *drawing, const Tensor *unfit) {
    Gpu *gpu = oracle->workspace->gpu;
    const Summary *summary = &oracle_answer(oracle, drawing)->summaries[unfit - oracle->workspace->problem.tensors];
    if (summary->has_unwritten)
        gpu_fail(gpu, STATUS_BAD_INPUT,
                 "the reference leaves part of '%s' unwritten, from %s[%lld]; if the kernel is meant to leave some "
                 "elements as they were, declare it with inout in place of output",
                 unfit->name, unfit->name, (long long)summary->first_faulty);
    if (summary->first_faulty >= 0)
        gpu_fail(gpu, STATUS_BAD_INPUT,
                 "the reference is not finite at %s[%lld] on input set '%s'; give the inputs distributions that it can "
                 "take, with :from%s",
                 unfit->name, (long long)summary->first_faulty, drawing->set->name,
                 unfit->may_be_infinite ? "" : ", or if infinities are meant, mark the output :infinite()");
    gpu_fail(gpu, STATUS_BAD_INPUT, "the reference reaches %g in '%s' on input set '%s', which %s cannot hold",
             summary->largest, unfit->name, drawing->set->name, element_names[unfit->type]);
}

/* `drawing` may be a standing one, whose answer is then left in its own place. */
static bool settle_own(Oracle *oracle, Drawing *drawing) {
    for (size_t i = 0; drawing->magnitude != 1 && i < RETREATS && find_unfit(oracle, drawing, true); i++)
        drawing->magnitude = sqrt(drawing->magnitude);
    const Tensor *unfit = oracle->workspace->problem.is_region ? NULL : find_unfit(oracle, drawing, false);
    if (unfit && !oracle->settings.is_tentative)
        blame_script(oracle, drawing, unfit);
    return !unfit;
}

static bool has_nan(Oracle *oracle, const Drawing *drawing, const Tensor *output) {
    return oracle_answer(oracle, drawing)->summaries[output - oracle->workspace->problem.tensors].first_faulty >= 0;
}

/* A reference that is not finite may be outside its domain, which caution mends, or too far out, which a retreat does.
 */
static bool settle_stress(Oracle *oracle, Drawing *drawing) {
    if (drawing->stress->twist >= TWIST_NAN)
        return true;
    for (size_t retreats = 0;; retreats++, drawing->magnitude = sqrt(drawing->magnitude)) {
        bool is_last = retreats == STRESS_RETREATS || drawing->magnitude == 1;
        drawing->caution = 0;
        const Tensor *unfit = find_unfit(oracle, drawing, !is_last);
        for (; unfit && drawing->caution < STRESS_CAUTION_LIMIT && has_nan(oracle, drawing, unfit);
             unfit = find_unfit(oracle, drawing, !is_last))
            drawing->caution++;
        if (!unfit || is_last)
            return !unfit;
    }
}

const Drawing *oracle_standing(Oracle *oracle, size_t set) {
    Drawing *drawing = &oracle->drawings[set];
    if (oracle->states[set] == SET_UNSETTLED)
        oracle->states[set] =
            (drawing->stress ? settle_stress : settle_own)(oracle, drawing) ? SET_SETTLED : SET_SKIPPED;
    return oracle->states[set] == SET_SETTLED ? drawing : NULL;
}

Drawing oracle_fresh_drawing(Oracle *oracle, size_t set, uint64_t seed) {
    Drawing drawing = oracle->drawings[set];
    drawing.seed ^= random_next(&(Random){seed});
    settle_own(oracle, &drawing);
    return drawing;
}

/* Beyond the least, answers only save time. Beside other runs they take half as much, and stress sets get few. */
static size_t count_answers(const Oracle *oracle, double stress_part) {
    Gpu *gpu = oracle->workspace->gpu;
    double bytes = (double)workspace_expected_bytes(oracle->workspace), all_bytes = (double)gpu->device.memory_bytes;
    double spare_bytes = (double)gpu_free_bytes(gpu) - ORACLE_LEAST_ANSWERS * bytes;
    if (spare_bytes < 0)
        return 1;
    bool has_peers = sharing_has_peers(&gpu->sharing);
    double affordable = fmax(0, spare_bytes - HEADROOM_PART * all_bytes) / (has_peers ? 2 : 1) / (1.5 * bytes);
    double stress_bytes = oracle->settings.is_stage || has_peers ? STAGE_STRESS_BYTES : stress_part * all_bytes;
    double wanted =
        fmin((double)oracle->set_count, (double)oracle->workspace->problem.set_count + stress_bytes / (1.5 * bytes));
    return FIRST_SET + (size_t)fmin(affordable, wanted);
}

static SetState first_state(const Oracle *oracle, const Drawing *drawing) {
    JSON_EACH (name, oracle->settings.skipped)
        if (text_equal(name->valuestring, drawing_name(drawing)))
            return SET_SKIPPED;
    return oracle->workspace->problem.has_reference ? SET_UNSETTLED : SET_SETTLED;
}

void oracle_open(Oracle *oracle, Workspace *workspace, OracleSettings settings) {
    const Problem *problem = &workspace->problem;
    *oracle = (Oracle){.workspace = workspace, .settings = settings};
    oracle->set_count = problem->set_count + stress_sets(problem, oracle->stress_sets);
    oracle->drawings = arena_new(&oracle->arena, oracle->set_count, sizeof(Drawing));
    oracle->states = arena_new(&oracle->arena, oracle->set_count, sizeof(SetState));
    oracle->answer_count = problem->has_reference ? count_answers(oracle, STRESS_PART) : 0;
    oracle->answers = arena_new(&oracle->arena, FIRST_SET + oracle->set_count, sizeof(Answer));
    for (size_t i = 0; i < oracle->set_count; i++) {
        Drawing *drawing = &oracle->drawings[i];
        drawing->stress = i < problem->set_count ? NULL : &oracle->stress_sets[i - problem->set_count];
        drawing->set = &problem->sets[drawing->stress ? 0 : i];
        drawing->magnitude = drawing->stress ? drawing->stress->magnitude : drawing->set->magnitude;
        drawing->seed = digest_add((Digest){0}, drawing_name(drawing)).low;
        oracle->states[i] = first_state(oracle, drawing);
    }
    /* Other runs go by what is free. */
    for (size_t i = 0;
         i < oracle->answer_count && i < FIRST_SET && (double)workspace_expected_bytes(workspace) > STAGE_STRESS_BYTES;
         i++)
        allocated(oracle, &oracle->answers[i]);
    for (size_t i = 0; i < problem->set_count; i++)
        oracle_standing(oracle, i);
}

void oracle_work_ahead(Oracle *oracle) {
    double held_bytes = (double)workspace_held_bytes(oracle->workspace) + oracle->held_bytes;
    double part = AHEAD_PART - held_bytes / (double)oracle->workspace->gpu->device.memory_bytes;
    size_t count = oracle->answer_count > FIRST_SET && part > 0 ? count_answers(oracle, part) : 0;
    oracle->answer_count = count > oracle->answer_count ? count : oracle->answer_count;
    double until_s = clock_now_s() + AHEAD_S;
    for (size_t set = 0; FIRST_SET + set < oracle->answer_count && clock_now_s() < until_s; set++) {
        oracle_standing(oracle, set);
        if (oracle->states[set] == SET_SETTLED)
            oracle_answer(oracle, &oracle->drawings[set]);
    }
}

static void free_answer(Oracle *oracle, Answer *answer) {
    for (size_t i = 0; answer->expected && i < oracle->workspace->problem.tensor_count; i++) {
        oracle->held_bytes -= (double)(answer->expected[i].bytes + answer->deviations[i].bytes);
        guarded_free(oracle->workspace->gpu, &answer->expected[i]);
        guarded_free(oracle->workspace->gpu, &answer->deviations[i]);
    }
    *answer = (Answer){0};
}

void oracle_shed(Oracle *oracle) {
    for (size_t i = FIRST_SET; i < FIRST_SET + oracle->set_count && oracle->answers; i++)
        if (&oracle->answers[i] != oracle->latest)
            free_answer(oracle, &oracle->answers[i]);
    oracle->answer_count = oracle->answer_count < FIRST_SET ? oracle->answer_count : FIRST_SET;
}

void oracle_close(Oracle *oracle) {
    runnable_release(&oracle->reference);
    for (size_t i = 0; i < FIRST_SET + oracle->set_count; i++)
        free_answer(oracle, &oracle->answers[i]);
    arena_free(&oracle->arena);
    *oracle = (Oracle){0};
}
