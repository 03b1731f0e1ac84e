// All steps of independent layers in one launch. A cluster takes a few sequences of one, each of its blocks a share of
// the hidden units, and a team of lanes one unit. After each step, every block gets every unit in its shared memory.
//
//   PARTS         blocks in a cluster; more than one needs sm_90
//   BLOCK, LANES  threads in a block, and in a team
//   SEQUENCES     of a cluster; at most LANES
//   WIDTH         neighbouring weights that a lane takes together. The functors pad the units to a multiple
//   RESIDENT      the weights stay in registers, and are not loaded again for each step
#pragma once

#include "common/dependent_launch.cuh"
#include "common/warp.cuh"
#include "templates/recurrent/cell.cuh"
#if PARTS > 1
#include "common/mbarrier.cuh"
#endif

constexpr int SHARE = (UNITS + PARTS - 1) / PARTS;
constexpr int CHUNKS = (UNITS + LANES * WIDTH - 1) / (LANES * WIDTH);

using Neighbours = fused::Pack<float, WIDTH>;

extern "C" __global__ void __launch_bounds__(BLOCK) recurrent(int steps, int batch, FUSED_PARAMETERS) {
    const fused::Functors region{FUSED_ARGUMENTS};
    // One half is read while the next step's is written. Past the last unit they hold zeros.
    __shared__ Neighbours states[2][SEQUENCES][CHUNKS * LANES];
    const auto state = [&](int half, int sequence, int unit) -> float & {
        return states[half][sequence][unit / WIDTH].at[unit % WIDTH];
    };
    // Spare teams repeat the last unit, and spare lanes the last sequence, without storing it.
    const int lane = threadIdx.x % LANES, team = threadIdx.x / LANES, slot = lane % SEQUENCES;
    const int layer = blockIdx.x / PARTS % LAYERS, first_sequence = blockIdx.x / PARTS / LAYERS * SEQUENCES;
    const int first_unit = blockIdx.x % PARTS * SHARE;
    const int teams = min(SHARE, UNITS - first_unit), unit = first_unit + min(team, teams - 1);
    const int sequence = min(first_sequence + slot, batch - 1);
    const bool stores = team < teams && lane < SEQUENCES && first_sequence + slot < batch;
    start_next_launch();
    wait_for_previous_launch();

    const auto load_weights = [&](int chunk, float(&into)[GATES][WIDTH]) {
        const int column = (chunk * LANES + lane) * WIDTH;
#pragma unroll
        for (int gate = 0; gate < GATES; ++gate) {
            load_weight(region, layer, gate, unit, min(column, (UNITS - 1) / WIDTH * WIDTH), into[gate]);
#pragma unroll
            for (int i = 0; i < WIDTH; ++i)
                into[gate][i] = column < UNITS ? into[gate][i] : 0;
        }
    };
    float weights[RESIDENT ? CHUNKS : 1][GATES][WIDTH], bias[GATES][1], coming[GATES][1], hidden[1], memory[1] = {};
#pragma unroll
    for (int chunk = 0; chunk < (RESIDENT ? CHUNKS : 0); ++chunk)
        load_weights(chunk, weights[chunk]);
#pragma unroll
    for (int gate = 0; gate < GATES; ++gate) {
        load_bias(region, layer, gate, unit, bias[gate]);
        load_given(region, layer, 0, sequence, gate, unit, coming[gate]);
    }
    for (int i = threadIdx.x; i < SEQUENCES * CHUNKS * LANES * WIDTH; i += BLOCK) {
        const int row = i / (CHUNKS * LANES * WIDTH), column = i % (CHUNKS * LANES * WIDTH);
        load_start(region, layer, min(first_sequence + row, batch - 1), 0, min(column, UNITS - 1), hidden);
        state(0, row, column) = column < UNITS ? hidden[0] : 0;
        state(1, row, column) = 0;
    }
    load_start(region, layer, sequence, 0, unit, hidden);
    if (KIND == Cell::lstm)
        load_start(region, layer, sequence, 1, unit, memory);
    const auto store = [&](int step) {
        if (stores)
            region.store(layer, step, sequence, 0, unit, hidden);
        if (stores && KIND == Cell::lstm)
            region.store(layer, step, sequence, 1, unit, memory);
    };
    store(0);

#if PARTS > 1
    __shared__ Mbarrier filled[2];
    if (threadIdx.x == 0) {
        filled[0].init(1);
        filled[1].init(1);
        mbarrier_publish();
    }
    cluster_sync();
    // No block gets two steps ahead of a warp whose units it needs. A warp without any would miss phases.
    if (threadIdx.x / WARP_SIZE * WARP_SIZE >= teams * LANES)
        return;
#else
    __syncthreads();
#endif

    for (int step = 0; step < steps; ++step) {
        const int half = step % 2;
        float sums[SEQUENCES][GATES] = {}, given[GATES], own[GATES] = {};
#if PARTS > 1
        if (threadIdx.x == 0)
            filled[half].arrive_expecting(SEQUENCES * UNITS * sizeof(float));
#endif
#pragma unroll
        for (int gate = 0; gate < GATES; ++gate) {
            given[gate] = coming[gate][0];
            load_given(region, layer, min(step + 1, steps - 1), sequence, gate, unit, coming[gate]);
        }
#if RESIDENT
#pragma unroll
#else
#pragma unroll 2
#endif
        for (int chunk = 0; chunk < CHUNKS; ++chunk) {
            auto &factors = weights[RESIDENT ? chunk : 0];
            if (!RESIDENT)
                load_weights(chunk, factors);
#pragma unroll
            for (int row = 0; row < SEQUENCES; ++row) {
                const Neighbours others = states[half][row][chunk * LANES + lane];
#pragma unroll
                for (int i = 0; i < WIDTH * GATES; ++i)
                    sums[row][i % GATES] += factors[i % GATES][i / GATES] * others.at[i / GATES];
            }
        }
#pragma unroll
        for (int i = 0; i < SEQUENCES * GATES; ++i) {
            const float total = warp_sum<LANES>(sums[i / GATES][i % GATES]);
            own[i % GATES] = i / GATES == slot ? total + bias[i % GATES][0] : own[i % GATES];
        }
        advance(given, own, hidden[0], memory[0]);

        float &next = state(1 - half, slot, unit);
#if PARTS > 1
        for (int rank = lane / SEQUENCES; rank < PARTS && team < teams; rank += LANES / SEQUENCES)
            cluster_store_async(cluster_address(&next, rank), hidden[0], cluster_address(&filled[half], rank));
        store(step + 1);
        filled[half].wait(step / 2 % 2);
#else
        if (team < teams && lane < SEQUENCES)
            next = hidden[0];
        store(step + 1);
        __syncthreads();
#endif
    }
}
