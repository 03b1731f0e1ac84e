#include "gpu/worker/entries.h"

#include <stdlib.h>

/* Averaging this many leaves a sixth of what one placement adds or takes away. */
enum { PLACEMENTS = 32 };

static void decode_entry(Entry *entry, Gpu *gpu, const cJSON *json, size_t number) {
    Error error;
    Decoder decoder = {.arena = &entry->candidate.arena, .error = &error};
    plan_decode(&decoder, json_get(json, "plan"), &entry->candidate.plan);
    if (decoder.failed)
        gpu_fail(gpu, STATUS_ENVIRONMENT, "the worker cannot read a plan: %s", error.message);
    entry->candidate.entry = number;
    entry->candidate.trial = trial_failure(OUTCOME_TIMED, "");
    entry->binaries = json_get(json, "binaries");
    entry->is_baseline = json_flag(json, "baseline");
    entry->is_disturbed = json_flag(json, "disturbed");
    entry->candidate.is_staged = json_flag(json, "staged");
}

/* Scratch memory is reserved for all before any is bound, since reserving moves it. */
Entry *entries_bind(Workspace *workspace, const cJSON *first, size_t count) {
    Entry *entries = memory_new(count, sizeof *entries);
    for (size_t i = 0; i < count; i++, first = first->next) {
        Candidate *candidate = &entries[i].candidate;
        decode_entry(&entries[i], workspace->gpu, first, i);
        int64_t bytes = workspace->gpu->bare ? 0 : workspace_scratch_needed(workspace, &candidate->plan);
        if (!workspace_reserve(workspace, bytes))
            candidate->trial =
                trial_failure(OUTCOME_REJECTED,
                              arena_format(&candidate->arena,
                                           "its %s of scratch memory do not fit in the GPU's memory beside the tensors",
                                           label_bytes((double)bytes).text));
    }
    for (size_t i = 0; i < count; i++) {
        Candidate *candidate = &entries[i].candidate;
        gpu_enter(workspace->gpu, PHASE_SUPPORT, 0);
        if (candidate_stands(candidate))
            runnable_bind(&candidate->runnable, workspace, &candidate->plan, entries[i].binaries, NULL);
        candidate_note_refusal(candidate);
    }
    return entries;
}

void entries_release(Entry *entries, size_t count) {
    for (size_t i = 0; i < count; i++) {
        for (size_t j = 0; j < entries[i].copy_count; j++)
            runnable_release(&entries[i].copies[j]);
        runnable_release(&entries[i].candidate.runnable);
        arena_free(&entries[i].candidate.arena);
        free(entries[i].samples_ns);
    }
    free(entries);
}

cJSON *entry_encode(Entry *entry) {
    const Runnable *runnable = &entry->candidate.runnable;
    cJSON *json = cJSON_CreateObject();
    entry->candidate.trial.resources.occupancy = runnable->occupancy;
    trial_encode(&entry->candidate.trial, json);
    cJSON *libraries = entry->is_baseline ? json_set(json, "libraries", cJSON_CreateArray()) : NULL;
    for (size_t i = 0; libraries && runnable->plan && i < runnable->plan->step_count; i++)
        if (runnable->steps[i].call)
            json_push(libraries,
                      cJSON_CreateString(library_describe(runnable->steps[i].call, runnable->steps[i].algorithm).text));
    return json;
}

Timed candidate_timed(Oracle *oracle, Candidate *candidate, CUgraphExec graph, size_t first, size_t end) {
    Timed timed = {
        .graph = graph, .entry = candidate->entry, .workspace = oracle->workspace, .drawing = &oracle->drawings[0]};
    for (size_t i = first; i < end; i++)
        timed.launch_count += candidate->plan.steps[i].kind == STEP_LAUNCH;
    runnable_prepare(&candidate->runnable);
    return timed;
}

Timed candidate_timed_whole(Oracle *oracle, Candidate *candidate, CUgraphExec graph) {
    return candidate_timed(oracle, candidate, graph, candidate->plan.once_count, candidate->plan.step_count);
}

void entry_capture(Entry *entry) {
    Candidate *candidate = &entry->candidate;
    if (candidate_stands(candidate))
        candidate->runnable.graph =
            runnable_capture(&candidate->runnable, candidate->plan.once_count, candidate->plan.step_count);
    candidate_note_refusal(candidate);
}

/* Copies stay loaded, or the driver would hand out the same addresses again. */
CUgraphExec entry_next_placement(Entry *entry) {
    Candidate *candidate = &entry->candidate;
    size_t place = entry->turn_count++ % PLACEMENTS;
    if (place > entry->copy_count) {
        if (!entry->copies)
            entry->copies = arena_new(&candidate->arena, PLACEMENTS - 1, sizeof *entry->copies);
        Runnable *copy = &entry->copies[entry->copy_count++];
        Gpu *gpu = candidate->runnable.workspace->gpu;
        /* A module may hold any amount of memory, and a copy that does not fit would end the run. */
        bool has_room = gpu_free_bytes(gpu) > gpu->device.memory_bytes / 2;
        if (has_room && runnable_bind(copy, candidate->runnable.workspace, &candidate->plan, entry->binaries, NULL))
            copy->graph = runnable_capture(copy, candidate->plan.once_count, candidate->plan.step_count);
    }
    return place && entry->copies[place - 1].graph ? entry->copies[place - 1].graph : candidate->runnable.graph;
}
