// y = 2 x + 1 over COUNT floats, by a grid of BLOCKS blocks of BLOCK threads, each with ITEMS vectors in flight.

struct alignas(4 * VECTOR) Vector {
    float lanes[VECTOR];
};

extern "C" __global__ void long_search(const Vector *__restrict__ x, Vector *__restrict__ y) {
#pragma unroll(ITEMS)
    for (int i = blockIdx.x * BLOCK + threadIdx.x; i < COUNT / VECTOR; i += BLOCKS * BLOCK) {
        Vector held = x[i];
#pragma unroll
        for (float &lane : held.lanes)
            lane = 2 * lane + 1;
        y[i] = held;
    }
}
