// The GEMM core on fp32 FMA units, for any sizes and any GPU from sm_75. One block takes one slice of one tile.
//
//   TILE_M, TILE_N, TILE_K   the block's tile, and the K of one step
//   THREAD_M, THREAD_N       each thread's sums; multiples of 4
//   VECTOR                   4 loads float4 wherever k allows it; 1 never does
//   BUFFERS                  2 stores the next step's operands while this one's are read, and saves a barrier
//   UNROLL                   pairs of k unrolled within a step
//   BLOCKS_PER_SM            caps the registers
//   REDO                     forms only the tiles that the previous launch put on a redo list, with any number of
//   blocks
#pragma once

#include "common/dependent_launch.cuh"
#include "common/opaque.cuh"
#include "gemm/redo_list.cuh"

// A warp is 4 x 8 threads, each with groups of 4 x 4 sums, so that its shared-memory loads are dense float4.
constexpr int LANES_M = 4, LANES_N = 8;
constexpr int WARP_M = LANES_M * THREAD_M, WARP_N = LANES_N * THREAD_N;
constexpr int THREADS = TILE_M / THREAD_M * (TILE_N / THREAD_N);
constexpr int UNROLLED_PAIRS = UNROLL;
static_assert(TILE_M % WARP_M == 0 && TILE_N % WARP_N == 0 && THREAD_M % 4 == 0 && THREAD_N % 4 == 0);

struct SimtFragment {
    static constexpr int ROWS = THREAD_M, RUNS = THREAD_N / 4, WIDTH = 4;
    static constexpr int ROW_LANES = 0b10001, BAND_ROWS = WARP_M;

    int first_row, first_column;
    float sums[THREAD_M][THREAD_N];

    __device__ __forceinline__ int row(int i) const {
        return first_row + i / 4 * (4 * LANES_M) + i % 4;
    }

    __device__ __forceinline__ int column(int j) const {
        return first_column + j * (4 * LANES_N);
    }

    __device__ __forceinline__ float &at(int i, int j, int w) {
        return sums[i][4 * j + w];
    }
};

// One step of an operand in shared memory, transposed: a line of ROWS values for each k.
template <int ROWS> struct alignas(16) Panel {
    // The padding and the skew spread the transposing stores of a warp over all 32 banks.
    static __host__ __device__ constexpr int line(int k) {
        return k * (ROWS + 4) + k / 8 * 8;
    }

    float values[TILE_K * (ROWS + 5)];

    // Reads a thread's values at one k, in groups of 4 that lie LANES groups apart.
    template <int LANES, int COUNT> __device__ __forceinline__ void read(float (&to)[COUNT], int k, int first) const {
        const float4 *groups = reinterpret_cast<const float4 *>(values + first);
#pragma unroll
        for (int i = 0; i < COUNT; i += 4) {
            const float4 group = groups[(line(k) + i * LANES) / 4];
            to[i] = group.x, to[i + 1] = group.y, to[i + 2] = group.z, to[i + 3] = group.w;
        }
    }
};

// Carries a thread's part of a panel from global memory, through registers, to shared memory.
template <int ROWS> struct PanelLoader {
    static constexpr int THREADS_PER_ROW = TILE_K / 4, ROWS_PER_PASS = THREADS / THREADS_PER_ROW;
    static constexpr int PASSES = ceil_div(ROWS, ROWS_PER_PASS);
    static_assert(ROWS % ROWS_PER_PASS == 0 || PASSES == 1);

    const int own_row = threadIdx.x / THREADS_PER_ROW, own_k = threadIdx.x % THREADS_PER_ROW * 4;
    const float *next[PASSES];
    float4 held[PASSES];

    // Rows beyond the matrix repeat its last row; the epilogue ignores their sums.
    __device__ __forceinline__ PanelLoader(const float *matrix, int rows, int k, int first_row, int first_k) {
#pragma unroll
        for (int pass = 0; pass < PASSES; ++pass)
            next[pass] = matrix + i64{min(first_row + own_row + pass * ROWS_PER_PASS, rows - 1)} * k + first_k + own_k;
    }

    // The previous launch may write the matrix, and __ldg could be moved above the wait for it.
    template <typename T> static __device__ __forceinline__ T load(const T *from) {
        return DEPENDENT ? __ldca(from) : __ldg(from);
    }

    __device__ __forceinline__ bool takes_part() const {
        return ROWS >= ROWS_PER_PASS || own_row < ROWS;
    }

    template <bool WHOLE_VECTORS> __device__ __forceinline__ void fetch(int k_left) {
#pragma unroll
        for (int pass = 0; pass < PASSES && takes_part(); ++pass) {
            const auto element = [&](int i) { return own_k + i < k_left ? load(next[pass] + i) : 0.0f; };
            held[pass] = WHOLE_VECTORS ? load(reinterpret_cast<const float4 *>(next[pass]))
                                       : make_float4(element(0), element(1), element(2), element(3));
            next[pass] += TILE_K;
            make_opaque(next[pass]); // or the compiler keeps a counter for each element's address
        }
    }

    __device__ __forceinline__ void store(Panel<ROWS> &panel) const {
#pragma unroll
        for (int pass = 0; pass < PASSES && takes_part(); ++pass) {
            constexpr int PITCH = Panel<ROWS>::line(1);
            float *to = &panel.values[Panel<ROWS>::line(own_k) + own_row + pass * ROWS_PER_PASS];
            to[0] = held[pass].x, to[PITCH] = held[pass].y, to[2 * PITCH] = held[pass].z, to[3 * PITCH] = held[pass].w;
        }
    }
};

#if FUSED_OPERANDS
template <typename Matrix, int ROWS> struct FusedLoader {
    const Matrix matrix;
    int first_row, next_k;
    Share<Matrix, ROWS, TILE_K, THREADS> share;

    template <bool> __device__ __forceinline__ void fetch(int k_left) {
        share.fetch(matrix, first_row, next_k, next_k + k_left);
        next_k += TILE_K;
    }

    __device__ __forceinline__ void store(Panel<ROWS> &panel) const {
        share.template store<false>([&](int row, int k) { return &panel.values[Panel<ROWS>::line(k) + row]; });
    }
};
#endif

// A thread's operands at one k.
struct Factors {
    float a[THREAD_M], b[THREAD_N];

    __device__ __forceinline__ void multiply_into(SimtFragment &fragment) const {
#pragma unroll
        for (int i = 0; i < THREAD_M; ++i)
#pragma unroll
            for (int step = 0; step < THREAD_N; ++step) {
                // Going to and fro, each FMA shares a factor with the last, which the operand cache supplies.
                const int j = i % 2 ? THREAD_N - 1 - step : step;
                fragment.sums[i][j] = fmaf(a[i], b[j], fragment.sums[i][j]);
            }
    }
};

__device__ __forceinline__ void multiply_tile(const float *a, const float *b, const Problem &problem, const Tile &tile,
                                              const Epilogue &epilogue) {
    __shared__ Panel<TILE_M> a_panels[BUFFERS];
    __shared__ Panel<TILE_N> b_panels[BUFFERS];
    const int m = problem.m, n = problem.n, k = problem.k;
    epilogue.prefetch(problem, tile);

    // In this order, neighbouring lanes share an address in both operands, which halves the cost of a float4 load.
    const int warp = threadIdx.x / WARP_SIZE, lane = threadIdx.x % WARP_SIZE;
    const int own_row = warp / (TILE_N / WARP_N) * WARP_M + (lane / 16 * 2 + lane % 2) * 4;
    const int own_column = warp % (TILE_N / WARP_N) * WARP_N + lane / 2 % LANES_N * 4;
    SimtFragment fragment{tile.row + own_row, tile.column + own_column, {}};

#if FUSED_OPERANDS
    FusedLoader<MatrixA, TILE_M> a_loader{{epilogue.region, tile.batch, m}, tile.row, tile.first_step * TILE_K};
    FusedLoader<MatrixB, TILE_N> b_loader{{epilogue.region, tile.batch, n}, tile.column, tile.first_step * TILE_K};
#else
    PanelLoader<TILE_M> a_loader(a, m, k, tile.row, tile.first_step * TILE_K);
    PanelLoader<TILE_N> b_loader(b, n, k, tile.column, tile.first_step * TILE_K);
#endif
    int k_left = min(tile.steps * TILE_K, k - tile.first_step * TILE_K), buffer = 0;
    Factors even, odd;

    // Past the end of the slice this fetches zeros, so the last step needs no code of its own.
    const auto fetch = [&] {
        if (!FUSED_OPERANDS && VECTOR == 4 && k % 4 == 0 && k_left >= TILE_K)
            a_loader.fetch<true>(k_left), b_loader.fetch<true>(k_left);
        else
            a_loader.fetch<false>(k_left), b_loader.fetch<false>(k_left);
        k_left -= TILE_K;
    };
    const auto publish = [&] {
        if (BUFFERS == 1)
            __syncthreads();
        buffer ^= BUFFERS - 1;
        a_loader.store(a_panels[buffer]);
        b_loader.store(b_panels[buffer]);
        __syncthreads();
    };
    const auto read = [&](Factors &factors, int at_k) {
        a_panels[buffer].read<LANES_M>(factors.a, at_k, own_row);
        b_panels[buffer].read<LANES_N>(factors.b, at_k, own_column);
    };

    fetch();
    publish();
    read(even, 0);
#pragma unroll 1
    for (int step = 0; step < tile.steps; ++step) {
        fetch();
#pragma unroll UNROLLED_PAIRS
        for (int at_k = 0; at_k < TILE_K - 2; at_k += 2) {
            read(odd, at_k + 1);
            even.multiply_into(fragment);
            read(even, at_k + 2);
            odd.multiply_into(fragment);
        }
        read(odd, TILE_K - 1);
        even.multiply_into(fragment);
        publish();
        read(even, 0);
        odd.multiply_into(fragment);
    }
    epilogue.finish(problem, tile, fragment);
}

#if REDO
static_assert(TILE_M == RedoList::ROWS && TILE_N == RedoList::COLUMNS);

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    gemm_simt(const float *a, const float *b, u32 *redo_flags, int m, int n, int k, int slices, int group,
              EPILOGUE_PARAMETERS) {
    const Problem problem{m, n, k, slices};
    const RedoList redo{redo_flags};
    start_next_launch();
    wait_for_previous_launch();
    if (redo.is_empty())
        return;
    const u32 count = ceil_div<u32>(m, TILE_M) * ceil_div<u32>(n, TILE_N) * slices * BATCHES;
#pragma unroll 1
    for (u32 index = blockIdx.x; index < count; index += gridDim.x) {
        const Tile tile = locate_tile<TILE_M, TILE_N, TILE_K>(problem, index, group);
        if (redo.flag(problem, tile.batch, tile.row, tile.column)) {
            multiply_tile(a, b, problem, tile, Epilogue{EPILOGUE_ARGUMENTS});
            __syncthreads();
        }
    }
}
#else
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    gemm_simt(const float *a, const float *b, int m, int n, int k, int slices, int group, EPILOGUE_PARAMETERS) {
    const Problem problem{m, n, k, slices};
    const Tile tile = locate_tile<TILE_M, TILE_N, TILE_K>(problem, blockIdx.x, group);
    start_next_launch();
#if DEPENDENT
    wait_for_previous_launch();
#endif
    multiply_tile(a, b, problem, tile, Epilogue{EPILOGUE_ARGUMENTS});
}
#endif
