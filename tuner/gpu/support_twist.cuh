// The support kernel that changes drawn inputs in place, for stress sets and nudges.
#pragma once
#include <support_elements.cuh>

// In the order of Twist.
enum {
    NONE,
    NEGATIVE,
    POSITIVE,
    ABOVE,
    BELOW,
    SCALE,
    ENDS,
    WIDE,
    ROWS,
    BALANCE,
    VARY,
    ALL_INTEGERS,
    A_NAN,
    AN_INFINITY,
    MASK
};

// From [0, 1).
__device__ double unit_of(Word bits) {
    return (mix(bits) >> 11) * 0x1p-53;
}

// `dimension` counts from 0.
__device__ Word coordinate(const SupportTwist &twist, int dimension, Word index) {
#pragma unroll 1
    for (int i = twist.rank - 1; i > dimension; i--)
        index /= twist.shape[i];
    return index % twist.shape[dimension];
}

// What a vector loop drops comes last in its dimension, or first in a row. Each such element outweighs the others.
__device__ double end_weight(const SupportTwist &twist, Word index) {
    Word longest = 0;
#pragma unroll 1
    for (int i = twist.rank - 1; i >= 0; i--) {
        Word size = twist.shape[i], position = index % size;
        if (size > longest && size > 1 && (position == size - 1 || (position == 0 && i == twist.rank - 1)))
            longest = size;
        index /= size;
    }
    return fmin(twist.magnitude, 2 * sqrt(double(longest)));
}

// Tensors whose first dimensions agree get the same factors there.
__device__ double row_factor(const SupportTwist &twist, Word index) {
    int dimension = 0;
    while (twist.shape[dimension] == 1)
        dimension++;
    Word row = coordinate(twist, dimension, index);
    return twist.zero_rows && row % 8 == 3 ? 0 : exp2f(log2f(twist.magnitude) * (2 * unit_of(row + 1) - 1));
}

__device__ double twisted(const SupportDraw &draw, double value, Word index, Word count) {
    const SupportTwist &twist = draw.twist;
    const double infinity = __uint_as_float(0x7F800000), unit = unit_of(~draw.seed + index * 0x9E3779B97F4A7C15ull);
    const bool is_chosen = index == count / 3 || (count > 1024 && index == count - 1);
    switch (twist.kind) {
    case NEGATIVE:
    case POSITIVE:
        return (twist.kind == POSITIVE ? 1 : -1) * (fabs(value) + twist.spread / 4) * twist.magnitude;
    case ABOVE:
    case BELOW:
        return value + (twist.kind == ABOVE ? 1 : -1) * twist.magnitude * twist.spread;
    case SCALE:
        return value * twist.magnitude;
    case ENDS: {
        double weight = end_weight(twist, index);
        return weight == 0 ? value : (value + (value < 0 ? -twist.spread : twist.spread)) * weight;
    }
    case WIDE:
        return value * exp2f(log2f(twist.magnitude) * (2 * unit - 1));
    case ROWS:
        return value * row_factor(twist, index);
    case BALANCE: {
        int dimension = (twist.summed_dimension < 0 ? -twist.summed_dimension : twist.summed_dimension) - 1;
        if (coordinate(twist, dimension, index) % 61 != 1)
            return value;
        return twist.summed_dimension > 0 ? value * twist.magnitude : value / twist.magnitude;
    }
    case VARY:
        return value == 0 ? unit - 0.5 : value * (0.5 + unit);
    case ALL_INTEGERS: {
        double low = fmax(twist.lowest, -floor(twist.magnitude)), high = fmin(twist.highest, floor(twist.magnitude));
        return low + floor((high - low + 1) * unit);
    }
    case A_NAN:
        return is_chosen ? infinity - infinity : value;
    case AN_INFINITY:
        return is_chosen ? infinity : value;
    default: {
        // As a mask would: the first half of every eighth row.
        Word length = twist.shape[twist.rank - 1];
        return is_chosen || (index / length % 8 == 1 && index % length < length / 2) ? -infinity : value;
    }
    }
}

// Equal values move alike, so ties stay ties. A whole number from a file may be a label or a position.
__device__ Word nudged(const SupportDraw &draw, int type, Word bits) {
    Word hash = mix(bits + draw.nudge_seed), steps = draw.nudge_steps < 0 ? -draw.nudge_steps : draw.nudge_steps;
    steps += (hash >> 1) % steps;
    double value = value_of(type, bits);
    bool has_room = value * value_of(type, bits - steps) > 0 && is_finite(value_of(type, bits + steps));
    if (!has_room || (draw.kind == FROM_FILE && value == floor(value)))
        return bits;
    return (hash & 1) == (draw.nudge_steps < 0) ? bits + steps : bits - steps;
}

extern "C" __global__ void tunefork_twist(SupportArray array, SupportDraw draw) {
    FOR_EACH(i, array.count) {
        Word bits = load_bits(array, i);
        if (draw.twist.kind != NONE)
            bits = bits_of(array.type, twisted(draw, value_of(array.type, bits), i, array.count));
        store_bits(array, i, draw.nudge_steps ? nudged(draw, array.type, bits) : bits);
    }
}
