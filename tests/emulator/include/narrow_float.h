// Defines a 16-bit floating-point type and its pair, for cuda_fp16.h and cuda_bf16.h. Each operation rounds once.
#pragma once

// clang-format off
#define EMULATOR_NARROW_OPERATOR(T, PAIR, OP, NAME)                                                                    \
    inline T operator OP(T a, T b) { return double(a) OP double(b); }                                                  \
    inline PAIR operator OP(PAIR a, PAIR b) { return {a.x OP b.x, a.y OP b.y}; }                                       \
    inline T &operator OP##=(T &a, T b) { return a = a OP b; }                                                         \
    inline PAIR &operator OP##=(PAIR &a, PAIR b) { return a = a OP b; }                                                \
    inline T NAME(T a, T b) { return a OP b; }                                                                         \
    inline PAIR NAME##2(PAIR a, PAIR b) { return a OP b; }

#define EMULATOR_NARROW_FUNCTION(T, PAIR, NAME)                                                                        \
    inline T h##NAME(T a) { return NAME(double(a)); }                                                                  \
    inline PAIR h2##NAME(PAIR a) { return {h##NAME(a.x), h##NAME(a.y)}; }

#define EMULATOR_NARROW_FLOAT(T, PAIR, NAME, WIDEN, NARROW)                                                            \
    struct T {                                                                                                         \
        unsigned short bits;                                                                                           \
        T() = default;                                                                                                 \
        T(double value) : bits(NARROW(value)) {}                                                                       \
        operator float() const { return WIDEN; }                                                                       \
    };                                                                                                                 \
    struct alignas(4) PAIR { T x, y; };                                                                                \
    inline T __float2##NAME(float a) { return a; }                                                                     \
    inline T __float2##NAME##_rn(float a) { return a; }                                                                \
    inline T __double2##NAME(double a) { return a; }                                                                   \
    inline T __int2##NAME##_rn(int a) { return a; }                                                                    \
    inline float __##NAME##2float(T a) { return a; }                                                                   \
    inline T __ushort_as_##NAME(unsigned short bits) { return __builtin_bit_cast(T, bits); }                           \
    inline unsigned short __##NAME##_as_ushort(T a) { return a.bits; }                                                 \
    inline PAIR make_##NAME##2(T x, T y) { return {x, y}; }                                                            \
    inline PAIR __halves2##NAME##2(T x, T y) { return {x, y}; }                                                        \
    inline PAIR __##NAME##2##NAME##2(T a) { return {a, a}; }                                                           \
    inline PAIR __float2##NAME##2_rn(float a) { return {a, a}; }                                                       \
    inline PAIR __floats2##NAME##2_rn(float x, float y) { return {x, y}; }                                             \
    inline PAIR __float22##NAME##2_rn(float2 a) { return {a.x, a.y}; }                                                 \
    inline float2 __##NAME##22float2(PAIR a) { return {a.x, a.y}; }                                                    \
    inline T __low2##NAME(PAIR a) { return a.x; }                                                                      \
    inline T __high2##NAME(PAIR a) { return a.y; }                                                                     \
    inline float __low2float(PAIR a) { return a.x; }                                                                   \
    inline float __high2float(PAIR a) { return a.y; }                                                                  \
    inline T operator-(T a) { return -float(a); }                                                                      \
    inline T __hneg(T a) { return -a; }                                                                                \
    inline T __habs(T a) { return fabsf(a); }                                                                          \
    inline bool __hisnan(T a) { return isnan(float(a)); }                                                              \
    inline T __hmin(T a, T b) { return fminf(a, b); }                                                                  \
    inline T __hmax(T a, T b) { return fmaxf(a, b); }                                                                  \
    inline T __hfma(T a, T b, T c) { return fma(double(a), double(b), double(c)); }                                    \
    inline PAIR __hmin2(PAIR a, PAIR b) { return {__hmin(a.x, b.x), __hmin(a.y, b.y)}; }                               \
    inline PAIR __hmax2(PAIR a, PAIR b) { return {__hmax(a.x, b.x), __hmax(a.y, b.y)}; }                               \
    inline PAIR __hfma2(PAIR a, PAIR b, PAIR c) { return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)}; }             \
    EMULATOR_NARROW_OPERATOR(T, PAIR, +, __hadd)                                                                       \
    EMULATOR_NARROW_OPERATOR(T, PAIR, -, __hsub)                                                                       \
    EMULATOR_NARROW_OPERATOR(T, PAIR, *, __hmul)                                                                       \
    EMULATOR_NARROW_OPERATOR(T, PAIR, /, __hdiv)                                                                       \
    EMULATOR_NARROW_FUNCTION(T, PAIR, exp)                                                                             \
    EMULATOR_NARROW_FUNCTION(T, PAIR, exp2)                                                                            \
    EMULATOR_NARROW_FUNCTION(T, PAIR, log)                                                                             \
    EMULATOR_NARROW_FUNCTION(T, PAIR, sqrt)                                                                            \
    EMULATOR_NARROW_FUNCTION(T, PAIR, rsqrt)
// clang-format on
