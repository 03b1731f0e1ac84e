#include "schedule/evaluator.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "schedule/verdict.h"

/* Costs are kept as floats. */
static const double LEADER_ROUNDING = 1.001;

typedef struct {
    Part *part;
    Config config;
    Build build;       /* its trial becomes the verdict */
    GpuClient *client; /* while it is measured */
    double sent_s;
} Proposal;

struct Evaluator {
    const Testbed *task;
    const SearchFrame *frame;
    EvaluatorPolicy policy;
    Proposal **pending; /* oldest first */
    size_t count, capacity;
};

Evaluator *evaluator_create(const Testbed *task, const SearchFrame *frame, EvaluatorPolicy policy) {
    Evaluator *evaluator = memory_new(1, sizeof *evaluator);
    *evaluator = (Evaluator){.task = task, .frame = frame, .policy = policy};
    return evaluator;
}

static void drop(Evaluator *evaluator, size_t index) {
    Proposal **slot = &evaluator->pending[index];
    (*slot)->part->pending--;
    build_release(&(*slot)->build);
    free(*slot);
    memmove(slot, slot + 1, (--evaluator->count - index) * sizeof(Proposal *));
}

void evaluator_abandon(Evaluator *evaluator) {
    for (size_t i = evaluator->count; i-- > 0;)
        if (!evaluator->pending[i]->client)
            drop(evaluator, i);
}

void evaluator_free(Evaluator *evaluator) {
    while (evaluator->count)
        drop(evaluator, evaluator->count - 1);
    free(evaluator->pending);
    free(evaluator);
}

bool evaluator_submit(Evaluator *evaluator, Part *part, const Config *config, Build *build, Error *error) {
    Compiler *compiler = part->testbed->workers->compiler;
    const Device *device = &part->testbed->instance->device;
    if (!testbed_compile(part->testbed, &(bool){false}, error))
        return false;
    Proposal *proposal = memory_new(1, sizeof *proposal);
    *proposal = (Proposal){.part = part, .config = *config, .build = *build};
    *build = (Build){0};
    ARRAY_PUSH(evaluator->pending, evaluator->count, evaluator->capacity, proposal);
    part->pending++;
    double floor_ns = device_floor_ns(device, &proposal->build.plan.work);
    if (floor_ns > 0)
        part->floor_ns = part->floor_ns > 0 ? fmin(part->floor_ns, floor_ns) : floor_ns;
    build_start(&proposal->build, compiler, device, false);
    build_check(&proposal->build);
    return compiler_advance(compiler, error);
}

bool evaluator_try(Evaluator *evaluator, Part *part, const Config *config, Error *error) {
    SCOPED(build_release) Build build = {0};
    double start_s = clock_now_s();
    bool submitted = instance_plan(part->testbed->instance, config, &build.arena, &build.plan, error) &&
                     evaluator_submit(evaluator, part, config, &build, error);
    evaluator->frame->totals->planning_s += clock_now_s() - start_s;
    return submitted;
}

size_t evaluator_pending(const Evaluator *evaluator) {
    return evaluator->count;
}

/* Compiles end in bursts, which a longer queue before the GPUs absorbs. */
bool evaluator_has_room(const Evaluator *evaluator) {
    const EvaluatorPolicy *policy = &evaluator->policy;
    const Compiler *compiler = evaluator->task->workers->compiler;
    size_t jobs = compiler_jobs(compiler), backlog = compiler_backlog(compiler), gpus = evaluator->task->client_count;
    size_t ready = 0;
    for (size_t i = 0; i < evaluator->count; i++)
        ready += evaluator->pending[i]->build.finished;
    return !evaluator->count || (backlog < jobs && ready < policy->ready_a_gpu * gpus + (backlog ? jobs : 0) &&
                                 evaluator->count < policy->pending_a_gpu * gpus + policy->pending_a_job * jobs);
}

/* Both set `*ended` once the proposal's trial is its verdict. */
static bool take_reply(Proposal *proposal, bool *ended, Error *error) {
    Testbed *testbed = proposal->part->testbed;
    SCOPED(json_free) cJSON *reply = gpu_client_take_reply(proposal->client);
    *ended = reply != NULL;
    if (reply)
        testbed_note_reply(testbed, proposal->client);
    return !reply || verdict_read(reply, testbed->objective, &proposal->build, error);
}

static bool judge_without_gpu(const Evaluator *evaluator, Proposal *proposal, bool *ended, Error *error) {
    const TrialIndex *trials = proposal->part->trials;
    Build *build = &proposal->build;
    *ended = build_check(build) && build->trial.outcome != OUTCOME_TIMED;
    const TrialEntry *twin = build->finished && !*ended ? trial_index_find_binary(trials, build->binary_key) : NULL;
    *ended |= twin != NULL;
    evaluator->frame->totals->shared_measurements += twin != NULL;
    return !twin || trial_index_read(trials, twin, &build->arena, NULL, &build->trial, error);
}

/* Of the proposals that are on a GPU, or of the others. Sets `*lost_a_worker`, or leaves it. */
static bool record_verdicts(Evaluator *evaluator, bool on_gpu, bool *lost_a_worker, Error *error) {
    for (size_t i = 0; i < evaluator->count;) {
        Proposal *proposal = evaluator->pending[i];
        bool ended = false;
        if (on_gpu == (proposal->client != NULL) &&
            !(on_gpu ? take_reply(proposal, &ended, error) : judge_without_gpu(evaluator, proposal, &ended, error)))
            return false;
        if (!ended) {
            i++;
            continue;
        }
        double measure_s = on_gpu ? clock_now_s() - proposal->sent_s : 0;
        if (!part_record(proposal->part, &proposal->config, &proposal->build, measure_s, error))
            return false;
        if (evaluator->policy.observe)
            evaluator->policy.observe(evaluator->policy.context, proposal->part, &proposal->config);
        evaluator->frame->totals->new_trials++;
        Outcome outcome = proposal->build.trial.outcome;
        *lost_a_worker |= outcome == OUTCOME_FAULT || outcome == OUTCOME_HANG;
        drop(evaluator, i);
    }
    return true;
}

/* They were proposed before their family's latest fault. */
static void drop_given_up(Evaluator *evaluator) {
    const EvaluatorPolicy *policy = &evaluator->policy;
    for (size_t i = evaluator->count; policy->is_given_up && i-- > 0;) {
        const Proposal *proposal = evaluator->pending[i];
        if (!proposal->client && policy->is_given_up(policy->context, proposal->part, &proposal->config)) {
            search_observe(proposal->part->search, &proposal->config, INFINITY);
            drop(evaluator, i);
        }
    }
}

/* A worker that refuses a problem does not know its name. */
static bool name_refused_stage(const Evaluator *evaluator, Error *error) {
    for (size_t i = 0; i < evaluator->count && error->status == STATUS_BAD_INPUT; i++) {
        const Proposal *proposal = evaluator->pending[i];
        if (proposal->client && !proposal->client->problem_reply && proposal->part->testbed->task)
            return error_wrap(error, "stage %s", testbed_stage(proposal->part->testbed));
    }
    return false;
}

/* Replies come first, so that the twins of what was measured share its result at once. */
bool evaluator_collect(Evaluator *evaluator, bool wait, Error *error) {
    Workers *workers = evaluator->task->workers;
    bool lost_a_worker = false;
    if (!(wait ? workers_wait(workers, error) : workers_advance(workers, error)))
        return name_refused_stage(evaluator, error);
    if (!record_verdicts(evaluator, true, &lost_a_worker, error) ||
        !record_verdicts(evaluator, false, &lost_a_worker, error))
        return false;
    if (lost_a_worker)
        drop_given_up(evaluator);
    evaluator->frame->tick(evaluator->frame->context);
    return true;
}

/* Whether that client has a proposal; with NULL, any. */
static bool is_measuring(const Evaluator *evaluator, const GpuClient *client) {
    for (size_t i = 0; i < evaluator->count; i++)
        if (evaluator->pending[i]->client && (!client || evaluator->pending[i]->client == client))
            return true;
    return false;
}

/* Not while a twin is being measured, or has been: it then shares that result. */
static bool is_ready(const Evaluator *evaluator, const Proposal *proposal) {
    const Build *build = &proposal->build;
    for (size_t i = 0; i < evaluator->count; i++) {
        const Proposal *other = evaluator->pending[i];
        if (other->client && other->part == proposal->part && digest_equal(other->build.binary_key, build->binary_key))
            return false;
    }
    return build->finished && build->trial.outcome == OUTCOME_TIMED &&
           !trial_index_find_binary(proposal->part->trials, build->binary_key);
}

static void measure(Proposal *proposal, GpuClient *client) {
    Testbed *testbed = proposal->part->testbed;
    const double *best_cost = proposal->part->trials->best_cost;
    cJSON *request = cJSON_CreateObject();
    json_set_string(request, "request", "measure");
    json_set(request, "build", build_encode(&proposal->build));
    /* The best of each family is reported, so a variant races its own. */
    json_set_number(request, testbed->objective == OBJECTIVE_TIME ? "rival_ns" : "rival_nj",
                    best_cost ? best_cost[proposal->config.family] : 0);
    objective_mark(testbed->objective, request);
    /* A stage has no finals of its own, and even a loser may be the one that works in the network. */
    json_set_bool(request, "thorough", testbed->task && !testbed->instance->is_whole);
    if (testbed_is_costly(testbed)) {
        double leader_ns = proposal->part->variant_count ? proposal->part->variants[0].cost : 0;
        json_set_number(request, "rival_ns", leader_ns);
        json_set_number(request, "leader_ns", LEADER_ROUNDING * leader_ns);
    }
    testbed_occupy(testbed, client);
    proposal->client = client;
    proposal->sent_s = clock_now_s();
    gpu_client_send(client, request);
}

/* The oldest that is ready of the client's present problem, or else of any. */
static bool start_measuring(Evaluator *evaluator, GpuClient *client, Error *error) {
    Proposal *next = NULL;
    for (size_t i = 0; i < evaluator->count && !(next && next->part->testbed == client->problem_owner); i++) {
        Proposal *proposal = evaluator->pending[i];
        bool compiled = false;
        if (!testbed_compile(proposal->part->testbed, &compiled, error))
            return false;
        if (compiled && (!next || proposal->part->testbed == client->problem_owner) && is_ready(evaluator, proposal))
            next = proposal;
    }
    if (next)
        measure(next, client);
    return true;
}

bool evaluator_dispatch(Evaluator *evaluator, Error *error) {
    const Testbed *task = evaluator->task;
    for (GpuClient *client = task->clients; client < task->clients + task->client_count; client++)
        if (!is_measuring(evaluator, client) && !start_measuring(evaluator, client, error))
            return false;
    return true;
}

bool evaluator_pause(Evaluator *evaluator, Error *error) {
    while (is_measuring(evaluator, NULL))
        if (!evaluator_collect(evaluator, true, error))
            return false;
    return true;
}
