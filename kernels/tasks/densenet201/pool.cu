// Writes the pooled map of a transition. The grid is (a thread for each pooled quad of a chunk, chunks).
#include "common/dependent_launch.cuh"
#include "tasks/densenet201/pooling.cuh"

extern "C" __global__ void pool(const Quad *x, const float4 *gamma, const float4 *beta, const float4 *mean,
                                const float4 *variance, float epsilon, Quad *y, int images, int size) {
    const Maps maps{images, size}, pooled{images, size / 2};
    const u32 quad = blockIdx.x * blockDim.x + threadIdx.x, t = quad % CHUNK_QUADS, chunk = blockIdx.y;
    const QuadNorm norm = QuadStatistics{gamma, beta, mean, variance, epsilon}.norm(chunk * CHUNK_QUADS + t);
    wait_for_previous_launch();
    start_next_launch();
    if (quad < pooled.chunk_quads())
        y[chunk * pooled.chunk_quads() + quad] =
            narrow(pool_square(x + chunk * maps.chunk_quads() + square_of(maps, quad / CHUNK_QUADS) + t, maps, norm));
}
