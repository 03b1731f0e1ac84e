// Pools and direct convolutions over three dimensions. A block puts the inputs of a tile of outputs in shared memory,
// with their padding. A thread then takes columns of ROWS outputs, whose windows share rows. A stack is the planes of
// one image and group: CHANNELS of them go in, and FILTERS come out.
//
//   KIND, DIVISOR     of a pool; a convolution has GROUPS, and takes FILTERS_AT_ONCE in a thread
//   OUTSIDE           the value in the padding
//   AXIS_Z, _Y, _X    the members of an Axis
//   STACKS            in a tile
//   WIDTH             of the vectors that are loaded
//   SKEWED            the input's lines are not whole vectors. Each input then has the same place in a vector of shared
//                     memory as in the tensor, which takes SLICE_GAP more numbers in a slice, and PLANE_GAP in a
//                     channel
#pragma once

#include "common/dependent_launch.cuh"
#include "templates/fold.cuh"

using fused::Index;

struct Axis {
    long long inputs, outputs;
    int taps, stride, padding, dilation, tile;

    __device__ constexpr int span(int count) const {
        return (count - 1) * stride + (taps - 1) * dilation + 1;
    }

    __device__ constexpr long long tiles() const {
        return (outputs + tile - 1) / tile;
    }
};

constexpr Axis Z{AXIS_Z}, Y{AXIS_Y}, X{AXIS_X};
constexpr int TAPS = Z.taps * Y.taps * X.taps, STACK_WEIGHTS = FILTERS * CHANNELS * TAPS;
// From the start of a vector to a tile's first input, or the most that this can be.
constexpr int SHIFT = SKEWED ? WIDTH - 1 : (WIDTH - X.padding % WIDTH) % WIDTH;
constexpr int PITCH = round_up(SHIFT + X.span(X.tile), WIDTH) + X.inputs % WIDTH;
constexpr int LINES = Y.span(Y.tile), SLICES = Z.span(Z.tile);
constexpr int STAGED = STACKS * CHANNELS * (SLICES * LINES * PITCH + PLANE_GAP) + (SKEWED ? WIDTH : 0);
constexpr int COLUMN = Y.span(ROWS);

// Takes the last digit off a number.
template <long long Base, class T> __device__ __forceinline__ T pop(T &number) {
    const T digit = number % T(Base);
    number /= T(Base);
    return digit;
}

struct Place {
    Index stack, z, y, x;
};

// Both ways of staging return the place of the tile's first input. Inputs outside the tensor are read inside it, since
// a branch would hold back the loads after them.
#if SKEWED
__device__ __forceinline__ u32 stage(const fused::Functors &region, const Place &tile, Index stacks, Term *staged) {
    using Vector = fused::Pack<Term, WIDTH>;
    constexpr int IN_LINE = PITCH / WIDTH, VECTORS = STACKS * CHANNELS * SLICES * LINES * IN_LINE;
    constexpr int EACH = ceil_div(VECTORS, BLOCK), UNROLL = ceil_div(EACH, ceil_div<int>(EACH * sizeof(Vector), 112));
    const auto line_at = [](Index plane, Index z, Index y) {
        return ((plane * Index(Z.inputs) + z) * Index(Y.inputs) + y) * Index(X.inputs);
    };
    // Before the start, these wrap round to beyond the end.
    const Place first{tile.stack * CHANNELS, tile.z * Z.stride - Z.padding, tile.y * Y.stride - Y.padding,
                      tile.x * X.stride - X.padding};
    const u32 shift = (line_at(first.stack, first.z, first.y) + first.x) % WIDTH;
    const Index count = line_at(stacks * CHANNELS, 0, 0);
#pragma unroll 1
    for (int turn = 0; turn < ceil_div(EACH, UNROLL); ++turn) {
        Vector vectors[UNROLL];
        u32 places[UNROLL], insides[UNROLL];
        const auto number = [&](int i) { return u32(turn * UNROLL + i) * BLOCK + threadIdx.x % BLOCK; };
#pragma unroll
        for (int i = 0; i < UNROLL; ++i) {
            u32 plane = number(i);
            const u32 column = pop<IN_LINE>(plane) * WIDTH, lines = plane;
            const u32 line = pop<LINES>(plane), slice = pop<SLICES>(plane);
            const u32 start = shift + lines * PITCH + slice * SLICE_GAP + plane * PLANE_GAP;
            const Index z = first.z + slice, y = first.y + line, x = first.x + column - start % WIDTH;
            const Index at = line_at(first.stack + plane, z, y) + x;
            const bool is = z < Index(Z.inputs) && y < Index(Y.inputs) &&
                            x + (WIDTH - 1) < Index(X.inputs + WIDTH - 1) && at < count - count % WIDTH;
            region.load(is ? at : 0, vectors[i].at);
            places[i] = start / WIDTH + column / WIDTH;
            // A bit for each element that is in the line.
            const u32 before = x < Index(X.inputs) ? 0 : -u32(x), left = min(Index(X.inputs) - x, Index{WIDTH});
            insides[i] = is ? (1u << left) - (1u << before) : 0;
        }
#pragma unroll
        for (int i = 0; i < UNROLL; ++i) {
#pragma unroll
            for (int j = 0; j < WIDTH; ++j)
                vectors[i].at[j] = insides[i] >> j & 1 ? vectors[i].at[j] : Term(OUTSIDE);
            if (number(i) < VECTORS)
                reinterpret_cast<Vector *>(staged)[places[i]] = vectors[i];
        }
    }
    // The tensor's last inputs, which fill no vector, all lie in its last line.
    const Index plane = stacks * CHANNELS - 1 - first.stack, slice = Z.inputs - 1 - first.z,
                line = Y.inputs - 1 - first.y;
    if (plane < STACKS * CHANNELS && slice < SLICES && line < LINES) {
        __syncthreads();
        const Index column = X.inputs - 1 - threadIdx.x - first.x;
        if (threadIdx.x < count % WIDTH && column < X.span(X.tile)) {
            Term value[1];
            region.load_one(count - 1 - threadIdx.x, value);
            staged[shift + ((plane * SLICES + slice) * LINES + line) * PITCH + slice * SLICE_GAP + plane * PLANE_GAP +
                   column] = value[0];
        }
    }
    return shift;
}
#else
// Where vectors are narrow, a thread takes several of a line, which share the cost of finding it.
__device__ __forceinline__ u32 stage(const fused::Functors &region, const Place &tile, Index stacks, Term *staged) {
    using Vector = fused::Pack<Term, WIDTH>;
    constexpr int IN_LINE = PITCH / WIDTH, SHARE = WIDTH > 2 || IN_LINE < 32 ? 1 : WIDTH > 1 || IN_LINE < 64 ? 2 : 4;
    constexpr int ACROSS = ceil_div(IN_LINE, SHARE), SHARES = STAGED / PITCH * ACROSS, EACH = ceil_div(SHARES, BLOCK);
    constexpr int TURNS = ceil_div<int>(EACH * SHARE * sizeof(Vector), WIDTH == 1 ? 64 : 128);
    constexpr int UNROLL = ceil_div(EACH, TURNS);
#pragma unroll 1
    for (int turn = 0; turn < ceil_div(EACH, UNROLL); ++turn) {
        Vector vectors[UNROLL][SHARE];
        bool is_inside[UNROLL][SHARE];
        const auto number = [&](int i) { return u32(turn * UNROLL + i) * BLOCK + threadIdx.x % BLOCK; };
#pragma unroll
        for (int i = 0; i < UNROLL; ++i) {
            u32 rest = number(i);
            // Before the start, these wrap round to beyond the end.
            const Index first = tile.x * X.stride + pop<ACROSS>(rest) * WIDTH - (X.padding + SHIFT);
            const Index y = tile.y * Y.stride + pop<LINES>(rest) - Y.padding;
            const Index z = tile.z * Z.stride + pop<SLICES>(rest) - Z.padding, plane = tile.stack * CHANNELS + rest;
            const bool is = y < Index(Y.inputs) && z < Index(Z.inputs) && plane < stacks * CHANNELS &&
                            number(i) < SHARES && (SHARE > 1 || first < Index(X.inputs));
#pragma unroll
            for (int j = 0; j < SHARE; ++j) {
                const Index x = first + j * ACROSS * WIDTH;
                is_inside[i][j] = is && x < Index(X.inputs);
                region.load(is ? plane : 0, is ? z : 0, is ? y : 0, is_inside[i][j] ? x : 0, vectors[i][j].at);
            }
        }
#pragma unroll
        for (int i = 0; i < UNROLL; ++i) {
            const u32 column = number(i) % ACROSS;
            Vector *const own =
                reinterpret_cast<Vector *>(staged) + number(i) + number(i) / ACROSS * (IN_LINE - ACROSS);
#pragma unroll
            for (int j = 0; j < SHARE; ++j) {
#pragma unroll
                for (Term &value : vectors[i][j].at)
                    value = is_inside[i][j] ? value : Term(OUTSIDE);
                if (number(i) < SHARES && ((j + 1) * ACROSS <= IN_LINE || column + j * ACROSS < IN_LINE))
                    own[j * ACROSS] = vectors[i][j];
            }
        }
    }
    return SHIFT;
}
#endif

#ifdef GROUPS
__device__ __forceinline__ void slide(const Term *corner, const Term *weights, Term (&sums)[FILTERS_AT_ONCE][ROWS][1]) {
    constexpr int LAYERS_AT_ONCE = CHANNELS * TAPS * FILTERS_AT_ONCE <= 32 ? CHANNELS * Z.taps : 1;
#pragma unroll LAYERS_AT_ONCE
    for (int layer = 0; layer < CHANNELS * Z.taps; ++layer) {
        const Term *slice = corner + (layer / Z.taps * SLICES + layer % Z.taps * Z.dilation) * LINES * PITCH +
                            layer / Z.taps * PLANE_GAP + layer % Z.taps * Z.dilation * SLICE_GAP;
#pragma unroll 8
        for (int dx = 0; dx < X.taps; ++dx) {
#pragma unroll
            for (int dy = 0; dy < Y.taps; ++dy) {
#pragma unroll
                for (int filter = 0; filter < FILTERS_AT_ONCE; ++filter) {
                    const Term weight = weights[filter * CHANNELS * TAPS + (layer * Y.taps + dy) * X.taps + dx];
#pragma unroll
                    for (int row = 0; row < ROWS; ++row)
                        sums[filter][row][0] +=
                            weight * slice[(row * Y.stride + dy * Y.dilation) * PITCH + dx * X.dilation];
                }
            }
        }
    }
}
#else
// Each line of inputs is folded once, for all the windows that it is in.
__device__ __forceinline__ void slide(const Term *corner, const Term *, Term (&results)[1][ROWS][1]) {
    Fold<Kind::KIND> lines[COLUMN];
#pragma unroll
    for (int line = 0; line < COLUMN; ++line) {
        lines[line] = {corner[line * PITCH]};
#pragma unroll
        for (int tap = 1; tap < Z.taps * X.taps; ++tap)
            lines[line].merge({corner[tap / X.taps * Z.dilation * (LINES * PITCH + SLICE_GAP) + line * PITCH +
                                      tap % X.taps * X.dilation]});
    }
#pragma unroll
    for (int row = 0; row < ROWS; ++row) {
        Fold<Kind::KIND> window = lines[row * Y.stride];
#pragma unroll
        for (int dy = 1; dy < Y.taps; ++dy)
            window.merge(lines[row * Y.stride + dy * Y.dilation]);
        results[0][row][0] = window.over<DIVISOR>();
    }
}
#endif

extern "C" __global__ void __launch_bounds__(BLOCK, RESIDENT) window_tiles(long long stacks, FUSED_PARAMETERS) {
    extern __shared__ uint4 memory[];
    Term *const staged = reinterpret_cast<Term *>(memory), *const weights = staged + STAGED;
    const fused::Functors region{FUSED_ARGUMENTS};
    u32 block = blockIdx.x;
    Place tile;
    tile.x = Index{pop<X.tiles()>(block)} * X.tile, tile.y = Index{pop<Y.tiles()>(block)} * Y.tile;
    tile.z = Index{pop<Z.tiles()>(block)} * Z.tile, tile.stack = Index{block} * STACKS;
    start_next_launch();
    wait_for_previous_launch();

#ifdef GROUPS
    // The first weights are asked for before the inputs and kept after them, so that the two waits overlap.
    const auto weight_at = [&](u32 i) {
        Term weight[1];
        region.weight((tile.stack + i / STACK_WEIGHTS) % GROUPS, i % STACK_WEIGHTS, weight);
        return weight[0];
    };
    const Term weight = weight_at(threadIdx.x);
#endif
    const u32 shift = stage(region, tile, stacks, staged);
#ifdef GROUPS
    for (u32 i = threadIdx.x; i < STACKS * STACK_WEIGHTS; i += BLOCK)
        weights[i] = i < BLOCK ? weight : weight_at(i);
#endif
    __syncthreads();

    constexpr int BUNCHES = FILTERS / FILTERS_AT_ONCE, AT_ONCE = ROWS * FILTERS_AT_ONCE == 1 && TAPS <= 16 ? 4 : 1;
#pragma unroll AT_ONCE
    for (u32 item = threadIdx.x; item < STACKS * BUNCHES * Z.tile * (Y.tile / ROWS) * X.tile; item += BLOCK) {
        u32 stack = item;
        const u32 x = pop<X.tile>(stack), y = pop<Y.tile / ROWS>(stack) * ROWS, z = pop<Z.tile>(stack);
        const u32 first = pop<BUNCHES>(stack) * FILTERS_AT_ONCE;
        if (STACKS == 1)
            stack = 0;
        const Place at{tile.stack + stack, tile.z + z, tile.y + y, tile.x + x};
        if (at.x >= Index(X.outputs) || at.y >= Index(Y.outputs) || at.z >= Index(Z.outputs) ||
            (STACKS > 1 && at.stack >= Index(stacks)))
            continue;
        Term values[FILTERS_AT_ONCE][ROWS][1] = {};
        const u32 line = (stack * CHANNELS * SLICES + z * Z.stride) * LINES + y * Y.stride;
        const u32 gaps = stack * CHANNELS * PLANE_GAP + z * Z.stride * SLICE_GAP;
        slide(staged + line * PITCH + gaps + x * X.stride + shift,
              weights + stack * STACK_WEIGHTS + first * CHANNELS * TAPS, values);
        const auto has = [&](int row) { return Y.outputs % ROWS == 0 || at.y + row < Index(Y.outputs); };
#pragma unroll
        for (int i = 0; i < FILTERS_AT_ONCE * ROWS; ++i) {
            const int filter = i / ROWS, row = i % ROWS;
            region.finish(at.stack * FILTERS + first + filter, at.z, at.y + (has(row) ? row : 0), at.x,
                          values[filter][row]);
        }
#pragma unroll
        for (int i = 0; i < FILTERS_AT_ONCE * ROWS; ++i) {
            const int filter = i / ROWS, row = i % ROWS;
            if (has(row))
                region.store(at.stack * FILTERS + first + filter, at.z, at.y + row, at.x, values[filter][row]);
        }
    }
}
