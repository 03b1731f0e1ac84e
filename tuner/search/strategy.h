/* A strategy searches one family. The search keeps one for each, and decides whose turn it is. */
#ifndef TUNEFORK_SEARCH_STRATEGY_H
#define TUNEFORK_SEARCH_STRATEGY_H

#include "search/subspace.h"

/* Only `name` and `propose` are required. */
typedef struct {
    const char *name;
    size_t state_bytes; /* the state starts zeroed */
    bool costly;        /* to run, so it gives way to a plain walk when everything will be tried anyway */
    void (*release)(void *state);
    /* An open configuration. False leaves this one choice to chance. */
    bool (*propose)(void *state, Subspace *subspace, Config *config);
    /* For every proposal that goes out, whoever chose it. */
    void (*expect)(void *state, Subspace *subspace, const Config *config);
    /* Once for each trial, in constant time, after the subspace has recorded it. It need not have been expected. */
    void (*observe)(void *state, Subspace *subspace, const Config *config, double cost);
    void (*prime)(void *state, Subspace *subspace, const Config *config, double cost, size_t origin);
} Strategy;

extern const Strategy strategy_model, strategy_genetic, strategy_annealing, strategy_local, strategy_random,
    strategy_exhaustive;

#endif
