// A tile's sums in the registers of one warpgroup: a fragment of 64 x WGMMA_N for each phase and each unit of filters
// and of positions.
//
//   PIECE   slabs that are multiplied together; they are of one phase
#pragma once

#include "common/wgmma.cuh"
#include "templates/conv/patch.cuh"
#include "templates/conv/sums.cuh"

struct Fragments {
    static constexpr int UNIT_FILTERS = FILTERS_ON_M ? 64 : WGMMA_N, UNIT_POSITIONS = FILTERS_ON_M ? WGMMA_N : 64;
    static constexpr int ACROSS = POSITIONS / UNIT_POSITIONS, UNITS = FILTERS / UNIT_FILTERS * ACROSS;
    using Fragment = float[WGMMA_N / 2];

    Fragment of[PHASES][UNITS] = {};

    __device__ __forceinline__ void pin() {
#pragma unroll
        for (int i = 0; i < PHASES * UNITS; ++i)
            wgmma_pin(of[i / UNITS][i % UNITS]);
    }

    // Where a unit's positions start in the patch.
    static __device__ constexpr u32 start_of(int unit) {
        constexpr int IN_LAYER = BAND ? BAND : POSITIONS;
        const int first = unit % ACROSS * UNIT_POSITIONS;
        return first / IN_LAYER * PATCH_PLANE + first % IN_LAYER;
    }

    // Starts a piece's products with the patch, or with split operands also finishes them.
    template <int Depth, int Piece, u32 Planes>
    __device__ __forceinline__ void multiply(int phase, const void *weights,
                                             const uint4 (&patch)[PARTS][Planes][Patch::VECTORS],
                                             const u32 (&shifts)[Piece]) {
        constexpr u32 VECTORS = Patch::VECTORS, SLAB_VECTORS = sizeof(Slab) / sizeof(uint4);
        const u64 weights_at = wgmma_descriptor<16>(weights, 256, 128);
        const u64 patch_at = wgmma_descriptor<16>(&patch, 128, Planes == 1 ? 0 : VECTORS * sizeof(uint4));
        const auto moved = [](u64 descriptor, u32 by) { return descriptor >> 32 << 32 | u32(u32(descriptor) + by); };
        const auto start = [&](Fragment &sums, int unit, int i, int weight_part, int patch_part, bool accumulate) {
            const u64 w =
                moved(weights_at, (i * PARTS + weight_part) * SLAB_VECTORS + unit / ACROSS * 2 * UNIT_FILTERS);
            const u64 x =
                moved(patch_at, shifts[i / Depth] + start_of(unit) + (patch_part * Planes + i % Depth * 2) * VECTORS);
            wgmma<TYPE>(sums, FILTERS_ON_M ? w : x, FILTERS_ON_M ? x : w, accumulate);
        };
        if constexpr (PARTS == 1) {
            wgmma_fence();
#pragma unroll
            for (int i = 0; i < Piece * Depth * UNITS; ++i)
                start(of[phase][i % UNITS], i % UNITS, i / UNITS, 0, 0, true);
            wgmma_commit();
        } else {
            // The tensor cores truncate their sums. For fp32 accuracy each piece starts from zero, small terms first.
#pragma unroll
            for (int unit = 0; unit < UNITS; ++unit) {
                Fragment own;
                wgmma_fence();
#pragma unroll
                for (int i = 0; i < 3 * Piece * Depth; ++i) {
                    const int term = i / (Piece * Depth);
                    start(own, unit, i % (Piece * Depth), term == 0, term == 1, i > 0);
                }
                wgmma_commit();
                wgmma_wait<0>();
                wgmma_pin(own);
#pragma unroll
                for (int i = 0; i < WGMMA_N / 2; ++i)
                    of[phase][unit][i] += own[i];
            }
        }
    }

    // With SCALED, each filter's sums are multiplied by its factor.
    __device__ __forceinline__ void put(StagedSums &sums, const float *factors, u32 thread) const {
        // A run is a thread's sums that are neighbours in a row of outputs.
        constexpr int PAIR = FILTERS_ON_M ? 2 : 1, RUN = PAIR * PHASES_X, WIDTH = RUN % 4 == 0 ? 4 : 2 - RUN % 2;
        constexpr int PER_FILTER = FILTERS_ON_M ? WGMMA_N / 8 : 2, OWN_FILTERS = WGMMA_N / 2 / PAIR / PER_FILTER;
        constexpr int ALL_OWN = UNITS / ACROSS * OWN_FILTERS;
        constexpr int AT_ONCE = RUN == 1 ? 8 : 1; // for longer runs, ptxas would form all products first, and spill
        const u32 top = thread / WARP_SIZE * 16 + thread % WARP_SIZE / 4, left = thread % 4 * 2;
        const auto filter_of = [&](int f) {
            const int own = f % OWN_FILTERS;
            return f / OWN_FILTERS * UNIT_FILTERS + (FILTERS_ON_M ? top + 8 * own : own / 2 * 8 + left + own % 2);
        };
        float own_factors[AT_ONCE];
#pragma unroll
        for (int f = 0; f < ALL_OWN; ++f) {
            // A load cannot overtake the stores before it, so several are made together.
#pragma unroll
            for (int i = 0; i < AT_ONCE; ++i)
                if (f % AT_ONCE == 0 && f + i < ALL_OWN)
                    own_factors[i] = SCALED ? factors[filter_of(f + i)] : 1.0f;
            const int block = f / OWN_FILTERS, own = f % OWN_FILTERS;
            const u32 filter = filter_of(f);
            const float factor = own_factors[f % AT_ONCE];
            if (BOX_FILTERS < FILTERS && filter >= BOX_FILTERS)
                continue;
            float *const row = &sums.at[filter][(FILTERS_ON_M ? left : top) * PHASES_X];
#pragma unroll
            for (int r = 0; r < PHASES / PHASES_X * ACROSS * PER_FILTER; ++r) {
                const int run = r % PER_FILTER, across = r / PER_FILTER % ACROSS, line = r / PER_FILTER / ACROSS;
                const int first = FILTERS_ON_M ? 4 * run + 2 * own : own / 2 * 4 + 2 * run + own % 2;
                auto *const to = reinterpret_cast<fused::Pack<float, WIDTH> *>(
                    row + line * StagedSums::LINE + (across * UNIT_POSITIONS + 8 * run) * PHASES_X);
                fused::Pack<float, WIDTH> values[RUN / WIDTH];
#pragma unroll
                for (int i = 0; i < RUN; ++i)
                    values[i / WIDTH].at[i % WIDTH] =
                        of[line * PHASES_X + i % PHASES_X][block * ACROSS + across][first + i / PHASES_X] * factor;
#pragma unroll
                for (int i = 0; i < RUN / WIDTH; ++i)
                    to[i] = values[i];
            }
        }
    }
};
