/* Device memory, which is the host's: each allocation ends as near to an unmapped page as its alignment allows. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/memory.h"
#include "driver/device.h"
#include "driver/stream.h"

/* A fence is a whole number of pages on any host. */
enum { ALIGNMENT_BYTES = 256, FENCE_BYTES = 1 << 16 };

typedef struct {
    CUdeviceptr address;
    char *mapping;
    size_t bytes;
} Allocation;

static Allocation *allocations;
static size_t allocation_count, allocation_capacity, used_bytes;

static size_t round_up(size_t bytes, size_t unit) {
    return (bytes + unit - 1) / unit * unit;
}

static size_t mapped_bytes(size_t bytes) {
    return round_up(bytes, FENCE_BYTES) + 2 * FENCE_BYTES;
}

static size_t locked_by_others(int descriptor, off_t start, off_t end) {
    struct flock lock = {.l_type = F_WRLCK, .l_start = start, .l_len = end - start};
    if (start >= end || fcntl(descriptor, F_GETLK, &lock) != 0 || lock.l_type == F_UNLCK)
        return 0;
    return (size_t)lock.l_len + locked_by_others(descriptor, start, lock.l_start) +
           locked_by_others(descriptor, lock.l_start + lock.l_len, end);
}

/* Workers that share a device each lock as much of a file as they use, which the system forgets when they end. */
static size_t count_free_bytes(void) {
    static int descriptor = -1;
    const char *shared = getenv("TUNEFORK_EMULATED_SHARED_BYTES");
    if (!shared)
        return DEVICE_MEMORY_BYTES - used_bytes;
    descriptor = descriptor < 0 ? open("emulated_memory", O_RDWR | O_CREAT | O_CLOEXEC, 0600) : descriptor;
    off_t start = (off_t)getpid() * (off_t)DEVICE_MEMORY_BYTES;
    fcntl(descriptor, F_SETLK, &(struct flock){.l_type = F_UNLCK});
    fcntl(descriptor, F_SETLK, &(struct flock){.l_type = F_WRLCK, .l_start = start, .l_len = (off_t)used_bytes + 1});
    size_t all_bytes = strtoull(shared, NULL, 10), taken = used_bytes + locked_by_others(descriptor, 0, INT64_MAX);
    return all_bytes > taken ? all_bytes - taken : 0;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    if (!bytes)
        return CUDA_ERROR_INVALID_VALUE;
    if (bytes > count_free_bytes())
        return CUDA_ERROR_OUT_OF_MEMORY;
    size_t open_bytes = round_up(bytes, FENCE_BYTES);
    char *mapping = mmap(NULL, mapped_bytes(bytes), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED || mprotect(mapping + FENCE_BYTES, open_bytes, PROT_READ | PROT_WRITE) != 0)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *address = (CUdeviceptr)(mapping + FENCE_BYTES + open_bytes - round_up(bytes, ALIGNMENT_BYTES));
    used_bytes += bytes;
    ARRAY_PUSH(allocations, allocation_count, allocation_capacity, (Allocation){*address, mapping, bytes});
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
    for (Allocation *found = allocations; found < allocations + allocation_count; found++) {
        if (found->address == address) {
            munmap(found->mapping, mapped_bytes(found->bytes));
            used_bytes -= found->bytes;
            *found = allocations[--allocation_count];
            return CUDA_SUCCESS;
        }
    }
    return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
    *total_bytes = DEVICE_MEMORY_BYTES;
    *free_bytes = count_free_bytes();
    return CUDA_SUCCESS;
}

typedef struct {
    void *to;
    const void *from;
    size_t bytes;
} Copy;

static void run_copy(const void *operands) {
    const Copy *copy = operands;
    memmove(copy->to, copy->from, copy->bytes);
}

static CUresult submit_copy(Copy copy) {
    return stream_submit("copy", run_copy, &copy, sizeof copy);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return submit_copy((Copy){(void *)to, (const void *)from, bytes});
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return submit_copy((Copy){to, (const void *)from, bytes});
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    return submit_copy((Copy){(void *)to, from, bytes});
}

typedef struct {
    CUdeviceptr to;
    unsigned value;
    size_t value_bytes, columns, rows, pitch_bytes;
} Fill;

static void run_fill(const void *operands) {
    const Fill *fill = operands;
    for (size_t row = 0; row < fill->rows; row++)
        for (size_t column = 0; column < fill->columns; column++)
            memcpy((char *)fill->to + row * fill->pitch_bytes + column * fill->value_bytes, &fill->value,
                   fill->value_bytes);
}

static CUresult submit_fill(Fill fill) {
    return fill.to % fill.value_bytes ? CUDA_ERROR_INVALID_VALUE : stream_submit("fill", run_fill, &fill, sizeof fill);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
    return submit_fill((Fill){to, value, sizeof value, count, 1, 0});
}

CUresult cuMemsetD16Async(CUdeviceptr to, unsigned short value, size_t count, CUstream stream) {
    return submit_fill((Fill){to, value, sizeof value, count, 1, 0});
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
    return submit_fill((Fill){to, value, sizeof value, count, 1, 0});
}

CUresult cuMemsetD2D32Async(CUdeviceptr to, size_t pitch_bytes, unsigned value, size_t columns, size_t rows,
                            CUstream stream) {
    return submit_fill((Fill){to, value, sizeof value, columns, rows, pitch_bytes});
}

CUresult cuGraphExecMemcpyNodeSetParams(CUgraphExec graph, CUgraphNode node, const CUDA_MEMCPY3D *copy,
                                        CUcontext context) {
    stream_update(node);
    return cuMemcpyDtoDAsync(copy->dstDevice, copy->srcDevice, copy->WidthInBytes * copy->Height * copy->Depth, NULL);
}

CUresult cuGraphExecMemsetNodeSetParams(CUgraphExec graph, CUgraphNode node, const CUDA_MEMSET_NODE_PARAMS *fill,
                                        CUcontext context) {
    stream_update(node);
    return submit_fill((Fill){fill->dst, fill->value, fill->elementSize, fill->width, fill->height, fill->pitch});
}
