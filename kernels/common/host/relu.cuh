#pragma once

inline float max_keeping_nan(float a, float b) {
    return isnan(a) || isnan(b) ? __uint_as_float(0x7fffffff) : fmaxf(a, b);
}

inline float min_keeping_nan(float a, float b) {
    return isnan(a) || isnan(b) ? __uint_as_float(0x7fffffff) : fminf(a, b);
}

inline float relu_tf32(float x) {
    return round_tf32(relu(x));
}

inline u32 pack_relu_fp16(float first, float second) {
    return pack_fp16(relu(first), relu(second));
}
