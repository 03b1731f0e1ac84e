#include "gpu/worker/gpu.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "model/binary.h"
#include "model/trial.h"

enum { MEMORY_POLL_US = 100000, GIVING_WAY_US = 500000 };

/* The context may be beyond tearing down, so exit handlers are skipped. */
static _Noreturn void send_last(Gpu *gpu, const cJSON *message) {
    channel_send(&gpu->channel, message);
    _exit(1);
}

static cJSON *error_message(Status status, const char *text) {
    cJSON *message = cJSON_CreateObject();
    json_set_string(message, "error", text);
    json_set_integer(message, "status", status);
    return message;
}

void gpu_fail(Gpu *gpu, Status status, const char *format, ...) {
    Error error;
    PRINT_ARGUMENTS(error.message, format);
    send_last(gpu, error_message(status, error.message));
}

Label gpu_error_text(CUresult result) {
    const char *name = "an unknown error", *meaning = "no description";
    cuGetErrorName(result, &name);
    cuGetErrorString(result, &meaning);
    Label label;
    snprintf(label.text, sizeof label.text, "%s (%s)", meaning ? meaning : "error", name ? name : "unknown");
    return label;
}

/* The pause keeps a worker that cannot even make its context from spinning. */
void gpu_give_way_if_crowded(Gpu *gpu) {
    if (!sharing_has_peers(&gpu->sharing))
        return;
    sharing_end_turn(&gpu->sharing);
    usleep(gpu->sharing.holds_memory ? 0 : GIVING_WAY_US);
    cJSON *message = error_message(STATUS_ENVIRONMENT, "other runs hold the GPU's memory");
    json_set_bool(message, "crowded", true);
    send_last(gpu, message);
}

static bool is_the_device(CUresult result) {
    return result == CUDA_ERROR_OUT_OF_MEMORY || result == CUDA_ERROR_ECC_UNCORRECTABLE ||
           result == CUDA_ERROR_NVLINK_UNCORRECTABLE || result == CUDA_ERROR_DEVICE_UNAVAILABLE ||
           result == CUDA_ERROR_NO_DEVICE;
}

void gpu_check(Gpu *gpu, CUresult result, const char *action) {
    if (result == CUDA_SUCCESS)
        return;
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        gpu_give_way_if_crowded(gpu);
    Label cause = gpu_error_text(result);
    if (gpu->phase != PHASE_CANDIDATE || is_the_device(result))
        gpu_fail(gpu, STATUS_ENVIRONMENT, "%s in %s", cause.text, action);
    cJSON *message = cJSON_CreateObject();
    Trial trial = trial_failure(result == CUDA_ERROR_LAUNCH_TIMEOUT ? OUTCOME_HANG : OUTCOME_FAULT, cause.text);
    trial_encode(&trial, message);
    json_set_bool(message, "lost", true);
    json_set_integer(message, "entry", (int64_t)gpu->entry);
    send_last(gpu, message);
}

static int64_t attribute(Gpu *gpu, CUdevice_attribute which) {
    int value = 0;
    CUDA(gpu, cuDeviceGetAttribute(&value, which, gpu->handle));
    return value;
}

static void describe_device(Gpu *gpu) {
    size_t memory_bytes = 0;
    CUDA(gpu, cuDeviceTotalMem(&memory_bytes, gpu->handle));
    gpu->device = (Device){
        .arch = 10 * attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
        .sm_count = attribute(gpu, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
        .warp_size = attribute(gpu, CU_DEVICE_ATTRIBUTE_WARP_SIZE),
        .max_threads_per_block = attribute(gpu, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK),
        .max_threads_per_sm = attribute(gpu, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR),
        .registers_per_sm = attribute(gpu, CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR),
        .max_shared_bytes = attribute(gpu, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
        .shared_bytes_per_sm = attribute(gpu, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
        .l2_bytes = attribute(gpu, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE),
        .memory_bytes = (int64_t)memory_bytes,
        .clock_khz = attribute(gpu, CU_DEVICE_ATTRIBUTE_CLOCK_RATE),
        /* Two transfers a clock, which is in kHz, over a bus whose width is in bits. */
        .memory_bytes_per_second = 2 * attribute(gpu, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) * 1000 *
                                   attribute(gpu, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8,
    };
    /* An integrated GPU reports a memory clock far below what its shared memory reaches, so its rate stays unknown. */
    if (attribute(gpu, CU_DEVICE_ATTRIBUTE_INTEGRATED))
        gpu->device.memory_bytes_per_second = 0;
    gpu->is_exclusive = attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE) != CU_COMPUTEMODE_DEFAULT;
    CUDA(gpu, cuDeviceGetName(gpu->device.name, sizeof gpu->device.name, gpu->handle));
    CUDA(gpu, cuDeviceGetPCIBusId(gpu->bus_id, sizeof gpu->bus_id, gpu->handle));
}

static void find_device(Gpu *gpu, int index) {
    CUresult result = cuInit(0);
    if (result == CUDA_SUCCESS)
        result = cuDeviceGetCount(&gpu->device_count);
    if (result == CUDA_SUCCESS && index < gpu->device_count) {
        CUDA(gpu, cuDeviceGet(&gpu->handle, index));
        return;
    }
    Text text = {0};
    if (result == CUDA_SUCCESS)
        text_format(&text, "no such GPU: the driver shows %d, numbered from 0", gpu->device_count);
    else
        text_format(&text, "the driver finds no GPU: %s", gpu_error_text(result).text);
    if (getenv("CUDA_VISIBLE_DEVICES"))
        text_format(&text, "; CUDA_VISIBLE_DEVICES is '%s'", getenv("CUDA_VISIBLE_DEVICES"));
    cJSON *message = error_message(STATUS_ENVIRONMENT, text.data);
    json_set_bool(message, "no_device",
                  result == CUDA_SUCCESS || result == CUDA_ERROR_NO_DEVICE || result == CUDA_ERROR_STUB_LIBRARY);
    send_last(gpu, message);
}

void gpu_find(Gpu *gpu, int index) {
    find_device(gpu, index);
    describe_device(gpu);
    CUuuid identity;
    CUDA(gpu, cuDeviceGetUuid(&identity, gpu->handle));
    gpu->sharing = sharing_open(identity.bytes);
}

void gpu_open(Gpu *gpu) {
    CUcontext context = NULL;
    CUDA(gpu, cuDevicePrimaryCtxRetain(&context, gpu->handle));
    CUDA(gpu, cuCtxSetCurrent(context));
    CUDA(gpu, cuStreamCreate(&gpu->stream, CU_STREAM_NON_BLOCKING));
    gpu->library = library_create(gpu->stream);
    gpu->findings = gpu_allocate(gpu, sizeof(SupportFindings), "the worker's own state");
    gpu->rounding = gpu_allocate(gpu, sizeof(SupportRounding), "the worker's own state");
    CUDA(gpu, cuMemsetD8Async(gpu->rounding, 0, sizeof(SupportRounding), gpu->stream));
}

static void load_support_unit(Gpu *gpu, const char *path) {
    SCOPED(arena_free) Arena arena = {0};
    Binary binary;
    Error error;
    if (!binary_read(path ? path : "", true, &arena, &binary, &error))
        gpu_fail(gpu, STATUS_ENVIRONMENT, "%s", error.message);
    CUmodule module = NULL;
    CUfunction function = NULL;
    CUDA(gpu, cuModuleLoadData(&module, binary.cubin));
    for (size_t i = 0; i < SUPPORT_KERNEL_COUNT; i++) {
        CUresult result = cuModuleGetFunction(&function, module, support_kernel_names[i]);
        if (result == CUDA_ERROR_NOT_FOUND)
            continue;
        gpu_check(gpu, result, support_kernel_names[i]);
        gpu->support[i] = function;
    }
}

void gpu_load_support(Gpu *gpu, const cJSON *paths) {
    if (gpu->support[0])
        return;
    JSON_EACH (path, paths)
        load_support_unit(gpu, cJSON_GetStringValue(path));
}

void gpu_enter(Gpu *gpu, Phase phase, size_t entry) {
    gpu->phase = phase;
    gpu->entry = entry;
    gpu->foreign_runs += phase == PHASE_CANDIDATE || phase == PHASE_WITNESS;
    SCOPED(json_free) cJSON *message = cJSON_CreateObject();
    json_set_string(message, "phase", phase_names[phase]);
    json_set_integer(message, "entry", (int64_t)entry);
    if (gpu->set && phase != PHASE_SUPPORT)
        json_set_string(message, "set", gpu->set);
    if (gpu->set && phase == PHASE_REFERENCE)
        json_set_number(message, "patience_s", gpu->patience_s);
    if (!channel_send(&gpu->channel, message))
        _exit(1);
}

void gpu_wait(Gpu *gpu) {
    CUDA(gpu, cuStreamSynchronize(gpu->stream));
}

void gpu_claim(Gpu *gpu, bool is_shared) {
    if (sharing_take_turn(&gpu->sharing, is_shared, false))
        return;
    CHORE(gpu, CHORE_WAITING);
    gpu_enter(gpu, PHASE_WAITING, 0);
    sharing_take_turn(&gpu->sharing, is_shared, true);
    gpu_enter(gpu, PHASE_SUPPORT, 0);
}

void gpu_yield(Gpu *gpu) {
    gpu_wait(gpu);
    sharing_end_turn(&gpu->sharing);
}

/* Those who wait hold nothing, so one of the others can always go on. */
void gpu_await_memory(Gpu *gpu, double bytes) {
    sharing_hold_memory(&gpu->sharing, false);
    while ((double)gpu_free_bytes(gpu) < bytes && sharing_has_peers(&gpu->sharing)) {
        CHORE(gpu, CHORE_WAITING);
        gpu_yield(gpu);
        gpu_enter(gpu, PHASE_CROWDED, 0);
        usleep(MEMORY_POLL_US);
        gpu_claim(gpu, false);
    }
    gpu_enter(gpu, PHASE_SUPPORT, 0);
}

int64_t gpu_free_bytes(Gpu *gpu) {
    size_t free_bytes = 0, total_bytes = 0;
    CUDA(gpu, cuMemGetInfo(&free_bytes, &total_bytes));
    if ((int64_t)(total_bytes - free_bytes) > gpu->peak_bytes)
        gpu->peak_bytes = (int64_t)(total_bytes - free_bytes);
    return (int64_t)free_bytes;
}

CUdeviceptr gpu_allocate(Gpu *gpu, int64_t bytes, const char *purpose) {
    CUdeviceptr address = 0;
    CUresult result = cuMemAlloc(&address, (size_t)bytes);
    if (result == CUDA_ERROR_OUT_OF_MEMORY && gpu->shed) {
        gpu->shed(gpu->shed_context);
        result = cuMemAlloc(&address, (size_t)bytes);
    }
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        gpu_give_way_if_crowded(gpu);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        gpu_fail(gpu, STATUS_ENVIRONMENT, "out of GPU memory: %s needs %s, and %s of %s are free", purpose,
                 label_bytes((double)bytes).text, label_bytes((double)gpu_free_bytes(gpu)).text,
                 label_bytes((double)gpu->device.memory_bytes).text);
    gpu_check(gpu, result, "cuMemAlloc");
    return address;
}

void gpu_launch(Gpu *gpu, SupportKernel kernel, int64_t items, void **arguments) {
    int64_t resident = gpu->device.sm_count * gpu->device.max_threads_per_sm / SUPPORT_BLOCK;
    int64_t blocks = items / SUPPORT_BLOCK + 1;
    /* With no items it is a marker, for which one thread will do. */
    unsigned threads = items ? SUPPORT_BLOCK : 1;
    gpu_check(gpu,
              cuLaunchKernel(gpu->support[kernel], (unsigned)(blocks < resident ? blocks : resident), 1, 1, threads, 1,
                             1, 0, gpu->stream, arguments, NULL),
              support_kernel_names[kernel]);
}

SupportFindings gpu_inspect(Gpu *gpu, SupportKernel kernel, int64_t items, void **arguments) {
    SupportFindings findings;
    CUDA(gpu, cuMemsetD8Async(gpu->findings, 0, sizeof findings, gpu->stream));
    gpu_launch(gpu, kernel, items, arguments);
    CUDA(gpu, cuMemcpyDtoHAsync(&findings, gpu->findings, sizeof findings, gpu->stream));
    gpu_wait(gpu);
    return findings;
}

SupportFindings gpu_summarise(Gpu *gpu, SupportArray array, CUdeviceptr copy, bool infinity_is_meant) {
    return gpu_inspect(gpu, SUPPORT_SUMMARISE, (int64_t)array.count,
                       (void *[]){&array, &copy, &(int){infinity_is_meant}, &gpu->findings});
}

CUdeviceptr gpu_clear_batch(Gpu *gpu, size_t count) {
    size_t bytes = count * sizeof(SupportFindings);
    if (count > gpu->batch_capacity) {
        gpu_wait(gpu);
        if (gpu->batch)
            CUDA(gpu, cuMemFree(gpu->batch));
        gpu->batch = gpu_allocate(gpu, 2 * (int64_t)bytes, "the worker's own state");
        gpu->batch_capacity = 2 * count;
    }
    CUDA(gpu, cuMemsetD8Async(gpu->batch, 0, bytes, gpu->stream));
    return gpu->batch;
}

SupportFindings *gpu_read_batch(Gpu *gpu, size_t count) {
    SupportFindings *findings = memory_new(count, sizeof *findings);
    CUDA(gpu, cuMemcpyDtoHAsync(findings, gpu->batch, count * sizeof *findings, gpu->stream));
    gpu_wait(gpu);
    return findings;
}
