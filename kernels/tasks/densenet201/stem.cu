// The stem: a 7 x 7 convolution of stride 2 from 3 colours to 64 channels, batch norm, ReLU and a 3 x 3 max-pool of
// stride 2. `x` is NCHW with an even size; the output is a feature map.
//
// A warp keeps the weights of its channels in registers and walks down a strip of 16 columns of the convolution, which
// pool to 7. The filter is padded in front to 8 x 8, so a chunk is two rows of one colour, and each pair of input rows
// is read once and serves four rows of the convolution. Inputs that meet the padding are zeroed too, or a NaN or an
// infinity would spread past its own outputs. Nothing passes through shared memory.
//
// WARP_GROUPS   groups of eight channels that a warp computes
// WARPS         warps in a block
#include "common/dependent_launch.cuh"
#include "common/prefetch.cuh"
#include "tasks/densenet201/fragments.cuh"
#include "tasks/densenet201/norm.cuh"

constexpr int COLOURS = 3, CHANNELS = 64, FILTER = 7, ROW_PAIRS = 4, POOLED_STRIP = 7;
constexpr int CHANNEL_PARTS = CHANNELS / 8 / WARP_GROUPS;

// Lane t has row t / 2 of the pair, and the four columns from t % 2 * 4 on.
__device__ __forceinline__ float4 read_weights(const float *filter, int pair, int t) {
    const int row = 2 * pair + t / 2 - 1, column = t % 2 * 4 - 1;
    if (row < 0)
        return {};
    filter += row * FILTER + column;
    return make_float4(column < 0 ? 0.0f : __ldg(filter), __ldg(filter + 1), __ldg(filter + 2), __ldg(filter + 3));
}

// A lane's two rows of the products are neighbouring columns of the convolution, so they share two of their inputs.
struct Inputs {
    float2 pairs[COLOURS][3];

    __device__ __forceinline__ Inputs(const float *image, int size, int row, int column) {
#pragma unroll
        for (int colour = 0; colour < COLOURS; ++colour)
#pragma unroll
            for (int i = 0; i < 3; ++i) {
                const float *at = image + (colour * size + row) * size + column + 2 * i;
                const bool inside = u32(row) < u32(size) && u32(column + 2 * i) < u32(size);
                pairs[colour][i] = inside ? *reinterpret_cast<const float2 *>(at) : float2{};
            }
    }

    __device__ __forceinline__ PixelOperand operand(int colour, int t) const {
        const float2 *p = pairs[colour];
        const bool padded = t % 2 == 0;
        PixelOperand result;
        result.set(make_float4(padded ? 0 : p[0].x, p[0].y, p[1].x, p[1].y),
                   make_float4(padded ? 0 : p[1].x, p[1].y, p[2].x, p[2].y));
        return result;
    }
};

// For the filter's first pair of rows, of which the upper is padding.
__device__ __forceinline__ PixelOperand without_upper_row(PixelOperand pixels, int t) {
#pragma unroll
    for (int i = 0; i < 4 * PRODUCTS; ++i)
        pixels.words[i / 4][i % 4] = t / 2 == 0 ? 0 : pixels.words[i / 4][i % 4];
    return pixels;
}

__device__ __forceinline__ void store_pair(Quad *quad, int half, float2 pair) {
    if constexpr (HALF_FEATURES)
        reinterpret_cast<u32 *>(quad)[half] = pack_fp16(pair.x, pair.y);
    else
        reinterpret_cast<float2 *>(quad)[half] = pair;
}

// Warps are numbered by (image, band of `band_rows` pooled rows, strip, part of the channels).
extern "C" __global__ void __launch_bounds__(WARPS *WARP_SIZE)
    stem(const float *x, const float *weight, const float *gamma, const float *beta, const float *mean,
         const float *variance, float epsilon, Quad *y, int images, int size, int band_rows) {
    const int lane = threadIdx.x % WARP_SIZE, g = lane / 4, t = lane % 4;
    const int convolved = size / 2;
    const Maps pooled{images, ceil_div(convolved, 2)};
    const u32 strips = ceil_div(pooled.size, POOLED_STRIP), bands = ceil_div(pooled.size, band_rows);
    const u32 job = blockIdx.x * WARPS + threadIdx.x / WARP_SIZE, place = job / CHANNEL_PARTS;
    const int first_channel = job % CHANNEL_PARTS * WARP_GROUPS * 8, image = place / strips / bands;
    const int pooled_column = place % strips * POOLED_STRIP + g, column = 2 * pooled_column - 1;
    const int first_pooled = place / strips % bands * band_rows;
    const int first_row = 2 * first_pooled - 1, end_row = 2 * min(first_pooled + band_rows, pooled.size);

    // The loop reads only one step ahead, which is too little for cold memory. A strip's inputs are 38 columns.
    constexpr int FETCH_COLUMNS = L2_FETCH_BYTES / sizeof(float), ROW_FETCHES = 3;
    x += i64{min(image, images - 1)} * COLOURS * size * size;
    for (int i = job % CHANNEL_PARTS * WARP_SIZE + lane; i < (4 * band_rows + 8) * COLOURS * ROW_FETCHES;
         i += CHANNEL_PARTS * WARP_SIZE) {
        const int row = min(max(2 * first_row - 4 + i / (COLOURS * ROW_FETCHES), 0), size - 1);
        const int at = min(max(2 * (column - 2 * g) - 4 + i % ROW_FETCHES * FETCH_COLUMNS, 0), size - 1);
        prefetch_l2(x + (i / ROW_FETCHES % COLOURS * size + row) * size + at);
    }

    WeightOperand weights[WARP_GROUPS][COLOURS][ROW_PAIRS];
    ChannelNorm norms[WARP_GROUPS][2];
#pragma unroll
    for (int group = 0; group < WARP_GROUPS; ++group) {
        const int channel = first_channel + 8 * group;
#pragma unroll
        for (int i = 0; i < COLOURS * ROW_PAIRS; ++i)
            weights[group][i / ROW_PAIRS][i % ROW_PAIRS].set(
                read_weights(weight + ((channel + g) * COLOURS + i / ROW_PAIRS) * FILTER * FILTER, i % ROW_PAIRS, t));
#pragma unroll
        for (int i = 0; i < 2; ++i)
            norms[group][i] = Statistics{gamma, beta, mean, variance, epsilon}.norm(channel + 2 * t + i);
    }
    wait_for_previous_launch();
    start_next_launch();
    if (image >= images)
        return;

    // The step for `row` reads the last pair of input rows that it needs; sums[k] belongs to row + k.
    const auto read = [&](int row) { return Inputs(x, size, 2 * row + 2 + t / 2, 2 * column - 4 + t % 2 * 4); };
    float sums[ROW_PAIRS][WARP_GROUPS][4] = {}, largest[WARP_GROUPS][2] = {};
    Inputs next = read(first_row - (ROW_PAIRS - 1));
#pragma unroll 1
    for (int row = first_row - (ROW_PAIRS - 1); row < end_row; ++row) {
        const Inputs inputs = next;
        next = read(row + 1);
#pragma unroll
        for (int colour = 0; colour < COLOURS; ++colour) {
            const PixelOperand pixels = inputs.operand(colour, t), lower_row = without_upper_row(pixels, t);
#pragma unroll
            for (int i = 0; i < ROW_PAIRS * WARP_GROUPS; ++i) {
                const int ahead = i / WARP_GROUPS, group = i % WARP_GROUPS, pair = ROW_PAIRS - 1 - ahead;
                multiply(sums[ahead][group], pair == 0 ? lower_row : pixels, weights[group][colour][pair]);
            }
        }

        // After ReLU, zero is as good as the pool's padding.
        const bool row_counts = row >= max(first_row, 0) && row < convolved;
        const bool left_counts = row_counts && u32(column) < u32(convolved);
        const bool right_counts = row_counts && column + 1 < convolved;
#pragma unroll
        for (int group = 0; group < WARP_GROUPS; ++group) {
            float across[2];
#pragma unroll
            for (int i = 0; i < 2; ++i) {
                const float left = left_counts ? relu(norms[group][i](sums[0][group][i])) : 0;
                const float right = right_counts ? norms[group][i](sums[0][group][i + 2]) : 0;
                const float next_left = __shfl_sync(ALL_LANES, left, (lane + 4) % WARP_SIZE);
                across[i] = max_keeping_nan(max_keeping_nan(left, right), next_left);
                largest[group][i] = max_keeping_nan(largest[group][i], across[i]);
            }
            // An odd row ends one pooled row and begins the next.
            if (row % 2 != 0) {
                const int channel = first_channel + 8 * group + 2 * t;
                if (row > first_row && g < POOLED_STRIP && pooled_column < pooled.size)
                    store_pair(y + channel / CHUNK * pooled.chunk_quads() +
                                   pooled.pixel(image, row / 2, pooled_column) + channel % CHUNK / 4,
                               t % 2, make_float2(largest[group][0], largest[group][1]));
                largest[group][0] = across[0], largest[group][1] = across[1];
            }
#pragma unroll
            for (int i = 0; i < 4 * ROW_PAIRS; ++i)
                sums[i / 4][group][i % 4] = i / 4 + 1 < ROW_PAIRS ? sums[(i / 4 + 1) % ROW_PAIRS][group][i % 4] : 0;
        }
    }
}
