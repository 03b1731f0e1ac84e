// The running softmax of hopper.cuh. A thread has a part of two rows, and scores[4 * j + 2 * row + i] is its key 8j +
// i.
//
// Weights are measured from an origin that follows a row's greatest score only once that is SLACK ahead. So most steps
// need no shuffle, and leave the sums as they are.
#pragma once

#include "templates/attention/hopper_shared.cuh"

// A weight stays below 2^15. Scaled operands lift theirs by 2^LIFT, away from fp16's subnormal numbers.
constexpr float LIFT = SCALED ? 10.0f : 0.0f, SLACK = (SCALED ? 4.9f : 8.0f) / LOG2_E;
// Beyond this origin, a fused multiply-add would leave too much of its rounding in the exponent.
constexpr float LARGEST_FUSED_ORIGIN = PARTS == 2 ? 32.0f : 512.0f;

// The bits of a thread's scores in one row, set for those that are fewer than `keys` after its first.
__device__ __forceinline__ u32 bits_below(int keys) {
    const int count = max(keys, 0) / 8 * 2 + min(max(keys, 0) % 8, 2);
    return count >= 32 ? ~0u : (1u << count) - 1;
}

struct Softmax {
    float origin[2], total[2]; // a total is of this thread's keys alone
    float kept[2];             // what is left of the earlier weights, if the origins have moved
    bool has_moved, is_far;    // the same in the whole warp

    __device__ __forceinline__ void start() {
        origin[0] = origin[1] = minus_infinity();
        total[0] = total[1] = 0.0f;
        is_far = false;
    }

    __device__ __forceinline__ static void hide(float (&scores)[KEYS / 2], const u32 (&bits)[2]) {
#pragma unroll
        for (int row = 0; row < 2; ++row)
#pragma unroll
            for (int bit = 0; bit < KEYS / 4; ++bit) {
                float &score = scores[bit / 2 * 4 + 2 * row + bit % 2];
                score = bits[row] & 1u << bit ? score : minus_infinity();
            }
    }

    // Turns scores, which lack a positive `factor`, into weights.
    __device__ __forceinline__ void weigh(float (&scores)[KEYS / 2], float factor) {
        float top[2][2], offset[2];
#pragma unroll
        for (int i = 0; i < KEYS / 2; ++i)
            top[i / 2 % 2][i % 2] = i < 4 ? scores[i] : fmaxf(top[i / 2 % 2][i % 2], scores[i]);
#pragma unroll
        for (int row = 0; row < 2; ++row) {
            top[row][0] = __fmul_rn(fmaxf(top[row][0], top[row][1]), factor);
            kept[row] = 1.0f;
        }
        has_moved = __any_sync(ALL_LANES, top[0][0] - origin[0] > SLACK || top[1][0] - origin[1] > SLACK);
        if (has_moved) {
#pragma unroll
            for (int row = 0; row < 2; ++row) {
                const float greatest = fmaxf(origin[row], row_max(top[row][0]));
                kept[row] = fast_exp2((origin[row] - origin_of(greatest)) * LOG2_E);
                origin[row] = greatest;
                total[row] *= kept[row];
            }
            is_far = __any_sync(ALL_LANES,
                                fmaxf(fabsf(origin_of(origin[0])), fabsf(origin_of(origin[1]))) > LARGEST_FUSED_ORIGIN);
        }
#pragma unroll
        for (int row = 0; row < 2; ++row)
            offset[row] = fmaf(origin_of(origin[row]), -LOG2_E, LIFT);
        if (is_far) {
#pragma unroll
            for (int i = 0; i < KEYS / 2; ++i)
                scores[i] = __fmul_rn(scores[i], factor) - origin_of(origin[i / 2 % 2]);
            factor = 1.0f;
            offset[0] = offset[1] = LIFT;
        }
        float sums[4];
#pragma unroll
        for (int i = 0; i < KEYS / 2; ++i) {
            scores[i] = fast_exp2(fmaf(scores[i], factor * LOG2_E, offset[i / 2 % 2]));
            sums[i % 4] = i < 4 ? scores[i] : sums[i % 4] + scores[i];
        }
        total[0] += sums[0] + sums[1];
        total[1] += sums[2] + sums[3];
        wgmma_pin(total);
    }
};
