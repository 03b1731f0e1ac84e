// Barriers in shared memory that count arrivals and the bytes of asynchronous copies. Needs sm_90.
#pragma once

#include "common/cluster.cuh"

// A phase ends when all arrivals and all expected bytes have come. Phases have parity 0, 1, 0 and so on.
struct Mbarrier {
    u64 state;

    // Follow with mbarrier_publish, then a block or cluster barrier.
    __device__ __forceinline__ void init(u32 arrivals) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals) : "memory");
    }

    __device__ __forceinline__ void arrive() {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
    }

    // Arrives at this barrier's twin in block `rank` of the cluster.
    __device__ __forceinline__ void arrive_at(u32 rank) {
        asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(cluster_address(this, rank)) : "memory");
    }

    __device__ __forceinline__ void arrive_expecting(u32 bytes) {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)), "r"(bytes)
                     : "memory");
    }

    // Waits for the end of the phase with this parity. On a new barrier, parity 1 passes at once.
    __device__ __forceinline__ void wait(u32 parity) {
        asm volatile("{\n"
                     ".reg .pred done;\n"
                     "RETRY:\n"
                     "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
                     "@!done bra RETRY;\n"
                     "}" ::"r"(shared_address(this)),
                     "r"(parity)
                     : "memory");
    }

    // The same, and acquires what other blocks of the cluster wrote before they arrived.
    __device__ __forceinline__ void wait_acquiring_cluster(u32 parity) {
        asm volatile("{\n"
                     ".reg .pred done;\n"
                     "RETRY:\n"
                     "mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 done, [%0], %1;\n"
                     "@!done bra RETRY;\n"
                     "}" ::"r"(shared_address(this)),
                     "r"(parity)
                     : "memory");
    }
};

// Makes this thread's `init` calls visible to the copy engine and to the cluster.
__device__ __forceinline__ void mbarrier_publish() {
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

// A place in a ring of Stages buffers. The consumer waits for full[stage] with `parity`; the producer waits for
// empty[stage] with `parity ^ 1`, so that its first lap does not wait.
template <int Stages> struct RingPosition {
    u32 stage = 0;
    u32 parity = 0;

    __device__ __forceinline__ void advance() {
        if (++stage == Stages) {
            stage = 0;
            parity ^= 1;
        }
    }
};
