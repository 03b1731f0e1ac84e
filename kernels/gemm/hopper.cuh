// The GEMM core for sm_90a. One thread loads operands with TMA into a ring of stages, and one or two warpgroups
// multiply them with wgmma. Blocks are persistent, so the next tile's loads overlap this one's epilogue.
//
//   TILE_M, TILE_N   the block's tile; each warpgroup takes 64 rows
//   ROW_BYTES        bytes of each operand row in one step: 64 or 128
//   STAGES           steps held in shared memory
//   OPERAND          tf32 or fp16
//   PARTS            2 if each step of a row is a high part followed by a low part (see pack.cu), for fp32 accuracy
//   SCALED           the rows were scaled when packed, and a_scales and b_scales undo it
//   CONVERT_A        A is fp32 in memory and becomes fp16 in registers, which saves a pass over it
//   MULTICAST        blocks in a cluster that lie below one another and share each load of B
//   CLUSTER_SLICES   above 1, a cluster holds the slices of its one tile and adds them up
//   SHARED_BYTES     the dynamic shared memory of the launch
#pragma once

#include "common/convert.cuh"
#include "common/dependent_launch.cuh"
#include "common/tma.cuh"
#include "common/warp.cuh"
#include "common/wgmma.cuh"
#include "gemm/cluster_sum.cuh"

constexpr Operand TYPE = Operand::OPERAND;
constexpr int STEP_K = ROW_BYTES / (TYPE == Operand::tf32 ? 4 : 2);
constexpr int PRODUCT_BYTES = 32, PRODUCTS = ROW_BYTES / PRODUCT_BYTES;
constexpr int A_ROW_BYTES = CONVERT_A ? 128 : ROW_BYTES, A_BOX_K = CONVERT_A ? 32 : STEP_K;
constexpr int A_BOXES = PARTS * STEP_K / A_BOX_K;
constexpr int MULTIPLIERS = TILE_M / 64 * WARPGROUP_SIZE;
static_assert(TILE_M == 64 || TILE_M == 128);
static_assert(!CONVERT_A || (TYPE == Operand::fp16 && PARTS == 1 && !SCALED));
static_assert(MULTICAST == 1 || CLUSTER_SLICES == 1);

// Three warpgroups start with 168 registers a thread. Where the sums need more, the loader gives up most of its own.
constexpr bool MOVE_REGISTERS = TILE_M == 128 && PARTS * TILE_N >= 256;
constexpr int LOADER_REGISTERS = 40, MULTIPLIER_REGISTERS = 232;
constexpr int THREADS = MULTIPLIERS + WARPGROUP_SIZE;

using Fragment = TensorFragment<1, TILE_N / 8>;
using Position = RingPosition<STAGES>;

struct Stage {
    u8 a[A_BOXES][TILE_M * A_ROW_BYTES];
    u8 b[PARTS][TILE_N * ROW_BYTES];
};
static_assert(sizeof(Stage) % 1024 == 0, "swizzled tiles are aligned to eight rows");

struct Storage {
    Stage stages[STAGES];
    Mbarrier full[STAGES];  // waits for the bytes of a stage
    Mbarrier empty[STAGES]; // waits for every multiplying warp of every block that the stage's loads reach
    ClusterSum<CLUSTER_SLICES, MULTIPLIERS, Fragment> cluster;
};
static_assert(sizeof(Storage::stages) + 2 * sizeof(Storage::full) + decltype(Storage::cluster)::BYTES == SHARED_BYTES);

template <typename Visit>
__device__ __forceinline__ void for_each_tile(const Problem &problem, int group, Visit visit) {
    constexpr int ROWS = MULTICAST * TILE_M;
    const u32 count = ceil_div<u32>(problem.m, ROWS) * ceil_div<u32>(problem.n, TILE_N) * problem.slices;
#pragma unroll 1
    for (u32 index = blockIdx.x / MULTICAST; index < count; index += gridDim.x / MULTICAST) {
        Tile tile = locate_tile<ROWS, TILE_N, STEP_K>(problem, index, group);
        tile.row += blockIdx.x % MULTICAST * TILE_M;
        visit(tile);
    }
}

__device__ __forceinline__ void load_step(Stage &stage, Mbarrier &full, const TensorMap &a, const TensorMap &b,
                                          const Tile &tile, int step) {
    full.arrive_expecting(sizeof(Stage));
#pragma unroll
    for (int box = 0; box < A_BOXES; ++box)
        tma_load(stage.a[box], a, full, (step * A_BOXES + box) * A_BOX_K, tile.row);
#pragma unroll
    for (int part = 0; part < PARTS; ++part) {
        const int at_k = (step * PARTS + part) * STEP_K, share = blockIdx.x % MULTICAST * (TILE_N / MULTICAST);
        if constexpr (MULTICAST == 1)
            tma_load(stage.b[part], b, full, at_k, tile.column);
        else
            tma_multicast(stage.b[part] + share * ROW_BYTES, b, full, (1 << MULTICAST) - 1, at_k, tile.column + share);
    }
}

__device__ __forceinline__ void load(Storage &storage, const TensorMap &a, const TensorMap &b, const Problem &problem,
                                     int group) {
    Position next;
    for_each_tile(problem, group, [&](const Tile &tile) {
#pragma unroll 1
        for (int step = 0; step < tile.steps; ++step, next.advance()) {
            storage.empty[next.stage].wait(next.parity ^ 1);
            load_step(storage.stages[next.stage], storage.full[next.stage], a, b, tile, tile.first_step + step);
        }
    });
    // The other blocks still arrive at these barriers, so this block must outlast their last release.
#pragma unroll 1
    for (int stage = 0; stage < STAGES && MULTICAST > 1; ++stage, next.advance())
        storage.empty[next.stage].wait(next.parity ^ 1);
}

// One thread of a multiplying warpgroup.
struct Multiplier {
    Storage &storage;
    const int warp, lane;
    Position next;

    // The upper of this thread's two rows in the tile. When A goes through registers any order of rows will do, and
    // 0 2 4 6 1 3 5 7 keeps the loads from the swizzled tile free of bank conflicts.
    __device__ __forceinline__ int own_row() const {
        return warp * 16 + (CONVERT_A ? lane / 4 % 4 * 2 + lane / 16 : lane / 4);
    }

    __device__ __forceinline__ void release(u32 stage) const {
        if (MULTICAST == 1 && lane == 0)
            storage.empty[stage].arrive();
        if (MULTICAST > 1 && lane < MULTICAST)
            storage.empty[stage].arrive_at(lane);
    }

    __device__ __forceinline__ void release_previous() const {
        release(next.stage == 0 ? STAGES - 1 : next.stage - 1);
    }

    // Starts the step's products of one part of A with one part of B.
    __device__ __forceinline__ void start_products(float (&sums)[TILE_N / 2], int a_part, int b_part,
                                                   bool accumulate) const {
        const Stage &stage = storage.stages[next.stage];
        const u64 a = wgmma_descriptor<ROW_BYTES>(stage.a[0] + warp / 4 * 64 * ROW_BYTES);
        const u64 b = wgmma_descriptor<ROW_BYTES>(stage.b[0]);
#pragma unroll
        for (int i = 0; i < PRODUCTS; ++i)
            wgmma<TYPE>(sums, a + wgmma_offset(a_part * sizeof(stage.a[0]) + i * PRODUCT_BYTES),
                        b + wgmma_offset(b_part * sizeof(stage.b[0]) + i * PRODUCT_BYTES), accumulate || i > 0);
    }

    // Leaves its products running, and releases the step before.
    __device__ __forceinline__ void plain_step(float (&sums)[TILE_N / 2], bool first) const {
        wgmma_fence();
        start_products(sums, 0, 0, true);
        wgmma_commit();
        wgmma_wait<1>();
        if (!first)
            release_previous();
    }

    // As plain_step. Each product's A is converted while the product before it runs.
    __device__ __forceinline__ void converting_step(float (&sums)[TILE_N / 2], bool first) const {
        const Stage &stage = storage.stages[next.stage];
        const u64 b = wgmma_descriptor<ROW_BYTES>(stage.b[0]);
#pragma unroll
        for (int i = 0; i < PRODUCTS; ++i) {
            float2 pairs[4];
#pragma unroll
            for (int word = 0; word < 4; ++word) {
                const u32 offset = swizzled<128>(own_row() * 128 + i % 2 * 64 + word / 2 * 32 + lane % 4 * 8);
                pairs[word] = *reinterpret_cast<const float2 *>(stage.a[i / 2] + word % 2 * 8 * 128 + offset);
            }
            wgmma_wait<1>();
            if (i == 1 && !first)
                release_previous();
            u32 a[4];
#pragma unroll
            for (int word = 0; word < 4; ++word)
                a[word] = pack_fp16(pairs[word].x, pairs[word].y);
            wgmma_pin(a);
            wgmma_fence();
            wgmma<TYPE>(sums, a, b + wgmma_offset(i * PRODUCT_BYTES));
            wgmma_commit();
        }
    }

    // The tensor cores truncate their sums. For fp32 accuracy each step starts from zero, small terms first, and an
    // ordinary addition takes over the result while the other warpgroup has the tensor cores.
    __device__ __forceinline__ void split_step(float (&sums)[TILE_N / 2]) const {
        constexpr int HIGH = 0, LOW = PARTS - 1;
        float step_sums[TILE_N / 2];
        wgmma_fence();
        start_products(step_sums, LOW, HIGH, false);
        start_products(step_sums, HIGH, LOW, true);
        start_products(step_sums, HIGH, HIGH, true);
        wgmma_commit();
        wgmma_wait<0>();
        wgmma_pin(step_sums);
        release(next.stage);
#pragma unroll
        for (int i = 0; i < TILE_N / 2; ++i)
            sums[i] += step_sums[i];
    }

    __device__ __forceinline__ Fragment multiply(const Tile &tile) {
        Fragment fragment{tile.row + own_row(), tile.column + lane % 4 * 2, {}};
        wgmma_pin(fragment.sums[0]);
#pragma unroll 1
        for (int step = 0; step < tile.steps; ++step, next.advance()) {
            storage.full[next.stage].wait(next.parity);
            if constexpr (PARTS == 2)
                split_step(fragment.sums[0]);
            else if constexpr (CONVERT_A)
                converting_step(fragment.sums[0], step == 0);
            else
                plain_step(fragment.sums[0], step == 0);
        }
        if constexpr (PARTS == 1) {
            wgmma_wait<0>();
            wgmma_pin(fragment.sums[0]);
            if (tile.steps > 0)
                release_previous();
        }
        return fragment;
    }
};

// Both arrays are padded to whole tiles; the epilogue ignores what the padding yields.
__device__ __forceinline__ void unscale(Fragment &fragment, const float *a_scales, const float *b_scales) {
#pragma unroll
    for (int j = 0; j < Fragment::RUNS; ++j) {
        const float2 b_scale = *reinterpret_cast<const float2 *>(b_scales + fragment.column(j));
#pragma unroll
        for (int i = 0; i < Fragment::ROWS; ++i) {
            const float a_scale = a_scales[fragment.row(i)];
            fragment.at(i, j, 0) = fragment.at(i, j, 0) * a_scale * b_scale.x;
            fragment.at(i, j, 1) = fragment.at(i, j, 1) * a_scale * b_scale.y;
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    gemm_hopper(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, const float *a_scales,
                const float *b_scales, int m, int n, int k, int slices, int group, EPILOGUE_PARAMETERS) {
    extern __shared__ __align__(1024) u8 shared[];
    Storage &storage = *reinterpret_cast<Storage *>(shared);
    const Problem problem{m, n, k, CLUSTER_SLICES > 1 ? CLUSTER_SLICES : slices};
    const int warp = warp_index();
    constexpr int LOADER_WARP = MULTIPLIERS / WARP_SIZE;

    if (warp == LOADER_WARP && elect_one()) {
        tma_prefetch_map(a);
        tma_prefetch_map(b);
        for (int stage = 0; stage < STAGES; ++stage) {
            storage.full[stage].init(1);
            storage.empty[stage].init(MULTIPLIERS / WARP_SIZE * MULTICAST);
        }
        mbarrier_publish();
    }
    start_next_launch();
    storage.cluster.open();
    __syncthreads();
    if constexpr (MULTICAST > 1) {
        cluster_arrive_relaxed();
        cluster_wait();
    }
    wait_for_previous_launch();

    if (warp >= LOADER_WARP) {
        if constexpr (MOVE_REGISTERS)
            warpgroup_shrink_registers<LOADER_REGISTERS>();
        if (warp == LOADER_WARP && elect_one())
            load(storage, a, b, problem, group);
        __syncwarp();
        storage.cluster.join();
    } else {
        if constexpr (MOVE_REGISTERS)
            warpgroup_grow_registers<MULTIPLIER_REGISTERS>();
        const Epilogue epilogue{EPILOGUE_ARGUMENTS};
        Multiplier multiplier{storage, warp, static_cast<int>(threadIdx.x % WARP_SIZE)};
        storage.cluster.join();
        for_each_tile(problem, group, [&](const Tile &tile) {
            epilogue.prefetch(problem, tile);
            if constexpr (SCALED) {
                prefetch_range<TILE_M>(a_scales, tile.row, m);
                prefetch_range<TILE_N>(b_scales, tile.column, n);
            }
            Fragment fragment = multiplier.multiply(tile);
            if constexpr (SCALED)
                unscale(fragment, a_scales, b_scales);
            storage.cluster.finish(epilogue, problem, tile, fragment);
        });
    }
}
