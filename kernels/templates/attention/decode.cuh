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
constexpr int STRIDE = SPLITS * WARPS * KEYS;
// A warp asks for its next keys and values as soon as it has used the last, unless both would not fit its registers.
constexpr bool LOADS_AHEAD = WIDTH + VALUE_WIDTH <= 256;

struct alignas(16) Words {
    u32 words[4];
};

// Together neighbouring rows out of every eight, with 16 bytes out of every Span columns. Zeros lie outside.
template <int Columns, int Span, int Together, int Count, int Runs>
__device__ __forceinline__ void load_rows(Words (&to)[Count][Runs], const u16 *own, i64 stride, int rows_left,
                                          int column) {
#pragma unroll
    for (int i = 0; i < Count * Runs; ++i) {
        const int row = i / Runs / Together * 8 + i / Runs % Together, run = i % Runs;
        const bool is_inside = row < rows_left && (Columns % Span == 0 || column + run * Span < Columns);
        to[i / Runs][run] = is_inside ? *reinterpret_cast<const Words *>(own + row * stride + run * Span) : Words{};
    }
}

// With g = lane / 4 and t = lane % 4, a thread has the scores of query g. The sums are transposed: it has those of
// queries 2t and 2t + 1, in the columns that it loads.
struct Rows {
    const u16 *k, *v;
    int key_count;
    Words query[RUNS] = {}, keys[KEYS / 8][RUNS] = {}, values[KEYS / 4][VALUE_RUNS] = {};
    float sums[VALUE_RUNS][4][4] = {}, greatest = minus_infinity(), total = 0.0f;

    __device__ __forceinline__ void load_keys(int first) {
        const int own = first + threadIdx.x % WARP_SIZE / 4, column = threadIdx.x % 4 * 8;
        load_rows<WIDTH, 32, 1>(keys, k + own * K_ROW + column, K_ROW, key_count - own, column);
    }

    __device__ __forceinline__ void load_values(int first) {
        const int own = first + threadIdx.x % 4 * 2, column = threadIdx.x % WARP_SIZE / 4 * 8;
        load_rows<VALUE_WIDTH, 64, 2>(values, v + own * V_ROW + column, V_ROW, key_count - own, column);
    }

    template <typename Mask> __device__ __forceinline__ void add(int first, Mask mask) {
        const int t = threadIdx.x % 4;
        if (!LOADS_AHEAD)
            load_keys(first);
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
        if (LOADS_AHEAD)
            load_keys(first + STRIDE);
        else
            load_values(first);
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
        if (LOADS_AHEAD)
            load_values(first + STRIDE);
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
            prefetch_l2(keys + key * K_ROW + column);
#pragma unroll
        for (int column = 0; column < VALUE_WIDTH; column += L2_FETCH_BYTES / 2)
            prefetch_l2(values + key * V_ROW + column);
    }
    wait_for_previous_launch();

    Rows rows{keys, values, key_count};
    if (LOADS_AHEAD) {
        rows.load_keys(first_key);
        rows.load_values(first_key);
    }
    // The queries may be costly expressions, such as a rotation, so each is computed once in the block.
    __shared__ Words queries[ROWS][4 * RUNS];
    for (u32 pair = threadIdx.x; pair < ROWS * 16 * RUNS; pair += THREADS) {
        const u32 row = top + pair / (16 * RUNS), word = pair % (16 * RUNS);
        float query[2] = {};
        if (row < row_count && 2 * word < WIDTH)
            region.load_q(first_matrix + row / query_count, row % query_count, 2 * word, query);
        queries[row - top][word / 4].words[word % 4] = pack_operands(query[0], query[1]);
    }
    __syncthreads();
#pragma unroll
    for (int run = 0; run < RUNS; ++run)
        rows.query[run] = queries[lane / 4][4 * run + lane % 4];
    const int seen = CAUSAL ? min(key_count, int(query_count)) : key_count;
    for (int first = first_key; first < seen; first += STRIDE)
        rows.add(first, [&](int key, float &even, float &odd) {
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
