#pragma once

inline u32 fma_fp16(u32 a, u32 b, u32 c) {
    const float2 x = unpack_fp16(a), y = unpack_fp16(b), z = unpack_fp16(c);
    return emulator_to_f16(double{x.x} * y.x + z.x) | u32{emulator_to_f16(double{x.y} * y.y + z.y)} << 16;
}

inline u32 fma_relu_fp16(u32 a, u32 b, u32 c) {
    const float2 values = unpack_fp16(fma_fp16(a, b, c));
    return pack_relu_fp16(values.x, values.y);
}
