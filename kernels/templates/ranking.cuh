// The order of a stable sort with NaN above all numbers. No two elements of a line are equal in it.
//
//   LARGEST   the order is descending
#pragma once

#include "templates/fold.cuh"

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

    static __device__ __forceinline__ Offer of(Term value, Key position) {
        return {LARGEST ? key_of(value) : ~key_of(value), position + 1};
    }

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
