// Attention for a few queries, which is bound by reading the keys and values. A block takes eight of the queries that
// share them, from any heads, and its warps take turns along the keys. A product does not care in which order it meets
// the columns, so each thread loads 16 bytes of a row straight into its operands of mma.sync.
//
//   WARPS, UNROLL   a warp loads 16 * UNROLL keys and values at once
//   SPLITS          blocks that share the keys
//   IN_CLUSTER      they are a cluster, whose first block joins their work. Otherwise attention_join does
#pragma once

#include "common/cluster.cuh"
#include "common/mma.cuh"
#include "common/prefetch.cuh"
#include "common/warp.cuh"
#include "templates/attention/join.cuh"

constexpr int THREADS = WARPS * WARP_SIZE, ROWS = 8, KEYS = 16 * UNROLL;
// Four lanes cover a run of a key, and eight cover a run of a value.
constexpr int RUNS = ceil_div(WIDTH, 32), VALUE_RUNS = ceil_div(VALUE_WIDTH, 64);
// The widest keys must leave the registers before their values come.
constexpr bool HOLDS_BOTH = WIDTH + VALUE_WIDTH <= 384;

struct alignas(16) Words {
    u32 words[4];
};

template <int Columns> __device__ __forceinline__ Words load_words(const u16 *row, int column, bool is_inside) {
    return is_inside && column < Columns ? *reinterpret_cast<const Words *>(row + column) : Words{};
}

// With g = lane / 4 and t = lane % 4, a thread has the scores of query g. The sums are transposed: it has those of
// queries 2t and 2t + 1, in the columns that it loads.
struct Rows {
    Words query[RUNS];
    float sums[VALUE_RUNS][4][4], greatest, total;

    template <typename Mask>
    __device__ __forceinline__ void add(const u16 *k, i64 k_row, const u16 *v, i64 v_row, int first, int key_count,
                                        Mask mask) {
        const int g = threadIdx.x % WARP_SIZE / 4, t = threadIdx.x % 4;
        Words keys[KEYS / 8][RUNS], values[KEYS / 4][VALUE_RUNS];
#pragma unroll
        for (int i = 0; i < KEYS / 8 * RUNS; ++i) {
            const int key = first + i / RUNS * 8 + g;
            keys[i / RUNS][i % RUNS] = load_words<WIDTH>(k + key * k_row, i % RUNS * 32 + 8 * t, key < key_count);
        }
        const auto load_values = [&] {
#pragma unroll
            for (int i = 0; i < KEYS / 4 * VALUE_RUNS; ++i) {
                const int row = i / VALUE_RUNS, run = i % VALUE_RUNS, key = first + row / 2 * 8 + 2 * t + row % 2;
                values[row][run] = load_words<VALUE_WIDTH>(v + key * v_row, run * 64 + 8 * g, key < key_count);
            }
        };
        if (HOLDS_BOTH)
            load_values();
        float scores[KEYS / 8][4] = {}, top = greatest;
#pragma unroll
        for (int j = 0; j < KEYS / 8; ++j) {
#pragma unroll
            for (int i = 0; i < 4 * RUNS; i += 2) {
                const u32 *const a = query[i / 4].words + i % 4, *const b = keys[j][i / 4].words + i % 4;
                mma_sync<OPERAND>(scores[j], {a[0], 0, a[1], 0}, {b[0], b[1]});
            }
            mask(first + 8 * j + 2 * t, scores[j][0], scores[j][1]);
            top = fmaxf(top, fmaxf(scores[j][0], scores[j][1]));
        }
        top = row_max(top);
        if (!HOLDS_BOTH)
            load_values();
        const float origin = origin_of(top), kept = weight_of(greatest, origin);
        const float kept_of[] = {__shfl_sync(ALL_LANES, kept, 8 * t), __shfl_sync(ALL_LANES, kept, 8 * t + 4)};
        greatest = top;
        total *= kept;
#pragma unroll
        for (int i = 0; i < 16 * VALUE_RUNS; ++i)
            sums[i / 16][i / 4 % 4][i % 4] *= kept_of[i % 2];
        u32 weights[KEYS / 8];
#pragma unroll
        for (int j = 0; j < KEYS / 8; ++j) {
            const float even = weight_of(scores[j][0], origin), odd = weight_of(scores[j][1], origin);
            total += even + odd;
            weights[j] = pack_operands(even, odd);
        }
#pragma unroll
        for (int i = 0; i < UNROLL * VALUE_RUNS * 4; ++i) {
            const int part = i / (4 * VALUE_RUNS), run = i / 4 % VALUE_RUNS, word = i % 4;
            const auto column = [&](int row, u32 halves) {
                return __byte_perm(values[4 * part + row][run].words[word], values[4 * part + row + 1][run].words[word],
                                   halves);
            };
            mma_sync<OPERAND>(sums[run][word],
                              {column(0, 0x5410), column(0, 0x7632), column(2, 0x5410), column(2, 0x7632)},
                              {weights[2 * part], weights[2 * part + 1]});
        }
    }

    // As this warp's share of each row.
    __device__ __forceinline__ void leave(float *shares) const {
        const int g = threadIdx.x % WARP_SIZE / 4, t = threadIdx.x % 4;
        const float whole = warp_sum<4>(total);
#pragma unroll
        for (int i = 0; i < 8 * VALUE_RUNS; ++i) {
            const int run = i / 8, word = i / 2 % 4, column = 64 * run + 8 * g + 2 * word;
            if (column < VALUE_WIDTH)
                *reinterpret_cast<float2 *>(shares + (2 * t + i % 2) * WARPS * SHARE_PITCH + column) =
                    make_float2(sums[run][word][i % 2], sums[run][word][i % 2 + 2]);
        }
        if (t == 0)
            *reinterpret_cast<float2 *>(shares + g * WARPS * SHARE_PITCH + VALUE_WIDTH) = make_float2(greatest, whole);
    }
};

// `group` of the result's matrices share their keys and values. Rows count on through all those matrices' queries.
extern "C" __global__ void __launch_bounds__(THREADS)
    attention_decode(MATRICES(k), MATRICES(v), u32 group, u32 query_count, int key_count, float *shares,
                     FUSED_PARAMETERS) {
    extern __shared__ __align__(16) float of_warps[];
    const fused::Functors region{FUSED_ARGUMENTS};
    const int lane = threadIdx.x % WARP_SIZE, warp = threadIdx.x / WARP_SIZE;
    const u32 row_count = group * query_count, bands = ceil_div<u32>(row_count, ROWS), split = blockIdx.x % SPLITS;
    const u32 first_matrix = blockIdx.x / SPLITS / bands * group, top = blockIdx.x / SPLITS % bands * ROWS;
    const u32 own = min(top + lane / 4, row_count - 1), matrix = first_matrix + own / query_count;
    const u16 *const keys = MATRIX_OF(k, first_matrix), *const values = MATRIX_OF(v, first_matrix);
    const int first_key = (split * WARPS + warp) * KEYS;
    start_next_launch();
#if IN_CLUSTER
    cluster_arrive_relaxed();
#endif
    // L2 is coherent, so it may be filled while the launch before this one still writes.
    for (int key = first_key + lane; key < min(first_key + KEYS, key_count); key += WARP_SIZE) {
#pragma unroll
        for (int column = 0; column < WIDTH; column += L2_FETCH_BYTES / 2)
            prefetch_l2(keys + key * k_row + column);
#pragma unroll
        for (int column = 0; column < VALUE_WIDTH; column += L2_FETCH_BYTES / 2)
            prefetch_l2(values + key * v_row + column);
    }
    wait_for_previous_launch();

    Rows rows{};
    rows.greatest = minus_infinity();
#pragma unroll
    for (int run = 0; run < RUNS; ++run) {
        const int column = 32 * run + lane % 4 * 8;
        float query[8];
        region.load_q(matrix, own % query_count, min(column, WIDTH - 8), query);
#pragma unroll
        for (int i = 0; i < 4; ++i)
            rows.query[run].words[i] = column < WIDTH ? pack_operands(query[2 * i], query[2 * i + 1]) : 0;
    }
    const int seen = CAUSAL ? min(key_count, int(query_count)) : key_count;
    for (int first = first_key; first < seen; first += SPLITS * WARPS * KEYS)
        rows.add(keys, k_row, values, v_row, first, key_count, [&](int key, float &even, float &odd) {
            mask_pair_and_edge(region, matrix, own % query_count, key, key_count, even, odd);
        });
    rows.leave(of_warps + warp * SHARE_PITCH);
    __syncthreads();

    const u32 pairs = min(row_count - top, u32{ROWS}) * (VALUE_WIDTH / 2);
#if IN_CLUSTER
    float *const of_blocks = of_warps + ROWS * WARPS * SHARE_PITCH;
    cluster_wait();
#endif
    for (u32 pair = threadIdx.x; pair < pairs; pair += THREADS) {
        const u32 row = pair / (VALUE_WIDTH / 2), column = pair % (VALUE_WIDTH / 2) * 2;
        const Joined<WARPS> joined(of_warps + row * WARPS * SHARE_PITCH, column);
#if SPLITS == 1
        joined.store(region, first_matrix + (top + row) / query_count, (top + row) % query_count, column);
#else
        const auto put = [&](int place, float value) {
#if IN_CLUSTER
            cluster_store(cluster_address(of_blocks + (row * SPLITS + split) * SHARE_PITCH + place, 0), value);
#else
            shares[((i64{first_matrix} * query_count + top + row) * SPLITS + split) * SHARE_PITCH + place] = value;
#endif
        };
        put(column, joined.sums[0]);
        put(column + 1, joined.sums[1]);
        if (column == 0) {
            put(VALUE_WIDTH, joined.greatest);
            put(VALUE_WIDTH + 1, joined.total);
        }
#endif
    }
#if IN_CLUSTER
    cluster_sync();
    for (u32 pair = threadIdx.x; split == 0 && pair < pairs; pair += THREADS) {
        const u32 row = pair / (VALUE_WIDTH / 2), column = pair % (VALUE_WIDTH / 2) * 2;
        Joined<SPLITS>(of_blocks + row * SPLITS * SHARE_PITCH, column)
            .store(region, first_matrix + (top + row) / query_count, (top + row) % query_count, column);
    }
#endif
}
