// Integer types and arithmetic for kernels, which compile with no toolkit or system header.
// Template parameters in shared headers are CamelCase, which leaves the upper-case names to the scripts' macros.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

constexpr int WARP_SIZE = 32;
constexpr u32 ALL_LANES = 0xffffffffu;

// What the tensor cores multiply. They accumulate in fp32.
enum class Operand { tf32, fp16, bf16 };

template <typename T> __host__ __device__ constexpr T ceil_div(T a, T b) {
    return (a + b - 1) / b;
}

template <typename T> __host__ __device__ constexpr T round_up(T a, T b) {
    return ceil_div(a, b) * b;
}

// The 32-bit address by which PTX names a place in this block's shared memory.
__device__ __forceinline__ u32 shared_address(const void *pointer) {
    return static_cast<u32>(__cvta_generic_to_shared(pointer));
}
