// A few rows times large weights, as in decoding, for sm_90. Each warp streams its share of k through a ring of its
// own, which it fills before the previous launch has ended. A block takes strips of 16 columns, and keeps all of the
// few rows in shared memory. The weights are as in gemm/weights.cuh.
//
//   FEW, DEPTH     the rows, at most 16, and their length, a multiple of 8
//   OPERAND        fp16 or bf16; or tf32 for fp32 values, which are split in registers
//   TRANSPOSED_B   the weights have a row for each k
//   GATED          see gate.cuh
//   EPSILON        if defined, the functor `left` is given the rows that `held` loads, normalised
//   CENTRES        their mean is taken away first
//   STAGES         boxes in a warp's ring
//   CLAIMS         a block claims over half of an SM's registers, so that no other of this launch joins it there
//   ROUND          strips whose sums are finished together
//   B_EARLY        no launch writes the weights
//   SMALL_BYTES    for each tensor of the region, its size if it is worth a prefetch, or else 0
//   SHARED_BYTES   the dynamic shared memory of the launch
#pragma once

#include "common/dependent_launch.cuh"
#include "common/mma.cuh"
#include "common/prefetch.cuh"
#include "common/warp.cuh"
#include "common/wgmma.cuh"
#include "gemm/weights.cuh"
#include "templates/matmul/gate.cuh"

constexpr Operand TYPE = Operand::OPERAND;
constexpr int WARPS = 8, BLOCK = WARPS * WARP_SIZE, STRIP = 16, HALVES = GATED ? 2 : 1;
constexpr int VALUE_BYTES = TYPE == Operand::tf32 ? 4 : 2, ROW_BYTES = 128, PRODUCTS = 4;
// A box is what one load brings. With only one slab in it, TMA could not keep up with memory.
constexpr int SLAB_K = ROW_BYTES / VALUE_BYTES, SLAB_BYTES = STRIP * ROW_BYTES, SLABS = 2;
constexpr int BOX_K = SLABS * SLAB_K, BOXES = ceil_div(DEPTH, BOX_K);
// A kernel that moves registers gets all that its bounds allow: these two go together.
constexpr int CLAIMED_REGISTERS = 168, CLAIMED_THREADS = 384;
constexpr int VECTOR = 8, ROW_GROUPS = ceil_div(FEW, 8);
// Threads that share one of the few rows.
constexpr int TEAM = BLOCK / (FEW > 8 ? 16 : FEW > 4 ? 8 : FEW > 2 ? 4 : FEW);

struct Storage {
    u8 boxes[WARPS][STAGES][SLABS][SLAB_BYTES];
    u8 rows[FEW][BOXES * BOX_K * VALUE_BYTES + 16];
    float sums[ROUND][HALVES][WARPS][FEW][STRIP];
    float moments[2][WARPS];
    Mbarrier full[WARPS][STAGES];
};
static_assert(sizeof(Storage) == SHARED_BYTES && ROUND * FEW * STRIP <= BLOCK);

// A warp's boxes, in the order in which it multiplies them.
struct Cursor {
    u32 strip, half, box;

    __device__ __forceinline__ void advance() {
        box += WARPS;
        if (box >= BOXES) {
            box %= WARPS;
            half = (half + 1) % HALVES;
            strip += half == 0 ? gridDim.x : 0;
        }
    }

    // Called by the whole warp, which may have no box left. Where slabs tile k, a map has a dimension for them.
    __device__ __forceinline__ void load(u8 (&to)[SLABS][SLAB_BYTES], Mbarrier &full, const Weights &weights, int n) {
        if (strip * STRIP >= n || (BOXES < WARPS && box >= BOXES))
            return;
        const auto [map, row] = weights.place_of(half * n + strip * STRIP);
        if (elect_one()) {
            full.arrive_expecting(sizeof(to));
            if constexpr (TRANSPOSED_B)
                tma_load(to, map, full, row, box * BOX_K);
            else if constexpr (DEPTH % SLAB_K == 0)
                tma_load(to, map, full, 0, row, box * SLABS);
            else
                for (int slab = 0; slab < SLABS; ++slab)
                    tma_load(to[slab], map, full, box * BOX_K + slab * SLAB_K, row);
        }
        advance();
    }
};

template <typename Prefetch, typename... Elements>
__device__ __forceinline__ void prefetch_small(Prefetch prefetch, const Elements *...tensors) {
    constexpr u32 BYTES[] = {SMALL_BYTES}, SECTOR_BYTES = 32;
    const void *const starts[] = {tensors...};
#pragma unroll
    for (int i = 0; i < sizeof...(tensors); ++i)
#pragma unroll
        for (u32 first = 0; first < BYTES[i]; first += BLOCK * SECTOR_BYTES)
            if (first + threadIdx.x * SECTOR_BYTES < BYTES[i])
                prefetch(static_cast<const u8 *>(starts[i]) + first + threadIdx.x * SECTOR_BYTES);
}

// Calls visit(k) for the thread's vectors of its row, to the end of the last box or beyond.
template <typename Visit> __device__ __forceinline__ void for_each_vector(Visit visit) {
#pragma unroll 8
    for (int first = 0; first < BOXES * BOX_K; first += TEAM * VECTOR)
        visit(first + threadIdx.x % TEAM * VECTOR);
}

#ifdef EPSILON
// The mean of term(value) over the team's row.
template <typename Term>
__device__ __forceinline__ float mean_of(const fused::Functors &region, int row, float (&of_warp)[WARPS], Term term) {
    float sum = 0.0f;
    for_each_vector([&](int k) {
        float values[VECTOR], part = 0.0f;
        region.held(row, min(k, DEPTH - VECTOR), values);
#pragma unroll
        for (const float value : values)
            part += term(value);
        sum += k < DEPTH ? part : 0.0f;
    });
    sum = warp_sum<(TEAM < WARP_SIZE ? TEAM : WARP_SIZE)>(sum);
    if constexpr (TEAM > WARP_SIZE) {
        if (threadIdx.x % WARP_SIZE == 0)
            of_warp[threadIdx.x / WARP_SIZE] = sum;
        __syncthreads();
        sum = 0.0f;
#pragma unroll
        for (int i = 0; i < TEAM / WARP_SIZE; ++i)
            sum += of_warp[threadIdx.x / TEAM * (TEAM / WARP_SIZE) + i];
    }
    return sum * (1.0f / DEPTH);
}
#endif

// Puts the few rows in shared memory, with zeros to the end of the last box.
__device__ __forceinline__ void stage_rows(Storage &storage, const fused::Functors &region) {
    const int team = threadIdx.x / TEAM, row = min(team, FEW - 1);
#ifdef EPSILON
    const float mean = CENTRES ? mean_of(region, row, storage.moments[0], [](float x) { return x; }) : 0.0f;
    const float variance = mean_of(region, row, storage.moments[1], [&](float x) { return (x - mean) * (x - mean); });
    const float scale = rsqrtf(variance + EPSILON);
#endif
    for_each_vector([&](int k) {
        float values[VECTOR];
#ifdef EPSILON
        float normalised[VECTOR];
        region.held(row, min(k, DEPTH - VECTOR), normalised);
#pragma unroll
        for (float &value : normalised)
            value = (value - mean) * scale;
        region.left(row, min(k, DEPTH - VECTOR), normalised, values);
#else
        region.left(row, min(k, DEPTH - VECTOR), values);
#endif
        fused::Pack<u32, VECTOR * VALUE_BYTES / 4> words;
#pragma unroll
        for (int i = 0; i < VECTOR * VALUE_BYTES / 4; ++i) {
            if constexpr (TYPE == Operand::tf32)
                words.at[i] = __float_as_uint(values[i]);
            else
                words.at[i] = (TYPE == Operand::fp16 ? pack_fp16 : pack_bf16)(values[2 * i], values[2 * i + 1]);
            words.at[i] = k < DEPTH ? words.at[i] : 0;
        }
        if (team < FEW && k < BOXES * BOX_K)
            *reinterpret_cast<decltype(words) *>(storage.rows[row] + k * VALUE_BYTES) = words;
    });
}

// The weights of a slab's product `i`, as the first operand of mma.sync.
__device__ __forceinline__ void read_weights(u32 (&words)[4], const u8 *slab, int i, int lane) {
    if constexpr (!TRANSPOSED_B) {
        load_matrices(words, slab + swizzled<ROW_BYTES>(lane % 16 * ROW_BYTES + (2 * i + lane / 16) * 16));
    } else if constexpr (VALUE_BYTES == 2) {
        load_matrices_transposed(words,
                                 slab + swizzled<32>((16 * i + lane / 16 * 8 + lane % 8) * 32 + lane / 8 % 2 * 16));
    } else {
#pragma unroll
        for (int word = 0; word < 4; ++word)
            words[word] = *reinterpret_cast<const u32 *>(
                slab + swizzled<64>((8 * i + word / 2 * 4 + lane % 4) * 64 + (word % 2 * 8 + lane / 4) * 4));
    }
}

template <int Count> struct Split {
    u32 high[Count], low[Count];

    __device__ __forceinline__ explicit Split(const u32 (&words)[Count]) {
#pragma unroll
        for (int i = 0; i < Count; ++i) {
            const float2 parts = split_tf32(__uint_as_float(words[i]));
            high[i] = __float_as_uint(parts.x), low[i] = __float_as_uint(parts.y);
        }
    }
};

// The tensor cores truncate their sums, so each slab starts from zero, with the small terms apart.
__device__ __forceinline__ void add_slab(float (&sums)[4], const u32 (&weights)[PRODUCTS][4], const u8 *row, int lane) {
    float large[4] = {}, small[4] = {};
#pragma unroll
    for (int pair = 0; pair < PRODUCTS / 2; ++pair) {
        u32 words[4];
        load_matrices(words, row + (4 * pair + lane / 8) * 16);
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            const u32 vector[] = {words[2 * i], words[2 * i + 1]};
            if constexpr (TYPE == Operand::tf32) {
                const Split<4> a(weights[2 * pair + i]);
                const Split<2> b(vector);
                mma_sync<TYPE>(small, a.low, b.high);
                mma_sync<TYPE>(large, a.high, b.high);
                mma_sync<TYPE>(small, a.high, b.low);
            } else {
                mma_sync<TYPE>(i == 0 ? large : small, weights[2 * pair + i], vector);
            }
        }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i)
        sums[i] += large[i] + small[i];
}

// Adds up the warps' sums of the round that starts at `first_strip`, one in each thread.
__device__ __forceinline__ void finish_round(const Storage &storage, const fused::Functors &region, int first_strip,
                                             int n) {
    const int slot = threadIdx.x / (FEW * STRIP), row = threadIdx.x / STRIP % FEW, in_strip = threadIdx.x % STRIP;
    const int column = (first_strip + slot * gridDim.x) * STRIP + in_strip;
    if (slot >= ROUND || column >= n)
        return;
    float totals[HALVES][1] = {};
#pragma unroll
    for (int i = 0; i < HALVES * WARPS; ++i)
        totals[i / WARPS][0] += storage.sums[slot][i / WARPS][i % WARPS][row][in_strip];
#if GATED
    apply_gate(region, row, column, n, totals[0], totals[1]);
#endif
    region.finish(row, column, totals[0]);
    region.store(row, column, totals[0]);
}

extern "C" __global__ void __launch_bounds__(CLAIMS ? CLAIMED_THREADS : BLOCK, CLAIMS ? 1 : 3)
    streams(WEIGHT_PARAMETERS, int n, FUSED_PARAMETERS) {
    extern __shared__ __align__(1024) u8 shared[];
    Storage &storage = *reinterpret_cast<Storage *>(shared);
    const fused::Functors region{FUSED_ARGUMENTS};
    const Weights weights{WEIGHT_ARGUMENTS};
    const int warp = warp_index(), lane = threadIdx.x % WARP_SIZE;
    Cursor coming{blockIdx.x, 0, static_cast<u32>(warp)};
    const auto refill = [&](int stage) {
        coming.load(storage.boxes[warp][stage], storage.full[warp][stage], weights, n);
    };

    if constexpr (CLAIMS)
        warpgroup_shrink_registers<CLAIMED_REGISTERS>();
    start_next_launch();
    if (elect_one()) {
        for (Mbarrier &full : storage.full[warp])
            full.init(1);
        mbarrier_publish();
    }
    __syncthreads(); // racecheck takes an arrival right after `init` for a race with it
    if (!B_EARLY)
        wait_for_previous_launch();
#pragma unroll 1
    for (int stage = 0; stage < STAGES; ++stage)
        refill(stage);
    // L2 is coherent, so this is safe even where the previous launch still writes.
    prefetch_small([](const void *at) { prefetch_l2(at); }, FUSED_ARGUMENTS);
    wait_for_previous_launch();
    prefetch_small([](const void *at) { prefetch_l1(at); }, FUSED_ARGUMENTS);
    stage_rows(storage, region);

    RingPosition<STAGES> next;
#pragma unroll 1
    for (int first_strip = blockIdx.x; first_strip * STRIP < n; first_strip += ROUND * gridDim.x) {
        __syncthreads();
#pragma unroll 1
        for (int i = 0; i < ROUND * HALVES && (first_strip + i / HALVES * gridDim.x) * STRIP < n; ++i) {
            float sums[ROW_GROUPS][4] = {};
#pragma unroll 1
            for (int box = warp; box < BOXES; box += WARPS, next.advance()) {
                storage.full[warp][next.stage].wait(next.parity);
#pragma unroll
                for (int slab = 0; slab < SLABS; ++slab) {
                    u32 words[PRODUCTS][4];
#pragma unroll
                    for (int product = 0; product < PRODUCTS; ++product)
                        read_weights(words[product], storage.boxes[warp][next.stage][slab], product, lane);
#pragma unroll
                    for (int group = 0; group < ROW_GROUPS; ++group)
                        add_slab(sums[group], words,
                                 &storage.rows[min(8 * group + lane % 8, FEW - 1)][(box * SLABS + slab) * ROW_BYTES],
                                 lane);
                }
                __syncwarp();
                refill(next.stage);
            }
#pragma unroll
            for (int at = 0; at < 4 * ROW_GROUPS; ++at) {
                const int row = at / 4 * 8 + lane % 4 * 2 + at % 2;
                if (row < FEW)
                    storage.sums[i / HALVES][i % HALVES][warp][row][at / 2 % 2 * 8 + lane / 4] = sums[at / 4][at % 4];
            }
        }
        __syncthreads();
        finish_round(storage, region, first_strip, n);
    }
}
