// Warp-level tensor-core products: d (16 x 8) += a (16 x K) b (K x 8), where K is 32 bytes of operands.
// fp16 needs sm_75; tf32 and bf16 need sm_80.
//
// With g = lane / 4 and t = lane % 4, and K counted in 32-bit words (one tf32, or two 16-bit numbers):
//   a[0] = (row g, word t)   a[1] = (row g + 8, word t)   a[2] = (row g, word t + 4)   a[3] = (row g + 8, word t + 4)
//   b[0] = (column g, word t)   b[1] = (column g, word t + 4)
//   d[0], d[1] = (row g, columns 2t and 2t + 1)   d[2], d[3] = the same of row g + 8
#pragma once

#include "common/types.cuh"

#define MMA_SYNC(SHAPE_AND_TYPES)                                                                                      \
    asm("mma.sync.aligned." SHAPE_AND_TYPES " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"         \
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                                               \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

template <Operand Type> __device__ __forceinline__ void mma_sync(float (&d)[4], const u32 (&a)[4], const u32 (&b)[2]) {
    if constexpr (Type == Operand::tf32) {
        MMA_SYNC("m16n8k8.row.col.f32.tf32.tf32.f32");
    } else if constexpr (Type == Operand::bf16) {
        MMA_SYNC("m16n8k16.row.col.f32.bf16.bf16.f32");
    } else {
#if __CUDA_ARCH__ >= 800
        MMA_SYNC("m16n8k16.row.col.f32.f16.f16.f32");
#else
#pragma unroll
        for (int half = 0; half < 2; ++half)
            asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
                : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(b[half]));
#endif
    }
}

#undef MMA_SYNC

// Loads four matrices of 8 rows by 16 bytes. Lane 8i + r gives the address of row r of matrix i; words[i] receives
// (row g, word t) of matrix i.
__device__ __forceinline__ void load_matrices(u32 (&words)[4], const void *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(shared_address(row))
                 : "memory");
}

// The same for 16-bit numbers, with each matrix transposed: words[i] receives (rows 2t and 2t + 1, column g).
__device__ __forceinline__ void load_matrices_transposed(u32 (&words)[4], const void *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(shared_address(row))
                 : "memory");
}
