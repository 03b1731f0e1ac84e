// Finishes the statistics that lines.cuh left in PARTS parts, in a fixed order. LANES lanes share a line.
//
//   FIRST       where the statistics start in the region's result
//   WITH_MEAN   the means of all lines come before the others
#pragma once

#include "common/dependent_launch.cuh"
#include "templates/lanes.cuh"
#include "templates/statistics.cuh"

extern "C" __global__ void merge_lines(const float *partials, i64 lines, FUSED_PARAMETERS) {
    constexpr int SPACING = WARP_SIZE / LANES, TURNS = ceil_div(PARTS, LANES);
    const fused::Functors region{FUSED_ARGUMENTS};
    const auto *states = reinterpret_cast<const fused::Pack<Statistic, 1> *>(partials);
    const i64 line = (i64{blockIdx.x} * blockDim.x + threadIdx.x) / WARP_SIZE * SPACING + threadIdx.x % SPACING;
    const int lane = threadIdx.x / SPACING % LANES;
    start_next_launch();
    wait_for_previous_launch();
    Statistic statistic = Statistic::empty();
#pragma unroll 8
    for (int turn = 0; turn < TURNS; ++turn) {
        const int part = turn * LANES + lane;
        const auto state = states[min(part, PARTS - 1) * lines + min(line, lines - 1)];
        statistic.merge(part < PARTS ? state.at[0] : Statistic::empty());
    }
    merge_lanes<LANES, SPACING>(statistic);
    const auto store = [&](i64 place, float value) {
        float values[1] = {value};
        region.finish(FIRST + place, values);
        region.store(FIRST + place, values);
    };
    if (lane > 0 || line >= lines)
        return;
#if WITH_MEAN
    store(line, statistic.mean());
#endif
    store(WITH_MEAN * lines + line, result_of(statistic));
}
