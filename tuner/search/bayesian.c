/* The default strategy: a Gaussian process says where an improvement is likeliest.
 *
 * Between rebuilds a proposal only adds a row to the process. A rebuild chooses the evidence afresh from bounded
 * histories, refits the metric and renews the pool, so no cost grows with the number of trials. */
#include <stdlib.h>
#include <string.h>

#include "search/acquire.h"
#include "search/history.h"
#include "search/strategy.h"

enum {
    /* The surrogate takes over once this many were proposed and half of them are back. */
    OPENING_TRIALS = 8,
    MOST_RELATED = 8,
    MOST_AWAITED = 64, /* older proposals are forgotten until their results come */
    KEPT_ROWS = 224,
    FITTED_ROWS = 128, /* fitting is cubic in them */
    RELATED_ROWS = 80,
    FITTING_STEPS = 5,
    CENTRES = 3, /* the best trials, whose neighbours are always candidates */
    /* Results between rebuilds: a tenth of those so far, within these bounds. */
    SHORTEST_INTERVAL = 3,
    LONGEST_INTERVAL = 64,
    /* This late, one more trial hardly moves the metric or the scores, so each scoring serves several proposals. */
    LATE_TRIALS = 1000,
    LATE_BATCH = 4,
};
_Static_assert(KEPT_ROWS + MOST_AWAITED + LONGEST_INTERVAL <= PROCESS_MAX_ROWS, "the rows last until the next rebuild");

typedef struct {
    History history;
    size_t origin;
} Related;

typedef struct {
    History history;
    Related related[MOST_RELATED];
    size_t related_count, related_picks;
    Config awaited[MOST_AWAITED];
    size_t awaited_count;

    bool started;
    size_t rebuild_at; /* in results */
    Metric metric;
    GaussianProcess process;
    Evidence rows[PROCESS_MAX_ROWS];
    Pool pool;
    double explored_cost; /* of the best trial whose neighbours are in the pool */
} Surrogate;

/* Lists up to `room` pieces of evidence: this problem's from the best down, then the related problems', which give
 * up a row for every two results. */
static size_t gather(Surrogate *surrogate, const Subspace *subspace, size_t room, Evidence *evidence) {
    size_t displaced = subspace->observed_count / 2;
    size_t each = surrogate->related_count && displaced < RELATED_ROWS
                      ? (RELATED_ROWS - displaced) / surrogate->related_count
                      : 0;
    size_t count = 0;
    for (size_t origin = 0; origin <= surrogate->related_count; origin++) {
        History *history = origin ? &surrogate->related[origin - 1].history : &surrogate->history;
        size_t selected = history_select(history, origin ? each : room - each * surrogate->related_count);
        for (size_t i = 0; i < selected; i++)
            evidence[count++] = (Evidence){history->samples[i].config, (uint16_t)origin, history->samples[i].cost};
    }
    return count;
}

static void add_row(Surrogate *surrogate, Evidence evidence) {
    size_t row = surrogate->process.row_count;
    if (row == PROCESS_MAX_ROWS) {
        surrogate->rebuild_at = 0;
        return;
    }
    surrogate->rows[row] = evidence;
    process_add_row(&surrogate->process, &evidence);
}

static void rebuild(Surrogate *surrogate, Subspace *subspace) {
    if (!surrogate->started) {
        metric_init(&surrogate->metric, subspace);
        surrogate->started = true;
    }
    double targets[FITTED_ROWS];
    size_t count = gather(surrogate, subspace, FITTED_ROWS, surrogate->rows);
    acquire_targets(surrogate->rows, count, targets);
    metric_fit(&surrogate->metric, surrogate->rows, targets, count,
               subspace->trial_count > LATE_TRIALS ? 1 : FITTING_STEPS);

    process_clear(&surrogate->process, &surrogate->metric);
    pool_renew(&surrogate->pool, subspace, &surrogate->process);
    count = gather(surrogate, subspace, KEPT_ROWS, surrogate->rows);
    for (size_t i = 0; i < count; i++) {
        add_row(surrogate, surrogate->rows[i]);
        if (surrogate->rows[i].origin)
            pool_offer(&surrogate->pool, &surrogate->rows[i].config);
        else if (i < CENTRES)
            pool_offer_neighbours(&surrogate->pool, &surrogate->rows[i].config);
    }
    for (size_t i = 0; i < surrogate->awaited_count; i++)
        add_row(surrogate, (Evidence){.config = surrogate->awaited[i], .cost = NAN});
    surrogate->explored_cost = subspace->best_cost;
    double interval = fmin(fmax((double)subspace->observed_count / 10, SHORTEST_INTERVAL), LONGEST_INTERVAL);
    surrogate->rebuild_at = subspace->observed_count + (size_t)interval;
}

/* The related problems' leaders, in turn; one that is not allowed here stands for its neighbours. */
static bool pick_related(Surrogate *surrogate, Subspace *subspace, Config *config) {
    History *history = &surrogate->related[surrogate->related_picks % surrogate->related_count].history;
    size_t rank = surrogate->related_picks++ / surrogate->related_count;
    if (rank >= history_select(history, HISTORY_CAPACITY) || isinf(history->samples[rank].cost))
        return false;
    *config = history->samples[rank].config;
    return subspace_is_open(subspace, config) || subspace_neighbour(subspace, &history->samples[rank].config, config);
}

static const Config *score_afresh(Surrogate *surrogate, Subspace *subspace) {
    if (subspace->observed_count >= surrogate->rebuild_at || surrogate->pool.count == PROCESS_MAX_CANDIDATES)
        rebuild(surrogate, subspace);
    if (subspace->best_cost < surrogate->explored_cost) {
        surrogate->explored_cost = subspace->best_cost;
        pool_offer_neighbours(&surrogate->pool, &subspace->best);
    }
    return acquire_best(&surrogate->pool, surrogate->rows);
}

static bool propose(void *state, Subspace *subspace, Config *config) {
    Surrogate *surrogate = state;
    if (subspace->trial_count < OPENING_TRIALS || subspace->observed_count < OPENING_TRIALS / 2 ||
        isinf(subspace->best_cost)) {
        /* Every other one is random even with a warm start, which could not otherwise be found misleading. */
        bool borrows = surrogate->related_count && subspace->trial_count % 2 == 0;
        return borrows && pick_related(surrogate, subspace, config);
    }
    const Config *best = NULL;
    if (surrogate->started && subspace->trial_count > LATE_TRIALS && subspace->trial_count % LATE_BATCH)
        best = acquire_runner_up(&surrogate->pool);
    if (!best)
        best = score_afresh(surrogate, subspace);
    if (best)
        *config = *best;
    return best != NULL;
}

static void stop_awaiting(Surrogate *surrogate, size_t place) {
    surrogate->awaited_count--;
    memmove(surrogate->awaited + place, surrogate->awaited + place + 1,
            (surrogate->awaited_count - place) * sizeof(Config));
}

static void expect(void *state, Subspace *subspace, const Config *config) {
    (void)subspace;
    Surrogate *surrogate = state;
    if (surrogate->awaited_count == MOST_AWAITED)
        stop_awaiting(surrogate, 0);
    surrogate->awaited[surrogate->awaited_count++] = *config;
    if (surrogate->started) {
        add_row(surrogate, (Evidence){.config = *config, .cost = NAN});
        pool_take(&surrogate->pool, config);
    }
}

static void observe(void *state, Subspace *subspace, const Config *config, double cost) {
    (void)subspace;
    Surrogate *surrogate = state;
    history_add(&surrogate->history, config, cost);
    for (size_t i = 0; i < surrogate->awaited_count; i++)
        if (!config_compare(config, &surrogate->awaited[i]))
            stop_awaiting(surrogate, i);
    if (!surrogate->started)
        return;
    pool_take(&surrogate->pool, config);
    for (size_t i = 0; i < surrogate->process.row_count; i++)
        if (isnan(surrogate->rows[i].cost) && !config_compare(config, &surrogate->rows[i].config)) {
            surrogate->rows[i].cost = cost;
            return;
        }
    add_row(surrogate, (Evidence){.config = *config, .cost = cost});
}

static void prime(void *state, Subspace *subspace, const Config *config, double cost, size_t origin) {
    Surrogate *surrogate = state;
    const Family *family = domain_family(subspace->domain);
    for (size_t i = 0; i < family->parameter_count; i++)
        if (config->positions[i] >= family->parameters[i].value_count)
            return;
    size_t place = 0;
    while (place < surrogate->related_count && surrogate->related[place].origin != origin)
        place++;
    if (place == MOST_RELATED)
        return;
    surrogate->related_count += place == surrogate->related_count;
    surrogate->related[place].origin = origin;
    history_add(&surrogate->related[place].history, config, cost);
}

static void release(void *state) {
    Surrogate *surrogate = state;
    free(surrogate->history.samples);
    for (size_t i = 0; i < surrogate->related_count; i++)
        free(surrogate->related[i].history.samples);
    metric_free(&surrogate->metric);
    process_free(&surrogate->process);
    pool_free(&surrogate->pool);
}

const Strategy strategy_model = {
    .name = "model",
    .state_bytes = sizeof(Surrogate),
    .costly = true,
    .release = release,
    .propose = propose,
    .expect = expect,
    .observe = observe,
    .prime = prime,
};
