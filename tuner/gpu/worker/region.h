/* A buffer with a guard band on either side. The far band starts at the buffer's last byte, so a write one element
 * past the end shows although the GPU does not fault. */
#ifndef TUNEFORK_GPU_WORKER_REGION_H
#define TUNEFORK_GPU_WORKER_REGION_H

#include "gpu/worker/gpu.h"

typedef struct {
    CUdeviceptr address;
    int64_t bytes;
} Region;

/* The memory that a region of `bytes` takes with its bands; regions laid end to end stay aligned. */
int64_t region_footprint(const Gpu *gpu, int64_t bytes);
Region region_place(const Gpu *gpu, CUdeviceptr start, int64_t bytes);
Region region_allocate(Gpu *gpu, int64_t bytes, const char *purpose);
void region_free(Gpu *gpu, Region *region);

/* Fills the buffer with a 16-bit pattern. */
void region_paint(Gpu *gpu, Region region, unsigned pattern);
void region_paint_bands(Gpu *gpu, Region region, unsigned pattern);
/* Queues the search for bytes of the bands that lost the pattern, into REGION_BANDS cleared findings. */
enum { REGION_BANDS = 2 };
void region_search_bands(Gpu *gpu, Region region, unsigned pattern, CUdeviceptr findings);
/* From those findings: appends what was overwritten, if anything was. */
bool region_bands_held(const SupportFindings *findings, const char *name, Text *why);
void region_queue_checksum(Gpu *gpu, Region region, CUdeviceptr findings);
uint64_t region_checksum(Gpu *gpu, Region region);

#endif
