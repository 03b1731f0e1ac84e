// A running sum, product, maximum or minimum of numbers of the type TERM. NaN passes through all of them.
#pragma once

#include "common/relu.cuh"

using Term = TERM;

__device__ __forceinline__ float larger(float a, float b) {
    return max_keeping_nan(a, b);
}

__device__ __forceinline__ double larger(double a, double b) {
    return a > b || a != a ? a : b;
}

__device__ __forceinline__ float smaller(float a, float b) {
    return min_keeping_nan(a, b);
}

__device__ __forceinline__ double smaller(double a, double b) {
    return a < b || a != a ? a : b;
}

enum class Kind { sum, prod, max, min };

template <Kind K> struct Fold {
    Term value;

    static __device__ __forceinline__ Fold empty() {
        return {Term(K == Kind::sum    ? 0
                     : K == Kind::prod ? 1
                     : K == Kind::max  ? -fused::infinity()
                                       : fused::infinity())};
    }

    __device__ __forceinline__ void merge(const Fold &other) {
        value = K == Kind::sum    ? value + other.value
                : K == Kind::prod ? value * other.value
                : K == Kind::max  ? larger(value, other.value)
                                  : smaller(value, other.value);
    }

    template <int N, class Position> __device__ __forceinline__ void add(const Term (&terms)[N], int count, Position) {
        Fold batch{0 < count ? terms[0] : empty().value};
#pragma unroll
        for (int i = 1; i < N; ++i)
            batch.merge({i < count ? terms[i] : empty().value});
        merge(batch);
    }

    __device__ __forceinline__ Term result() const {
        return value;
    }

    // Doubles may stand for integers, whose quotients must be exact.
    template <int Divisor> __device__ __forceinline__ Term over() const {
        return sizeof(Term) == sizeof(float) ? value * (Term(1) / Divisor) : value / Divisor;
    }
};
