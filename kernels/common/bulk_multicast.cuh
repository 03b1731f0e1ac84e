// A bulk copy without a tensor map that serves several blocks of a cluster. Needs sm_90.
#pragma once

#include "common/mbarrier.cuh"

// One read that lands at `to`, and counts on `full`, in each block whose bit is set in `ranks`. Both addresses and
// `bytes` are multiples of 16.
__device__ __forceinline__ void bulk_multicast(void *to, const void *from, u32 bytes, Mbarrier &full, u16 ranks) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
                 " [%0], [%1], %2, [%3], %4;" ::"r"(shared_address(to)),
                 "l"(from), "r"(bytes), "r"(shared_address(&full)), "h"(ranks)
                 : "memory");
}
