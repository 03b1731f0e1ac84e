#include "search/gaussian_process.h"

#include <stdlib.h>
#include <string.h>

#include "search/triangle.h"

typedef struct CandidateBlock {
    size_t row_count;                             /* that `terms` and `explained` cover */
    float terms[PROCESS_MAX_ROWS][PROCESS_BLOCK]; /* L^-1 times the covariances with the rows */
    float explained[PROCESS_BLOCK];
    float points[]; /* feature by feature */
} CandidateBlock;

void process_clear(GaussianProcess *process, const Metric *metric) {
    process->metric = metric;
    process->row_count = process->candidate_count = 0;
}

void process_free(GaussianProcess *process) {
    free(process->points);
    free(process->triangle);
    for (size_t i = 0; i < COUNT_OF(process->blocks); i++)
        free(process->blocks[i]);
}

void process_add_row(GaussianProcess *process, const Evidence *evidence) {
    const Metric *metric = process->metric;
    if (!process->triangle) {
        process->triangle = memory_new(triangle_start(PROCESS_MAX_ROWS), sizeof *process->triangle);
        process->points = memory_new(PROCESS_MAX_ROWS * metric->count, sizeof *process->points);
    }
    size_t row = process->row_count++;
    float *point = process->points + row * metric->count;
    metric_place(metric, &evidence->config, evidence->origin, point, 1);
    for (size_t i = 0; i < row; i++)
        process->triangle[triangle_start(row) + i] =
            metric_likeness(metric_distance(metric, point, process->points + i * metric->count));
    triangle_extend(process->triangle, row, metric->noise);
}

void process_add_candidate(GaussianProcess *process, const Config *config) {
    size_t candidate = process->candidate_count++;
    CandidateBlock **block = &process->blocks[candidate / PROCESS_BLOCK];
    if (!*block)
        *block = memory_new(1, sizeof **block + process->metric->count * sizeof(float[PROCESS_BLOCK]));
    metric_place(process->metric, config, 0, (*block)->points + candidate % PROCESS_BLOCK, PROCESS_BLOCK);
    (*block)->row_count = 0;
    memset((*block)->explained, 0, sizeof(*block)->explained);
}

static void remove_part(double *vector, const double *direction, size_t first, size_t count) {
    double part = triangle_dot(vector + first, direction + first, count - first);
    for (size_t i = first; i < count; i++)
        vector[i] -= part * direction[i];
}

/* The predicted values are those that make the whitened vector shortest, so it loses its part along each column of
 * L^-1 that belongs to an unknown row. */
void process_whiten(const GaussianProcess *process, const bool *unknown, double *const *vectors, size_t count) {
    size_t rows = process->row_count;
    for (size_t i = 0; i < count; i++)
        triangle_solve(process->triangle, 0, rows, vectors[i]);
    SCOPED(memory_free) double *directions = NULL;
    size_t capacity = 0;
    size_t found = 0;
    for (size_t row = rows; row--;) {
        if (!unknown[row])
            continue;
        directions = memory_reserve(directions, &capacity, (found + 1) * rows, sizeof *directions);
        double *direction = memset(directions + found * rows, 0, rows * sizeof *directions);
        direction[row] = 1;
        triangle_solve(process->triangle, row, rows, direction);
        for (size_t i = 0; i < found; i++)
            remove_part(direction, directions + i * rows, row, rows);
        double length = sqrt(triangle_dot(direction, direction, rows));
        for (size_t i = row; i < rows; i++)
            direction[i] /= length;
        for (size_t i = 0; i < count; i++)
            remove_part(vectors[i], direction, row, rows);
        found++;
    }
}

/* Written with the compiler's vectors, which stay in registers; this loop is most of the cost of proposing. */
typedef float Lanes __attribute__((vector_size(16), aligned(4), may_alias));
enum { LANE_GROUPS = PROCESS_BLOCK * sizeof(float) / sizeof(Lanes) };

static void combine_terms(const CandidateBlock *block, const double *factors, size_t count, float *sums) {
    Lanes totals[LANE_GROUPS] = {0};
    for (size_t row = 0; row < count; row++) {
        const Lanes *terms = (const Lanes *)block->terms[row];
#pragma GCC unroll 8
        for (size_t i = 0; i < LANE_GROUPS; i++)
            totals[i] += terms[i] * (float)factors[row];
    }
    memcpy(sums, totals, sizeof totals);
}

static void catch_up(const GaussianProcess *process, CandidateBlock *block) {
    const Metric *metric = process->metric;
    for (; block->row_count < process->row_count; block->row_count++) {
        size_t row = block->row_count;
        const float *point = process->points + row * metric->count;
        float distances[PROCESS_BLOCK] = {0};
        for (size_t feature = 0; feature < metric->count; feature++)
            for (size_t i = 0; i < PROCESS_BLOCK; i++)
                distances[i] +=
                    metric->weights[feature] * metric_gap(point[feature], block->points[feature * PROCESS_BLOCK + i]);
        const double *factors = process->triangle + triangle_start(row);
        float known[PROCESS_BLOCK];
        combine_terms(block, factors, row, known);
        for (size_t i = 0; i < PROCESS_BLOCK; i++) {
            float term = (metric_likeness(distances[i]) - known[i]) / (float)factors[row];
            block->terms[row][i] = term;
            block->explained[i] += term * term;
        }
    }
}

void process_predict(GaussianProcess *process, const double *whitened, size_t first, float *means) {
    for (size_t i = first / PROCESS_BLOCK; i * PROCESS_BLOCK < process->candidate_count; i++) {
        catch_up(process, process->blocks[i]);
        combine_terms(process->blocks[i], whitened, process->row_count, means + i * PROCESS_BLOCK);
    }
}

float process_variance(const GaussianProcess *process, size_t candidate) {
    float variance = 1 - process->blocks[candidate / PROCESS_BLOCK]->explained[candidate % PROCESS_BLOCK];
    return variance > 1e-6F ? variance : 1e-6F;
}
