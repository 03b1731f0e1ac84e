/* A buffer with a guard band on either side. The far band starts at the buffer's last byte, so a write one element
 * past the end shows although the GPU does not fault. */
#ifndef TUNEFORK_GPU_WORKER_GUARDED_BUFFER_H
#define TUNEFORK_GPU_WORKER_GUARDED_BUFFER_H

#include "gpu/worker/gpu.h"

typedef struct {
    CUdeviceptr address;
    int64_t bytes;
} GuardedBuffer;

/* The memory that a buffer of `bytes` takes with its bands; buffers laid end to end stay aligned. */
int64_t guarded_footprint(const Gpu *gpu, int64_t bytes);
GuardedBuffer guarded_place(const Gpu *gpu, CUdeviceptr start, int64_t bytes);
GuardedBuffer guarded_allocate(Gpu *gpu, int64_t bytes, const char *purpose);
void guarded_free(Gpu *gpu, GuardedBuffer *guarded);

/* Fills the buffer with a 16-bit pattern. */
void guarded_paint(Gpu *gpu, GuardedBuffer guarded, unsigned pattern);
void guarded_paint_bands(Gpu *gpu, GuardedBuffer guarded, unsigned pattern);
/* Queues the search for bytes of the bands that lost the pattern, into GUARD_BANDS cleared findings. */
enum { GUARD_BANDS = 2 };
void guarded_search_bands(Gpu *gpu, GuardedBuffer guarded, unsigned pattern, CUdeviceptr findings);
/* From those findings: appends what was overwritten, if anything was. */
bool guarded_bands_held(const SupportFindings *findings, const char *name, Text *why);
void guarded_queue_checksum(Gpu *gpu, GuardedBuffer guarded, CUdeviceptr findings);

#endif
