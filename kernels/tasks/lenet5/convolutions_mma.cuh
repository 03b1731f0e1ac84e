// Both convolutions with their ReLU and pooling, on fp16 tensor cores. A warp takes one image at a time, with its own
// scale, and meets no other warp. Every pooled value's four sums end in one thread. `g` and `t` are as in mma.cuh.
//   THREADS  of the block          PARTS  of each operand: 1, or 2 for fp32 accuracy
//   MAP_ROWS  rows of the maps that are computed together: 1, 2 or 7
//   TILE_UNROLL  of the loop over conv2's seven tiles
//
// conv1: a product's 16 rows are a row of windows, and its 8 columns the maps. A word is two neighbouring pixels, so
// a filter covers 5 rows of 3 words. Lane t holds row 1 + t of the window, then word t of its top or bottom row.
// conv2: the 16 rows are the planes, and the 8 columns are sums in the upper rows of pooled values; a second product
// makes those below. A word is two maps at one place, so a filter's row is 15 consecutive words.
//
// An image, its maps, conv1's weights and each plane's weights have one scale each, under which small operands lose
// bits. The features tell whether that mattered: an image with more than a few that are small beside the loss, or not
// finite, is convolved again in fp32.
#pragma once

#include "common/mma.cuh"
#include "common/scaled_fp16.cuh"
#include "common/warp.cuh"
#include "tasks/lenet5/convolutions_exact.cuh"

struct alignas(16) Convolutions {
    static constexpr int WARPS = THREADS / WARP_SIZE, LANE_QUADS = PIXELS / 4 / WARP_SIZE;
    // In words; neither has bank conflicts. A row of the maps overwrites the two image rows that are no longer needed.
    static constexpr int IMAGE_PITCH = 24, MAP_PITCH = 2 * IMAGE_PITCH, MAP_WORDS = MAPS / 2;
    static constexpr int STEPS2 = 2 * FILTER_SIDE, SUM_SIDE = 2 * PLANE_SIDE;
    using Canvas = u32[PARTS][IMAGE_SIDE * IMAGE_PITCH];
    static_assert(sizeof(MapRows) <= sizeof(Canvas));
    // A feature is off by about 2^-38 of the maps' bound times its plane's largest weight. It is doubtful below this
    // share of that product, where the loss exceeds 2^-19, or with one part 2^-11. Ordinary features are near 2^-2.
    static constexpr float DOUBTFUL_SHARE = PARTS == 2 ? 0x1p-19f : 0x1p-27f;
    // A few are that small by chance. This is less than one plane, or one place of every plane.
    static constexpr int DOUBTFUL_LIMIT = 8;
    // Sets of weights with a scale: each plane's, then conv1's. Both kinds have as many.
    static constexpr int SETS = PLANES + 1, SET_SIZE = MAPS * TAPS;

    // Each lane's operand registers: for the four sums of a window, and for conv2's steps.
    uint4 weights1[PARTS][4][WARP_SIZE], weights2[PARTS][STEPS2][WARP_SIZE];
    Canvas canvases[WARPS];
    float largest_weights[round_up(SETS, 4)];
    float2 filter_sums[4]; // of conv1's weights, for the maps of lane t

    // The whole block calls. Images go from `x` to `features`; other threads see them after a barrier.
    __device__ __forceinline__ void run(Layer conv1, Layer conv2, const float *x, int images, float *features) {
        const int warp = warp_index(), lane = threadIdx.x % WARP_SIZE, g = lane / 4, t = lane % 4;
        // The weights are asked for first, or they would queue behind the images.
        const WeightShare share(conv1, conv2, warp, lane);
        const float2 bias1 = t < MAP_WORDS ? make_float2(conv1.bias[2 * t], conv1.bias[2 * t + 1]) : make_float2(0, 0);
        const float2 bias2 = make_float2(conv2.bias[g], conv2.bias[g + 8]);
        float4 pixels[LANE_QUADS];
        load_image(pixels, x + min(warp, images - 1) * PIXELS, lane);

        find_largest_weights(share, warp, lane);
        sum_filters(conv1.weight, warp, lane);
        pack_weights(conv1.weight, conv2.weight);
        const float largest_weight1 = largest_weights[PLANES];
        const float largest_bias = warp_largest(largest_magnitude(fabsf(bias1.x), bias1.y));
        __syncthreads();

#pragma unroll 1
        for (int image = warp; image < images; image += WARPS) {
            const bool more = image + WARPS < images;
            if (more)
                prefetch_values(x + (image + WARPS) * PIXELS, PIXELS, lane, WARP_SIZE);
            float largest_pixel = 0;
#pragma unroll
            for (const float4 &quad : pixels)
                largest_pixel = largest_magnitude(largest_pixel, quad);
            largest_pixel = warp_largest(largest_pixel);
            // The maps are scaled by a bound, which costs a few of fp16's 29 binades and saves a pass.
            const float map_bound = TAPS * largest_weight1 * largest_pixel + largest_bias;
            const float offset = common_offset(pixels);
            const Scale image_scale(largest_pixel + fabsf(offset)), map_scale(map_bound);
            store_image(canvases[warp], pixels, offset, image_scale.up, lane);
            __syncwarp();
            const float2 sums = filter_sums[t];
            convolve_image(
                canvases[warp], image_scale.down * Scale(largest_weight1).down * map_scale.up,
                make_float2((bias1.x + offset * sums.x) * map_scale.up, (bias1.y + offset * sums.y) * map_scale.up),
                lane);
            __syncwarp();
            const int doubtful = convolve_maps(canvases[warp], map_bound, bias2, features + image * FEATURES, lane);
            __syncwarp();
            if (warp_count(doubtful) > DOUBTFUL_LIMIT)
                convolve_exactly(conv1, conv2, x + image * PIXELS, reinterpret_cast<MapRows &>(canvases[warp]),
                                 features + image * FEATURES, lane);
            if (!more)
                break;
            load_image(pixels, x + (image + WARPS) * PIXELS, lane);
        }
    }

    // The warps take turns at the sets of weights.
    struct WeightShare {
        static constexpr int TURNS = ceil_div(SETS, WARPS), LANE_VALUES = ceil_div(SET_SIZE, WARP_SIZE);
        float values[TURNS][LANE_VALUES];

        __device__ __forceinline__ WeightShare(Layer conv1, Layer conv2, int warp, int lane) {
#pragma unroll
            for (int turn = 0; turn < TURNS; ++turn) {
                const int set = turn * WARPS + warp;
                const float *weights = set < PLANES ? conv2.weight + set * SET_SIZE : conv1.weight;
#pragma unroll
                for (int i = 0; i < LANE_VALUES; ++i)
                    values[turn][i] = set < SETS ? weights[min(i * WARP_SIZE + lane, SET_SIZE - 1)] : 0;
            }
        }
    };

    __device__ __forceinline__ void find_largest_weights(const WeightShare &share, int warp, int lane) {
#pragma unroll
        for (int turn = 0; turn < WeightShare::TURNS; ++turn) {
            float largest = 0;
#pragma unroll
            for (const float value : share.values[turn])
                largest = largest_magnitude(largest, value);
            largest = warp_largest(largest);
            if (lane == 0 && turn * WARPS + warp < SETS)
                largest_weights[turn * WARPS + warp] = largest;
        }
        __syncthreads();
    }

    __device__ __forceinline__ void sum_filters(const float *weights, int warp, int lane) {
#pragma unroll
        for (int first = 0; first < 8; first += WARPS) {
            const int map = first + warp;
            if (map >= 8)
                break;
            const float sum = warp_sum(map < MAPS && lane < TAPS ? weights[map * TAPS + lane] : 0.0f);
            if (lane == 0)
                reinterpret_cast<float *>(filter_sums)[map] = sum;
        }
    }

    template <int Count>
    static __device__ __forceinline__ void store_word(uint4 (&to)[PARTS][Count][WARP_SIZE], u32 i, Word<PARTS> word) {
#pragma unroll
        for (int part = 0; part < PARTS; ++part)
            reinterpret_cast<u32 *>(to[part])[i] = word.parts[part];
    }

    __device__ __forceinline__ void pack_weights(const float *first, const float *second) {
        const float up1 = Scale(largest_weights[PLANES]).up;
#pragma unroll 1
        for (u32 i = threadIdx.x; i < 4 * 4 * WARP_SIZE; i += THREADS) {
            const int slot = i % 4, t = i / 4 % 4, map = i / 16 % 8, dx = i / 128 % 2, dy = i / 256;
            const int row = slot < 3 ? 1 + t - dy : dy * (FILTER_SIDE - 1), column = 2 * (slot < 3 ? slot : t) - dx;
            const auto tap = [&](int x) {
                return map < MAPS && x >= 0 && x < FILTER_SIDE ? first[map * TAPS + row * FILTER_SIDE + x] * up1 : 0.0f;
            };
            store_word(weights1, i, {tap(column), tap(column + 1)});
        }
#pragma unroll 3
        for (u32 i = threadIdx.x; i < STEPS2 * 4 * WARP_SIZE; i += THREADS) {
            const u32 slot = i % 4, plane = i / 16 % 8 + slot % 2 * 8, step = i / 128;
            const u32 word = step % 2 * 8 + slot / 2 * 4 + i / 4 % 4, column = word / MAP_WORDS;
            const u32 at = (plane * MAPS + word % MAP_WORDS * 2) * TAPS + step / 2 * FILTER_SIDE + column;
            const bool inside = column < FILTER_SIDE;
            const float up2 = Scale(largest_weights[plane]).up;
            store_word(weights2, i, {inside ? second[at] * up2 : 0.0f, inside ? second[at + TAPS] * up2 : 0.0f});
        }
    }

    // Which of four image rows a lane moves. A half-warp's two are two apart, and so in different banks.
    static __device__ __forceinline__ int lane_row(int lane) {
        return lane / 8 % 2 * 2 + lane / 16;
    }

    static __device__ __forceinline__ void load_image(float4 (&pixels)[LANE_QUADS], const float *image, int lane) {
#pragma unroll
        for (int i = 0; i < LANE_QUADS; ++i)
            pixels[i] = load_quad(image + lane_row(lane) * IMAGE_SIDE + lane % 8 * 4 + 4 * i * IMAGE_SIDE);
    }

    // An image far from zero would spend its bits on an offset that edge filters cancel, so that goes round the tensor
    // cores. It is the pixel nearest to zero in every fourth column, some of which each filter covers, or zero if their
    // signs differ. Taking it away thus adds nothing to the rounding errors.
    static __device__ __forceinline__ float common_offset(const float4 (&pixels)[LANE_QUADS]) {
        u32 least = ~0u, most = 0;
#pragma unroll
        for (const float4 &quad : pixels) {
            least = min(least, __float_as_uint(quad.x));
            most = max(most, __float_as_uint(quad.x));
        }
        least = ~warp_max(~least);
        return __any_sync(ALL_LANES, int(least ^ most) < 0) ? 0.0f : __uint_as_float(least);
    }

    static __device__ __forceinline__ void store_image(Canvas &canvas, const float4 (&pixels)[LANE_QUADS], float offset,
                                                       float up, int lane) {
        const auto scaled = [&](float pixel) { return fmaf(pixel, up, -offset * up); };
#pragma unroll
        for (int i = 0; i < LANE_QUADS; ++i) {
            const Word<PARTS> left(scaled(pixels[i].x), scaled(pixels[i].y)),
                right(scaled(pixels[i].z), scaled(pixels[i].w));
#pragma unroll
            for (int part = 0; part < PARTS; ++part)
                *reinterpret_cast<uint2 *>(&canvas[part][(4 * i + lane_row(lane)) * IMAGE_PITCH + lane % 8 * 2]) =
                    make_uint2(left.parts[part], right.parts[part]);
        }
    }

    // A lane's words of windows g and g + 8 in one row. Windows 14 and 15 read padding, and their sums are dropped.
    struct Windows {
        u32 middle[PARTS][3][2], edge[PARTS][2][2];

        __device__ __forceinline__ void load(const Canvas &canvas, int row, int g, int t) {
#pragma unroll
            for (int part = 0; part < PARTS; ++part)
#pragma unroll
                for (int half = 0; half < 2; ++half) {
                    const u32 *corner = &canvas[part][row * MAP_PITCH + g + 8 * half];
#pragma unroll
                    for (int word = 0; word < 3; ++word)
                        middle[part][word][half] = corner[(1 + t) * IMAGE_PITCH + word];
#pragma unroll
                    for (int dy = 0; dy < 2; ++dy)
                        edge[part][dy][half] = corner[dy * FILTER_SIDE * IMAGE_PITCH + min(t, 2)];
                }
        }

        __device__ __forceinline__ void multiply(float (&sums)[4], int part, int dy, uint4 weights) const {
            const auto &words = middle[part];
            mma_sync<Operand::fp16>(sums, {words[0][0], words[0][1], words[1][0], words[1][1]}, {weights.x, weights.y});
            mma_sync<Operand::fp16>(sums, {words[2][0], words[2][1], edge[part][dy][0], edge[part][dy][1]},
                                    {weights.z, weights.w});
        }
    };

    __device__ __forceinline__ void convolve_image(Canvas &canvas, float factor, float2 bias, int lane) const {
        const int g = lane / 4, t = lane % 4;
        uint4 weights[PARTS][4];
#pragma unroll
        for (int i = 0; i < PARTS * 4; ++i)
            weights[i / 4][i % 4] = weights1[i / 4][i % 4][lane];
#pragma unroll 1
        for (int first = 0; first < MAP_SIDE; first += MAP_ROWS) {
            Windows windows[MAP_ROWS];
#pragma unroll
            for (int row = 0; row < MAP_ROWS; ++row)
                windows[row].load(canvas, first + row, g, t);
            __syncwarp();
#pragma unroll
            for (int row = 0; row < MAP_ROWS; ++row) {
                float sums[4][4] = {};
#pragma unroll
                for (int i = 0; i < 4; ++i) {
                    // The tensor cores truncate their sums, so the small terms go first.
                    if constexpr (PARTS == 2) {
                        windows[row].multiply(sums[i], PARTS - 1, i / 2, weights[0][i]);
                        windows[row].multiply(sums[i], 0, i / 2, weights[PARTS - 1][i]);
                    }
                    windows[row].multiply(sums[i], 0, i / 2, weights[0][i]);
                }
                const auto pooled = [&](int i, float offset) {
                    return relu(largest_of(sums[0][i], sums[1][i], sums[2][i], sums[3][i]) * factor + offset);
                };
#pragma unroll
                for (int half = 0; half < 2; ++half) {
                    const Word<PARTS> word(pooled(2 * half, bias.x), pooled(2 * half + 1, bias.y));
#pragma unroll
                    for (int part = 0; part < PARTS; ++part)
                        if (t < MAP_WORDS && g + 8 * half < MAP_SIDE)
                            canvas[part][(first + row) * MAP_PITCH + (g + 8 * half) * MAP_WORDS + t] = word.parts[part];
                }
            }
        }
    }

    // Adds what one row of the maps gives through one row of the filters. `sums[1]` collects the small terms apart.
    static __device__ __forceinline__ void multiply_row(float (&sums)[PARTS][4], const uint4 (&weights)[2][PARTS],
                                                        const u32 (&words)[2][PARTS][2]) {
#pragma unroll
        for (int step = 0; step < 2; ++step)
#pragma unroll
            for (int product = 0; product < 2 * PARTS - 1; ++product) {
                const uint4 a = weights[step][product % 2];
                mma_sync<Operand::fp16>(sums[product > 0], {a.x, a.y, a.z, a.w}, words[step][product / 2]);
            }
    }

    // Returns how many of this lane's features are doubtful.
    __device__ __forceinline__ int convolve_maps(const Canvas &canvas, float map_bound, float2 bias, float *features,
                                                 int lane) const {
        const int g = lane / 4, t = lane % 4;
        float factors[2], least[2];
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const float largest_weight = largest_weights[g + 8 * half], bound = map_bound * largest_weight;
            factors[half] = Scale(map_bound).down * Scale(largest_weight).down;
            // Where the bound is infinite this is NaN, which no feature reaches.
            least[half] = DOUBTFUL_SHARE * bound + 0 * bound;
        }
        int doubtful = 0;
        uint4 weights[FILTER_SIDE][2][PARTS];
#pragma unroll
        for (int i = 0; i < STEPS2 * PARTS; ++i)
            weights[i / PARTS / 2][i / PARTS % 2][i % PARTS] = weights2[i % PARTS][i / PARTS][lane];
        constexpr int UNROLL = TILE_UNROLL;
#pragma unroll UNROLL
        for (int tile = 0; tile < ceil_div(PLANE_SIZE, 4); ++tile) {
            const u32 column = min(8 * tile + g, 2 * PLANE_SIZE - 1);
            const u32 corner = column / SUM_SIDE * 2 * MAP_PITCH + column % SUM_SIDE * MAP_WORDS;
            float sums[2][PARTS][4] = {};
#pragma unroll
            for (int y = 0; y < WINDOW_SIDE; ++y) {
                u32 words[2][PARTS][2];
                // The sixteenth word has no weight, but must be finite: it repeats the fifteenth.
#pragma unroll
                for (int i = 0; i < 4 * PARTS; ++i)
                    words[i % 4 / 2][i / 4][i % 2] =
                        canvas[i / 4][corner + (i % 4 < 3 ? t : min(t, 2)) + y * MAP_PITCH + i % 4 * 4];
                if (y < FILTER_SIDE)
                    multiply_row(sums[0], weights[y], words);
                if (y > 0)
                    multiply_row(sums[1], weights[y - 1], words);
            }
            const auto sum = [&](int dy, int i) {
                return sums[dy][0][i] + (PARTS == 2 ? sums[dy][PARTS - 1][i] : -0.0f);
            };
            const int place = 4 * tile + t;
#pragma unroll
            for (int half = 0; half < 2; ++half) {
                const int i = 2 * half;
                const float largest = largest_of(sum(0, i), sum(0, i + 1), sum(1, i), sum(1, i + 1));
                const float pooled = largest * factors[half] + (half ? bias.y : bias.x);
                if (place < PLANE_SIZE) {
                    features[(g + 8 * half) * PLANE_SIZE + place] = relu(pooled);
                    doubtful += !(fabsf(pooled) >= least[half]);
                }
            }
        }
        return doubtful;
    }
};
