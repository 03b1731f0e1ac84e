// Put before a finalist's source, to run it in an order that the GPU may choose but rarely does. A thread is delayed
// when it first asks who it is, and warps leave a barrier at different times. A kernel that is free of races cannot
// tell.

// For each place where a warp can run, the block and launch that were last delayed there.
static __device__ unsigned tunefork_delayed[1 << 14];

// The first block is always late, a quarter of the others are, and warps start up to 2 us apart. The statements are not
// volatile, so the compiler merges most of their copies; the table stops those in a loop from delaying a warp again.
__device__ __forceinline__ unsigned tunefork_delay() {
    unsigned zero = 0;
#ifdef __CUDACC_VER_MAJOR__
    const unsigned block = blockIdx.x + 40503 * blockIdx.y + 9176 * blockIdx.z;
    const unsigned warp = (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) / 32;
    unsigned long long launch;
    asm("mov.u64 %0, %%gridid;" : "=l"(launch));
    unsigned hash = (block + unsigned(launch) * 0x632BE5ABu) * 0x9E3779B1u;
    hash = (hash ^ hash >> 15) * 0x85EBCA6Bu;
    const unsigned block_ns = block == 0 ? 40000 : hash >> 30 ? 0 : hash >> 8 & 16383;
    unsigned multiprocessor, slot;
    asm("mov.u32 %0, %%smid; mov.u32 %1, %%warpid;" : "=r"(multiprocessor), "=r"(slot));
    // Without the branch, NVRTC 13.0 crashes where it unrolls a loop round the sleep. A sleep's length is too coarse to
    // part a block's warps, so they then count cycles.
    asm("{ .reg .pred first, early; .reg .u32 last, start, now; ld.u32 last, [%1]; setp.ne.u32 first, last, %2;"
        " @!first bra done; st.u32 [%1], %2; nanosleep.u32 %3; mov.u32 start, %%clock;"
        " wait: mov.u32 now, %%clock; sub.u32 now, now, start; setp.lt.u32 early, now, %4; @early bra wait;"
        " done: mov.u32 %0, 0; }"
        : "=r"(zero)
        : "l"(&tunefork_delayed[(multiprocessor * 64 + slot) % (1 << 14)]), "r"(hash | 1), "r"(block_ns),
          "r"((hash + warp) * 0x9E3779B1u >> 20));
#endif
    return zero;
}

__device__ __forceinline__ uint3 tunefork_thread() {
    return {threadIdx.x + tunefork_delay(), threadIdx.y + tunefork_delay(), threadIdx.z + tunefork_delay()};
}

__device__ __forceinline__ uint3 tunefork_block() {
    return {blockIdx.x + tunefork_delay(), blockIdx.y + tunefork_delay(), blockIdx.z + tunefork_delay()};
}

__device__ __forceinline__ void tunefork_barrier() {
    __syncthreads();
    const unsigned hash = unsigned(clock64()) * 0x9E3779B1u;
    __nanosleep(hash >> 29 ? 0 : 1500);
}

#define threadIdx tunefork_thread()
#define blockIdx tunefork_block()
#define __syncthreads tunefork_barrier
#line 1
