// A patch of a convolution's input in shared memory, and a thread's share of it on the way there. For each 16 bytes of
// channels the positions follow one another, which is an operand of wgmma that may start at any of them.
//
//   RESIDUES      above 1, the stride in x: each residue has a patch of its own, and they are loaded together
//   REACH         the positions that wgmma reads of one
//   PADDED        some output has taps outside the input. Otherwise what lies there reaches only sums that are dropped
//   SLOTS         positions that a thread loads at once
//   INPUT_BYTES   of an element of the dense tensor that the input is made from, if that is prefetched
#pragma once

#include "common/opaque.cuh"
#include "common/prefetch.cuh"
#include "common/relu.cuh"
#include "templates/conv/tile.cuh"

struct alignas(128) Patch {
    static constexpr int ROWS = TILE_IMAGES * PATCH_D * PATCH_H, ROW = PATCH_W * RESIDUES, COUNT = ROWS * ROW;
    static constexpr int VECTORS = RESIDUES / IN_VECTOR * REACH;

    uint4 vectors[PARTS][CHUNK_VECTORS][VECTORS];
};

// How well the scales have fitted a tile's operands, from best to worst.
enum Fit : u32 { FITS, UNDERFLOWS, OVERFLOWS };

struct Range {
    float largest = 0.0f;
    u32 smallest = ~0u; // of the keys, in which zero comes last

    static __device__ __forceinline__ u32 key(float value) {
        return 2 * __float_as_uint(value) - 1;
    }

    __device__ __forceinline__ void add(float value) {
        largest = max_keeping_nan(largest, fabsf(value));
        smallest = min(smallest, key(value));
    }

    __device__ __forceinline__ Fit fit(const Notes &notes) const {
        return !(largest * notes.input_scale <= 65504.0f)          ? OVERFLOWS
               : smallest < key(LEAST_EXACT * notes.input_inverse) ? UNDERFLOWS
                                                                   : FITS;
    }
};

// The input that is nearest to a place in a patch, where `across` counts inputs along its row.
struct Source {
    u32 image, z, y, x;
    bool is_inside = true;

    __device__ __forceinline__ Source(const OutputTile &tile, const Pass &pass, u32 row, u32 across, u32 images) {
        const auto nearest = [&](int wanted, int size) {
            const int found = PADDED ? max(min(wanted, size - 1), 0) : min(wanted, size - 1);
            is_inside &= found == wanted;
            return found;
        };
        image = TILE_IMAGES > 1 ? min(tile.image + row / (PATCH_H * PATCH_D), images - 1) : tile.image;
        z = nearest((tile.z + row / PATCH_H % PATCH_D) * IN_STRIDE_Z + pass.z, IN_D);
        y = nearest((tile.y + row % PATCH_H) * IN_STRIDE_Y + pass.y, IN_H);
        x = nearest(tile.x * IN_STRIDE_X + across + pass.x, IN_W);
    }
};

// Asks L2 for a patch. Loads through registers cannot cover the latency of memory.
template <int Threads>
__device__ __forceinline__ void prefetch_patch(const u8 *input, const OutputTile &tile, const Pass &pass, u32 chunk,
                                               u32 images, u32 first_thread) {
#if INPUT_BYTES
    constexpr u32 APART = L2_FETCH_BYTES / INPUT_BYTES, LAST = (Patch::ROW - 1) * (IN_STRIDE_X / RESIDUES);
    constexpr u32 PIECES = ceil_div(LAST, APART) + 1;
    constexpr i64 CHANNEL_BYTES = i64{INPUT_BYTES} * IN_D * IN_H * IN_W;
#pragma unroll 1
    for (u32 start = first_thread; start < Patch::ROWS * PIECES; start += Threads) {
        const u32 item = min(start + threadIdx.x % WARP_SIZE, Patch::ROWS * PIECES - 1);
        const Source at(tile, pass, item / PIECES, min(item % PIECES * APART, LAST), images);
        const i64 channel = (i64{at.image} * GROUPS + tile.group) * INPUTS + chunk * CHUNK_CHANNELS;
        const u8 *first = input + channel * CHANNEL_BYTES + ((i64{at.z} * IN_H + at.y) * IN_W + at.x) * INPUT_BYTES;
#pragma unroll
        for (int c = 0; c < CHUNK_CHANNELS; ++c)
            if (INPUTS % CHUNK_CHANNELS == 0 || (CHUNKS > 1 ? chunk * CHUNK_CHANNELS : 0) + c < INPUTS)
                prefetch_l2(first + c * CHANNEL_BYTES);
    }
#endif
}

// The positions `first`, `first + WARP_SIZE` and so on, of one chunk of channels.
struct PatchShare {
    float held[SLOTS][CHUNK_CHANNELS];
    bool is_inside[SLOTS];

    // Whatever lies outside the input is read from inside it, so that no branch keeps the loads apart.
    __device__ __forceinline__ PatchShare(const fused::Functors &region, const OutputTile &tile, const Pass &pass,
                                          u32 chunk, u32 images, u32 first) {
#pragma unroll
        for (int slot = 0; slot < SLOTS; ++slot) {
            const u32 index = min(first + slot * WARP_SIZE, Patch::COUNT - 1u);
            const Source at(tile, pass, index / Patch::ROW, index % Patch::ROW * (IN_STRIDE_X / RESIDUES), images);
            is_inside[slot] = !PADDED || at.is_inside;
#pragma unroll
            for (int channel = 0; channel < CHUNK_CHANNELS; channel += LOAD_WIDTH) {
                float values[LOAD_WIDTH] = {};
                if (channel < INPUTS)
                    region.input(at.image, tile.group, channel_to_read(chunk, channel), at.z, at.y, at.x, values);
#pragma unroll
                for (int c = 0; c < LOAD_WIDTH; ++c)
                    held[slot][channel + c] = values[c];
            }
        }
    }

    static __device__ __forceinline__ u32 channel_to_read(u32 chunk, int in_chunk) {
        const u32 channel = (CHUNKS > 1 ? chunk * CHUNK_CHANNELS : 0) + in_chunk;
        return INPUTS % CHUNK_CHANNELS == 0 ? channel : min(channel, u32{INPUTS - LOAD_WIDTH});
    }

    __device__ __forceinline__ void store(Patch &patch, u32 chunk, u32 first, float scale, Range &range) const {
#pragma unroll
        for (int slot = 0; slot < SLOTS; ++slot) {
            const u32 index = first + slot * WARP_SIZE;
            const u32 position = index % RESIDUES / IN_VECTOR * REACH + index / RESIDUES;
#pragma unroll
            for (int vector = 0; vector < CHUNK_VECTORS; ++vector) {
                float values[VECTOR_CHANNELS] = {};
#pragma unroll
                for (int c = 0; c < OWN_CHANNELS; ++c) {
                    const int channel = vector * VECTOR_CHANNELS + c;
                    const bool exists =
                        INPUTS % CHUNK_CHANNELS == 0 || (CHUNKS > 1 ? chunk * CHUNK_CHANNELS : 0) + channel < INPUTS;
                    values[c] = exists ? held[slot][channel] : 0.0f;
                    if (SCALED && channel < INPUTS)
                        range.add(values[c]), values[c] *= scale;
                }
                uint2 *const to = reinterpret_cast<uint2 *>(&patch.vectors[0][vector][position]) + index % IN_VECTOR;
                if (index < Patch::COUNT)
                    store_vector<16 / IN_VECTOR>(to, CHUNK_VECTORS * Patch::VECTORS, values, is_inside[slot]);
            }
        }
    }
};
