// Kernels that are launched and never run.
namespace data {
__constant__ float table[4];
}

struct __align__(64) Map {
    char bytes[128];
};

struct Source {
    int n;
    Map map;
};

extern "C" __global__ void first(const float *x, float *partial, int n, long long total, float scale) {
#pragma unroll(BLOCK > 64 ? 2 : 1) // nvcc itself expands no macro here
    for (int i = 0; i < n; i++)
        partial[i] = x[total] * scale * data::table[threadIdx.x] * BLOCK;
}

extern "C" __global__ void second(const __grid_constant__ Map map, float *y, const float *nothing,
                                  const __grid_constant__ Source source) {
    y[0] = map.bytes[0] + (nothing ? 1 : 0);
}
