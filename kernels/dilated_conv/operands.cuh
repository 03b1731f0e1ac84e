// How the tensor-core kernels cut the convolution into products, and the packed weights that they read.
//
// Positions are the products' rows, output channels their columns, and one product sums over one tap of a chunk of
// input channels. Lane t of each group of four supplies the chunk's channels 2t and 2t + 1 (and 2t + 8 and 2t + 9 with
// 16-bit operands): the same channels whose sums it holds.
//
// OPERAND         tf32, fp16 or bf16
// SPLIT           each number is the sum of a high and a low operand, for the accuracy of fp32
// TILE_CHANNELS   output channels of a block
#pragma once

#include "common/convert.cuh"

constexpr Operand TYPE = Operand::OPERAND;
constexpr int TAPS = 3;
constexpr int PARTS = SPLIT ? 2 : 1;
constexpr int WORD_CHANNELS = TYPE == Operand::tf32 ? 1 : 2;
constexpr int CHUNK = 8 * WORD_CHANNELS;
constexpr int LANE_CHANNELS = CHUNK / 4;
// Term i multiplies part i % 2 of the activations by part i / 2 of the weights. Low by low matters only in bf16, whose
// two parts hold just 17 bits.
constexpr int TERMS = !SPLIT ? 1 : TYPE == Operand::tf32 ? 3 : 4;
static_assert(SPLIT ? TYPE != Operand::fp16 : TYPE != Operand::bf16);

// Which channel of a chunk is the i-th of lane `t`.
__device__ __forceinline__ constexpr int lane_channel(int t, int i) {
    return i / 2 * 8 + 2 * t + i % 2;
}

// The weights of eight output channels for one product: [half of the chunk][output channel][t].
// Each half is what wgmma calls a core matrix, and one matrix of ldmatrix.
using WeightGroup = u32[2][8][4];

struct alignas(16) ChannelTerms {
    float scale, shift; // the batch norm of this input channel
    float bias;         // of the output channel with the same number
    float unused;
};

// All that a block needs for one chunk but the activations. The packed buffer is [tile of channels][chunk] of these,
// with zeros for channels past the last.
struct alignas(16) PackedChunk {
    WeightGroup weights[TAPS][PARTS][TILE_CHANNELS / 8];
    ChannelTerms channels[CHUNK];
};
static_assert(sizeof(PackedChunk) == PACKED_CHUNK_BYTES);

// Rounds `values` into one operand word, and leaves in them what the rounding lost.
__device__ __forceinline__ u32 take_word(float (&values)[WORD_CHANNELS]) {
    float &first = values[0], &last = values[WORD_CHANNELS - 1];
    if constexpr (TYPE == Operand::tf32) {
        const float rounded = round_tf32(first);
        first -= rounded;
        return __float_as_uint(rounded);
    } else {
        const u32 word = TYPE == Operand::fp16 ? pack_fp16(first, last) : pack_bf16(first, last);
        const float2 rounded = TYPE == Operand::fp16 ? unpack_fp16(word) : unpack_bf16(word);
        first -= rounded.x, last -= rounded.y;
        return word;
    }
}
