// The operands of a product, as generated functors `a` and `b` give them: stacks of matrices with k in each row.
//
//   A_ALONG_K   neighbours in memory are neighbours in k, and not in the rows
//   A_WIDTH     how many of them the functor takes: 4, or 1
//   A_BATCHES   matrices in the stack; all three likewise for B
#pragma once

#include "common/types.cuh"

template <bool IsB> struct Matrix {
    static constexpr bool ALONG_K = IsB ? B_ALONG_K : A_ALONG_K;
    static constexpr int WIDTH = IsB ? B_WIDTH : A_WIDTH, COUNT = IsB ? B_BATCHES : A_BATCHES;

    const fused::Functors &region;
    u32 batch;
    int rows;

    // Four neighbours, which are zero beyond the rows and from `k_end` on.
    __device__ __forceinline__ void load(int row, int k, int k_end, float (&values)[4]) const {
#pragma unroll
        for (int first = 0; first < 4; first += WIDTH) {
            const int own_row = row + (ALONG_K ? 0 : first), own_k = k + (ALONG_K ? first : 0);
            float piece[WIDTH] = {};
            if (own_row < rows && own_k < k_end) {
                if constexpr (IsB)
                    region.b(batch % COUNT, own_row, own_k, piece);
                else
                    region.a(batch % COUNT, own_row, own_k, piece);
            }
#pragma unroll
            for (int i = 0; i < WIDTH; ++i)
                values[first + i] = piece[i];
        }
    }
};

using MatrixA = Matrix<false>;
using MatrixB = Matrix<true>;

// A thread's share of Rows x Depth values, on their way to shared memory. Where the rows are contiguous, RowLanes
// neighbouring threads take the same k.
template <typename Source, int Rows, int Depth, int Threads, int RowLanes = Rows / 4> struct Share {
    static constexpr int PIECES = Rows * Depth / 4, PASSES = ceil_div(PIECES, Threads);

    float held[PASSES][4];

    // Calls visit(pass, row, k) with the first value of each piece.
    template <typename Visit> static __device__ __forceinline__ void for_each(Visit visit) {
#pragma unroll
        for (int pass = 0; pass < PASSES; ++pass) {
            const u32 piece = threadIdx.x % Threads + pass * Threads;
            if (PIECES % Threads != 0 && piece >= PIECES)
                break;
            if constexpr (Source::ALONG_K)
                visit(pass, piece / (Depth / 4), piece % (Depth / 4) * 4);
            else
                visit(pass, (piece / (RowLanes * Depth) * RowLanes + piece % RowLanes) * 4, piece / RowLanes % Depth);
        }
    }

    __device__ __forceinline__ void fetch(const Source &source, int first_row, int first_k, int k_end) {
        for_each([&](int pass, int row, int k) { source.load(first_row + row, first_k + k, k_end, held[pass]); });
    }

    // place(row, k) is a value's address. Aligned groups of four are contiguous there: along k, or else along the rows.
    template <bool AlongK, typename Place> __device__ __forceinline__ void store(Place place) const {
        for_each([&](int pass, int row, int k) {
            const float(&values)[4] = held[pass];
            if constexpr (AlongK == Source::ALONG_K) {
                *reinterpret_cast<float4 *>(place(row, k)) = make_float4(values[0], values[1], values[2], values[3]);
            } else {
#pragma unroll
                for (int i = 0; i < 4; ++i)
                    *(Source::ALONG_K ? place(row, k + i) : place(row + i, k)) = values[i];
            }
        });
    }
};
