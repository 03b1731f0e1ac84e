// The warpgroups of hopper.cuh that multiply. While the tensor cores add one step's values, the next step's scores
// become weights.
#pragma once

#include "common/mma.cuh"
#include "templates/attention/hopper_band.cuh"
#include "templates/attention/hopper_softmax.cuh"

// Of split operands. The small products come first, since the tensor cores truncate each sum.
constexpr int PRODUCTS = 2 * PARTS - 1;
constexpr int DEPTH = ceil_div(WIDTH, 16);

__device__ __forceinline__ constexpr int part_of_a(int product) {
    return PARTS == 2 && product == 0;
}

__device__ __forceinline__ constexpr int part_of_b(int product) {
    return PARTS == 2 && product == 1;
}

struct Consumer {
    Shared &shared;
    const Problem &problem;
    const int warp;
    RingPosition<QUERY_STAGES> query_place = {};
    RingPosition<STAGES> key_place = {}, value_place = {};

    // Of the job.
    Band band = {};
    u32 first_mask_tile = 0;
    float query_down = 1.0f;
    u32 queries[HOLDS_QUERIES ? PARTS : 1][HOLDS_QUERIES ? DEPTH : 1][4] = {};
    Softmax softmax = {};
    // Split operands sum each step by itself, and ordinary additions take over from there.
    float sums[SUMS] = {}, step_sums[PARTS == 2 ? SUMS : 1] = {};

    // Of a step. `value_down` is of the one whose weights are held, and `next_value_down` of the one being scored.
    int step = 0;
    bool is_masked = false;
    float factor = 1.0f, value_down = 1.0f, next_value_down = 1.0f, scores[KEYS / 2] = {};
    u32 bits[2] = {}, weights[PARTS][KEYS / 16][4] = {};

    __device__ __forceinline__ void wait_for_turn() const {
        if (TAKES_TURNS)
            named_barrier_sync(1 + warp / 4, 2 * WARPGROUP_SIZE);
    }

    __device__ __forceinline__ void pass_turn() const {
        if (TAKES_TURNS)
            named_barrier_arrive(1 + (warp / 4 + 1) % GROUPS, 2 * WARPGROUP_SIZE);
    }

    template <int Stages> __device__ __forceinline__ static void release(Ring<Stages> &ring, RingPosition<Stages> &at) {
        if (lane() == 0)
            ring.empty[at.stage].arrive();
        at.advance();
    }

    __device__ __forceinline__ void release_queries() {
        shared.query_ring.empty[query_place.stage].arrive();
        query_place.advance();
    }

    // Returns its number of steps. A reduction tells the compiler that all lanes have the same.
    __device__ __forceinline__ int wait_for_job() {
        shared.query_ring.full[query_place.stage].wait(query_place.parity);
        return warp_max(shared.jobs[query_place.stage].steps);
    }

    __device__ __forceinline__ void start_job() {
        const Job &job = shared.jobs[query_place.stage];
        band.matrix = job.matrix;
        band.top_row = warp_max(job.top) + 16 * warp;
        first_mask_tile = SURVEYS ? first_mask_tile_of(band.matrix, job.top) : 0;
        if constexpr (SCALED) {
            const float largest = job.query_largest[warp / 4];
            query_down = Scale(largest).down;
            band.value_largest = job.value_largest;
            band.scores_fit =
                largest * job.key_largest * static_cast<float>(GAIN) * sqrtf(WIDTH) <= ALLOWED_LOSS / TILE_LOSS;
        }
        if constexpr (HOLDS_QUERIES) {
            const u8 *const tile = shared.queries[query_place.stage].bytes[0];
#pragma unroll
            for (int i = 0; i < PARTS * DEPTH; ++i) {
                const u32 offset =
                    Queries::offset(i / DEPTH, 16 * warp + lane() % 16, i % DEPTH * 16) + lane() / 16 * 16;
                load_matrices(queries[i / DEPTH][i % DEPTH], tile + swizzled<Queries::ROW_BYTES>(offset));
            }
        }
    }

    __device__ __forceinline__ void wait_for_keys() {
        shared.key_ring.full[key_place.stage].wait(key_place.parity);
    }

    __device__ __forceinline__ void start_scores() {
        const u64 b = wgmma_descriptor<Keys::ROW_BYTES>(&shared.keys[key_place.stage]);
        const u64 a = wgmma_descriptor<Queries::ROW_BYTES>(shared.queries[query_place.stage].bytes[0] +
                                                           Queries::offset(0, warp / 4 * 64, 0));
        wgmma_pin(scores);
        wgmma_fence();
#pragma unroll
        for (int i = 0; i < PRODUCTS * DEPTH; ++i) {
            const int part = part_of_a(i / DEPTH), column = i % DEPTH * 16;
            const u64 keys = b + wgmma_offset(Keys::offset(part_of_b(i / DEPTH), 0, column));
            if constexpr (HOLDS_QUERIES)
                wgmma<OPERAND>(scores, queries[part][i % DEPTH], keys, i > 0);
            else
                wgmma<OPERAND>(scores, a + wgmma_offset(Queries::offset(part, 0, column)), keys, i > 0);
        }
        wgmma_commit();
    }

    __device__ __forceinline__ float (&accumulators())[SUMS] {
#if PARTS == 2
        return step_sums;
#else
        return sums;
#endif
    }

    __device__ __forceinline__ void start_values() {
        shared.value_ring.full[value_place.stage].wait(value_place.parity);
        const u64 b = wgmma_descriptor<Values::ROW_BYTES>(&shared.values[value_place.stage], 8 * Values::ROW_BYTES,
                                                          Values::PANEL_BYTES);
        wgmma_fence();
#pragma unroll
        for (int i = 0; i < PRODUCTS * KEYS / 16; ++i) {
            const int product = i / (KEYS / 16), slice = i % (KEYS / 16);
            wgmma<OPERAND, true>(accumulators(), weights[part_of_a(product)][slice],
                                 b + wgmma_offset(Values::offset(part_of_b(product), 16 * slice, 0)),
                                 PARTS == 1 || i > 0);
        }
        wgmma_commit();
    }

    __device__ __forceinline__ void pin_value_operands() {
        wgmma_pin(accumulators());
#pragma unroll
        for (int i = 0; i < PARTS * KEYS / 16; ++i)
            wgmma_pin(weights[i % PARTS][i / PARTS]);
    }

    __device__ __forceinline__ void finish_values() {
        pin_value_operands();
        release(shared.value_ring, value_place);
        if constexpr (PARTS == 2) {
#pragma unroll
            for (int i = 0; i < SUMS; ++i)
                sums[i] = fmaf(step_sums[i], value_down, sums[i]);
        }
    }

    // The lane that releases the keys is the only one that reads their note.
    __device__ __forceinline__ void read_note() {
        Note note{step + 1, MASK_SCALES, 1.0f, 1.0f, {}};
        if (HAS_NOTES && lane() == 0)
            note = shared.notes[key_place.stage];
        step = SURVEYS ? __shfl_sync(ALL_LANES, note.step, 0) : step + 1;
        is_masked = SURVEYS || MASKS_KEYS ? __any_sync(ALL_LANES, lane() == 0 && note.is_masked) : MASK_SCALES;
        if constexpr (SCALED) {
            factor = query_down * __shfl_sync(ALL_LANES, note.key_down, 0);
            next_value_down = __shfl_sync(ALL_LANES, note.value_down, 0);
        }
        bits[0] = bits[1] = ~0u;
        if (MASKS_KEYS && is_masked) {
#pragma unroll
            for (int t = 0; t < 4; ++t) {
                const u32 word = __shfl_sync(ALL_LANES, note.bits[t], 0);
                bits[0] = bits[1] = lane() % 4 == t ? word : bits[0];
            }
        } else if (MASK == SELECTING_MASK && is_masked) {
            const u32 *const own = problem.bits + i64{first_mask_tile + step} * (4 * QUERIES) + 64 * warp + lane();
            bits[0] = own[0];
            bits[1] = own[32];
        }
    }

    template <bool IsInside> __device__ __forceinline__ void apply_mask(int own_row, u32 own_key) {
#pragma unroll
        for (int i = 0; i < KEYS / 2; i += 2) {
            scores[i] *= factor;
            scores[i + 1] *= factor;
            mask_pair<IsInside>(problem.region, band.matrix, min(own_row + i % 4 * 4, QUERY_COUNT - 1),
                                fused::Index{own_key} + i / 4 * 8, KEY_COUNT, scores[i], scores[i + 1]);
        }
    }

    __device__ __forceinline__ void weigh() {
        const int first_key = step * KEYS, own_key = first_key + lane() % 4 * 2, own_row = band.top_row + lane() / 4;
        wgmma_pin(scores);
        release(shared.key_ring, key_place);
        // A factor of zero would make NaN of a hidden score. Below this one, all scores are as good as zero.
        float lacking = SCALED ? fmaxf(factor * static_cast<float>(SCALE), 0x1p-100f) : static_cast<float>(SCALE);
        if (MASK_SCALES && is_masked) {
            if (KEY_COUNT % KEYS == 0 || step < STEPS - 1)
                apply_mask<true>(own_row, own_key);
            else
                apply_mask<false>(own_row, own_key);
            lacking = 1.0f;
        }
        const auto seen_by = [&](int row) { return CAUSAL ? min(KEY_COUNT, row + 1) : KEY_COUNT; };
        if ((MASK == SELECTING_MASK && is_masked) || first_key + KEYS > seen_by(band.top_row))
            Softmax::hide(scores, {bits[0] & bits_below(seen_by(own_row) - own_key),
                                   bits[1] & bits_below(seen_by(own_row + 8) - own_key)});
        softmax.weigh(scores, lacking);
        wgmma_pin(scores);
    }

    // With one scaled part, the sums have the scale of the values that they meet next.
    __device__ __forceinline__ void rescale_sums() {
        const bool changes_scale = SCALED && PARTS == 1 && __any_sync(ALL_LANES, value_down != next_value_down);
        if (softmax.has_moved || changes_scale) {
            const float ratio = changes_scale ? __fdividef(value_down, next_value_down) : 1.0f;
#pragma unroll
            for (int i = 0; i < SUMS; ++i)
                sums[i] *= softmax.kept[i / 2 % 2] * ratio;
        }
    }

    __device__ __forceinline__ void hold_weights() {
        value_down = next_value_down;
#pragma unroll
        for (int i = 0; i < KEYS / 4; ++i) {
            if constexpr (PARTS == 2) {
                const Word<PARTS> word(scores[2 * i], scores[2 * i + 1]);
                weights[0][i / 4][i % 4] = word.parts[0];
                weights[PARTS - 1][i / 4][i % 4] = word.parts[PARTS - 1];
            } else {
                weights[0][i / 4][i % 4] = pack_operands(scores[2 * i], scores[2 * i + 1]);
            }
        }
        pin_value_operands();
    }

    __device__ __forceinline__ void finish_job(const Band &done) {
        const float totals[] = {warp_sum<4>(softmax.total[0]), warp_sum<4>(softmax.total[1])};
        const float inverses[] = {inverse_of(totals[0]), inverse_of(totals[1])};
        finish_values();
#pragma unroll
        for (int i = 0; i < SUMS; ++i)
            sums[i] = sums[i] * inverses[i / 2 % 2] * (SCALED && PARTS == 1 ? value_down : 1.0f);
        if constexpr (SCALED)
            done.judge(problem, sums, totals);
        done.store_row(problem, sums, 0);
        done.store_row(problem, sums, 1);
    }

    // From the first step's scores until the last step's values are under way.
    __device__ __forceinline__ void run_steps(int steps) {
        softmax.start();
#pragma unroll
        for (float &sum : sums)
            sum = 0.0f;
        // Only now are held queries sure to be in registers: an arrival does not wait for the loads before it.
        if (HOLDS_QUERIES || steps == 1)
            release_queries();
        weigh();
        hold_weights();
        if (steps > 1)
            wait_for_keys();
#pragma unroll 1
        for (int left = steps - 1; left > 0; --left) {
            read_note();
            wait_for_turn();
            start_scores();
            start_values();
            pass_turn();
            wgmma_wait<1>();
            if (!HOLDS_QUERIES && left == 1)
                release_queries();
            weigh();
            // Without a branch here, ptxas waits for the values' product before the exponentials. No total is negative,
            // but asking keeps their additions among the exponentials, where they cost nothing.
            if (left > 1 && !(softmax.total[0] + softmax.total[1] < 0.0f))
                wait_for_keys();
            wgmma_wait<0>();
            finish_values();
            rescale_sums();
            hold_weights();
        }
        start_values();
    }

    // Starts the next job's first scores, and returns its number of steps. After the last job it multiplies whatever
    // lies there, since ptxas runs wgmma one at a time if any is in a branch.
    __device__ __forceinline__ int start_next_job() {
        const int steps = wait_for_job();
        step = -1;
        if (steps > 0) {
            start_job();
            wait_for_keys();
            read_note();
        }
        start_scores();
        return steps;
    }

    __device__ __forceinline__ void run() {
        if (warp / 4 == GROUPS - 1)
            pass_turn();
        int steps = start_next_job();
        wgmma_wait<0>();
        while (steps > 0) {
            run_steps(steps);
            // The next job starts first, unless its queries have only now found room.
            if constexpr (HOLDS_QUERIES || QUERY_STAGES > 1) {
                const Band done = band;
                steps = start_next_job();
                wgmma_wait<1>();
                finish_job(done);
            } else {
                wgmma_wait<0>();
                finish_job(band);
                steps = start_next_job();
            }
            wgmma_wait<0>();
        }
    }
};
