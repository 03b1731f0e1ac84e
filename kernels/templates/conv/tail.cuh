// The input channels that are left over after the whole slabs. They are loaded with the last chunk, into a patch of
// their own, and a slab of theirs holds the taps of two vectors.
//
//   TAIL_STEP   positions along a row from one input of a vector to the next
#pragma once

#include "templates/conv/patch.cuh"

// It starts as zeros, which stay wherever no input goes.
struct alignas(128) TailPatch {
    uint4 vectors[PARTS][1][Patch::VECTORS];
};

// The positions of a PatchShare.
struct TailShare {
    float held[SLOTS][TAIL][1] = {};

    __device__ __forceinline__ void load(const fused::Functors &region, const OutputTile &tile, u32 chunk,
                                         const Source (&sources)[SLOTS]) {
#pragma unroll
        for (int item = 0; item < SLOTS * TAIL; ++item) {
            const Source &at = sources[item / TAIL];
            // Counted from the chunk, it shares that one's address.
            const fused::Index channel = PatchShare::channel_of(chunk, 0) + (CHUNK_CHANNELS + item % TAIL);
            region.input_tail(at.image, tile.group, channel, at.z, at.y, at.x, held[item / TAIL][item % TAIL]);
        }
    }

    // An input goes to its own vector, and to those before it that reach it.
    __device__ __forceinline__ void store(const fused::Functors &region, const OutputTile &tile,
                                          const Source (&sources)[SLOTS], TailPatch &patch, u32 first, float scale,
                                          Range &range) {
        using Input = fused::Pack<u16, TAIL_CHANNELS * VALUE_BYTES / 2>;
#pragma unroll
        for (int slot = 0; slot < SLOTS; ++slot) {
            const Source &at = sources[slot];
            float values[VECTOR_CHANNELS] = {};
#pragma unroll
            for (int c = 0; c < TAIL; ++c) {
                auto &value = held[slot][c];
                region.prepare_tail(at.image, tile.group, INPUTS - TAIL + c, at.z, at.y, at.x, value, value);
                values[c] = value[0];
                if (SCALED)
                    range.add(values[c]), values[c] *= scale;
            }
            uint4 parts[PARTS];
            store_vector(parts, 1, values, !PADDED || at.is_inside);
            const u32 index = first + slot * WARP_SIZE, position = index / RESIDUES;
#pragma unroll
            for (int item = 0; item < PARTS * TAIL_COPIES; ++item) {
                const u32 part = item / TAIL_COPIES, copy = item % TAIL_COPIES;
                uint4 *const row = patch.vectors[part][0] + index % RESIDUES * REACH;
                Input input;
                memcpy(&input, &parts[part], sizeof input);
                if (index < Patch::COUNT && position >= copy * TAIL_STEP)
                    reinterpret_cast<Input *>(row + position - copy * TAIL_STEP)[copy] = input;
            }
        }
    }
};
