// One fully connected layer of INPUTS inputs, with ReLU if `rectify`. The grid's x counts images and its y outputs,
// which fills more of the GPU than classifier.cu does at a small batch or with many classes. May be a dependent launch.
#include "common/dependent_launch.cuh"
#include "tasks/lenet5/dense.cuh"

static_assert(sizeof(Activations<INPUTS>) == SHARED_BYTES);

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    linear(const float *x, const float *weight, const float *bias, float *y, int batch, int outputs, bool rectify) {
    extern __shared__ __align__(16) u8 shared[];
    auto &inputs = *reinterpret_cast<Activations<INPUTS> *>(shared);
    const int first = blockIdx.x * IMAGES, images = min(batch - first, IMAGES);
    const int first_output = blockIdx.y * BLOCK_OUTPUTS;
    const auto fetch = [&] {
        wait_for_previous_launch();
        start_next_launch();
        inputs.fetch(x + i64{first} * INPUTS, images);
    };
    dense({weight, bias}, inputs, first_output, min(first_output + BLOCK_OUTPUTS, outputs), fetch,
          [&](int image, int output, float sum) {
              if (image < images)
                  y[i64{first + image} * outputs + output] = rectify ? relu(sum) : sum;
          });
}
