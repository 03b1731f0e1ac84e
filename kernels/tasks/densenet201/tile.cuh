// The pixels that a block of a dense layer computes, and their path from shared memory to the output.
//
// A tile is a strip of the image, PITCH slots wide, whose slot 0 is the column before its first. Slots are numbered row
// by row, and 16 in a row of those numbers are the rows of a product. The window in shared memory is the raw tile with
// one more row above and below; batch norm, ReLU, padding and rounding are applied on the way to the registers.
// The filter's three rows are three products, on slots one row apart. Its three columns lie side by side in each
// product, which makes it wide enough for the tensor cores, and shuffles add them up at the end.
//
// PITCH        16, for strips of 14 columns; or 8, for a whole map of at most 7
// WARP_RUNS    runs of 16 slots that a warp computes
// TILE_WARPS   warps that a tile is divided among
#pragma once

#include "tasks/densenet201/packed.cuh"

static_assert(PITCH == 16 || PITCH == 8);
constexpr int RUN = 16;
constexpr int STRIP = PITCH == 16 ? 14 : 7;
constexpr int RUN_ROWS = RUN / PITCH;
constexpr int TILE_ROWS = TILE_WARPS * WARP_RUNS * RUN_ROWS;
constexpr int WINDOW_SLOTS = (TILE_ROWS + 2) * PITCH;
// A warp reads the window in octets of eight slots, a quad for each lane. Two octets that start a row make an operand.
constexpr int OCTETS = 2 * WARP_RUNS + 2 * PITCH / 8;
constexpr int OPERANDS = (WARP_RUNS - 1) * RUN_ROWS + TAPS;
// A warp's results are pieces of one quad a lane: [run][octet of the run][chunk].
constexpr int WARP_PIECES = WARP_RUNS * 2 * GROWTH_CHUNKS;
// The tensor cores truncate, and that bias adds up from layer to layer. For the accuracy of fp32, each chunk's sums
// start from zero and ordinary additions take them over.
constexpr bool TAKES_OVER = SPLITS || HOW == Method::fma;

struct alignas(128) Stage {
    Quad window[WINDOW_SLOTS * CHUNK_QUADS];
    PackedChunk packed;
};

__device__ __forceinline__ int image_tiles(const Maps &maps) {
    return ceil_div(maps.size, STRIP) * ceil_div(maps.size, TILE_ROWS);
}

// Tiles are numbered by (image, band of rows, strip).
struct Tile {
    int image;
    int row, column; // of slot 0

    __device__ __forceinline__ Tile(const Maps &maps, u32 index) {
        const u32 strips = ceil_div(maps.size, STRIP), bands = ceil_div(maps.size, TILE_ROWS);
        image = index / strips / bands;
        row = index / strips % bands * TILE_ROWS;
        column = int(index % strips) * STRIP - 1;
    }

    // Whether this lane's quad of a piece is an output.
    __device__ __forceinline__ bool holds(const Maps &maps, u32 piece, u32 lane) const {
        const u32 slot = piece / GROWTH_CHUNKS * 8 + lane / 4;
        return slot % PITCH - 1 < STRIP && maps.contains(row + slot / PITCH, column + slot % PITCH);
    }

    // If it is, calls `write(index)` with its place among the new channels.
    template <typename Write>
    __device__ __forceinline__ void place(const Maps &maps, u32 piece, u32 lane, Write write) const {
        const u32 slot = piece / GROWTH_CHUNKS * 8 + lane / 4;
        if (holds(maps, piece, lane))
            write(piece % GROWTH_CHUNKS * maps.chunk_quads() +
                  maps.pixel(image, row + slot / PITCH, column + slot % PITCH) + lane % 4);
    }
};

// A lane's view of the window.
struct Reader {
    int first_quad;
    bool inside[OCTETS]; // padding comes after the batch norm and ReLU

    __device__ __forceinline__ Reader(const Maps &maps, const Tile &tile, u32 warp, u32 lane)
        : first_quad(warp * WARP_RUNS * RUN * CHUNK_QUADS + lane) {
#pragma unroll
        for (int octet = 0; octet < OCTETS; ++octet)
            inside[octet] = maps.contains(tile.row - 1 + warp * WARP_RUNS * RUN_ROWS + octet * 8 / PITCH,
                                          tile.column + octet * 8 % PITCH + lane / 4);
    }

    // The words of one product for a quad, which is padding, and may be garbage, unless `counts`.
    static __device__ __forceinline__ uint2 words(Quad raw, const PackedNorm &norm, bool counts, int product) {
        uint2 pair;
#if HALF_FEATURES
        pair = norm.activate(raw);
#else
        if constexpr (HOW == Method::tf32 || HOW == Method::split) {
            const float4 x = norm.apply(raw);
            if constexpr (HOW == Method::split) {
                // As unsigned numbers, negative values lie above the limit too, so this is also the ReLU.
                const auto corrected = [&](float term) {
                    return counts && __float_as_uint(term) < __float_as_uint(CORRECTED_BELOW) ? term : 0;
                };
                if (product < CORRECTIONS)
                    return correction_words<Side::pixels>(each(x, corrected), product);
            }
            pair = make_uint2(__float_as_uint(relu_tf32(product % 2 ? x.z : x.x)),
                              __float_as_uint(relu_tf32(product % 2 ? x.w : x.y)));
        } else {
            pair = operand_words<Side::pixels>(norm.activate(raw), product);
        }
#endif
        return make_uint2(counts ? pair.x : 0, counts ? pair.y : 0);
    }

    // The operands of one chunk. Run r and row y of the filter take operand r * RUN_ROWS + y.
    __device__ __forceinline__ void read(u32 (&operands)[OPERANDS][PRODUCTS][4], const Stage &stage) const {
        const PackedNorm norm = stage.packed.norms[first_quad % CHUNK_QUADS];
#pragma unroll
        for (int operand = 0; operand < OPERANDS; ++operand)
#pragma unroll
            for (int half = 0; half < 2; ++half) {
                const int octet = operand * PITCH / 8 + half;
                const Quad raw = stage.window[first_quad + octet * WARP_SIZE];
#pragma unroll
                for (int product = 0; product < PRODUCTS; ++product) {
                    const uint2 pair = words(raw, norm, inside[octet], product);
                    operands[operand][product][half] = pair.x;
                    operands[operand][product][half + 2] = pair.y;
                }
            }
    }
};

// A warp's sums in the layout of its products.
using Sums = float[WARP_RUNS][COLUMNS / 2];

// Adds to each slot of `pieces` the left tap's sum of the slot before, its own middle tap's and the right tap's of the
// slot after. The last slot of a run is no output, or has only padding after it, for which the run's own padding
// slot stands in: its sums are zero, or NaN where a weight is not finite.
__device__ __forceinline__ void add_taps(float4 (&pieces)[WARP_PIECES], const Sums &sums, int lane) {
    constexpr int TAP_SUMS = GROWTH / 2;
    const bool first = lane < 4, last = lane >= WARP_SIZE - 4;
#pragma unroll
    for (int run = 0; run < WARP_RUNS; ++run)
#pragma unroll
        for (int chunk = 0; chunk < GROWTH_CHUNKS; ++chunk) {
            float upper[4], lower[4];
#pragma unroll
            for (int channel = 0; channel < 4; ++channel) {
                const float *left = &sums[run][chunk * 8 + channel / 2 * 4 + channel % 2];
                const float *middle = left + TAP_SUMS, *right = middle + TAP_SUMS;
                const int before = (lane + WARP_SIZE - 4) % WARP_SIZE, after = (lane + 4) % WARP_SIZE;
                upper[channel] = middle[0] + __shfl_sync(ALL_LANES, left[0], before) +
                                 __shfl_sync(ALL_LANES, first ? right[2] : right[0], after);
                lower[channel] = middle[2] + __shfl_sync(ALL_LANES, last ? left[0] : left[2], before) +
                                 __shfl_sync(ALL_LANES, right[2], after);
            }
            add_to(pieces[2 * run * GROWTH_CHUNKS + chunk], make_float4(upper[0], upper[1], upper[2], upper[3]));
            add_to(pieces[(2 * run + 1) * GROWTH_CHUNKS + chunk], make_float4(lower[0], lower[1], lower[2], lower[3]));
        }
}
