#include "gpu/worker/residents.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Beside other runs, stages that are not in use may hold this much, and no more than this part of the GPU's memory.
 * Alone, they and the task may hold the last part. */
static const double IDLE_BYTES = 2.5 * (1 << 30), IDLE_PART = 0.1, LONE_IDLE_PART = 0.4;
/* Of the GPU's memory, what a problem wants free beyond its own needs, and how much more after each time that other
 * runs have crowded it out. */
static const double HEADROOM_PART = 0.06, CROWDED_PART = 0.25;
enum { IDLE_STAGES = 128 };

static Resident *take_out(Residents *residents, size_t index) {
    Resident *resident = residents->list[index];
    memmove(&residents->list[index], &residents->list[index + 1], (--residents->count - index) * sizeof(Resident *));
    return resident;
}

static void evict(Residents *residents, size_t index) {
    Resident *resident = take_out(residents, index);
    oracle_close(&resident->oracle);
    workspace_close(&resident->workspace);
    arena_free(&resident->arena);
    cJSON_Delete(resident->request);
    free(resident);
}

static double held_bytes(const Resident *resident) {
    return (double)workspace_held_bytes(&resident->workspace) + resident->oracle.held_bytes;
}

/* A task that takes much of the GPU leaves too. */
static void evict_for_stage(Residents *residents, Gpu *gpu) {
    bool is_alone = !sharing_has_peers(&gpu->sharing);
    double all_bytes = (double)gpu->device.memory_bytes;
    double room_bytes = is_alone ? LONE_IDLE_PART * all_bytes : fmin(IDLE_BYTES, IDLE_PART * all_bytes);
    double task_bytes = is_alone ? room_bytes : 2 * IDLE_PART * all_bytes;
    for (size_t i = residents->count, kept = 0; i-- > 0;) {
        const Resident *resident = residents->list[i];
        room_bytes -= resident->is_stage ? held_bytes(resident) : 0;
        if (resident->is_stage ? room_bytes < 0 || ++kept > IDLE_STAGES : held_bytes(resident) > task_bytes)
            evict(residents, i);
    }
}

void residents_vacate(Residents *residents, Gpu *gpu, double bytes) {
    bytes += HEADROOM_PART * (double)gpu->device.memory_bytes;
    residents->present = NULL;
    while (residents->count && (double)gpu_free_bytes(gpu) < bytes)
        evict(residents, 0);
    if (!residents->count && !gpu->bare)
        gpu_await_memory(gpu, bytes);
}

static Resident *set_up(Residents *residents, Gpu *gpu, const cJSON *request, Digest key) {
    Resident *resident = memory_new(1, sizeof *resident);
    *resident =
        (Resident){.request = cJSON_Duplicate(request, true), .key = key, .is_stage = json_flag(request, "stage")};
    Error error;
    Decoder decoder = {.arena = &resident->arena, .error = &error};
    Problem problem;
    problem_decode(&decoder, json_get(request, "problem"), &problem);
    if (decoder.failed)
        gpu_fail(gpu, STATUS_ENVIRONMENT, "the worker cannot read the problem: %s", error.message);
    if (gpu->bare)
        problem = (Problem){
            .tensors = problem.tensors, .tensor_count = problem.tensor_count, .sets = problem.sets, .set_count = 1};
    /* One that can never fit is refused at once. */
    if (workspace_needed_bytes(&problem, 1) < (double)gpu->device.memory_bytes)
        residents_vacate(residents, gpu,
                         workspace_needed_bytes(&problem, ORACLE_LEAST_ANSWERS) +
                             json_number(request, "crowded", 0) * CROWDED_PART * (double)gpu->device.memory_bytes);
    sharing_hold_memory(&gpu->sharing, true);
    residents->present = resident;
    workspace_open(&resident->workspace, gpu, &problem);
    oracle_open(&resident->oracle, &resident->workspace,
                (OracleSettings){.binaries = json_get(resident->request, "reference"),
                                 .skipped = json_get(resident->request, "skipped"),
                                 .is_stage = resident->is_stage,
                                 .is_tentative = json_flag(request, "tentative")});
    return resident;
}

Resident *residents_admit(Residents *residents, Gpu *gpu, const cJSON *request) {
    Digest key = digest_join(json_digest(json_get(request, "problem")), json_digest(json_get(request, "reference")));
    bool is_stage = json_flag(request, "stage");
    Resident *resident = residents->present = NULL;
    for (size_t i = 0; i < residents->count && !resident; i++)
        if (digest_equal(residents->list[i]->key, key) && residents->list[i]->is_stage == is_stage)
            resident = take_out(residents, i);
    if (is_stage)
        evict_for_stage(residents, gpu);
    while (!is_stage && !resident && residents->count)
        evict(residents, 0);
    residents->present = resident = resident ? resident : set_up(residents, gpu, request, key);
    ARRAY_PUSH(residents->list, residents->count, residents->capacity, resident);
    return resident;
}

void residents_make_room(Residents *residents) {
    while (residents->count && residents->list[0] != residents->present)
        evict(residents, 0);
}

void residents_shed(void *context) {
    Residents *residents = context;
    residents_make_room(residents);
    if (residents->present)
        oracle_shed(&residents->present->oracle);
}
