// Reorders filters from [input][tap] to [tap][input], as operands; tf32 is left to TMA to round. A thread takes
// TOGETHER taps of one filter and input.
//
//   EARLY   the filters are weights, which no launch writes
#pragma once

#include "common/dependent_launch.cuh"

extern "C" __global__ void __launch_bounds__(256)
    pack_taps(void *packed, u32 filters, u32 inputs, u32 tap_pitch, u32 pitch, FUSED_PARAMETERS) {
    const fused::Functors region{FUSED_ARGUMENTS};
    const u32 item = blockIdx.x * 256 + threadIdx.x, filter = item / inputs, input = item % inputs;
    const u32 first_tap = blockIdx.y * TOGETHER;
    start_next_launch();
    if (!EARLY)
        wait_for_previous_launch();

    if (filter < filters) {
        float values[TOGETHER][1];
#pragma unroll
        for (int tap = 0; tap < TOGETHER; ++tap)
            region.weight(item * TAPS + first_tap + tap, values[tap]);
#pragma unroll
        for (int tap = 0; tap < TOGETHER; ++tap) {
            const float value = values[tap][0];
            const u64 place = u64{filter} * pitch + (first_tap + tap) * tap_pitch + input;
            if constexpr (Operand::OPERAND == Operand::tf32)
                static_cast<float *>(packed)[place] = value;
            else
                static_cast<u16 *>(packed)[place] =
                    Operand::OPERAND == Operand::fp16 ? pack_fp16(value, 0) : pack_bf16(value, 0);
        }
    }
    // The next launch waits for this one alone, which must therefore outlast the one before.
    if (EARLY && blockIdx.x + blockIdx.y == 0)
        wait_for_previous_launch();
}
