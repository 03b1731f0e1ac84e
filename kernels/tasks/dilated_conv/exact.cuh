// Finds the results for which split or scaled operands fell short, and computes those again with fp32 multiply-adds.
//
// One scale serves a position's activations in a chunk, and one the chunk's weights, so an operand far below the
// largest loses bits. What is lost is about 2^-10 in the units of the scaled sums. It does no harm beside a result of
// 2^13 units, and ordinary results are near 2^29. They fall short where the large operands meet only small ones, or
// where an infinity has set a scale.
//
// With one part and common scales, about 2^-5 is lost at most, which 2^9 can bear; ordinary results are near 2^16. An
// operand may also overflow there, which leaves a sum that is not finite.
#pragma once

#include "common/warp.cuh"
#include "tasks/dilated_conv/tile.cuh"

constexpr float LEAST_UNITS = SCALED ? 0x1p9f : 0x1p13f;

// The task's tensors as they were given, and the packed chunks for the batch norm and the bias.
struct Originals {
    const float *x, *weight;
    const PackedChunk *packed;

    __device__ __forceinline__ ChannelTerms terms(int channel) const {
        return packed[channel / CHUNK].channels[channel % CHUNK];
    }
};

// Whether each channel has a result that is large enough at one of the warp's 16 positions, since a single one may be
// small by chance. `unit` is the largest of this thread's chunks. The whole warp calls, and gets the same answer.
template <int COUNT>
__device__ __forceinline__ bool split_sufficed(const float (&sums)[COUNT], float unit, const RowPair &rows,
                                               int channels_left) {
    constexpr int CHANNELS = COUNT / 2, MASK_BITS = CHANNELS < 32 ? CHANNELS : 32;
    const float least = LEAST_UNITS * warp_largest(unit);
    const bool(&inside)[2] = rows.in_sample[1];
    bool sufficed = true;
#pragma unroll
    for (int first = 0; first < CHANNELS; first += MASK_BITS) {
        u32 lacking = 0;
#pragma unroll
        for (int bit = 0; bit < MASK_BITS; ++bit) {
            const float2 pair = channel_pair(sums, first + bit);
            const float largest = fmaxf(fabsf(pair.x), fabsf(inside[1] ? pair.y : pair.x));
            if (!(largest >= least) && lane_channel(0, first + bit) < channels_left - 2 * rows.t)
                lacking |= 1u << bit;
        }
        lacking = inside[0] ? lacking : ~0u;
#pragma unroll
        for (int distance = 4; distance < WARP_SIZE; distance *= 2)
            lacking &= __shfl_xor_sync(ALL_LANES, lacking, distance);
        sufficed = sufficed && lacking == 0;
    }
    return __all_sync(ALL_LANES, sufficed) || !__any_sync(ALL_LANES, inside[0]);
}

// The results of a thread's CHANNELS channels from `first_channel` on. Channels past the last repeat it.
template <int CHANNELS>
__device__ __forceinline__ void convolve_exactly(float2 (&results)[CHANNELS], const Originals &originals,
                                                 const Sizes &sizes, int sample, const RowPair &rows,
                                                 int first_channel) {
    const auto output = [&](int i) { return min(first_channel + lane_channel(rows.t, i), sizes.channels - 1); };
    const auto read = [&](int channel, int tap, int row) {
        const i64 start = (i64{sample} * sizes.channels + channel) * sizes.length;
        return rows.in_sample[tap][row] ? originals.x[start + rows.position + (tap - 1) * sizes.dilation + row] : 0.0f;
    };
#pragma unroll 1
    for (int input = 0; input < sizes.channels; ++input) {
        const ChannelNorm norm = originals.terms(input).norm();
#pragma unroll
        for (int tap = 0; tap < TAPS; ++tap) {
            const auto activation = [&](int row) {
                return rows.in_sample[tap][row] ? relu(norm(read(input, tap, row))) : 0.0f;
            };
            const float first = activation(0), second = activation(1);
#pragma unroll
            for (int i = 0; i < CHANNELS; ++i) {
                const float weight = originals.weight[(i64{output(i)} * sizes.channels + input) * TAPS + tap];
                results[i] = make_float2(fmaf(weight, first, results[i].x), fmaf(weight, second, results[i].y));
            }
        }
    }
#pragma unroll
    for (int i = 0; i < CHANNELS; ++i) {
        const float bias = originals.terms(output(i)).bias;
        results[i].x += bias + read(output(i), 1, 0);
        results[i].y += bias + read(output(i), 1, 1);
    }
}

// Returns whether all of the warp's are finite.
template <int COUNT> __device__ __forceinline__ bool unscale(float (&sums)[COUNT], float unit) {
    float zeros[4] = {};
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
        sums[i] *= unit;
        zeros[i % 4] += 0 * sums[i];
    }
    return __all_sync(ALL_LANES, zeros[0] + zeros[1] + (zeros[2] + zeros[3]) == 0);
}

// Replaces the warp's finished sums, of the channels from `first_channel` on, if the operands did not suffice.
template <int COUNT>
__device__ __forceinline__ void ensure_accuracy(float (&sums)[COUNT], float unit, const Originals &originals,
                                                const Sizes &sizes, const Tile &tile, const RowPair &rows,
                                                int first_channel) {
    constexpr int GROUP_CHANNELS = 8;
    if (tile.width == 0 ||
        ((!SCALED || unscale(sums, unit)) && split_sufficed(sums, unit, rows, sizes.channels - first_channel)))
        return;
#pragma unroll
    for (float &sum : sums)
        sum = 0;
#pragma unroll 1
    for (int group = 0; group < COUNT / 2 / GROUP_CHANNELS; ++group) {
        float2 results[GROUP_CHANNELS] = {};
        convolve_exactly(results, originals, sizes, tile.sample, rows,
                         first_channel + lane_channel(0, group * GROUP_CHANNELS));
        add_to_group(sums, group, results);
    }
}
