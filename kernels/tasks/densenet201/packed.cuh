// The weights and batch norm of a dense layer, as pack.cu writes them: one PackedChunk for every 16 input channels.
// The chunks of a layer follow those of the layer before.
//
// A product has 96 columns: the 32 output channels for each of the three taps of one row of the filter.
#pragma once

#include "tasks/densenet201/norm.cuh"
#include "tasks/densenet201/operands.cuh"

constexpr int TAPS = 3;
constexpr int GROWTH = 32;
constexpr int GROWTH_CHUNKS = GROWTH / CHUNK;
constexpr int COLUMNS = TAPS * GROWTH;

// Eight columns of one product: [word of the lane][column][t]. Each half is what wgmma calls a core matrix, and one
// matrix of ldmatrix.
using WeightGroup = u32[2][8][4];

#if HALF_FEATURES
static_assert(HOW == Method::fp16);
using PackedNorm = HalfQuadNorm;
#else
using PackedNorm = QuadNorm;
#endif

struct alignas(128) PackedChunk {
    union {
        WeightGroup groups[TAPS][PRODUCTS][COLUMNS / 8];
        float4 quads[TAPS][2 * PRODUCTS][COLUMNS]; // for Method::fma: [row of the filter][quad][column]
    };
    PackedNorm norms[CHUNK_QUADS];
};
static_assert(sizeof(PackedChunk) == PACKED_CHUNK_BYTES);
