// y = x w^T in fp32 on the ordinary cores, for comparing tuners: it has no includes and takes its parameters as macros.
// x is [m, k], w is [n, k] and y is [m, n], row-major. The block's tile divides m and n, and DEPTH divides k.
//
// THREADS_X, THREADS_Y  the block
// ROWS, COLUMNS         one thread's share of y; COLUMNS is a multiple of 4
// DEPTH                 how much of k is in shared memory at a time
// UNROLL                of the loop over DEPTH
// PREFETCH              whether the next slices are loaded into registers during the multiplication

constexpr int threads = THREADS_X * THREADS_Y, tile_m = THREADS_Y * ROWS, tile_n = THREADS_X * COLUMNS;
constexpr int unroll = UNROLL;

// A thread's part of `Height` rows by DEPTH, on its way from global memory to a transposed tile.
template <int Height> struct Slice {
    static constexpr int per_row = DEPTH / 4, vectors = Height * per_row, count = (vectors + threads - 1) / threads;
    // Keeps rows aligned for float4 while spreading the transposing stores over the banks.
    static constexpr int pitch = Height + 4;
    float4 held[count];

    __device__ void load(const float *from, int k, int thread) {
#pragma unroll
        for (int i = 0; i < count; i++) {
            const int at = thread + i * threads;
            if (vectors % threads == 0 || at < vectors)
                held[i] = *reinterpret_cast<const float4 *>(from + at / per_row * k + at % per_row * 4);
        }
    }

    __device__ void store(float (*tile)[pitch], int thread) const {
#pragma unroll
        for (int i = 0; i < count; i++) {
            const int at = thread + i * threads, row = at / per_row, depth = at % per_row * 4;
            if (vectors % threads == 0 || at < vectors) {
                tile[depth][row] = held[i].x;
                tile[depth + 1][row] = held[i].y;
                tile[depth + 2][row] = held[i].z;
                tile[depth + 3][row] = held[i].w;
            }
        }
    }
};

extern "C" __global__ void __launch_bounds__(threads)
    tiled_gemm(float *y, const float *x, const float *w, int n, int k) {
    __shared__ __align__(16) float x_tile[DEPTH][Slice<tile_m>::pitch];
    __shared__ __align__(16) float w_tile[DEPTH][Slice<tile_n>::pitch];
    const int thread = threadIdx.y * THREADS_X + threadIdx.x;
    x += blockIdx.y * tile_m * k;
    w += blockIdx.x * tile_n * k;

    Slice<tile_m> x_slice;
    Slice<tile_n> w_slice;
    float4 sums[ROWS][COLUMNS / 4] = {};
    for (int start = 0; start < k; start += DEPTH) {
        if (!PREFETCH || start == 0) {
            x_slice.load(x + start, k, thread);
            w_slice.load(w + start, k, thread);
        }
        x_slice.store(x_tile, thread);
        w_slice.store(w_tile, thread);
        __syncthreads();
        if (PREFETCH && start + DEPTH < k) {
            x_slice.load(x + start + DEPTH, k, thread);
            w_slice.load(w + start + DEPTH, k, thread);
        }
#pragma unroll unroll
        for (int depth = 0; depth < DEPTH; depth++) {
#pragma unroll
            for (int j = 0; j < COLUMNS / 4; j++) {
                const float4 right = reinterpret_cast<const float4 *>(w_tile[depth])[j * THREADS_X + threadIdx.x];
#pragma unroll
                for (int i = 0; i < ROWS; i++) {
                    const float left = x_tile[depth][threadIdx.y * ROWS + i];
                    sums[i][j].x += left * right.x;
                    sums[i][j].y += left * right.y;
                    sums[i][j].z += left * right.z;
                    sums[i][j].w += left * right.w;
                }
            }
        }
        __syncthreads();
    }

    y += (blockIdx.y * tile_m + threadIdx.y * ROWS) * n + blockIdx.x * tile_n;
#pragma unroll
    for (int i = 0; i < ROWS; i++)
#pragma unroll
        for (int j = 0; j < COLUMNS / 4; j++)
            reinterpret_cast<float4 *>(y + i * n)[j * THREADS_X + threadIdx.x] = sums[i][j];
}
