// The GPU worker's own kernels: they draw inputs, poison and inspect memory, and frame timing samples.
// Each takes any grid of SUPPORT_BLOCK threads a block, and indexes with 64 bits.
#include <support.cuh>

typedef SupportWord Word;

// In the order of ElementType and DrawKind.
enum { F32, F64, F16, BF16, I8, U8, I16, U16, I32, U32, I64, U64 };
enum { NORMAL, UNIFORM, INTEGERS, CONSTANT, FROM_FILE };

#define FOR_EACH(index, count)                                                                                         \
    for (Word index = blockIdx.x * Word(SUPPORT_BLOCK) + threadIdx.x; index < (count);                                 \
         index += gridDim.x * Word(SUPPORT_BLOCK))

__device__ int bytes_of(int type) {
    return type == I8 || type == U8 ? 1 : type == F64 || type >= I64 ? 8 : type == F32 || type >= I32 ? 4 : 2;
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

__device__ double value_of(int type, Word bits) {
    float widened;
    switch (type) {
    case F32:
        return __uint_as_float(bits);
    case F64:
        return __longlong_as_double(bits);
    case F16:
        asm("cvt.f32.f16 %0, %1;" : "=f"(widened) : "h"((unsigned short)bits));
        return widened;
    case BF16:
        return __uint_as_float(bits << 16);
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
    unsigned short half;
    switch (type) {
    case F32:
        return single;
    case F64:
        return __double_as_longlong(value);
    case F16:
        asm("cvt.rn.f16.f64 %0, %1;" : "=h"(half) : "d"(value));
        return half;
    case BF16:
        return (single + 0x7FFF + (single >> 16 & 1)) >> 16;
    default:
        return __double2ll_rn(value);
    }
}

__device__ double load(SupportArray array, Word index) {
    return value_of(array.type, load_bits(array, index));
}

__device__ Word mix(Word bits) {
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9ull;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBull;
    return bits ^ bits >> 31;
}

__device__ bool is_finite(double value) {
    return fabs(value) <= 1.7976931348623157e308;
}

template <typename T> __device__ void add_up(T *total, T value) {
    for (int distance = 16; distance; distance /= 2)
        value += __shfl_xor_sync(~0u, value, distance);
    if (threadIdx.x % 32 == 0 && value != 0)
        atomicAdd(total, value);
}

struct Faults {
    Word count = 0, first_inverted = 0;

    __device__ void note(Word index) {
        if (!count++)
            first_inverted = ~index;
    }
    __device__ void report(SupportFindings *findings) const {
        add_up(&findings->faulty_count, count);
        if (count)
            atomicMax(&findings->first_faulty_inverted, first_inverted);
    }
};

// A ramp drifts in mean and spread and ends in spikes, so that no part of the input can stand in for the whole.
__device__ double drawn(const SupportDraw &draw, Word index, Word count) {
    Word bits = mix(draw.seed + index * 0x9E3779B97F4A7C15ull);
    double unit = (bits >> 11) * 0x1p-53;
    float place = (index + 0.5f) / count;
    bool spike = draw.ramped && count >= 256 && count - index <= 4;
    if (draw.kind == NORMAL) {
        float radius = sqrtf(-2 * logf(((bits >> 40) + 1) * 0x1p-24f));
        // The last factor fills the low bits of a double.
        double z = radius * cospif((bits & 0xFFFFFF) * 0x1p-23f) * (1 + (bits >> 24 & 0xFFFF) * 0x1.3456789abcdefp-40);
        if (draw.ramped)
            z = spike ? 8 : z * (0.5f + place) + (2 * place - 0.5f);
        return draw.a + draw.b * z;
    }
    if (draw.kind == CONSTANT || draw.kind == FROM_FILE)
        return (draw.kind == CONSTANT ? draw.a : load(draw.file, index)) * (draw.perturbed ? 0.5 + 0.5 * unit : 1);
    if (draw.ramped)
        unit = spike ? 1 - 0x1p-20 : 0.5 * (unit + sqrtf(place));
    if (draw.kind == UNIFORM)
        return draw.a + (draw.b - draw.a) * unit;
    return fmin(draw.b, draw.a + floor((draw.b - draw.a + 1) * unit));
}

extern "C" __global__ void tunefork_generate(SupportArray array, SupportDraw draw) {
    // A double cannot carry every 64-bit integer.
    bool verbatim = draw.kind == FROM_FILE && draw.file.type == array.type && draw.scale == 1 && !draw.perturbed;
    FOR_EACH(i, array.count)
    store_bits(array, i,
               verbatim ? load_bits(draw.file, i) : bits_of(array.type, draw.scale * drawn(draw, i, array.count)));
}

// A 16-bit pattern is laid by address, so that it reads the same wherever a region starts.
__device__ unsigned char pattern_byte(unsigned pattern, Word address) {
    return pattern >> (address % 2 * 8);
}

extern "C" __global__ void tunefork_paint(Word address, Word bytes, unsigned pattern) {
    Word head = min(bytes, -address % 16), vectors = (bytes - head) / 16;
    unsigned doubled = pattern * 0x10001;
    FOR_EACH(i, vectors)
    ((uint4 *)(address + head))[i] = make_uint4(doubled, doubled, doubled, doubled);
    FOR_EACH(i, bytes - 16 * vectors) {
        Word at = address + i + (i < head ? 0 : 16 * vectors);
        *(unsigned char *)at = pattern_byte(pattern, at);
    }
}

// Finds the bytes that no longer hold the pattern.
extern "C" __global__ void tunefork_find_scratches(Word address, Word bytes, unsigned pattern,
                                                   SupportFindings *findings) {
    Faults faults;
    FOR_EACH(i, bytes)
    if (*(const unsigned char *)(address + i) != pattern_byte(pattern, address + i))
        faults.note(i);
    faults.report(findings);
}

// `address` is a multiple of 8. Moving a value changes the sum as surely as changing it.
extern "C" __global__ void tunefork_checksum(Word address, Word bytes, SupportFindings *findings) {
    Word sum = 0;
#pragma unroll 4
    FOR_EACH(i, bytes / 8)
    sum += mix(((const Word *)address)[i] + i * 0x9E3779B97F4A7C15ull);
    FOR_EACH(i, bytes % 8)
    sum += mix(((const unsigned char *)address)[bytes - 1 - i] + 256 * i);
    add_up(&findings->checksum, sum);
}

// The size of a reference's answer. Faulty elements are those that are not finite.
extern "C" __global__ void tunefork_summarise(SupportArray array, SupportFindings *findings) {
    Faults faults;
    Word differing = 0;
    double squares = 0, largest = 0, first = load(array, 0);
    FOR_EACH(i, array.count) {
        double value = load(array, i);
        if (!is_finite(value))
            faults.note(i);
        differing += value != first;
        squares += value * value;
        largest = fmax(largest, fabs(value));
    }
    faults.report(findings);
    add_up(&findings->differing_count, differing);
    add_up(&findings->squares, squares);
    atomicMax(&findings->largest_bits, Word(__double_as_longlong(largest)));
}

// An element is faulty unless it is within relative * |expected| + absolute, which no NaN is. It is also unwritten
// if it still holds the poison. Arrays of one integer type are compared by their bits.
extern "C" __global__ void tunefork_compare(SupportArray actual, SupportArray expected, double relative,
                                            double absolute, unsigned poison, SupportFindings *findings) {
    Word poisoned_bits = poison * 0x1000100010001ull >> (64 - 8 * bytes_of(actual.type));
    bool by_bits = actual.type >= I8 && actual.type == expected.type;
    Faults faults;
    Word unwritten = 0;
    double squares = 0;
    FOR_EACH(i, actual.count) {
        Word bits = load_bits(actual, i), expected_bits = load_bits(expected, i);
        double wanted = value_of(expected.type, expected_bits), difference = value_of(actual.type, bits) - wanted;
        if (by_bits ? bits != expected_bits : !(fabs(difference) <= relative * fabs(wanted) + absolute)) {
            faults.note(i);
            unwritten += bits == poisoned_bits;
        }
        squares += difference * difference;
    }
    faults.report(findings);
    add_up(&findings->unwritten_count, unwritten);
    add_up(&findings->squares, squares);
}

extern "C" __global__ void tunefork_peek(SupportArray actual, SupportArray expected, Word index,
                                         SupportFindings *findings) {
    FOR_EACH(i, 1) {
        findings->value = load(actual, index);
        findings->expected = load(expected, index);
    }
}

// Evicts L2 by reading, which leaves no dirty line for the timed kernels to write back. The buffer holds zeros, so
// the store never happens; it only keeps the loads alive.
extern "C" __global__ void tunefork_flush(uint4 *buffer, Word count) {
    unsigned seen = 0;
#pragma unroll 4
    FOR_EACH(i, count) {
        uint4 loaded = buffer[i];
        seen |= loaded.x | loaded.y | loaded.z | loaded.w;
    }
    if (seen)
        buffer->x = 0;
}

// A sample is what the GPU does between these two. The first waits, so that the host has queued the graph by its end.
extern "C" __global__ void tunefork_open_sample(long long cycles) {
    for (long long start = clock64(); clock64() - start < cycles;) {
    }
}

extern "C" __global__ void tunefork_close_sample() {
}
