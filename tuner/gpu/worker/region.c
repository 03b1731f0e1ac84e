#include "gpu/worker/region.h"

/* A band is wider than what a block of 1024 threads reaches with four float4 each. */
enum { BAND_BYTES = 65536, ALIGNMENT_BYTES = 1024 };
/* Buffers have the alignment that cudaMalloc promises and no more, so that a kernel cannot come to rely on more. */
enum { MISALIGNMENT_BYTES = 256 };

/* Under a sanitizer a band would hide the very accesses that it looks for. */
static int64_t lead_bytes(const Gpu *gpu) {
    return gpu->bare ? 0 : BAND_BYTES + MISALIGNMENT_BYTES;
}

int64_t region_footprint(const Gpu *gpu, int64_t bytes) {
    return gpu->bare ? bytes : (lead_bytes(gpu) + bytes + BAND_BYTES + ALIGNMENT_BYTES - 1) / ALIGNMENT_BYTES * ALIGNMENT_BYTES;
}

Region region_place(const Gpu *gpu, CUdeviceptr start, int64_t bytes) {
    return (Region){start + (CUdeviceptr)lead_bytes(gpu), bytes};
}

Region region_allocate(Gpu *gpu, int64_t bytes, const char *purpose) {
    return region_place(gpu, gpu_allocate(gpu, region_footprint(gpu, bytes), purpose), bytes);
}

void region_free(Gpu *gpu, Region *region) {
    if (region->address)
        CUDA(gpu, cuMemFree(region->address - (CUdeviceptr)lead_bytes(gpu)));
    *region = (Region){0};
}

void region_paint(Gpu *gpu, Region region, unsigned pattern) {
    gpu_launch(gpu, SUPPORT_PAINT, region.bytes / 16 + 1, (void *[]){&region.address, &region.bytes, &pattern});
}

static Region band_of(Region region, bool far) {
    return (Region){far ? region.address + (CUdeviceptr)region.bytes : region.address - BAND_BYTES, BAND_BYTES};
}

void region_paint_bands(Gpu *gpu, Region region, unsigned pattern) {
    region_paint(gpu, band_of(region, false), pattern);
    region_paint(gpu, band_of(region, true), pattern);
}

void region_search_bands(Gpu *gpu, Region region, unsigned pattern, CUdeviceptr findings) {
    for (int far = 0; far < REGION_BANDS; far++, findings += sizeof(SupportFindings)) {
        Region band = band_of(region, far);
        gpu_launch(gpu, SUPPORT_FIND_SCRATCHES, band.bytes,
                   (void *[]){&band.address, &band.bytes, &pattern, &findings});
    }
}

bool region_bands_held(const SupportFindings *findings, const char *name, Text *why) {
    for (int far = 1; far >= 0; far--) {
        if (findings[far].faulty_count) {
            SupportWord first = ~findings[far].first_faulty_inverted;
            text_format(why, "writes out of bounds: %llu bytes of the guard band changed, from %llu bytes %s of %s",
                        findings[far].faulty_count, far ? first : BAND_BYTES - first,
                        far ? "past the end" : "before the start", name);
            return false;
        }
    }
    return true;
}

void region_queue_checksum(Gpu *gpu, Region region, CUdeviceptr findings) {
    gpu_launch(gpu, SUPPORT_CHECKSUM, region.bytes / 8 + 1, (void *[]){&region.address, &region.bytes, &findings});
}

uint64_t region_checksum(Gpu *gpu, Region region) {
    return gpu_inspect(gpu, SUPPORT_CHECKSUM, region.bytes / 8 + 1,
                       (void *[]){&region.address, &region.bytes, &gpu->findings})
        .checksum;
}
