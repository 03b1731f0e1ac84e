// The 1 x 1 convolution of a transition. The grid is (tiles of pooled pixels, tiles of output channels).
// Both operands are already in the order that the lanes want, so they go from global memory straight to registers.
// The warps of a block take chunks in turn, and add up their sums in shared memory.
//
// POOLS         `x` is the unpooled map, and this kernel does pool.cu's work as it reads
// TILE_RUNS     runs of 16 pixels in a tile
// TILE_CHUNKS   chunks of output channels in a tile
// WARPS         warps in a block
#include "common/dependent_launch.cuh"
#include "common/prefetch.cuh"
#include "tasks/densenet201/fragments.cuh"
#include "tasks/densenet201/pooling.cuh"

constexpr int OCTETS = 2 * TILE_RUNS, GROUPS = 2 * TILE_CHUNKS;
// A piece is one quad for each lane: [octet of the run][chunk].
constexpr int RUN_PIECES = 2 * TILE_CHUNKS;
constexpr int CHUNKS_IN_FLIGHT = TILE_RUNS * TILE_CHUNKS > 8 || POOLS || HOW == Method::fma ? 1 : 2;

extern "C" __global__ void __launch_bounds__(WARPS *WARP_SIZE)
    transition(const Quad *x, const float4 *weight, const float4 *gamma, const float4 *beta, const float4 *mean,
               const float4 *variance, float epsilon, Quad *y, int images, int size, int chunks) {
    __shared__ float4 pieces[WARPS][RUN_PIECES][WARP_SIZE];
    const int warp = threadIdx.x / WARP_SIZE, lane = threadIdx.x % WARP_SIZE, g = lane / 4, t = lane % 4;
    const Maps maps{images, size}, pooled{images, size / 2};
    const u32 pixels = pooled.chunk_quads() / CHUNK_QUADS, first_pixel = blockIdx.x * OCTETS * 8 + g;
    const int row_quads = chunks * CHUNK_QUADS;
    weight += blockIdx.y * TILE_CHUNKS * CHUNK * row_quads;

    // Pixels past the last repeat it, and are not stored.
    u32 sources[OCTETS];
#pragma unroll
    for (int octet = 0; octet < OCTETS; ++octet) {
        const u32 pixel = min(first_pixel + 8 * octet, pixels - 1);
        sources[octet] = (POOLS ? square_of(maps, pixel) : pixel * CHUNK_QUADS) + t;
    }
    // The weights are cold: the blocks that share them each fetch some while the previous launch ends.
    constexpr int FETCH_QUADS = L2_FETCH_BYTES / sizeof(float4);
    for (u32 i = blockIdx.x * blockDim.x + threadIdx.x; i < TILE_CHUNKS * CHUNK * row_quads / FETCH_QUADS;
         i += gridDim.x * blockDim.x)
        prefetch_l2(weight + i * FETCH_QUADS);
    weight += column_channel(g) * row_quads + t;
    wait_for_previous_launch();
    start_next_launch();

    float sums[TILE_RUNS][GROUPS][4] = {};
#pragma unroll(CHUNKS_IN_FLIGHT)
    for (int chunk = warp; chunk < chunks; chunk += WARPS) {
        float4 weights[GROUPS], values[OCTETS];
#pragma unroll
        for (int group = 0; group < GROUPS; ++group)
            weights[group] = __ldg(weight + column_channel(8 * group) * row_quads + chunk * CHUNK_QUADS);
        const Quad *plane = x + chunk * (POOLS ? maps : pooled).chunk_quads();
        QuadNorm norm;
        if constexpr (POOLS)
            norm = QuadStatistics{gamma, beta, mean, variance, epsilon}.norm(chunk * CHUNK_QUADS + t);
#pragma unroll
        for (int octet = 0; octet < OCTETS; ++octet)
            values[octet] = POOLS ? pool_square(plane + sources[octet], maps, norm) : widen(plane[sources[octet]]);
        PixelOperand operands[TILE_RUNS];
#pragma unroll
        for (int run = 0; run < TILE_RUNS; ++run)
            operands[run].set(values[2 * run], values[2 * run + 1]);
#pragma unroll
        for (int group = 0; group < GROUPS; ++group) {
            WeightOperand operand;
            operand.set(weights[group]);
#pragma unroll
            for (int run = 0; run < TILE_RUNS; ++run)
                multiply(sums[run][group], operands[run], operand);
        }
    }

#pragma unroll
    for (int run = 0; run < TILE_RUNS; ++run) {
        if (run > 0)
            __syncthreads();
#pragma unroll
        for (int piece = 0; piece < RUN_PIECES; ++piece) {
            const float *first = &sums[run][piece % TILE_CHUNKS * 2][piece / TILE_CHUNKS * 2];
            const float *second = &sums[run][piece % TILE_CHUNKS * 2 + 1][piece / TILE_CHUNKS * 2];
            pieces[warp][piece][lane] = make_float4(first[0], first[1], second[0], second[1]);
        }
        __syncthreads();
        for (int piece = warp; piece < RUN_PIECES; piece += WARPS) {
            float4 sum = pieces[0][piece][lane];
#pragma unroll
            for (int other = 1; other < WARPS; ++other)
                add_to(sum, pieces[other][piece][lane]);
            const u32 pixel = first_pixel + 16 * run + piece / TILE_CHUNKS * 8;
            const int chunk = blockIdx.y * TILE_CHUNKS + piece % TILE_CHUNKS;
            if (pixel < pixels)
                y[chunk * pooled.chunk_quads() + pixel * CHUNK_QUADS + t] = narrow(sum);
        }
    }
}
