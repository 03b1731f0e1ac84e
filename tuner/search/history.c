#include "search/history.h"

#include <stdlib.h>

static int latest_first(const void *left, const void *right) {
    uint64_t first = ((const Sample *)left)->serial;
    uint64_t second = ((const Sample *)right)->serial;
    return (first < second) - (first > second);
}

static int cheapest_first(const void *left, const void *right) {
    double first = ((const Sample *)left)->cost;
    double second = ((const Sample *)right)->cost;
    return first != second ? (first > second) - (first < second) : latest_first(right, left);
}

static int by_lot(const void *left, const void *right) {
    uint64_t first = ((const Sample *)left)->lot;
    uint64_t second = ((const Sample *)right)->lot;
    return (first > second) - (first < second);
}

size_t history_select(History *history, size_t count) {
    Sample *samples = history->samples;
    if (history->count > count) {
        size_t best = 3 * count / 8;
        size_t latest = count / 8;
        qsort(samples, history->count, sizeof *samples, cheapest_first);
        qsort(samples + best, history->count - best, sizeof *samples, latest_first);
        qsort(samples + best + latest, history->count - best - latest, sizeof *samples, by_lot);
    } else {
        count = history->count;
    }
    if (count)
        qsort(samples, count, sizeof *samples, cheapest_first);
    return count;
}

void history_add(History *history, const Config *config, double cost) {
    if (history->count == HISTORY_CAPACITY)
        history->count = history_select(history, HISTORY_CAPACITY / 2);
    Random lots = {history->added};
    Sample sample = {*config, cost, history->added++, random_next(&lots)};
    ARRAY_PUSH(history->samples, history->count, history->capacity, sample);
}
