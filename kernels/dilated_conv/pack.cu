// Rounds and reorders the weights, and folds the batch norm, for the tensor-core kernels.
// The grid is (chunks, groups of 32 output channels in whole tiles); a thread makes one word of each tap and part.
#include "batch_norm/statistics.cuh"
#include "common/dependent_launch.cuh"
#include "dilated_conv/operands.cuh"

constexpr int BLOCK_CHANNELS = 32;
static_assert(TILE_CHANNELS % BLOCK_CHANNELS == 0);

extern "C" __global__ void __launch_bounds__(8 * BLOCK_CHANNELS)
    pack(const float *__restrict__ weight, const float *__restrict__ bias, const float *gamma, const float *beta,
         const float *mean, const float *variance, float epsilon, PackedChunk *__restrict__ packed, int channels) {
    start_next_launch();
    const int output = blockIdx.y * BLOCK_CHANNELS + threadIdx.x / 8, half = threadIdx.x / 4 % 2, t = threadIdx.x % 4;
    const int column = output % TILE_CHANNELS, first_input = blockIdx.x * CHUNK;
    PackedChunk &chunk = packed[output / TILE_CHANNELS * gridDim.x + blockIdx.x];

    float values[TAPS][WORD_CHANNELS] = {};
#pragma unroll
    for (int i = 0; i < WORD_CHANNELS; ++i) {
        const int input = first_input + lane_channel(t, half * WORD_CHANNELS + i);
#pragma unroll
        for (int tap = 0; tap < TAPS; ++tap)
            if (output < channels && input < channels)
                values[tap][i] = weight[(i64{output} * channels + input) * TAPS + tap];
    }

    if (blockIdx.y * BLOCK_CHANNELS % TILE_CHANNELS == 0 && threadIdx.x < CHUNK) {
        const int channel = first_input + threadIdx.x;
        ChannelTerms terms = {};
        if (channel < channels) {
            const float2 fold = Statistics{gamma, beta, mean, variance, epsilon}.fold(channel);
            terms = {fold.x, fold.y, bias[channel], 0};
        }
        chunk.channels[threadIdx.x] = terms;
    }

#pragma unroll
    for (int tap = 0; tap < TAPS; ++tap)
#pragma unroll
        for (int part = 0; part < PARTS; ++part)
            chunk.weights[tap][part][column / 8][half][column % 8][t] = take_word(values[tap]);
}
