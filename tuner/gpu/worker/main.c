/* The GPU worker: answers the requests of gpu/protocol.h, one at a time, until its channel closes. */
#include <stdlib.h>

#include "gpu/worker/audit.h"
#include "gpu/worker/conditions.h"
#include "gpu/worker/counters.h"
#include "gpu/worker/examine.h"

typedef struct {
    Gpu gpu;
    Timer timer;
    /* The present problem. */
    cJSON *request;
    CacheMode cache;
    Arena arena;
    Workspace workspace;
    Oracle oracle;
} Worker;

static cJSON *greeting(const Gpu *gpu) {
    cJSON *json = cJSON_CreateObject();
    json_set(json, "device", device_encode(&gpu->device));
    json_set_integer(json, "device_count", gpu->device_count);
    json_set_string(json, "driver", conditions_driver(gpu).text);
    const char *obstacle = conditions_energy(gpu, &(double){0});
    if (obstacle)
        json_set_string(json, "no_energy", obstacle);
    library_versions(json_set(json, "libraries", cJSON_CreateObject()));
    return json;
}

static cJSON *load_problem(Worker *worker, const cJSON *request) {
    oracle_close(&worker->oracle);
    workspace_close(&worker->workspace);
    arena_free(&worker->arena);
    cJSON_Delete(worker->request);
    worker->request = cJSON_Duplicate(request, true);

    Error error;
    Decoder decoder = {.arena = &worker->arena, .error = &error};
    Problem problem;
    problem_decode(&decoder, json_get(request, "problem"), &problem);
    worker->cache = (CacheMode)decode_choice(&decoder, request, "cache", cache_mode_names, CACHE_MODE_COUNT);
    TimerKind timer = (TimerKind)decode_choice(&decoder, request, "timer", timer_names, TIMER_KIND_COUNT);
    const char *support = decode_string(&decoder, request, "support");
    if (decoder.failed)
        gpu_fail(&worker->gpu, STATUS_ENVIRONMENT, "the worker cannot read the problem: %s", error.message);
    gpu_load_support(&worker->gpu, support);
    if (worker->gpu.bare)
        problem = (Problem){
            .tensors = problem.tensors, .tensor_count = problem.tensor_count, .sets = problem.sets, .set_count = 1};
    else
        timer_start(&worker->timer, &worker->gpu, timer, worker->cache);
    workspace_open(&worker->workspace, &worker->gpu, &problem);
    oracle_open(&worker->oracle, &worker->workspace, json_get(worker->request, "reference"));

    cJSON *reply = cJSON_CreateObject(), *sets = json_set(reply, "sets", cJSON_CreateArray());
    for (size_t i = 0; i < problem.set_count; i++) {
        cJSON *set = json_push(sets, cJSON_CreateObject());
        json_set_string(set, "name", problem.sets[i].name);
        json_set_rounded(set, "magnitude", worker->oracle.drawings[i].magnitude, 3);
    }
    cJSON *warnings = json_set(reply, "warnings", cJSON_CreateArray());
    if (problem.has_reference && json_flag(request, "audit"))
        audit_problem(&worker->oracle, warnings);
    return reply;
}

static cJSON *answer(Worker *worker, const cJSON *request) {
    const char *kind = json_string(request, "request", "");
    if (text_equal(kind, "problem"))
        return load_problem(worker, request);
    if (worker->request && text_equal(kind, "measure"))
        return examine_variant(&worker->oracle, &worker->timer, request);
    if (worker->request && text_equal(kind, "finals"))
        return examine_finalists(&worker->oracle, &worker->timer, request);
    if (worker->request && text_equal(kind, "launch"))
        return examine_bare(&worker->oracle, request);
    if (worker->request && worker->gpu.bare && text_equal(kind, "profile"))
        return counters_profile(&worker->oracle, worker->cache, request);
    gpu_fail(&worker->gpu, STATUS_ENVIRONMENT, "the worker did not expect the request '%s'", kind);
}

int main(int count, char **words) {
    static Worker worker;
    Gpu *gpu = &worker.gpu;
    gpu->channel.descriptor = CHANNEL_WORKER_DESCRIPTOR;
    gpu->bare = count > 2 && text_equal(words[2], "--bare");
    /* Set from outside, these would change the libraries' arithmetic behind the recorded math mode. */
    unsetenv("NVIDIA_TF32_OVERRIDE");
    unsetenv("CUBLAS_EMULATE_SINGLE_PRECISION");
    unsetenv("CUBLAS_EMULATE_DOUBLE_PRECISION");
    gpu_open(gpu, count > 1 ? (int)strtol(words[1], NULL, 10) : 0);
    cJSON *reply = greeting(gpu);
    for (cJSON *request; channel_send(&gpu->channel, reply) && (request = channel_receive(&gpu->channel));) {
        cJSON_Delete(reply);
        gpu_claim(gpu);
        reply = answer(&worker, request);
        gpu_yield(gpu);
        cJSON_Delete(request);
    }
    cJSON_Delete(reply);
    return 0;
}
