// The support kernels that poison and inspect memory, and frame timing samples.
#pragma once
#include <support_elements.cuh>

// A 16-bit pattern is laid by address, so that it reads the same wherever a buffer starts.
__device__ unsigned char pattern_byte(unsigned pattern, Word address) {
    return pattern >> (address % 2 * 8);
}

extern "C" __global__ void tunefork_paint(Word address, Word bytes, unsigned pattern) {
    Word head = min(bytes, -address % 16), vectors = (bytes - head) / 16;
    unsigned doubled = pattern * 0x10001;
    FOR_EACH(i, vectors)
    ((uint4 *)(address + head))[i] = make_uint4(doubled, doubled, doubled, doubled);
    FOR_EACH(i, bytes - 16 * vectors) {
        Word at = address + i + (i < head ? 0 : 16 * vectors);
        *(unsigned char *)at = pattern_byte(pattern, at);
    }
}

// A block's shared memory starts with what the last one left there. Launched on a full grid, this leaves poison.
extern "C" __global__ void tunefork_paint_shared(unsigned pattern) {
    constexpr int WORDS = (32 << 10) / sizeof(Word);
    __shared__ Word words[WORDS];
    for (int i = threadIdx.x; i < WORDS; i += SUPPORT_BLOCK)
        ((volatile Word *)words)[i] = pattern * 0x1000100010001ull;
}

// The bands are the `band_bytes` on either side of a buffer.
extern "C" __global__ void tunefork_paint_bands(Word address, Word bytes, Word band_bytes, unsigned pattern) {
    FOR_EACH(i, band_bytes) {
        const Word before = address - band_bytes + i, after = address + bytes + i;
        *(unsigned char *)before = pattern_byte(pattern, before);
        *(unsigned char *)after = pattern_byte(pattern, after);
    }
}

// Finds the bytes of each band that no longer hold the pattern.
extern "C" __global__ void tunefork_find_scratches(Word address, Word bytes, Word band_bytes, unsigned pattern,
                                                   SupportFindings *findings) {
    for (int far = 0; far < 2; far++) {
        const Word start = far ? address + bytes : address - band_bytes;
        Faults faults;
        FOR_EACH(i, band_bytes)
        if (*(const unsigned char *)(start + i) != pattern_byte(pattern, start + i))
            faults.note(i);
        faults.report(&findings[far].faulty_count, &findings[far].first_faulty_inverted);
    }
}

// `address` is a multiple of 8. Moving a value changes the sum as surely as changing it.
extern "C" __global__ void tunefork_checksum(Word address, Word bytes, SupportFindings *findings) {
    Word sum = 0;
#pragma unroll 4
    FOR_EACH(i, bytes / 8)
    sum += mix(((const Word *)address)[i] + i * 0x9E3779B97F4A7C15ull);
    FOR_EACH(i, bytes % 8)
    sum += mix(((const unsigned char *)address)[bytes - 1 - i] + 256 * i);
    add_up(&findings->checksum, sum);
}

// Evicts L2 by reading, which leaves no dirty line for the timed kernels to write back. The buffer holds zeros, so
// the store never happens; it only keeps the loads alive.
extern "C" __global__ void tunefork_flush(uint4 *buffer, Word count) {
    unsigned seen = 0;
#pragma unroll 4
    FOR_EACH(i, count) {
        uint4 loaded = buffer[i];
        seen |= loaded.x | loaded.y | loaded.z | loaded.w;
    }
    if (seen)
        buffer->x = 0;
}

// A sample is what the GPU does between these two. The first waits, so that the host has queued the graph by its end.
extern "C" __global__ void tunefork_open_sample(long long cycles) {
    for (long long start = clock64(); clock64() - start < cycles;) {
    }
}

extern "C" __global__ void tunefork_close_sample() {
}
