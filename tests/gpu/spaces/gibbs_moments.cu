// The moments of many chains of DIM coordinates, and the true covariance to hold them against.
// A block is DIM x DIM threads, one for each element of a matrix.

// With about 600 distinct moments, a right sampler passes all but once in a million drawings.
constexpr double STANDARD_ERRORS = 6;

// Gauss-Jordan elimination, which needs no pivoting on a positive definite matrix.
__global__ void invert(const float *matrix, float *inverse) {
    __shared__ double left[DIM][DIM], right[DIM][DIM];
    int row = threadIdx.y, column = threadIdx.x;
    left[row][column] = matrix[row * DIM + column];
    right[row][column] = row == column;
    for (int pivot = 0; pivot < DIM; pivot++) {
        __syncthreads();
        double factor = (left[row][pivot] - (row == pivot)) / left[pivot][pivot];
        double from_left = factor * left[pivot][column], from_right = factor * right[pivot][column];
        __syncthreads();
        left[row][column] -= from_left;
        right[row][column] -= from_right;
    }
    inverse[row * DIM + column] = right[row][column];
}

// Adds up x - mu, and the products of its coordinates.
__global__ void add_moments(const float *x, const float *mu, int chains, double *sums, double *products) {
    int row = threadIdx.y, column = threadIdx.x;
    double sum = 0, product = 0;
    for (int chain = blockIdx.x; chain < chains; chain += gridDim.x) {
        double centred = x[chain * DIM + column] - mu[column];
        sum += centred;
        product += centred * (x[chain * DIM + row] - mu[row]);
    }
    atomicAdd(&products[row * DIM + column], product);
    if (row == 0)
        atomicAdd(&sums[column], sum);
}

// The truth where the estimate agrees with it, and otherwise the estimate, which validation then reports.
__device__ float judged(double estimate, double truth, double variance, int chains) {
    return fabs(estimate - truth) <= STANDARD_ERRORS * sqrt(variance / chains) ? truth : estimate;
}

// The product of two centred Gaussian coordinates has the variance C_ii C_jj + C_ij^2.
__global__ void judge(const double *sums, const double *products, const float *mu, const float *inverse, int chains,
                      float *average, float *covariance) {
    int row = threadIdx.y, column = threadIdx.x, at = row * DIM + column;
    double row_variance = inverse[row * (DIM + 1)], variance = inverse[column * (DIM + 1)], truth = inverse[at];
    covariance[at] = judged(products[at] / chains, truth, row_variance * variance + truth * truth, chains);
    if (row == 0)
        average[column] = judged(mu[column] + sums[column] / chains, mu[column], variance, chains);
}
