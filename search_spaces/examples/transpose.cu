// Transposes a row-major matrix. A block of TILE x ROWS threads moves one square tile through shared memory, so that
// both its reads and its writes are of neighbouring elements. PADDED spreads a tile's columns over the banks.
template <typename Element, int TILE, int ROWS, bool PADDED>
__global__ void transpose(Element *out, const Element *in, int rows, int columns) {
    __shared__ Element tile[TILE][TILE + PADDED];
    const int first_row = blockIdx.y * TILE, first_column = blockIdx.x * TILE, x = threadIdx.x;
    for (int y = threadIdx.y; y < TILE; y += ROWS)
        if (first_row + y < rows && first_column + x < columns)
            tile[y][x] = in[(size_t)(first_row + y) * columns + first_column + x];
    __syncthreads();
    for (int y = threadIdx.y; y < TILE; y += ROWS)
        if (first_column + y < columns && first_row + x < rows)
            out[(size_t)(first_column + y) * rows + first_row + x] = tile[x][y];
}

// The reference: one thread an element.
__global__ void transpose_plainly(int *out, const int *in, int rows, int columns) {
    const size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < (size_t)rows * columns)
        out[i % columns * rows + i / columns] = in[i];
}
