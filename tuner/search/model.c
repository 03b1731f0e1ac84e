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
    /* The model takes over once this many were proposed and half of them are back. */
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
    Process process;
    Evidence rows[PROCESS_MAX_ROWS];
    Pool pool;
    double explored_cost; /* of the best trial whose neighbours are in the pool */
} Model;

/* Lists up to `room` pieces of evidence: this problem's from the best down, then the related problems', which give
 * up a row for every two results. */
static size_t gather(Model *model, const Field *field, size_t room, Evidence *evidence) {
    size_t displaced = field->observed_count / 2;
    size_t each =
        model->related_count && displaced < RELATED_ROWS ? (RELATED_ROWS - displaced) / model->related_count : 0;
    size_t count = 0;
    for (size_t origin = 0; origin <= model->related_count; origin++) {
        History *history = origin ? &model->related[origin - 1].history : &model->history;
        size_t selected = history_select(history, origin ? each : room - each * model->related_count);
        for (size_t i = 0; i < selected; i++)
            evidence[count++] = (Evidence){history->samples[i].config, (uint16_t)origin, history->samples[i].cost};
    }
    return count;
}

static void add_row(Model *model, Evidence evidence) {
    size_t row = model->process.row_count;
    if (row == PROCESS_MAX_ROWS) {
        model->rebuild_at = 0;
        return;
    }
    model->rows[row] = evidence;
    process_add_row(&model->process, &evidence);
}

static void rebuild(Model *model, Field *field) {
    if (!model->started) {
        metric_init(&model->metric, field);
        model->process.metric = &model->metric;
        model->pool.field = field;
        model->pool.process = &model->process;
        model->started = true;
    }
    double targets[FITTED_ROWS];
    size_t count = gather(model, field, FITTED_ROWS, model->rows);
    acquire_targets(model->rows, count, targets);
    metric_fit(&model->metric, model->rows, targets, count, field->trial_count > LATE_TRIALS ? 1 : FITTING_STEPS);

    process_clear(&model->process);
    pool_renew(&model->pool);
    count = gather(model, field, KEPT_ROWS, model->rows);
    for (size_t i = 0; i < count; i++) {
        add_row(model, model->rows[i]);
        if (model->rows[i].origin)
            pool_offer(&model->pool, &model->rows[i].config);
        else if (i < CENTRES)
            pool_offer_neighbours(&model->pool, &model->rows[i].config);
    }
    for (size_t i = 0; i < model->awaited_count; i++)
        add_row(model, (Evidence){.config = model->awaited[i], .cost = NAN});
    model->explored_cost = field->best_cost;
    double interval = fmin(fmax((double)field->observed_count / 10, SHORTEST_INTERVAL), LONGEST_INTERVAL);
    model->rebuild_at = field->observed_count + (size_t)interval;
}

/* The related problems' leaders, in turn; one that is not allowed here stands for its neighbours. */
static bool pick_related(Model *model, Field *field, Config *config) {
    History *history = &model->related[model->related_picks % model->related_count].history;
    size_t rank = model->related_picks++ / model->related_count;
    if (rank >= history_select(history, HISTORY_CAPACITY) || isinf(history->samples[rank].cost))
        return false;
    *config = history->samples[rank].config;
    return field_is_open(field, config) || field_neighbour(field, &history->samples[rank].config, config);
}

static const Config *score_afresh(Model *model, Field *field) {
    if (field->observed_count >= model->rebuild_at || model->pool.count == PROCESS_MAX_CANDIDATES)
        rebuild(model, field);
    if (field->best_cost < model->explored_cost) {
        model->explored_cost = field->best_cost;
        pool_offer_neighbours(&model->pool, &field->best);
    }
    return acquire_best(&model->pool, model->rows);
}

static bool propose(void *state, Field *field, Config *config) {
    Model *model = state;
    if (field->trial_count < OPENING_TRIALS || field->observed_count < OPENING_TRIALS / 2 || isinf(field->best_cost)) {
        /* Every other one is random even with a warm start, which could not otherwise be found misleading. */
        bool borrows = model->related_count && field->trial_count % 2 == 0;
        return borrows && pick_related(model, field, config);
    }
    const Config *best = NULL;
    if (model->started && field->trial_count > LATE_TRIALS && field->trial_count % LATE_BATCH)
        best = acquire_runner_up(&model->pool);
    if (!best)
        best = score_afresh(model, field);
    if (best)
        *config = *best;
    return best != NULL;
}

static void stop_awaiting(Model *model, size_t place) {
    model->awaited_count--;
    memmove(model->awaited + place, model->awaited + place + 1, (model->awaited_count - place) * sizeof(Config));
}

static void expect(void *state, Field *field, const Config *config) {
    (void)field;
    Model *model = state;
    if (model->awaited_count == MOST_AWAITED)
        stop_awaiting(model, 0);
    model->awaited[model->awaited_count++] = *config;
    if (model->started) {
        add_row(model, (Evidence){.config = *config, .cost = NAN});
        pool_take(&model->pool, config);
    }
}

static void observe(void *state, Field *field, const Config *config, double cost) {
    (void)field;
    Model *model = state;
    history_add(&model->history, config, cost);
    for (size_t i = 0; i < model->awaited_count; i++)
        if (!config_compare(config, &model->awaited[i]))
            stop_awaiting(model, i);
    if (!model->started)
        return;
    pool_take(&model->pool, config);
    for (size_t i = 0; i < model->process.row_count; i++)
        if (isnan(model->rows[i].cost) && !config_compare(config, &model->rows[i].config)) {
            model->rows[i].cost = cost;
            return;
        }
    add_row(model, (Evidence){.config = *config, .cost = cost});
}

static void prime(void *state, Field *field, const Config *config, double cost, size_t origin) {
    Model *model = state;
    const Family *family = domain_family(field->domain);
    for (size_t i = 0; i < family->parameter_count; i++)
        if (config->positions[i] >= family->parameters[i].value_count)
            return;
    size_t place = 0;
    while (place < model->related_count && model->related[place].origin != origin)
        place++;
    if (place == MOST_RELATED)
        return;
    model->related_count += place == model->related_count;
    model->related[place].origin = origin;
    history_add(&model->related[place].history, config, cost);
}

static void release(void *state) {
    Model *model = state;
    free(model->history.samples);
    for (size_t i = 0; i < model->related_count; i++)
        free(model->related[i].history.samples);
    metric_free(&model->metric);
    process_free(&model->process);
    pool_free(&model->pool);
}

const Strategy strategy_model = {
    .name = "model",
    .state_bytes = sizeof(Model),
    .costly = true,
    .release = release,
    .propose = propose,
    .expect = expect,
    .observe = observe,
    .prime = prime,
};
