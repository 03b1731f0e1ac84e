#include "gpu/worker/residents.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Stages that are not in use may hold this much, and no more than this part of the GPU's memory. */
static const double IDLE_BYTES = 2.5 * (1 << 30), IDLE_PART = 0.1;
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
static void evict_for_stage(Residents *residents, const Gpu *gpu) {
    double part_bytes = IDLE_PART * (double)gpu->device.memory_bytes, room_bytes = fmin(IDLE_BYTES, part_bytes);
    for (size_t i = residents->count, kept = 0; i-- > 0;) {
        const Resident *resident = residents->list[i];
        room_bytes -= resident->is_stage ? held_bytes(resident) : 0;
        if (resident->is_stage ? room_bytes < 0 || ++kept > IDLE_STAGES : held_bytes(resident) > 2 * part_bytes)
            evict(residents, i);
    }
}

static Resident *set_up(Gpu *gpu, const cJSON *request, Digest key) {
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
    Resident *resident = NULL;
    for (size_t i = 0; i < residents->count && !resident; i++)
        if (digest_equal(residents->list[i]->key, key) && residents->list[i]->is_stage == is_stage)
            resident = take_out(residents, i);
    if (is_stage)
        evict_for_stage(residents, gpu);
    while (!is_stage && !resident && residents->count)
        evict(residents, 0);
    resident = resident ? resident : set_up(gpu, request, key);
    ARRAY_PUSH(residents->list, residents->count, residents->capacity, resident);
    return resident;
}

void residents_make_room(Residents *residents) {
    while (residents->count > 1)
        evict(residents, 0);
}
