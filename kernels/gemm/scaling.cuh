// A GEMM core for sm_90a that reads A as fp32 where it lies, and scales its rows into fp16 in registers. B is packed.
// A row's scale follows the largest value so far, and its sums are scaled down whenever that grows. At the end it is
// as if it had been packed, and is judged in the same way (see row_scale.cuh).
//
//   TILE_M, TILE_N       128, and the columns of a tile; each of two warpgroups takes 64 rows
//   PARTS                2 for a high and a low part of each operand, and three products
//   TRANSPOSED_A         A has a row for each k
//   SKEW, FIRST_SKEW     floats by which A's pitch and its start exceed a multiple of 16 bytes, which TMA needs. Unless
//                        all are 0, every fourth row is a phase with a map of its own, which starts that much early
//   MATRIX_SKEW          the same for the distance between matrices. Unless it is 0, every fourth has maps of its own
//   A_STAGES, B_STAGES   steps held in shared memory. One of A is free as soon as it is in registers
//   A_EARLY              no launch writes A, so its loads start while the previous one runs
//   SHARED_BYTES         the dynamic shared memory of the launch
#pragma once

#include "common/scaled_fp16.cuh"
#include "common/wgmma.cuh"
#include "gemm/packing.cuh"
#include "gemm/ring.cuh"

constexpr int STEP_K = 64, PRODUCTS = 4, PRODUCT_BYTES = 32, ROW_BYTES = 128, BOX_FLOATS = 32;
constexpr int MULTIPLIERS = 2 * WARPGROUP_SIZE, MULTIPLIER_WARPS = MULTIPLIERS / WARP_SIZE;
constexpr int LOADER_REGISTERS = 40, MULTIPLIER_REGISTERS = 232;
static_assert(TILE_M == 128 && FP16 && SCALED);

#define SKEWED (SKEW || FIRST_SKEW || MATRIX_SKEW)
#define EACH_PHASE(PREFIX, NAME) PREFIX NAME, PREFIX NAME##1, PREFIX NAME##2, PREFIX NAME##3
#if MATRIX_SKEW
#define EACH_MAP(PREFIX)                                                                                               \
    EACH_PHASE(PREFIX, a), EACH_PHASE(PREFIX, a1_), EACH_PHASE(PREFIX, a2_), EACH_PHASE(PREFIX, a3_)
#elif SKEWED
#define EACH_MAP(PREFIX) EACH_PHASE(PREFIX, a)
#else
#define EACH_MAP(PREFIX) PREFIX a
#endif
// A skewed row is not swizzled, and is an eighth longer: that holds its early start, and parts the lanes' banks.
constexpr int PHASES = SKEWED ? 4 : 1, MATRIX_PHASES = MATRIX_SKEW ? 4 : 1;
constexpr int SKEWED_PITCH = (TRANSPOSED_A ? TILE_M : STEP_K) / 8 * 9;

// A thread's two rows are neighbours. In either layout of A, that keeps its loads free of bank conflicts. With an odd
// skew, it takes neighbouring rows in neighbouring groups of lanes.
using Fragment = TensorFragment<1, TILE_N / 8, SKEWED ? 2 : 1>;

struct Storage {
    u8 a[A_STAGES][TILE_M * STEP_K / 8 * (SKEWED ? 9 : 8) * sizeof(float)];
    u8 b[B_STAGES][PARTS][TILE_N * ROW_BYTES];
    Ring<A_STAGES> a_ring;
    Ring<B_STAGES, MULTICAST> b_ring;
};
static_assert(sizeof(Storage) == SHARED_BYTES);

__device__ __forceinline__ void load_a(Storage &storage, const TensorMap *const (&a)[MATRIX_PHASES * PHASES],
                                       const Problem &problem, int group) {
    constexpr int BOXES = SKEWED ? PHASES : (TRANSPOSED_A ? TILE_M : STEP_K) / BOX_FLOATS, BYTES = sizeof(storage.a[0]);
    RingPosition<A_STAGES> next;
    for_each_tile<STEP_K>(problem, group, [&](const Tile &tile) {
        const u32 matrix = tile.batch % A_BATCHES;
#pragma unroll 1
        for (int step = 0; step < tile.steps; ++step, next.advance()) {
            Mbarrier &full = storage.a_ring.claim(next, BYTES);
            const int k = (tile.first_step + step) * STEP_K;
#pragma unroll
            for (int box = 0; box < BOXES; ++box)
                load_box(storage.a[next.stage] + box * (BYTES / BOXES),
                         *a[matrix % MATRIX_PHASES * PHASES + box % PHASES], full,
                         (TRANSPOSED_A ? tile.row : k) + box / PHASES * BOX_FLOATS,
                         (TRANSPOSED_A ? k : tile.row) / PHASES, matrix / MATRIX_PHASES);
        }
    });
}

// Where a block's share of the rows would be no whole groups of eight, it loads all rows of one part instead.
__device__ __forceinline__ void load_b(Storage &storage, const TensorMap &b, const Problem &problem, int group) {
    constexpr bool BY_PARTS = TILE_N % (8 * MULTICAST) > 0;
    static_assert(!BY_PARTS || PARTS == MULTICAST);
    const int share = BY_PARTS ? 0 : blockIdx.x % MULTICAST * (TILE_N / MULTICAST);
    RingPosition<B_STAGES> next;
    for_each_tile<STEP_K>(problem, group, [&](const Tile &tile) {
#pragma unroll 1
        for (int step = 0; step < tile.steps; ++step, next.advance()) {
            Mbarrier &full = storage.b_ring.claim(next, sizeof(storage.b[0]));
#pragma unroll
            for (int part = 0; part < PARTS; ++part)
                if (!BY_PARTS || part == blockIdx.x % MULTICAST)
                    load_box<MULTICAST>(storage.b[next.stage][part] + share * ROW_BYTES, b, full,
                                        ((tile.first_step + step) * PARTS + part) * STEP_K, tile.column + share,
                                        tile.batch % B_BATCHES);
        }
    });
    storage.b_ring.outlast_readers(next);
}

// The extremes of a thread's values in one row and step, as the bits of their magnitudes.
struct Extremes {
    int most = 0;
    u32 least = ~0u; // of those that are not zero

    // The subtraction makes zero negative, and so the least as an int and the greatest as a u32.
    template <int Count> __device__ __forceinline__ explicit Extremes(const float (&values)[Count]) {
#pragma unroll
        for (const float value : values) {
            const u32 bits = __float_as_uint(fabsf(value) - 0x1p-149f);
            most = max(most, static_cast<int>(bits)), least = min(least, bits);
        }
    }
};

// A row's scale so far. Four neighbouring lanes share the row, and each counts its own underflow.
struct RunningScale {
    int limit = 0; // the bits of the largest magnitude that it fits
    float scale = 1.0f, inverse = 1.0f;
    u32 least = ~0u;
    int lost = 0;

    // Makes room for the step's values and twice as much, and returns the factor that brings earlier sums along.
    __device__ __forceinline__ float fit(const Extremes &step) {
        int most = max(step.most, __shfl_xor_sync(ALL_LANES, step.most, 1));
        most = max(most, __shfl_xor_sync(ALL_LANES, most, 2));
        if (most > limit)
            limit = min(most + (1u << 23), INFINITY_BITS - 1) | ((1 << 23) - 1);
        const Scaling scaling(__int_as_float(limit));
        const float factor = scaling.scale * inverse;
        scale = scaling.scale, inverse = scaling.inverse;
        return factor;
    }

    __device__ __forceinline__ bool underflows(u32 bits) const {
        return bits < __float_as_uint(LEAST_EXACT * inverse);
    }

    __device__ __forceinline__ void count_underflow(const Extremes &step) {
        lost += underflows(step.least) ? STEP_K / 4 : 0;
        least = min(least, step.least);
    }

    // What was exact at its own step's scale may have vanished from the sums as they were scaled down.
    __device__ __forceinline__ RowScale settled() const {
        const RowScale untouched = Scaling(__int_as_float(limit)).untouched;
        const int count = max(lost, int{underflows(least)});
        return {untouched.inverse, untouched.least_sum + warp_sum<4>(count) * LEAST_SUM_PER_UNDERFLOW};
    }
};

// One thread of a multiplying warpgroup.
struct Multiplier {
    Storage &storage;
    const int warp, lane;
    const Turns turns; // one warpgroup converts while the other multiplies
    RingPosition<A_STAGES> next_a;
    RingPosition<B_STAGES> next_b;

    __device__ __forceinline__ int own_row() const {
        return warp * 16 + (SKEWED ? lane / 8 * 4 + lane / 4 % 2 : lane / 4 * 2);
    }

    // Where a stage of A has the thread's first value, in bytes.
    __device__ __forceinline__ u32 first_offset() const {
        const u32 k = lane % 4 * 2, box = own_row() / BOX_FLOATS;
        return swizzled<ROW_BYTES>(TRANSPOSED_A ? (box * STEP_K + k) * ROW_BYTES + own_row() % BOX_FLOATS * 4
                                                : own_row() * ROW_BYTES + k * 4);
    }

    // The same where A is skewed, for either of its rows or, if A is transposed, of its first two k.
    __device__ __forceinline__ u32 skewed_offset(const Tile &tile, int i) const {
        const u32 row = TRANSPOSED_A ? lane % 4 * 2 + i : own_row() + 2 * i, phase = row % PHASES;
        const u32 early = (FIRST_SKEW + tile.batch % A_BATCHES * MATRIX_SKEW + phase * SKEW) % 4;
        const u32 place = (phase * (TRANSPOSED_A ? STEP_K : TILE_M) + row - phase) / PHASES;
        return (place * SKEWED_PITCH + early + (TRANSPOSED_A ? own_row() : lane % 4 * 2)) * sizeof(float);
    }

    // Of each row, the two values at 2 (lane % 4) in every eight. The swizzle of a sum without carries is an xor.
    __device__ __forceinline__ void read_a(float (&values)[2][STEP_K / 4], u32 first, u32 second) const {
#pragma unroll
        for (int i = 0; i < STEP_K / 2 && SKEWED; ++i) {
            const float *row = reinterpret_cast<const float *>(storage.a[next_a.stage] + (i % 2 ? second : first));
            if (TRANSPOSED_A)
                values[i / 2 % 2][i / 4 * 2 + i % 2] = row[i / 4 * (8 / PHASES) * SKEWED_PITCH + i / 2 % 2 * 2];
            else
                values[i % 2][i / 2] = row[i / 4 * 8 + i / 2 % 2];
        }
#pragma unroll
        for (int i = 0; i < STEP_K / 4 && !SKEWED; ++i) {
            const u32 near = i % 2 * ROW_BYTES + (TRANSPOSED_A ? 0 : i / 2 % 4 * 32);
            const u32 far = (TRANSPOSED_A ? i / 2 * 8 : i / 8 * TILE_M) * ROW_BYTES;
            const float2 pair =
                *reinterpret_cast<const float2 *>(storage.a[next_a.stage] + far + (first ^ swizzled<ROW_BYTES>(near)));
            values[TRANSPOSED_A ? 0 : i % 2][TRANSPOSED_A ? i : i / 2 * 2] = pair.x;
            values[TRANSPOSED_A ? 1 : i % 2][TRANSPOSED_A ? i : i / 2 * 2 + 1] = pair.y;
        }
    }

    // With two parts, the step starts from zero and takes the small terms first, since the tensor cores truncate.
    __device__ __forceinline__ void start_products(float (&sums)[TILE_N / 2], u32 (&a)[PARTS][PRODUCTS][4]) const {
        constexpr int COUNT = (2 * PARTS - 1) * PRODUCTS;
        const u64 b = wgmma_descriptor<ROW_BYTES>(storage.b[next_b.stage]);
        wgmma_fence();
#pragma unroll
        for (int i = 0; i < COUNT; ++i) {
            const u32 offset = (i / PRODUCTS == 1 ? sizeof(storage.b[0][0]) : 0) + i % PRODUCTS * PRODUCT_BYTES;
            wgmma<Operand::fp16>(sums, a[i < PRODUCTS ? PARTS - 1 : 0][i % PRODUCTS], b + wgmma_offset(offset),
                                 PARTS == 1 || i > 0);
        }
        wgmma_commit();
    }

    __device__ __forceinline__ void multiply(const Tile &tile, float (&sums)[TILE_N / 2], RowScale (&of_row)[2]) {
        float step_sums[TILE_N / 2] = {};
        float(&products)[TILE_N / 2] = PARTS == 2 ? step_sums : sums;
        RunningScale rows[2];
        u32 first = SKEWED ? skewed_offset(tile, 0) : first_offset(), second = skewed_offset(tile, 1),
            steps = tile.steps;
        make_opaque(first);
        if (SKEWED)
            make_opaque(second);
        make_opaque(steps);
        const auto finish_step = [&](bool has_started) {
            wgmma_wait<0>();
            wgmma_pin(products);
            if (has_started)
                storage.b_ring.release_before(next_b);
#pragma unroll
            for (int i = 0; i < TILE_N / 2 && PARTS == 2; ++i)
                sums[i] += step_sums[i];
        };
        wgmma_pin(products);
#pragma unroll 1
        for (u32 step = 0; step < steps; ++step, next_a.advance(), next_b.advance()) {
            float values[2][STEP_K / 4];
            storage.a_ring.wait(next_a);
            read_a(values, first, second);
            const Extremes met[] = {Extremes(values[0]), Extremes(values[1])};
            const bool rescales = __any_sync(ALL_LANES, (met[0].most > rows[0].limit) | (met[1].most > rows[1].limit));
            storage.a_ring.release(next_a.stage, rescales);
            storage.b_ring.wait(next_b);
            finish_step(step > 0);
            if (rescales) {
                const float factors[] = {rows[0].fit(met[0]), rows[1].fit(met[1])};
#pragma unroll
                for (int i = 0; i < TILE_N / 2; ++i)
                    sums[i] *= factors[i / 2 % 2];
            }
            wgmma_pin(values[0]);
            wgmma_pin(values[1]);
            u32 a[PARTS][PRODUCTS][4];
#pragma unroll
            for (int i = 0; i < 4 * PRODUCTS; ++i) {
                const float *pair = &values[i % 2][i / 2 * 2], scale = rows[i % 2].scale;
                const Word<PARTS> word(pair[0] * scale, pair[1] * scale);
#pragma unroll
                for (int part = 0; part < PARTS; ++part) {
                    a[part][i / 4][i % 4] = word.parts[part];
                    make_opaque(a[part][i / 4][i % 4]);
                }
            }
            wgmma_pin(products);
            turns.wait();
            start_products(products, a);
            turns.pass();
            rows[0].count_underflow(met[0]);
            rows[1].count_underflow(met[1]);
        }
        finish_step(tile.steps > 0);
        of_row[0] = rows[0].settled(), of_row[1] = rows[1].settled();
    }
};

extern "C" __global__ void __launch_bounds__(MULTIPLIERS + WARPGROUP_SIZE, 1)
    gemm_scaling(EACH_MAP(const __grid_constant__ TensorMap), const __grid_constant__ TensorMap b,
                 const RowScale *a_scales, const RowScale *b_scales, u32 *redo_flags, int m, int n, int k, int slices,
                 int group, EPILOGUE_PARAMETERS) {
    const Problem problem{m, n, k, slices};
    const int warp = warp_index();

    Storage &storage = start_block<Storage>(warp == MULTIPLIER_WARPS, [&](Storage &opened) {
        tma_prefetch_map(a);
        tma_prefetch_map(b);
        opened.a_ring.init(MULTIPLIER_WARPS);
        opened.b_ring.init(MULTIPLIER_WARPS);
    });
    if (!A_EARLY || warp != MULTIPLIER_WARPS)
        wait_for_previous_launch();

    if (warp >= MULTIPLIER_WARPS) {
        warpgroup_shrink_registers<LOADER_REGISTERS>();
        if (warp == MULTIPLIER_WARPS && elect_one())
            load_a(storage, {EACH_MAP(&)}, problem, group);
        if (warp == MULTIPLIER_WARPS + 1 && elect_one())
            load_b(storage, b, problem, group);
    } else {
        warpgroup_grow_registers<MULTIPLIER_REGISTERS>();
        const Epilogue epilogue{EPILOGUE_ARGUMENTS};
        Multiplier multiplier{storage, warp, static_cast<int>(threadIdx.x % WARP_SIZE), {warp / 4}};
        multiplier.turns.open();
        for_each_tile<STEP_K>(problem, group, [&](const Tile &tile) {
            const auto scales =
                RowScales<TILE_M, TILE_N>{a_scales, b_scales, {redo_flags}}.of_batch(problem, tile.batch);
            epilogue.prefetch(problem, tile);
            prefetch_range<TILE_N>(scales.b, tile.column, n);
            Fragment fragment{tile.row + multiplier.own_row(), tile.column + multiplier.lane % 4 * 2, {}};
            RowScale of_row[2];
            multiplier.multiply(tile, fragment.sums[0], of_row);
            scales.unscale(fragment, of_row, problem, tile);
            epilogue.finish(problem, tile, fragment);
        });
        multiplier.turns.close(0);
    }
}
