// The epilogue of linear_gelu. A is x and B is the weight, and out = GELU(C + bias).
//
//   PARTIAL      stores each slice's sums as they are, in out[slice], for add_slices.cu to finish
//   N_DIVISOR    divides n, which spares the kernel a look if a fragment's WIDTH divides it
#pragma once

#include "common/gelu.cuh"
#include "common/opaque.cuh"
#include "gemm/tile.cuh"

#define EPILOGUE_PARAMETERS const float *bias, float *out
#define EPILOGUE_ARGUMENTS bias, out

template <int WIDTH> struct alignas(4 * WIDTH) Run { float values[WIDTH]; };

struct Epilogue {
    const float *bias;
    float *out;

    __device__ __forceinline__ void prefetch(const Problem &problem, const Tile &tile) const {
        if (!PARTIAL)
            prefetch_range<TILE_N>(bias, tile.column, problem.n);
    }

    // Stores the fragment in pieces of WIDTH columns, each of which is wholly inside C or wholly outside.
    template <int WIDTH, typename Fragment>
    __device__ __forceinline__ void store(const Problem &problem, float *matrix, Fragment &fragment) const {
        constexpr int PIECES = Fragment::RUNS * Fragment::WIDTH / WIDTH;
        const auto column = [&](int c) { return fragment.column(c / Fragment::WIDTH) + c % Fragment::WIDTH; };

        // All of the bias is loaded before the first store, which no later load could overtake.
#pragma unroll
        for (int piece = 0; piece < PIECES && !PARTIAL; ++piece) {
            const int first = piece * WIDTH;
            const Run<WIDTH> run = *reinterpret_cast<const Run<WIDTH> *>(bias + min(column(first), problem.n - WIDTH));
#pragma unroll
            for (int i = 0; i < Fragment::ROWS; ++i)
#pragma unroll
                for (int c = first; c < first + WIDTH; ++c)
                    fragment.at(i, c / Fragment::WIDTH, c % Fragment::WIDTH) += run.values[c - first];
        }
#pragma unroll
        for (int i = 0; i < Fragment::ROWS; ++i) {
            float *line = matrix + i64{fragment.row(i)} * problem.n;
            const int columns = fragment.row(i) < problem.m ? problem.n : 0;
#pragma unroll
            for (int first = 0; first < PIECES * WIDTH; first += WIDTH) {
                Run<WIDTH> run;
#pragma unroll
                for (int c = first; c < first + WIDTH; ++c) {
                    const float sum = fragment.at(i, c / Fragment::WIDTH, c % Fragment::WIDTH);
                    run.values[c - first] = PARTIAL ? sum : gelu(sum);
                    // Keeps the GELU out of the branch below, so that those of several pieces overlap.
                    make_opaque(run.values[c - first]);
                }
                if (column(first) < columns)
                    *reinterpret_cast<Run<WIDTH> *>(line + column(first)) = run;
            }
        }
    }

    template <typename Fragment>
    __device__ __forceinline__ void finish(const Problem &problem, const Tile &tile, Fragment &fragment) const {
        float *matrix = out + (PARTIAL ? i64{tile.slice} * problem.m * problem.n : 0);
        if (N_DIVISOR % Fragment::WIDTH == 0 || problem.n % Fragment::WIDTH == 0)
            store<Fragment::WIDTH>(problem, matrix, fragment);
        else
            store<1>(problem, matrix, fragment);
    }
};
