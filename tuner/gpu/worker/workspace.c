#include "gpu/worker/workspace.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/random.h"

/* The context, the libraries' workspaces and the buffer that flushes L2. */
#define OVERHEAD_BYTES ((int64_t)3 << 29)
/* Less than this is drawn again sooner than the host could learn that it is intact. */
#define VERIFIED_BYTES ((int64_t)32 << 20)
/* A rounding's root mean square, in its units, over that of a nudge, in steps. */
static const double ROUNDING_OVER_STEP = 0.3;

static int64_t tensors_bytes(const Problem *problem) {
    int64_t bytes = 0;
    for (size_t i = 0; i < problem->tensor_count; i++)
        bytes += tensor_bytes(&problem->tensors[i]);
    return bytes;
}

static int64_t expected_bytes(const Problem *problem) {
    int64_t bytes = 0;
    for (size_t i = 0; i < problem->tensor_count && problem->has_reference; i++)
        if (problem->tensors[i].role != ROLE_INPUT)
            bytes += problem->tensors[i].count * element_bytes(problem->tensors[i].expected_type);
    return bytes;
}

int64_t workspace_expected_bytes(const Workspace *workspace) {
    return expected_bytes(&workspace->problem);
}

double workspace_needed_bytes(const Problem *problem, double answers) {
    double bytes = (double)tensors_bytes(problem) + answers * (double)expected_bytes(problem);
    for (size_t i = 0; i < problem->reference.scratch_count; i++)
        bytes += (double)problem->reference.scratch_bytes[i];
    return bytes;
}

int64_t workspace_held_bytes(const Workspace *workspace) {
    int64_t bytes = workspace->scratch_bytes;
    for (size_t i = 0; i < workspace->problem.tensor_count; i++)
        bytes += guarded_footprint(workspace->gpu, workspace->tensors[i].bytes);
    for (size_t i = 0; i < workspace->file_count; i++)
        bytes += guarded_footprint(workspace->gpu, workspace->files[i].bytes);
    return bytes;
}

int64_t workspace_scratch_needed(const Workspace *workspace, const Plan *plan) {
    int64_t bytes = 0;
    for (size_t i = 0; i < plan->scratch_count; i++)
        bytes += guarded_footprint(workspace->gpu, plan->scratch_bytes[i]);
    return bytes;
}

static bool could_fit(const Workspace *workspace, int64_t scratch_bytes) {
    return tensors_bytes(&workspace->problem) + workspace_expected_bytes(workspace) + scratch_bytes + OVERHEAD_BYTES <=
           workspace->gpu->device.memory_bytes;
}

bool workspace_reserve(Workspace *workspace, int64_t scratch_bytes) {
    if (scratch_bytes <= workspace->scratch_bytes)
        return true;
    if (!could_fit(workspace, scratch_bytes))
        return false;
    gpu_wait(workspace->gpu);
    if (workspace->scratch)
        CUDA(workspace->gpu, cuMemFree(workspace->scratch));
    workspace->scratch = gpu_allocate(workspace->gpu, scratch_bytes, "scratch memory");
    workspace->scratch_bytes = scratch_bytes;
    return true;
}

void workspace_open(Workspace *workspace, Gpu *gpu, const Problem *problem) {
    *workspace = (Workspace){.gpu = gpu,
                             .problem = *problem,
                             .tensors = memory_new(problem->tensor_count, sizeof(GuardedBuffer)),
                             .checksums = memory_new(problem->tensor_count, sizeof(uint64_t))};
    int64_t scratch_bytes = workspace_scratch_needed(workspace, &problem->reference);
    if (!could_fit(workspace, scratch_bytes))
        gpu_fail(gpu, STATUS_BAD_INPUT,
                 "this shape does not fit in the GPU's %s of memory: its tensors take %s, and its reference %s more",
                 label_bytes((double)gpu->device.memory_bytes).text, label_bytes((double)tensors_bytes(problem)).text,
                 label_bytes((double)(workspace_expected_bytes(workspace) + scratch_bytes)).text);
    for (size_t i = 0; i < problem->tensor_count; i++)
        workspace->tensors[i] = guarded_allocate(gpu, tensor_bytes(&problem->tensors[i]), problem->tensors[i].name);
    workspace_reserve(workspace, scratch_bytes);
}

void workspace_close(Workspace *workspace) {
    for (size_t i = 0; i < workspace->problem.tensor_count; i++)
        guarded_free(workspace->gpu, &workspace->tensors[i]);
    for (size_t i = 0; i < workspace->file_count; i++)
        guarded_free(workspace->gpu, &workspace->files[i]);
    if (workspace->scratch)
        CUDA(workspace->gpu, cuMemFree(workspace->scratch));
    free(workspace->tensors);
    free(workspace->checksums);
    free(workspace->files);
    digest_map_free(&workspace->file_of);
    *workspace = (Workspace){0};
}

SupportArray workspace_array(const Workspace *workspace, const Tensor *tensor) {
    return (SupportArray){workspace->tensors[tensor - workspace->problem.tensors].address, (SupportWord)tensor->count,
                          tensor->type};
}

static GuardedBuffer upload_file(Gpu *gpu, const Distribution *distribution, int64_t bytes) {
    SCOPED(memory_free) char *content = memory_new((size_t)bytes, 1);
    int descriptor = open(distribution->path, O_RDONLY | O_CLOEXEC);
    ssize_t got = descriptor < 0 ? -1 : 1;
    for (int64_t done = 0; got > 0 && done < bytes; done += got)
        got = pread(descriptor, content + done, (size_t)(bytes - done), distribution->offset_bytes + done);
    if (got < 0)
        gpu_fail(gpu, STATUS_BAD_INPUT, "cannot read %s: %s", distribution->path, strerror(errno));
    if (distribution->captured && got == 0)
        gpu_fail(gpu, STATUS_ENVIRONMENT, "%s was cut short under this run, which can be resumed", distribution->path);
    if (!distribution->captured && !digest_equal(digest_bytes(content, (size_t)bytes), distribution->digest))
        gpu_fail(gpu, STATUS_BAD_INPUT, "%s changed after the script read it", distribution->path);
    close(descriptor);
    GuardedBuffer guarded = guarded_allocate(gpu, bytes, distribution->path);
    CUDA(gpu, cuMemcpyHtoDAsync(guarded.address, content, (size_t)bytes, gpu->stream));
    gpu_wait(gpu);
    return guarded;
}

static SupportArray file_array(Workspace *workspace, const Distribution *distribution, const Tensor *tensor) {
    size_t index = workspace->file_count;
    if (!digest_map_get(&workspace->file_of, distribution->digest, &index)) {
        GuardedBuffer guarded =
            upload_file(workspace->gpu, distribution, tensor->count * element_bytes(distribution->stored));
        digest_map_put(&workspace->file_of, distribution->digest, index);
        ARRAY_PUSH(workspace->files, workspace->file_count, workspace->file_capacity, guarded);
    }
    return (SupportArray){workspace->files[index].address, (SupportWord)tensor->count, distribution->stored};
}

static SupportTwist twist_of(const Problem *problem, const Drawing *drawing, const Tensor *tensor) {
    if (!drawing->stress)
        return (SupportTwist){0};
    ElementRange range = element_range(tensor->type);
    SupportTwist twist = {.kind = stress_twist(problem, drawing->stress, tensor, drawing->caution),
                          .rank = (int)tensor->rank,
                          .summed_dimension = tensor->summed_dimension,
                          .zero_rows = !drawing->caution,
                          .magnitude = drawing->magnitude,
                          .spread = stress_spread(&drawing->set->inputs[tensor - problem->tensors]),
                          .lowest = range.lowest,
                          .highest = range.highest};
    for (size_t i = 0; i < tensor->rank; i++)
        twist.shape[i] = (SupportWord)tensor->shape[i];
    return twist;
}

bool drawing_equal(const Drawing *left, const Drawing *right) {
    return left->set == right->set && left->stress == right->stress && left->seed == right->seed &&
           left->magnitude == right->magnitude && left->caution == right->caution && left->damping == right->damping &&
           left->perturbed == right->perturbed && left->perturbation == right->perturbation;
}

bool workspace_damps(const Tensor *tensor) {
    return tensor->is_weight && !tensor->is_promised && element_is_float(tensor->type);
}

static void draw_tensor(Workspace *workspace, const Drawing *drawing, const Tensor *tensor, uint64_t seed) {
    const Distribution *distribution = &drawing->set->inputs[tensor - workspace->problem.tensors];
    SupportArray array = workspace_array(workspace, tensor);
    SupportDraw draw = {
        .a = distribution->a,
        .b = distribution->b,
        .scale = ldexp(distribution->scale, workspace_damps(tensor) ? -drawing->damping : 0) *
                 (distribution->extreme && !drawing->stress ? drawing->magnitude : 1),
        .seed = seed,
        .kind = distribution->kind,
        .ramped = distribution->ramped,
        .perturbed = tensor == drawing->perturbed,
        .flipped = tensor == drawing->perturbed && drawing->perturbation == PERTURB_FLAGS,
        .twist = twist_of(&workspace->problem, drawing, tensor),
    };
    if (distribution->kind == DRAW_FILE)
        draw.file = file_array(workspace, distribution, tensor);
    gpu_launch(workspace->gpu, SUPPORT_GENERATE, tensor->count, (void *[]){&array, &draw});
    if (draw.twist.kind != TWIST_NONE)
        gpu_launch(workspace->gpu, SUPPORT_TWIST, tensor->count, (void *[]){&array, &draw});
}

static void draw_tensors(Workspace *workspace, const Drawing *drawing, bool inout_only) {
    const Drawing first = {workspace->problem.sets, .magnitude = 1, .damping = drawing->damping};
    Random seeds = {drawing->seed};
    for (size_t i = 0; i < workspace->problem.tensor_count; i++) {
        const Tensor *tensor = &workspace->problem.tensors[i];
        uint64_t seed = random_next(&seeds), other_seed = random_next(&seeds);
        bool is_perturbed = tensor == drawing->perturbed;
        if (tensor->role == ROLE_INOUT || (tensor->role == ROLE_INPUT && !inout_only))
            draw_tensor(workspace, is_perturbed && drawing->perturbation == PERTURB_SET ? &first : drawing, tensor,
                        is_perturbed ? other_seed : seed);
    }
}

void workspace_draw_inout(Workspace *workspace, const Drawing *drawing) {
    draw_tensors(workspace, drawing, true);
}

static bool checksums_hold(Workspace *workspace) {
    const Problem *problem = &workspace->problem;
    CUdeviceptr batch = gpu_clear_batch(workspace->gpu, problem->tensor_count);
    for (size_t i = 0; i < problem->tensor_count; i++)
        if (problem->tensors[i].role == ROLE_INPUT)
            guarded_queue_checksum(workspace->gpu, workspace->tensors[i], batch + i * sizeof(SupportFindings));
    SCOPED(memory_free) SupportFindings *found = gpu_read_batch(workspace->gpu, problem->tensor_count);
    for (size_t i = 0; i < problem->tensor_count; i++)
        if (problem->tensors[i].role == ROLE_INPUT && found[i].checksum != workspace->checksums[i])
            return false;
    return true;
}

/* Drawing is bound by arithmetic, and takes several times as long as a checksum. */
void workspace_draw(Workspace *workspace, const Drawing *drawing) {
    bool is_intact = drawing_equal(&workspace->drawn, drawing);
    workspace->has_checksums &= is_intact;
    if (is_intact && workspace->intact_at != workspace->gpu->foreign_runs)
        is_intact = workspace->has_checksums && tensors_bytes(&workspace->problem) > VERIFIED_BYTES &&
                    checksums_hold(workspace);
    draw_tensors(workspace, drawing, is_intact);
    workspace->drawn = *drawing;
    workspace->intact_at = workspace->gpu->foreign_runs;
}

/* Enough to round a long sum differently, and too little for a smooth function to bend. */
static int64_t nudge_steps(ElementType type) {
    return type == ELEMENT_F64 ? 1 << 20 : type == ELEMENT_F32 ? 128 : 1;
}

/* False for a tensor that holds no free real values. */
static bool nudge_tensor(Workspace *workspace, const Drawing *drawing, size_t index, uint64_t seed, int64_t steps) {
    const Tensor *tensor = &workspace->problem.tensors[index];
    DrawKind kind = drawing->set->inputs[index].kind;
    if (tensor->role == ROLE_OUTPUT || !element_is_float(tensor->type) || kind == DRAW_INTEGERS ||
        kind == DRAW_CONSTANT)
        return false;
    SupportArray array = workspace_array(workspace, tensor);
    SupportDraw draw = {.kind = kind, .nudge_steps = steps, .nudge_seed = seed + index};
    gpu_launch(workspace->gpu, SUPPORT_TWIST, tensor->count, (void *[]){&array, &draw});
    workspace->drawn.set = NULL;
    return true;
}

void workspace_round(Workspace *workspace, const Drawing *drawing, uint64_t seed, double gain) {
    double steps = gain * ROUNDING_OVER_STEP * workspace->problem.operand_unit / element_range(ELEMENT_F32).unit;
    for (size_t i = 0; i < workspace->problem.tensor_count; i++)
        if (workspace->problem.tensors[i].type == ELEMENT_F32)
            nudge_tensor(workspace, drawing, i, seed, (int64_t)steps);
}

double workspace_nudge(Workspace *workspace, const Drawing *drawing, uint64_t seed, int direction, bool narrow) {
    const Problem *problem = &workspace->problem;
    double weight = INFINITY, narrow_weight = 0;
    for (size_t i = 0; i < problem->tensor_count; i++) {
        const Tensor *tensor = &problem->tensors[i];
        int64_t steps = nudge_steps(tensor->type);
        if ((steps == 1 && !narrow) || !nudge_tensor(workspace, drawing, i, seed, direction * steps))
            continue;
        double roundings = problem->operand_unit / element_range(tensor->type).unit;
        weight = fmin(weight, ROUNDING_OVER_STEP * roundings / (double)steps);
        narrow_weight = steps == 1 ? ROUNDING_OVER_STEP * fmax(1, roundings) : narrow_weight;
    }
    return narrow_weight > 0 ? narrow_weight : isfinite(weight) ? weight : 0;
}

void workspace_load_answer(Workspace *workspace, const Tensor *tensor, SupportArray answer) {
    const Distribution *distribution = &workspace->problem.answers[tensor - workspace->problem.tensors];
    SupportDraw draw = {.a = distribution->a, .scale = distribution->scale, .kind = distribution->kind};
    if (distribution->kind == DRAW_FILE)
        draw.file = file_array(workspace, distribution, tensor);
    gpu_launch(workspace->gpu, SUPPORT_GENERATE, tensor->count, (void *[]){&answer, &draw});
}
