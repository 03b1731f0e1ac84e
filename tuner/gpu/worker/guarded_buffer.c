#include "gpu/worker/guarded_buffer.h"

/* A band is wider than what a block of 1024 threads reaches with four float4 each. */
enum { BAND_BYTES = 65536, ALIGNMENT_BYTES = 1024 };
/* Buffers have the alignment that cudaMalloc promises and no more, so that a kernel cannot come to rely on more. */
enum { MISALIGNMENT_BYTES = 256 };

/* Under a sanitizer a band would hide the very accesses that it looks for. */
static int64_t lead_bytes(const Gpu *gpu) {
    return gpu->bare ? 0 : BAND_BYTES + MISALIGNMENT_BYTES;
}

int64_t guarded_footprint(const Gpu *gpu, int64_t bytes) {
    return gpu->bare ? bytes
                     : (lead_bytes(gpu) + bytes + BAND_BYTES + ALIGNMENT_BYTES - 1) / ALIGNMENT_BYTES * ALIGNMENT_BYTES;
}

GuardedBuffer guarded_place(const Gpu *gpu, CUdeviceptr start, int64_t bytes) {
    return (GuardedBuffer){start + (CUdeviceptr)lead_bytes(gpu), bytes};
}

GuardedBuffer guarded_allocate(Gpu *gpu, int64_t bytes, const char *purpose) {
    return guarded_place(gpu, gpu_allocate(gpu, guarded_footprint(gpu, bytes), purpose), bytes);
}

void guarded_free(Gpu *gpu, GuardedBuffer *guarded) {
    if (guarded->address)
        CUDA(gpu, cuMemFree(guarded->address - (CUdeviceptr)lead_bytes(gpu)));
    *guarded = (GuardedBuffer){0};
}

void guarded_paint(Gpu *gpu, GuardedBuffer guarded, unsigned pattern) {
    gpu_launch(gpu, SUPPORT_PAINT, guarded.bytes / 16 + 1, (void *[]){&guarded.address, &guarded.bytes, &pattern});
}

void guarded_paint_bands(Gpu *gpu, GuardedBuffer guarded, unsigned pattern) {
    gpu_launch(gpu, SUPPORT_PAINT_BANDS, BAND_BYTES,
               (void *[]){&guarded.address, &guarded.bytes, &(SupportWord){BAND_BYTES}, &pattern});
}

void guarded_search_bands(Gpu *gpu, GuardedBuffer guarded, unsigned pattern, CUdeviceptr findings) {
    gpu_launch(gpu, SUPPORT_FIND_SCRATCHES, BAND_BYTES,
               (void *[]){&guarded.address, &guarded.bytes, &(SupportWord){BAND_BYTES}, &pattern, &findings});
}

bool guarded_bands_held(const SupportFindings *findings, const char *name, Text *why) {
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

void guarded_queue_checksum(Gpu *gpu, GuardedBuffer guarded, CUdeviceptr findings) {
    gpu_launch(gpu, SUPPORT_CHECKSUM, guarded.bytes / 8 + 1, (void *[]){&guarded.address, &guarded.bytes, &findings});
}
