// Applies the epilogue to a tile's sums, which whole warps then store along the output's rows.
//
//   STORE_WIDTH    filters that the functors `finish` and `store` take
//   FILTER_COST    instructions of the epilogue that are the same at all of a filter's positions, as for its bias
//   CLASSES        filters that are so far apart start at the same place in a sector, where that is heeded
//   FIRST_IN_SECTOR, IMAGE_STEP   where the output starts in a sector, and how much further each image does
//   HAS_RUNS       each layer of the box lies together in memory, and is stored from the sector in which it starts
//   SLICES         above 1, each slice of the input channels stores its sums as they are, for add_slices.cuh
#pragma once

#include "templates/conv/sums.cuh"

namespace storing {

constexpr int SECTOR = 8, MOST_VALUES = 18;
// Of a box that is one bunch of filters, only those that exist are taken.
constexpr int IN_CLASS =
    CLASSES == 1 && 8 < OUTPUTS && OUTPUTS < BOX_FILTERS && OUTPUTS <= MOST_VALUES ? OUTPUTS : BOX_FILTERS / CLASSES;
constexpr int APART = STORE_WIDTH * CLASSES;
// Lanes go along lines of so many rows, which have OWN outputs to store.
constexpr int ROWS = HAS_RUNS ? BOX_H : 1;
constexpr int OWN = HAS_RUNS ? round_up(ROWS * OUT_W + SECTOR - 1, SECTOR) : BOX_W - OVERLAP * PHASES_X;
constexpr int STRETCHES = ceil_div(Output::LINES / ROWS * OWN, WARP_SIZE);

// What a thread takes at once. Its filters share the cost of finding a position, and its positions FILTER_COST.
struct Share {
    int filters, positions;

    __host__ __device__ constexpr int of_filter() const {
        return ceil_div(STRETCHES, positions);
    }

    __host__ __device__ constexpr int count() const {
        return IN_CLASS * CLASSES / filters * of_filter();
    }

    __host__ __device__ constexpr int instructions() const {
        constexpr int OF_POSITION = 30, OF_OUTPUT = 8;
        return ceil_div(count(), FINISHERS / WARP_SIZE) *
               (positions * OF_POSITION + filters * FILTER_COST + positions * filters * OF_OUTPUT);
    }
};

__host__ __device__ constexpr Share best_share() {
    Share best{0, 1};
    for (int filters = IN_CLASS % 16 == 0 ? 16 : MOST_VALUES; filters > 0; --filters) {
        if (IN_CLASS % filters != 0 || filters % STORE_WIDTH != 0)
            continue;
        best.filters = best.filters ? best.filters : filters;
        for (int positions = 2; FILTER_COST > 1 && positions <= 4 && positions * STORE_WIDTH <= MOST_VALUES;
             ++positions) {
            if (Share{filters, positions}.instructions() < best.instructions())
                best = {filters, positions};
        }
    }
    return best;
}

constexpr int TOGETHER = best_share().filters, SPREAD = best_share().positions, PIECES = TOGETHER / STORE_WIDTH;
// From this piece on, a thread's filters may lie past the last.
constexpr int FIRST_RAGGED = OUTPUTS % (TOGETHER * CLASSES) ? OUTPUTS % (TOGETHER * CLASSES) / APART : PIECES;

// As many as the registers hold, with what belongs to their filters.
__host__ __device__ constexpr int pieces_at_once() {
    constexpr int SPARE = OTHER_REGISTERS - 24 - 4 * SPREAD, OF_PIECE = STORE_WIDTH * (SPREAD + FILTER_COST / 12);
    int most = PIECES;
    while (SPREAD > 1 && most > 1 && (most * OF_PIECE > SPARE || most * SPREAD * STORE_WIDTH > MOST_VALUES))
        --most;
    return ceil_div(PIECES, ceil_div(PIECES, most));
}

// With a few filters more than a multiple of 8, most warps need not compute the ragged pieces at all.
__host__ __device__ constexpr int first_skipped() {
    return OUTPUTS > 8 && OUTPUTS % 8 > 0 && FIRST_RAGGED > 0 ? FIRST_RAGGED : PIECES;
}

__host__ __device__ constexpr int pieces_from(int first) {
    const int rest = (first < first_skipped() ? first_skipped() : PIECES) - first;
    return rest < pieces_at_once() ? rest : pieces_at_once();
}

// A sector that is written in part must be read from memory first, so each belongs to one warp.
__device__ __forceinline__ Output output_at(const OutputTile &tile, u32 filter, u32 index, u32 images) {
    const Output start(tile, index / OWN * ROWS, 0, images);
    const u32 line = ((tile.group * OUTPUTS + filter) * OUT_D + start.z) * OUT_H + (FLAT ? 0 : start.y);
    const u32 place = FIRST_IN_SECTOR + start.image * IMAGE_STEP + line * OUT_W;
    const u32 along = OVERLAP * PHASES_X + index % OWN - (HAS_RUNS || OVERLAP > 0 ? place % SECTOR : 0);
    const u32 down = HAS_RUNS ? along / OUT_W : 0;
    Output output(tile, index / OWN * ROWS + down, along - down * OUT_W, images);
    output.exists &= down < ROWS;
    return output;
}

// Count pieces from First on. Outputs that do not exist are computed elsewhere, so that no branch keeps the loads
// apart.
template <int First, int Count>
__device__ __forceinline__ void store_pieces(const fused::Functors &region, const StagedSums &sums,
                                             const OutputTile &tile, u32 row, const Output (&outputs)[SPREAD],
                                             u32 images, float *partials) {
    const u32 first = tile.filter_block * FILTERS + row;
    float values[Count * SPREAD][STORE_WIDTH];
#pragma unroll
    for (int item = 0; item < Count * SPREAD; ++item) {
        const int piece = First + item / SPREAD;
        const Output &at = outputs[item % SPREAD];
        const fused::Index filter = fused::Index{first} + piece * APART;
        const bool is = SPREAD == 1 || at.exists;
#pragma unroll
        for (int i = 0; i < STORE_WIDTH; ++i)
            values[item][i] = sums.at[row + piece * APART + i][is ? StagedSums::place_of(at) : 0];
        if constexpr (SLICES == 1)
            region.finish(is ? at.image : tile.image, tile.group,
                          piece >= FIRST_RAGGED && filter >= OUTPUTS ? first : filter, is ? at.z : 0, is ? at.y : 0,
                          is ? at.x : 0, values[item]);
    }
#pragma unroll
    for (int item = 0; item < Count * SPREAD; ++item) {
        const int piece = First + item / SPREAD;
        const Output &at = outputs[item % SPREAD];
        const fused::Index filter = fused::Index{first} + piece * APART;
        if ((piece >= FIRST_RAGGED && filter >= OUTPUTS) || (SPREAD > 1 && !at.exists))
            continue;
        if constexpr (SLICES == 1)
            region.store(at.image, tile.group, filter, at.z, at.y, at.x, values[item]);
        const i64 map = ((i64{tile.slice} * images + at.image) * GROUPS + tile.group) * OUTPUTS + filter;
#pragma unroll
        for (int i = 0; i < STORE_WIDTH && SLICES > 1; ++i)
            partials[(((map + i) * OUT_D + at.z) * OUT_H + at.y) * OUT_W + at.x] = values[item][i];
    }
    constexpr int NEXT = First + Count;
    if constexpr (NEXT < PIECES) {
        if (NEXT < first_skipped() || first + NEXT * APART < OUTPUTS)
            store_pieces<NEXT, pieces_from(NEXT)>(region, sums, tile, row, outputs, images, partials);
    }
}

__device__ __forceinline__ void run(const fused::Functors &region, const StagedSums &sums, const OutputTile &tile,
                                    u32 images, float *partials, u32 thread) {
    constexpr int OF_FILTER = best_share().of_filter(), COUNT = best_share().count();
#pragma unroll 1
    for (u32 item = warp_index(); item < COUNT; item += FINISHERS / WARP_SIZE) {
        const u32 bunch = item / OF_FILTER, row = bunch / CLASSES * TOGETHER * CLASSES + bunch % CLASSES;
        const u32 index = item % OF_FILTER * SPREAD * WARP_SIZE + thread % WARP_SIZE;
        const u32 first = tile.filter_block * FILTERS + row;
        Output outputs[SPREAD];
        bool has_output = false;
#pragma unroll
        for (int i = 0; i < SPREAD; ++i) {
            outputs[i] = output_at(tile, first, index + i * WARP_SIZE, images);
            has_output |= outputs[i].exists;
        }
        if (has_output && (OUTPUTS % BOX_FILTERS == 0 || first < OUTPUTS))
            store_pieces<0, pieces_from(0)>(region, sums, tile, row, outputs, images, partials);
    }
}

} // namespace storing
