// Fully connected layers for a block's images, whose activations are in shared memory. A warp takes 16 outputs of
// every image and reads their weights straight from global memory, in chunks of 16 inputs. Lane (g, t) of mma.cuh
// holds inputs 4t to 4t + 3 of rows g and g + 8, and ends with those rows' sums for images 2t and 2t + 1 of each 8.
//   THREADS, IMAGES  of the block; IMAGES is a multiple of 8          DEPTH  chunks of weights in flight
//   DENSE_PARTS  0 for fp32 multiply-adds, 1 for tf32 tensor cores, 2 for those with a high and a low part
#pragma once

#include "common/convert.cuh"
#include "common/cp_async.cuh"
#include "common/mma.cuh"
#include "common/warp.cuh"
#include "tasks/lenet5/network.cuh"

constexpr int CHUNK = 16, WARP_OUTPUTS = 16, BLOCK_OUTPUTS = THREADS / WARP_SIZE * WARP_OUTPUTS;

// Rows of images that do not exist hold garbage, which reaches only their own sums.
template <int Count> struct alignas(16) Activations {
    // Neighbouring rows start 16 banks apart.
    static constexpr int PITCH = round_up(Count - 16, 32) + 16;
    static_assert(Count % 4 == 0);
    float rows[IMAGES][PITCH];

    // The whole block calls, and may read the rows after a barrier.
    __device__ __forceinline__ void fetch(const float *from, u32 images) {
#pragma unroll 4
        for (u32 i = threadIdx.x; i < images * (Count / 4); i += THREADS)
            cp_async<16>(&rows[i / (Count / 4)][i % (Count / 4) * 4], from + 4 * i);
        cp_async_commit();
        cp_async_wait<0>();
    }
};

#if DENSE_PARTS == 0
// Sums of 16 outputs for 8 images. Each lane has all 8, over its own inputs, until `total` adds up the four lanes.
struct DenseTile {
    float sums[2][8] = {};

    // `inputs(image)` gives this lane's four.
    template <typename Inputs> __device__ __forceinline__ void add(const float4 (&weights)[2], Inputs inputs, int) {
#pragma unroll
        for (int image = 0; image < 8; ++image) {
            const float4 x = inputs(image);
#pragma unroll
            for (int half = 0; half < 2; ++half) {
                const float4 w = weights[half];
                sums[half][image] = fmaf(w.w, x.w, fmaf(w.z, x.z, fmaf(w.y, x.y, fmaf(w.x, x.x, sums[half][image]))));
            }
        }
    }

    __device__ __forceinline__ float total(int half, int odd, int t) const {
        const auto trade = [&](float low, float high, int bit) {
            return (t & bit ? high : low) + __shfl_xor_sync(ALL_LANES, t & bit ? low : high, bit);
        };
        const float *own = sums[half] + odd;
        const float first = trade(own[0], own[4], 2), second = trade(own[2], own[6], 2);
        return trade(first, second, 1);
    }
};
#else
// Sums of 16 outputs for 8 images.
struct DenseTile {
    float sums[4] = {};
    float corrections[4] = {}; // the products with a low part

    template <int Count> struct Operands {
        u32 high[Count], low[Count];

        __device__ __forceinline__ explicit Operands(const float (&values)[Count]) {
#pragma unroll
            for (int i = 0; i < Count; ++i) {
                const float rounded = round_tf32(values[i]);
                high[i] = __float_as_uint(rounded);
                low[i] = __float_as_uint(values[i] - rounded);
            }
        }
    };

    template <typename Inputs> __device__ __forceinline__ void add(const float4 (&w)[2], Inputs inputs, int g) {
        const float4 x = inputs(g);
        const Operands<4> a[] = {Operands<4>({w[0].x, w[1].x, w[0].y, w[1].y}),
                                 Operands<4>({w[0].z, w[1].z, w[0].w, w[1].w})};
        const Operands<2> b[] = {Operands<2>({x.x, x.y}), Operands<2>({x.z, x.w})};
#pragma unroll
        for (int i = 0; i < 2 && DENSE_PARTS == 2; ++i) {
            mma_sync<Operand::tf32>(corrections, a[i].low, b[i].high);
            mma_sync<Operand::tf32>(corrections, a[i].high, b[i].low);
        }
        // The tensor cores truncate their sums, so for fp32 accuracy each chunk starts from zero.
        float chunk[4] = {};
#pragma unroll
        for (int i = 0; i < 2; ++i)
            mma_sync<Operand::tf32>(DENSE_PARTS == 2 ? chunk : sums, a[i].high, b[i].high);
#pragma unroll
        for (int i = 0; i < 4 && DENSE_PARTS == 2; ++i)
            sums[i] += chunk[i];
    }

    __device__ __forceinline__ float total(int half, int odd, int) const {
        // An infinity has no low part, and makes NaN of the correction.
        const float sum = sums[2 * half + odd];
        return DENSE_PARTS == 2 && isfinite(sum) ? sum + corrections[2 * half + odd] : sum;
    }
};
#endif

// A lane's weights for one set of 16 outputs. Rows past the last repeat it, and inputs past the last are zero.
template <int Count> struct WeightStream {
    static constexpr int CHUNKS = ceil_div(Count, CHUNK), SLOTS = DEPTH < CHUNKS ? DEPTH : CHUNKS;
    const float *rows[2];
    float4 ring[SLOTS][2];
    float bias[2];

    static __device__ __forceinline__ float4 read(const float *lane_start, int chunk, int t) {
        const bool inside = Count % CHUNK == 0 || chunk * CHUNK + 4 * t < Count;
        return inside ? load_quad(lane_start + chunk * CHUNK) : make_float4(0, 0, 0, 0);
    }

    __device__ __forceinline__ void request(int slot, int chunk, int t) {
        ring[slot][0] = read(rows[0], chunk, t);
        ring[slot][1] = read(rows[1], chunk, t);
    }

    __device__ __forceinline__ void start(Layer layer, int lane_output, int outputs, int t) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const int output = min(lane_output + 8 * half, outputs - 1);
            rows[half] = layer.weight + i64{output} * Count + 4 * t;
            bias[half] = layer.bias[output];
        }
#pragma unroll
        for (int slot = 0; slot < SLOTS; ++slot)
            request(slot, slot, t);
    }
};

// The whole block calls. It computes outputs `first` to `end`, and gives each to `store(image, output, value)`.
// Once the first weights are on their way it calls `fill`, then has a barrier, and only then reads `x`.
template <int Count, typename Fill, typename Store>
__device__ __forceinline__ void dense(Layer layer, const Activations<Count> &x, int first, int end, Fill fill,
                                      Store store) {
    using Stream = WeightStream<Count>;
    const int g = threadIdx.x % WARP_SIZE / 4, t = threadIdx.x % 4;
    int output = first + warp_index() * WARP_OUTPUTS;
    Stream stream;
    if (output < end)
        stream.start(layer, output + g, end, t);
    fill();
    __syncthreads();
#pragma unroll 1
    while (output < end) {
        DenseTile tiles[IMAGES / 8];
#pragma unroll 1
        for (int lap = 0; lap < Stream::CHUNKS; lap += Stream::SLOTS)
#pragma unroll
            for (int slot = 0; slot < Stream::SLOTS; ++slot) {
                const int chunk = lap + slot;
                if (Stream::CHUNKS % Stream::SLOTS != 0 && chunk >= Stream::CHUNKS)
                    break;
#pragma unroll
                for (int i = 0; i < IMAGES / 8; ++i)
                    tiles[i].add(
                        stream.ring[slot],
                        [&](int image) { return Stream::read(&x.rows[8 * i + image][4 * t], chunk, t); }, g);
                if (chunk + Stream::SLOTS < Stream::CHUNKS)
                    stream.request(slot, chunk + Stream::SLOTS, t);
            }
#pragma unroll
        for (int i = 0; i < IMAGES / 2; ++i) {
            const int half = i / 2 % 2, row = output + g + 8 * half;
            const float value = tiles[i / 4].total(half, i % 2, t) + stream.bias[half];
            if (row < end)
                store(i / 4 * 8 + 2 * t + i % 2, row, value);
        }
        output += BLOCK_OUTPUTS;
        if (output < end)
            stream.start(layer, output + g, end, t);
    }
}

// The three layers from features to logits.
struct Classifier {
    Activations<HIDDEN1> hidden1;
    Activations<HIDDEN2> hidden2;

    // The grid's threads share out the weights, to bring them from memory to L2 all at once.
    static __device__ __forceinline__ void prefetch(Layer fc1, Layer fc2, Layer fc3, int classes) {
        const i64 thread = i64{threadIdx.x} * gridDim.x + blockIdx.x, threads = i64{THREADS} * gridDim.x;
        const auto prefetch_layer = [&](Layer layer, int inputs, i64 outputs) {
            prefetch_values(layer.weight, inputs * outputs, thread, threads);
            prefetch_values(layer.bias, outputs, thread, threads);
        };
        prefetch_layer(fc1, FEATURES, HIDDEN1);
        prefetch_layer(fc2, HIDDEN1, HIDDEN2);
        prefetch_layer(fc3, HIDDEN2, classes);
    }

    // `fill` is as for `dense`. This object's memory is not touched before the barrier that follows it.
    template <typename Fill>
    __device__ __forceinline__ void run(Layer fc1, Layer fc2, Layer fc3, const Activations<FEATURES> &features,
                                        Fill fill, int images, int classes, float *logits) {
        const auto filled = [] {};
        dense(fc1, features, 0, HIDDEN1, fill,
              [&](int image, int i, float sum) { hidden1.rows[image][i] = relu(sum); });
        dense(fc2, hidden1, 0, HIDDEN2, filled,
              [&](int image, int i, float sum) { hidden2.rows[image][i] = relu(sum); });
        dense(fc3, hidden2, 0, classes, filled, [&](int image, int i, float sum) {
            if (image < images)
                logits[i64{image} * classes + i] = sum;
        });
    }
};
