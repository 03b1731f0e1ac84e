// Each kernel doubles x into y by way of something that the emulator must get right, or with Flaw set, must catch.
// There are BLOCKS blocks of THREADS threads, and an element for each thread.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "common/cp_async.cuh"
#include "common/mbarrier.cuh"
#include "common/mma.cuh"
#include "common/tma.cuh"
#include "common/warp.cuh"

constexpr int BLOCKS = 4, THREADS = 64;

#define KERNEL(NAME) template <bool Flaw> __global__ void NAME(const float *x, float *y, u32 *counter)
#define OWN (blockIdx.x * THREADS + threadIdx.x)

// One warp reads what the other wrote, which needs no barrier in one order of the two.
template <bool Flaw, int Writer> __device__ void pass_between_warps(const float *x, float *y) {
    __shared__ float passed[THREADS];
    const int first = blockIdx.x * THREADS, lane = threadIdx.x % 32;
    for (int i = lane; i < THREADS && threadIdx.x / 32 == Writer; i += 32)
        passed[i] = x[first + i];
    if (!Flaw)
        __syncthreads();
    for (int i = lane; i < THREADS && threadIdx.x / 32 != Writer; i += 32)
        y[first + i] = 2 * passed[i];
}

KERNEL(barrier_upward) {
    pass_between_warps<Flaw, 0>(x, y);
}

KERNEL(barrier_downward) {
    pass_between_warps<Flaw, 1>(x, y);
}

KERNEL(warp_barrier) {
    extern __shared__ float staged[];
    staged[threadIdx.x ^ 1] = x[OWN ^ 1];
    if (!Flaw)
        __syncwarp();
    y[OWN] = 2 * staged[threadIdx.x];
}

KERNEL(named_barrier) {
    __shared__ float passed[32];
    if (threadIdx.x < 32) {
        y[OWN] = 2 * x[OWN];
        passed[threadIdx.x] = x[OWN + 32];
        named_barrier_arrive(Flaw ? 2 : 1, THREADS);
    } else {
        named_barrier_sync(1, THREADS);
        y[OWN] = 2 * passed[threadIdx.x - 32];
    }
}

KERNEL(cleared_shared) {
    __shared__ float sums[THREADS];
    if (!Flaw)
        sums[threadIdx.x] = 0;
    y[OWN] = atomicAdd(&sums[threadIdx.x], 1.0f) + 2 * x[OWN];
}

KERNEL(shared_bounds) {
    extern __shared__ float staged[];
    volatile float &slot = staged[threadIdx.x + Flaw];
    slot = x[OWN];
    y[OWN] = 2 * slot;
}

KERNEL(copy_wait) {
    __shared__ float staged[THREADS];
    cp_async<4>(&staged[threadIdx.x], &x[OWN]);
    cp_async_commit();
    cp_async_wait<Flaw>();
    y[OWN] = 2 * staged[threadIdx.x];
}

KERNEL(copy_target) {
    __shared__ float staged[THREADS];
    staged[threadIdx.x] = x[OWN];
    float value = staged[threadIdx.x];
    cp_async<4>(&staged[threadIdx.x], x, false);
    cp_async_commit();
    if (Flaw)
        value = staged[threadIdx.x];
    cp_async_wait<0>();
    y[OWN] = 2 * value + staged[threadIdx.x];
}

KERNEL(alignment) {
    const float2 pair = *reinterpret_cast<const float2 *>(x + (Flaw ? OWN : OWN & ~1));
    y[OWN] = 2 * (Flaw || OWN % 2 == 0 ? pair.x : pair.y);
}

KERNEL(wild_address) {
    y[OWN + (Flaw ? 1ll << 44 : 0)] = 2 * x[OWN];
}

// Each block doubles what the next one copied.
KERNEL(grid_barrier) {
    y[OWN] = x[OWN];
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0)
        for (atomicAdd(counter, 1); !Flaw && atomicAdd(counter, 0) < BLOCKS;) {
        }
    __syncthreads();
    float *other = &y[(OWN + THREADS) % (BLOCKS * THREADS)];
    *other = 2 * __ldcg(other);
}

KERNEL(sleep) {
    if (threadIdx.x == 0)
        atomicAdd(counter, 1);
    while (*static_cast<volatile u32 *>(counter) < BLOCKS)
        __nanosleep(100);
    y[OWN] = 2 * x[OWN];
}

KERNEL(warp_operations) {
    const u32 lane = threadIdx.x % 32, half = lane < 16 ? 0x0000ffff : 0xffff0000;
    assert(__shfl_sync(ALL_LANES, lane, 11, 8) == (lane & ~7) + 3);
    assert(__shfl_up_sync(ALL_LANES, lane, 3, 8) == (lane % 8 < 3 ? lane : lane - 3));
    assert(__shfl_down_sync(ALL_LANES, 0.5 * lane, 5, 16) == 0.5 * (lane % 16 < 11 ? lane + 5 : lane));
    assert(__shfl_xor_sync(ALL_LANES, lane, 8, 8) == (lane & ~8));
    assert(__ballot_sync(half, lane % 2) == (half & 0xaaaaaaaa));
    assert(__all_sync(half, lane < 16) == (lane < 16) && __any_sync(ALL_LANES, lane == 31));
    assert(__match_any_sync(ALL_LANES, lane / 16) == half);
    assert(__reduce_add_sync(ALL_LANES, lane) == 496 && __reduce_min_sync(ALL_LANES, int(lane) - 5) == -5);
    assert(__syncthreads_count(lane < 3) == 6 && __syncthreads_or(lane == 0) && !__syncthreads_and(lane > 0));
    if (threadIdx.x >= 48) {
        y[OWN] = 2 * x[OWN];
        return;
    }
    __syncthreads();
    y[OWN] = 2 * __shfl_xor_sync(Flaw ? 0xffff : half, x[OWN ^ 1], 1);
}

KERNEL(narrow_floats) {
    assert(__half_as_ushort(__float2half(-1.5f)) == 0xbe00 && __bfloat16_as_ushort(__float2bfloat16(-1.5f)) == 0xbfc0);
    const float one = blockDim.x / THREADS;
    const __half2 sums = __hfma2(__floats2half2_rn(2048, 3), __float2half2_rn(one), __floats2half2_rn(1, -1));
    const __nv_bfloat16 sum = __nv_bfloat16(256.0f) + __nv_bfloat16(3 * one);
    assert(__low2float(sums) == 2048 && float(sum) == 260);
    y[OWN] = __high2float(sums) * x[OWN];
}

// The rows of x, 16 bytes each, come back from ldmatrix a word to a lane.
KERNEL(matrix_load) {
    __shared__ float4 rows[THREADS / 4];
    reinterpret_cast<float *>(rows)[threadIdx.x] = x[OWN];
    __syncthreads();
    u32 words[4];
    load_matrices(words, reinterpret_cast<char *>(&rows[threadIdx.x % 8 + threadIdx.x % 32 / 24 * 8]) + 4 * Flaw);
    y[OWN] = 2 * __uint_as_float(words[threadIdx.x < 32 ? 0 : 3]);
}

__constant__ float constants[BLOCKS * THREADS];

KERNEL(constant_memory) {
    y[OWN] = 2 * constants[OWN];
}

KERNEL(inline_ptx) {
    float value = x[OWN];
    asm volatile("" : "+f"(value));
    if constexpr (Flaw)
        asm("add.f32 %0, %0, %0;" : "+f"(value));
    y[OWN] = Flaw ? value : 2 * value;
}

KERNEL(bulk_wait) {
    __shared__ __align__(16) float staged[THREADS];
    __shared__ Mbarrier full;
    if (threadIdx.x == 0) {
        full.init(1);
        mbarrier_publish();
        full.arrive_expecting(sizeof staged);
        bulk_load(staged, x + OWN, sizeof staged, full);
    }
    __syncthreads();
    if (!Flaw)
        full.wait(0);
    y[OWN] = 2 * staged[threadIdx.x];
    full.wait(0);
}

// In clusters of two.
KERNEL(cluster_exchange) {
    __shared__ float inbox[THREADS];
    if (!Flaw)
        cluster_sync();
    cluster_store(cluster_address(&inbox[threadIdx.x], cluster_rank() ^ 1), x[OWN ^ THREADS]);
    cluster_sync();
    y[OWN] = 2 * inbox[threadIdx.x];
}
