// The GEMM core on mma.sync, for any sizes. One block takes one slice of one tile. Operands reach shared memory as
// fp32 and are converted in registers, so the whole product is one launch.
//
//   TILE_M, TILE_N, WARP_M, WARP_N   the block's tile and each warp's
//   STAGES           steps of 32 k held in shared memory
//   OPERAND          fp16, or from sm_80 tf32 or bf16
//   PARTS            2 splits each tf32 operand into a high and a low part, for fp32 accuracy
//   VECTOR           floats in one copy: 4 if it divides k, else 1
//   CLUSTER_SLICES   above 1 (sm_90 and later), a cluster holds a tile's slices and adds them up
//   SHARED_BYTES     the dynamic shared memory of the launch
#pragma once

#include "common/convert.cuh"
#include "common/cp_async.cuh"
#include "common/dependent_launch.cuh"
#include "common/mma.cuh"
#include "gemm/cluster_sum.cuh"

constexpr Operand TYPE = Operand::OPERAND;
constexpr int STEP_K = 32, CHUNKS = STEP_K / 4;
constexpr int THREADS = TILE_M / WARP_M * (TILE_N / WARP_N) * WARP_SIZE;
constexpr int BLOCKS_M = WARP_M / 16, BLOCKS_N = WARP_N / 8;
// Where the sums leave room, 128 registers a thread let a second block work while the first waits at its barrier.
constexpr int BLOCKS_PER_SM = FUSED_OPERANDS ? (PARTS * BLOCKS_M * BLOCKS_N <= 8 && THREADS == 128 ? 4 : 1)
                                             : (PARTS * BLOCKS_M * BLOCKS_N <= 16 && THREADS == 256 ? 2 : 1);
static_assert(STAGES >= 2 && (PARTS == 1 || TYPE == Operand::tf32));
static_assert(FUSED_OPERANDS ? STAGES == 2 : BATCHES == 1);

using Fragment = TensorFragment<BLOCKS_M, BLOCKS_N>;

// One step of an operand. Odd rows swap neighbouring chunks, so that `read` has no bank conflicts.
template <int ROWS> struct Panel {
    float4 chunks[ROWS][CHUNKS];

    // Rows beyond the matrix repeat its last row, and the epilogue ignores their sums; k beyond it reads as zero.
    __device__ __forceinline__ void copy(const float *matrix, int rows, int k, int first_row, int first_k) {
        constexpr int THREADS_PER_ROW = STEP_K / VECTOR, ROWS_PER_PASS = THREADS / THREADS_PER_ROW;
        static_assert(ROWS % ROWS_PER_PASS == 0);
        const int own_k = threadIdx.x % THREADS_PER_ROW * VECTOR;
        const bool inside = first_k + own_k < k;
        const float *from = matrix + (inside ? first_k + own_k : 0);
#pragma unroll(VECTOR == 4 ? ROWS / ROWS_PER_PASS : 2)
        for (int pass = 0; pass < ROWS / ROWS_PER_PASS; ++pass) {
            const int row = threadIdx.x / THREADS_PER_ROW + pass * ROWS_PER_PASS;
            float *to = reinterpret_cast<float *>(&chunks[row][own_k / 4 ^ row % 2]) + own_k % 4;
            cp_async<4 * VECTOR>(to, from + i64{min(first_row + row, rows - 1)} * k, inside);
        }
    }

    __device__ __forceinline__ float *place(int row, int k) {
        return reinterpret_cast<float *>(&chunks[row][k / 4 ^ row % 2]) + k % 4;
    }

    // A lane's four values of one half of the step. They are not the k that mma.sync has in mind, but A and B are
    // permuted alike, which leaves the product as it is.
    __device__ __forceinline__ float4 read(u32 row, int half) const {
        return chunks[row][(threadIdx.x % 4 * 2 + half) ^ row % 2];
    }
};

struct Storage {
    Panel<TILE_M> a[STAGES];
    Panel<TILE_N> b[STAGES];
    ClusterSum<CLUSTER_SLICES, THREADS, Fragment> cluster;
};
static_assert(sizeof(Storage::a) + sizeof(Storage::b) + decltype(Storage::cluster)::BYTES == SHARED_BYTES);

// Sixteen k of ROWS rows (2 for A, 1 for B) as operand registers: one fp16 product's, or two tf32 products'.
template <int ROWS> struct Operands {
    static constexpr int PRODUCTS = TYPE == Operand::tf32 ? 2 : 1;
    u32 high[PRODUCTS][2 * ROWS], low[PRODUCTS][2 * ROWS];

    __device__ __forceinline__ void set(int row, float4 chunk) {
        const float values[] = {chunk.x, chunk.y, chunk.z, chunk.w};
#pragma unroll
        for (int word = 0; word < 2 * PRODUCTS; ++word) {
            const int place = word % 2 * ROWS + row;
            if constexpr (TYPE == Operand::fp16) {
                high[0][place] = pack_fp16(values[2 * word], values[2 * word + 1]);
            } else if constexpr (TYPE == Operand::bf16) {
                high[0][place] = pack_bf16(values[2 * word], values[2 * word + 1]);
            } else if constexpr (PARTS == 1) {
                high[word / 2][place] = __float_as_uint(round_tf32(values[word]));
            } else {
                const float2 parts = split_tf32(values[word]);
                high[word / 2][place] = __float_as_uint(parts.x);
                low[word / 2][place] = __float_as_uint(parts.y);
            }
        }
    }
};

__device__ __forceinline__ void multiply_block(float *sums, const Operands<2> &a, const Operands<1> &b) {
    // The tensor cores truncate their sums. For fp32 accuracy they start from zero, small terms first, and an
    // ordinary addition takes over the result.
    float block[4];
#pragma unroll
    for (int i = 0; i < 4; ++i)
        block[i] = PARTS == 2 ? 0.0f : sums[i];
#pragma unroll
    for (int product = 0; product < a.PRODUCTS && PARTS == 2; ++product) {
        mma_sync<TYPE>(block, a.low[product], b.high[product]);
        mma_sync<TYPE>(block, a.high[product], b.low[product]);
    }
#pragma unroll
    for (int product = 0; product < a.PRODUCTS; ++product)
        mma_sync<TYPE>(block, a.high[product], b.high[product]);
#pragma unroll
    for (int i = 0; i < 4; ++i)
        sums[i] = PARTS == 2 ? sums[i] + block[i] : block[i];
}

__device__ __forceinline__ void multiply_step(Fragment &fragment, const Panel<TILE_M> &a_panel,
                                              const Panel<TILE_N> &b_panel, int a_row, int b_row) {
    // Overlapping the halves hides loads, but the operands of a large split tile would then spill.
    constexpr int UNROLLED_HALVES = PARTS == 2 && BLOCKS_M * BLOCKS_N > 8 ? 1 : 2;
#pragma unroll UNROLLED_HALVES
    for (int half = 0; half < 2; ++half) {
        Operands<2> a[BLOCKS_M];
#pragma unroll
        for (int i = 0; i < 2 * BLOCKS_M; ++i)
            a[i / 2].set(i % 2, a_panel.read(a_row + 8 * i, half));
#pragma unroll
        for (int j = 0; j < BLOCKS_N; ++j) {
            Operands<1> b;
            b.set(0, b_panel.read(b_row + 8 * j, half));
#pragma unroll
            for (int i = 0; i < BLOCKS_M; ++i)
                multiply_block(&fragment.sums[i][4 * j], a[i], b);
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    gemm_mma(const float *a, const float *b, int m, int n, int k, int slices, int group, EPILOGUE_PARAMETERS) {
    extern __shared__ __align__(128) u8 shared[];
    Storage &storage = *reinterpret_cast<Storage *>(shared);
    const Problem problem{m, n, k, CLUSTER_SLICES > 1 ? CLUSTER_SLICES : slices};
    const Epilogue epilogue{EPILOGUE_ARGUMENTS};
    const Tile tile = locate_tile<TILE_M, TILE_N, STEP_K>(problem, blockIdx.x, group);

#if DEPENDENT
    wait_for_previous_launch();
#endif
#if FUSED_OPERANDS
    // A step waits in registers while the one before it is multiplied.
    Share<MatrixA, TILE_M, STEP_K, THREADS, 4> a_share;
    Share<MatrixB, TILE_N, STEP_K, THREADS, 4> b_share;
    const auto request = [&](u32 step) {
        const int first_k = (tile.first_step + step) * STEP_K, end = step < tile.steps ? k : 0;
        a_share.fetch({epilogue.region, tile.batch, m}, tile.row, first_k, end);
        b_share.fetch({epilogue.region, tile.batch, n}, tile.column, first_k, end);
    };
#else
    // Every call commits a group, even an empty one, so that a step is always the same number of groups back.
    const auto request = [&](u32 step) {
        if (step < tile.steps) {
            storage.a[step % STAGES].copy(a, m, k, tile.row, (tile.first_step + step) * STEP_K);
            storage.b[step % STAGES].copy(b, n, k, tile.column, (tile.first_step + step) * STEP_K);
        }
        cp_async_commit();
    };
#endif
#pragma unroll 1
    for (u32 step = 0; step < STAGES - 1; ++step)
        request(step);
    start_next_launch();
    epilogue.prefetch(problem, tile);
    storage.cluster.open();

    const int warp = threadIdx.x / WARP_SIZE, lane = threadIdx.x % WARP_SIZE;
    const int warp_row = warp / (TILE_N / WARP_N) * WARP_M, warp_column = warp % (TILE_N / WARP_N) * WARP_N;
    Fragment fragment{tile.row + warp_row + lane / 4, tile.column + warp_column + lane % 4 * 2, {}};
#pragma unroll 1
    for (u32 step = 0; step < tile.steps; ++step) {
#if FUSED_OPERANDS
        a_share.store<true>([&](int row, int at) { return storage.a[step % STAGES].place(row, at); });
        b_share.store<true>([&](int row, int at) { return storage.b[step % STAGES].place(row, at); });
#else
        cp_async_wait<STAGES - 2>();
#endif
        __syncthreads(); // this step has arrived, and the last one's stage is free
        request(step + STAGES - 1);
        multiply_step(fragment, storage.a[step % STAGES], storage.b[step % STAGES], warp_row + lane / 4,
                      warp_column + lane / 4);
    }
    storage.cluster.join();
    storage.cluster.finish(epilogue, problem, tile, fragment);
}
