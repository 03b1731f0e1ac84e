// Statistics and norms of lines that lie along a fragment's rows, for epilogue.cuh. The functor `terms` makes what they
// are taken of.
//
//   LENGTH       columns in a line: all of them, or a divisor
//   PART         a power of two: the columns of a line that one warp takes together
//   RAGGED       the last part of a row hangs over
//   TERM_WIDTH   columns in one call of `terms`
//   FORM         if defined, a line is one part, and that is applied to its terms
//   MERGES       parts are left for merge_lines.cuh. Otherwise a line is one part, and is finished here
#pragma once

#include "gemm/tile.cuh"
#include "templates/lanes.cuh"
#include "templates/statistics.cuh"

template <typename Fragment> struct Lines {
    static constexpr int WIDTH = Fragment::WIDTH, COUNT = Fragment::RUNS * WIDTH;
    static constexpr int COLUMN_LANES = ~Fragment::ROW_LANES & (WARP_SIZE - 1), SPACING = COLUMN_LANES & -COLUMN_LANES;
    // Of a part, the lanes that share it and the columns of each.
    static constexpr int MOST_LANES = COLUMN_LANES / SPACING + 1;
    static constexpr int LANES = PART / WIDTH < MOST_LANES ? ceil_div(PART, WIDTH) : MOST_LANES, OWN = PART / LANES;
    static_assert(COUNT % OWN == 0);

    const fused::Functors &region;
    const Problem &problem;
    const u32 batch;
    Fragment &fragment;

    __device__ __forceinline__ int column(int c) const {
        return fragment.column(c / WIDTH) + c % WIDTH;
    }

    __device__ __forceinline__ float &at(int i, int c) const {
        return fragment.at(i, c / WIDTH, c % WIDTH);
    }

    __device__ __forceinline__ void make_terms(int i, int first) const {
        const int row = min(fragment.row(i), problem.m - 1), inside = min(column(first), problem.n - TERM_WIDTH);
        float sums[TERM_WIDTH], terms[TERM_WIDTH];
#pragma unroll
        for (int w = 0; w < TERM_WIDTH; ++w)
            sums[w] = at(i, first + w);
        region.terms(batch, SWAPPED ? inside : row, SWAPPED ? row : inside, sums, terms);
#pragma unroll
        for (int w = 0; w < TERM_WIDTH; ++w)
            at(i, first + w) = terms[w];
    }

    __device__ __forceinline__ Statistic statistic_of(int i, int first) const {
        float terms[OWN];
        int count = 0;
#pragma unroll
        for (int c = 0; c < OWN; ++c) {
            terms[c] = at(i, first + c);
            count += !RAGGED || column(first + c) < problem.n;
        }
        Statistic statistic = Statistic::empty();
        statistic.add(terms, count, 0);
        merge_lanes<LANES, SPACING>(statistic);
        return statistic;
    }

#ifdef FORM
    __device__ __forceinline__ void finish(int i, int first, float *) const {
        const auto form = FORM::of(statistic_of(i, first));
#pragma unroll
        for (int c = first; c < first + OWN; ++c)
            at(i, c) = form(at(i, c));
    }
#else
    __device__ __forceinline__ void finish(int i, int first, float *partials) const {
        using fused::Index;
        const Statistic statistic = statistic_of(i, first);
        const u32 row = fragment.row(i), start = column(first), in_row = u32(problem.n) / LENGTH;
        if (threadIdx.x / SPACING % LANES > 0 || row >= problem.m || start >= problem.n)
            return;
        const Index line = SWAPPED ? (Index{batch} * in_row + start / LENGTH) * problem.m + row
                                   : (Index{batch} * problem.m + row) * in_row + start / LENGTH;
#if MERGES
        const u64 lines = u64{BATCHES} * problem.m * in_row;
        reinterpret_cast<fused::Pack<Statistic, 1> *>(partials)[start % LENGTH / PART * lines + line] = {statistic};
#else
        float result[1] = {result_of(statistic)};
        region.finish(line, result);
        region.store(line, result);
#endif
    }
#endif

    // Leaves the terms in the fragment, or what FORM makes of them. No load could overtake a store, so all come first.
    __device__ __forceinline__ void run(float *partials) const {
#pragma unroll
        for (int i = 0; i < Fragment::ROWS * COUNT / TERM_WIDTH; ++i)
            make_terms(i % Fragment::ROWS, i / Fragment::ROWS * TERM_WIDTH);
#pragma unroll
        for (int i = 0; i < Fragment::ROWS * COUNT / OWN; ++i)
            finish(i % Fragment::ROWS, i / Fragment::ROWS * OWN, partials);
    }
};
