/* Rounding to the 16-bit floating-point types. */
#include <math.h>
#include <stdint.h>
#include <string.h>

#include "emulator.h"

/* Rounds once, however many bits the value has. */
static unsigned short narrow(double value, int fraction_bits) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    int bias = (1 << (14 - fraction_bits)) - 1, exponent = (int)(bits >> 52 & 0x7FF) - 1023 + bias;
    uint64_t sign = bits >> 63 << 15, infinity = (uint64_t)(2 * bias + 1) << fraction_bits;
    int dropped = 52 - fraction_bits + (exponent < 1 ? 1 - exponent : 0);
    if (isnan(value))
        return 0x7FFF;
    if (dropped > 54)
        return sign;
    uint64_t significand = (bits & ((1ULL << 52) - 1)) | 1ULL << 52;
    uint64_t rounded = (significand + (1ULL << (dropped - 1)) - 1 + (significand >> dropped & 1)) >> dropped;
    uint64_t magnitude = rounded + (exponent < 1 ? 0 : (uint64_t)(exponent - 1) << fraction_bits);
    return sign | (magnitude < infinity ? magnitude : infinity);
}

unsigned short emulator_to_f16(double value) {
    return narrow(value, 10);
}

unsigned short emulator_to_bf16(double value) {
    return narrow(value, 7);
}
