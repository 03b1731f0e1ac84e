// The positions of the first RANKS elements of each line, if it were sorted stably with NaN above all numbers. Each
// thread offers its best, the team picks one, and the thread that offered it looks for its next.
//
//   LARGEST   the order is descending
#pragma once

#include "templates/batches.cuh"

// Integers that are in the order of the numbers.
__device__ __forceinline__ u32 key_of(float x) {
    const u32 bits = __float_as_uint(x + 0.0f); // minus zero becomes zero
    return x != x ? ~0u : bits >> 31 ? ~bits : bits | 1u << 31;
}

__device__ __forceinline__ u64 key_of(double x) {
    const u64 bits = __double_as_longlong(x + 0.0);
    return x != x ? ~0ull : bits >> 63 ? ~bits : bits | 1ull << 63;
}

struct Offer {
    using Key = decltype(key_of(Term{}));
    Key key, place; // the greater key goes first; places count from 1

    static __device__ __forceinline__ Offer empty() {
        return {0, ~Key{0}};
    }

    __device__ __forceinline__ bool precedes(const Offer &other) const {
        return key > other.key || (key == other.key && place < other.place);
    }

    __device__ __forceinline__ void merge(const Offer &other) {
        *this = other.precedes(*this) ? other : *this;
    }
};

template <bool IsLast>
__device__ __forceinline__ void search(const Batch<IsLast> &batch, const Offer (&picked)[OWN], Offer (&offers)[OWN]) {
#pragma unroll
    for (int vector = 0; vector < batch.COUNT; ++vector) {
#pragma unroll
        for (int i = 0; i < WIDTH; ++i) {
            const auto key = key_of(batch.values[vector][i]);
            const Offer element{LARGEST ? key : ~key, Offer::Key(batch.position(vector) + i % RUN + 1)};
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
