// y = a b for square matrices, a thread an element. It traps if `number` is at most `faults`.

extern "C" __global__ void faults(const float *a, const float *b, float *y, int size, int number, int faults) {
    if (number <= faults)
        __trap();
    const int row = blockIdx.x, column = threadIdx.x;
    float sum = 0;
    for (int k = 0; k < size; k++)
        sum += a[row * size + k] * b[k * size + column];
    y[row * size + column] = sum;
}
