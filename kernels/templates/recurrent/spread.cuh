// Independent recurrent layers that are too wide for a cluster, or have many sequences, on tensor cores from sm_80 on.
// A team of PARTS blocks takes SEQUENCES of one layer, and each block SHARE hidden units. After each step, the blocks
// trade their units through global memory, so the launch is cooperative. A block's warps share out k.
//
//   TEAMS          for each layer. They take further sequences once they are through with theirs
//   REAL_UNITS     of the UNITS, which are whole slabs for each warp; the others stay zero
//   KEPT           of a warp's slabs, whose weights stay in shared memory. The rest are loaded in each step
//   SPLIT          operands have two parts, for the accuracy of fp32
//   SHARED_BYTES   the dynamic shared memory of the launch
#pragma once

#include "common/convert.cuh"
#include "common/global_counter.cuh"
#include "common/mma.cuh"
#include "common/warp.cuh"
#include "templates/recurrent/cell.cuh"

// A slab is the 8 values of k in one mma.sync. A tile of its sums is 16 sequences by 8 units.
constexpr int WARPS = 8, BLOCK = WARPS * WARP_SIZE, SLABS = UNITS / 8, OWN_SLABS = SLABS / WARPS;
constexpr int DOWN = SEQUENCES / 16, ACROSS = SHARE / 8, TILE_CELLS = 4 * WARP_SIZE;
constexpr int CELLS = DOWN * ACROSS * TILE_CELLS, OWN_CELLS = ceil_div(CELLS, BLOCK);

// Of two neighbouring units, the first is word t of a slab and the second word t + 4. A lane's sums are then, in
// another order, its operands of the next step.
using Weights = float2[ACROSS][GATES];
using Sums = float[DOWN][ACROSS][GATES][4];

struct Storage {
    float4 sums[WARPS][GATES][CELLS / 4];
    float2 weights[KEPT][ACROSS][GATES][BLOCK];
};
static_assert(sizeof(Storage) == SHARED_BYTES);

// A team's. It is zero at first. One half of the states is read while the next step's is written.
struct Exchange {
    u32 arrivals, padding[31];
    float4 states[2][SLABS][DOWN][WARP_SIZE];
};

__device__ __forceinline__ float rounded(float value) {
    return SPLIT ? value : round_tf32(value);
}

// The tensor cores truncate their sums, so those of split operands start afresh for each slab.
__device__ __forceinline__ void multiply_add(float (&sums)[4], float4 states, float2 weights) {
    const float values[] = {states.x, states.y, states.z, states.w, weights.x, weights.y};
    u32 a[2][4], b[2][2];
#pragma unroll
    for (int i = 0; i < 6; ++i) {
        const float2 parts = SPLIT ? split_tf32(values[i]) : float2{values[i]};
        (i < 4 ? a[0][i] : b[0][i % 2]) = __float_as_uint(parts.x);
        (i < 4 ? a[1][i] : b[1][i % 2]) = __float_as_uint(parts.y);
    }
    if constexpr (SPLIT) {
        float fresh[4] = {};
        mma_sync<Operand::tf32>(fresh, a[1], b[0]);
        mma_sync<Operand::tf32>(fresh, a[0], b[1]);
        mma_sync<Operand::tf32>(fresh, a[0], b[0]);
#pragma unroll
        for (int i = 0; i < 4; ++i)
            sums[i] += fresh[i];
    } else {
        mma_sync<Operand::tf32>(sums, a[0], b[0]);
    }
}

// A block's product of the states and its weights.
struct Product {
    Storage &storage;
    const fused::Functors &region;
    const int layer, first_unit, warp, lane;

    __device__ __forceinline__ void load_weights(int slab, Weights &weights) const {
#pragma unroll
        for (int i = 0; i < ACROSS * GATES; ++i) {
            float pair[2];
            load_weight(region, layer, i % GATES, first_unit + i / GATES * 8 + lane / 4,
                        (slab * WARPS + warp) * 8 + lane % 4 * 2, pair);
            weights[i / GATES][i % GATES] = {rounded(pair[0]), rounded(pair[1])};
        }
    }

    __device__ __forceinline__ void keep_weights() const {
#pragma unroll 4
        for (int slab = 0; slab < KEPT; ++slab) {
            Weights weights;
            load_weights(slab, weights);
#pragma unroll
            for (int i = 0; i < ACROSS * GATES; ++i)
                storage.weights[slab][i / GATES][i % GATES][threadIdx.x] = weights[i / GATES][i % GATES];
        }
    }

    // The loads of a batch of slabs are in flight together.
    template <int First, int Count>
    __device__ __forceinline__ void add_slabs(const float4 (&states)[SLABS][DOWN][WARP_SIZE], Sums &sums) const {
        constexpr bool IS_KEPT = First < KEPT;
        constexpr int MOST = ceil_div(SPLIT ? 32 : 64, 4 * DOWN + (IS_KEPT ? 0 : 2 * ACROSS * GATES));
        constexpr int BATCH = Count < MOST ? Count : MOST, END = First + Count / BATCH * BATCH;
#pragma unroll 1
        for (int first = First; first < END; first += BATCH) {
            float4 own[BATCH][DOWN];
            Weights loaded[BATCH];
#pragma unroll
            for (int i = 0; i < BATCH * DOWN; ++i)
                own[i / DOWN][i % DOWN] = states[(first + i / DOWN) * WARPS + warp][i % DOWN][lane];
#pragma unroll
            for (int slab = 0; slab < BATCH && !IS_KEPT; ++slab)
                load_weights(first + slab, loaded[slab]);
#pragma unroll
            for (int i = 0; i < BATCH * ACROSS * GATES; ++i) {
                const int slab = i / (ACROSS * GATES), across = i / GATES % ACROSS, gate = i % GATES;
                const float2 weights =
                    IS_KEPT ? storage.weights[first + slab][across][gate][threadIdx.x] : loaded[slab][across][gate];
#pragma unroll
                for (int down = 0; down < DOWN; ++down)
                    multiply_add(sums[down][across][gate], own[slab][down], weights);
            }
        }
        if constexpr (END < First + Count)
            add_slabs<END, First + Count - END>(states, sums);
    }

    // Leaves each warp's sums in shared memory.
    __device__ __forceinline__ void run(const float4 (&states)[SLABS][DOWN][WARP_SIZE]) const {
        Sums sums = {};
        add_slabs<0, KEPT>(states, sums);
        if constexpr (KEPT < OWN_SLABS)
            add_slabs<KEPT, OWN_SLABS - KEPT>(states, sums);
#pragma unroll
        for (int i = 0; i < DOWN * ACROSS * GATES; ++i) {
            const float(&tile)[4] = sums[i / GATES % DOWN][i / GATES / DOWN][i % GATES];
            storage.sums[warp][i % GATES][i / GATES * WARP_SIZE + lane] = {tile[0], tile[2], tile[1], tile[3]};
        }
    }
};

// One unit of one sequence. A block's cells are in the order of its part of the states. Spare threads repeat others.
struct Unit {
    int place, slot, unit;
    float hidden[1], memory[1], bias[GATES][1], given[GATES][1];

    __device__ __forceinline__ void open(const fused::Functors &region, int layer, int first_unit, int number) {
        place = number % CELLS, memory[0] = 0;
        slot = place / TILE_CELLS % DOWN * 16 + place % 2 * 8 + place / 16 % 8;
        unit = first_unit + place / (TILE_CELLS * DOWN) * 8 + place / 2 % 8;
#pragma unroll
        for (int gate = 0; gate < GATES; ++gate)
            load_bias(region, layer, gate, unit, bias[gate]);
    }

    __device__ __forceinline__ void step(const Storage &storage) {
        float inputs[GATES], own[GATES];
#pragma unroll
        for (int gate = 0; gate < GATES; ++gate) {
            inputs[gate] = given[gate][0], own[gate] = 0;
#pragma unroll
            for (int warp = 0; warp < WARPS; ++warp)
                own[gate] += reinterpret_cast<const float *>(storage.sums[warp][gate])[place];
            own[gate] += bias[gate][0];
        }
        advance(inputs, own, hidden[0], memory[0]);
    }
};

extern "C" __global__ void __launch_bounds__(BLOCK, 1)
    recurrent_spread(int steps, int batch, Exchange *exchanges, FUSED_PARAMETERS) {
    extern __shared__ __align__(128) u8 shared[];
    Storage &storage = *reinterpret_cast<Storage *>(shared);
    const fused::Functors region{FUSED_ARGUMENTS};
    const int part = blockIdx.x % PARTS, team = blockIdx.x / PARTS, layer = team / TEAMS;
    const Product product{storage, region, layer, part * SHARE, int(warp_index()), int(threadIdx.x % WARP_SIZE)};
    Exchange &exchange = exchanges[team];
    product.keep_weights();
    Unit cells[OWN_CELLS];
#pragma unroll
    for (int i = 0; i < OWN_CELLS; ++i)
        cells[i].open(region, layer, part * SHARE, i * BLOCK + threadIdx.x);

    u32 turn = 0;
#pragma unroll 1
    for (int first = team % TEAMS * SEQUENCES; first < batch; first += TEAMS * SEQUENCES) {
#pragma unroll 1
        for (int step = 0; step <= steps; ++step, ++turn) {
#pragma unroll
            for (Unit &cell : cells) {
                const int sequence = min(first + cell.slot, batch - 1);
#pragma unroll
                for (int gate = 0; gate < GATES; ++gate)
                    load_given(region, layer, max(step - 1, 0), sequence, gate, cell.unit, cell.given[gate]);
                if (step == 0)
                    load_start(region, layer, sequence, 0, cell.unit, cell.hidden);
                if (step == 0 && KIND == Cell::lstm)
                    load_start(region, layer, sequence, 1, cell.unit, cell.memory);
            }
            // Every block has then written the last turn's states, and has read those before them.
            while (threadIdx.x == 0 && load_acquire(&exchange.arrivals) < turn * PARTS) {
            }
            __syncthreads();
            if (step > 0)
                product.run(exchange.states[1 - turn % 2]);
            __syncthreads();
            float *const next = reinterpret_cast<float *>(exchange.states[turn % 2][part * ACROSS]);
#pragma unroll
            for (int i = 0; i < OWN_CELLS; ++i) {
                if (step > 0)
                    cells[i].step(storage);
                if (i * BLOCK + threadIdx.x < CELLS && cells[i].unit < REAL_UNITS)
                    next[cells[i].place] = rounded(cells[i].hidden[0]);
            }
            __syncthreads();
            if (threadIdx.x == 0)
                increment_release(&exchange.arrivals);
#pragma unroll
            for (int i = 0; i < OWN_CELLS; ++i) {
                const Unit &cell = cells[i];
                if (i * BLOCK + threadIdx.x >= CELLS || cell.unit >= REAL_UNITS || first + cell.slot >= batch)
                    continue;
                region.store(layer, step, first + cell.slot, 0, cell.unit, cell.hidden);
                if (KIND == Cell::lstm)
                    region.store(layer, step, first + cell.slot, 1, cell.unit, cell.memory);
            }
        }
    }
}
