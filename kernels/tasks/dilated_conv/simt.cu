// y = x + conv1d(ReLU(BN(x))) + bias as an implicit GEMM in fp32 multiply-adds, from what transpose.cu wrote.
//
// TILE_CHANNELS, TILE_POSITIONS       a block's outputs, within one sample
// THREAD_CHANNELS, THREAD_POSITIONS   a thread's outputs, in quads that lie one round of threads apart
// CHUNK, STAGES                       input channels in a shared-memory stage; with 2 stages, loads overlap the sums
// VECTOR                              floats in one access to the residual and the output; it divides the length
#include "batch_norm/statistics.cuh"
#include "common/cp_async.cuh"
#include "common/relu.cuh"

constexpr int TAPS = 3;
constexpr int DEPTH = CHUNK * TAPS;
constexpr int THREADS_ACROSS = TILE_POSITIONS / THREAD_POSITIONS, THREADS_DOWN = TILE_CHANNELS / THREAD_CHANNELS;
constexpr int THREADS = THREADS_ACROSS * THREADS_DOWN;
// In loading, a thread keeps to one position and takes every LOAD_STEP-th channel.
constexpr int LOAD_STEP = THREADS / TILE_POSITIONS, LOADS = CHUNK / LOAD_STEP;

struct alignas(16) Stage {
    float weights[DEPTH][TILE_CHANNELS];
    float activations[DEPTH][TILE_POSITIONS];
};
static_assert(STAGES * sizeof(Stage) == SHARED_BYTES && (STAGES == 1 || STAGES == 2));
static_assert(THREADS % TILE_POSITIONS == 0 && CHUNK % LOAD_STEP == 0);

template <int COUNT> struct alignas(4 * COUNT) Floats { float at[COUNT]; };

// Where, in a tile, the i-th output of a thread lies.
template <int ROUND_THREADS> __device__ __forceinline__ int place_of(int thread, int i) {
    return (i / 4 * ROUND_THREADS + thread) * 4 + i % 4;
}

// Brings chunks to shared memory in two steps, so that there can be other work between them.
struct Loader {
    const float *sample, *weights;
    const ChannelNorm *norms;
    int channels, padded_channels;
    u32 length, dilation, position;
    float raw[LOADS][TAPS];
    ChannelNorm norm[LOADS];

    // Positions before the sample wrap around to more than any length.
    __device__ __forceinline__ u32 tap_position(int tap) const {
        return position + (tap - 1) * dilation;
    }

    __device__ __forceinline__ void start(Stage &stage, int first_channel) {
        constexpr u32 ROW_QUADS = TILE_CHANNELS / 4;
#pragma unroll
        for (u32 first = 0; first < DEPTH * ROW_QUADS; first += THREADS) {
            const u32 row = (first + threadIdx.x) / ROW_QUADS, column = (first + threadIdx.x) % ROW_QUADS * 4;
            if (row < DEPTH)
                cp_async<16>(&stage.weights[row][column],
                             weights + i64{first_channel * TAPS + row} * padded_channels + column);
        }
        cp_async_commit();
#pragma unroll
        for (int i = 0; i < LOADS; ++i) {
            const int channel = first_channel + i * LOAD_STEP + threadIdx.x / TILE_POSITIONS;
            norm[i] = norms[channel];
#pragma unroll
            for (int tap = 0; tap < TAPS; ++tap) {
                const bool valid = channel < channels && tap_position(tap) < length;
                raw[i][tap] = valid ? sample[i64{channel} * length + tap_position(tap)] : 0;
            }
        }
    }

    // Padding is zero after the batch norm and ReLU, not before them.
    __device__ __forceinline__ void finish(Stage &stage) const {
#pragma unroll
        for (int i = 0; i < LOADS; ++i)
#pragma unroll
            for (int tap = 0; tap < TAPS; ++tap) {
                const int row = (i * LOAD_STEP + threadIdx.x / TILE_POSITIONS) * TAPS + tap;
                stage.activations[row][threadIdx.x % TILE_POSITIONS] =
                    tap_position(tap) < length ? relu(norm[i](raw[i][tap])) : 0;
            }
        cp_async_wait<0>();
        __syncthreads();
    }
};

using Sums = float[THREAD_CHANNELS][THREAD_POSITIONS];

__device__ __forceinline__ void multiply(Sums &sums, const Stage &stage, int down, int across) {
#pragma unroll 6
    for (int k = 0; k < DEPTH; ++k) {
        Floats<4> weights[THREAD_CHANNELS / 4], activations[THREAD_POSITIONS / 4];
#pragma unroll
        for (int i = 0; i < THREAD_CHANNELS / 4; ++i)
            weights[i] = reinterpret_cast<const Floats<4> *>(stage.weights[k])[i * THREADS_DOWN + down];
#pragma unroll
        for (int j = 0; j < THREAD_POSITIONS / 4; ++j)
            activations[j] = reinterpret_cast<const Floats<4> *>(stage.activations[k])[j * THREADS_ACROSS + across];
#pragma unroll
        for (int i = 0; i < THREAD_CHANNELS; ++i)
#pragma unroll
            for (int j = 0; j < THREAD_POSITIONS; ++j)
                sums[i][j] = fmaf(weights[i / 4].at[i % 4], activations[j / 4].at[j % 4], sums[i][j]);
    }
}

// Blocks are numbered by (sample, tile of positions, tile of channels). The dilation is at most the length.
extern "C" __global__ void __launch_bounds__(THREADS)
    simt(const float *__restrict__ x, const float *__restrict__ weights, const ChannelNorm *__restrict__ norms,
         const float *__restrict__ bias, float *__restrict__ y, int channels, int length, int dilation) {
    extern __shared__ Stage stages[];
    const u32 channel_tiles = ceil_div(channels, TILE_CHANNELS), position_tiles = ceil_div<u32>(length, TILE_POSITIONS);
    const int first_channel = blockIdx.x % channel_tiles * TILE_CHANNELS;
    const u32 first_position = blockIdx.x / channel_tiles % position_tiles * TILE_POSITIONS;
    const i64 sample_start = i64{blockIdx.x / channel_tiles / position_tiles} * channels * length;
    const int down = threadIdx.x / THREADS_ACROSS, across = threadIdx.x % THREADS_ACROSS;

    Loader loader{x + sample_start,
                  weights + first_channel,
                  norms,
                  channels,
                  round_up(channels, TILE_CHANNELS),
                  u32(length),
                  u32(dilation),
                  first_position + threadIdx.x % TILE_POSITIONS};
    Sums sums = {};
    loader.start(stages[0], 0);
    loader.finish(stages[0]);
    for (int chunk = 1; chunk <= ceil_div(channels, CHUNK); ++chunk) {
        const bool more = chunk * CHUNK < channels;
        if (STAGES == 2 && more)
            loader.start(stages[chunk % STAGES], chunk * CHUNK);
        multiply(sums, stages[(chunk - 1) % STAGES], down, across);
        if (STAGES == 1 && more) {
            __syncthreads();
            loader.start(stages[0], chunk * CHUNK);
        }
        if (more)
            loader.finish(stages[chunk % STAGES]);
    }

#pragma unroll
    for (int i = 0; i < THREAD_CHANNELS; ++i)
#pragma unroll
        for (int j = 0; j < THREAD_POSITIONS; j += VECTOR) {
            const int channel = first_channel + place_of<THREADS_DOWN>(down, i);
            const u32 position = first_position + place_of<THREADS_ACROSS>(across, j);
            if (channel >= channels || position >= u32(length))
                continue;
            const i64 index = sample_start + i64{channel} * length + position;
            Floats<VECTOR> values = *reinterpret_cast<const Floats<VECTOR> *>(x + index);
#pragma unroll
            for (int v = 0; v < VECTOR; ++v)
                values.at[v] += sums[i][j + v] + bias[channel];
            *reinterpret_cast<Floats<VECTOR> *>(y + index) = values;
        }
}
