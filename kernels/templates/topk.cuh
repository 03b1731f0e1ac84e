// The positions of the first RANKS elements of each line, if it were sorted. Each thread offers its best, the team
// picks one, and the thread that offered it looks for its next.
#pragma once

#include "templates/batches.cuh"
#include "templates/ranking.cuh"

template <bool IsLast>
__device__ __forceinline__ void search(const Batch<IsLast> &batch, const Offer (&picked)[OWN], Offer (&offers)[OWN]) {
#pragma unroll
    for (int vector = 0; vector < batch.COUNT; ++vector) {
#pragma unroll
        for (int i = 0; i < WIDTH; ++i) {
            const Offer element = Offer::of(batch.values[vector][i], batch.position(vector) + i % RUN);
            if (batch.has(vector) && picked[i / RUN].precedes(element))
                offers[i / RUN].merge(element);
        }
    }
}

extern "C" __global__ void __launch_bounds__(BLOCK, RESIDENT) topk(long long lines, u64 *, FUSED_PARAMETERS) {
    const fused::Functors region{FUSED_ARGUMENTS};
    for_each_tile(lines, [&](const Team &team) {
        Offer picked[OWN], offers[OWN];
#pragma unroll
        for (int own = 0; own < OWN; ++own)
            picked[own] = {~Offer::Key{0}, 0};
        bool was_picked = true;
#pragma unroll 1
        for (int rank = 0; rank < RANKS; ++rank) {
            if (was_picked) {
#pragma unroll
                for (Offer &offer : offers)
                    offer = Offer::empty();
#pragma unroll 1
                for (int turn = 0; turn < TURNS - 1; ++turn) {
                    Batch<false> batch(team, turn);
                    batch.load(region, team);
                    search(batch, picked, offers);
                }
                Batch<true> last(team, TURNS - 1);
                last.load(region, team);
                search(last, picked, offers);
            }
            memcpy(picked, offers, sizeof picked);
            team.merge_in_block(picked);
            fused::Value places[OWN];
            was_picked = false;
#pragma unroll
            for (int own = 0; own < OWN; ++own)
                places[own] = picked[own].place - 1, was_picked |= picked[own].place == offers[own].place;
            if (team.lane == 0 && team.is_real) {
                region.finish(team.outer, rank, team.inner, places);
                region.store(team.outer, rank, team.inner, places);
            }
            if (WARPS > 1)
                __syncthreads();
        }
    });
}
