// What the kernels of attention share.
//
//   WIDTH, VALUE_WIDTH   the columns of Q and K, and of V
//   OPERAND              Operand::fp16 or Operand::bf16
//   SCALE                the positive factor of Q K^T
//   CAUSAL               a query sees no key after its own position
//   MASK                 one of the four kinds below
//   MASK_WIDTH           keys in one call of the mask's functor
//   EMPTY_IS_NAN         a query that sees no key gets NaN, as a softmax gives it, and not zeros
#pragma once

#include "common/convert.cuh"
#include "common/dependent_launch.cuh"
#include "common/gelu.cuh"

#define NO_MASK 0
#define SELECTING_MASK 1 // `load_mask` says which keys are seen
#define ADDED_MASK 2     // `load_mask` is added to the scores
#define SCORE_FUNCTION 3 // `score` makes the scores of the products

constexpr float LOG2_E = 1.4426950408889634f;
// Masks of these kinds apply the scale themselves.
constexpr bool MASK_SCALES = MASK == ADDED_MASK || MASK == SCORE_FUNCTION;

// Among fewer results than this, a small column may be chance.
constexpr int FEWEST_JUDGED_ROWS = 4;

// What a mask does to a tile of scores.
enum class Tile : u8 { hidden, masked, plain };

// Matrices whose rows are contiguous. Each serves `group` neighbours among the result's, and `heads` of them are evenly
// spaced. The macros Q_ROW, K_ROW and V_ROW are the distances between rows.
#define MATRICES(x) const u16 *x, u32 x##_group, u32 x##_heads, i64 x##_outer, i64 x##_head
#define MATRIX_OF(x, i) (x + (i) / x##_group / x##_heads * x##_outer + (i) / x##_group % x##_heads * x##_head)

__device__ __forceinline__ float minus_infinity() {
    return __uint_as_float(0xff800000u);
}

__device__ __forceinline__ u32 pack_operands(float first, float second) {
    if constexpr (OPERAND == Operand::bf16)
        return pack_bf16(first, second);
    else
        return pack_fp16(first, second);
}

__device__ __forceinline__ uint4 pack_operands(const float (&values)[8]) {
    return make_uint4(pack_operands(values[0], values[1]), pack_operands(values[2], values[3]),
                      pack_operands(values[4], values[5]), pack_operands(values[6], values[7]));
}

// Over the four lanes that share a row of a tensor core's sums.
__device__ __forceinline__ float row_max(float value) {
    value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, 1));
    return fmaxf(value, __shfl_xor_sync(ALL_LANES, value, 2));
}

// What a row's scores are measured from: their greatest, or 0 while all are masked.
__device__ __forceinline__ float origin_of(float greatest) {
    return greatest == minus_infinity() ? 0.0f : greatest;
}

// The difference comes first: a fused multiply-add would leave the rounding of a huge score in the exponent.
__device__ __forceinline__ float weight_of(float score, float origin) {
    return fast_exp2((score - origin) * (MASK_SCALES ? LOG2_E : static_cast<float>(SCALE * 1.4426950408889634)));
}

// The total is 0 only in a row that sees no key. Any other's is at least 1.
__device__ __forceinline__ float inverse_of(float total) {
    return total != 0.0f ? __fdividef(1.0f, total) : EMPTY_IS_NAN ? __uint_as_float(0x7fffffffu) : 0.0f;
}

// Applies the mask to the products of an even key and the next. Those past the last key become anything, and
// IsInside promises that there is none.
template <bool IsInside = false>
__device__ __forceinline__ void mask_pair(const fused::Functors &region, u32 matrix, int row, fused::Index key,
                                          int key_count, float &first, float &second) {
#if MASK
    const fused::Index last = key_count - MASK_WIDTH;
    const float scale = MASK_SCALES ? static_cast<float>(SCALE) : 1.0f;
#pragma unroll
    for (int i = 0; i < 2; i += MASK_WIDTH) {
        const fused::Index at = IsInside || key + i < last ? key + i : last;
        float products[MASK_WIDTH], values[MASK_WIDTH];
#pragma unroll
        for (int j = 0; j < MASK_WIDTH; ++j)
            products[j] = (i + j == 0 ? first : second) * scale;
#if MASK == SCORE_FUNCTION
        region.score(matrix, row, at, products, values);
#else
        region.load_mask(matrix, row, at, values);
#endif
#pragma unroll
        for (int j = 0; j < MASK_WIDTH; ++j) {
            float &score = i + j == 0 ? first : second;
            if constexpr (MASK == SELECTING_MASK)
                score = values[j] != 0.0f ? score : minus_infinity();
            else
                score = MASK == ADDED_MASK ? products[j] + values[j] : values[j];
        }
    }
#endif
}

// The same, and hides the keys that are past the last or the query's own.
__device__ __forceinline__ void mask_pair_and_edge(const fused::Functors &region, u32 matrix, int row, int key,
                                                   int key_count, float &first, float &second) {
    const int seen = CAUSAL ? min(key_count, row + 1) : key_count;
    mask_pair(region, matrix, row, key, key_count, first, second);
    first = key < seen ? first : minus_infinity();
    second = key + 1 < seen ? second : minus_infinity();
}
