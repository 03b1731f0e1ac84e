// Attention on FMA units, in fp32: a team of lanes takes one query through all its keys. It serves short sequences,
// and does again the rows that scaled fp16 operands did not suit.
//
//   LANES    in a team
//   VECTOR   columns in one load
//   REDOES   only the bands of 16 queries that are flagged, and none unless counters[1] is set
#pragma once

#include "common/warp.cuh"
#include "templates/attention/common.cuh"

constexpr int THREADS = 128, TEAMS = THREADS / LANES, KEYS = 4;
// Keys that are summed apart from the earlier ones, whose large weights would swallow their small ones.
constexpr int STRETCH = 128;
constexpr int RUNS = ceil_div(WIDTH, LANES *VECTOR), VALUE_RUNS = ceil_div(VALUE_WIDTH, LANES *VECTOR);

__device__ __forceinline__ int column_of(int run) {
    return (run * LANES + threadIdx.x % LANES) * VECTOR;
}

// The whole warp must call.
__device__ __forceinline__ void attend(const fused::Functors &region, u32 matrix, int row, int key_count, bool stores) {
    float query[RUNS][VECTOR], sums[VALUE_RUNS][VECTOR] = {}, greatest = minus_infinity(), total = 0.0f;
    float earlier_sums[VALUE_RUNS][VECTOR] = {}, earlier_greatest = minus_infinity(), earlier_total = 0.0f;
#pragma unroll
    for (int run = 0; run < RUNS; ++run)
        region.load_q(matrix, row, min(column_of(run), WIDTH - VECTOR), query[run]);
    for (int first = 0; first < key_count; first += KEYS) {
        float scores[KEYS] = {}, values[VECTOR], top = greatest;
#pragma unroll
        for (int i = 0; i < KEYS; ++i) {
#pragma unroll
            for (int run = 0; run < RUNS; ++run) {
                region.load_k(matrix, min(first + i, key_count - 1), min(column_of(run), WIDTH - VECTOR), values);
#pragma unroll
                for (int j = 0; j < VECTOR; ++j)
                    if (WIDTH % (LANES * VECTOR) == 0 || column_of(run) < WIDTH)
                        scores[i] = fmaf(query[run][j], values[j], scores[i]);
            }
            scores[i] = warp_sum<LANES>(scores[i]);
        }
#pragma unroll
        for (int i = 0; i < KEYS; i += 2) {
            mask_pair_and_edge(region, matrix, row, first + i, key_count, scores[i], scores[i + 1]);
            top = fmaxf(top, fmaxf(scores[i], scores[i + 1]));
        }
        const float origin = origin_of(top), kept = weight_of(greatest, origin);
        greatest = top;
        total *= kept;
#pragma unroll
        for (int i = 0; i < VALUE_RUNS * VECTOR; ++i)
            sums[i / VECTOR][i % VECTOR] *= kept;
#pragma unroll
        for (int i = 0; i < KEYS; ++i) {
            const float weight = weight_of(scores[i], origin);
            total += weight;
#pragma unroll
            for (int run = 0; run < VALUE_RUNS; ++run) {
                region.load_v(matrix, min(first + i, key_count - 1), min(column_of(run), VALUE_WIDTH - VECTOR), values);
#pragma unroll
                for (int j = 0; j < VECTOR; ++j)
                    sums[run][j] = first + i < key_count ? fmaf(weight, values[j], sums[run][j]) : sums[run][j];
            }
        }
        if ((first + KEYS) % STRETCH == 0 || first + KEYS >= key_count) {
            const float share = weight_of(earlier_greatest, origin);
            earlier_total = fmaf(earlier_total, share, total);
            earlier_greatest = greatest, total = 0.0f;
#pragma unroll
            for (int i = 0; i < VALUE_RUNS * VECTOR; ++i) {
                float &earlier = earlier_sums[i / VECTOR][i % VECTOR], &sum = sums[i / VECTOR][i % VECTOR];
                earlier = fmaf(earlier, share, sum), sum = 0.0f;
            }
        }
    }
#pragma unroll
    for (int run = 0; run < VALUE_RUNS; ++run) {
        if (!stores || column_of(run) >= VALUE_WIDTH)
            return;
#pragma unroll
        for (float &sum : earlier_sums[run])
            sum *= inverse_of(earlier_total);
        region.finish(matrix, row, column_of(run), earlier_sums[run]);
        region.store(matrix, row, column_of(run), earlier_sums[run]);
    }
}

// A last band of very few rows is not judged by its columns, so it goes with the one before it.
__device__ __forceinline__ bool is_flagged(const u8 *flags, u32 matrix, int row, int query_count) {
    const u8 *const own = flags + i64{matrix} * ceil_div(query_count, 16) + row / 16;
    return own[0] || (row >= 16 && query_count - row / 16 * 16 < FEWEST_JUDGED_ROWS && own[-1]);
}

extern "C" __global__ void __launch_bounds__(THREADS)
    attention_direct(const u32 *counters, const u8 *flags, i64 row_count, int query_count, int key_count,
                     FUSED_PARAMETERS) {
    const fused::Functors region{FUSED_ARGUMENTS};
    const fused::Index rows = row_count;
    start_next_launch();
    wait_for_previous_launch();
    if (REDOES && !counters[1])
        return;
    for (fused::Index first = fused::Index{blockIdx.x} * TEAMS; first < rows; first += gridDim.x * TEAMS) {
        const fused::Index wanted = first + threadIdx.x / LANES, own = wanted < rows ? wanted : rows - 1;
        const u32 matrix = own / query_count, row = own % query_count;
        const bool stores = wanted < rows && (!REDOES || is_flagged(flags, matrix, row, query_count));
        if (__any_sync(ALL_LANES, stores))
            attend(region, matrix, row, key_count, stores);
    }
}
