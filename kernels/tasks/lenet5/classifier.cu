// From features to logits: the three fully connected layers, for IMAGES images a block. May be a dependent launch.
#include "common/dependent_launch.cuh"
#include "tasks/lenet5/dense.cuh"

struct Storage {
    Activations<FEATURES> features;
    Classifier layers;
};
static_assert(sizeof(Storage) == SHARED_BYTES);

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    classifier(const float *x, LAYER_PARAMETERS(fc1), LAYER_PARAMETERS(fc2), LAYER_PARAMETERS(fc3), float *y, int batch,
               int classes) {
    extern __shared__ __align__(16) u8 shared[];
    Storage &storage = *reinterpret_cast<Storage *>(shared);
    const int first = blockIdx.x * IMAGES, images = min(batch - first, IMAGES);
    Classifier::prefetch(LAYER(fc1), LAYER(fc2), LAYER(fc3), classes);
    const auto fetch = [&] {
        wait_for_previous_launch();
        storage.features.fetch(x + i64{first} * FEATURES, images);
    };
    storage.layers.run(LAYER(fc1), LAYER(fc2), LAYER(fc3), storage.features, fetch, images, classes,
                       y + i64{first} * classes);
}
