#include "gpu/worker/capture.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "gpu/worker/entries.h"

/* One call, with its stage's own copy of every tensor. */
typedef struct {
    Candidate *outline;
    const Call *call;
    Workspace workspace;
    Arena arena;
} Visit;

static SupportArray in_network(const Visit *visit, const Tensor *tensor) {
    const Runnable *runnable = &visit->outline->runnable;
    const Address *address = &visit->call->tensors[tensor - visit->workspace.problem.tensors];
    const GuardedBuffer *buffers = address->kind == BUFFER_SCRATCH ? runnable->scratch : runnable->workspace->tensors;
    return (SupportArray){buffers[address->index].address + (SupportWord)address->offset_bytes,
                          (SupportWord)tensor->count, tensor->type};
}

static void convert(Gpu *gpu, SupportArray to, SupportArray from) {
    SupportDraw draw = {.file = from, .scale = 1, .kind = DRAW_FILE};
    gpu_launch(gpu, SUPPORT_GENERATE, (int64_t)to.count, (void *[]){&to, &draw});
}

/* The fault may be a launch's that only this outline has, so it is an outcome and no error. */
static bool check_finite(Visit *visit, const Tensor *tensor) {
    Gpu *gpu = visit->workspace.gpu;
    Candidate *outline = visit->outline;
    SupportFindings found = gpu_summarise(gpu, in_network(visit, tensor), 0, tensor->may_be_infinite);
    if (found.faulty_count && candidate_stands(outline))
        outline->trial = trial_failure(
            OUTCOME_WRONG,
            arena_format(&outline->arena,
                         "with references in place of its stages, %s[%llu] of the call '%s' is not finite",
                         tensor->name, ~found.first_faulty_inverted, visit->call->label));
    return candidate_stands(outline);
}

static void save_input(Visit *visit, const Tensor *tensor, const Distribution *place) {
    Gpu *gpu = visit->workspace.gpu;
    size_t bytes = (size_t)tensor_bytes(tensor);
    SCOPED(memory_free) char *content = memory_new(bytes, 1);
    CUDA(gpu, cuMemcpyDtoHAsync(content, in_network(visit, tensor).address, bytes, gpu->stream));
    gpu_wait(gpu);
    int descriptor = open(place->path, O_WRONLY | O_CLOEXEC);
    if (descriptor < 0 || lseek(descriptor, place->offset_bytes, SEEK_SET) < 0 ||
        !file_write_all(descriptor, content, bytes) || close(descriptor) != 0)
        gpu_fail(gpu, STATUS_ENVIRONMENT, "cannot write the stages' inputs to %s: %s", place->path, strerror(errno));
}

/* The answer is rounded to each output's own type, as a variant's would be. */
static void run_reference(Visit *visit, const cJSON *binaries) {
    Gpu *gpu = visit->workspace.gpu;
    const Problem *problem = &visit->workspace.problem;
    Answer answer = {.expected = arena_new(&visit->arena, problem->tensor_count, sizeof(GuardedBuffer))};
    for (size_t i = 0; i < problem->tensor_count; i++) {
        const Tensor *tensor = &problem->tensors[i];
        if (tensor->role != ROLE_OUTPUT)
            convert(gpu, workspace_array(&visit->workspace, tensor), in_network(visit, tensor));
        if (tensor->role == ROLE_INPUT)
            continue;
        answer.expected[i] =
            guarded_allocate(gpu, tensor->count * element_bytes(tensor->expected_type), "the reference's answer");
        guarded_paint(gpu, answer.expected[i], 0xFFFF);
    }
    Runnable reference;
    runnable_bind(&reference, &visit->workspace, &problem->reference, binaries, answer.expected);
    oracle_run_reference(&reference);
    runnable_release(&reference);
    for (size_t i = 0; i < problem->tensor_count; i++) {
        const Tensor *tensor = &problem->tensors[i];
        if (tensor->role == ROLE_INPUT)
            continue;
        convert(gpu, in_network(visit, tensor), answer_array(&answer, problem, tensor));
        check_finite(visit, tensor);
        guarded_free(gpu, &answer.expected[i]);
    }
}

static void visit_call(Candidate *outline, const Call *call, const cJSON *stage, bool save) {
    Gpu *gpu = outline->runnable.workspace->gpu;
    Visit visit = {.outline = outline, .call = call};
    Error error;
    Decoder decoder = {.arena = &visit.arena, .error = &error};
    Problem problem;
    problem_decode(&decoder, json_get(stage, "problem"), &problem);
    if (problem.tensor_count != call->tensor_count)
        decode_fail(&decoder, "tensors", "those of the call");
    if (decoder.failed)
        gpu_fail(gpu, STATUS_ENVIRONMENT, "the worker cannot read the stage %s: %s", call->problem, error.message);
    workspace_open(&visit.workspace, gpu, &problem);
    for (size_t i = 0; save && i < problem.tensor_count; i++)
        if (problem.tensors[i].role != ROLE_OUTPUT && check_finite(&visit, &problem.tensors[i]))
            save_input(&visit, &problem.tensors[i], &problem.sets[problem.set_count - 1].inputs[i]);
    if (candidate_stands(outline))
        run_reference(&visit, json_get(stage, "reference"));
    workspace_close(&visit.workspace);
    arena_free(&visit.arena);
}

/* A stage may be given a buffer that is only partly written yet. */
static void start_network(Candidate *outline, Oracle *oracle) {
    Workspace *workspace = oracle->workspace;
    workspace_draw(workspace, &oracle->drawings[0]);
    for (size_t i = 0; i < workspace->problem.tensor_count; i++)
        if (workspace->problem.tensors[i].role == ROLE_OUTPUT)
            guarded_paint(workspace->gpu, workspace->tensors[i], 0);
    for (size_t i = 0; i < outline->plan.scratch_count; i++)
        guarded_paint(workspace->gpu, outline->runnable.scratch[i], 0);
    gpu_wait(workspace->gpu);
}

static bool run_steps(Candidate *outline, size_t first, size_t end) {
    Gpu *gpu = outline->runnable.workspace->gpu;
    gpu_enter(gpu, PHASE_CANDIDATE, 0);
    runnable_queue_steps(&outline->runnable, first, end);
    gpu_wait(gpu);
    gpu_enter(gpu, PHASE_SUPPORT, 0);
    return candidate_note_refusal(outline);
}

cJSON *capture_inputs(Oracle *oracle, const cJSON *request) {
    Entry *entry = entries_bind(oracle->workspace, json_get(request, "build"), 1);
    Candidate *outline = &entry->candidate;
    const Plan *plan = &outline->plan;
    if (candidate_stands(outline))
        start_network(outline, oracle);
    for (size_t i = 0; i < plan->call_count && candidate_stands(outline); i++) {
        const Call *call = &plan->calls[i];
        const cJSON *stage = json_get(json_get(request, "stages"), call->problem);
        if (run_steps(outline, i ? call[-1].first_step : 0, call->first_step))
            visit_call(outline, call, stage, plan_is_first_call(plan, call) && json_flag(stage, "save"));
    }
    cJSON *reply = cJSON_CreateObject();
    json_set_bool(reply, "captured", candidate_stands(outline));
    if (!candidate_stands(outline))
        trial_encode(&outline->trial, reply);
    entries_release(entry, 1);
    return reply;
}
