// Rounds and reorders the weights of up to 24 dense layers, and prepares their batch norms.
// The grid is (chunks of the last layer, layers); a thread takes one quad of inputs of one output channel.
#include "common/dependent_launch.cuh"
#include "tasks/densenet201/packed.cuh"

// A script can only pass tensors one by one.
// clang-format off
#define EACH_LAYER(DO)                                                                                                 \
    DO(0) DO(1) DO(2) DO(3) DO(4) DO(5) DO(6) DO(7) DO(8) DO(9) DO(10) DO(11)                                          \
    DO(12) DO(13) DO(14) DO(15) DO(16) DO(17) DO(18) DO(19) DO(20) DO(21) DO(22) DO(23)
// clang-format on
#define LAYER_PARAMETERS(I)                                                                                            \
    , const float4 *weight##I, const float4 *gamma##I, const float4 *beta##I, const float4 *mean##I,                   \
        const float4 *variance##I
#define CHOOSE_LAYER(I)                                                                                                \
    case I:                                                                                                            \
        weight = weight##I, statistics = {gamma##I, beta##I, mean##I, variance##I, epsilon};                           \
        break;

constexpr int FILTER = TAPS * TAPS;

// No earlier launch uses this part of `packed`, so the work does not wait for them.
extern "C" __global__ void __launch_bounds__(GROWTH *CHUNK_QUADS)
    pack(PackedChunk *packed, int first_chunks, float epsilon EACH_LAYER(LAYER_PARAMETERS)) {
    const int layer = blockIdx.y, chunks = first_chunks + layer * GROWTH_CHUNKS;
    const int column = threadIdx.x / CHUNK_QUADS, t = threadIdx.x % CHUNK_QUADS;
    const int quad = blockIdx.x * CHUNK_QUADS + t;
    start_next_launch();
    if (blockIdx.x >= chunks)
        return;

    const float4 *weight = nullptr;
    QuadStatistics statistics = {};
    switch (layer) { EACH_LAYER(CHOOSE_LAYER) }
    float values[4 * FILTER];
    weight += (column_channel(column) * chunks * CHUNK_QUADS + quad) * FILTER;
#pragma unroll
    for (int i = 0; i < FILTER; ++i) {
        const float4 four = __ldg(weight + i);
        values[4 * i] = four.x, values[4 * i + 1] = four.y, values[4 * i + 2] = four.z, values[4 * i + 3] = four.w;
    }
    const QuadNorm norm = statistics.norm(quad);

    PackedChunk &chunk = packed[layer * (first_chunks + chunks - GROWTH_CHUNKS) / 2 + blockIdx.x];
    if (column == 0) {
#if HALF_FEATURES
        chunk.norms[t] = HalfQuadNorm::of(norm);
#else
        chunk.norms[t] = norm;
#endif
    }
#pragma unroll
    for (int tap = 0; tap < FILTER; ++tap) {
        const float4 terms =
            make_float4(values[tap], values[FILTER + tap], values[2 * FILTER + tap], values[3 * FILTER + tap]);
        if constexpr (HOW == Method::fma) {
            chunk.quads[tap / TAPS][t][tap % TAPS * GROWTH + column] = terms;
        } else {
#pragma unroll
            for (int product = 0; product < PRODUCTS; ++product) {
                WeightGroup &group = chunk.groups[tap / TAPS][product][(tap % TAPS * GROWTH + column) / 8];
                const uint2 words = operand_words<Side::weights>(terms, product);
                group[0][column % 8][t] = words.x, group[1][column % 8][t] = words.y;
            }
        }
    }
    // The next launch waits for this one alone, which must therefore outlast the one before. One block sees to that,
    // and the others make room.
    if (blockIdx.x == gridDim.x - 1 && blockIdx.y == gridDim.y - 1)
        wait_for_previous_launch();
}
