// Rounds and reorders the weights, and gathers the batch norm, for the tensor-core kernels.
// The grid is (chunks, groups of 32 output channels in whole tiles); a thread makes one word of each tap and part.
#include "common/dependent_launch.cuh"
#include "tasks/dilated_conv/operands.cuh"

constexpr int BLOCK_CHANNELS = 32, THREADS = 8 * BLOCK_CHANNELS;
static_assert(TILE_CHANNELS % BLOCK_CHANNELS == 0);

// A thread's weights of one output channel. Those of channels past the last are zero.
struct WordWeights {
    float values[TAPS][WORD_CHANNELS] = {};

    __device__ __forceinline__ WordWeights(const float *weight, int output, int channels) {
#pragma unroll
        for (int i = 0; i < WORD_CHANNELS; ++i) {
            const int input =
                blockIdx.x * CHUNK + lane_channel(threadIdx.x % 4, threadIdx.x / 4 % 2 * WORD_CHANNELS + i);
#pragma unroll
            for (int tap = 0; tap < TAPS; ++tap)
                if (output < channels && input < channels)
                    values[tap][i] = weight[(i64{output} * channels + input) * TAPS + tap];
        }
    }
};

// The whole block calls, once for each `Use`.
template <int Use> __device__ __forceinline__ float block_largest(float largest) {
    __shared__ float warps_largest[THREADS / WARP_SIZE];
    largest = warp_largest(largest);
    if (threadIdx.x % WARP_SIZE == 0)
        warps_largest[threadIdx.x / WARP_SIZE] = largest;
    __syncthreads();
    return warp_largest(warps_largest[threadIdx.x % (THREADS / WARP_SIZE)]);
}

// The largest magnitude in the block's chunk, over the whole tile of channels.
__device__ __forceinline__ float largest_weight(const float *weight, int first_output, int channels) {
    float largest = 0;
#pragma unroll
    for (int first = 0; first < TILE_CHANNELS; first += BLOCK_CHANNELS) {
        const WordWeights weights(weight, first_output + first + threadIdx.x / 8, channels);
#pragma unroll
        for (int i = 0; i < TAPS * WORD_CHANNELS; ++i)
            largest = largest_magnitude(largest, weights.values[i / WORD_CHANNELS][i % WORD_CHANNELS]);
    }
    return block_largest<0>(largest);
}

// Every block takes the same sample. This leaves room for weights 128 times its largest.
__device__ __forceinline__ float sampled_weight_limit(const float *weight, int channels) {
    const u64 count = u64(channels) * channels * TAPS;
    float largest = 0;
#pragma unroll
    for (u64 i = 0; i < 4; ++i)
        largest = largest_magnitude(largest, weight[__umul64hi((4 * threadIdx.x + i) * 0x9E3779B97F4A7C15, count)]);
    return 64 * block_largest<0>(largest);
}

// Likewise, for inputs a thousand deviations from their mean.
__device__ __forceinline__ float sampled_activation_limit(const float *gamma, const float *beta, int channels) {
    const u64 channel = u64(channels) * threadIdx.x / THREADS;
    return 512 * block_largest<1>(fabsf(gamma[channel]) + fabsf(beta[channel]));
}

extern "C" __global__ void __launch_bounds__(THREADS)
    pack(const float *__restrict__ weight, const float *__restrict__ bias, const float *gamma, const float *beta,
         const float *mean, const float *variance, float epsilon, PackedChunk *__restrict__ packed, int channels) {
    start_next_launch();
    const int output = blockIdx.y * BLOCK_CHANNELS + threadIdx.x / 8, half = threadIdx.x / 4 % 2, t = threadIdx.x % 4;
    const int column = output % TILE_CHANNELS, first_input = blockIdx.x * CHUNK;
    PackedChunk &chunk = packed[output / TILE_CHANNELS * gridDim.x + blockIdx.x];
    const WordWeights weights(weight, output, channels);
    const bool leads_tile = blockIdx.y * BLOCK_CHANNELS % TILE_CHANNELS == 0;

    if (leads_tile && threadIdx.x < CHUNK) {
        const int channel = first_input + threadIdx.x;
        ChannelTerms terms = {};
        if (channel < channels) {
            const ChannelNorm norm = Statistics{gamma, beta, mean, variance, epsilon}.norm(channel);
            terms = {norm.mean, norm.scale, norm.beta, bias[channel]};
        }
        chunk.channels[threadIdx.x] = terms;
    }

    const Scale scale(SPLIT    ? largest_weight(weight, output - column, channels)
                      : SCALED ? sampled_weight_limit(weight, channels)
                               : 0);
    if constexpr (SCALED) {
        const Scale of_activations(sampled_activation_limit(gamma, beta, channels));
        if (leads_tile && threadIdx.x == 0) {
            chunk.unit = scale.down * of_activations.down;
            chunk.activation_up = of_activations.up;
            chunk.result_up = scale.up * of_activations.up;
        }
    } else if (leads_tile && threadIdx.x == 0) {
        chunk.unit = scale.down;
    }
#pragma unroll
    for (int tap = 0; tap < TAPS; ++tap) {
        const float first = weights.values[tap][0], last = weights.values[tap][WORD_CHANNELS - 1];
        const Word<PARTS> word(SPLIT || SCALED ? first * scale.up : first, SPLIT || SCALED ? last * scale.up : last);
#pragma unroll
        for (int part = 0; part < PARTS; ++part)
            chunk.weights[tap][part][column / 8][half][column % 8][t] =
                TYPE == Operand::tf32 ? __float_as_uint(round_tf32(first)) : word.parts[part];
    }
}
