// An operand B whose rows come from up to three matrices, one after the other. Each has a tensor map.
//
//   WEIGHTS                     how many
//   SECOND_START, THIRD_START   the first rows of the later ones. No box lies across these
#pragma once

#include "common/tma.cuh"

#define WEIGHT_PARAMETER(NAME) const __grid_constant__ TensorMap NAME
#if WEIGHTS == 1
#define WEIGHT_PARAMETERS WEIGHT_PARAMETER(b)
#define WEIGHT_ARGUMENTS b, b, b
#elif WEIGHTS == 2
#define WEIGHT_PARAMETERS WEIGHT_PARAMETER(b), WEIGHT_PARAMETER(second_b)
#define WEIGHT_ARGUMENTS b, second_b, second_b
#else
#define WEIGHT_PARAMETERS WEIGHT_PARAMETER(b), WEIGHT_PARAMETER(second_b), WEIGHT_PARAMETER(third_b)
#define WEIGHT_ARGUMENTS b, second_b, third_b
#endif

struct Weights {
    const TensorMap &first, &second, &third;

    struct Place {
        const TensorMap &map;
        int row;
    };

    __device__ __forceinline__ Place place_of(int row) const {
        const bool in_second = WEIGHTS > 1 && row >= SECOND_START, in_third = WEIGHTS > 2 && row >= THIRD_START;
        const int start = in_third ? THIRD_START : in_second ? SECOND_START : 0;
        return {in_third ? third : in_second ? second : first, row - start};
    }

    __device__ __forceinline__ void prefetch_maps() const {
        tma_prefetch_map(first);
        if (WEIGHTS > 1)
            tma_prefetch_map(second);
        if (WEIGHTS > 2)
            tma_prefetch_map(third);
    }
};
