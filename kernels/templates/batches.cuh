// A thread's share of its lines, for work that can take elements in any order. Its vectors are a whole team apart, so
// only the very last one can be past the end.
#pragma once

#include "templates/teams.cuh"

// Vectors in the batch of the last turn.
constexpr int LAST = ceil_div<Index>(VECTORS, MEMBERS) - Index{TURNS - 1} * UNROLL;

template <bool IsLast> struct Batch {
    static constexpr int COUNT = IsLast ? LAST : UNROLL;
    Term values[COUNT][WIDTH];
    Index first, head; // in vectors, and in elements

    __device__ __forceinline__ Batch(const Team &team, int turn) : head(team.head()) {
        u32 member = team.part * LANES + team.lane;
        // Where lines start anywhere, the team is turned so that its warps still start on cache lines.
        if (!ACROSS && INNER == 1 && LANES >= WARP_SIZE && LENGTH % (WARP_SIZE * RUN) != 0 && VECTORS > 8 * WARP_SIZE)
            member = (member + MEMBERS - u32((team.outer * LENGTH + head) / RUN) % WARP_SIZE) % MEMBERS;
        first = Index(turn) * UNROLL * MEMBERS + member;
    }

    __device__ __forceinline__ bool has(int vector) const {
        return !IsLast || VECTORS % MEMBERS == 0 || vector < COUNT - 1 || first + Index(vector) * MEMBERS < VECTORS;
    }

    // A vector past the end is read elsewhere, since a branch would hold back the loads after it.
    __device__ __forceinline__ Index position(int vector) const {
        return (has(vector) ? first + Index(vector) * MEMBERS : VECTORS - 1) * RUN + head;
    }

    template <class Source> __device__ __forceinline__ void load(const Source &source, const Team &team) {
#pragma unroll
        for (int vector = 0; vector < COUNT; ++vector)
            source.load(team.outer, position(vector), team.inner, values[vector]);
    }

    // term(value, position, own) is what an element adds to the statistic of its line.
    template <class Statistic, class Function>
    __device__ __forceinline__ void add_to(Statistic (&statistics)[OWN], Function term) const {
#pragma unroll
        for (int own = 0; own < OWN; ++own) {
            Term terms[COUNT * RUN];
#pragma unroll
            for (int i = 0; i < COUNT * RUN; ++i)
                terms[i] = term(values[i / RUN][own + i % RUN], position(i / RUN) + i % RUN, own);
            statistics[own].add(terms, has(COUNT - 1) ? COUNT * RUN : (COUNT - 1) * RUN,
                                [&](u32 i) { return (first + Index(i / RUN) * MEMBERS) * RUN + head + i % RUN; });
        }
    }
};
