// What can be known of a line from any of its parts, and merged in any order: the States of teams.cuh.
// add(terms, count, position) takes in the first `count` terms, of which the i-th is at position(i) in the line.
// NaN and infinities pass through as in PyTorch.
//
//   STATISTIC   the one that a kernel takes
//   DIVISOR     of its result, as for a mean
#pragma once

#include "common/gelu.cuh"
#include "templates/fold.cuh"

// The first position of the largest or least term. A NaN beats any number.
template <Kind K> struct Extreme {
    using Place = decltype(LENGTH); // an int, where that is enough
    Term best;                      // negated for the least
    Place place;

    static __device__ __forceinline__ Extreme empty() {
        return {Term(-fused::infinity()), 0};
    }

    static __device__ __forceinline__ bool beats(Term a, Term b) {
        return !(a <= b) && b == b;
    }

    __device__ __forceinline__ void merge(const Extreme &other) {
        if (beats(other.best, best) || (!beats(best, other.best) && other.place < place))
            *this = other;
    }

    template <int N, class Position>
    __device__ __forceinline__ void add(const Term (&terms)[N], int count, Position position) {
        int found = -1;
#pragma unroll
        for (int i = 0; i < N; ++i) {
            const Term term = K == Kind::max ? terms[i] : -terms[i];
            const bool wins = i < count && beats(term, best);
            best = wins ? term : best, found = wins ? i : found;
        }
        place = found < 0 ? place : position(found);
    }

    __device__ __forceinline__ Place result() const {
        return place;
    }
};

// The sum of exp(term - shift). The shift is the largest term, but finite, so that infinity never meets itself.
struct Powers {
    static constexpr Term LARGEST = sizeof(Term) == sizeof(float) ? 0x1.fffffep127 : 0x1.fffffffffffffp1023;
    static constexpr float LOG2_E = 1.44269504f;
    Term shift, total;

    static __device__ __forceinline__ Powers empty() {
        return {-LARGEST, 0};
    }

    // The fast form errs by about as much as the rounding of its argument.
    static __device__ __forceinline__ Term power(Term exponent) {
        return sizeof(Term) == sizeof(float) ? fast_exp2(exponent * LOG2_E) : exp(exponent);
    }

    __device__ __forceinline__ void merge(const Powers &other) {
        const Term factor = power(-fabs(shift - other.shift));
        total = shift < other.shift ? total * factor + other.total : other.total * factor + total;
        shift = fmax(shift, other.shift);
    }

    template <int N, class Position> __device__ __forceinline__ void add(const Term (&terms)[N], int count, Position) {
        Term top = shift, sum = 0;
#pragma unroll
        for (int i = 0; i < N; ++i)
            top = i < count ? fmax(top, terms[i]) : top;
        top = fmin(top, Term(LARGEST));
#pragma unroll
        for (int i = 0; i < N; ++i)
            sum += i < count ? power(terms[i] - top) : 0;
        total = total * power(shift - top) + sum, shift = top;
    }

    __device__ __forceinline__ Term result() const {
        return log(total) + shift;
    }
};

// The mean and the squares of the distances from it, merged by Chan's rule. The mean is kept as base + offset, since
// the rounding of one that is far from zero would otherwise reach the squares.
struct Moments {
    Term weight, base, offset, squares;

    static __device__ __forceinline__ Moments empty() {
        return {};
    }

    static __device__ __forceinline__ Term ratio(Term a, Term b) {
        return sizeof(Term) == sizeof(float) ? __fdividef(a, b) : a / b;
    }

    __device__ __forceinline__ void merge(const Moments &other) {
        const Term sum = weight + other.weight, gap = (other.base - base) + (other.offset - offset);
        const Term move = gap * ratio(other.weight, sum), moved = base + move;
        const Moments both{sum, moved, (base - moved) + move + offset, squares + other.squares + gap * weight * move};
        *this = other.weight == 0 ? *this : weight == 0 ? other : both;
    }

    template <int N, class Position> __device__ __forceinline__ void add(const Term (&terms)[N], int count, Position) {
        Term sum = 0, excess = 0, sum_of_squares = 0;
#pragma unroll
        for (int i = 0; i < N; ++i)
            sum += i < count ? terms[i] : 0;
        const Term share = ratio(1, count), centre = sum * share;
#pragma unroll
        for (int i = 0; i < N; ++i) {
            const Term distance = i < count ? terms[i] - centre : 0;
            excess += distance, sum_of_squares += distance * distance;
        }
        merge({Term(count), centre, excess * share, larger(sum_of_squares - excess * share * excess, Term(0))});
    }

    __device__ __forceinline__ Term mean() const {
        return base + offset;
    }

    __device__ __forceinline__ Term result() const {
        return squares;
    }
};

// What is worked out once for a line, and then applied to each element.
template <class Statistic> struct Softmax {
    Term shift, scale;

    // An infinite total makes the whole line NaN.
    static __device__ __forceinline__ Softmax of(const Statistic &powers) {
        return {powers.shift, 1 / powers.total + (powers.total - powers.total)};
    }

    __device__ __forceinline__ Term operator()(Term x) const {
        return Powers::power(x - shift) * scale;
    }
};

template <class Statistic> struct LogSoftmax {
    Term shift, logarithm;

    static __device__ __forceinline__ LogSoftmax of(const Statistic &powers) {
        return {powers.shift, log(powers.total) + (powers.total - powers.total)};
    }

    __device__ __forceinline__ Term operator()(Term x) const {
        return (x - shift) - logarithm;
    }
};

// A layer norm's. Epsilon is given by its bits.
template <u32 Epsilon> struct Standardised {
    float mean, scale;

    static __device__ __forceinline__ Standardised of(const Moments &moments) {
        return {moments.mean(), rsqrtf(__fdividef(moments.squares, moments.weight) + __uint_as_float(Epsilon))};
    }

    __device__ __forceinline__ float operator()(float x) const {
        return (x - mean) * scale;
    }
};

using Statistic = STATISTIC;

__device__ __forceinline__ auto result_of(const Statistic &statistic) {
    return statistic.result() / DIVISOR;
}
