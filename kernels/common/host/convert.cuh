#pragma once

inline float round_tf32(float value) {
    const u32 bits = __float_as_uint(value), half = __CUDA_ARCH__ >= 900 ? 0xfff + (bits >> 13 & 1) : 0x1000;
    return __uint_as_float((isnan(value) ? 0x7fffffff : bits + half) & ~0x1fffu);
}

inline float limit_magnitude(float value, float limit) {
    return fabsf(value) > limit ? copysignf(limit, value) : value;
}

inline u32 pack_fp16(float first, float second) {
    return emulator_to_f16(first) | u32{emulator_to_f16(second)} << 16;
}

inline float2 unpack_fp16(u32 pair) {
    return {emulator_from_f16(pair), emulator_from_f16(pair >> 16)};
}

inline u32 pack_bf16(float first, float second) {
    return emulator_to_bf16(first) | u32{emulator_to_bf16(second)} << 16;
}
