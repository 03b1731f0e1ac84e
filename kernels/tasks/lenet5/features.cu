// From images to features: the two convolutions, for `block_images` images a block.
#include "tasks/lenet5/convolutions.cuh"

static_assert(sizeof(Convolutions) == SHARED_BYTES);

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    features(const float *__restrict__ x, LAYER_PARAMETERS(conv1), LAYER_PARAMETERS(conv2), float *y, int batch,
             int block_images) {
    extern __shared__ __align__(16) u8 shared[];
    const int first = blockIdx.x * block_images;
    reinterpret_cast<Convolutions *>(shared)->run(LAYER(conv1), LAYER(conv2), x + i64{first} * PIXELS,
                                                  min(batch - first, block_images), y + i64{first} * FEATURES);
}
