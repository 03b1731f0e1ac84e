// The support kernel that judges an f32 output beside a float64 answer. The largest outputs are such, and it is far
// quicker with its types known.
#pragma once
#include <support_compare.cuh>

extern "C" __global__ void __launch_bounds__(SUPPORT_BLOCK, 3)
    tunefork_compare_f32(SupportArray actual, SupportArray expected, SupportCriteria criteria,
                         SupportFindings *findings) {
    actual.type = F32, expected.type = F64;
    compare(actual, expected, criteria, findings);
}
