// Both convolutions of one image by one warp, in fp32 and with little shared memory, for images that fp16 cannot hold.
#pragma once

#include "tasks/lenet5/network.cuh"

// The rows of the maps under one row of features. Row y lies at y % WINDOW_SIDE.
using MapRows = float[MAPS][WINDOW_SIDE][MAP_SIDE];

// The whole warp calls. `rows` is aligned to 8 bytes.
__device__ __forceinline__ void convolve_exactly(Layer conv1, Layer conv2, const float *image, MapRows &rows,
                                                 float *features, int lane) {
#pragma unroll 1
    for (int top = 0; top < MAP_SIDE; top += 2) {
        const int row = top + lane / MAP_SIDE, column = lane % MAP_SIDE;
#pragma unroll 1
        for (int map = 0; map < MAPS && lane < 2 * MAP_SIDE; ++map) {
            float sums[1][4] = {};
            convolve_window(
                sums, [&](int y) { return image + (2 * row + y) * IMAGE_SIDE + 2 * column; },
                [&](int tap, int) { return conv1.weight[map * TAPS + tap]; });
            rows[map][row % WINDOW_SIDE][column] = pool(sums[0], conv1.bias[map]);
        }
        __syncwarp();
        const int first_row = top + 2 - WINDOW_SIDE;
#pragma unroll 1
        for (int task = lane; task < PLANES * PLANE_SIDE && first_row >= 0; task += WARP_SIZE) {
            const int plane = task / PLANE_SIDE, place = task % PLANE_SIDE;
            float sums[1][4] = {};
#pragma unroll 1
            for (int map = 0; map < MAPS; ++map)
                convolve_window(
                    sums, [&](int y) { return &rows[map][(first_row + y) % WINDOW_SIDE][2 * place]; },
                    [&](int tap, int) { return conv2.weight[(plane * MAPS + map) * TAPS + tap]; });
            features[plane * PLANE_SIZE + first_row / 2 * PLANE_SIDE + place] = pool(sums[0], conv2.bias[plane]);
        }
        __syncwarp();
    }
}
