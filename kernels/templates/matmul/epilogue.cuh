// The epilogue of the GEMM cores (see gemm/tile.cuh) for a region, from generated functors `finish` and `store`.
//
//   STORE_WIDTH    the columns that they take; it divides n. Where a fragment's runs are narrower, lanes exchange them
//   PARTIAL        stores each slice's sums as they are, for add_slices.cuh to finish
//   SWAPPED        the core forms the result's transpose. STORE_WIDTH of a fragment's rows are then neighbours
//   COLUMN_BYTES   of each of `column_values`, such as a bias, which the functors will read; 0 if there are none
//   GATED          a fragment's runs are followed by as many of the gate's second half (see gate.cuh)
//   GROUP_VALUES   the most sums that are finished before the first of them is stored
//   JOINED_ROWS    the lanes of up to so many rows of a tensor core trade sums, so that a store covers more of one row
//   PART           if defined, a statistic or norm of lines comes first (see lines.cuh). KEEPS_TERMS stores its terms
//   OVERLAP        rows are stored in whole sectors, though STORE_WIDTH does not divide n (see sectors.cuh)
//   FINISHES       the functors take each value; not with PARTIAL, or a statistic
#pragma once

#include "common/opaque.cuh"
#include "gemm/tile.cuh"
#include "templates/matmul/gate.cuh"
#if FUSED_OPERANDS
#include "templates/matmul/operands.cuh"
#endif
#ifdef PART
#include "templates/matmul/lines.cuh"
#endif
#if OVERLAP
#include "templates/matmul/sectors.cuh"
#endif

#define EPILOGUE_PARAMETERS float *partials, const void *column_values, FUSED_PARAMETERS
#define EPILOGUE_ARGUMENTS                                                                                             \
    partials, column_values, fused::Functors {                                                                         \
        FUSED_ARGUMENTS                                                                                                \
    }

struct Epilogue {
    float *partials;
    const void *column_values;
    fused::Functors region;

    struct Piece {
        int row, column;
        float values[STORE_WIDTH];
    };

    static __device__ __forceinline__ int rows(const Problem &problem) {
        return SWAPPED ? problem.n : problem.m;
    }

    static __device__ __forceinline__ int columns(const Problem &problem) {
        return SWAPPED ? problem.m : problem.n;
    }

    __device__ __forceinline__ void prefetch(const Problem &problem, const Tile &tile) const {
#if COLUMN_BYTES
        using Value = fused::Pack<u8, COLUMN_BYTES>;
        prefetch_range<(SWAPPED ? TILE_M : TILE_N)>(static_cast<const Value *>(column_values),
                                                    SWAPPED ? tile.row : tile.column, columns(problem));
#endif
    }

    // The piece of row `i` that starts with the thread's column `first`.
    template <typename Fragment>
    static __device__ __forceinline__ Piece piece_of(Fragment &fragment, int i, int first) {
        const int run = first / Fragment::WIDTH;
        Piece piece{fragment.row(i), fragment.column(run) + first % Fragment::WIDTH};
        if constexpr (STORE_WIDTH <= Fragment::WIDTH) {
#pragma unroll
            for (int w = 0; w < STORE_WIDTH; ++w)
                piece.values[w] = fragment.at(i, run, first % Fragment::WIDTH + w);
        } else {
            // Of two runs, an even lane takes the first and its neighbour the second.
            const bool odd = threadIdx.x % 2;
            piece.column = odd ? fragment.column(run + 1) - 2 : piece.column;
#pragma unroll
            for (int w = 0; w < 2; ++w) {
                const float left = fragment.at(i, run, w), right = fragment.at(i, run + 1, w);
                const float received = __shfl_xor_sync(ALL_LANES, odd ? left : right, 1);
                piece.values[w] = odd ? received : left;
                piece.values[2 + w] = odd ? right : received;
            }
        }
        return piece;
    }

    template <typename Fragment> static __device__ __forceinline__ Piece piece_at(Fragment &fragment, int index) {
        if constexpr (SWAPPED) {
            const int i = index * STORE_WIDTH % Fragment::ROWS, c = index * STORE_WIDTH / Fragment::ROWS;
            Piece piece{fragment.column(c / Fragment::WIDTH) + c % Fragment::WIDTH, fragment.row(i)};
#pragma unroll
            for (int w = 0; w < STORE_WIDTH; ++w)
                piece.values[w] = fragment.at(i + w, c / Fragment::WIDTH, c % Fragment::WIDTH);
            return piece;
        } else {
            return piece_of(fragment, index % Fragment::ROWS, index / Fragment::ROWS * STORE_WIDTH);
        }
    }

    __device__ __forceinline__ void store(const Problem &problem, const Tile &tile, const Piece &piece) const {
#if PARTIAL
        using Run = fused::Pack<float, STORE_WIDTH>;
        const i64 row = (i64{tile.slice} * BATCHES + tile.batch) * rows(problem) + piece.row;
        Run run;
#pragma unroll
        for (int w = 0; w < STORE_WIDTH; ++w)
            run.at[w] = piece.values[w];
        *reinterpret_cast<Run *>(partials + row * columns(problem) + piece.column) = run;
#elif KEEPS_TERMS
        region.store((fused::Index{tile.batch} * rows(problem) + piece.row) * columns(problem) + piece.column,
                     piece.values);
#elif OVERLAP
        Sectors{region, problem, tile}.store(piece.row, piece.column, piece.values);
#elif FINISHES
        region.store(tile.batch, piece.row, piece.column, piece.values);
#endif
    }

    static constexpr __host__ __device__ int largest_divisor(int number, int limit) {
        return number % limit == 0 ? limit : largest_divisor(number, limit - 1);
    }

    // Lanes that differ in `lane_bit` have different rows, and trade so that each has one column of both. Of two pieces
    // that are Apart in the group, the first is then in the upper row and the second in the lower.
    template <int Apart, int Count>
    static __device__ __forceinline__ void join_rows(Piece (&pieces)[Count], int lane_bit) {
        const bool is_lower = threadIdx.x & lane_bit;
        const int distance = abs(__shfl_xor_sync(ALL_LANES, pieces[0].row, lane_bit) - pieces[0].row);
#pragma unroll
        for (int i = 0; i < Count / 2; ++i) {
            Piece &first = pieces[i / Apart * 2 * Apart + i % Apart], &second = (&first)[Apart];
            first.column = second.column = is_lower ? second.column : first.column;
            first.row -= is_lower ? distance : 0;
            second.row = first.row + distance;
#pragma unroll
            for (int w = 0; w < STORE_WIDTH; ++w) {
                float &left = first.values[w], &right = second.values[w];
                const float received = __shfl_xor_sync(ALL_LANES, is_lower ? left : right, lane_bit);
                left = is_lower ? received : left;
                right = is_lower ? right : received;
            }
        }
    }

    // No load can overtake a store, so a group of pieces is finished before the first of them is stored.
    template <typename Fragment>
    __device__ __forceinline__ void finish(const Problem &problem, const Tile &tile, Fragment &fragment) const {
#ifdef PART
        Lines<Fragment>{region, problem, tile.batch, fragment}.run(partials);
        if (!FINISHES && !KEEPS_TERMS)
            return;
#endif
#if OVERLAP
        Sectors{region, problem, tile}.align(fragment);
#endif
        constexpr int IN_ROW = (Fragment::RUNS - OVERLAP / 8) * Fragment::WIDTH / STORE_WIDTH;
        constexpr int PIECES = Fragment::ROWS * IN_ROW;
        constexpr int JOINED = IN_ROW % JOINED_ROWS == 0 ? JOINED_ROWS : IN_ROW & -IN_ROW;
        constexpr int UNIT = Fragment::ROWS * JOINED;
        constexpr int UNITS = PIECES / UNIT, MOST = ceil_div(GROUP_VALUES, UNIT * STORE_WIDTH);
        // Tiles of in-between widths may have no such divisor, so their last group is short.
        constexpr int GROUP =
            UNIT * (TILE_N % 32 == 0 ? largest_divisor(UNITS, MOST) : ceil_div(UNITS, ceil_div(UNITS, MOST)));
        [[maybe_unused]] const auto inside = [&](const Piece &piece) {
            return make_int2(min(piece.row, rows(problem) - 1), min(piece.column, columns(problem) - STORE_WIDTH));
        };
#pragma unroll
        for (int first = 0; first < PIECES; first += GROUP) {
            Piece pieces[GROUP];
#pragma unroll
            for (int i = 0; i < GROUP; ++i) {
                pieces[i] = piece_at(fragment, (first + i) % PIECES);
#if GATED
                apply_gate(region, inside(pieces[i]).x, inside(pieces[i]).y, problem.n, pieces[i].values,
                           piece_at(fragment, PIECES + first + i).values);
#endif
            }
            if constexpr (JOINED >= 2)
                join_rows<Fragment::ROWS>(pieces, 4);
            if constexpr (JOINED >= 4)
                join_rows<2 * Fragment::ROWS>(pieces, 8);
            if constexpr (JOINED >= 8)
                join_rows<4 * Fragment::ROWS>(pieces, 16);
#if OVERLAP
#pragma unroll
            for (Piece &piece : pieces)
                Sectors{region, problem, tile}.finish(piece.row, piece.column, piece.values);
#elif FINISHES
#pragma unroll
            for (Piece &piece : pieces)
                region.finish(tile.batch, inside(piece).x, inside(piece).y, piece.values);
#endif
#pragma unroll
            for (int i = 0; i < GROUP && first + i < PIECES; ++i) {
                Piece &piece = pieces[i];
                // Keeps the work out of the branch, so that that of several pieces overlaps.
#pragma unroll
                for (float &value : piece.values)
                    make_opaque(value);
                if (piece.row < rows(problem) && piece.column < columns(problem))
                    store(problem, tile, piece);
            }
        }
    }
};
