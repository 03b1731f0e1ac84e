// Warpgroup tensor-core products: d (64 x N) += a (64 x K) b (K x N), where K is 32 bytes of operands. Needs sm_90a.
//
//   wgmma_fence();  wgmma<Operand::tf32>(d, a, b, accumulate); ...  wgmma_commit();  wgmma_wait<0>();  wgmma_pin(d);
//
// `d` is float[N / 2], for each N that is defined at the end of this file. `b` is a descriptor; `a` is a descriptor,
// or four registers laid out as in mma.cuh. Warp w of the warpgroup owns rows 16w to 16w + 15, and d[4j] to d[4j + 3]
// are mma.cuh's d for columns 8j to 8j + 7. Registers of `a` and `d` must rest until the wait. tf32 operands are
// truncated, and so are the sums.
#pragma once

#include "common/types.cuh"

constexpr int WARPGROUP_SIZE = 128;

// Describes a tile of rows of RowBytes (32, 64 or 128) along K, swizzled as TMA does with that width. The tile is
// aligned to eight rows; add wgmma_offset to move along K within a row, or down by a multiple of eight rows.
// `group_bytes` lies between groups of eight rows. `leading_bytes` matters only to transposed operands, and to tiles
// with no swizzle (RowBytes of 16), where it lies between the two halves of K. A transposed operand has a row for each
// K, and `leading_bytes` between its panels of RowBytes along N.
template <int RowBytes>
__device__ __forceinline__ u64 wgmma_descriptor(const void *tile, u32 group_bytes = 8 * RowBytes,
                                                u32 leading_bytes = 16) {
    static_assert(RowBytes == 16 || RowBytes == 32 || RowBytes == 64 || RowBytes == 128);
    constexpr u64 SWIZZLE = RowBytes == 128 ? 1 : RowBytes == 64 ? 2 : RowBytes == 32 ? 3 : 0;
    const u32 low = (shared_address(tile) & 0x3ffff) >> 4 | (leading_bytes >> 4) << 16;
    return low | u64{group_bytes >> 4} << 32 | SWIZZLE << 62;
}

// What to add to a descriptor to move it by `bytes`.
__device__ __forceinline__ constexpr u32 wgmma_offset(u32 bytes) {
    return bytes >> 4;
}

// Orders earlier accesses to the registers of `a` and `d` before the products that follow.
__device__ __forceinline__ void wgmma_fence() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ __forceinline__ void wgmma_commit() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for all but this warp's last Pending groups.
template <int Pending> __device__ __forceinline__ void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// Keeps the compiler from moving uses of these registers across a neighbouring fence or wait. Emits nothing.
template <int Count> __device__ __forceinline__ void wgmma_pin(float (&registers)[Count]) {
#pragma unroll
    for (int i = 0; i < Count; ++i)
        asm volatile("" : "+f"(registers[i])::"memory");
}

template <int Count> __device__ __forceinline__ void wgmma_pin(u32 (&registers)[Count]) {
#pragma unroll
    for (int i = 0; i < Count; ++i)
        asm volatile("" : "+r"(registers[i])::"memory");
}

// Move registers between warpgroups. Count is a multiple of 8, and the kernel has __launch_bounds__(threads, 1).
// Growing waits for ever unless the block's new total is within what it was launched with.
template <int Count> __device__ __forceinline__ void warpgroup_shrink_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

template <int Count> __device__ __forceinline__ void warpgroup_grow_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

// Inline PTX must spell out every register, so macros build the lists.
#define WGMMA_NAMES_4 "%0, %1, %2, %3"
#define WGMMA_NAMES_8 WGMMA_NAMES_4 ", %4, %5, %6, %7"
#define WGMMA_NAMES_12 WGMMA_NAMES_8 ", %8, %9, %10, %11"
#define WGMMA_NAMES_16 WGMMA_NAMES_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define WGMMA_NAMES_20 WGMMA_NAMES_16 ", %16, %17, %18, %19"
#define WGMMA_NAMES_24 WGMMA_NAMES_16 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define WGMMA_NAMES_28 WGMMA_NAMES_24 ", %24, %25, %26, %27"
#define WGMMA_NAMES_32 WGMMA_NAMES_24 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define WGMMA_NAMES_36 WGMMA_NAMES_32 ", %32, %33, %34, %35"
#define WGMMA_NAMES_40 WGMMA_NAMES_32 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define WGMMA_NAMES_48 WGMMA_NAMES_40 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define WGMMA_NAMES_52 WGMMA_NAMES_48 ", %48, %49, %50, %51"
#define WGMMA_NAMES_56 WGMMA_NAMES_48 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define WGMMA_NAMES_64 WGMMA_NAMES_56 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define WGMMA_NAMES_68 WGMMA_NAMES_64 ", %64, %65, %66, %67"
#define WGMMA_NAMES_72 WGMMA_NAMES_64 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define WGMMA_NAMES_80 WGMMA_NAMES_72 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define WGMMA_NAMES_96 WGMMA_NAMES_80 ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define WGMMA_NAMES_128                                                                                                \
    WGMMA_NAMES_96 ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107"                              \
                   ", %108, %109, %110, %111, %112, %113, %114, %115, %116, %117, %118, %119"                          \
                   ", %120, %121, %122, %123, %124, %125, %126, %127"

#define WGMMA_SUMS_4(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define WGMMA_SUMS_8(i) WGMMA_SUMS_4(i), WGMMA_SUMS_4(i + 4)
#define WGMMA_SUMS_12(i) WGMMA_SUMS_8(i), WGMMA_SUMS_4(i + 8)
#define WGMMA_SUMS_16(i) WGMMA_SUMS_8(i), WGMMA_SUMS_8(i + 8)
#define WGMMA_SUMS_20(i) WGMMA_SUMS_16(i), WGMMA_SUMS_4(i + 16)
#define WGMMA_SUMS_24(i) WGMMA_SUMS_16(i), WGMMA_SUMS_8(i + 16)
#define WGMMA_SUMS_28(i) WGMMA_SUMS_24(i), WGMMA_SUMS_4(i + 24)
#define WGMMA_SUMS_32(i) WGMMA_SUMS_16(i), WGMMA_SUMS_16(i + 16)
#define WGMMA_SUMS_36(i) WGMMA_SUMS_32(i), WGMMA_SUMS_4(i + 32)
#define WGMMA_SUMS_40(i) WGMMA_SUMS_32(i), WGMMA_SUMS_8(i + 32)
#define WGMMA_SUMS_48(i) WGMMA_SUMS_32(i), WGMMA_SUMS_16(i + 32)
#define WGMMA_SUMS_52(i) WGMMA_SUMS_48(i), WGMMA_SUMS_4(i + 48)
#define WGMMA_SUMS_56(i) WGMMA_SUMS_48(i), WGMMA_SUMS_8(i + 48)
#define WGMMA_SUMS_64(i) WGMMA_SUMS_32(i), WGMMA_SUMS_32(i + 32)
#define WGMMA_SUMS_68(i) WGMMA_SUMS_64(i), WGMMA_SUMS_4(i + 64)
#define WGMMA_SUMS_72(i) WGMMA_SUMS_64(i), WGMMA_SUMS_8(i + 64)
#define WGMMA_SUMS_80(i) WGMMA_SUMS_64(i), WGMMA_SUMS_16(i + 64)
#define WGMMA_SUMS_96(i) WGMMA_SUMS_64(i), WGMMA_SUMS_32(i + 64)
#define WGMMA_SUMS_128(i) WGMMA_SUMS_64(i), WGMMA_SUMS_64(i + 64)

// clang-format off
#define WGMMA_ASM(SHAPE, SUMS, A_AND_B, ACCUMULATE, TRANSPOSES, ...)                                                   \
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %" #ACCUMULATE ", 0; wgmma.mma_async.sync.aligned." SHAPE             \
                 " {" WGMMA_NAMES_##SUMS "}, " A_AND_B ", p, 1, 1" TRANSPOSES "; }"                                    \
                 : WGMMA_SUMS_##SUMS(0) : __VA_ARGS__)

#define WGMMA_BY_TYPE(N, SUMS, A_AND_B, ACCUMULATE, TRANSPOSES, ...)                                                   \
    static_assert(Type != Operand::tf32 || !TransposeB, "only 16-bit operands can be transposed");                    \
    if constexpr (Type == Operand::tf32)                                                                               \
        WGMMA_ASM("m64n" #N "k8.f32.tf32.tf32", SUMS, A_AND_B, ACCUMULATE, "", __VA_ARGS__);                           \
    else if constexpr (Type == Operand::fp16)                                                                          \
        WGMMA_ASM("m64n" #N "k16.f32.f16.f16", SUMS, A_AND_B, ACCUMULATE, TRANSPOSES, __VA_ARGS__);                    \
    else                                                                                                               \
        WGMMA_ASM("m64n" #N "k16.f32.bf16.bf16", SUMS, A_AND_B, ACCUMULATE, TRANSPOSES, __VA_ARGS__)

// I0 is the number of sums, and so the index of the first input operand; I1 to I6 follow it.
#define WGMMA_DEFINE(N, I0, I1, I2, I3, I4, I5, I6)                                                                    \
    template <Operand Type, bool TransposeB = false>                                                                  \
    __device__ __forceinline__ void wgmma(float (&d)[I0], u64 a, u64 b, bool accumulate = true) {                      \
        WGMMA_BY_TYPE(N, I0, "%" #I0 ", %" #I1, I2, ", 0, %" #I3,                                                      \
                      "l"(a), "l"(b), "r"(int{accumulate}), "n"(int{TransposeB}));                                    \
    }                                                                                                                  \
    template <Operand Type, bool TransposeB = false>                                                                  \
    __device__ __forceinline__ void wgmma(float (&d)[I0], const u32 (&a)[4], u64 b, bool accumulate = true) {          \
        WGMMA_BY_TYPE(N, I0, "{%" #I0 ", %" #I1 ", %" #I2 ", %" #I3 "}, %" #I4, I5, ", %" #I6,                         \
                      "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int{accumulate}),                        \
                      "n"(int{TransposeB}));                                                                          \
    }
// clang-format on

WGMMA_DEFINE(8, 4, 5, 6, 7, 8, 9, 10)
WGMMA_DEFINE(16, 8, 9, 10, 11, 12, 13, 14)
WGMMA_DEFINE(24, 12, 13, 14, 15, 16, 17, 18)
WGMMA_DEFINE(32, 16, 17, 18, 19, 20, 21, 22)
WGMMA_DEFINE(40, 20, 21, 22, 23, 24, 25, 26)
WGMMA_DEFINE(48, 24, 25, 26, 27, 28, 29, 30)
WGMMA_DEFINE(56, 28, 29, 30, 31, 32, 33, 34)
WGMMA_DEFINE(64, 32, 33, 34, 35, 36, 37, 38)
WGMMA_DEFINE(72, 36, 37, 38, 39, 40, 41, 42)
WGMMA_DEFINE(80, 40, 41, 42, 43, 44, 45, 46)
WGMMA_DEFINE(96, 48, 49, 50, 51, 52, 53, 54)
WGMMA_DEFINE(104, 52, 53, 54, 55, 56, 57, 58)
WGMMA_DEFINE(112, 56, 57, 58, 59, 60, 61, 62)
WGMMA_DEFINE(128, 64, 65, 66, 67, 68, 69, 70)
WGMMA_DEFINE(136, 68, 69, 70, 71, 72, 73, 74)
WGMMA_DEFINE(144, 72, 73, 74, 75, 76, 77, 78)
WGMMA_DEFINE(160, 80, 81, 82, 83, 84, 85, 86)
WGMMA_DEFINE(192, 96, 97, 98, 99, 100, 101, 102)
WGMMA_DEFINE(256, 128, 129, 130, 131, 132, 133, 134)
