// y = 2 x + 1. Each thread moves ITEMS vectors of VECTOR floats, and the grid covers the arrays exactly.

struct alignas(4 * VECTOR) Vector {
    float lanes[VECTOR];
};

extern "C" __global__ void stability(const Vector *__restrict__ x, Vector *__restrict__ y) {
    const int first = blockIdx.x * blockDim.x * ITEMS + threadIdx.x;
    Vector held[ITEMS];
#pragma unroll
    for (int item = 0; item < ITEMS; item++)
        held[item] = x[first + item * blockDim.x];
#pragma unroll
    for (int item = 0; item < ITEMS; item++) {
#pragma unroll
        for (float &lane : held[item].lanes)
            lane = 2 * lane + 1;
        y[first + item * blockDim.x] = held[item];
    }
}
