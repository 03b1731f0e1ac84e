// The anchor of a GATED region, which has `columns` columns, from the two halves of a product with twice as many.
#pragma once

#if GATED
// `sums` are the first half's, and become the anchor's.
template <int Width>
__device__ __forceinline__ void apply_gate(const fused::Functors &region, int row, int column, int columns,
                                           float (&sums)[Width], const float (&second_sums)[Width]) {
    float first[Width], second[Width];
    region.halved(row, column, sums, first);
    region.halved(row, columns + column, second_sums, second);
    region.gate(row, column, first, second, sums);
}
#endif
