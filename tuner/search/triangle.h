/* The Cholesky factor L of a covariance matrix, packed by rows so that it can grow a row at a time. */
#ifndef TUNEFORK_SEARCH_TRIANGLE_H
#define TUNEFORK_SEARCH_TRIANGLE_H

#include <math.h>
#include <stddef.h>

/* Where a row starts, which is also the size of a triangle with that many rows. */
static inline size_t triangle_start(size_t row) {
    return row * (row + 1) / 2;
}

/* Four running sums let the compiler use vectors without reordering anything, so every build adds alike. */
static inline double triangle_dot(const double *left, const double *right, size_t count) {
    double sums[4] = {0};
    size_t i = 0;
    for (; i + 4 <= count; i += 4)
        for (size_t k = 0; k < 4; k++)
            sums[k] += left[i + k] * right[i + k];
    for (; i < count; i++)
        sums[0] += left[i] * right[i];
    return sums[0] + sums[1] + sums[2] + sums[3];
}

/* Replaces `vector`, which is zero before `first`, with L^-1 times it. */
static inline void triangle_solve(const double *triangle, size_t first, size_t count, double *vector) {
    for (size_t i = first; i < count; i++) {
        const double *row = triangle + triangle_start(i);
        vector[i] = (vector[i] - triangle_dot(row + first, vector + first, i - first)) / row[i];
    }
}

/* Turns a row that holds covariances with the earlier rows into a row of L. Its own variance is 1 + `noise`. */
static inline void triangle_extend(double *triangle, size_t index, double noise) {
    double *row = triangle + triangle_start(index);
    triangle_solve(triangle, 0, index, row);
    row[index] = sqrt(fmax(1 - triangle_dot(row, row, index), 0) + noise);
}

#endif
