// A GEMM core for sm_90a whose operands need no work on the way, and whose epilogue may have much. Its two warpgroups
// either take whole tiles by turns, so that one finishes a tile while the other multiplies, or take half of each.
//
//   TILE_M, TILE_N   the block's tile; a warpgroup has 64 or 128 rows of it
//   TURNS            the warpgroups take tiles by turns
//   OPERAND          tf32, fp16 or bf16
//   GATED            B has 2n rows, and a tile has the same columns of both halves
//   BOX_ROWS         of B in one load; the blocks of a cluster share the loads out. B is as in weights.cuh
//   TRANSPOSED_B     B has 16 bits and a row for each k
//   RUN              a thread's neighbouring columns. Above 2, TMA interleaves the rows of B so that they come out so
//   STAGES           steps held in shared memory
//   B_EARLY          no launch writes B, so its loads start while the previous one runs
//   SHARED_BYTES     the dynamic shared memory of the launch
#pragma once

#include "gemm/ring.cuh"
#include "gemm/weights.cuh"

constexpr Operand TYPE = Operand::OPERAND;
constexpr int ROW_BYTES = 128, STEP_K = ROW_BYTES / (TYPE == Operand::tf32 ? 4 : 2), PRODUCTS = 4;
constexpr int PRODUCT_N = (GATED ? 2 : 1) * TILE_N, ROW_BLOCKS = TILE_M / (TURNS ? 64 : 128);
constexpr int MULTIPLIER_WARPS = 8, LOADER_REGISTERS = 24, MULTIPLIER_REGISTERS = 240;
static_assert(TILE_N % BOX_ROWS == 0 && (RUN == 2 || BOX_ROWS % (4 * RUN) == 0));
static_assert(!TRANSPOSED_B || (RUN == 2 && BOX_ROWS == STEP_K));

// Of 4 RUN neighbouring rows of B, row c RUN / 2 + j is row 8 j + c in shared memory.
struct Fragment {
    static constexpr int ROWS = 2, RUNS = TILE_N / (4 * RUN), WIDTH = RUN, ROW_LANES = 0b11100;

    int first_row, first_column;
    float (&sums)[PRODUCT_N / 2];

    __device__ __forceinline__ int row(int i) const {
        return first_row + 8 * i;
    }

    __device__ __forceinline__ int column(int j) const {
        return first_column + 4 * RUN * j;
    }

    __device__ __forceinline__ float &at(int i, int j, int w) {
        return sums[4 * (RUN / 2 * j + w % (RUN / 2)) + 2 * i + w / (RUN / 2)];
    }
};

struct Stage {
    u8 a[TILE_M * ROW_BYTES], b[PRODUCT_N * ROW_BYTES];
};

struct Storage {
    Stage stages[STAGES];
    Ring<STAGES, MULTICAST> ring;
};
static_assert(sizeof(Storage) == SHARED_BYTES);

using Position = RingPosition<STAGES>;

// Calls load(stage, full, tile, k) for each step, once `bytes` of that stage are free.
template <typename Load>
__device__ __forceinline__ void fill_ring(Storage &storage, const Problem &problem, int group, u32 bytes, Load load) {
    Position next;
    for_each_tile<STEP_K>(problem, group, [&](const Tile &tile) {
#pragma unroll 1
        for (int step = tile.first_step; step < tile.first_step + tile.steps; ++step, next.advance())
            load(storage.stages[next.stage], storage.ring.claim(next, bytes), tile, step * STEP_K);
    });
    storage.ring.outlast_readers(next);
}

__device__ __forceinline__ void load_b(u8 *to, const Weights &b, Mbarrier &full, const Problem &problem,
                                       const Tile &tile, int k) {
    const int matrix = tile.batch % B_BATCHES;
#pragma unroll 1
    for (u32 first = blockIdx.x % MULTICAST * BOX_ROWS; first < PRODUCT_N; first += MULTICAST * BOX_ROWS) {
        const auto [map, row] = b.place_of(tile.column + first + (GATED && first >= TILE_N ? problem.n - TILE_N : 0));
        if constexpr (RUN > 2)
            load_into<MULTICAST>(to + first * ROW_BYTES, map, full, k, 0, 0, u32(matrix * problem.n + row) / (4 * RUN));
        else
            load_box<MULTICAST>(to + first * ROW_BYTES, map, full, TRANSPOSED_B ? row : k, TRANSPOSED_B ? k : row,
                                matrix);
    }
}

// Starts a step's products, of the rows of A from `first_row` on.
__device__ __forceinline__ void start_products(float (&sums)[ROW_BLOCKS][PRODUCT_N / 2], const Storage &storage,
                                               u32 stage, int first_row) {
    constexpr int A_BYTES = ROW_BYTES / PRODUCTS, B_BYTES = TRANSPOSED_B ? STEP_K / PRODUCTS * ROW_BYTES : A_BYTES;
    const u64 a = wgmma_descriptor<ROW_BYTES>(storage.stages[stage].a + first_row * ROW_BYTES);
    const u64 b =
        wgmma_descriptor<ROW_BYTES>(storage.stages[stage].b, 8 * ROW_BYTES, TRANSPOSED_B ? STEP_K * ROW_BYTES : 16);
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < PRODUCTS; ++i)
#pragma unroll
        for (int block = 0; block < ROW_BLOCKS; ++block)
            wgmma<TYPE, TRANSPOSED_B>(sums[block], a + wgmma_offset(block * 64 * ROW_BYTES + i * A_BYTES),
                                      b + wgmma_offset(i * B_BYTES));
    wgmma_commit();
}

__device__ __forceinline__ void multiply(Storage &storage, const Problem &problem, int group, int warp,
                                         const Epilogue &epilogue) {
    const Turns turns{warp / 4};
    const int first_row = TURNS ? 0 : turns.own * (TILE_M / 2), lane = threadIdx.x % WARP_SIZE;
    Position next;
    int turn = 0;
    if (TURNS)
        turns.open();
    for_each_tile<STEP_K>(problem, group, [&](const Tile &tile) {
        turn ^= 1;
        if (TURNS && turn == turns.own) {
            const u32 passed = next.stage + tile.steps;
            next = {passed % STAGES, next.parity ^ (passed / STAGES % 2)};
            return;
        }
        epilogue.prefetch(problem, tile);
        float sums[ROW_BLOCKS][PRODUCT_N / 2] = {};
#pragma unroll
        for (auto &block : sums)
            wgmma_pin(block);
        if (TURNS)
            turns.wait();
#pragma unroll 1
        for (int step = 0; step < tile.steps; ++step, next.advance()) {
            storage.ring.wait(next);
            start_products(sums, storage, next.stage, first_row);
            wgmma_wait<1>();
            if (step > 0)
                storage.ring.release_before(next);
        }
        if (TURNS)
            turns.pass();
        wgmma_wait<0>();
#pragma unroll
        for (auto &block : sums)
            wgmma_pin(block);
        if (tile.steps > 0)
            storage.ring.release_before(next);
#pragma unroll
        for (int block = 0; block < ROW_BLOCKS; ++block) {
            Fragment fragment{tile.row + first_row + 64 * block + warp % 4 * 16 + lane / 4,
                              tile.column + lane % 4 * RUN, sums[block]};
            epilogue.finish(problem, tile, fragment);
        }
    });
    if (TURNS)
        turns.close(turn);
}

extern "C" __global__ void __launch_bounds__(3 * WARPGROUP_SIZE, 1)
    gemm_pingpong(const __grid_constant__ TensorMap a, WEIGHT_PARAMETERS, int m, int n, int k, int slices, int group,
                  EPILOGUE_PARAMETERS) {
    const Problem problem{m, n, k, PARTIAL ? slices : 1};
    const Weights weights{WEIGHT_ARGUMENTS};
    const int warp = warp_index();
    constexpr int A_WARP = MULTIPLIER_WARPS, B_WARP = A_WARP + 1;

    Storage &storage = start_block<Storage>(warp == A_WARP, [&](Storage &opened) {
        tma_prefetch_map(a);
        weights.prefetch_maps();
        opened.ring.init(TURNS ? MULTIPLIER_WARPS / 2 : MULTIPLIER_WARPS, 2);
    });

    if (warp >= MULTIPLIER_WARPS) {
        warpgroup_shrink_registers<LOADER_REGISTERS>();
        if (!B_EARLY || warp != B_WARP)
            wait_for_previous_launch();
        if (warp == A_WARP && elect_one())
            fill_ring(storage, problem, group, TILE_M * ROW_BYTES,
                      [&](Stage &stage, Mbarrier &full, const Tile &tile, int at) {
                          load_box(stage.a, a, full, at, tile.row, tile.batch % A_BATCHES);
                      });
        if (warp == B_WARP && elect_one())
            fill_ring(storage, problem, group, PRODUCT_N * ROW_BYTES,
                      [&](Stage &stage, Mbarrier &full, const Tile &tile, int at) {
                          load_b(stage.b, weights, full, problem, tile, at);
                      });
    } else {
        warpgroup_grow_registers<MULTIPLIER_REGISTERS>();
        wait_for_previous_launch();
        multiply(storage, problem, group, warp, Epilogue{EPILOGUE_ARGUMENTS});
    }
}
