// Joins what several warps or blocks have made of their shares of one query's keys.
//
//   SPLITS   the blocks that share them
#pragma once

#include "templates/attention/common.cuh"

// A share holds its sums, then its greatest score and its total.
constexpr int SHARE_PITCH = VALUE_WIDTH + 2;

// Of two neighbouring columns, from Count shares that follow one another.
template <int Count> struct Joined {
    float sums[2] = {}, greatest = minus_infinity(), total = 0.0f;

    __device__ __forceinline__ Joined(const float *shares, int column) {
#pragma unroll
        for (int i = 0; i < Count; ++i)
            greatest = fmaxf(greatest, shares[i * SHARE_PITCH + VALUE_WIDTH]);
#pragma unroll
        for (int i = 0; i < Count; ++i) {
            const float *const share = shares + i * SHARE_PITCH;
            const float weight = weight_of(share[VALUE_WIDTH], origin_of(greatest));
            total += weight * share[VALUE_WIDTH + 1];
            sums[0] += weight * share[column];
            sums[1] += weight * share[column + 1];
        }
    }

    __device__ __forceinline__ void store(const fused::Functors &region, u32 matrix, int row, int column) const {
        float results[2] = {sums[0] * inverse_of(total), sums[1] * inverse_of(total)};
        region.finish(matrix, row, column, results);
        region.store(matrix, row, column, results);
    }
};

#if SPLITS > 1
extern "C" __global__ void attention_join(const float *shares, long long row_count, int query_count, FUSED_PARAMETERS) {
    const fused::Functors region{FUSED_ARGUMENTS};
    const fused::Index pair = fused::Index{blockIdx.x} * blockDim.x + threadIdx.x;
    const fused::Index row = pair / (VALUE_WIDTH / 2), column = pair % (VALUE_WIDTH / 2) * 2;
    start_next_launch();
    wait_for_previous_launch();
    if (row < static_cast<fused::Index>(row_count))
        Joined<SPLITS>(shares + static_cast<i64>(row) * SPLITS * SHARE_PITCH, column)
            .store(region, row / query_count, row % query_count, column);
}
#endif
