// What the kernels of a convolution by patches share. The source defines the constants of the geometry, and three
// tables (see search_spaces/templates/conv/schedule.lua):
//
//   PHASE_SETS   the phases that one tile has. A phase is the outputs that meet the same taps: all of them, unless the
//                convolution is transposed
//   PASSES       the taps of a set that read one patch of the input
//   SLABS        one tap's weights for FILTERS output channels and 32 bytes of input channels: an operand of wgmma
//
//   OPERAND, PARTS, SCALED   as in gemm/pack.cu; the weights have a scale for each filter, and the input has one
//   DEPTH     slabs of a tap in one chunk of input channels
//   HALVED    16 bytes hold all input channels, so each half of a slab is a tap of its own
//   FOLDED    8 bytes hold them, and a vector has two neighbouring inputs. One that no tap reads meets zeros
//   TAIL      the last input channels, where they would fill half a slab or less. They are not in a chunk, and have
//             TAIL_SLABS of their own (tail.cuh). A half has TAIL_COPIES inputs of a row, with TAIL_CHANNELS for each
//   REDO      only the tiles on the redo list are run, which the launch with SCALED could not do accurately
#pragma once

#include "common/dependent_launch.cuh"
#include "gemm/packing.cuh"

constexpr Operand TYPE = Operand::OPERAND;
constexpr int FILTER_BLOCKS = ceil_div(OUTPUTS, FILTERS);
constexpr int VECTOR_CHANNELS = 16 / VALUE_BYTES, CHUNK_VECTORS = HALVED ? 1 : 2 * DEPTH;
constexpr int IN_VECTOR = FOLDED ? 2 : 1, OWN_CHANNELS = VECTOR_CHANNELS / IN_VECTOR; // inputs, and each one's channels
constexpr int CHUNK_CHANNELS = CHUNK_VECTORS * OWN_CHANNELS, CHUNKS = ceil_div(INPUTS - TAIL, CHUNK_CHANNELS);

// A last chunk that is not whole starts earlier, so that its loads too are constants apart. What it repeats is dropped.
__device__ __forceinline__ u32 first_channel(u32 chunk) {
    return CHUNKS > 1 ? min(chunk * CHUNK_CHANNELS, u32(INPUTS - TAIL - CHUNK_CHANNELS)) : 0;
}

__device__ __forceinline__ bool has_channel(u32 chunk, int in_chunk) {
    return CHUNKS > 1 ? in_chunk >= CHUNKS * CHUNK_CHANNELS - (INPUTS - TAIL) || chunk + 1 < CHUNKS : in_chunk < INPUTS;
}

// Unswizzled: eight rows of one half of k lie together.
struct Slab {
    uint4 vectors[FILTERS / 8][2][8];
};
using SlabParts = Slab[PARTS];
using TapWeights = SlabParts[DEPTH];

// Where the packed weights of a tap are. Those of a pass are neighbours.
__device__ __forceinline__ i64 weights_index(int group, int filter_block, int chunk, int slab) {
    return ((i64{group} * FILTER_BLOCKS + filter_block) * CHUNKS + chunk) * SLAB_COUNT + slab;
}

// Those of the tails come after all others, DEPTH to a TapWeights. This counts them one by one.
__device__ constexpr i64 tail_weights_index(int group, int filter_block, int slab) {
    return i64{GROUPS} * FILTER_BLOCKS * CHUNKS * SLAB_COUNT * DEPTH +
           (i64{group} * FILTER_BLOCKS + filter_block) * TAIL_SLABS + slab;
}

// The word of operands that starts with `values`, which are left with what the rounding lost.
template <bool HighPart> __device__ __forceinline__ u32 take_word(float *values) {
    if constexpr (TYPE == Operand::tf32) {
        const float rounded = HighPart ? split_tf32(values[0]).x : round_tf32(values[0]);
        values[0] -= rounded;
        return __float_as_uint(rounded);
    } else if constexpr (TYPE == Operand::fp16) {
        const u32 word = pack_fp16(values[0], values[1]);
        values[0] -= unpack_fp16(word).x, values[1] -= unpack_fp16(word).y;
        return word;
    } else {
        return pack_bf16(values[0], values[1]); // it is never split
    }
}

template <bool HighPart> __device__ __forceinline__ uint4 take_vector(float *values) {
    constexpr int WORD = VECTOR_CHANNELS / 4;
    return {take_word<HighPart>(values), take_word<HighPart>(values + WORD), take_word<HighPart>(values + 2 * WORD),
            take_word<HighPart>(values + 3 * WORD)};
}

// Stores 16 bytes of channels or their first 8, or zeros in their place. A low part goes `apart` vectors further.
template <int Bytes = 16>
__device__ __forceinline__ void store_vector(void *to, int apart, float (&values)[VECTOR_CHANNELS],
                                             bool counts = true) {
#pragma unroll
    for (int part = 0; part < PARTS; ++part) {
        const uint4 all = part + 1 < PARTS ? take_vector<true>(values) : take_vector<false>(values);
        const uint4 kept = {counts ? all.x : 0, counts ? all.y : 0, counts ? all.z : 0, counts ? all.w : 0};
        if constexpr (Bytes == 16)
            static_cast<uint4 *>(to)[part * apart] = kept;
        else
            static_cast<uint2 *>(to)[2 * part * apart] = make_uint2(kept.x, kept.y);
    }
}

// What packing leaves for the convolution besides the weights.
struct Notes {
    u32 redo_count;
    float input_scale, input_inverse;
};
