// The positions that a tensor-core block computes, and the path of their data from shared memory to the output.
//
// A tile is four segments of 32 positions. They lie one dilation apart, so that a segment's outer taps are its
// neighbours, or side by side when the dilation is less than a segment. Either way, the tile and one more segment at
// each end form a window that holds all three taps. The window is raw `x`: batch norm, ReLU, padding and rounding are
// applied on the way to the registers, and the residual is taken from the same read.
//
// ALIGNED      4 divides the length and the distance between segments
// EVEN_SHIFT   the taps lie an even number of places apart in the window
#pragma once

#include "common/opaque.cuh"
#include "common/tma.cuh"
#include "tasks/dilated_conv/operands.cuh"

constexpr int SEGMENT = 32;
constexpr int TILE_SEGMENTS = 4;
constexpr int WINDOW_SEGMENTS = TILE_SEGMENTS + 2;

// Rows of 128 bytes, swizzled as TMA does.
using Window = float[WINDOW_SEGMENTS][CHUNK][SEGMENT];

__device__ __forceinline__ u32 window_offset(u32 segment, u32 channel, u32 column) {
    return swizzled<4 * SEGMENT>(4 * ((segment * CHUNK + channel) * SEGMENT + column));
}

struct Sizes {
    int samples, channels, length, dilation;

    __device__ __forceinline__ int chunks() const {
        return ceil_div(channels, CHUNK);
    }

    __device__ __forceinline__ int channel_tiles() const {
        return ceil_div(channels, TILE_CHANNELS);
    }

    // Between the starts of a tile's segments.
    __device__ __forceinline__ int step() const {
        return max(dilation, SEGMENT);
    }
};

// A sample is cut into bands of four steps, and a band into strips one segment wide. Tiles are numbered by
// (sample, band, strip). One past the last reads and writes nothing.
struct Tile {
    int sample;
    int start; // the first segment's first position
    int width; // of the strip: the last one may be narrower than a segment

    __device__ __forceinline__ Tile(const Sizes &sizes, u32 index) {
        const u32 band_length = TILE_SEGMENTS * sizes.step();
        const u32 strips = ceil_div(sizes.step(), SEGMENT), bands = ceil_div<u32>(sizes.length, band_length);
        const int strip_start = index % strips * SEGMENT;
        sample = index / strips / bands;
        start = index / strips % bands * band_length + strip_start;
        width = sample < sizes.samples ? min(sizes.step() - strip_start, SEGMENT) : 0;
    }

    __device__ __forceinline__ int window_start(const Sizes &sizes, int window_segment) const {
        return start + (window_segment - 1) * sizes.step();
    }
};

// A thread's share of one chunk.
struct Activations {
    u32 words[TAPS][PARTS][4];
    float2 residual[LANE_CHANNELS]; // x + bias at the thread's two positions
    float units[2];                 // what 1 stands for in a sum of split or scaled products, at each position

    __device__ __forceinline__ float larger_unit() const {
        return fmaxf(units[0], units[1]);
    }
};

// The sums of a thread's i-th channel at its two positions.
template <int COUNT> __device__ __forceinline__ float2 channel_pair(const float (&sums)[COUNT], int i) {
    return make_float2(sums[i / 2 * 4 + i % 2], sums[i / 2 * 4 + i % 2 + 2]);
}

// A thread's place in a product of 16 rows. Its rows g and g + 8 stand for the neighbouring positions 2g and 2g + 1,
// which it can then read and write together.
struct RowPair {
    int t;
    int place;    // within the tile's 128 positions
    int position; // within the sample
    bool in_sample[TAPS][2];

    __device__ __forceinline__ RowPair(const Sizes &sizes, const Tile &tile, int first_row, int lane)
        : t(lane % 4), place(first_row + lane / 4 * 2),
          position(tile.start + place / SEGMENT * sizes.step() + place % SEGMENT) {
        // Where everything is even, the two rows are inside or outside together.
#pragma unroll
        for (int tap = 0; tap < TAPS; ++tap)
#pragma unroll
            for (int row = 0; row < 2; ++row)
                in_sample[tap][row] =
                    u32(position + (tap - 1) * sizes.dilation + row * !(ALIGNED && EVEN_SHIFT)) < u32(sizes.length);
    }

    __device__ __forceinline__ float2 read_raw(const Window &window, u32 window_place, int i) const {
        // The swizzle repeats every eight channels; saying so lets the compiler share the offsets.
        const char *rows = reinterpret_cast<const char *>(window[0][i / 2 * 8]);
        const auto address = [&](u32 at) {
            return rows + window_offset(at / SEGMENT, lane_channel(t, i % 2), at % SEGMENT);
        };
        if constexpr (EVEN_SHIFT)
            return *reinterpret_cast<const float2 *>(address(window_place));
        else
            return make_float2(*reinterpret_cast<const float *>(address(window_place)),
                               *reinterpret_cast<const float *>(address(window_place + 1)));
    }

    // What the batch norm makes of a chunk: [tap][word][channel of the word]. Word i belongs to row i % 2.
    using Normalised = float[TAPS][4][WORD_CHANNELS];

    // ReLU's largest result at one of the thread's positions, which four lanes share.
    __device__ __forceinline__ float largest_activation(const Normalised &values, int row) const {
        float largest = 0;
#pragma unroll
        for (int tap = 0; tap < TAPS; ++tap) {
            float with_tap = largest;
#pragma unroll
            for (int i = 0; i < LANE_CHANNELS; ++i)
                with_tap = fmaxf(with_tap, values[tap][i / WORD_CHANNELS * 2 + row][i % WORD_CHANNELS]);
            largest = in_sample[tap][row] ? with_tap : largest;
        }
        largest = fmaxf(largest, __shfl_xor_sync(ALL_LANES, largest, 1));
        return fmaxf(largest, __shfl_xor_sync(ALL_LANES, largest, 2));
    }

    // Each position has a scale of its own in each chunk. A NaN sets none, and reaches the sums through the words.
    __device__ __forceinline__ void split(Activations &activations, const Normalised &values, float weight_unit) const {
#pragma unroll
        for (int row = 0; row < 2; ++row) {
            const Scale scale(largest_activation(values, row));
            activations.units[row] = scale.down * weight_unit;
#pragma unroll
            for (int i = row; i < TAPS * 4; i += 2) {
                const auto &pair = values[i / 4][i % 4];
                const Word<PARTS> word(relu(pair[0]) * scale.up, relu(pair[WORD_CHANNELS - 1]) * scale.up);
#pragma unroll
                for (int part = 0; part < PARTS; ++part)
                    activations.words[i / 4][part][i % 4] = word.parts[part];
            }
        }
    }

    // The whole warp calls.
    __device__ __forceinline__ Activations read(const Sizes &sizes, const Window &window,
                                                const PackedChunk &chunk) const {
        Activations activations = {};
        ChannelTerms terms[LANE_CHANNELS];
#pragma unroll
        for (int i = 0; i < LANE_CHANNELS; ++i)
            terms[i] = chunk.channels[lane_channel(t, i)];
        if constexpr (SCALED) {
            activations.units[0] = activations.units[1] = chunk.unit;
            for (ChannelTerms &term : terms)
                term.scale *= chunk.activation_up, term.beta *= chunk.activation_up, term.bias *= chunk.result_up;
        }
        Normalised values;
#pragma unroll
        for (int tap = 0; tap < TAPS; ++tap) {
#pragma unroll
            for (int i = 0; i < LANE_CHANNELS; ++i) {
                const float2 raw = read_raw(window, SEGMENT + place + (tap - 1) * min(sizes.dilation, SEGMENT), i);
                const float up = SCALED ? chunk.result_up : 1;
                if (tap == 1)
                    activations.residual[i] = make_float2(raw.x * up + terms[i].bias, raw.y * up + terms[i].bias);
#pragma unroll
                for (int row = 0; row < 2; ++row)
                    values[tap][i / WORD_CHANNELS * 2 + row][i % WORD_CHANNELS] = terms[i].norm()(row ? raw.y : raw.x);
            }
#pragma unroll
            for (int word = 0; word < 4 && !SPLIT; ++word) {
                const float first = values[tap][word][0], last = values[tap][word][WORD_CHANNELS - 1];
                activations.words[tap][0][word] =
                    TYPE == Operand::tf32 ? __float_as_uint(relu_tf32(first)) : pack_relu_fp16(first, last);
            }
        }
        if constexpr (SPLIT)
            split(activations, values, chunk.unit);
        return activations;
    }

    // Zeroes the taps that lie outside the sample: padding comes after the batch norm and ReLU.
    __device__ __forceinline__ Activations padded(Activations activations) const {
#pragma unroll
        for (int i = 0; i < TAPS * PARTS; ++i)
#pragma unroll
            for (int word = 0; word < 4; ++word)
                if (!in_sample[i / PARTS][word % 2])
                    activations.words[i / PARTS][i % PARTS][word] = 0;
        return activations;
    }

    // Writes the sums of the COUNT * 2 channels from `first_channel` on, except their first SKIPPED_CHUNKS chunks.
    template <bool STREAM, int SKIPPED_CHUNKS = 0, int COUNT>
    __device__ __forceinline__ void store(float *y, const Sizes &sizes, const Tile &tile, int first_channel,
                                          const float (&sums)[COUNT]) const {
        const int channels_left = sizes.channels - first_channel - 2 * t, columns_left = tile.width - place % SEGMENT;
        if (columns_left <= 0 || !in_sample[1][0])
            return;
        y += (i64{tile.sample} * sizes.channels + first_channel + 2 * t) * sizes.length + position;
#pragma unroll
        for (int i = SKIPPED_CHUNKS * LANE_CHANNELS; i < COUNT / 2; ++i) {
            const int channel = lane_channel(0, i);
            const float2 pair = channel_pair(sums, i);
            float *to = y + i64{channel} * sizes.length;
            if (channel >= channels_left)
                continue;
            if constexpr (ALIGNED && STREAM) {
                __stcs(reinterpret_cast<float2 *>(to), pair);
            } else if constexpr (ALIGNED) {
                *reinterpret_cast<float2 *>(to) = pair;
            } else {
                to[0] = pair.x;
                if (columns_left > 1 && in_sample[1][1])
                    to[1] = pair.y;
            }
        }
    }
};

// Adds to the sums of some channels, which are the `group`-th so many in `sums`, if they are there at all. Registers
// cannot be indexed, so this is a search by branches among groups FIRST to FIRST + GROUPS - 1.
template <int COUNT, int CHANNELS, int FIRST = 0, int GROUPS = COUNT / (2 * CHANNELS)>
__device__ __forceinline__ void add_to_group(float (&sums)[COUNT], int group, const float2 (&addends)[CHANNELS]) {
    if constexpr (GROUPS > 1) {
        if (group < FIRST + GROUPS / 2)
            add_to_group<COUNT, CHANNELS, FIRST, GROUPS / 2>(sums, group, addends);
        else
            add_to_group<COUNT, CHANNELS, FIRST + GROUPS / 2, GROUPS - GROUPS / 2>(sums, group, addends);
    } else if (group == FIRST) {
#pragma unroll
        for (int i = 0; i < CHANNELS; ++i) {
            float *pair = sums + FIRST * 2 * CHANNELS + i / 2 * 4 + i % 2;
            pair[0] += addends[i].x;
            pair[2] += addends[i].y;
            // Keeps the compiler from merging the branches into one indexed access to local memory.
            make_opaque(pair[0]);
            make_opaque(pair[2]);
        }
    }
}
