#pragma once

inline float fast_reciprocal(float x) {
    return fabsf(x) > 0x1p126f ? copysignf(0, x) : 1 / x;
}
