// A job's sums in shared memory, from where whole warps store them along the output's rows.
//
//   STORE_WIDTH   filters that the functors `finish` and `store` take
//   SLICES        above 1, each slice of the input channels stores its sums as they are, for add_slices.cuh
#pragma once

#include "common/opaque.cuh"
#include "templates/conv/tile.cuh"

struct StagedSums {
    static constexpr int ROWS = OUTPUTS < FILTERS ? round_up(OUTPUTS, 8) : FILTERS;
    static constexpr int TOGETHER = ROWS % 16 == 0 ? 16 : 8; // filters in flight in a thread

    // The paddings spread a fragment's rows, and two phases, over the banks.
    struct {
        float at[ROWS][POSITIONS + 8], padding[16];
    } of[WARPGROUPS];

    // `scales` are those of the warpgroup's filters.
    __device__ __forceinline__ void put(int warpgroup, const float (&sums)[POSITIONS / 2], const RowScale *scales,
                                        float input_inverse) {
        const int lane = threadIdx.x % WARP_SIZE, top = threadIdx.x / WARP_SIZE % 4 * 16 + lane / 4;
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            const int row = top + 8 * i;
            const float inverse = SCALED ? scales[row].inverse : 1.0f;
#pragma unroll
            for (int run = 0; run < POSITIONS / 8; ++run) {
                const float *pair = &sums[4 * run + 2 * i];
                if (row < ROWS)
                    *reinterpret_cast<float2 *>(&of[warpgroup].at[row][8 * run + lane % 4 * 2]) =
                        make_float2(pair[0] * inverse * input_inverse, pair[1] * inverse * input_inverse);
            }
        }
    }

    // Whether this thread finds a position, or a filter, whose largest sum is small beside what underflow may have
    // cost it. Single sums are not judged, as some cancel by chance. `scales` are those of the group's filters.
    __device__ __forceinline__ bool finds_underflow(const Job &job, int images, const RowScale *scales,
                                                    float input_inverse) const {
        const auto ratio = [&](int warpgroup, int row, int position) {
            const RowScale scale = scales[job.first_filter(warpgroup) + row];
            const float least = (scale.least_sum + INPUTS * TAPS * LEAST_SUM_PER_UNDERFLOW) * scale.inverse;
            return scale.inverse > 0.0f ? __fdividef(fabsf(of[warpgroup].at[row][position]), least) : 0.0f;
        };
        bool found = false;
#pragma unroll 1
        for (int warpgroup = 0; warpgroup < WARPGROUPS; ++warpgroup) {
            const auto counts = [&](const Output &output) {
                return output.exists && (!PAIRED || output.phase == warpgroup) && job.phase_of(warpgroup).has_taps;
            };
#pragma unroll 1
            for (int index = threadIdx.x; index < Output::COUNT; index += THREADS) {
                const Output output(job, index, images);
                bool is_small = counts(output);
#pragma unroll 1
                for (int row = 0; row < ROWS && is_small; ++row)
                    is_small = !(ratio(warpgroup, row, output.position) >= input_inverse);
                found |= is_small;
            }
            if (threadIdx.x < ROWS && scales[job.first_filter(warpgroup) + threadIdx.x].inverse > 0.0f) {
                bool is_small = true, has_outputs = false;
#pragma unroll 1
                for (int index = 0; index < Output::COUNT && is_small; ++index) {
                    const Output output(job, index, images);
                    has_outputs |= counts(output);
                    is_small = !(counts(output) && ratio(warpgroup, threadIdx.x, output.position) >= input_inverse);
                }
                found |= is_small && has_outputs;
            }
        }
        return found;
    }

    __device__ __forceinline__ void finish(const fused::Functors &region, const Job &job, int images,
                                           float *partials) const {
        constexpr int WHOLE_WARPS = round_up(Output::COUNT, WARP_SIZE), PIECES = TOGETHER / STORE_WIDTH;
#pragma unroll 1
        for (u32 item = threadIdx.x; item < BLOCKS_TOGETHER * (ROWS / TOGETHER) * WHOLE_WARPS; item += THREADS) {
            const Output output(job, item % WHOLE_WARPS, images);
            const u32 row = item / WHOLE_WARPS * TOGETHER % ROWS, block = item / WHOLE_WARPS * TOGETHER / ROWS;
            const int warpgroup = PAIRED ? output.phase : block, first = job.first_filter(block) + row;
            if (!output.exists || first >= OUTPUTS)
                continue;
            float values[PIECES][STORE_WIDTH];
#pragma unroll
            for (int piece = 0; piece < PIECES; ++piece) {
#pragma unroll
                for (int i = 0; i < STORE_WIDTH; ++i)
                    values[piece][i] = of[warpgroup].at[row + piece * STORE_WIDTH + i][output.position];
                const int filter = first + piece * STORE_WIDTH;
                if constexpr (SLICES == 1)
                    region.finish(output.image, job.group,
                                  OUTPUTS % TOGETHER ? min(filter, OUTPUTS - STORE_WIDTH) : filter, output.z, output.y,
                                  output.x, values[piece]);
            }
#pragma unroll
            for (int piece = 0; piece < PIECES; ++piece) {
                const int filter = first + piece * STORE_WIDTH;
                if (OUTPUTS % TOGETHER != 0 && filter >= OUTPUTS)
                    break;
                if constexpr (SLICES == 1)
                    region.store(output.image, job.group, filter, output.z, output.y, output.x, values[piece]);
                const i64 map = ((i64{job.slice} * images + output.image) * GROUPS + job.group) * OUTPUTS + filter;
#pragma unroll
                for (int i = 0; i < STORE_WIDTH && SLICES > 1; ++i)
                    partials[(((map + i) * OUT_D + output.z) * OUT_H + output.y) * OUT_W + output.x] = values[piece][i];
            }
        }
    }
};
