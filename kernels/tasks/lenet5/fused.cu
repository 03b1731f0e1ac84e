// The whole network for IMAGES images a block. The features stay in shared memory.
#include "tasks/lenet5/convolutions.cuh"
#include "tasks/lenet5/dense.cuh"

struct Storage {
    Activations<FEATURES> features;
    union {
        Convolutions convolutions;
        Classifier classifier;
    };
};
static_assert(sizeof(Storage) == SHARED_BYTES && Activations<FEATURES>::PITCH == FEATURES);

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    fused(const float *__restrict__ x, LAYER_PARAMETERS(conv1), LAYER_PARAMETERS(conv2), LAYER_PARAMETERS(fc1),
          LAYER_PARAMETERS(fc2), LAYER_PARAMETERS(fc3), float *y, int batch, int classes) {
    extern __shared__ __align__(16) u8 shared[];
    Storage &storage = *reinterpret_cast<Storage *>(shared);
    const int first = blockIdx.x * IMAGES, images = min(batch - first, IMAGES);
    Classifier::prefetch(LAYER(fc1), LAYER(fc2), LAYER(fc3), classes);
    storage.convolutions.run(LAYER(conv1), LAYER(conv2), x + i64{first} * PIXELS, images, &storage.features.rows[0][0]);
    storage.classifier.run(
        LAYER(fc1), LAYER(fc2), LAYER(fc3), storage.features, [] {}, images, classes, y + i64{first} * classes);
}
