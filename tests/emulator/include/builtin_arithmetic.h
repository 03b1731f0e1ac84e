// CUDA's vector types, mathematics, conversions and bit operations. Approximate functions are exact here.
#pragma once

#define EMULATOR_VECTORS(NAME, T)                                                                                      \
    struct NAME##1 {                                                                                                   \
        T x;                                                                                                           \
    };                                                                                                                 \
    struct alignas(2 * sizeof(T)) NAME##2 {                                                                            \
        T x, y;                                                                                                        \
    };                                                                                                                 \
    struct NAME##3 {                                                                                                   \
        T x, y, z;                                                                                                     \
    };                                                                                                                 \
    struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) NAME##4 {                                                       \
        T x, y, z, w;                                                                                                  \
    };                                                                                                                 \
    inline NAME##2 make_##NAME##2(T x, T y) {                                                                          \
        return {x, y};                                                                                                 \
    }                                                                                                                  \
    inline NAME##3 make_##NAME##3(T x, T y, T z) {                                                                     \
        return {x, y, z};                                                                                              \
    }                                                                                                                  \
    inline NAME##4 make_##NAME##4(T x, T y, T z, T w) {                                                                \
        return {x, y, z, w};                                                                                           \
    }
EMULATOR_VECTORS(char, signed char)
EMULATOR_VECTORS(uchar, unsigned char)
EMULATOR_VECTORS(short, short)
EMULATOR_VECTORS(ushort, unsigned short)
EMULATOR_VECTORS(int, int)
EMULATOR_VECTORS(uint, unsigned)
EMULATOR_VECTORS(longlong, long long)
EMULATOR_VECTORS(ulonglong, unsigned long long)
EMULATOR_VECTORS(float, float)
EMULATOR_VECTORS(double, double)

struct dim3 {
    unsigned x = 1, y = 1, z = 1;
};

// clang-format off
#define EMULATOR_UNARY(NAME)                                                                                           \
    extern "C" float NAME##f(float);                                                                                   \
    extern "C" double NAME(double);                                                                                    \
    inline float NAME(float x) { return NAME##f(x); }
#define EMULATOR_BINARY(NAME)                                                                                          \
    extern "C" float NAME##f(float, float);                                                                            \
    extern "C" double NAME(double, double);                                                                            \
    inline float NAME(float x, float y) { return NAME##f(x, y); }                                                      \
    template <class A, class B> double NAME(A x, B y) { return NAME(double(x), double(y)); }
EMULATOR_UNARY(fabs) EMULATOR_UNARY(sqrt) EMULATOR_UNARY(cbrt) EMULATOR_UNARY(exp) EMULATOR_UNARY(exp2)
EMULATOR_UNARY(exp10) EMULATOR_UNARY(expm1) EMULATOR_UNARY(log) EMULATOR_UNARY(log2) EMULATOR_UNARY(log10)
EMULATOR_UNARY(log1p) EMULATOR_UNARY(sin) EMULATOR_UNARY(cos) EMULATOR_UNARY(tan) EMULATOR_UNARY(asin)
EMULATOR_UNARY(acos) EMULATOR_UNARY(atan) EMULATOR_UNARY(sinh) EMULATOR_UNARY(cosh) EMULATOR_UNARY(tanh)
EMULATOR_UNARY(erf) EMULATOR_UNARY(erfc) EMULATOR_UNARY(lgamma) EMULATOR_UNARY(tgamma) EMULATOR_UNARY(floor)
EMULATOR_UNARY(ceil) EMULATOR_UNARY(trunc) EMULATOR_UNARY(round) EMULATOR_UNARY(rint) EMULATOR_UNARY(nearbyint)
EMULATOR_BINARY(pow) EMULATOR_BINARY(fmin) EMULATOR_BINARY(fmax) EMULATOR_BINARY(fmod) EMULATOR_BINARY(atan2)
EMULATOR_BINARY(hypot) EMULATOR_BINARY(copysign) EMULATOR_BINARY(nextafter)

extern "C" {
float fmaf(float, float, float), ldexpf(float, int), scalbnf(float, int), frexpf(float, int *), nanf(const char *);
double fma(double, double, double), ldexp(double, int), scalbn(double, int), frexp(double, int *), nan(const char *);
void sincosf(float, float *, float *), sincos(double, double *, double *);
int ilogbf(float), ilogb(double), abs(int);
long long llabs(long long), llrint(double), llrintf(float);
}
inline float fma(float x, float y, float z) { return fmaf(x, y, z); }
inline long abs(long x) { return llabs(x); }
inline long long abs(long long x) { return llabs(x); }
inline float abs(float x) { return fabsf(x); }
inline double abs(double x) { return fabs(x); }
template <class T> bool isnan(T x) { return __builtin_isnan(x); }
template <class T> bool isinf(T x) { return __builtin_isinf(x); }
template <class T> bool isfinite(T x) { return __builtin_isfinite(x); }
template <class T> bool signbit(T x) { return __builtin_signbit(x); }

#define EMULATOR_DERIVED(NAME, ...)                                                                                    \
    inline double NAME(double x) { return __VA_ARGS__; }                                                               \
    inline float NAME##f(float x) { return NAME(double(x)); }                                                          \
    inline float NAME(float x) { return NAME##f(x); }
EMULATOR_DERIVED(rsqrt, 1 / sqrt(x))
EMULATOR_DERIVED(sinpi, sin(3.14159265358979323846 * x))
EMULATOR_DERIVED(cospi, cos(3.14159265358979323846 * x))
EMULATOR_DERIVED(normcdf, erfc(-0.70710678118654752440 * x) / 2)
inline void sincospif(float x, float *sine, float *cosine) { *sine = sinpif(x), *cosine = cospif(x); }

// Both pass over a NaN, as fmin and fmax do.
template <class A, class B> constexpr auto min(A a, B b) -> decltype(a + b) { return a < b || b != b ? a : b; }
template <class A, class B> constexpr auto max(A a, B b) -> decltype(a + b) { return a > b || b != b ? a : b; }

inline float __expf(float x) { return expf(x); }
inline float __exp10f(float x) { return exp10f(x); }
inline float __logf(float x) { return logf(x); }
inline float __log2f(float x) { return log2f(x); }
inline float __sinf(float x) { return sinf(x); }
inline float __cosf(float x) { return cosf(x); }
inline float __tanhf(float x) { return tanhf(x); }
inline float __powf(float x, float y) { return powf(x, y); }
inline void __sincosf(float x, float *sine, float *cosine) { sincosf(x, sine, cosine); }
inline float __fdividef(float x, float y) { return x / y; }
inline float __saturatef(float x) { return min(max(x, 0.0f), 1.0f); }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __fsqrt_rn(float x) { return sqrtf(x); }
inline float __frsqrt_rn(float x) { return rsqrtf(x); }
inline float __fadd_rn(float x, float y) { return x + y; }
inline float __fsub_rn(float x, float y) { return x - y; }
inline float __fmul_rn(float x, float y) { return x * y; }
inline float __fdiv_rn(float x, float y) { return x / y; }
inline float __fmaf_rn(float x, float y, float z) { return fmaf(x, y, z); }
inline double __dadd_rn(double x, double y) { return x + y; }
inline double __dmul_rn(double x, double y) { return x * y; }

inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
inline int __double2loint(double x) { return __double_as_longlong(x); }
inline double __hiloint2double(int high, int low) { return __longlong_as_double((long long)high << 32 | unsigned(low)); }

// Conversions to integers saturate.
#define EMULATOR_TO_INTEGER(NAME, T, LEAST, MOST)                                                                      \
    inline T NAME##_rz(double x) {                                                                                     \
        return x != x ? (T)(sizeof(T) == 8 ? 1ull << 63 : 0) : x <= LEAST ? LEAST : x >= MOST ? MOST : (T)x;           \
    }                                                                                                                  \
    inline T NAME##_rn(double x) { return NAME##_rz(rint(x)); }                                                        \
    inline T NAME##_rd(double x) { return NAME##_rz(floor(x)); }                                                       \
    inline T NAME##_ru(double x) { return NAME##_rz(ceil(x)); }
EMULATOR_TO_INTEGER(__float2int, int, -__INT_MAX__ - 1, __INT_MAX__)
EMULATOR_TO_INTEGER(__float2uint, unsigned, 0, ~0u)
EMULATOR_TO_INTEGER(__double2int, int, -__INT_MAX__ - 1, __INT_MAX__)
EMULATOR_TO_INTEGER(__double2ll, long long, -__LONG_LONG_MAX__ - 1, __LONG_LONG_MAX__)
EMULATOR_TO_INTEGER(__double2ull, unsigned long long, 0, ~0ull)
inline float __int2float_rn(int x) { return x; }
inline float __uint2float_rn(unsigned x) { return x; }
inline float __double2float_rn(double x) { return x; }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __mulhi(int x, int y) { return (long long)x * y >> 32; }
inline unsigned __umulhi(unsigned x, unsigned y) { return (unsigned long long)x * y >> 32; }
inline unsigned long long __umul64hi(unsigned long long x, unsigned long long y) { return __uint128_t(x) * y >> 64; }
// clang-format on

inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
    return ((unsigned long long)high << 32 | low) << (shift & 31) >> 32;
}

inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
    return ((unsigned long long)high << 32 | low) >> (shift & 31);
}

inline unsigned __brev(unsigned x) {
    unsigned reversed = 0;
    for (int i = 0; i < 32; i++)
        reversed |= (x >> i & 1) << (31 - i);
    return reversed;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
    unsigned chosen = 0;
    for (int i = 0; i < 4; i++)
        chosen |= (((unsigned long long)high << 32 | low) >> 8 * (selectors >> 4 * i & 7) & 0xFF) << 8 * i;
    return chosen;
}

inline int __dp4a(int a, int b, int sum) {
    for (int shift = 0; shift < 32; shift += 8)
        sum += (signed char)(a >> shift) * (signed char)(b >> shift);
    return sum;
}
