// The first half of the collapsed gemm_gelu: sums[chunk][column] is the sum of that column over one chunk of rows.
// A block takes a strip of 4 * LANES columns of chunk blockIdx.y. A second launch adds the chunks up, if there are
// several. In the last launch, one more block than there are strips puts the sum of bias - subtract after the sums.
//
//   BLOCK, LANES   threads in all, and side by side
//   UNROLL         loads in flight in each thread
//   ALIGNED        4 divides `columns`
//   STREAMING      as in row.cuh
#include "common/dependent_launch.cuh"
#include "common/warp.cuh"
#include "gemm/row.cuh"

constexpr int ROWS_PER_PASS = BLOCK / LANES;
static_assert(BLOCK % LANES == 0);

__device__ __forceinline__ void sum_offsets(const float *bias, const float *subtract, int n, float *total) {
    float sum = 0.0f;
#pragma unroll 4
    for (int i = threadIdx.x; i < n; i += BLOCK)
        sum += bias[i] - subtract[i];
    sum = block_sum<BLOCK>(sum);
    if (threadIdx.x == 0)
        *total = sum;
}

// Adds up the threads of each column: by shuffles within a warp, then through shared memory, one thread a column.
__device__ __forceinline__ void store_strip(float4 sum, float *sums, int first_column, int columns) {
    constexpr int LINE_THREADS = LANES > WARP_SIZE ? LANES : WARP_SIZE, LINES = BLOCK / LINE_THREADS;
    __shared__ float4 lines[LINES][LANES];
#pragma unroll
    for (int distance = LANES; distance < WARP_SIZE; distance *= 2)
        sum =
            sum + make_float4(__shfl_xor_sync(ALL_LANES, sum.x, distance), __shfl_xor_sync(ALL_LANES, sum.y, distance),
                              __shfl_xor_sync(ALL_LANES, sum.z, distance), __shfl_xor_sync(ALL_LANES, sum.w, distance));
    if (threadIdx.x % LINE_THREADS < LANES)
        lines[threadIdx.x / LINE_THREADS][threadIdx.x % LINE_THREADS] = sum;
    __syncthreads();
    for (int column = threadIdx.x; column < 4 * LANES && first_column + column < columns; column += BLOCK) {
        float total = 0.0f;
#pragma unroll
        for (int line = 0; line < LINES; ++line)
            total += reinterpret_cast<const float *>(lines[line])[column];
        sums[first_column + column] = total;
    }
}

// Without the second bound the compiler saves registers by keeping fewer loads in flight.
extern "C" __global__ void __launch_bounds__(BLOCK, 1024 / BLOCK)
    column_sums(const float *matrix, float *sums, int rows, int columns, int chunk_rows, const float *bias,
                const float *subtract, int n) {
    start_next_launch();
    const int first_column = blockIdx.x * 4 * LANES;
    if (first_column >= columns) {
        sum_offsets(bias, subtract, n, sums + columns);
        return;
    }
    wait_for_previous_launch();

    const int column = first_column + threadIdx.x % LANES * 4, end = min(rows, (blockIdx.y + 1) * chunk_rows);
    float4 sum = make_float4(0.0f, 0.0f, 0.0f, 0.0f);
#pragma unroll 1
    for (int top = blockIdx.y * chunk_rows + threadIdx.x / LANES; top < end; top += UNROLL * ROWS_PER_PASS) {
        float4 groups[UNROLL];
#pragma unroll
        for (int i = 0; i < UNROLL; ++i) {
            const int row = top + i * ROWS_PER_PASS;
            groups[i] = load_group<ALIGNED, STREAMING>(matrix + i64{row} * columns, column, row < end ? columns : 0);
        }
        // Adding these first shortens the chain of roundings.
#pragma unroll
        for (int i = 1; i < UNROLL; ++i)
            groups[0] = groups[0] + groups[i];
        sum = sum + groups[0];
    }
    store_strip(sum, sums + i64{blockIdx.y} * columns, first_column, columns);
}
