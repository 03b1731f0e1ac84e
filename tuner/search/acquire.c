#include "search/acquire.h"

#include <stdlib.h>

#include "search/triangle.h"

/* The slowest quarter count as equally bad, and failures with them: their order says nothing about the optimum. */
static const double ranked_share = 0.75;
/* A target blends rank with speed. Rank alone makes much of noise among the leaders, and speed alone sees one lucky
 * trial and a flat plain. */
static const double speed_share = 0.4;
/* The rank's part falls with the logarithm of (rank + this), which keeps the leaders apart in a long run. */
static const double rank_offset = 30;
/* Kernels have cliffs and spikes that a fitted Gaussian does not expect, so its uncertainty is taken this many times.
 */
static const double daring = 2;

/* After the pool, the neighbours of its best candidate are scored too. */
enum { SCORING_ROUNDS = 2 };

static int by_origin_then_cost(const void *left, const void *right) {
    const Evidence *first = *(const Evidence *const *)left;
    const Evidence *second = *(const Evidence *const *)right;
    if (first->origin != second->origin)
        return first->origin - second->origin;
    return (first->cost > second->cost) - (first->cost < second->cost);
}

void acquire_targets(const Evidence *evidence, size_t count, double *targets) {
    const Evidence *sorted[PROCESS_MAX_ROWS];
    size_t known = 0;
    for (size_t i = 0; i < count; i++) {
        targets[i] = -1;
        if (isfinite(evidence[i].cost))
            sorted[known++] = &evidence[i];
    }
    qsort((void *)sorted, known, sizeof *sorted, by_origin_then_cost);
    for (size_t first = 0, end = 0; first < known; first = end) {
        while (end < known && sorted[end]->origin == sorted[first]->origin)
            end++;
        double ranked = ranked_share * (double)(end - first);
        double best_cost = sorted[first]->cost;
        double worst_loss = 1 - best_cost / sorted[first + (size_t)ranked]->cost;
        for (size_t i = first, rank = 0; i < end; i++) {
            if (sorted[i]->cost > sorted[first + rank]->cost)
                rank = i - first;
            double by_rank = fmin(1, log1p((double)rank / rank_offset) / log1p(ranked / rank_offset));
            double by_speed = worst_loss > 0 ? fmin(1, (1 - best_cost / sorted[i]->cost) / worst_loss) : by_rank;
            targets[sorted[i] - evidence] = -(speed_share * by_speed + (1 - speed_share) * by_rank);
        }
    }
}

typedef struct {
    double terms[PROCESS_MAX_ROWS]; /* whitened, less the mean */
    double mean, deviation;
} Posterior;

static void condition(const GaussianProcess *process, const Evidence *rows, Posterior *posterior) {
    size_t count = process->row_count;
    acquire_targets(rows, count, posterior->terms);
    double level[PROCESS_MAX_ROWS];
    bool unknown[PROCESS_MAX_ROWS];
    size_t known = 0;
    for (size_t i = 0; i < count; i++) {
        level[i] = 1;
        unknown[i] = isnan(rows[i].cost);
        known += !unknown[i];
    }
    process_whiten(process, unknown, (double *[]){posterior->terms, level}, 2);
    posterior->mean = triangle_dot(posterior->terms, level, count) / triangle_dot(level, level, count);
    for (size_t i = 0; i < count; i++)
        posterior->terms[i] -= posterior->mean * level[i];
    /* The floor keeps the search moving when every result so far is the same. */
    posterior->deviation = fmax(0.01, sqrt(triangle_dot(posterior->terms, posterior->terms, count) / (double)known));
}

/* Of a normal variable over 0. Far below, the exact value underflows and only the order is kept. */
static float expected_improvement(float mean, float deviation) {
    float sigmas = mean / deviation;
    if (sigmas < -5)
        return deviation * 1e-6F / (sigmas * sigmas);
    float density = expf(-sigmas * sigmas / 2) * (float)(M_2_SQRTPI * M_SQRT1_2 / 2);
    return mean * erfcf(-sigmas * (float)M_SQRT1_2) / 2 + deviation * density;
}

const Config *acquire_best(Pool *pool, const Evidence *rows) {
    Posterior posterior;
    condition(pool->process, rows, &posterior);
    Candidate *best = NULL;
    for (size_t round = 0, scored = 0; round < SCORING_ROUNDS; round++) {
        if (best)
            pool_offer_mutants(pool, &best->config, 1, PROCESS_BLOCK);
        float means[PROCESS_MAX_CANDIDATES];
        process_predict(pool->process, posterior.terms, scored, means);
        for (; scored < pool->count; scored++) {
            Candidate *candidate = &pool->candidates[scored];
            float deviation = (float)(daring * posterior.deviation) * sqrtf(process_variance(pool->process, scored));
            candidate->score = expected_improvement(means[scored] + (float)posterior.mean, deviation);
            if (!candidate->taken && (!best || candidate->score > best->score))
                best = candidate;
        }
    }
    return best ? &best->config : NULL;
}

const Config *acquire_runner_up(const Pool *pool) {
    const Candidate *best = NULL;
    for (const Candidate *candidate = pool->candidates; candidate < pool->candidates + pool->count; candidate++)
        if (!candidate->taken && (!best || candidate->score > best->score))
            best = candidate;
    return best ? &best->config : NULL;
}
