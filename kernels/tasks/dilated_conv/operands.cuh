// How the tensor-core kernels cut the convolution into products, and the packed weights that they read.
//
// Positions are the products' rows, output channels their columns, and one product sums over one tap of a chunk of
// input channels. Lane t of each group of four supplies the chunk's channels 2t and 2t + 1 (and 2t + 8 and 2t + 9 with
// 16-bit operands): the same channels whose sums it holds.
//
// OPERAND         tf32 or fp16
// SPLIT           each number is scaled into fp16's range and split into a high and a low part, for fp32's accuracy
// SCALED          all activations have one scale and all weights another, for tf32's accuracy from fp16 operands
// TILE_CHANNELS   output channels of a block
#pragma once

#include "batch_norm/statistics.cuh"
#include "common/scaled_fp16.cuh"

constexpr Operand TYPE = Operand::OPERAND;
constexpr int TAPS = 3;
constexpr int PARTS = SPLIT ? 2 : 1;
constexpr int WORD_CHANNELS = TYPE == Operand::tf32 ? 1 : 2;
constexpr int CHUNK = 8 * WORD_CHANNELS;
constexpr int LANE_CHANNELS = CHUNK / 4;
// Term i multiplies part i % 2 of the activations by part i / 2 of the weights. Low by low is below fp32's rounding.
constexpr int TERMS = 2 * PARTS - 1;
static_assert(TYPE == Operand::fp16 || (TYPE == Operand::tf32 && !SPLIT && !SCALED));

// Which channel of a chunk is the i-th of lane `t`.
__device__ __forceinline__ constexpr int lane_channel(int t, int i) {
    return i / 2 * 8 + 2 * t + i % 2;
}

// The weights of eight output channels for one product: [half of the chunk][output channel][t].
// Each half is what wgmma calls a core matrix, and one matrix of ldmatrix.
using WeightGroup = u32[2][8][4];

struct alignas(16) ChannelTerms {
    float mean, scale, beta; // the batch norm of this input channel
    float bias;              // of the output channel with the same number

    __device__ __forceinline__ ChannelNorm norm() const {
        return {mean, scale, beta};
    }
};

// All that a block needs for one chunk but the activations. The packed buffer is [tile of channels][chunk] of these,
// with zeros for channels past the last.
struct alignas(128) PackedChunk {
    WeightGroup weights[TAPS][PARTS][TILE_CHANNELS / 8];
    ChannelTerms channels[CHUNK];
    float unit;                     // what 1 stands for in split weights, or in scaled sums
    float activation_up, result_up; // the scales, where SCALED
};
static_assert(sizeof(PackedChunk) == PACKED_CHUNK_BYTES);
