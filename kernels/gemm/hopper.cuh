// The GEMM core for sm_90a. One thread loads operands with TMA into a ring of stages, and one or two warpgroups
// multiply them with wgmma. Blocks are persistent, so the next tile's loads overlap this one's epilogue.
//
//   TILE_M, TILE_N   the block's tile; each warpgroup takes 64 rows
//   ROW_BYTES        bytes of each operand row in one step: 64 or 128
//   STAGES           steps held in shared memory
//   OPERAND          tf32, fp16 or bf16
//   PARTS            2 if each step of a row is a high part followed by a low part (see pack.cu), for fp32 accuracy
//   SCALED           the rows were scaled when packed, and a launch that redoes tiles follows (see row_scale.cuh)
//   CONVERT_A        A is fp32 in memory and becomes fp16 in registers, which saves a pass over it
//   PACK_AHEAD       above 0, with CONVERT_A: spare warps pack A for later tiles (see pack_ahead.cuh)
//   INLINE_SPLIT     both operands are fp32 in memory and are split here, which saves a launch; for short slices only
//   SPLIT_A          A is fp32 in memory and is split in registers, which saves a pass over it; B is packed
//   TRANSPOSED_A     A is fp32 in memory, with a row for each k, and reaches the tensor cores through registers
//   MULTICAST        blocks in a cluster that lie below one another and share each load of B
//   CLUSTER_SLICES   above 1, a cluster holds the slices of its one tile and adds them up
//   SHARED_BYTES     the dynamic shared memory of the launch
#pragma once

#include "common/convert.cuh"
#include "common/dependent_launch.cuh"
#include "common/opaque.cuh"
#include "common/tma.cuh"
#include "common/warp.cuh"
#include "common/wgmma.cuh"
#include "gemm/cluster_sum.cuh"
#include "gemm/pack_ahead.cuh"
#include "gemm/persistent.cuh"
#include "gemm/row_scale.cuh"

#ifndef SPLIT_A
#define SPLIT_A 0
#define TRANSPOSED_A 0
#endif

constexpr Operand TYPE = Operand::OPERAND;
constexpr int STEP_K = ROW_BYTES / (TYPE == Operand::tf32 ? 4 : 2);
constexpr int PRODUCT_BYTES = 32, PRODUCTS = ROW_BYTES / PRODUCT_BYTES;
constexpr int A_ROW_BYTES = CONVERT_A ? 128 : ROW_BYTES, A_BOX_K = CONVERT_A ? 32 : STEP_K;
constexpr int LOADED_PARTS = INLINE_SPLIT ? 1 : PARTS;
constexpr int A_BOXES = (SPLIT_A ? 1 : LOADED_PARTS) * STEP_K / A_BOX_K;
constexpr int MULTIPLIERS = TILE_M / 64 * WARPGROUP_SIZE;
static_assert(TILE_M == 64 || TILE_M == 128);
static_assert(!CONVERT_A || (TYPE == Operand::fp16 && PARTS == 1 && !SCALED));
static_assert(!INLINE_SPLIT || (TYPE == Operand::tf32 && PARTS == 2 && ROW_BYTES == 128));
static_assert(!(SPLIT_A || TRANSPOSED_A) || (TYPE == Operand::tf32 && PARTS == 1 + SPLIT_A && ROW_BYTES == 128));
static_assert(!TRANSPOSED_A || CLUSTER_SLICES == 1);
static_assert(PACK_AHEAD == 0 || CONVERT_A);
static_assert(MULTICAST == 1 || CLUSTER_SLICES == 1);

// Three warpgroups start with 168 registers a thread. Where the sums need more, the loader gives up most of its own.
constexpr bool MOVE_REGISTERS = TILE_M == 128 && PARTS * TILE_N >= 256;
// Packing ahead takes four for each load in flight, and the two kinds of warpgroup have 3 x 168 between them.
constexpr int LOADER_REGISTERS = PACK_AHEAD > 8 ? 72 : PACK_AHEAD > 0 ? 56 : 40;
constexpr int MULTIPLIER_REGISTERS = (3 * 168 - LOADER_REGISTERS) / 2;
constexpr int THREADS = MULTIPLIERS + WARPGROUP_SIZE;
constexpr int SPARE_THREADS = WARPGROUP_SIZE - WARP_SIZE; // the warps beside the loader's

using Fragment = TensorFragment<1, TILE_N / 8, TRANSPOSED_A ? 1 : 8>;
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
#if INLINE_SPLIT || PACK_AHEAD
    Mbarrier split[STAGES]; // waits for every spare thread's share of B's low part
    u32 packed[STAGES][2];  // whether the tile that starts in a stage has a packed A, then padding
#endif
    ClusterSum<CLUSTER_SLICES, MULTIPLIERS, Fragment> cluster;
};
static_assert(sizeof(Storage::stages) + (INLINE_SPLIT || PACK_AHEAD ? 4 : 2) * sizeof(Storage::full) +
                  decltype(Storage::cluster)::BYTES ==
              SHARED_BYTES);

// `matrix` is nothing, or the third coordinates in the maps of A and of B.
template <typename... Matrix>
__device__ __forceinline__ void load_step(Stage &stage, Mbarrier &full, const TensorMap &a, const TensorMap &b,
                                          const Tile &tile, int step, bool packed, Matrix... matrix) {
    full.arrive_expecting((packed ? TILE_M * ROW_BYTES : sizeof(Stage::a)) + LOADED_PARTS * sizeof(Stage::b[0]));
    if (packed)
        tma_load(stage.a[0], a, full, step * STEP_K, tile.row);
#pragma unroll
    for (int box = 0; box < TILE_M / 32 && TRANSPOSED_A; ++box)
        tma_load(stage.a[0] + box * 32 * ROW_BYTES, a, full, tile.row + box * 32, step * STEP_K, matrix.x...);
#pragma unroll
    for (int box = 0; box < A_BOXES && !packed && !TRANSPOSED_A; ++box)
        tma_load(stage.a[box], a, full, (step * A_BOXES + box) * A_BOX_K, tile.row, matrix.x...);
#pragma unroll
    for (int part = 0; part < LOADED_PARTS; ++part) {
        const int at_k = (step * LOADED_PARTS + part) * STEP_K, share = blockIdx.x % MULTICAST * (TILE_N / MULTICAST);
        if constexpr (MULTICAST == 1)
            tma_load(stage.b[part], b, full, at_k, tile.column, matrix.y...);
        else
            tma_multicast(stage.b[part] + share * ROW_BYTES, b, full, (1 << MULTICAST) - 1, at_k, tile.column + share,
                          matrix.y...);
    }
}

__device__ __forceinline__ void load(Storage &storage, const TensorMap &a, const TensorMap &b, const PackAhead &ahead,
                                     const Problem &problem, int group) {
    Position next;
    for_each_tile<STEP_K>(problem, group, [&](const Tile &tile) {
        const bool packed = PACK_AHEAD && ahead.has_packed(problem, tile);
#pragma unroll 1
        for (int step = 0; step < tile.steps; ++step, next.advance()) {
            storage.empty[next.stage].wait(next.parity ^ 1);
#if PACK_AHEAD
            if (step == 0)
                atomicExch(storage.packed[next.stage], packed);
#endif
            if constexpr (BATCHES > 1)
                load_step(storage.stages[next.stage], storage.full[next.stage], a, b, tile, tile.first_step + step,
                          false, make_uint2(tile.batch % A_BATCHES, tile.batch % B_BATCHES));
            else
                load_step(storage.stages[next.stage], storage.full[next.stage], packed ? *ahead.map : a, b, tile,
                          tile.first_step + step, packed);
        }
    });
    // The other blocks still arrive at these barriers, so this block must outlast their last release.
#pragma unroll 1
    for (int stage = 0; stage < STAGES && MULTICAST > 1; ++stage, next.advance())
        storage.empty[next.stage].wait(next.parity ^ 1);
}

#if INLINE_SPLIT
// One spare thread. The tensor cores truncate, so B as loaded is its own high part and only the low one is written.
__device__ __forceinline__ void split_b(Storage &storage, const Problem &problem, int group) {
    constexpr int CHUNKS = sizeof(Stage::b[0]) / sizeof(float4), PASSES = ceil_div(CHUNKS, SPARE_THREADS);
    constexpr u32 TF32_BITS = 0xffffe000;
    const auto rest = [](float value) { return value - __uint_as_float(__float_as_uint(value) & TF32_BITS); };
    const int own = threadIdx.x - (THREADS - SPARE_THREADS);
    Position next;
    for_each_tile<STEP_K>(problem, group, [&](const Tile &tile) {
#pragma unroll 1
        for (int step = 0; step < tile.steps; ++step, next.advance()) {
            float4 *chunks = reinterpret_cast<float4 *>(storage.stages[next.stage].b);
            storage.full[next.stage].wait(next.parity);
            float4 held[PASSES];
#pragma unroll
            for (int pass = 0; pass < PASSES; ++pass)
                held[pass] = chunks[min(own + pass * SPARE_THREADS, CHUNKS - 1)];
#pragma unroll
            for (int pass = 0; pass < PASSES; ++pass)
                if (own + pass * SPARE_THREADS < CHUNKS)
                    chunks[CHUNKS + own + pass * SPARE_THREADS] =
                        make_float4(rest(held[pass].x), rest(held[pass].y), rest(held[pass].z), rest(held[pass].w));
            fence_async_proxy();
            storage.split[next.stage].arrive();
        }
    });
}
#endif

// One thread of a multiplying warpgroup.
struct Multiplier {
    Storage &storage;
    const int warp, lane;
    Position next;

    // The upper of this thread's two rows in the tile. When A goes through registers any order of rows will do, and
    // 0 2 4 6 1 3 5 7 keeps the loads from the swizzled tile free of bank conflicts. From a transposed tile a thread
    // takes two neighbours, and each half of a warp two chunks of 16 bytes that are four apart.
    __device__ __forceinline__ int own_row(bool converting = CONVERT_A) const {
        if constexpr (TRANSPOSED_A)
            return warp / 2 * 32 + lane / 8 % 2 * 16 + warp % 2 * 8 + lane / 16 * 4 + lane / 4 % 2 * 2;
        return warp * 16 + (converting ? lane / 4 % 4 * 2 + lane / 16 : lane / 4);
    }

    // One lane speaks for the warp, since every lane's reads of the stage have fed a wgmma that has finished.
    // A __syncwarp here would make ptxas run the products one at a time.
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

    // This thread's values of A for the step's product `i`, where A is fp32 and the operands are tf32.
    __device__ __forceinline__ void read_a(float (&values)[4], int i) const {
        const u8 *a = storage.stages[next.stage].a[0];
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const int k = 8 * i + 4 * half + lane % 4;
            if constexpr (TRANSPOSED_A) {
                const u32 offset = swizzled<128>((own_row() / 32 * 32 + k) * 128 + own_row() % 32 * 4);
                const float2 pair = *reinterpret_cast<const float2 *>(a + offset);
                values[2 * half] = pair.x, values[2 * half + 1] = pair.y;
            } else {
                const float *upper = reinterpret_cast<const float *>(a + swizzled<128>(own_row() * 128 + k * 4));
                values[2 * half] = upper[0], values[2 * half + 1] = upper[8 * 32];
            }
        }
    }

    // As converting_step, for a transposed A.
    __device__ __forceinline__ void transposing_step(float (&sums)[TILE_N / 2], bool first) const {
        const u64 b = wgmma_descriptor<ROW_BYTES>(storage.stages[next.stage].b[0]);
#pragma unroll
        for (int i = 0; i < PRODUCTS; ++i) {
            float values[4];
            read_a(values, i);
            wgmma_wait<1>();
            if (i == 1 && !first)
                release_previous();
            wgmma_pin(values);
            u32 a[4];
#pragma unroll
            for (int word = 0; word < 4; ++word)
                a[word] = __float_as_uint(round_tf32(values[word]));
            wgmma_pin(a);
            wgmma_fence();
            wgmma<TYPE>(sums, a, b + wgmma_offset(i * PRODUCT_BYTES));
            wgmma_commit();
        }
    }

    // As start_products for all three pairs of parts, small terms first, with A split in registers.
    __device__ __forceinline__ void start_splitting_a(float (&sums)[TILE_N / 2]) const {
        const u64 b = wgmma_descriptor<ROW_BYTES>(storage.stages[next.stage].b[0]);
        u32 high[PRODUCTS][4], low[PRODUCTS][4];
#pragma unroll
        for (int i = 0; i < PRODUCTS; ++i) {
            float values[4];
            read_a(values, i);
#pragma unroll
            for (int word = 0; word < 4; ++word) {
                const float2 parts = split_tf32(values[word]);
                high[i][word] = __float_as_uint(parts.x), low[i][word] = __float_as_uint(parts.y);
            }
            wgmma_pin(high[i]);
            wgmma_pin(low[i]);
        }
        wgmma_fence();
#pragma unroll
        for (int i = 0; i < 3 * PRODUCTS; ++i) {
            const u32 b_offset = (i / PRODUCTS == 1 ? sizeof(Stage::b[0]) : 0) + i % PRODUCTS * PRODUCT_BYTES;
            wgmma<TYPE>(sums, i < PRODUCTS ? low[i] : high[i % PRODUCTS], b + wgmma_offset(b_offset), i > 0);
        }
    }

    // The tensor cores truncate their sums. For fp32 accuracy each step starts from zero, small terms first, and an
    // ordinary addition takes over the result while the other warpgroup has the tensor cores.
    __device__ __forceinline__ void split_step(float (&sums)[TILE_N / 2]) const {
        constexpr int HIGH = 0, LOW = PARTS - 1;
        float step_sums[TILE_N / 2];
        if constexpr (SPLIT_A) {
            start_splitting_a(step_sums);
        } else {
            wgmma_fence();
            start_products(step_sums, LOW, HIGH, false);
            start_products(step_sums, HIGH, LOW, true);
            start_products(step_sums, HIGH, HIGH, true);
        }
        wgmma_commit();
        wgmma_wait<0>();
        wgmma_pin(step_sums);
        release(next.stage);
#pragma unroll
        for (int i = 0; i < TILE_N / 2; ++i)
            sums[i] += step_sums[i];
    }

    // As converting_step, with A split in registers. The small terms have sums of their own, and the slice is short,
    // so the tensor cores' truncation stays within fp32 accuracy with no pause for an ordinary addition.
    __device__ __forceinline__ void splitting_step(float (&sums)[TILE_N / 2], float (&small_sums)[TILE_N / 2],
                                                   bool first) const {
        const Stage &stage = storage.stages[next.stage];
        const u64 b = wgmma_descriptor<ROW_BYTES>(stage.b[0]);
        float values[PRODUCTS][4];
#pragma unroll
        for (int i = 0; i < PRODUCTS; ++i)
#pragma unroll
            for (int word = 0; word < 4; ++word) {
                const u32 offset = swizzled<128>(own_row() * 128 + i * PRODUCT_BYTES + word / 2 * 16 + lane % 4 * 4);
                values[i][word] = *reinterpret_cast<const float *>(stage.a[0] + word % 2 * 8 * 128 + offset);
            }
#if INLINE_SPLIT
        storage.split[next.stage].wait(next.parity);
#endif
#pragma unroll
        for (int i = 0; i < PRODUCTS; ++i) {
            wgmma_wait<1>();
            if (i == 1 && !first)
                release_previous();
            wgmma_pin(values[i]);
            u32 high[4], low[4];
#pragma unroll
            for (int word = 0; word < 4; ++word) {
                const float2 parts = split_tf32(values[i][word]);
                high[word] = __float_as_uint(parts.x);
                low[word] = __float_as_uint(parts.y);
            }
            wgmma_pin(high);
            wgmma_pin(low);
            wgmma_fence();
            wgmma<TYPE>(small_sums, low, b + wgmma_offset(i * PRODUCT_BYTES));
            wgmma<TYPE>(sums, high, b + wgmma_offset(i * PRODUCT_BYTES));
            wgmma<TYPE>(small_sums, high, b + wgmma_offset(sizeof(stage.b[0]) + i * PRODUCT_BYTES));
            wgmma_commit();
        }
    }

    template <bool CONVERTING> __device__ __forceinline__ void run_steps(Fragment &fragment, const Tile &tile) {
        float small_sums[TILE_N / 2] = {};
        wgmma_pin(fragment.sums[0]);
        if constexpr (INLINE_SPLIT)
            wgmma_pin(small_sums);
#pragma unroll 1
        for (int step = 0; step < tile.steps; ++step, next.advance()) {
            storage.full[next.stage].wait(next.parity);
            if constexpr (INLINE_SPLIT)
                splitting_step(fragment.sums[0], small_sums, step == 0);
            else if constexpr (PARTS == 2)
                split_step(fragment.sums[0]);
            else if constexpr (TRANSPOSED_A)
                transposing_step(fragment.sums[0], step == 0);
            else if constexpr (CONVERTING)
                converting_step(fragment.sums[0], step == 0);
            else
                plain_step(fragment.sums[0], step == 0);
        }
        if constexpr (LOADED_PARTS == 1) {
            wgmma_wait<0>();
            wgmma_pin(fragment.sums[0]);
            if (tile.steps > 0)
                release_previous();
        }
        if constexpr (INLINE_SPLIT) {
            wgmma_pin(small_sums);
            // An infinity in B is its own high part, and leaves NaN as its low one.
#pragma unroll
            for (int i = 0; i < TILE_N / 2; ++i)
                if (!(isinf(fragment.sums[0][i]) && isnan(small_sums[i])))
                    fragment.sums[0][i] += small_sums[i];
        }
    }

    // What the loader chose for the next tile. The barriers order the note; atomics spare a race checker the doubt.
    __device__ __forceinline__ bool next_is_packed() const {
#if PACK_AHEAD
        storage.full[next.stage].wait(next.parity);
        return __shfl_sync(ALL_LANES, lane == 0 ? atomicAdd(storage.packed[next.stage], 0) : 0, 0);
#else
        return false;
#endif
    }

    __device__ __forceinline__ Fragment multiply(const Tile &tile) {
        const bool packed = next_is_packed();
        Fragment fragment{tile.row + own_row(CONVERT_A && !packed), tile.column + lane % 4 * 2, {}};
        if (packed)
            run_steps<false>(fragment, tile);
        else
            run_steps<CONVERT_A>(fragment, tile);
        return fragment;
    }
};

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    gemm_hopper(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, const RowScale *a_scales,
                const RowScale *b_scales, u32 *redo_flags, PACK_AHEAD_PARAMETERS int m, int n, int k, int slices,
                int group, EPILOGUE_PARAMETERS) {
    extern __shared__ __align__(1024) u8 shared[];
    // Held in a register: nvcc would otherwise derive it from a slow special register again in each step.
    u32 base = shared_address(shared);
    make_opaque(base);
    Storage &storage = *static_cast<Storage *>(__cvta_shared_to_generic(base));
    const Problem problem{m, n, k, CLUSTER_SLICES > 1 ? CLUSTER_SLICES : slices};
    const PackAhead ahead{PACK_AHEAD_ARGUMENTS};
    const int warp = warp_index();
    constexpr int LOADER_WARP = MULTIPLIERS / WARP_SIZE;

    if (warp == LOADER_WARP && elect_one()) {
        tma_prefetch_map(a);
        tma_prefetch_map(b);
        for (int stage = 0; stage < STAGES; ++stage) {
            storage.full[stage].init(1);
            storage.empty[stage].init(MULTIPLIERS / WARP_SIZE * MULTICAST);
#if INLINE_SPLIT
            storage.split[stage].init(SPARE_THREADS);
#endif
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
            load(storage, a, b, ahead, problem, group);
#if INLINE_SPLIT
        if (warp > LOADER_WARP)
            split_b(storage, problem, group);
#elif PACK_AHEAD
        if (warp > LOADER_WARP)
            ahead.pack(problem, warp - LOADER_WARP - 1, SPARE_THREADS / WARP_SIZE);
#endif
        __syncwarp();
        storage.cluster.join();
    } else {
        if constexpr (MOVE_REGISTERS)
            warpgroup_grow_registers<MULTIPLIER_REGISTERS>();
        const Epilogue epilogue{EPILOGUE_ARGUMENTS};
        const RowScales<TILE_M, TILE_N> scales{a_scales, b_scales, {redo_flags}};
        Multiplier multiplier{storage, warp, static_cast<int>(threadIdx.x % WARP_SIZE)};
        storage.cluster.join();
        for_each_tile<STEP_K>(problem, group, [&](const Tile &tile) {
            epilogue.prefetch(problem, tile);
            if constexpr (SCALED)
                scales.of_batch(problem, tile.batch).prefetch(problem, tile);
            Fragment fragment = multiplier.multiply(tile);
            if constexpr (SCALED)
                scales.of_batch(problem, tile.batch).unscale(fragment, problem, tile);
            storage.cluster.finish(epilogue, problem, tile, fragment);
        });
    }
}
