// A patch of a convolution's input in shared memory, and a thread's share of it on the way there. For each 16 bytes of
// channels the positions follow one another, which is an operand of wgmma that may start at any of them.
//
//   RESIDUES   above 1, the stride in x: each residue has a patch of its own, and they are loaded together
//   REACH      the positions that wgmma reads of one
//   PADDED     some output has taps outside the input. Otherwise what lies there reaches only sums that are dropped
#pragma once

#include "common/opaque.cuh"
#include "templates/conv/tile.cuh"

struct Patch {
    uint4 vectors[PARTS][CHUNK_VECTORS][RESIDUES * REACH];
};

// How well the input's scale fits what a thread has seen.
struct Range {
    float largest = 0.0f;
    u32 smallest = ~0u; // of the keys, in which zero comes last

    static __device__ __forceinline__ u32 key(float value) {
        return 2 * __float_as_uint(value) - 1;
    }

    __device__ __forceinline__ void add(float value) {
        largest = fmaxf(largest, fabsf(value));
        smallest = min(smallest, key(value));
    }

    __device__ __forceinline__ bool overflows(const Notes &notes) const {
        return largest * notes.input_scale > 65504.0f;
    }

    __device__ __forceinline__ bool underflows(const Notes &notes) const {
        return smallest < key(LEAST_EXACT * notes.input_inverse);
    }
};

struct PatchShare {
    static constexpr int COLUMNS = PATCH_W * RESIDUES, COUNT = TILE_PLANES * PATCH_H * COLUMNS;
    static constexpr int SLOTS = ceil_div(COUNT, THREADS);

    float held[SLOTS][CHUNK_CHANNELS];
    u32 inside; // a bit for each slot

    // Whatever lies outside the input is read from inside it, so that no branch keeps the loads apart.
    __device__ __forceinline__ void fetch(const fused::Functors &region, const Job &job, const Pass &pass, int chunk,
                                          int images) {
        u32 thread = threadIdx.x;
        make_opaque(thread); // or each slot's coordinates take registers from the sums
        inside = 0;
#pragma unroll
        for (int slot = 0; slot < SLOTS; ++slot) {
            const u32 index = min(thread + slot * THREADS, COUNT - 1u), column = index % COLUMNS;
            const u32 plane = job.plane + index / (COLUMNS * PATCH_H), image = plane / PHASE_D;
            const u32 z = plane % PHASE_D * IN_STRIDE_Z + pass.z;
            const u32 y = (job.y + index / COLUMNS % PATCH_H) * IN_STRIDE_Y + pass.y;
            const u32 x = job.x * IN_STRIDE_X + column * (IN_STRIDE_X / RESIDUES) + pass.x;
            inside |= u32{image < images && z < IN_D && y < IN_H && x < IN_W} << slot;
#pragma unroll
            for (int first = 0; first < CHUNK_CHANNELS; first += LOAD_WIDTH) {
                float values[LOAD_WIDTH] = {};
                if (first < INPUTS)
                    region.input(min(image, images - 1u), job.group, channel_to_read(chunk, first), min(z, IN_D - 1u),
                                 min(y, IN_H - 1u), min(x, IN_W - 1u), values);
#pragma unroll
                for (int c = 0; c < LOAD_WIDTH; ++c)
                    held[slot][first + c] = values[c];
            }
        }
    }

    static __device__ __forceinline__ int channel_to_read(int chunk, int first) {
        const int channel = (CHUNKS > 1 ? chunk * CHUNK_CHANNELS : 0) + first;
        return INPUTS % CHUNK_CHANNELS == 0 ? channel : min(channel, INPUTS - LOAD_WIDTH);
    }

    __device__ __forceinline__ void store(Patch &patch, int chunk, float scale, Range &range) const {
        u32 thread = threadIdx.x;
        make_opaque(thread);
#pragma unroll
        for (int slot = 0; slot < SLOTS; ++slot) {
            const u32 index = thread + slot * THREADS, position = index % RESIDUES * REACH + index / RESIDUES;
#pragma unroll
            for (int vector = 0; vector < CHUNK_VECTORS; ++vector) {
                float values[VECTOR_CHANNELS];
#pragma unroll
                for (int c = 0; c < VECTOR_CHANNELS; ++c) {
                    const int channel = vector * VECTOR_CHANNELS + c;
                    const bool exists = INPUTS % CHUNK_CHANNELS == 0 || chunk * CHUNK_CHANNELS + channel < INPUTS;
                    values[c] = exists && (!PADDED || inside >> slot & 1) ? held[slot][channel] : 0.0f;
                    if (SCALED && channel < INPUTS)
                        range.add(values[c]), values[c] *= scale;
                }
                if ((slot + 1) * THREADS <= COUNT || index < COUNT)
                    store_vector(&patch.vectors[0][vector][position], CHUNK_VECTORS * RESIDUES * REACH, values);
            }
        }
    }
};
