#include "schedule/range/point.h"

#include <math.h>
#include <stdlib.h>

#include "schedule/binary_keys.h"
#include "schedule/evaluator.h"
#include "schedule/interrupt.h"
#include "schedule/resume.h"

static void report_progress(void *context) {
    const Points *points = context;
    const TuningSettings *settings = points->run->settings;
    size_t outcome_counts[OUTCOME_COUNT] = {0}, trials = 0;
    for (size_t i = 0; i < points->count; i++)
        trials += trial_index_total((const TrialIndex *const[]){&points->list[i]->trials}, 1, outcome_counts);
    settings->observer.progress(settings->observer.context,
                                &(Progress){points->workload->shape.name, precision_names[points->workload->precision],
                                            trials, SIZE_MAX, outcome_counts, settings->objective, 0, -1, NULL});
}

bool points_can_take(Points *points, int64_t size) {
    const Shape *range = &points->workload->shape;
    size_t is_taken = 0;
    if (digest_map_get(&points->taken, digest_bytes(&size, sizeof size), &is_taken))
        return is_taken;
    Instance model = {.space = points->run->space,
                      .precision = points->workload->precision,
                      .device = points->run->clients[0].device};
    SCOPED(json_free) cJSON *sizes = cJSON_Parse(range->sizes);
    json_set_integer(sizes, range->range.dimension, size);
    Instance *instance = instance_open_resized(&model, sizes, false);
    is_taken = instance && instance->default_config;
    digest_map_put(&points->taken, digest_bytes(&size, sizeof size), is_taken);
    instance_close(instance);
    return is_taken;
}

Point *points_find(const Points *points, int64_t size) {
    for (size_t i = 0; i < points->count; i++)
        if (points->list[i]->size == size)
            return points->list[i];
    return NULL;
}

static bool rank(Point *point, Error *error) {
    point->part.variant_count = 0;
    return part_load(&point->part, error);
}

bool points_reload(Points *points, Point *point, Error *error) {
    TuningRun *run = points->run;
    Instance *instance = point->testbed.instance;
    search_free(point->part.search);
    trial_index_free(&point->trials);
    /* It proposes nothing, and is only what trials are told to. */
    point->part.search =
        search_create(&(SearchSetup){"random", instance->domains, run->space->family_count, 0, SIZE_MAX}, error);
    if (!point->part.search || !store_refresh(&run->store, error) ||
        !binary_key_of_reference(&run->store, &point->testbed, error))
        return false;
    point->trials = trial_index_make(&point->testbed, &run->store.journal, run->settings->started_s);
    ResumeSettings resume = {&run->store, run->settings->compile_timeout_s, &run->allowances, &points->frame};
    return resume_trials(&point->trials, point->part.search, &resume, error) && rank(point, error);
}

Point *points_open(Points *points, int64_t size, Error *error) {
    TuningRun *run = points->run;
    const TuningSettings *settings = run->settings;
    Point *point = points_find(points, size);
    if (point)
        return point;
    points->frame = (SearchFrame){INFINITY, report_progress, points, &points->totals};
    Shape shape = shape_at(run->space, &points->workload->shape, size);
    Instance *instance =
        instance_open(run->space, &shape, points->workload->precision, &run->clients[0].device, WHOLE_SPACE, error);
    if (!instance)
        return error_null(error, error->status, "%s (at --shape %s)", error->message, shape.name);
    point = memory_new(1, sizeof *point);
    *point = (Point){.size = size,
                     .testbed = testbed_make(run->workers, run->clients, run->client_count, instance, settings->cache,
                                             settings->timer, settings->objective),
                     .part = {.testbed = &point->testbed, .trials = &point->trials}};
    /* The finals at the range's largest size audit the task. */
    point->testbed.unaudited = true;
    size_t at = points->count;
    points->list = memory_reserve(points->list, &points->capacity, ++points->count, sizeof(Point *));
    for (; at && points->list[at - 1]->size > size; at--)
        points->list[at] = points->list[at - 1];
    points->list[at] = point;
    return points_reload(points, point, error) ? point : NULL;
}

/* Of the range's sizes, the one that a trial was at; otherwise 0. */
static int64_t size_of_trial(Points *points, const cJSON *trial) {
    Space *space = points->run->space;
    const Shape *range = &points->workload->shape;
    Shape shape;
    if (!text_equal(json_string(trial, "precision", ""), precision_names[points->workload->precision]) ||
        !space_shape(space, json_string(trial, "shape", ""), &shape, &(Error){0}))
        return 0;
    SCOPED(json_free) cJSON *sizes = cJSON_Parse(shape.sizes);
    int64_t size = (int64_t)json_number(sizes, range->range.dimension, 0);
    bool is_inside = size >= range->range.low && size <= range->range.high;
    return is_inside && text_equal(shape_at(space, range, size).sizes, shape.sizes) ? size : 0;
}

bool points_open_failures(Points *points, Error *error) {
    const JournalIndex *index = &points->run->store.index;
    bool healthy = store_refresh(&points->run->store, error);
    for (size_t i = 0; healthy && i < index->context_count; i++) {
        if (!index->contexts[i].has_failed_binary)
            continue;
        SCOPED(json_free) cJSON *trial =
            journal_record_at(&index->file, index->trials[index->contexts[i].first].offset, error);
        int64_t size = trial ? size_of_trial(points, trial) : 0;
        healthy = trial && (!size || !points_can_take(points, size) || points_open(points, size, error));
    }
    return healthy;
}

void points_free(Points *points) {
    for (size_t i = 0; i < points->count; i++) {
        Point *point = points->list[i];
        search_free(point->part.search);
        free(point->part.variants);
        free(point->queued);
        trial_index_free(&point->trials);
        testbed_close(&point->testbed);
        instance_close(point->testbed.instance);
        free(point);
    }
    free(points->list);
    digest_map_free(&points->taken);
}

void point_queue(Point *point, const Config *config) {
    for (size_t i = 0; i < point->queued_count; i++)
        if (config_compare(&point->queued[i], config) == 0)
            return;
    if (!trial_index_find(&point->trials, config) &&
        domain_allows(point->testbed.instance->domains[config->family], config))
        ARRAY_PUSH(point->queued, point->queued_count, point->queued_capacity, *config);
}

/* All are submitted at once, so that the references of later sizes compile while the GPU measures at the first. */
bool points_measure(Points *points, Error *error) {
    Evaluator *evaluator = evaluator_create(&points->list[0]->testbed, &points->frame, (EvaluatorPolicy){0});
    bool healthy = true;
    for (size_t i = 0; i < points->count; i++) {
        Point *point = points->list[i];
        healthy = healthy && instance_check(point->testbed.instance, error);
        for (size_t j = 0; healthy && j < point->queued_count; j++)
            healthy = evaluator_try(evaluator, &point->part, &point->queued[j], error);
    }
    for (bool wait = false; healthy && evaluator_pending(evaluator); wait = true) {
        healthy = evaluator_collect(evaluator, wait, error);
        if (interrupt_requested())
            evaluator_abandon(evaluator);
        healthy = healthy && evaluator_dispatch(evaluator, error);
    }
    evaluator_free(evaluator);
    for (size_t i = 0; i < points->count; i++) {
        healthy = healthy && (!points->list[i]->queued_count || rank(points->list[i], error));
        points->list[i]->queued_count = 0;
    }
    return healthy;
}

const Point *points_refutation(const Points *points, const Config *config) {
    for (size_t i = 0; i < points->count; i++) {
        const TrialIndex *trials = &points->list[i]->trials;
        const TrialEntry *entry = trial_index_find(trials, config);
        const TrialEntry *latest = entry ? trial_index_find_binary(trials, entry->binary_key) : NULL;
        if (latest && (latest->outcome == OUTCOME_WRONG || latest->outcome == OUTCOME_FAULT))
            return points->list[i];
    }
    return NULL;
}
