// One job of a convolution by patches: a box of output positions of one phase, for 64 filters in each warpgroup.
//
// The box has TILE_PLANES x TILE_H x TILE_W positions, where planes run over images and depth. Its patch of the input
// is PATCH_H x PATCH_W in each plane. Positions are numbered as in the patch, so that a tap is one shift of all of
// them; the numbers that fall between the box's rows are multiplied too, and dropped.
//
//   POSITIONS    the numbers that are multiplied
//   WARPGROUPS   1 or 2, which share the patch
//   PAIRED       the two take the same filters in neighbouring phases, so that together they store whole rows
#pragma once

#include "templates/conv/schedule.cuh"

constexpr int THREADS = WARPGROUPS * 128;
constexpr int BLOCKS_TOGETHER = PAIRED ? 1 : WARPGROUPS, PHASES_TOGETHER = PAIRED ? 2 : 1;
constexpr int PHASE_D = ceil_div(OUT_D, OUT_STRIDE_Z), PHASE_H = ceil_div(OUT_H, OUT_STRIDE_Y);
constexpr int PHASE_W = ceil_div(OUT_W, OUT_STRIDE_X);

struct Job {
    int slice, filter_block, phase, group, plane, y, x;

    // Jobs that read the same input are neighbours.
    __device__ __forceinline__ explicit Job(u32 index) {
        const auto next = [&](u32 count) {
            const u32 digit = index % count;
            index /= count;
            return static_cast<int>(digit);
        };
        slice = next(SLICES);
        filter_block = next(FILTER_BLOCKS / BLOCKS_TOGETHER) * BLOCKS_TOGETHER;
        phase = next(PHASE_COUNT / PHASES_TOGETHER) * PHASES_TOGETHER;
        x = next(ceil_div(PHASE_W, TILE_W)) * TILE_W;
        y = next(ceil_div(PHASE_H, TILE_H)) * TILE_H;
        group = next(GROUPS);
        plane = index * TILE_PLANES;
    }

    __device__ __forceinline__ int first_filter(int warpgroup) const {
        return (filter_block + (PAIRED ? 0 : warpgroup)) * FILTERS;
    }

    __device__ __forceinline__ const Phase &phase_of(int warpgroup) const {
        return PHASES[phase + (PAIRED ? warpgroup : 0)];
    }
};

// The box's output with some index, counted along its rows in memory.
struct Output {
    static constexpr int COUNT = TILE_PLANES * TILE_H * TILE_W * PHASES_TOGETHER;

    int phase, position; // among the job's
    int image, z, y, x;
    bool exists;

    __device__ __forceinline__ Output(const Job &job, u32 index, int images) : phase(index % PHASES_TOGETHER) {
        const u32 in_box = index / PHASES_TOGETHER, column = in_box % TILE_W, row = in_box / TILE_W % TILE_H;
        const u32 layer = in_box / (TILE_W * TILE_H), plane = job.plane + layer;
        const Phase &first = PHASES[job.phase];
        position = (layer * PATCH_H + row) * PATCH_W + column;
        image = plane / PHASE_D;
        z = plane % PHASE_D * OUT_STRIDE_Z + first.z;
        y = (job.y + row) * OUT_STRIDE_Y + first.y;
        x = (job.x + column) * OUT_STRIDE_X + first.x + phase;
        exists = index < COUNT && image < images && z < OUT_D && y < OUT_H && x < OUT_W;
    }
};
