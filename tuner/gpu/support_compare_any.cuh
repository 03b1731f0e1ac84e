// The support kernel that judges an output of any type.
#pragma once
#include <support_compare.cuh>

extern "C" __global__ void tunefork_compare_any(SupportArray actual, SupportArray expected, SupportCriteria criteria,
                                                SupportFindings *findings) {
    compare(actual, expected, criteria, findings);
}
