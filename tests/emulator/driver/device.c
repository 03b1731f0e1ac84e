/* The driver's calls about the device and its context. */
#include "driver/device.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/error.h"
#include "driver/stream.h"
#include "runtime/scheduler.h"

/* So few that a persistent kernel takes several turns at a tiny shape, and an odd number. */
enum { DEFAULT_SM_COUNT = 3, SM_LIMIT = 256 };

EmulatedDevice emulated_device;

#define NAMED(result)                                                                                                  \
    { result, #result }
static const struct {
    CUresult result;
    const char *name;
} errors[] = {
    NAMED(CUDA_ERROR_INVALID_VALUE),  NAMED(CUDA_ERROR_OUT_OF_MEMORY),
    NAMED(CUDA_ERROR_INVALID_IMAGE),  NAMED(CUDA_ERROR_NOT_FOUND),
    NAMED(CUDA_ERROR_NOT_SUPPORTED),  NAMED(CUDA_ERROR_ILLEGAL_STATE),
    NAMED(CUDA_ERROR_LAUNCH_FAILED),  NAMED(CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE),
    NAMED(CUDA_ERROR_LAUNCH_TIMEOUT), NAMED(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED),
};

CUresult cuGetErrorName(CUresult result, const char **name) {
    *name = NULL;
    for (size_t i = 0; i < COUNT_OF(errors); i++)
        *name = errors[i].result == result ? errors[i].name : *name;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult result, const char **meaning) {
    *meaning = stream_failure_meaning(result) ? stream_failure_meaning(result) : "the emulated driver refuses";
    return CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags) {
    static const char *const names[] = {"sm_75", "sm_80", "sm_90"};
    static const EmulatedDevice devices[] = {
        {75, 64 << 10, 64 << 10, 0}, {80, 164 << 10, 163 << 10, 0}, {90, 228 << 10, 227 << 10, 0}};
    const char *arch = getenv("TUNEFORK_EMULATED_ARCH"), *sms = getenv("TUNEFORK_EMULATED_SMS");
    int found = text_find(arch ? arch : "sm_80", names, COUNT_OF(names));
    int64_t sm_count = DEFAULT_SM_COUNT;
    if (found < 0)
        stream_fail(CUDA_ERROR_INVALID_VALUE, "TUNEFORK_EMULATED_ARCH must be sm_75, sm_80 or sm_90");
    else if (sms && !(text_to_integer(sms, &sm_count) && sm_count >= 1 && sm_count <= SM_LIMIT))
        stream_fail(CUDA_ERROR_INVALID_VALUE, "TUNEFORK_EMULATED_SMS must be from 1 to 256");
    else
        emulated_device = devices[found];
    emulated_device.sm_count = (int)sm_count;
    return cuCtxSynchronize();
}

CUresult cuDriverGetVersion(int *version) {
    *version = 0;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    *count = 1;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int index) {
    *device = index;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device) {
    const int attributes[CU_DEVICE_ATTRIBUTE_MAX] = {
        [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR] = emulated_device.arch / 10,
        [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR] = emulated_device.arch % 10,
        [CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT] = emulated_device.sm_count,
        [CU_DEVICE_ATTRIBUTE_WARP_SIZE] = WARP_LANES,
        [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = BLOCK_LIMIT_THREADS,
        [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR] = DEVICE_THREADS_PER_SM,
        [CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR] = 65536,
        [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN] = emulated_device.shared_bytes_per_block,
        [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR] = emulated_device.shared_bytes_per_sm,
        [CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE] = 64 << 10,
        [CU_DEVICE_ATTRIBUTE_CLOCK_RATE] = 1000000,
        [CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE] = 1000000,
        [CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH] = 512,
    };
    *value = attributes[which];
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
    *bytes = DEVICE_MEMORY_BYTES;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int bytes, CUdevice device) {
    snprintf(name, (size_t)bytes, "Emulated sm_%d without timings", emulated_device.arch);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *id, int bytes, CUdevice device) {
    snprintf(id, (size_t)bytes, "none");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *identity, CUdevice device) {
    *identity = (CUuuid){"emulator"};
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    *context = NULL;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    *context = NULL;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
    return cuDeviceGet(device, 0);
}

CUresult cuCtxPushCurrent(CUcontext context) {
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    return CUDA_SUCCESS;
}

/* The linker sends the worker's calls here. Unless it is shared, each process has a device of its own, so runs need not
 * take turns, and the device needs no rest between samples. */
int __wrap_flock(int descriptor, int operation);
int __wrap_usleep(useconds_t span_us);

int __wrap_flock(int descriptor, int operation) {
    return getenv("TUNEFORK_EMULATED_SHARED_BYTES") ? (int)syscall(SYS_flock, descriptor, operation) : 0;
}

int __wrap_usleep(useconds_t span_us) {
    return getenv("TUNEFORK_EMULATED_SHARED_BYTES") ? poll(NULL, 0, 1) : 0;
}
