#pragma once

inline float fast_exp2(float x) {
    return x < -126 ? 0 : exp2f(x);
}
