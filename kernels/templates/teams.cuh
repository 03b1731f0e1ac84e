// Who takes which elements of an [outer, LENGTH, INNER] tensor, whose lines run along the middle dimension, and how the
// threads that share a line, its team, merge what they know of it. A block's lines are its tile.
//
//   BLOCK, LANES   threads in a block, and how many of those are in one team
//   PARTS          blocks that a team spans. They are a cluster if CLUSTERED, and else meet in global memory, for which
//                  the launch is cooperative and each block takes many tiles
//   ACROSS         neighbouring threads, and a vector's WIDTH elements, are in neighbouring lines and not in the same
//   PEELED         lines start anywhere in a vector. Each has a head before its first whole vector, and a tail. Those
//                  are its EDGES elements, of which the team's first lanes take one each
//   TURNS, UNROLL  a thread loads that many batches of that many vectors
//   RESIDENT       blocks that must fit in a multiprocessor
#pragma once

#include "common/cluster.cuh"
#include "common/dependent_launch.cuh"
#include "templates/fold.cuh"
#include "templates/lanes.cuh"

using fused::Index;

constexpr int OWN = ACROSS ? WIDTH : 1; // lines of one thread
constexpr int RUN = ACROSS ? 1 : WIDTH; // elements of one line in a vector
constexpr int TEAMS = BLOCK / LANES;
constexpr int SPACING = ACROSS ? TEAMS : 1; // threads from one lane of a team to the next
constexpr int WARP_LANES = SPACING >= WARP_SIZE ? 1 : LANES * SPACING < WARP_SIZE ? LANES : WARP_SIZE / SPACING;
constexpr int WARPS = LANES / WARP_LANES; // that a team has lanes in
constexpr int MEMBERS = PARTS * LANES;
constexpr Index VECTORS = (LENGTH - PEELED * (WIDTH - 1)) / RUN; // in a line
constexpr int EDGES = LENGTH - VECTORS * RUN;
constexpr bool PERSISTENT = PARTS > 1 && !CLUSTERED;

// A slot holds a word beside a flag, so one load says whether it has come and no fence is needed. Slots start as 0.
template <class T> __device__ __forceinline__ void publish(volatile u64 *slots, const T &value) {
    const auto words = bits_as<Words<T>>(value);
#pragma unroll
    for (int i = 0; i < words.COUNT; ++i)
        slots[i] = u64{1} << 32 | words.at[i];
}

template <class T> __device__ __forceinline__ T await(const volatile u64 *slots) {
    for (Words<T> words;; __nanosleep(40)) {
        bool has_come = true;
#pragma unroll
        for (int i = 0; i < words.COUNT; ++i) {
            const u64 slot = slots[i];
            words.at[i] = static_cast<u32>(slot), has_come &= slot >> 32 != 0;
        }
        if (has_come)
            return bits_as<T>(words);
    }
}

template <int Lanes, class State> __device__ __forceinline__ void merge_in_warp(State &state) {
    merge_lanes<Lanes, SPACING>(state);
}

struct Team {
    int team, lane, part;
    Index tile, outer, inner;
    bool is_real; // threads past the last line repeat it, so that they can take part in shuffles and barriers

    __device__ __forceinline__ Team(Index tile, Index lines) : tile(tile) {
        team = ACROSS ? threadIdx.x % TEAMS : threadIdx.x / LANES;
        lane = ACROSS ? threadIdx.x / TEAMS : threadIdx.x % LANES;
        part = blockIdx.x % PARTS;
        const Index wanted = (tile * TEAMS + team) * OWN, line = wanted < lines ? wanted : lines - OWN;
        is_real = wanted < lines, outer = line / INNER, inner = line % INNER;
    }

    __device__ __forceinline__ Index head() const {
        return PEELED ? (0 - outer * Index{LENGTH}) % WIDTH : 0;
    }

    // Where a block leaves its State of one of this thread's lines. Each round of exchanges has slots of its own.
    template <class State> __device__ __forceinline__ u64 *slots_of(u64 *slots, u64 round, int block, int own) const {
        return slots + (((round * PARTS + block) * OWN + own) * TEAMS + team) * Words<State>::COUNT;
    }

    // Merges a team's Count entries, in every lane.
    template <int Count, class State>
    __device__ __forceinline__ void gather(State (&states)[OWN], const State (&entries)[Count][OWN][TEAMS]) const {
        constexpr int READERS = (Count & -Count) < WARP_LANES ? Count & -Count : WARP_LANES;
#pragma unroll
        for (int own = 0; own < OWN; ++own) {
            states[own] = entries[lane % READERS][own][team];
#pragma unroll 8
            for (int first = READERS; first < Count; first += READERS)
                states[own].merge(entries[first + lane % READERS][own][team]);
            merge_in_warp<READERS>(states[own]);
        }
    }

    template <class State> __device__ __forceinline__ void merge_in_block(State (&states)[OWN]) const {
#pragma unroll
        for (State &state : states)
            merge_in_warp<WARP_LANES>(state);
        if constexpr (WARPS > 1) {
            __shared__ State of_warps[WARPS][OWN][TEAMS];
            if (PERSISTENT)
                __syncthreads();
#pragma unroll
            for (int own = 0; own < OWN && lane % WARP_LANES == 0; ++own)
                of_warps[lane / WARP_LANES][own][team] = states[own];
            __syncthreads();
            gather(states, of_warps);
        }
    }

    // Gives the States of whole lines to the lanes of the team's first Receivers blocks.
    template <int Receivers, class State>
    __device__ __forceinline__ void merge(State (&states)[OWN], u64 *slots) const {
        merge_in_block(states);
        if constexpr (CLUSTERED) {
            __shared__ State of_blocks[PARTS][OWN][TEAMS];
            cluster_wait();
            for (int receiver = lane; receiver < Receivers; receiver += LANES) {
#pragma unroll
                for (int own = 0; own < OWN; ++own) {
                    const u32 address = cluster_address(&of_blocks[part][own][team], receiver);
                    const auto words = bits_as<Words<State>>(states[own]);
#pragma unroll
                    for (int i = 0; i < words.COUNT; ++i)
                        cluster_store(address + i * sizeof(u32), __uint_as_float(words.at[i]));
                }
            }
            cluster_sync();
            if (part < Receivers)
                gather(states, of_blocks);
        } else if constexpr (PERSISTENT) {
#pragma unroll
            for (int own = 0; own < OWN; ++own) {
                if (lane == 0)
                    publish(slots_of<State>(slots, tile, part, own), states[own]);
                states[own] = State::empty();
            }
            if (part >= Receivers)
                return;
            for (int block = lane; block < PARTS; block += LANES) {
#pragma unroll
                for (int own = 0; own < OWN; ++own)
                    states[own].merge(await<State>(slots_of<State>(slots, tile, block, own)));
            }
            merge_in_block(states);
        }
    }
};

// Lanes that have no edge repeat the last.
struct Edge {
    Term value[1];
    Index position;
    bool is_own;

    template <class Source> __device__ __forceinline__ Edge(const Source &source, const Team &team) {
        const Index number = min(team.lane % WARP_LANES, EDGES - 1);
        position = number < team.head() ? number : number + VECTORS * RUN;
        is_own = team.part == 0 && team.lane < EDGES;
        source.load(team.outer, position, 0, value);
    }

    template <class Statistic> __device__ __forceinline__ void add_to(Statistic &statistic, Term term) const {
        Statistic alone = Statistic::empty();
        alone.add({term}, 1, [&](u32) { return position; });
        if (is_own)
            statistic.merge(alone);
    }

    template <class Target> __device__ __forceinline__ void write(const Target &target, const Team &team) {
        target.finish(team.outer, position, 0, value);
        if (is_own && team.is_real)
            target.store(team.outer, position, 0, value);
    }
};

template <class Work> __device__ __forceinline__ void for_each_tile(Index lines, Work work) {
    if constexpr (CLUSTERED)
        cluster_arrive_relaxed(); // says that this block's shared memory can be written to
    if constexpr (PERSISTENT) {
        for (Index tile = blockIdx.x / PARTS; tile * (TEAMS * OWN) < lines; tile += gridDim.x / PARTS)
            work(Team(tile, lines));
    } else {
        start_next_launch();
        wait_for_previous_launch();
        work(Team(blockIdx.x / PARTS, lines));
    }
}
