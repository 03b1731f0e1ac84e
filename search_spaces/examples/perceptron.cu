// The kernels of perceptron.lua.

// y = max(x w' + bias, floor). LANES neighbouring threads share one output, for ROWS rows of x at once.
__global__ void linear(const float *x, const float *weight, const float *bias, float *y, int batch, int inputs,
                       int outputs, float floor) {
    const int thread = blockIdx.x * blockDim.x + threadIdx.x;
    const int column = thread / LANES, lane = thread % LANES, first_row = blockIdx.y * ROWS;
    float sums[ROWS] = {};
    for (int k = lane; k < inputs && column < outputs; k += LANES) {
        const float factor = weight[column * inputs + k];
#pragma unroll
        for (int i = 0; i < ROWS; i++)
            sums[i] += factor * x[min(first_row + i, batch - 1) * inputs + k];
    }
#pragma unroll
    for (int i = 0; i < ROWS; i++) {
        for (int distance = LANES / 2; distance > 0; distance /= 2)
            sums[i] += __shfl_xor_sync(~0u, sums[i], distance);
        if (lane == 0 && column < outputs && first_row + i < batch) {
            // Unlike fmaxf, this keeps a NaN.
            const float value = sums[i] + bias[column];
            y[(first_row + i) * outputs + column] = value < floor ? floor : value;
        }
    }
}
