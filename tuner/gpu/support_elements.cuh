// What the support kernels share: elements of any type, and sums over a grid. Each of them takes any grid of
// SUPPORT_BLOCK threads a block, and indexes with 64 bits.
#pragma once
#include <support.cuh>

typedef SupportWord Word;

// In the order of ElementType.
enum { F32, F64, F16, BF16, I8, U8, I16, U16, I32, U32, I64, U64, BOOL, F8E4M3, F8E5M2 };
// In the order of DrawKind.
enum { NORMAL, UNIFORM, INTEGERS, CONSTANT, FROM_FILE };

#define FOR_EACH(index, count)                                                                                         \
    for (Word index = blockIdx.x * Word(SUPPORT_BLOCK) + threadIdx.x; index < (count);                                 \
         index += gridDim.x * Word(SUPPORT_BLOCK))

__device__ int bytes_of(int type) {
    if (type == I8 || type == U8 || type >= BOOL)
        return 1;
    return type == F64 || type >= I64 ? 8 : type == F32 || type >= I32 ? 4 : 2;
}

__device__ bool is_integer(int type) {
    return type >= I8 && type <= BOOL;
}

__device__ Word load_bits(SupportArray array, Word index) {
    switch (bytes_of(array.type)) {
    case 1:
        return ((const unsigned char *)array.address)[index];
    case 2:
        return ((const unsigned short *)array.address)[index];
    case 4:
        return ((const unsigned *)array.address)[index];
    default:
        return ((const Word *)array.address)[index];
    }
}

__device__ void store_bits(SupportArray array, Word index, Word bits) {
    switch (bytes_of(array.type)) {
    case 1:
        ((unsigned char *)array.address)[index] = bits;
        break;
    case 2:
        ((unsigned short *)array.address)[index] = bits;
        break;
    case 4:
        ((unsigned *)array.address)[index] = bits;
        break;
    default:
        ((Word *)array.address)[index] = bits;
    }
}

#ifdef __CUDACC__
__device__ float from_f16(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

__device__ unsigned short to_f16(float value) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
#endif

// Rounds to nearest, and a finite value to a finite one. e4m3 has no infinity, so that becomes NaN.
__device__ Word to_f8(float value, int fraction_bits) {
    const bool is_e4m3 = fraction_bits == 3;
    const unsigned sign = __float_as_uint(value) >> 31 << 7;
    if (value - value != 0)
        return value != value || is_e4m3 ? 0x7F : sign | 0x7C;
    const float size = fminf(fabsf(value), is_e4m3 ? 448.0f : 57344.0f);
    const int least = is_e4m3 ? -6 : -14, exponent = max(int(__float_as_uint(size) >> 23) - 127, least);
    const float steps = rintf(size * __uint_as_float((127 + fraction_bits - exponent) << 23));
    return sign | (((exponent - least) << fraction_bits) + int(steps));
}

__device__ double value_of(int type, Word bits) {
    switch (type) {
    case F32:
        return __uint_as_float(bits);
    case F64:
        return __longlong_as_double(bits);
    case F16:
        return from_f16(bits);
    case BF16:
        return __uint_as_float(bits << 16);
    case F8E4M3:
        return 256 * from_f16((bits & 0x7F) == 0x7F ? 0x7FFF : (bits & 0x80) << 8 | (bits & 0x7F) << 7);
    case F8E5M2:
        return from_f16(bits << 8);
    case I8:
        return (signed char)bits;
    case I16:
        return (short)bits;
    case I32:
        return (int)bits;
    case I64:
        return (long long)bits;
    default:
        return bits;
    }
}

__device__ Word bits_of(int type, double value) {
    unsigned single = __float_as_uint(value);
    switch (type) {
    case F32:
        return single;
    case F64:
        return __double_as_longlong(value);
    case F16:
        return to_f16(value);
    case BF16:
        return value != value ? 0x7FFF : (single + 0x7FFF + (single >> 16 & 1)) >> 16;
    case F8E4M3:
    case F8E5M2:
        return to_f8(value, type == F8E4M3 ? 3 : 2);
    case BOOL:
        return __double2ll_rn(value) != 0;
    default:
        return __double2ll_rn(value);
    }
}

__device__ double load(SupportArray array, Word index) {
    return value_of(array.type, load_bits(array, index));
}

__device__ Word poisoned_bits(unsigned poison, int type) {
    return poison * 0x1000100010001ull >> (64 - 8 * bytes_of(type));
}

__device__ Word mix(Word bits) {
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9ull;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBull;
    return bits ^ bits >> 31;
}

__device__ bool is_finite(double value) {
    return fabs(value) <= 1.7976931348623157e308;
}

template <typename T> __device__ T warp_sum(T value) {
    for (int distance = 16; distance; distance /= 2)
        value += __shfl_xor_sync(~0u, value, distance);
    return value;
}

template <typename T> __device__ void add_up(T *total, T value) {
    value = warp_sum(value);
    if (threadIdx.x % 32 == 0 && value != 0)
        atomicAdd(total, value);
}

struct Faults {
    Word count = 0, first_inverted = 0;

    __device__ void note(Word index) {
        if (!count++)
            first_inverted = ~index;
    }
    __device__ void report(Word *total, Word *earliest_inverted) const {
        add_up(total, count);
        if (count)
            atomicMax(earliest_inverted, first_inverted);
    }
};
