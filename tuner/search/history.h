/* A bounded memory of trials, for surrogates whose cost grows quickly with what they are told. Once it is full it keeps
 * the best, the latest, and a fair sample of the rest. */
#ifndef TUNEFORK_SEARCH_HISTORY_H
#define TUNEFORK_SEARCH_HISTORY_H

#include "base/random.h"
#include "model/config.h"

enum { HISTORY_CAPACITY = 512 };

typedef struct {
    Config config;
    double cost;
    uint64_t serial, lot;
} Sample;

/* A zeroed History is empty. Release it with free(samples). */
typedef struct {
    Sample *samples;
    size_t count, capacity;
    uint64_t added;
} History;

/* Takes constant time on average. */
void history_add(History *history, const Config *config, double cost);
/* Reorders the samples so that the first `count` are those most worth keeping, lowest cost first. Returns how many of
 * them there are. */
size_t history_select(History *history, size_t count);

#endif
