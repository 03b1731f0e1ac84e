// The last launch of gemm_gelu: y = x + GELU(total / n), one block a row. The logsumexp of one number is that number.
// The row's total is the sum of partials[i][row] for i below `count`, or with COLLAPSED, the row's dot product with
// the weight's column sums, partials[0 .. k - 1], plus partials[k]. The row is read while the previous launch runs.
//
//   BLOCK, ITEMS, STREAMING   as in row.cuh
#include "common/dependent_launch.cuh"
#include "common/gelu.cuh"
#include "gemm/row.cuh"

// This thread's products of infinite x with single weights. They are NaN where a column has both signs, which its sum
// does not show.
__device__ __forceinline__ float infinite_products(const float *x, const float *weight, int n, int k) {
    float sum = 0.0f;
#pragma unroll 1
    for (int first = 4 * threadIdx.x; first < k; first += 4 * BLOCK)
#pragma unroll 1
        for (int at = first; at < min(first + 4, k); ++at)
#pragma unroll 1
            for (int row = 0; row < n && isinf(x[at]) && !isnan(sum); ++row)
                sum += x[at] * weight[i64{row} * k + at];
    return sum;
}

template <bool Aligned>
__device__ __forceinline__ void add_to_row(const float *x, const float *weight, const float *partials, float *y, int n,
                                           int k, int count) {
    const CachedRow<BLOCK, ITEMS, Aligned, STREAMING> row(x, k);
    wait_for_previous_launch();

    float total = 0.0f;
    if constexpr (COLLAPSED) {
        total = threadIdx.x == 0 ? partials[k] : 0.0f;
        row.for_each(k, [&](int at, float4 group) {
            const float4 sums = load_group<Aligned>(partials, at, k);
            total += group.x * sums.x + group.y * sums.y + group.z * sums.z + group.w * sums.w;
        });
        if (isinf(total))
            total += infinite_products(x, weight, n, k);
    } else {
#pragma unroll 2
        for (int i = threadIdx.x; i < count; i += BLOCK)
            total += partials[i64{i} * gridDim.x + blockIdx.x];
    }
    const float scalar = gelu(block_sum<BLOCK>(total) / n);
    row.for_each(k, [&](int at, float4 group) {
        store_group<Aligned>(y, at, k, group + make_float4(scalar, scalar, scalar, scalar));
    });
}

// A block waits twice, for its row and for its total, so an SM needs several to keep memory busy.
extern "C" __global__ void __launch_bounds__(BLOCK, 1024 / BLOCK)
    add_to_rows(const float *x, const float *weight, const float *partials, float *y, int n, int k, int count) {
    const i64 start = i64{blockIdx.x} * k;
    if (k % 4 == 0)
        add_to_row<true>(x + start, weight, partials, y + start, n, k, count);
    else
        add_to_row<false>(x + start, weight, partials, y + start, n, k, count);
}
