#include "schedule/network/network_evaluator.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "schedule/network/transfer.h"

/* A GPU's queue: enough for whole batches to gather, and little enough for searches to choose with fresh knowledge. */
enum { READY_A_GPU = 12 };

typedef struct Flight {
    Part *part;
    Config config;
    Build build;       /* its trial becomes the verdict */
    GpuClient *client; /* while it is measured */
    double sent_s;
} Flight;

static const Testbed *task_testbed(const NetworkEvaluator *evaluator) {
    return evaluator->parts->list[0]->testbed;
}

void network_evaluator_submit(NetworkEvaluator *evaluator, Part *part, const Config *config, Build *build) {
    Flight *flight = memory_new(1, sizeof *flight);
    const Device *device = &part->testbed->instance->device;
    *flight = (Flight){.part = part, .config = *config, .build = *build};
    *build = (Build){0};
    ARRAY_PUSH(evaluator->flights, evaluator->flight_count, evaluator->flight_capacity, flight);
    part->pending++;
    double floor_ns = device_floor_ns(device, &flight->build.plan.work);
    if (floor_ns > 0)
        part->floor_ns = part->floor_ns > 0 ? fmin(part->floor_ns, floor_ns) : floor_ns;
    build_start(&flight->build, part->testbed->workers->compiler, device, false);
    build_check(&flight->build);
}

bool network_evaluator_has_room(const NetworkEvaluator *evaluator) {
    const Compiler *compiler = task_testbed(evaluator)->workers->compiler;
    size_t jobs = compiler_jobs(compiler), backlog = compiler_backlog(compiler), ready = 0;
    size_t ready_limit = READY_A_GPU * task_testbed(evaluator)->client_count + (backlog ? jobs : 0);
    for (size_t i = 0; i < evaluator->flight_count; i++)
        ready += evaluator->flights[i]->build.finished;
    return backlog < jobs && ready < ready_limit && evaluator->flight_count < 2 * ready_limit + 2 * jobs;
}

static void drop_flight(NetworkEvaluator *evaluator, size_t index) {
    evaluator->flights[index]->part->pending--;
    build_release(&evaluator->flights[index]->build);
    free(evaluator->flights[index]);
    memmove(&evaluator->flights[index], &evaluator->flights[index + 1],
            (--evaluator->flight_count - index) * sizeof(Flight *));
}

/* Sets `*ended` once the flight's trial is its verdict. */
static bool find_verdict(NetworkEvaluator *evaluator, Flight *flight, bool *ended, Error *error) {
    Part *part = flight->part;
    Build *build = &flight->build;
    if (flight->client) {
        cJSON *reply = gpu_client_take_reply(flight->client);
        *ended = reply != NULL;
        if (reply)
            testbed_note_reply(part->testbed, flight->client);
        bool read = !reply || pipeline_read_verdict(reply, part->testbed->objective, build, error);
        cJSON_Delete(reply);
        return read;
    }
    *ended = build_check(build) && build->trial.outcome != OUTCOME_TIMED;
    const TrialEntry *twin =
        build->finished && !*ended ? trial_index_find_binary(part->trials, build->binary_key) : NULL;
    *ended |= twin != NULL;
    evaluator->totals->shared_measurements += twin != NULL;
    return !twin || trial_index_read(part->trials, twin, &build->arena, NULL, &build->trial, error);
}

/* They were proposed before their family's latest fault. */
static void drop_given_up(NetworkEvaluator *evaluator) {
    for (size_t i = evaluator->flight_count; i-- > 0;) {
        const Flight *flight = evaluator->flights[i];
        if (!flight->client && flight->part->testbed->task &&
            transfer_gave_up(evaluator->parts, flight->part, flight->config.family)) {
            search_observe(flight->part->search, &flight->config, INFINITY);
            drop_flight(evaluator, i);
        }
    }
}

static bool record_verdicts(NetworkEvaluator *evaluator, Error *error) {
    bool lost_a_worker = false;
    for (size_t i = 0; i < evaluator->flight_count;) {
        Flight *flight = evaluator->flights[i];
        bool ended = false;
        if (!find_verdict(evaluator, flight, &ended, error))
            return false;
        if (!ended) {
            i++;
            continue;
        }
        double measure_s = flight->client ? clock_now_s() - flight->sent_s : 0;
        if (!part_record(flight->part, &flight->config, &flight->build, measure_s, error))
            return false;
        transfer_tell(evaluator->parts, flight->part, &flight->config, part_cost(flight->part, &flight->config));
        evaluator->totals->new_trials++;
        lost_a_worker |= flight->build.trial.outcome == OUTCOME_FAULT || flight->build.trial.outcome == OUTCOME_HANG;
        drop_flight(evaluator, i);
    }
    if (lost_a_worker)
        drop_given_up(evaluator);
    return true;
}

/* Not while a twin is being measured, or has been: it then shares that result. */
static bool is_ready(const NetworkEvaluator *evaluator, const Flight *flight) {
    for (size_t i = 0; i < evaluator->flight_count; i++)
        if (evaluator->flights[i]->client && evaluator->flights[i]->part == flight->part &&
            digest_equal(evaluator->flights[i]->build.binary_key, flight->build.binary_key))
            return false;
    return flight->build.finished && !trial_index_find_binary(flight->part->trials, flight->build.binary_key);
}

/* The oldest that is ready of the client's present problem, or else of any. */
static bool start_measuring(NetworkEvaluator *evaluator, GpuClient *client, Error *error) {
    Flight *next = NULL;
    for (size_t i = 0; i < evaluator->flight_count && !(next && next->part->testbed == client->problem_owner); i++) {
        Flight *flight = evaluator->flights[i];
        bool compiled = false;
        if (!testbed_compile(flight->part->testbed, &compiled, error))
            return false;
        if (compiled && (!next || flight->part->testbed == client->problem_owner) && is_ready(evaluator, flight))
            next = flight;
    }
    if (next) {
        testbed_occupy(next->part->testbed, client);
        next->client = client;
        next->sent_s = clock_now_s();
        gpu_client_send(client, pipeline_measure_request(next->part->trials, next->config.family, &next->build));
    }
    return true;
}

static const Flight *flight_at(const NetworkEvaluator *evaluator, const GpuClient *client) {
    for (size_t i = 0; i < evaluator->flight_count; i++)
        if (evaluator->flights[i]->client && (!client || evaluator->flights[i]->client == client))
            return evaluator->flights[i];
    return NULL;
}

/* A worker that refuses a problem does not know its name. */
static bool attend(NetworkEvaluator *evaluator, bool wait, Error *error) {
    Workers *workers = task_testbed(evaluator)->workers;
    if (wait ? workers_wait(workers, error) : workers_advance(workers, error))
        return record_verdicts(evaluator, error);
    for (size_t i = 0; i < evaluator->flight_count && error->status == STATUS_BAD_INPUT; i++) {
        const Flight *flight = evaluator->flights[i];
        if (flight->client && !flight->client->problem_reply && flight->part->testbed->task)
            return error_wrap(error, "stage %s", testbed_stage(flight->part->testbed));
    }
    return false;
}

bool network_evaluator_advance(NetworkEvaluator *evaluator, bool wait, Error *error) {
    const Testbed *testbed = task_testbed(evaluator);
    bool healthy = attend(evaluator, wait, error);
    for (GpuClient *client = testbed->clients; healthy && client < testbed->clients + testbed->client_count; client++)
        if (!flight_at(evaluator, client))
            healthy = start_measuring(evaluator, client, error);
    evaluator->settings->tick(evaluator->settings->context);
    return healthy && compiler_advance(testbed->workers->compiler, error);
}

bool network_evaluator_pause(NetworkEvaluator *evaluator, Error *error) {
    while (flight_at(evaluator, NULL))
        if (!attend(evaluator, true, error))
            return false;
    return true;
}

void network_evaluator_free(NetworkEvaluator *evaluator) {
    while (evaluator->flight_count)
        drop_flight(evaluator, evaluator->flight_count - 1);
    free(evaluator->flights);
    evaluator->flights = NULL;
    evaluator->flight_capacity = 0;
}
