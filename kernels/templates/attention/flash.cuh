// softmax(Q K^T) V without storing the scores, as in FlashAttention-2. A block takes a tile of queries and walks
// through the keys; each row keeps the greatest score so far, and rescales its sums when that grows.
// Both widths are multiples of 16.
//
//   WARPS, BANDS   a warp has BANDS bands of 16 queries
//   KEYS           in one step
//   SPLITS         blocks that share a tile's keys; above 1, attention_join finishes their work
#pragma once

#include "common/cp_async.cuh"
#include "common/mma.cuh"
#include "templates/attention/join.cuh"

constexpr int THREADS = WARPS * WARP_SIZE, QUERIES = WARPS * BANDS * 16;
// Sixteen bytes after each row put the rows of an ldmatrix in different banks.
constexpr int PITCH = WIDTH + 8, VALUE_PITCH = VALUE_WIDTH + 8;

// Rows from `length` on become zeros.
template <int Rows, int Columns>
__device__ __forceinline__ void copy_rows(u16 *tile, const u16 *matrix, i64 stride, int first, int length) {
    constexpr int ROW_RUNS = Columns / 8, RUNS = Rows * ROW_RUNS;
#pragma unroll
    for (int turn = 0; turn < ceil_div(RUNS, THREADS); ++turn) {
        const u32 run = turn * THREADS + threadIdx.x;
        const int row = run / ROW_RUNS, column = run % ROW_RUNS * 8;
        if (RUNS % THREADS == 0 || run < RUNS)
            cp_async<16>(tile + row * (Columns + 8) + column, matrix + min(first + row, length - 1) * stride + column,
                         first + row < length);
    }
}

// One warp's rows. A thread has two of each band: `half` 0 and 1 are rows lane / 4 and 8 more.
struct Rows {
    float scores[BANDS][KEYS / 8][4];
    float sums[BANDS][VALUE_WIDTH / 8][4];
    float greatest[BANDS][2], total[BANDS][2]; // a total is of this thread's keys alone

    __device__ __forceinline__ void score(const u16 *queries, const u16 *keys, int lane) {
#pragma unroll
        for (int i = 0; i < BANDS * KEYS / 2; ++i)
            scores[i / (KEYS / 2)][i / 4 % (KEYS / 8)][i % 4] = 0.0f;
#pragma unroll
        for (int column = 0; column < WIDTH; column += 16) {
            u32 q[BANDS][4], k[4];
#pragma unroll
            for (int band = 0; band < BANDS; ++band)
                load_matrices(q[band], queries + (16 * band + lane % 16) * PITCH + column + lane / 16 * 8);
#pragma unroll
            for (int pair = 0; pair < KEYS / 16; ++pair) {
                load_matrices(k, keys + (16 * pair + lane / 16 * 8 + lane % 8) * PITCH + column + lane / 8 % 2 * 8);
#pragma unroll
                for (int band = 0; band < BANDS; ++band) {
                    mma_sync<OPERAND>(scores[band][2 * pair], q[band], {k[0], k[1]});
                    mma_sync<OPERAND>(scores[band][2 * pair + 1], q[band], {k[2], k[3]});
                }
            }
        }
    }

    // Calls visit(row, key, first, second) for each pair of neighbouring scores, counting from this thread's first.
    template <typename Visit> __device__ __forceinline__ void for_pairs(Visit visit) {
#pragma unroll
        for (int i = 0; i < 2 * BANDS; ++i)
#pragma unroll
            for (int j = 0; j < KEYS / 8; ++j)
                visit(8 * i, 8 * j, scores[i / 2][j][i % 2 * 2], scores[i / 2][j][i % 2 * 2 + 1]);
    }

    // Turns the scores into weights.
    __device__ __forceinline__ void weigh() {
#pragma unroll
        for (int i = 0; i < 2 * BANDS; ++i) {
            const int band = i / 2, half = i % 2;
            float top = greatest[band][half], sum = 0.0f;
#pragma unroll
            for (int j = 0; j < KEYS / 4; ++j)
                top = fmaxf(top, scores[band][j / 2][2 * half + j % 2]);
            top = row_max(top);
            const float origin = origin_of(top), kept = weight_of(greatest[band][half], origin);
#pragma unroll
            for (int j = 0; j < KEYS / 4; ++j) {
                float &score = scores[band][j / 2][2 * half + j % 2];
                score = weight_of(score, origin);
                sum += score;
            }
#pragma unroll
            for (int j = 0; j < VALUE_WIDTH / 4; ++j)
                sums[band][j / 2][2 * half + j % 2] *= kept;
            greatest[band][half] = top;
            total[band][half] = total[band][half] * kept + sum;
        }
    }

    __device__ __forceinline__ void add_values(const u16 *values, int lane) {
#pragma unroll
        for (int pair = 0; pair < KEYS / 16; ++pair) {
            u32 weights[BANDS][4], v[4];
#pragma unroll
            for (int i = 0; i < 4 * BANDS; ++i) {
                const float(&block)[4] = scores[i / 4][2 * pair + i / 2 % 2];
                weights[i / 4][i % 4] = pack_operands(block[i % 2 * 2], block[i % 2 * 2 + 1]);
            }
#pragma unroll
            for (int column = 0; column < VALUE_WIDTH; column += 16) {
                load_matrices_transposed(v, values + (16 * pair + lane % 16) * VALUE_PITCH + column + lane / 16 * 8);
#pragma unroll
                for (int band = 0; band < BANDS; ++band) {
                    mma_sync<OPERAND>(sums[band][column / 8], weights[band], {v[0], v[1]});
                    mma_sync<OPERAND>(sums[band][column / 8 + 1], weights[band], {v[2], v[3]});
                }
            }
        }
    }
};

extern "C" __global__ void __launch_bounds__(THREADS)
    attention(MATRICES(q), MATRICES(k), MATRICES(v), int query_count, int key_count, float *shares, FUSED_PARAMETERS) {
    extern __shared__ __align__(128) u8 shared[];
    u16 *const queries = reinterpret_cast<u16 *>(shared), *const keys = queries + QUERIES * PITCH;
    u16 *const values = keys + 2 * KEYS * PITCH;
    const fused::Functors region{FUSED_ARGUMENTS};
    const int lane = threadIdx.x % WARP_SIZE, warp_row = threadIdx.x / WARP_SIZE * BANDS * 16;
    // The last queries see the most keys, so they start first.
    const u32 tiles = ceil_div(query_count, QUERIES), matrix = blockIdx.x / tiles;
    const int top = (tiles - 1 - blockIdx.x % tiles) * QUERIES;
    const int own_row = top + warp_row + lane / 4, own_column = lane % 4 * 2;
    const int steps = ceil_div(CAUSAL ? min(key_count, top + QUERIES) : key_count, KEYS),
              own_steps = ceil_div(steps, SPLITS);
    const int first_step = blockIdx.y * own_steps, end_step = min(steps, first_step + own_steps);
    const u16 *const own_keys = MATRIX_OF(k, matrix), *const own_values = MATRIX_OF(v, matrix);
    const auto fetch = [&](int step) {
        if (step < end_step) {
            copy_rows<KEYS, WIDTH>(keys + step % 2 * KEYS * PITCH, own_keys, K_ROW, step * KEYS, key_count);
            copy_rows<KEYS, VALUE_WIDTH>(values + step % 2 * KEYS * VALUE_PITCH, own_values, V_ROW, step * KEYS,
                                         key_count);
        }
        cp_async_commit();
    };
    start_next_launch();
    wait_for_previous_launch();
    if (first_step < end_step)
        copy_rows<QUERIES, WIDTH>(queries, MATRIX_OF(q, matrix), Q_ROW, top, query_count);
    fetch(first_step);

    Rows rows{};
#pragma unroll
    for (int i = 0; i < 2 * BANDS; ++i)
        rows.greatest[i / 2][i % 2] = minus_infinity();
    for (int step = first_step; step < end_step; ++step) {
        cp_async_wait<0>();
        __syncthreads();
        fetch(step + 1);
        const int first_key = step * KEYS, own_key = first_key + own_column;
        if (top + warp_row >= query_count || (CAUSAL && first_key >= top + warp_row + BANDS * 16))
            continue;
        rows.score(queries + warp_row * PITCH, keys + step % 2 * KEYS * PITCH, lane);
        rows.for_pairs([&](int row, int key, float &first, float &second) {
            mask_pair(region, matrix, min(own_row + row, query_count - 1), own_key + key, key_count, first, second);
        });
        if (first_key + KEYS > (CAUSAL ? min(key_count, top + warp_row + 1) : key_count))
            rows.for_pairs([&](int row, int key, float &first, float &second) {
                const int seen = CAUSAL ? min(key_count, own_row + row + 1) : key_count;
                first = own_key + key < seen ? first : minus_infinity();
                second = own_key + key + 1 < seen ? second : minus_infinity();
            });
        rows.weigh();
        rows.add_values(values + step % 2 * KEYS * VALUE_PITCH, lane);
    }

#pragma unroll
    for (int i = 0; i < 2 * BANDS; ++i) {
        const int band = i / 2, half = i % 2, row = own_row + 8 * i;
        float total = rows.total[band][half];
        total += __shfl_xor_sync(ALL_LANES, total, 1);
        total += __shfl_xor_sync(ALL_LANES, total, 2);
        if (row >= query_count)
            continue;
#if SPLITS > 1
        float *const share = shares + ((i64{matrix} * query_count + row) * SPLITS + blockIdx.y) * SHARE_PITCH;
#pragma unroll
        for (int j = 0; j < VALUE_WIDTH / 8; ++j)
            *reinterpret_cast<float2 *>(share + 8 * j + own_column) =
                make_float2(rows.sums[band][j][2 * half], rows.sums[band][j][2 * half + 1]);
        if (own_column == 0)
            *reinterpret_cast<float2 *>(share + VALUE_WIDTH) = make_float2(rows.greatest[band][half], total);
#else
        const float inverse = inverse_of(total);
        float results[VALUE_WIDTH / 8][2];
#pragma unroll
        for (int j = 0; j < VALUE_WIDTH / 8; ++j) {
            results[j][0] = rows.sums[band][j][2 * half] * inverse;
            results[j][1] = rows.sums[band][j][2 * half + 1] * inverse;
            region.finish(matrix, row, 8 * j + own_column, results[j]);
        }
#pragma unroll
        for (int j = 0; j < VALUE_WIDTH / 8; ++j)
            region.store(matrix, row, 8 * j + own_column, results[j]);
#endif
    }
}
