#include "gpu/worker/energy.h"

#include <math.h>
#include <stdlib.h>

#include "gpu/worker/power_meter.h"
#include "model/objective.h"

/* A graph repeats its plan for about this long, or the host's rate of launching would be what is measured. */
static const double LOAD_NS = 2e6;
/* A larger graph is slow to instantiate, and this many of the shortest kernels still outlast its launch. */
enum { LOAD_STEP_LIMIT = 512 };
enum { RESTORING_REPEATS = 16, RESTORING_WINDOWS = 3 };
/* A difference smaller than this share of what was measured is noise, and may be below zero. */
static const double RESOLUTION = 0.01;

typedef struct {
    Candidate *candidate;
    Load load;
    double *samples_nj, power_sum_w;
    size_t capacity;
} Runner;

typedef struct {
    Oracle *oracle;
    Runner *runners;
    size_t count;
    const cJSON *request;
    double restoring_nj;
} Race;

/* Each launch gets fresh inout tensors: left alone they might run to zero or infinity, which draws less power. With no
 * runnable, the graph only restores them. */
static CUresult capture_load(Oracle *oracle, Runnable *runnable, Load *load) {
    Gpu *gpu = oracle->workspace->gpu;
    CUgraph graph = NULL;
    CUDA(gpu, cuStreamBeginCapture(gpu->stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    bool queued = true;
    for (size_t i = 0; queued && i < load->repeats; i++) {
        workspace_draw_inout(oracle->workspace, &oracle->drawings[0]);
        queued = !runnable || runnable_queue_steps(runnable, runnable->plan->once_count, runnable->plan->step_count);
    }
    CUresult result = cuStreamEndCapture(gpu->stream, &graph);
    if (queued && result == CUDA_SUCCESS)
        result = cuGraphInstantiateWithFlags(&load->graph, graph, 0);
    if (graph)
        cuGraphDestroy(graph);
    return result;
}

/* Measured once for a problem, so that its error shifts every variant alike. */
static double restoring_nj(Oracle *oracle) {
    static Digest measured_problem;
    static double measured_nj;
    const Problem *problem = &oracle->workspace->problem;
    Gpu *gpu = oracle->workspace->gpu;
    bool has_inout = false;
    for (size_t i = 0; i < problem->tensor_count; i++)
        has_inout |= problem->tensors[i].role == ROLE_INOUT;
    if (!has_inout)
        return 0;
    if (digest_equal(measured_problem, problem_key(problem)))
        return measured_nj;
    Load load = {.repeats = RESTORING_REPEATS, .phase = PHASE_SUPPORT};
    gpu_check(gpu, capture_load(oracle, NULL, &load), "capturing the restoring of inout tensors");
    double samples_nj[RESTORING_WINDOWS];
    for (size_t i = 0; i < COUNT_OF(samples_nj); i++) {
        EnergyWindow window = power_meter_run(gpu, &load);
        samples_nj[i] = energy_window_launch_nj(&window);
    }
    cuGraphExecDestroy(load.graph);
    measured_problem = problem_key(problem);
    measured_nj = energy_summarise(samples_nj, COUNT_OF(samples_nj), 0).median_nj;
    return measured_nj;
}

static void prepare(Runner *runner, Oracle *oracle) {
    Candidate *candidate = runner->candidate;
    if (!candidate_stands(candidate))
        return;
    double repeats =
        fmin(LOAD_NS / candidate->trial.timing.span_ns, LOAD_STEP_LIMIT / fmax(1, (double)candidate->plan.step_count));
    runner->load = (Load){.repeats = (size_t)fmax(1, repeats), .phase = PHASE_CANDIDATE, .entry = candidate->entry};
    gpu_enter(oracle->workspace->gpu, PHASE_SUPPORT, 0);
    CUresult result = capture_load(oracle, &candidate->runnable, &runner->load);
    if (candidate_note_refusal(candidate) && result != CUDA_SUCCESS)
        candidate->trial =
            trial_failure(OUTCOME_REFUSED, arena_format(&candidate->arena, "repeating the plan in one graph: %s",
                                                        gpu_error_text(result).text));
}

/* Baselines compete with each other, and so do the rest. 0 while none has been measured. */
static double least_nj(const Entry *entries, size_t count, bool baselines) {
    double least = 0;
    for (const Entry *entry = entries; entry < entries + count; entry++) {
        const Energy *energy = &entry->candidate.trial.energy;
        if (entry->is_baseline == baselines && energy->samples && (least == 0 || energy->median_nj < least))
            least = energy->median_nj;
    }
    return least;
}

static bool takes_turn(const Entry *entry, const Entry *entries, const Race *race) {
    const Energy *so_far = &entry->candidate.trial.energy;
    if (!candidate_stands(&entry->candidate))
        return false;
    if (text_equal(json_string(race->request, "request", ""), "measure"))
        return energy_search_goes_on(so_far, json_number(race->request, "rival_nj", 0));
    return energy_finals_go_on(so_far, least_nj(entries, race->count, entry->is_baseline),
                               json_flag(race->request, "hurried"));
}

static void take_turn(Runner *runner, const Race *race) {
    Energy *energy = &runner->candidate->trial.energy;
    runnable_prepare(&runner->candidate->runnable);
    gpu_wait(race->oracle->workspace->gpu);
    EnergyWindow window = power_meter_run(race->oracle->workspace->gpu, &runner->load);
    double gross_nj = energy_window_launch_nj(&window);
    size_t count = energy->samples;
    ARRAY_PUSH(runner->samples_nj, count, runner->capacity, fmax(gross_nj - race->restoring_nj, RESOLUTION * gross_nj));
    runner->power_sum_w += energy_window_power_w(&window);
    *energy = energy_summarise(runner->samples_nj, count, runner->power_sum_w / (double)count);
}

void energy_measure(Entry *entries, size_t count, Oracle *oracle, const Timer *timer, const cJSON *request) {
    bool any = false;
    for (size_t i = 0; i < count; i++)
        any |= candidate_stands(&entries[i].candidate);
    if (objective_of(request) != OBJECTIVE_ENERGY || !any)
        return;
    /* Tracing lengthens every launch, and would gather millions of records. */
    timer_set_tracing(timer, false);
    Race race = {oracle, memory_new(count, sizeof(Runner)), count, request, restoring_nj(oracle)};
    for (size_t i = 0; i < count; i++) {
        race.runners[i].candidate = &entries[i].candidate;
        prepare(&race.runners[i], oracle);
    }
    for (size_t round = 0; any; round++) {
        any = false;
        for (size_t place = 0; place < count; place++) {
            /* The chip warms as the rounds go by, so every other one goes backward. */
            size_t index = round % 2 ? count - 1 - place : place;
            if (takes_turn(&entries[index], entries, &race)) {
                take_turn(&race.runners[index], &race);
                any = true;
            }
        }
    }
    for (Runner *runner = race.runners; runner < race.runners + count; runner++) {
        if (runner->load.graph)
            cuGraphExecDestroy(runner->load.graph);
        free(runner->samples_nj);
    }
    free(race.runners);
    timer_set_tracing(timer, true);
}
