/* The GPU worker: answers the requests of gpu/protocol.h, one at a time, until its channel closes. */
#include <math.h>
#include <poll.h>
#include <stdlib.h>

#include "base/clock.h"
#include "gpu/worker/audit.h"
#include "gpu/worker/capture.h"
#include "gpu/worker/conditions.h"
#include "gpu/worker/counters.h"
#include "gpu/worker/examine.h"
#include "gpu/worker/itemise.h"
#include "gpu/worker/residents.h"
#include "gpu/worker/vet.h"

/* Requests that follow at once share a turn on the GPU, up to this long. A network has hundreds of brief ones, and each
 * would otherwise wait for every other run's longest. */
static const double TURN_S = 1;
enum { NEXT_REQUEST_MS = 15 };

typedef struct {
    Gpu gpu;
    Timer timer;
    Residents residents;
    DigestMap algorithms; /* chosen for the next finals' baselines */
    /* The present problem's. */
    CacheMode cache;
    Oracle *oracle;
} Worker;

static cJSON *greeting(const Gpu *gpu) {
    cJSON *json = cJSON_CreateObject();
    json_set(json, "device", device_encode(&gpu->device));
    json_set_integer(json, "device_count", gpu->device_count);
    json_set_string(json, "driver", conditions_driver(gpu).text);
    if (gpu->is_exclusive)
        json_set_bool(json, "exclusive", true);
    const char *obstacle = conditions_energy(gpu, &(double){0});
    if (obstacle)
        json_set_string(json, "no_energy", obstacle);
    library_versions(json_set(json, "libraries", cJSON_CreateObject()));
    return json;
}

static cJSON *load_problem(Worker *worker, const cJSON *request) {
    SCOPED(arena_free) Arena arena = {0};
    Error error;
    Decoder decoder = {.arena = &arena, .error = &error};
    worker->cache = (CacheMode)decode_choice(&decoder, request, "cache", cache_mode_names, CACHE_MODE_COUNT);
    TimerKind timer = (TimerKind)decode_choice(&decoder, request, "timer", timer_names, TIMER_KIND_COUNT);
    if (decoder.failed)
        gpu_fail(&worker->gpu, STATUS_ENVIRONMENT, "the worker cannot read the problem: %s", error.message);
    gpu_load_support(&worker->gpu, json_get(request, "support"));
    if (!worker->gpu.bare)
        timer_start(&worker->timer, &worker->gpu, timer, worker->cache);
    worker->oracle = &residents_admit(&worker->residents, &worker->gpu, request)->oracle;

    const Problem *problem = &worker->oracle->workspace->problem;
    cJSON *reply = cJSON_CreateObject(), *sets = json_set(reply, "sets", cJSON_CreateArray());
    for (size_t i = 0; i < problem->set_count; i++) {
        cJSON *set = json_push(sets, cJSON_CreateObject());
        json_set_string(set, "name", problem->sets[i].name);
        json_set_rounded(set, "magnitude", worker->oracle->drawings[i].magnitude, 3);
    }
    cJSON *warnings = json_set(reply, "warnings", cJSON_CreateArray());
    if (problem->has_reference && json_flag(request, "audit"))
        audit_problem(worker->oracle, !json_flag(request, "outputs_only"), warnings);
    return reply;
}

/* Baselines come last, once the stages are done with, and need memory of their own. */
static cJSON *hold_finals(Worker *worker, const cJSON *request) {
    const cJSON *entries = json_get(request, "entries");
    bool has_baselines = json_flag(cJSON_GetArrayItem(entries, cJSON_GetArraySize(entries) - 1), "baseline");
    if (has_baselines)
        residents_make_room(&worker->residents);
    cJSON *reply = examine_finalists(worker->oracle, &worker->timer, &worker->algorithms, request);
    if (has_baselines)
        digest_map_free(&worker->algorithms);
    return reply;
}

static cJSON *launch_all(Worker *worker, const cJSON *request) {
    JSON_EACH (entry, json_get(request, "entries")) {
        cJSON_Delete(load_problem(worker, entry));
        examine_bare(worker->oracle, json_get(entry, "build"));
    }
    return cJSON_CreateObject();
}

static cJSON *vacate(Worker *worker, const cJSON *request) {
    worker->oracle = NULL;
    residents_vacate(&worker->residents, &worker->gpu, json_number(request, "bytes", 0));
    return cJSON_CreateObject();
}

static cJSON *with_damping(const Oracle *oracle, cJSON *reply) {
    if (oracle->damping)
        json_set_integer(reply, "weight_divisor", 1 << oracle->damping);
    return reply;
}

static cJSON *answer(Worker *worker, const cJSON *request) {
    const char *kind = json_string(request, "request", "");
    Oracle *oracle = worker->oracle;
    if (text_equal(kind, "problem"))
        return load_problem(worker, request);
    if (oracle && text_equal(kind, "measure"))
        return examine_variant(oracle, &worker->timer, request);
    if (oracle && text_equal(kind, "choose"))
        return examine_baselines(oracle, &worker->timer, &worker->algorithms, request);
    if (oracle && text_equal(kind, "finals"))
        return with_damping(oracle, hold_finals(worker, request));
    if (oracle && text_equal(kind, "vet"))
        return with_damping(oracle, vet_variants(oracle, request));
    if (oracle && text_equal(kind, "itemise"))
        return itemise_plans(oracle, &worker->timer, request);
    if (oracle && text_equal(kind, "capture"))
        return capture_inputs(oracle, request);
    if (text_equal(kind, "vacate"))
        return vacate(worker, request);
    if (text_equal(kind, "launch"))
        return launch_all(worker, request);
    if (oracle && worker->gpu.bare && text_equal(kind, "profile"))
        return counters_profile(oracle, worker->cache, request);
    gpu_fail(&worker->gpu, STATUS_ENVIRONMENT, "the worker did not expect the request '%s'", kind);
}

static bool keeps_turn(const Gpu *gpu, double from_s) {
    return clock_now_s() < from_s + TURN_S &&
           poll(&(struct pollfd){.fd = gpu->channel.descriptor, .events = POLLIN}, 1, NEXT_REQUEST_MS) > 0;
}

int main(int count, char **words) {
    static Worker worker;
    Gpu *gpu = &worker.gpu;
    gpu->channel.descriptor = CHANNEL_WORKER_DESCRIPTOR;
    gpu->shed = residents_shed;
    gpu->shed_context = &worker.residents;
    gpu->bare = count > 2 && text_equal(words[2], "--bare");
    /* Set from outside, these would change the libraries' arithmetic behind the recorded math mode. */
    unsetenv("NVIDIA_TF32_OVERRIDE");
    unsetenv("CUBLAS_EMULATE_SINGLE_PRECISION");
    unsetenv("CUBLAS_EMULATE_DOUBLE_PRECISION");
    gpu_find(gpu, count > 1 ? (int)strtol(words[1], NULL, 10) : 0);
    SCOPED(json_free) cJSON *reply = greeting(gpu);
    bool goes_on = channel_send(&gpu->channel, reply);
    gpu_open(gpu);
    double turn_from_s = INFINITY;
    for (cJSON *request; goes_on && (request = channel_receive(&gpu->channel)); cJSON_Delete(request)) {
        cJSON_Delete(reply);
        chores_start(&gpu->chores);
        bool is_launch = text_equal(json_string(request, "request", ""), "launch");
        gpu_claim(gpu, is_launch);
        turn_from_s = fmin(turn_from_s, clock_now_s());
        reply = answer(&worker, request);
        gpu_wait(gpu);
        json_set_integer(reply, "peak_bytes", gpu->peak_bytes);
        json_set(reply, "spent", chores_encode(&gpu->chores));
        /* A sanitizer reports once its worker has ended, which takes longer than most launches. */
        goes_on = channel_send(&gpu->channel, reply) && !is_launch;
        if (!keeps_turn(gpu, turn_from_s)) {
            sharing_end_turn(&gpu->sharing);
            turn_from_s = INFINITY;
        }
    }
    return 0;
}
