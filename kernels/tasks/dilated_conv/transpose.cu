// Prepares simt.cu's weights as [input channel][tap][output channel] and its batch norm as a ChannelNorm for each
// input channel. Both are padded with zeros, to `inputs` and `outputs` channels. One thread makes one weight.
#include "batch_norm/statistics.cuh"

extern "C" __global__ void transpose(const float *__restrict__ weight, const float *gamma, const float *beta,
                                     const float *mean, const float *variance, float epsilon,
                                     float *__restrict__ transposed, ChannelNorm *__restrict__ norms, int channels,
                                     int inputs, int outputs) {
    constexpr int TAPS = 3;
    const i64 i = i64{blockIdx.x} * blockDim.x + threadIdx.x;
    const int output = i % outputs, row = i / outputs;
    if (row < TAPS * inputs)
        transposed[i] = output < channels && row < TAPS * channels ? weight[i64{output} * TAPS * channels + row] : 0;
    if (i < inputs)
        norms[i] = i < channels ? Statistics{gamma, beta, mean, variance, epsilon}.norm(i) : ChannelNorm{};
}
