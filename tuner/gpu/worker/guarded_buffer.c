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

static GuardedBuffer band_of(GuardedBuffer guarded, bool far) {
    return (GuardedBuffer){far ? guarded.address + (CUdeviceptr)guarded.bytes : guarded.address - BAND_BYTES,
                           BAND_BYTES};
}

void guarded_paint_bands(Gpu *gpu, GuardedBuffer guarded, unsigned pattern) {
    guarded_paint(gpu, band_of(guarded, false), pattern);
    guarded_paint(gpu, band_of(guarded, true), pattern);
}

void guarded_search_bands(Gpu *gpu, GuardedBuffer guarded, unsigned pattern, CUdeviceptr findings) {
    for (int far = 0; far < GUARD_BANDS; far++, findings += sizeof(SupportFindings)) {
        GuardedBuffer band = band_of(guarded, far);
        gpu_launch(gpu, SUPPORT_FIND_SCRATCHES, band.bytes,
                   (void *[]){&band.address, &band.bytes, &pattern, &findings});
    }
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

uint64_t guarded_checksum(Gpu *gpu, GuardedBuffer guarded) {
    return gpu_inspect(gpu, SUPPORT_CHECKSUM, guarded.bytes / 8 + 1,
                       (void *[]){&guarded.address, &guarded.bytes, &gpu->findings})
        .checksum;
}
