// Everyday kernels, each written in several ways of which only some are right. A warp takes a row.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)
#define COLUMNS(c) for (int c = threadIdx.x % 32; c < columns; c += 32)
#define MINUS_INFINITY __int_as_float(0xff800000)

enum Way {
    right,
    plain,
    welford,
    unbiased,
    no_epsilon,
    no_shift,
    rounds_twice,
    truncates,
    online,
    online_unguarded,
    flushes_small,
    finite_start,
    clamps,
    by_tanh,
    by_ratio,
    kahan,
    backward,
    in_half,
    zero_start,
    drops_nan,
    skips_head,
    prunes,
    in_short,
    as_signed,
    no_barrier,
    reads_unwritten,
    trusts_order
};

__device__ float row_sum(float value) {
    for (int distance = 16; distance; distance /= 2)
        value += __shfl_xor_sync(~0u, value, distance);
    return value;
}

__device__ float larger(float a, float b) {
    return a > b || a != a ? a : b;
}

__device__ float row_max(float value) {
    for (int distance = 16; distance; distance /= 2)
        value = larger(value, __shfl_xor_sync(~0u, value, distance));
    return value;
}

template <Way way> __global__ void layer_norm(const float *x, const float *shift, float *y, int columns) {
    x += THREAD / 32 * columns, y += THREAD / 32 * columns;
    float mean = 0, squares = 0;
    if (way == welford) {
        for (int c = 0; c < columns; c++) {
            float change = x[c] - mean;
            mean += change / (c + 1);
            squares += change * (x[c] - mean);
        }
    } else {
        COLUMNS(c) mean += x[c];
        mean = row_sum(mean) / columns;
        COLUMNS(c) squares += (x[c] - mean) * (x[c] - mean);
        squares = row_sum(squares);
    }
    float factor = rsqrtf(squares / columns + (way == no_epsilon ? 0 : 1e-6f));
    COLUMNS(c) y[c] = (x[c] - mean) * factor + (way == no_shift ? 0 : shift[c]);
}

template <Way way>
__global__ void rms_norm(const __nv_bfloat16 *x, const __nv_bfloat16 *gain, __nv_bfloat16 *y, int columns) {
    x += THREAD / 32 * columns, y += THREAD / 32 * columns;
    float squares = 0;
    COLUMNS(c) squares += way == skips_head && c == 0 ? 0 : float(x[c]) * float(x[c]);
    float factor = rsqrtf(row_sum(squares) / (columns - (way == unbiased)) + 1e-6f);
    COLUMNS(c) {
        float unit = float(x[c]) * factor;
        float value = (way == rounds_twice ? float(__nv_bfloat16(unit)) : unit) * float(gain[c]);
        y[c] = way == truncates ? __uint_as_float(__float_as_uint(value) & 0xFFFF0000) : value;
    }
}

template <Way way> __global__ void softmax(const float *x, float *y, int columns) {
    x += THREAD / 32 * columns, y += THREAD / 32 * columns;
    float most = way == finite_start ? -1e4f : MINUS_INFINITY, sum = 0;
    const auto term = [](float value, float shift) {
        if (way == clamps)
            return __expf(fminf(fmaxf(value, -80), 80));
        return way == flushes_small && value - shift < -25 ? 0 : __expf(value - shift);
    };
    if (way == online || way == online_unguarded) {
        COLUMNS(c) {
            float next = larger(most, x[c]);
            if (way == online_unguarded || next != MINUS_INFINITY)
                sum = sum * term(most, next) + term(x[c], next);
            most = next;
        }
        float own = most;
        most = row_max(own);
        sum *= term(own, most);
    } else {
        COLUMNS(c) most = larger(most, x[c]);
        most = row_max(most);
        COLUMNS(c) sum += term(x[c], most);
    }
    sum = row_sum(sum);
    COLUMNS(c) y[c] = term(x[c], most) * (1 / sum);
}

template <Way way> __global__ void sigmoid(const float *x, float *y) {
    float value = x[THREAD];
    y[THREAD] = way == by_tanh    ? 0.5f + 0.5f * tanhf(0.5f * value)
                : way == by_ratio ? expf(value) / (1 + expf(value))
                                  : 1 / (1 + expf(-value));
}

// A thread takes a row.
template <Way way> __global__ void sum_of_products(const float *x, const float *weight, float *y, int columns) {
    float sum = 0, lost = 0;
    for (int step = 0; step < columns; step++) {
        int c = way == backward ? columns - 1 - step : step;
        float value = x[THREAD * columns + c], term = (way == prunes && fabsf(value) < 1e-7f ? 0 : value) * weight[c];
        float next = sum + (way == kahan ? term - lost : term);
        lost = (next - sum) - (term - lost);
        sum = next;
    }
    y[THREAD] = sum;
}

template <Way way> __global__ void half_sum(const half *x, half *y, int columns) {
    float sum = 0;
    for (int c = 0; c < columns; c++) {
        sum += float(x[THREAD * columns + c]);
        sum = way == in_half ? float(half(sum)) : sum;
    }
    y[THREAD] = sum;
}

template <Way way> __global__ void maximum(const float *x, float *y, int columns) {
    float most = way == zero_start ? 0 : MINUS_INFINITY;
    COLUMNS(c) {
        float value = x[THREAD / 32 * columns + c];
        most = way == drops_nan ? fmaxf(most, value) : larger(most, value);
    }
    most = row_max(most);
    if (threadIdx.x % 32 == 0)
        y[THREAD / 32] = most;
}

template <Way way> __global__ void byte_sum(const unsigned char *x, int *y, int columns) {
    int sum = 0;
    for (int c = 0; c < columns; c++) {
        unsigned char value = x[THREAD * columns + c];
        sum += way == as_signed ? (signed char)value : value;
    }
    y[THREAD] = way == in_short ? short(sum) : sum;
}

// The scores of a row differ by so little that the order of one addition decides some of them.
template <Way way, typename Real> __global__ void best_score(const float *x, const float *bias, int *y, int columns) {
    Real most = MINUS_INFINITY;
    for (int c = 0; c < columns; c++) {
        Real value = x[THREAD * columns + c];
        Real score = way == backward ? (value + 1) + bias[c] : (value + bias[c]) + 1;
        score = way == in_half ? float(half(float(score))) : score;
        if (score > most || !c)
            most = score, y[THREAD] = c;
    }
}

template <Way way> __global__ void block_sum(const float *x, float *y) {
    __shared__ float parts[9];
    float sum = row_sum(x[THREAD]);
    if (threadIdx.x % 32 == 0)
        parts[threadIdx.x / 32] = sum;
    if (way != no_barrier)
        __syncthreads();
    // Time enough for the other warps, as a rule.
    for (long long start = clock64(); clock64() - start < 1000;) {
    }
    if (threadIdx.x == 0)
        y[blockIdx.x] = parts[0] + parts[1] + parts[2] + parts[3] + parts[4] + parts[5] + parts[6] + parts[7] +
                        (way == reads_unwritten ? ((volatile float *)parts)[8] : 0);
}

template <Way way, int THRESHOLD = 0> __global__ void less_first(const float *x, float *y, volatile float *first) {
    if (THREAD == 0)
        *first = x[0];
    for (long long start = clock64(); clock64() - start < 10000;) {
    }
    float difference = x[THREAD] - (way == trusts_order && blockIdx.x ? *first : x[0]);
    y[THREAD] = THRESHOLD ? fmaxf(difference - THRESHOLD, 0) : difference;
}

template <int PARTS, typename Real> __global__ void long_sum(const float *x, float *y, int columns) {
    Real total = 0;
    for (int part = 0; part < PARTS; part++) {
        Real sum = 0;
        for (int c = part * (columns / PARTS); c < (part + 1) * (columns / PARTS); c++)
            sum += x[c * blockDim.x + threadIdx.x];
        total += sum;
    }
    y[threadIdx.x] = total;
}

template <Way way> __global__ void causal(const float *x, float *y, int columns) {
    float masked = way == finite_start ? -1e30f : MINUS_INFINITY;
    y[THREAD] = THREAD % columns <= THREAD / columns ? 0.5f * x[THREAD] : masked;
}

__global__ void interior(const float *x, float *y, int count) {
    if (THREAD > 0 && THREAD < count - 1)
        y[THREAD] = x[THREAD - 1] + x[THREAD + 1];
}

// Right only for values that are not negative.
__global__ void square_by_roots(const float *x, float *y) {
    y[THREAD] = sqrtf(x[THREAD]) * sqrtf(x[THREAD] * x[THREAD] * x[THREAD]);
}

// Crashes unless its positions are in range.
__global__ void look_up(const float *place, const float *table, float *y) {
    y[THREAD] = table[(long long)(place[THREAD] * 256)];
}

template <Way way>
__global__ void layer(const __nv_bfloat16 *x, const __nv_bfloat16 *weight, __nv_bfloat16 *y, int columns) {
    float sum = 0;
    for (int c = way == skips_head; c < columns; c++)
        sum += float(x[THREAD / columns * columns + c]) * float(weight[THREAD % columns * columns + c]);
    y[THREAD] = float(x[THREAD]) + float(__nv_bfloat16(tanhf(float(__nv_bfloat16(sum)))));
}

template <Way way> __global__ void iterate(const float *x, const float *gain, const float *shift, float *y, int steps) {
    float value = tanhf(x[THREAD]);
    for (int step = 0; step < steps; step++)
        value = sinf(value * gain[THREAD] + (way == no_shift ? 0 : shift[THREAD]));
    y[THREAD] = value;
}

// Weights come in opposite pairs, so the terms largely cancel. All but the plain way round them as tf32 does.
template <Way way> __global__ void clamped_product(const float *x, const float *weight, float *y, int columns) {
    const auto operand = [](float value) {
        return way == plain ? value : __uint_as_float(__float_as_uint(value) + 0x1000 & 0xFFFFE000);
    };
    float sum = 0;
    for (int c = 0; c < 16; c++)
        sum += operand(x[THREAD / columns * 16 + c]) * operand(weight[THREAD % columns * 8 + c % 8]) * (c < 8 ? 1 : -1);
    y[THREAD] = way == clamps && fabsf(sum) > 65504 ? 0 : fminf(fmaxf(sum, 0), 1);
}

// A thread takes a query. The weights are rounded as operands of the second product, as fused kernels have them.
template <Way way>
__global__ void attend(const __nv_bfloat16 *q, const __nv_bfloat16 *k, const __nv_bfloat16 *v, __nv_bfloat16 *y,
                       int keys) {
    constexpr int SIZE = 16;
    float most = way == zero_start ? 0 : MINUS_INFINITY, total = 0, sums[SIZE] = {};
    for (int key = 0; key < keys; key++) {
        float score = 0;
        for (int i = 0; i < SIZE; i++)
            score += float(q[THREAD * SIZE + i]) * float(k[key * SIZE + i]);
        float next = larger(most, score / 4), fade = __expf(most - next), weight = __expf(score / 4 - next);
        total = way == no_shift ? total + weight : total * fade + weight;
        for (int i = 0; i < SIZE; i++)
            sums[i] = sums[i] * fade + float(__nv_bfloat16(weight)) * float(v[key * SIZE + i]);
        most = next;
    }
    for (int i = 0; i < SIZE; i++)
        y[THREAD * SIZE + i] = sums[i] / total;
}
