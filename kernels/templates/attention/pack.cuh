// Makes a dense 16-bit copy of an operand that cannot be read where it lies. A thread takes eight elements.
#pragma once

#include "templates/attention/common.cuh"

extern "C" __global__ void attention_pack(uint4 *packed, long long runs, FUSED_PARAMETERS) {
    const fused::Functors region{FUSED_ARGUMENTS};
    const fused::Index run = fused::Index{blockIdx.x} * blockDim.x + threadIdx.x;
    start_next_launch();
    wait_for_previous_launch();
    if (run >= static_cast<fused::Index>(runs))
        return;
    float values[8];
    region.load(8 * run, values);
    packed[run] = make_uint4(pack_operands(values[0], values[1]), pack_operands(values[2], values[3]),
                             pack_operands(values[4], values[5]), pack_operands(values[6], values[7]));
}
