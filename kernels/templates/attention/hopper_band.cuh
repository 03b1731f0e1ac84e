// What a warp of hopper.cuh does with the results of its 16 queries.
#pragma once

#include "templates/attention/hopper_shared.cuh"

constexpr int SUMS = VALUE_PITCH / 2;
// What underflow may cost, relative to a result or as a score's error, and what it takes of a tile's largest value.
constexpr float ALLOWED_LOSS = PARTS == 2 ? 0x1p-20f : 0x1p-12f, TILE_LOSS = 0x1p-39f, WEIGHT_LOSS = 0x1p-25f;

__device__ __forceinline__ int lane() {
    return threadIdx.x % WARP_SIZE;
}

struct Band {
    u32 matrix;
    int top_row;
    float value_largest;
    bool scores_fit; // whether underflow cannot matter to them

    // Flags this warp's band unless its results dwarf what underflow can have cost, in each row and in each column.
    __device__ __forceinline__ void judge(const Problem &problem, const float (&sums)[SUMS],
                                          const float (&totals)[2]) const {
        const int rows = QUERY_COUNT - top_row;
        const float least = value_largest * (TILE_LOSS / ALLOWED_LOSS);
        const bool counts[] = {lane() / 4 < rows && totals[0] != 0.0f, lane() / 4 + 8 < rows && totals[1] != 0.0f};
        float tops[2] = {};
        u64 large = 0, nonzero = 0;
#pragma unroll
        for (int i = 0; i < ceil_div(VALUE_WIDTH, 8) * 2; ++i) {
            const float upper = fabsf(sums[i / 2 * 4 + i % 2]), lower = fabsf(sums[i / 2 * 4 + 2 + i % 2]);
            const float top = fmaxf(counts[0] ? upper : 0.0f, counts[1] ? lower : 0.0f);
            tops[0] = max_keeping_nan(tops[0], upper);
            tops[1] = max_keeping_nan(tops[1], lower);
            large |= u64{top >= least} << i;
            nonzero |= u64{top > 0.0f} << i;
        }
#pragma unroll
        for (int distance = 4; distance < WARP_SIZE; distance *= 2)
            large |= __shfl_xor_sync(ALL_LANES, large, distance);
        bool fits = scores_fit && is_finite(value_largest) && (rows < FEWEST_JUDGED_ROWS || (nonzero & ~large) == 0);
#pragma unroll
        for (int row = 0; row < 2; ++row) {
            const float lost = __fdividef(sqrtf(KEY_COUNT) * (WEIGHT_LOSS / ALLOWED_LOSS), totals[row]);
            const bool is_large = row_max(tops[row]) >= least + lost * value_largest;
            fits &= !counts[row] || (is_large && is_finite(tops[row]));
        }
        fits = __all_sync(ALL_LANES, fits);
        if (lane() == 0 && rows > 0) {
            problem.flags[i64{matrix} * ceil_div(QUERY_COUNT, 16) + top_row / 16] = !fits;
            if (!fits)
                problem.counters[1] = 1;
        }
    }

    // A few runs at a time, since a load of the epilogue cannot overtake a store.
    __device__ __forceinline__ void store_row(const Problem &problem, const float (&sums)[SUMS], int half) const {
        constexpr int SPAN = 4 * STORE_WIDTH, RUNS = ceil_div(VALUE_WIDTH, SPAN), BATCH = 16 / STORE_WIDTH;
        const int row = top_row + lane() / 4 + 8 * half;
        const bool odd = lane() % 2;
        const int own_column = STORE_WIDTH == 4 ? odd * 8 + lane() % 4 / 2 * 4 : lane() % 4 * 2;
#pragma unroll
        for (int first = 0; first < RUNS; first += BATCH) {
            float results[BATCH][STORE_WIDTH];
#pragma unroll
            for (int i = 0; i < 2 * BATCH && first + i / 2 < RUNS; ++i) {
                const int at = (first + i / 2) * (SPAN / 2) + 2 * half + i % 2;
                if constexpr (STORE_WIDTH == 4) {
                    const float traded = __shfl_xor_sync(ALL_LANES, odd ? sums[at] : sums[at + 4], 1);
                    results[i / 2][i % 2] = odd ? traded : sums[at];
                    results[i / 2][STORE_WIDTH - 2 + i % 2] = odd ? sums[at + 4] : traded;
                } else {
                    results[i / 2][i % 2] = sums[at];
                }
            }
            if (row >= QUERY_COUNT)
                continue;
#if VALUE_WIDTH % 8
#pragma unroll
            for (int i = 0; i < 2 * BATCH && first + i / 2 < RUNS; ++i) {
                const int column = (first + i / 2) * SPAN + own_column + i % 2;
                float result[] = {results[i / 2][i % 2]};
                problem.region.finish(matrix, row, min(column, VALUE_WIDTH - 1), result);
                if (column < VALUE_WIDTH)
                    problem.region.store(matrix, row, column, result);
            }
#else
#pragma unroll
            for (int i = 0; i < BATCH && first + i < RUNS; ++i)
                problem.region.finish(matrix, row, (first + i) * SPAN + own_column, results[i]);
#pragma unroll
            for (int i = 0; i < BATCH && first + i < RUNS; ++i)
                problem.region.store(matrix, row, (first + i) * SPAN + own_column, results[i]);
#endif
        }
    }
};
