// A weighted sum over each pixel's square neighbourhood, with the weights in constant memory. The image has a border
// of RADIUS pixels on every side that the result lacks. Written in Kernel Tuner's conventions.
#ifndef kernel_tuner
#define block_size_x 32
#define block_size_y 8
#define tile_size_y 1
constexpr int loop_unroll_factor_rows = 1;
#endif

constexpr int RADIUS = 2, SIDE = 2 * RADIUS + 1;

__constant__ float weights[SIDE * SIDE];

__global__ void stencil(float *result, const float *image, int height, int width) {
    const int x = blockIdx.x * block_size_x + threadIdx.x;
#pragma unroll
    for (int tile = 0; tile < tile_size_y; tile++) {
        const int y = (blockIdx.y * block_size_y + threadIdx.y) * tile_size_y + tile;
        if (x >= width || y >= height)
            return;
        float sum = 0;
#pragma unroll loop_unroll_factor_rows
        for (int row = 0; row < SIDE; row++)
            for (int column = 0; column < SIDE; column++)
                sum += weights[row * SIDE + column] * image[(size_t)(y + row) * (width + 2 * RADIUS) + x + column];
        result[(size_t)y * width + x] = sum;
    }
}
