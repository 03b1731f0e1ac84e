/* Choosing what to try next. Configurations go out and costs come in; a search knows nothing of kernels or clocks.
 *
 * It never proposes a configuration twice, nor one that its domain refuses. Any number of proposals may be waiting for
 * their costs, which may come back in any order. The same seed and the same calls give the same proposals. */
#ifndef TUNEFORK_SEARCH_SEARCH_H
#define TUNEFORK_SEARCH_SEARCH_H

#include "model/domain.h"

typedef struct {
    const char *strategy; /* NULL for the default */
    Domain **domains;     /* indexed by Config.family; some may be empty */
    size_t domain_count;
    uint64_t seed;
    size_t budget; /* trials in all, those of earlier runs included; SIZE_MAX for no limit */
} SearchSetup;

typedef struct Search Search;

/* Fails, listing the strategies, unless `strategy` is NULL or one of them. */
bool search_check_strategy(const char *strategy, Error *error);
Search *search_create(const SearchSetup *setup, Error *error);
void search_free(Search *search);
const char *search_strategy(const Search *search);

/* Nothing of that family is proposed from now on. */
void search_leave_out(Search *search, size_t family);
/* Has `config` proposed ahead of the strategy's own choices, in the order suggested. */
void search_suggest(Search *search, const Config *config);
/* Warm start: a cost from a related problem. It guides the search but is no trial, and costs compare only within one
 * `origin`. `config` need not be allowed here. */
void search_prime(Search *search, const Config *config, double cost, size_t origin);

/* False when the budget is spent, or every allowed configuration has been proposed. */
bool search_propose(Search *search, Config *config);
/* A positive cost, lower being better, or INFINITY for a failure. An allowed configuration that was never proposed is
 * a trial of an earlier run: it counts against the budget and is not proposed again. Takes constant time. */
void search_observe(Search *search, const Config *config, double cost);
/* Proposed or observed. */
size_t search_trial_count(const Search *search);

#endif
