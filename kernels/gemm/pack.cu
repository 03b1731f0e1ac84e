// Rewrites the rows of A and B as the Hopper core's operands, one block a row, padded with zeros to `padded_k`.
// The first `a_rows` blocks take A, and the rest B.
//
//   OPERAND   tf32 or fp16
//   PARTS     2 follows each step of `step_k` rounded values with what the rounding left over: 22 bits in all
//   SCALED    scales each row by a power of two that puts its largest value at the top of fp16's range, and writes
//             the inverse to `scales`. Rows of any magnitude then fit. A value below 2^-28 of its row's largest (2^-17
//             with two parts) loses bits, but its error stays under 2^-39 of that largest value.
//   CLEARS    also clears the counters of pack_ahead.cuh
//   BLOCK, ITEMS, ALIGNED   as in row.cuh
#include "common/convert.cuh"
#include "common/dependent_launch.cuh"
#include "gemm/row.cuh"

constexpr bool FP16 = Operand::OPERAND == Operand::fp16;
constexpr int VALUE_BYTES = FP16 ? 2 : 4;

using Row = CachedRow<BLOCK, ITEMS, ALIGNED, true>;

// The power of two that brings the row's largest magnitude into [2^14, 2^15).
__device__ __forceinline__ int scale_exponent(const Row &row) {
    constexpr int BIAS = 127, TOP = 14;
    float largest = 0.0f;
    row.for_each(row.length, [&](int, float4 group) {
        largest = fmaxf(largest, fmaxf(fmaxf(fabsf(group.x), fabsf(group.y)), fmaxf(fabsf(group.z), fabsf(group.w))));
    });
    largest = block_reduce<BLOCK>(largest, [](float a, float b) { return fmaxf(a, b); });
    // The cap keeps the scale and its inverse normal numbers, even for a row of zeros.
    return min(TOP + BIAS - static_cast<int>(__float_as_uint(largest) >> 23), BIAS - 1);
}

__device__ __forceinline__ float power_of_two(int exponent) {
    return __uint_as_float((exponent + 127) << 23);
}

// Stores the group rounded to the operand type, and returns what the rounding left over.
__device__ __forceinline__ float4 store_rounded(u8 *to, float4 group) {
    float4 rounded;
    if constexpr (FP16) {
        const uint2 pairs = make_uint2(pack_fp16(group.x, group.y), pack_fp16(group.z, group.w));
        const float2 first = unpack_fp16(pairs.x), second = unpack_fp16(pairs.y);
        rounded = make_float4(first.x, first.y, second.x, second.y);
        *reinterpret_cast<uint2 *>(to) = pairs;
    } else {
        rounded = make_float4(round_tf32(group.x), round_tf32(group.y), round_tf32(group.z), round_tf32(group.w));
        *reinterpret_cast<float4 *>(to) = rounded;
    }
    return make_float4(group.x - rounded.x, group.y - rounded.y, group.z - rounded.z, group.w - rounded.w);
}

extern "C" __global__ void __launch_bounds__(BLOCK)
    pack(const float *a, u8 *a_packed, float *a_scales, const float *b, u8 *b_packed, float *b_scales, int a_rows,
         int k, int padded_k, int step_k, u32 *counters, int counter_count) {
    start_next_launch();
    const bool in_a = blockIdx.x < a_rows;
    const i64 index = in_a ? blockIdx.x : blockIdx.x - a_rows;
    const Row row((in_a ? a : b) + index * k, k);
    u8 *packed = (in_a ? a_packed : b_packed) + index * padded_k * (PARTS * VALUE_BYTES);

    float scale = 1.0f;
    if constexpr (SCALED) {
        const int exponent = scale_exponent(row);
        scale = power_of_two(exponent);
        if (threadIdx.x == 0)
            (in_a ? a_scales : b_scales)[index] = power_of_two(-exponent);
    }
    row.for_each(padded_k, [&](int at, float4 group) {
        if (at >= padded_k)
            return;
        const int step_start = at & -step_k; // step_k is a power of two
        u8 *to = packed + (i64{at} + (PARTS - 1) * step_start) * VALUE_BYTES;
        const float4 rest =
            store_rounded(to, make_float4(group.x * scale, group.y * scale, group.z * scale, group.w * scale));
        if constexpr (PARTS == 2)
            store_rounded(to + step_k * VALUE_BYTES, rest);
    });
    if (CLEARS && blockIdx.x == 0) {
#pragma unroll 1
        for (int i = threadIdx.x; i < counter_count; i += BLOCK)
            counters[i] = 0;
    }
}
