// Both convolutions with their ReLU and pooling, by fp32 multiply-adds. A thread takes one window at a time.
//   THREADS  of the block          GROUP  images whose maps are in shared memory at once
//   THREAD_PLANES  outputs of conv2 that share a thread's window
#pragma once

#include "common/cp_async.cuh"
#include "common/opaque.cuh"
#include "tasks/lenet5/network.cuh"

struct alignas(16) Convolutions {
    // Maps lie as [pair of rows][map][row][column]. With these pitches, conv2's consecutive windows fall in consecutive
    // banks, across rows and images.
    static constexpr int PAIR_PITCH = MAPS * 2 * MAP_SIDE + 2, IMAGE_PITCH = MAP_SIDE / 2 * PAIR_PITCH + 12;

    float weights2[MAPS * TAPS][PLANES];
    float weights1[TAPS * MAPS + 2];
    float bias1[MAPS + 2], bias2[PLANES];
    float maps[GROUP][IMAGE_PITCH];

    // The whole block calls. Images go from `x` to `features`; other threads see them after a barrier.
    __device__ __forceinline__ void run(Layer conv1, Layer conv2, const float *x, int images, float *features) {
        request_weights(conv1, conv2);
        prefetch_values(x, min(images, GROUP) * PIXELS, threadIdx.x, THREADS);
        cp_async_wait<0>();
#pragma unroll 1
        for (int first = 0; first < images; first += GROUP) {
            const int count = min(images - first, GROUP), next = first + count;
            __syncthreads();
            convolve_images(x + first * PIXELS, count);
            prefetch_values(x + next * PIXELS, min(images - next, GROUP) * PIXELS, threadIdx.x, THREADS);
            __syncthreads();
            convolve_maps(features + first * FEATURES, count);
        }
    }

    __device__ __forceinline__ void request_weights(Layer conv1, Layer conv2) {
#pragma unroll 1
        for (u32 i = threadIdx.x; i < MAPS * TAPS; i += THREADS)
            cp_async<4>(&weights1[i], conv1.weight + i % MAPS * TAPS + i / MAPS);
#pragma unroll 2
        for (u32 i = threadIdx.x; i < PLANES * MAPS * TAPS; i += THREADS)
            cp_async<4>(&weights2[i / PLANES][i % PLANES], conv2.weight + i % PLANES * MAPS * TAPS + i / PLANES);
        if (threadIdx.x < MAPS)
            cp_async<4>(&bias1[threadIdx.x], conv1.bias + threadIdx.x);
        if (threadIdx.x < PLANES)
            cp_async<4>(&bias2[threadIdx.x], conv2.bias + threadIdx.x);
        cp_async_commit();
    }

    __device__ __forceinline__ void convolve_images(const float *x, u32 count) {
#pragma unroll 1
        for (u32 task = threadIdx.x; task < count * MAP_SIZE; task += THREADS) {
            const u32 image = task / MAP_SIZE, row = task % MAP_SIZE / MAP_SIDE, column = task % MAP_SIDE;
            const float *corner = x + image * PIXELS + 2 * (row * IMAGE_SIDE + column);
            float sums[MAPS][4] = {};
            // Or else the compiler would keep all 150 weights in registers from task to task, and spill.
            make_memory_opaque();
            convolve_window(
                sums, [&](int y) { return corner + y * IMAGE_SIDE; },
                [&](int tap, int map) { return weights1[tap * MAPS + map]; });
            float *to = &maps[image][row / 2 * PAIR_PITCH + row % 2 * MAP_SIDE + column];
#pragma unroll
            for (int map = 0; map < MAPS; ++map)
                to[map * 2 * MAP_SIDE] = pool(sums[map], bias1[map]);
        }
    }

    __device__ __forceinline__ void convolve_maps(float *features, u32 count) {
        constexpr u32 WINDOWS = GROUP * PLANE_SIZE;
#pragma unroll 1
        for (u32 task = threadIdx.x; task < PLANES / THREAD_PLANES * WINDOWS; task += THREADS) {
            const u32 first_plane = task / WINDOWS * THREAD_PLANES;
            const u32 image = task % WINDOWS / PLANE_SIZE, place = task % PLANE_SIZE;
            if (image >= count)
                continue;
            const float *corner = &maps[image][place / PLANE_SIDE * PAIR_PITCH + place % PLANE_SIDE * 2];
            float sums[THREAD_PLANES][4] = {};
#pragma unroll 1
            for (int map = 0; map < MAPS; ++map)
                convolve_window(
                    sums, [&](int y) { return corner + y / 2 * PAIR_PITCH + (map * 2 + y % 2) * MAP_SIDE; },
                    [&](int tap, int plane) {
                        const float4 quad = load_quad(&weights2[map * TAPS + tap][first_plane] + plane / 4 * 4);
                        return plane % 4 == 0 ? quad.x : plane % 4 == 1 ? quad.y : plane % 4 == 2 ? quad.z : quad.w;
                    });
            float *to = features + image * FEATURES + first_plane * PLANE_SIZE + place;
#pragma unroll
            for (int plane = 0; plane < THREAD_PLANES; ++plane)
                to[plane * PLANE_SIZE] = pool(sums[plane], bias2[first_plane + plane]);
        }
    }
};
