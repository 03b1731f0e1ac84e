// The warp of hopper.cuh that loads. Its lanes look at 32 steps at a time, and one of them starts the copies.
#pragma once

#include "templates/attention/hopper_shared.cuh"

struct Source {
    const TensorMap &map;
    const float *largest;
};

// One matrix of a source.
struct Matrix {
    const TensorMap &map;
    int head, outer;
    const float *largest; // of each tile

    __device__ __forceinline__ Matrix(const Source &source, u32 own, u32 heads, int tiles)
        : map(source.map), head(own % heads), outer(own / heads), largest(source.largest + own * tiles) {
    }

    template <typename To> __device__ __forceinline__ void load(To &to, Mbarrier &full, int row) const {
        full.arrive_expecting(sizeof to);
#pragma unroll
        for (int panel = 0; panel < To::COUNT; ++panel)
            tma_load(to.bytes[panel], map, full, panel * To::COLUMNS, row, head, outer);
    }
};

struct Producer {
    Shared &shared;
    const Problem &problem;
    const Source q, k, v;
    RingPosition<QUERY_STAGES> query_place = {};
    RingPosition<STAGES> key_place = {}, value_place = {};

    struct Step {
        Tile tile;
        float key_largest, value_largest;
    };

    // Zero times a value that is not finite is NaN, so such a tile counts even where it is hidden.
    __device__ __forceinline__ Step look_at(int step, int end, u32 first_tile, const Matrix &keys,
                                            const Matrix &values) const {
        if (step >= STEPS)
            return {Tile::hidden, 0.0f, 0.0f};
        Step found{SURVEYS ? problem.classes[first_tile + step] : Tile::plain, MEASURES_K ? keys.largest[step] : 0.0f,
                   SCALED || SURVEYS ? values.largest[step] : 0.0f};
        if (found.tile == Tile::hidden && !(is_finite(found.key_largest) && is_finite(found.value_largest)))
            found.tile = Tile::masked;
        found.tile = step < end ? found.tile : Tile::hidden;
        return found;
    }

    // The bits that survey_tile would make for any row.
    __device__ __forceinline__ void note_key_mask(Note &note, u32 matrix) const {
#if MASKS_KEYS
        const int lane = threadIdx.x, first = note.step * KEYS + min(lane / 2 * 8, KEYS - 8) + lane % 2;
        float seen[4][1];
#pragma unroll
        for (int t = 0; t < 4; ++t)
            problem.region.load_key_mask(matrix, 0, min(first + 2 * t, KEY_COUNT - 1), seen[t]);
#pragma unroll
        for (int t = 0; t < 4; ++t)
            note.bits[t] = __ballot_sync(ALL_LANES, seen[t][0] != 0.0f);
        note.is_masked = (note.bits[0] & note.bits[1] & note.bits[2] & note.bits[3]) != ALL_LANES;
#endif
    }

    // One lane waits for the stage and fills it.
    template <int Stages, typename Fill>
    __device__ __forceinline__ static void fill_next(Ring<Stages> &ring, RingPosition<Stages> &place, Fill fill) {
        if (elect_one()) {
            ring.empty[place.stage].wait(place.parity ^ 1);
            fill(place.stage, ring.full[place.stage]);
        }
        __syncwarp();
        place.advance();
    }

    __device__ __forceinline__ void load_job(u32 matrix, int top) {
        const int lane = threadIdx.x, query_tiles = ceil_div(QUERY_COUNT, 64);
        const int end = CAUSAL ? min(STEPS, ceil_div(min(top + QUERIES, QUERY_COUNT), KEYS)) : STEPS;
        const Matrix queries(q, matrix / Q_GROUP, Q_HEADS, query_tiles), keys(k, matrix / K_GROUP, K_HEADS, STEPS),
            values(v, matrix / V_GROUP, V_HEADS, STEPS);
        const u32 first_tile = SURVEYS ? first_mask_tile_of(matrix, top) : 0;
        int needed = SCALED || SURVEYS ? 0 : end;
        float key_largest = 0.0f, value_largest = 0.0f;
        for (int first = 0; (SCALED || SURVEYS) && first < STEPS; first += WARP_SIZE) {
            const Step own = look_at(first + lane, end, first_tile, keys, values);
            needed += __popc(__ballot_sync(ALL_LANES, own.tile != Tile::hidden));
            key_largest = max_keeping_nan(key_largest, SCALED ? warp_largest(own.key_largest) : 0.0f);
            value_largest = max_keeping_nan(value_largest, SCALED ? warp_largest(own.value_largest) : 0.0f);
        }
        Job job{matrix, top, max(needed, 1), {}, key_largest, value_largest};
#pragma unroll
        for (int i = 0; SCALED && i < GROUPS; ++i)
            job.query_largest[i] = queries.largest[min(top / 64 + i, query_tiles - 1)];
        fill_next(shared.query_ring, query_place, [&](u32 stage, Mbarrier &full) {
            shared.jobs[stage] = job;
            queries.load(shared.queries[stage], full, top);
        });

        // A step's values are needed together with the next step's keys, and after them.
        Note note{-1, false, 1.0f, 1.0f, {}};
        const auto load_values = [&](int step) {
            fill_next(shared.value_ring, value_place,
                      [&](u32 stage, Mbarrier &full) { values.load(shared.values[stage], full, step * KEYS); });
        };
        for (int first = 0; first < end; first += WARP_SIZE) {
            const Step own = look_at(first + lane, end, first_tile, keys, values);
            const u32 masked = __ballot_sync(ALL_LANES, own.tile != Tile::plain);
            u32 left = __ballot_sync(ALL_LANES, own.tile != Tile::hidden) | (needed == 0 && first == 0);
            for (; left; left &= left - 1) {
                const int previous = note.step, place = __ffs(left) - 1;
                note.step = first + place;
                note.is_masked = masked >> place & 1;
                if constexpr (SCALED) {
                    // Any scale suits zeros, and the last one saves rescaling the sums.
                    const float largest = __shfl_sync(ALL_LANES, own.value_largest, place);
                    note.key_down = Scale(__shfl_sync(ALL_LANES, own.key_largest, place)).down;
                    note.value_down = largest == 0.0f ? note.value_down : Scale(largest).down;
                }
                note_key_mask(note, matrix);
                fill_next(shared.key_ring, key_place, [&](u32 stage, Mbarrier &full) {
                    if (HAS_NOTES)
                        shared.notes[stage] = note;
                    keys.load(shared.keys[stage], full, note.step * KEYS);
                });
                if (previous >= 0)
                    load_values(previous);
            }
        }
        load_values(note.step);
    }

    // In each section the last queries, which see the most keys, come first. A fixed list goes back and forth over the
    // blocks, so that long jobs and short ones even out.
    __device__ __forceinline__ void run() {
        for (u32 job = blockIdx.x, round = 1; job < problem.matrices * TILES; ++round) {
            const u32 first = job / (SECTION * TILES) * SECTION, within = job - first * TILES;
            const u32 count = SECTION == 1 ? 1 : min(u32{SECTION}, problem.matrices - first);
            load_job(first + within % count, (TILES - 1 - within / count) * QUERIES);
            if constexpr (COUNTS_JOBS)
                job = gridDim.x + __shfl_sync(ALL_LANES, threadIdx.x == 0 ? atomicAdd(problem.counters, 1u) : 0, 0);
            else
                job = round * gridDim.x + (round % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
        }
        fill_next(shared.query_ring, query_place, [&](u32 stage, Mbarrier &full) {
            shared.jobs[stage].steps = 0;
            full.arrive();
        });
    }
};
