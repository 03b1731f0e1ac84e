// Merges what the lanes of a warp know. A State is a plain struct with `static State empty()` and
// `void merge(const State &)`, in any order.
#pragma once

#include "common/types.cuh"

template <class T> struct Words {
    static constexpr int COUNT = sizeof(T) / sizeof(u32);
    u32 at[COUNT];
};

template <class To, class From> __device__ __forceinline__ To bits_as(const From &from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

// Over Lanes lanes that are Spacing apart. The whole warp must call.
template <int Lanes, int Spacing = 1, class State> __device__ __forceinline__ void merge_lanes(State &state) {
#pragma unroll
    for (int distance = Lanes / 2; distance > 0; distance /= 2) {
        auto words = bits_as<Words<State>>(state);
#pragma unroll
        for (u32 &word : words.at)
            word = __shfl_xor_sync(ALL_LANES, word, distance * Spacing);
        state.merge(bits_as<State>(words));
    }
}
