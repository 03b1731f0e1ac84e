// The convolutions by the method that PARTS names: 0 for fp32 multiply-adds, or else tensor cores.
#pragma once

#if PARTS == 0
#include "tasks/lenet5/convolutions_simt.cuh"
#else
#include "tasks/lenet5/convolutions_mma.cuh"
#endif
