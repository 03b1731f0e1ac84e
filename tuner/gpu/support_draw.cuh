// The support kernel that draws inputs.
#pragma once
#include <support_elements.cuh>

// A ramp drifts in mean and spread and ends in spikes, so that no part of the input can stand in for the whole.
__device__ double drawn(const SupportDraw &draw, Word index, Word count) {
    Word bits = mix(draw.seed + index * 0x9E3779B97F4A7C15ull);
    double unit = (bits >> 11) * 0x1p-53;
    float place = (index + 0.5f) / count;
    bool spike = draw.ramped && count >= 256 && count - index <= 4;
    if (draw.kind == NORMAL) {
        float radius = sqrtf(-2 * logf(((bits >> 40) + 1) * 0x1p-24f));
        // The last factor fills the low bits of a double.
        double z = radius * cospif((bits & 0xFFFFFF) * 0x1p-23f) * (1 + (bits >> 24 & 0xFFFF) * 0x1.3456789abcdefp-40);
        if (draw.ramped)
            z = spike ? 8 : z * (0.5f + place) + (2 * place - 0.5f);
        return draw.a + draw.b * z;
    }
    if (draw.kind == CONSTANT || draw.kind == FROM_FILE) {
        double value = draw.kind == CONSTANT ? draw.a : load(draw.file, index);
        if (draw.flipped && (value == 0 || value == 1))
            return 1 - value;
        return !draw.perturbed ? value : draw.kind == CONSTANT && value == 0 ? 2 * unit : value * (0.5 + 0.5 * unit);
    }
    if (draw.ramped)
        unit = spike ? 1 - 0x1p-20 : 0.5 * (unit + sqrtf(place));
    if (draw.kind == UNIFORM)
        return draw.a + (draw.b - draw.a) * unit;
    return fmin(draw.b, draw.a + floor((draw.b - draw.a + 1) * unit));
}

extern "C" __global__ void tunefork_generate(SupportArray array, SupportDraw draw) {
    // A double cannot carry every 64-bit integer.
    bool verbatim = draw.kind == FROM_FILE && draw.file.type == array.type && draw.scale == 1 && !draw.perturbed;
    FOR_EACH(i, array.count) {
        Word bits = verbatim ? load_bits(draw.file, i) : bits_of(array.type, draw.scale * drawn(draw, i, array.count));
        store_bits(array, i, bits);
    }
}
