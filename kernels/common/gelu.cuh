// GELU in its exact form, x * Phi(x), where Phi is the normal distribution function. The tanh form is another function.
#pragma once

// Within 2 units in the last place; a subnormal result becomes zero.
__device__ __forceinline__ float fast_exp2(float x) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
    return power;
}

// Half the instructions of erff, and without its cancellation where x is negative. The polynomial is a weighted
// minimax fit of log2 Phi(-t), within 1e-8 of Phi before rounding. It falls for all t, so no range check is needed.
__device__ __forceinline__ float gelu(float x) {
    constexpr float COEFFICIENTS[] = {-3.09234025e-08f,
                                      8.99989743e-07f,
                                      -1.12610551e-05f,
                                      7.72665226e-05f,
                                      -2.79366825e-04f,
                                      -6.57656938e-06f,
                                      6.96119759e-03f,
                                      -5.24542108e-02f,
                                      -4.59215909e-01f,
                                      -1.15110481f,
                                      -1.0f};
    float exponent = COEFFICIENTS[0];
#pragma unroll
    for (int i = 1; i < sizeof(COEFFICIENTS) / sizeof(float); ++i)
        exponent = fmaf(exponent, fabsf(x), COEFFICIENTS[i]);
    const float tail = fast_exp2(exponent);
    return x * (x > 0.0f ? 1.0f - tail : tail);
}
