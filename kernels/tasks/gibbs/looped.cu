// One Gibbs sweep for a dimension given at run time: a warp a chain, 32 coordinates at a time, one in each lane.
// The formula is unrolled.cu's. The precision matrix is symmetric, so the lanes read rows in place of columns.
// New coordinates are read back from `y`, which leaves the dimension without a limit.
#include "common/types.cuh"

constexpr int UNROLLED_STEPS = UNROLL;

extern "C" __global__ void looped(const float *__restrict__ x, const float *__restrict__ noise,
                                  const float *__restrict__ precision, const float *__restrict__ mu, float *y,
                                  i64 chains, int dim) {
    const int lane = threadIdx.x % WARP_SIZE;
    const i64 chain = (i64{blockIdx.x} * blockDim.x + threadIdx.x) / WARP_SIZE;
    if (chain >= chains)
        return;
    x += chain * dim, noise += chain * dim, y += chain * dim;

    for (int first = 0; first < dim; first += WARP_SIZE) {
        // Lanes past the end repeat the last coordinate and do not store it.
        const int i = min(first + lane, dim - 1), end = min(first + WARP_SIZE, dim);
        const float *column = precision + i;
        const float diagonal = column[i64{i} * dim], inverse = 1 / diagonal;

        // The old value has no weight, but PyTorch's product makes NaN of it unless it is finite.
        float sum = 0 * (x[i] - mu[i]);
#pragma unroll UNROLLED_STEPS
        for (int j = 0; j < dim; ++j) {
            const float centred = (j < first ? y[j] : x[j]) - mu[j];
            if (j < first || j > i)
                sum = fmaf(-column[i64{j} * dim], centred, sum);
        }
        sum = fmaf(noise[i], sqrtf(diagonal), sum);
#pragma unroll UNROLLED_STEPS
        for (int j = first; j < end - 1; ++j) {
            const float centred = __shfl_sync(ALL_LANES, sum * inverse, j - first);
            if (j < i)
                sum = fmaf(-column[i64{j} * dim], centred, sum);
        }
        if (first + lane < dim)
            y[i] = fmaf(sum, inverse, mu[i]);
        __syncwarp();
    }
}
