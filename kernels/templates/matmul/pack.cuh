// Computes a product's operands, and writes them for the Hopper core as gemm/pack.cu does. The first `a_blocks` blocks
// take A, and the rest B.
//
//   OPERAND, PARTS, SCALED   as in gemm/pack.cu
//   A_LANES   threads that share a row: up to a warp, or the block. With 0, a block takes one of `a_spans` spans of k
//   in
//             a strip of rows, in tiles; scales then need a launch of `measure` first, unless there is one span
//   A_ITEMS   groups of four that each thread keeps of its row
//   A_EARLY   no launch writes A, so it is packed while the previous one runs; all three likewise for B
#pragma once

#include "common/dependent_launch.cuh"
#include "gemm/packing.cuh"
#include "gemm/row.cuh"
#include "templates/matmul/operands.cuh"

constexpr int BLOCK = 256, STRIP = 64;

__device__ __forceinline__ float largest_of(float largest, const float (&group)[4]) {
    return fmaxf(largest, fmaxf(fmaxf(fabsf(group[0]), fabsf(group[1])), fmaxf(fabsf(group[2]), fabsf(group[3]))));
}

template <int Lanes, typename Combine> __device__ __forceinline__ float across_row(float value, Combine combine) {
#pragma unroll
    for (int distance = Lanes % BLOCK / 2; distance > 0; distance /= 2)
        value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return Lanes == BLOCK ? block_reduce<BLOCK>(value, combine) : value;
}

template <typename Source, int Lanes, int Items> struct Packer {
    using Tile = Share<Source, STRIP, STRIP, BLOCK>;

    const fused::Functors &region;
    u8 *packed;
    RowScale *scales;
    float *maxima; // for each block of `measure`, those of its rows
    int rows, spans, k, step_k;

    __device__ __forceinline__ RowScale &scale_of(u32 batch, int row) const {
        return scales[i64{batch} * scales_per_matrix(rows) + row];
    }

    __device__ __forceinline__ int padded_k() const {
        return (k + step_k - 1) & -step_k; // a power of two
    }

    // Returns what the group adds to its row's `least_sum`.
    __device__ __forceinline__ float put(u32 batch, int row, int at, const float (&group)[4], const Scaling &by) const {
        if (row >= rows || at >= padded_k())
            return 0.0f;
        const i64 place = (i64{batch} * rows + row) * padded_k() * PARTS + at + (PARTS - 1) * (at & -step_k);
        const float4 scaled = {group[0] * by.scale, group[1] * by.scale, group[2] * by.scale, group[3] * by.scale};
        const float4 rest = store_rounded<PARTS == 2>(packed + place * VALUE_BYTES, scaled);
        if constexpr (PARTS == 2)
            store_rounded<false>(packed + (place + step_k) * VALUE_BYTES, rest);
        const auto lost = [&](float value) { return value != 0.0f && fabsf(value) < LEAST_EXACT * by.inverse; };
        return (lost(group[0]) + lost(group[1]) + lost(group[2]) + lost(group[3])) * LEAST_SUM_PER_UNDERFLOW;
    }

    // Calls visit(at, group) for the thread's groups of a row. Those beyond `head` are read again.
    template <typename Visit>
    __device__ __forceinline__ void for_each(const Source &source, int row, const float (&head)[Items][4],
                                             Visit visit) const {
        constexpr int APART = 4 * Lanes, TOGETHER = 4;
        const int first = threadIdx.x % Lanes * 4;
#pragma unroll
        for (int item = 0; item < Items; ++item)
            visit(first + item * APART, head[item]);
#pragma unroll 1
        for (int at = first + Items * APART; Lanes == BLOCK && at < padded_k(); at += TOGETHER * APART) {
            float more[TOGETHER][4];
#pragma unroll
            for (int item = 0; item < TOGETHER; ++item)
                source.load(row, at + item * APART, k, more[item]);
#pragma unroll
            for (int item = 0; item < TOGETHER; ++item)
                visit(at + item * APART, more[item]);
        }
    }

    __device__ __forceinline__ void pack_rows(u32 block) const {
        const u32 blocks_per_matrix = ceil_div(rows, BLOCK / Lanes),
                  batch = Source::COUNT > 1 ? block / blocks_per_matrix : 0;
        const int row = (block - batch * blocks_per_matrix) * (BLOCK / Lanes) + threadIdx.x / Lanes;
        const int first = threadIdx.x % Lanes * 4;
        const Source source{region, batch, rows};
        float head[Items][4];
#pragma unroll
        for (int item = 0; item < Items; ++item)
            source.load(row, first + item * Lanes * 4, k, head[item]);
        float largest = 0.0f, least_sum = 0.0f;
        if constexpr (SCALED) {
            for_each(source, row, head, [&](int, const float(&group)[4]) { largest = largest_of(largest, group); });
            largest = across_row<Lanes>(largest, [](float a, float b) { return fmaxf(a, b); });
        }
        const Scaling scaling(largest);
        for_each(source, row, head,
                 [&](int at, const float(&group)[4]) { least_sum += put(batch, row, at, group, scaling); });
        if constexpr (SCALED) {
            least_sum = across_row<Lanes>(least_sum, [](float a, float b) { return a + b; });
            if (first == 0 && row < rows)
                scale_of(batch, row) = {scaling.untouched.inverse, scaling.untouched.least_sum + least_sum};
        }
    }

    struct Span {
        u32 batch;
        int first_row, first_k, end_k;
    };

    // Blocks that follow one another read neighbours in memory.
    __device__ __forceinline__ u32 block_stride_of_spans() const {
        return Source::ALONG_K ? 1 : ceil_div(rows, STRIP);
    }

    __device__ __forceinline__ Span span_of(u32 block) const {
        const u32 strips = ceil_div(rows, STRIP), length = round_up(ceil_div(k, spans), STRIP);
        const u32 strip = (Source::ALONG_K ? block / spans : block) % strips,
                  span = block / block_stride_of_spans() % spans;
        return {block / (strips * spans), static_cast<int>(strip * STRIP), static_cast<int>(span * length),
                min(static_cast<int>((span + 1) * length), k)};
    }

    // The largest magnitude in the span, of the strip's row `threadIdx.x % STRIP`. The sums of underflow start at 0.
    __device__ __forceinline__ float measure(const Span &span, u32 (&of_row)[STRIP]) const {
        if (threadIdx.x < STRIP)
            of_row[threadIdx.x] = 0;
        if (threadIdx.x < STRIP && span.first_k == 0 && span.first_row + threadIdx.x < rows)
            scale_of(span.batch, span.first_row + threadIdx.x).least_sum = 0.0f;
        __syncthreads();
        float largest[4] = {}; // a thread meets four rows: one in each pass, or the same four in all
        for (int at = span.first_k; at < span.end_k; at += STRIP) {
            Tile tile;
            tile.fetch({region, span.batch, rows}, span.first_row, at, k);
#pragma unroll
            for (int i = 0; i < 16; ++i)
                largest[i / 4] =
                    fmaxf(largest[i / 4], fabsf(Source::ALONG_K ? tile.held[i / 4][i % 4] : tile.held[i % 4][i / 4]));
        }
        Tile::for_each([&](int pass, int row, int) {
            atomicMax(&of_row[Source::ALONG_K ? row : row + pass], __float_as_uint(largest[pass]));
        });
        __syncthreads();
        return __uint_as_float(of_row[threadIdx.x % STRIP]);
    }

    __device__ __forceinline__ void measure(u32 block, u32 (&of_row)[STRIP]) const {
        if constexpr (Lanes == 0) {
            const float largest = spans > 1 ? measure(span_of(block), of_row) : 0.0f;
            if (spans > 1 && threadIdx.x < STRIP)
                maxima[i64{block} * STRIP + threadIdx.x] = largest;
        }
    }

    __device__ __forceinline__ void pack_tiles(u32 block, u32 (&of_row)[STRIP],
                                               float (&staged)[STRIP][STRIP + 1]) const {
        const Span span = span_of(block);
        if (SCALED && spans == 1) {
            measure(span, of_row);
        } else if (SCALED) {
            const u32 stride = block_stride_of_spans(), first = block - block / stride % spans * stride;
            if (threadIdx.x < STRIP) {
                float largest = 0.0f;
#pragma unroll 8
                for (int other = 0; other < spans; ++other)
                    largest = fmaxf(largest, maxima[i64{first + other * stride} * STRIP + threadIdx.x]);
                of_row[threadIdx.x] = __float_as_uint(largest);
            }
        }
        const int own_row = threadIdx.x / (STRIP / 4), own_k = threadIdx.x % (STRIP / 4) * 4;
        // Backwards, since what was measured last is the likeliest to be in L2.
        for (int at = (span.end_k - 1) / STRIP * STRIP; at >= span.first_k; at -= STRIP) {
            Tile tile;
            tile.fetch({region, span.batch, rows}, span.first_row, at, k);
            __syncthreads();
            Tile::for_each([&](int pass, int row, int column) {
#pragma unroll
                for (int i = 0; i < 4; ++i)
                    (Source::ALONG_K ? staged[row][column + i] : staged[row + i][column]) = tile.held[pass][i];
            });
            __syncthreads();
#pragma unroll
            for (int pass = 0; pass < 4; ++pass) {
                const int in_strip = own_row + pass * (STRIP / 4), row = span.first_row + in_strip;
                const float *from = &staged[in_strip][own_k];
                const Scaling scaling(SCALED ? __uint_as_float(of_row[in_strip]) : 0.0f);
                float least_sum = put(span.batch, row, at + own_k, {from[0], from[1], from[2], from[3]}, scaling);
                if (SCALED && at + own_k == 0 && row < rows) {
                    scale_of(span.batch, row).inverse = scaling.untouched.inverse;
                    least_sum += scaling.untouched.least_sum;
                }
                // These are whole multiples of a power of two, so their order does not matter.
                if (SCALED && least_sum > 0.0f)
                    atomicAdd(&scale_of(span.batch, row).least_sum, least_sum);
            }
        }
    }

    __device__ __forceinline__ void pack(u32 block, u32 blocks) const {
        if constexpr (Lanes > 0) {
            pack_rows(block);
        } else {
            __shared__ u32 of_row[STRIP];
            __shared__ float staged[STRIP][STRIP + 1];
            pack_tiles(block, of_row, staged);
        }
        for (u32 batch = block; SCALED && batch < Source::COUNT; batch += blocks)
            for (int row = rows + threadIdx.x; row < scales_per_matrix(rows); row += BLOCK)
                scale_of(batch, row) = {};
    }
};

// An operand that is not packed has no blocks. The last block always waits, for the sake of the next launch.
#define PACK_PARAMETERS                                                                                                \
    u8 *a_packed, RowScale *a_scales, float *a_maxima, int m, int a_spans, u8 *b_packed, RowScale *b_scales,           \
        float *b_maxima, int n, int b_spans, int a_blocks, int k, int step_k, u32 *flags, int flag_count,              \
        FUSED_PARAMETERS
#define PACKERS                                                                                                        \
    const fused::Functors region{FUSED_ARGUMENTS};                                                                     \
    const Packer<MatrixA, A_LANES, A_ITEMS> a{region, a_packed, a_scales, a_maxima, m, a_spans, k, step_k};            \
    const Packer<MatrixB, B_LANES, B_ITEMS> b{region, b_packed, b_scales, b_maxima, n, b_spans, k, step_k};            \
    start_next_launch();                                                                                               \
    if (!(blockIdx.x < a_blocks ? A_EARLY : B_EARLY) || blockIdx.x + 1 == gridDim.x)                                   \
    wait_for_previous_launch()

#if SCALED && (A_LANES == 0 || B_LANES == 0)
extern "C" __global__ void __launch_bounds__(BLOCK) measure(PACK_PARAMETERS) {
    __shared__ u32 of_row[STRIP];
    PACKERS;
    if (blockIdx.x < a_blocks)
        a.measure(blockIdx.x, of_row);
    else
        b.measure(blockIdx.x - a_blocks, of_row);
}
#endif

extern "C" __global__ void __launch_bounds__(BLOCK) pack(PACK_PARAMETERS) {
    PACKERS;
    if (blockIdx.x < a_blocks)
        a.pack(blockIdx.x, a_blocks);
    else
        b.pack(blockIdx.x - a_blocks, gridDim.x - a_blocks);
    for (i64 i = i64{blockIdx.x} * BLOCK + threadIdx.x; i < flag_count; i += i64{gridDim.x} * BLOCK)
        flags[i] = 0;
}
