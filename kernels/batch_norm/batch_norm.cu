// Inference batch norm of an NCHW tensor, with an optional ReLU. The tensor is treated as one flat array, cut into
// tiles that ignore the planes, so every vector is aligned whatever the plane's size.
//
// BLOCK, VECTOR, ITEMS          a tile is ITEMS vectors of VECTOR floats for each of BLOCK threads
// FOLD_IN_SHARED                the block folds the statistics of its planes once, into dynamic shared memory of
//                               ceil(tile / plane) + 1 ChannelNorm; otherwise each thread folds what it needs
// STREAM_LOADS, STREAM_STORES   mark those accesses as the first to leave the cache
// GRID_STRIDE                   a block takes every gridDim.x-th tile; otherwise just one
// PLANE, CHANNELS               the sizes, so that dividing by them is cheap; 0 takes them from the arguments
// INDEX                         an unsigned type that holds twice the number of elements
#include "batch_norm/statistics.cuh"

using Index = INDEX;

constexpr u32 TILE = BLOCK * VECTOR * ITEMS;

// Element i of a tile lies in the tile's plane (offset + i) / span. A plane longer than a tile counts as one tile long,
// which keeps that division within 32 bits.
struct TilePlanes {
    u32 span, offset, first_channel, channels;

    __device__ __forceinline__ TilePlanes(Index start, Index plane, u32 channels) : channels(channels) {
        const Index first_plane = start / plane;
        span = min(plane, Index{TILE});
        offset = span - min((first_plane + 1) * plane - start, Index{TILE});
        first_channel = first_plane % channels;
    }

    __device__ __forceinline__ u32 channel(u32 plane) const {
        return (first_channel + plane) % channels;
    }
};

template <typename T> __device__ __forceinline__ T load(const T *address) {
    return STREAM_LOADS ? __ldcs(address) : *address;
}

__device__ __forceinline__ void load_vector(float (&values)[VECTOR], const float *from) {
#if VECTOR == 4
    const float4 vector = load(reinterpret_cast<const float4 *>(from));
    values[0] = vector.x, values[1] = vector.y, values[2] = vector.z, values[3] = vector.w;
#elif VECTOR == 2
    const float2 vector = load(reinterpret_cast<const float2 *>(from));
    values[0] = vector.x, values[1] = vector.y;
#else
    values[0] = load(from);
#endif
}

__device__ __forceinline__ void store_vector(float *to, const float (&values)[VECTOR]) {
#if VECTOR == 4
    auto vector = make_float4(values[0], values[1], values[2], values[3]);
#elif VECTOR == 2
    auto vector = make_float2(values[0], values[1]);
#else
    auto vector = values[0];
#endif
    if (STREAM_STORES)
        __stcs(reinterpret_cast<decltype(vector) *>(to), vector);
    else
        *reinterpret_cast<decltype(vector) *>(to) = vector;
}

// Finds the norm of each element of the vector at `first`, with as few calls of `lookup` as the plane allows.
template <typename Lookup>
__device__ __forceinline__ void find_norms(ChannelNorm (&norms)[VECTOR], const TilePlanes &planes, u32 first,
                                           Lookup lookup) {
    constexpr bool IN_ONE_PLANE = VECTOR == 1 || (PLANE != 0 && PLANE % VECTOR == 0);
    u32 plane = (planes.offset + first) / planes.span;
    u32 left = (plane + 1) * planes.span - (planes.offset + first);
    if constexpr (IN_ONE_PLANE || PLANE >= VECTOR) {
        const ChannelNorm here = lookup(plane), next = IN_ONE_PLANE ? here : lookup(plane + (left < VECTOR));
#pragma unroll
        for (u32 i = 0; i < VECTOR; ++i)
            norms[i] = i == 0 || i < left ? here : next;
    } else {
#pragma unroll
        for (u32 i = 0; i < VECTOR; ++i) {
            norms[i] = lookup(plane);
            if (--left == 0)
                ++plane, left = planes.span;
        }
    }
}

// Normalises the whole vectors among a tile's `size` elements, and then the few elements after them.
__device__ __forceinline__ void normalise_tile(const float *x, float *y, u32 size, Index start, Index plane,
                                               u32 channels, const Statistics &statistics, bool relu) {
    extern __shared__ ChannelNorm table[];
    const auto first_of = [](int item) { return (item * BLOCK + threadIdx.x) * VECTOR; };
    const auto apply = [=](float value, const ChannelNorm &norm) {
        const float normal = norm(value);
        return relu && normal < 0 ? 0 : normal;
    };

    // The data is requested first, so that the statistics arrive during the same wait for memory.
    float values[ITEMS][VECTOR] = {};
#pragma unroll
    for (int item = 0; item < ITEMS; ++item)
        if (first_of(item) + VECTOR <= size)
            load_vector(values[item], x + first_of(item));
    __syncwarp(); // keeps the compiler from moving those loads down to their use

    const TilePlanes planes(start, plane, channels);
    const auto lookup = [&](u32 i) { return FOLD_IN_SHARED ? table[i] : statistics.norm(planes.channel(i)); };
    if (FOLD_IN_SHARED) {
#pragma unroll 1
        for (u32 i = threadIdx.x; i <= ceil_div(TILE, planes.span); i += BLOCK)
            table[i] = statistics.norm(planes.channel(i));
        __syncthreads();
    }

#pragma unroll
    for (int item = 0; item < ITEMS; ++item) {
        ChannelNorm norms[VECTOR];
        find_norms(norms, planes, first_of(item), lookup);
#pragma unroll
        for (int i = 0; i < VECTOR; ++i)
            values[item][i] = apply(values[item][i], norms[i]);
    }
#pragma unroll
    for (int item = 0; item < ITEMS; ++item)
        if (first_of(item) + VECTOR <= size)
            store_vector(y + first_of(item), values[item]);

    if (threadIdx.x < size % VECTOR) {
        const u32 i = size - 1 - threadIdx.x;
        y[i] = apply(x[i], lookup((planes.offset + i) / planes.span));
    }
}

extern "C" __global__ void __launch_bounds__(BLOCK, 1)
    batch_norm(const float *x, const float *gamma, const float *beta, const float *mean, const float *variance,
               float *y, i64 count, i64 plane, int channels, float epsilon, int relu) {
    const Statistics statistics{gamma, beta, mean, variance, epsilon};
    const Index end = count;
    for (Index start = Index{blockIdx.x} * TILE;;) {
        const u32 size = min(end - start, Index{TILE});
        normalise_tile(x + start, y + start, size, start, PLANE ? PLANE : plane, CHANNELS ? CHANNELS : channels,
                       statistics, relu);
        start += Index{gridDim.x} * TILE;
        if (!GRID_STRIDE || start >= end)
            break;
        if (FOLD_IN_SHARED)
            __syncthreads();
    }
}
