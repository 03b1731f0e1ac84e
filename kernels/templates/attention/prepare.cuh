// One launch for all that must come before attention's main kernel. A block takes a tile of Q, K, V or the mask.
//
//   PACKS_Q, PACKS_K, PACKS_V   a dense 16-bit copy is made, with rows of PITCH or VALUE_PITCH for each part
//   MEASURES_K, MEASURES_V      each tile's largest magnitude is noted
//   SCALED, PARTS               copies are scaled tile by tile into fp16, in one part or two. All tiles are measured
//   SURVEYS                     each tile of the mask is classed, and one that selects becomes bits
//   QUERIES, KEYS               a tile of the mask. Tiles of K and V have KEYS rows, and those of Q have 64
#pragma once

#include "common/scaled_fp16.cuh"
#include "templates/attention/common.cuh"

constexpr int THREADS = 256, WARPS = THREADS / WARP_SIZE, QUERY_TILE = 64;

// In every thread. A NaN is passed on.
__device__ __forceinline__ float block_largest(float magnitude) {
    __shared__ float of_warps[WARPS];
    magnitude = warp_largest(magnitude);
    if (threadIdx.x % WARP_SIZE == 0)
        of_warps[threadIdx.x / WARP_SIZE] = magnitude;
    __syncthreads();
    return warp_largest(of_warps[threadIdx.x % WARPS]);
}

// Only zero becomes zero, so a column that underflows as a whole still shows in the result.
__device__ __forceinline__ float scaled(float value, float factor) {
    return value == 0.0f ? 0.0f : copysignf(max_keeping_nan(fabsf(value * factor), 0x1p-24f), value);
}

template <int Rows, int Columns, int Pitch, bool Packs, bool Measures, typename Load>
__device__ __forceinline__ void prepare_tile(u32 tile, int row_count, uint4 *copy, float *largest, Load load) {
    constexpr int ROW_RUNS = Pitch / 8, TURNS = ceil_div(Rows * ROW_RUNS, THREADS);
    const u32 tiles = ceil_div(row_count, Rows), matrix = tile / tiles;
    const int top = tile % tiles * Rows, end = min(top + Rows, row_count);
    float values[TURNS][8], magnitude = 0.0f;
#pragma unroll
    for (int turn = 0; turn < TURNS; ++turn) {
        const u32 run = turn * THREADS + threadIdx.x;
        load(matrix, min(top + int(run / ROW_RUNS), end - 1), min(int(run % ROW_RUNS * 8), (Columns - 1) / 8 * 8),
             values[turn]);
    }
    if constexpr (Measures) {
#pragma unroll
        for (int i = 0; i < 8 * TURNS; ++i)
            magnitude = largest_magnitude(magnitude, values[i / 8][i % 8]);
        magnitude = block_largest(magnitude);
        if (threadIdx.x == 0)
            largest[tile] = magnitude;
    }
#pragma unroll
    for (int turn = 0; turn < (Packs ? TURNS : 0); ++turn) {
        const u32 run = turn * THREADS + threadIdx.x;
        const int row = top + run / ROW_RUNS, place = run % ROW_RUNS;
        if (row >= end)
            break;
        uint4 *const to = copy + (i64{matrix} * row_count + row) * (PARTS * ROW_RUNS) + place;
        if constexpr (SCALED) {
            const float up = Scale(magnitude).up;
            const auto word = [&](int i) {
                return 8 * place < Columns ? Word<PARTS>(scaled(values[turn][i], up), scaled(values[turn][i + 1], up))
                                           : Word<PARTS>(0.0f, 0.0f);
            };
            const Word<PARTS> words[] = {word(0), word(2), word(4), word(6)};
#pragma unroll
            for (int part = 0; part < PARTS; ++part)
                to[part * ROW_RUNS] =
                    make_uint4(words[0].parts[part], words[1].parts[part], words[2].parts[part], words[3].parts[part]);
        } else {
            *to = 8 * place < Columns ? pack_operands(values[turn]) : make_uint4(0, 0, 0, 0);
        }
    }
}

#if SURVEYS
// A word has a bit for each of the scores that one thread of a tensor core holds in a row, set where it is seen.
__device__ __forceinline__ void survey_tile(const fused::Functors &region, u32 tile, u32 group, int query_count,
                                            int key_count, Tile *classes, u32 *bits) {
    const u32 steps = ceil_div(key_count, KEYS), tiles = ceil_div(query_count, QUERIES);
    const int first_key = tile % steps * KEYS + threadIdx.x % 4 * 2, top = tile / steps % tiles * QUERIES;
    bool sees = false, changes = false;
#pragma unroll
    for (int turn = 0; turn < 4 * QUERIES / THREADS; ++turn) {
        const int place = turn * THREADS + threadIdx.x, row = min(top + place / 4, query_count - 1);
        u32 word = 0;
#pragma unroll
        for (int j = 0; j < KEYS / 8; ++j) {
            float first = 0.0f, second = 0.0f;
            mask_pair(region, tile / steps / tiles * group, row, first_key + 8 * j, key_count, first, second);
            word |= (u32{first != minus_infinity()} | u32{second != minus_infinity()} << 1) << 2 * j;
            changes |= first != 0.0f || second != 0.0f;
        }
        sees |= word != 0;
        if (MASK == SELECTING_MASK)
            bits[i64{tile} * (4 * QUERIES) + place] = word;
    }
    sees = __syncthreads_or(sees);
    changes = __syncthreads_or(changes);
    if (threadIdx.x == 0)
        classes[tile] = !sees ? Tile::hidden : changes ? Tile::masked : Tile::plain;
}
#endif

#define TILES(x) u32 x##_tiles, void *x##_copy, float *x##_largest
#define PREPARE(x, Rows, Columns, Pitch, Packs, Measures, row_count)                                                   \
    if (tile < x##_tiles)                                                                                              \
        return prepare_tile<Rows, Columns, Pitch, Packs, Measures>(                                                    \
            tile, row_count, static_cast<uint4 *>(x##_copy), x##_largest,                                              \
            [&](u32 matrix, int row, int column, float(&values)[8]) {                                                  \
                region.load_##x(matrix, row, column, values);                                                          \
            });                                                                                                        \
    tile -= x##_tiles

// The main kernel's two `counters` start at zero.
extern "C" __global__ void __launch_bounds__(THREADS)
    attention_prepare(TILES(q), TILES(k), TILES(v), u32 mask_group, u8 *classes, u32 *bits, u32 *counters,
                      int query_count, int key_count, FUSED_PARAMETERS) {
    [[maybe_unused]] const fused::Functors region{FUSED_ARGUMENTS};
    u32 tile = blockIdx.x;
    start_next_launch();
    wait_for_previous_launch();
    if (counters && tile == 0 && threadIdx.x < 2)
        counters[threadIdx.x] = 0;
#if PACKS_Q
    PREPARE(q, QUERY_TILE, WIDTH, PITCH, true, SCALED, query_count);
#endif
#if PACKS_K || MEASURES_K
    PREPARE(k, KEYS, WIDTH, PITCH, PACKS_K, MEASURES_K, key_count);
#endif
#if PACKS_V || MEASURES_V
    PREPARE(v, KEYS, VALUE_WIDTH, VALUE_PITCH, PACKS_V, MEASURES_V, key_count);
#endif
#if SURVEYS
    survey_tile(region, tile, mask_group, query_count, key_count, reinterpret_cast<Tile *>(classes), bits);
#endif
}
