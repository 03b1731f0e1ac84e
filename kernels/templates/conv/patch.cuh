// A patch of a convolution's input in shared memory, and a thread's share of it on the way there. For each 16 bytes of
// channels the positions follow one another, which is an operand of wgmma that may start at any of them.
//
//   RESIDUES      above 1, the stride in x: each residue has a patch of its own, and they are loaded together
//   REACH         the positions that wgmma reads of one
//   PADDED        some output has taps outside the input. Otherwise what lies there reaches only sums that are dropped
//   SLOTS         positions that a thread loads at once
#pragma once

#include "common/opaque.cuh"
#include "common/relu.cuh"
#include "templates/conv/tile.cuh"

struct alignas(128) Patch {
    static constexpr int COUNT = TILE_IMAGES * PATCH_D * PATCH_PLANE * RESIDUES;
    static constexpr int VECTORS = RESIDUES / IN_VECTOR * REACH;

    uint4 vectors[PARTS][CHUNK_VECTORS][VECTORS];
};

// How well the scales have fitted a tile's operands, from best to worst.
enum Fit : u32 { FITS, UNDERFLOWS, OVERFLOWS };

struct Range {
    float largest = 0.0f;
    u32 smallest = ~0u; // of the keys, in which zero comes last

    static __device__ __forceinline__ u32 key(float value) {
        return 2 * __float_as_uint(value) - 1;
    }

    __device__ __forceinline__ void add(float value) {
        largest = max_keeping_nan(largest, fabsf(value));
        smallest = min(smallest, key(value));
    }

    __device__ __forceinline__ Fit fit(const Notes &notes) const {
        return !(largest * notes.input_scale <= 65504.0f)          ? OVERFLOWS
               : smallest < key(LEAST_EXACT * notes.input_inverse) ? UNDERFLOWS
                                                                   : FITS;
    }
};

// The input that is nearest to an element of a patch.
struct Source {
    u32 image, z, y, x;
    bool is_inside = true;

    Source() = default;

    __device__ __forceinline__ Source(const OutputTile &tile, const Pass &pass, u32 index, u32 images) {
        const auto nearest = [&](int wanted, int size) {
            const int found = PADDED || OVERLAP > 0 ? max(min(wanted, size - 1), 0) : min(wanted, size - 1);
            is_inside &= found == wanted;
            return found;
        };
        constexpr u32 PLANE = PATCH_PLANE * RESIDUES, ROW = PATCH_W * RESIDUES;
        const u32 plane = index / PLANE, in_plane = index % PLANE + tile.skipped * RESIDUES;
        image = TILE_IMAGES > 1 ? min(tile.image + plane / PATCH_D, images - 1) : tile.image;
        z = nearest((tile.z + (TILE_IMAGES > 1 ? plane % PATCH_D : plane)) * IN_STRIDE_Z + pass.z, IN_D);
        y = nearest((tile.y + in_plane / ROW) * IN_STRIDE_Y + pass.y, IN_H);
        x = nearest(tile.x * IN_STRIDE_X + in_plane % ROW * (IN_STRIDE_X / RESIDUES) + pass.x, IN_W);
    }
};

// The positions `first`, `first + WARP_SIZE` and so on, of one chunk of channels.
struct PatchShare {
    static constexpr int PIECES = (INPUTS < CHUNK_CHANNELS ? INPUTS : CHUNK_CHANNELS) / LOAD_WIDTH;

    float held[SLOTS][CHUNK_CHANNELS / LOAD_WIDTH][LOAD_WIDTH];
    Source sources[SLOTS];

    static __device__ __forceinline__ fused::Index channel_of(u32 chunk, int piece) {
        return fused::Index{first_channel(chunk)} + piece * LOAD_WIDTH;
    }

    // Whatever lies outside the input is read from inside it, so that no branch keeps the loads apart.
    __device__ __forceinline__ PatchShare(const fused::Functors &region, const OutputTile &tile, const Pass &pass,
                                          u32 chunk, u32 images, u32 first) {
#pragma unroll
        for (int slot = 0; slot < SLOTS; ++slot) {
            const u32 index = min(first + slot * WARP_SIZE, Patch::COUNT - 1u);
            const Source &at = sources[slot] = Source(tile, pass, index, images);
#pragma unroll
            for (int piece = 0; piece < PIECES; ++piece)
                region.input(at.image, tile.group, channel_of(chunk, piece), at.z, at.y, at.x, held[slot][piece]);
        }
    }

    // The operators that need more than the input itself, such as a norm. Apart from its loads, they do not take the
    // registers that those need to be in flight together, and the slots share what belongs to a channel.
    __device__ __forceinline__ void prepare(const fused::Functors &region, const OutputTile &tile, u32 chunk) {
#pragma unroll
        for (int item = 0; item < PIECES * SLOTS; ++item) {
            const Source &at = sources[item % SLOTS];
            auto &values = held[item % SLOTS][item / SLOTS];
            region.prepare(at.image, tile.group, channel_of(chunk, item / SLOTS), at.z, at.y, at.x, values, values);
        }
    }

    __device__ __forceinline__ void store(Patch &patch, u32 chunk, u32 first, float scale, Range &range) const {
#pragma unroll
        for (int slot = 0; slot < SLOTS; ++slot) {
            const u32 index = first + slot * WARP_SIZE;
            const u32 position = index % RESIDUES / IN_VECTOR * REACH + index / RESIDUES;
#pragma unroll
            for (int vector = 0; vector < CHUNK_VECTORS; ++vector) {
                float values[VECTOR_CHANNELS] = {};
#pragma unroll
                for (int c = 0; c < OWN_CHANNELS; ++c) {
                    const int channel = vector * VECTOR_CHANNELS + c;
                    values[c] =
                        has_channel(chunk, channel) ? held[slot][channel / LOAD_WIDTH][channel % LOAD_WIDTH] : 0.0f;
                    if (SCALED && channel < INPUTS)
                        range.add(values[c]), values[c] *= scale;
                }
                uint2 *const to = reinterpret_cast<uint2 *>(&patch.vectors[0][vector][position]) + index % IN_VECTOR;
                if (index < Patch::COUNT)
                    store_vector<16 / IN_VECTOR>(to, CHUNK_VECTORS * Patch::VECTORS, values,
                                                 !PADDED || sources[slot].is_inside);
            }
        }
    }
};
