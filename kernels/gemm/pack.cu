// Rewrites the rows of A and B as the Hopper core's operands, one block a row, padded with zeros to `padded_k`.
// The first `a_rows` blocks take A, and the rest B.
//
//   OPERAND   tf32 or fp16
//   PARTS     2 follows each step of `step_k` rounded values with what the rounding left over: 22 bits in all
//   SCALED    scales each row by a power of two that puts its largest value at the top of fp16's range, and writes
//             its RowScale; BLOCK empty ones follow the last. A value below 2^-28 of its row's largest (2^-17 with
//             two parts) underflows
//   CLEARS    also clears `to_clear`: the counters of pack_ahead.cuh, or the flags of redo_list.cuh
//   BLOCK, ITEMS, ALIGNED   as in row.cuh
#include "common/dependent_launch.cuh"
#include "gemm/packing.cuh"
#include "gemm/row.cuh"

using Row = CachedRow<BLOCK, ITEMS, ALIGNED, true>;

__device__ __forceinline__ float largest_magnitude(const Row &row) {
    float largest = 0.0f;
    row.for_each(row.length, [&](int, float4 group) {
        largest = fmaxf(largest, fmaxf(fmaxf(fabsf(group.x), fabsf(group.y)), fmaxf(fabsf(group.z), fabsf(group.w))));
    });
    return block_reduce<BLOCK>(largest, [](float a, float b) { return fmaxf(a, b); });
}

extern "C" __global__ void __launch_bounds__(BLOCK)
    pack(const float *a, u8 *a_packed, RowScale *a_scales, const float *b, u8 *b_packed, RowScale *b_scales, int a_rows,
         int k, int padded_k, int step_k, u32 *to_clear, int clear_count) {
    start_next_launch();
    const bool in_a = blockIdx.x < a_rows;
    const i64 index = in_a ? blockIdx.x : blockIdx.x - a_rows;
    const Row row((in_a ? a : b) + index * k, k);
    u8 *packed = (in_a ? a_packed : b_packed) + index * padded_k * (PARTS * VALUE_BYTES);

    const float largest = SCALED ? largest_magnitude(row) : 0.0f;
    const int wanted = SCALED && largest > 0.0f ? TOP + 127 - static_cast<int>(__float_as_uint(largest) >> 23) : 0;
    const int exponent = max(-MAX_EXPONENT, min(wanted, MAX_EXPONENT));
    const float scale = power_of_two(exponent), inverse = power_of_two(-exponent);

    float underflows = 0.0f;
    row.for_each(padded_k, [&](int at, float4 group) {
        if (at >= padded_k)
            return;
        const auto lost = [&](float value) { return value != 0.0f && fabsf(value) < LEAST_EXACT * inverse; };
        underflows += lost(group.x) + lost(group.y) + lost(group.z) + lost(group.w);
        const int step_start = at & -step_k; // step_k is a power of two
        u8 *to = packed + (i64{at} + (PARTS - 1) * step_start) * VALUE_BYTES;
        const float4 rest = store_rounded<PARTS == 2>(
            to, make_float4(group.x * scale, group.y * scale, group.z * scale, group.w * scale));
        if constexpr (PARTS == 2)
            store_rounded<false>(to + step_k * VALUE_BYTES, rest);
    });
    if constexpr (SCALED) {
        const float least_sum = block_sum<BLOCK>(underflows) * LEAST_SUM_PER_UNDERFLOW;
        RowScale *scales = (in_a ? a_scales : b_scales) + index;
        if (blockIdx.x + 1 == (in_a ? a_rows : gridDim.x))
            scales[1 + threadIdx.x] = {};
        if (threadIdx.x == 0)
            *scales = {largest > 0.0f ? inverse : 0.0f,
                       exponent == wanted ? least_sum : __uint_as_float(INFINITY_BITS)};
    }
    if (CLEARS && blockIdx.x == 0) {
#pragma unroll 1
        for (int i = threadIdx.x; i < clear_count; i += BLOCK)
            to_clear[i] = 0;
    }
}
