// Writes a convolution's weights as slabs, one block a filter. With SCALED, one more block chooses the input's scale.
//
//   EARLY   no launch writes the weights, so they are packed while the previous one runs
#pragma once

#include "gemm/row.cuh"
#include "templates/conv/schedule.cuh"

constexpr int BLOCK = 256;

__device__ __forceinline__ float block_largest(float value) {
    return block_reduce<BLOCK>(value, [](float a, float b) { return fmaxf(a, b); });
}

#if SCALED
// A sample spares a pass over the input. The convolution finds out where the scale does not fit.
__device__ __forceinline__ void choose_input_scale(const fused::Functors &region, i64 count, Notes &notes) {
    constexpr int SAMPLES = 8;
    constexpr float HEADROOM = 32.0f, GOLDEN_RATIO = 0.618034f;
    float largest = 0.0f;
#pragma unroll
    for (int i = 0; i < SAMPLES; ++i) {
        const u32 sample = i * BLOCK + threadIdx.x;
        const float turns = sample * GOLDEN_RATIO;
        const i64 stretch = count / (SAMPLES * BLOCK) + 1, within = (turns - floorf(turns)) * stretch;
        float value[1];
        region.sample(min(sample * count / (SAMPLES * BLOCK) + within, count - 1), value);
        largest = fmaxf(largest, isinf(value[0]) ? 0.0f : fabsf(value[0]));
    }
    const Scaling scaling(block_largest(largest) * HEADROOM);
    if (threadIdx.x == 0)
        notes = {0, scaling.scale, scaling.inverse};
}
#endif

extern "C" __global__ void __launch_bounds__(BLOCK)
    pack_filters(void *packed, RowScale *scales, Notes *notes, i64 input_count, FUSED_PARAMETERS) {
    const fused::Functors region{FUSED_ARGUMENTS};
    const int group = blockIdx.x / (FILTER_BLOCKS * FILTERS), filter = blockIdx.x % (FILTER_BLOCKS * FILTERS);
    // A weight that does not exist is read elsewhere, so that no branch keeps the loads apart.
    const auto weight = [&](int channel, int tap, bool exists) {
        float value[1];
        region.weight(group, min(filter, OUTPUTS - 1), exists ? channel : 0, exists ? tap : 0, value);
        return exists && filter < OUTPUTS ? value[0] : 0.0f;
    };
    start_next_launch();
    // One block waits for the sake of the next launch.
    if (!EARLY || blockIdx.x + 1 == gridDim.x)
        wait_for_previous_launch();
    if (REDO && notes->redo_count == 0)
        return;
    float largest = 0.0f, underflows = 0.0f;
#if SCALED
    if (group == GROUPS)
        return choose_input_scale(region, input_count, *notes);
#pragma unroll 18
    for (u32 first = 0; first < INPUTS * TAPS; first += BLOCK) {
        const u32 i = min(first + threadIdx.x, INPUTS * TAPS - 1u);
        largest = fmaxf(largest, fabsf(weight(i / TAPS, i % TAPS, true)));
    }
    largest = block_largest(largest);
#endif
    const Scaling scaling(largest);
#pragma unroll 2
    for (int i = threadIdx.x; i < CHUNKS * DEPTH * 2 * SLAB_COUNT; i += BLOCK) {
        const int half = i % 2, slab = i / 2 % SLAB_COUNT, step = i / (2 * SLAB_COUNT);
        const auto &taps = SLAB_TAPS[slab];
        // A tap that has no partner is in both halves. Zeros there would turn an infinite input into NaN.
        const float scale =
            scaling.scale * (HALVED && taps[0][0] == taps[1][0] && taps[0][1] == taps[1][1] ? 0.5f : 1.0f);
        float values[VECTOR_CHANNELS];
#pragma unroll
        for (int c = 0; c < VECTOR_CHANNELS; ++c) {
            const int chunk = step / DEPTH, tap = taps[half][c / OWN_CHANNELS];
            const int channel = (HALVED ? 0 : step % DEPTH * 2 + half) * VECTOR_CHANNELS + c % OWN_CHANNELS;
            const float value = weight(first_channel(chunk) + channel, tap, has_channel(chunk, channel) && tap >= 0);
            values[c] = value * scale;
            underflows += value != 0.0f && fabsf(values[c]) < LEAST_EXACT;
        }
        TapWeights &tap = static_cast<TapWeights *>(packed)[weights_index(group, filter / FILTERS, step / DEPTH, slab)];
        store_vector(&tap[step % DEPTH][0].vectors[filter % FILTERS / 8][half][filter % 8],
                     sizeof(Slab) / sizeof(uint4), values);
    }
#if TAIL
    for (int i = threadIdx.x; i < 2 * TAIL_SLABS; i += BLOCK) {
        const auto &taps = SLAB_TAPS[SLAB_COUNT + i / 2];
        const float scale = scaling.scale * (SLAB_SHIFTS[SLAB_COUNT + i / 2] >> 16 ? 1.0f : 0.5f);
        float values[VECTOR_CHANNELS] = {};
#pragma unroll
        for (int c = 0; c < TAIL_COPIES * TAIL_CHANNELS; ++c) {
            const int tap = taps[i % 2][c / TAIL_CHANNELS], channel = INPUTS - TAIL + c % TAIL_CHANNELS;
            const float value = weight(channel, tap, channel < INPUTS && tap >= 0);
            values[c] = value * scale;
            underflows += value != 0.0f && fabsf(values[c]) < LEAST_EXACT;
        }
        SlabParts &slab = static_cast<SlabParts *>(packed)[tail_weights_index(group, filter / FILTERS, i / 2)];
        store_vector(&slab[0].vectors[filter % FILTERS / 8][i % 2][filter % 8], sizeof(Slab) / sizeof(uint4), values);
    }
#endif
    if constexpr (SCALED) {
        // A scaled input may be twice as large as the other operand of a product.
        const float least_sum = block_sum<BLOCK>(underflows) * 2 * LEAST_SUM_PER_UNDERFLOW;
        if (threadIdx.x == 0)
            scales[blockIdx.x] = {scaling.untouched.inverse, scaling.untouched.least_sum + least_sum};
    }
}
