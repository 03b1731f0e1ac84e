// What the kernels of recurrent layers share. A launch has LAYERS of them, each with functors of its own.
//
//   CELL, UNITS   a member of Cell, and the number of hidden units
//   FOR_LAYERS    FOR_LAYERS(VISIT, name) is VISIT(name, 0) VISIT(name, 1) and so on
#pragma once

#include "common/types.cuh"

enum class Cell { lstm, gru, tanh, relu };

constexpr Cell KIND = Cell::CELL;
constexpr int GATES = KIND == Cell::lstm ? 4 : KIND == Cell::gru ? 3 : 1;

// Defines name(region, layer, ...), which calls that layer's functor.
#define LAYER_CASE(NAME, LAYER)                                                                                        \
    if (LAYERS == 1 || layer == LAYER)                                                                                 \
        region.NAME##LAYER(arguments...);
#define BY_LAYER(NAME)                                                                                                 \
    template <typename... Arguments>                                                                                   \
    __device__ __forceinline__ void load_##NAME(const fused::Functors &region, int layer, Arguments &&...arguments) {  \
        FOR_LAYERS(LAYER_CASE, NAME)                                                                                   \
    }

BY_LAYER(given)
BY_LAYER(weight)
BY_LAYER(bias)
BY_LAYER(start)

// A division with no branch lets the gates' functions overlap.
__device__ __forceinline__ float logistic(float x) {
    return __fdividef(1, 1 + expf(-x));
}

// `given` is what the input adds to each gate, and `own` what the hidden units add.
template <int Count>
__device__ __forceinline__ void advance(const float (&given)[Count], const float (&own)[Count], float &hidden,
                                        float &memory) {
    const float first = given[0] + own[0];
    if constexpr (GATES == 4) {
        memory = logistic(given[1] + own[1]) * memory + logistic(first) * tanhf(given[2] + own[2]);
        hidden = logistic(given[3] + own[3]) * tanhf(memory);
    } else if constexpr (GATES == 3) {
        const float fresh = tanhf(given[2] + logistic(first) * own[2]);
        hidden = fresh + logistic(given[1] + own[1]) * (hidden - fresh);
    } else {
        hidden = KIND == Cell::tanh ? tanhf(first) : first < 0 ? 0 : first;
    }
}
