#include "schedule/pipeline.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "schedule/interrupt.h"
#include "schedule/search_loop.h"

typedef enum { FLIGHT_BUILDING, FLIGHT_MEASURING, FLIGHT_RECORDED } FlightState;

typedef struct {
    Config config;
    Build build; /* its trial becomes the verdict */
    FlightState state;
    GpuClient *client;
    double sent_s;
} Flight;

typedef struct {
    Testbed *testbed;
    TrialIndex *trials;
    const PipelineSettings *settings;
    PipelineTotals *totals;
    Flight **flights; /* oldest first */
    size_t flight_count, flight_capacity;
} Pipeline;

bool pipeline_read_verdict(const cJSON *reply, Objective objective, Build *build, Error *error) {
    Decoder decoder = {.arena = &build->arena, .error = error};
    Trial verdict;
    trial_decode(&decoder, reply, &verdict);
    if (verdict.outcome == OUTCOME_TIMED && isinf(objective_cost(objective, &verdict)))
        decode_fail(&decoder, "energy_uj", "a number");
    double occupancy = verdict.resources.occupancy;
    verdict.resources = build->trial.resources;
    verdict.resources.occupancy = occupancy;
    verdict.warnings = build->trial.warnings;
    build->trial = verdict;
    return !decoder.failed ||
           error_set(error, STATUS_ENVIRONMENT, "the GPU worker's reply makes no sense: %s", error->message);
}

static bool is_closing(const Pipeline *pipeline) {
    return interrupt_requested() || clock_now_s() >= pipeline->settings->deadline_s;
}

/* Every core should have a compile and every GPU a variant waiting; any more in flight, and the search would be
 * choosing with less knowledge than it need. */
static bool has_room(void *context) {
    const Pipeline *pipeline = context;
    const Compiler *compiler = pipeline->testbed->workers->compiler;
    size_t jobs = compiler_jobs(compiler), gpus = pipeline->testbed->client_count, backlog = compiler_backlog(compiler),
           built = 0;
    for (size_t i = 0; i < pipeline->flight_count; i++)
        built += pipeline->flights[i]->build.finished;
    /* Compiles end in bursts, which a longer queue before the GPU absorbs. */
    size_t queue_limit = 3 * gpus + (backlog ? jobs : 0);
    return !is_closing(pipeline) && backlog < jobs && built < queue_limit && pipeline->flight_count < 3 * (jobs + gpus);
}

static void drop_flight(Pipeline *pipeline, size_t index) {
    build_release(&pipeline->flights[index]->build);
    free(pipeline->flights[index]);
    memmove(&pipeline->flights[index], &pipeline->flights[index + 1],
            (--pipeline->flight_count - index) * sizeof(Flight *));
}

static bool submit(void *context, const Config *config, Error *error) {
    Pipeline *pipeline = context;
    Testbed *testbed = pipeline->testbed;
    if (is_closing(pipeline) && (pipeline->totals->new_trials || pipeline->trials->trial_count))
        return true;
    Flight *flight = memory_new(1, sizeof *flight);
    flight->config = *config;
    ARRAY_PUSH(pipeline->flights, pipeline->flight_count, pipeline->flight_capacity, flight);
    double start_s = clock_now_s();
    if (!instance_check(testbed->instance, error) || !testbed_prepare(testbed, error) ||
        !instance_plan(testbed->instance, config, &flight->build.arena, &flight->build.plan, error))
        return false;
    build_start(&flight->build, testbed->workers->compiler, &testbed->instance->device, false);
    build_check(&flight->build);
    pipeline->totals->planning_s += clock_now_s() - start_s;
    return compiler_advance(testbed->workers->compiler, error);
}

static bool record(Pipeline *pipeline, Flight *flight, Error *error) {
    double measure_s = flight->state == FLIGHT_MEASURING ? clock_now_s() - flight->sent_s : 0;
    flight->state = FLIGHT_RECORDED;
    pipeline->totals->new_trials++;
    return trial_index_record(pipeline->trials, &flight->config, &flight->build, measure_s, error);
}

static bool collect_replies(Pipeline *pipeline, Error *error) {
    bool healthy = true;
    for (size_t i = 0; i < pipeline->flight_count && healthy; i++) {
        Flight *flight = pipeline->flights[i];
        cJSON *reply = flight->state == FLIGHT_MEASURING ? gpu_client_take_reply(flight->client) : NULL;
        healthy = !reply || (pipeline_read_verdict(reply, pipeline->testbed->objective, &flight->build, error) &&
                             record(pipeline, flight, error));
        cJSON_Delete(reply);
    }
    return healthy;
}

/* None while a twin is being measured, whose result this flight can then share. */
static GpuClient *free_client(const Pipeline *pipeline, const Flight *flight) {
    const Testbed *testbed = pipeline->testbed;
    for (size_t i = 0; i < pipeline->flight_count; i++)
        if (pipeline->flights[i]->state == FLIGHT_MEASURING &&
            digest_equal(pipeline->flights[i]->build.binary_key, flight->build.binary_key))
            return NULL;
    for (size_t i = 0; i < testbed->client_count && testbed->state == TESTBED_READY; i++)
        if (gpu_client_is_idle(&testbed->clients[i]))
            return &testbed->clients[i];
    return NULL;
}

cJSON *pipeline_measure_request(const TrialIndex *trials, size_t family, const Build *build) {
    Objective objective = trials->testbed->objective;
    cJSON *request = cJSON_CreateObject();
    json_set_string(request, "request", "measure");
    json_set(request, "build", build_encode(build));
    /* The best of each family is reported, so a variant races its own. */
    json_set_number(request, objective == OBJECTIVE_TIME ? "rival_ns" : "rival_nj",
                    trials->best_cost ? trials->best_cost[family] : 0);
    objective_mark(objective, request);
    /* A stage has no finals of its own, and even a loser may be the one that works in the network. */
    json_set_bool(request, "thorough", trials->testbed->task != NULL);
    return request;
}

double pipeline_cost(Objective objective, const Build *build) {
    bool believed = build->trial.outcome == OUTCOME_TIMED && !build_is_below_floor(build);
    return believed ? objective_cost(objective, &build->trial) : INFINITY;
}

static void measure(Pipeline *pipeline, Flight *flight, GpuClient *client) {
    flight->state = FLIGHT_MEASURING;
    flight->client = client;
    flight->sent_s = clock_now_s();
    gpu_client_send(client, pipeline_measure_request(pipeline->trials, flight->config.family, &flight->build));
}

static bool move_on(Pipeline *pipeline, Flight *flight, Error *error) {
    Build *build = &flight->build;
    if (flight->state != FLIGHT_BUILDING || !build_check(build))
        return true;
    if (build->trial.outcome != OUTCOME_TIMED)
        return record(pipeline, flight, error);
    const TrialEntry *twin = trial_index_find_binary(pipeline->trials, build->binary_key);
    if (twin) {
        pipeline->totals->shared_measurements++;
        return trial_index_read(pipeline->trials, twin, &build->arena, NULL, &build->trial, error) &&
               record(pipeline, flight, error);
    }
    GpuClient *client = free_client(pipeline, flight);
    if (client)
        measure(pipeline, flight, client);
    return true;
}

/* What is on a GPU is seen through. The rest is abandoned, unless time ran out before anything was valid. */
static void abandon_flights(Pipeline *pipeline) {
    if (!interrupt_requested() && !pipeline->trials->outcome_counts[OUTCOME_TIMED])
        return;
    for (size_t i = pipeline->flight_count; i-- > 0;)
        if (pipeline->flights[i]->state == FLIGHT_BUILDING)
            drop_flight(pipeline, i);
}

static bool advance(Pipeline *pipeline, Error *error) {
    if (!collect_replies(pipeline, error) || (pipeline->flight_count && !testbed_prepare(pipeline->testbed, error)))
        return false;
    if (is_closing(pipeline))
        abandon_flights(pipeline);
    for (size_t i = 0; i < pipeline->flight_count; i++)
        if (!move_on(pipeline, pipeline->flights[i], error))
            return false;
    pipeline->settings->tick(pipeline->settings->context);
    return true;
}

static AwaitStatus await(void *context, Config *config, double *cost, Error *error) {
    Pipeline *pipeline = context;
    if (!workers_advance(pipeline->testbed->workers, error))
        return AWAIT_FAILED;
    for (bool waited = false;; waited = true) {
        if (!advance(pipeline, error))
            return AWAIT_FAILED;
        for (size_t i = 0; i < pipeline->flight_count; i++) {
            const Flight *flight = pipeline->flights[i];
            if (flight->state == FLIGHT_RECORDED) {
                *config = flight->config;
                *cost = pipeline_cost(pipeline->testbed->objective, &flight->build);
                drop_flight(pipeline, i);
                return AWAIT_RESULT;
            }
        }
        if (!pipeline->flight_count)
            return AWAIT_STOPPED;
        if (waited && has_room(pipeline))
            return AWAIT_ROOM;
        if (!workers_wait(pipeline->testbed->workers, error))
            return AWAIT_FAILED;
    }
}

bool pipeline_run(Testbed *testbed, TrialIndex *trials, Search *search, const PipelineSettings *settings,
                  PipelineTotals *totals, Error *error) {
    Pipeline pipeline = {.testbed = testbed, .trials = trials, .settings = settings, .totals = totals};
    Evaluator evaluator = {&pipeline, has_room, submit, await};
    bool done =
        search_loop_run(search, &evaluator, &totals->proposing_s, error) && instance_check(testbed->instance, error);
    while (pipeline.flight_count)
        drop_flight(&pipeline, pipeline.flight_count - 1);
    free(pipeline.flights);
    return done;
}
