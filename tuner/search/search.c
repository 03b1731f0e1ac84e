/* The books that every strategy shares: the budget, suggestions, and whose turn it is among the families. */
#include "search/search.h"

#include <math.h>
#include <stdlib.h>

#include "search/strategy.h"

/* The first is the default. */
static const Strategy *const strategies[] = {&strategy_model, &strategy_genetic, &strategy_annealing,
                                             &strategy_local, &strategy_random,  &strategy_exhaustive};

/* A family's best says little about the family until it has had about this many trials. */
enum { OPENING_TRIALS = 16 };
/* Even a search that will try everything starts with its best guesses, in case it is stopped early. */
enum { GUIDED_TRIALS = 256 };

typedef struct {
    Subspace subspace;
    void *state;
    bool used_up;
} FamilySearch;

struct Search {
    const Strategy *strategy;
    FamilySearch *families;
    size_t family_count;
    size_t budget, trial_count;
    Config *suggestions;
    size_t suggestion_count, suggestion_capacity, suggestions_taken;
};

static const Strategy *find_strategy(const char *name, Error *error) {
    const char *names[COUNT_OF(strategies)];
    for (size_t i = 0; i < COUNT_OF(strategies); i++)
        names[i] = strategies[i]->name;
    int found = name ? text_find(name, names, COUNT_OF(names)) : 0;
    if (found >= 0)
        return strategies[found];
    SCOPED(text_free) Text list = {0};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        text_add_item(&list, names[i]);
    return error_null(error, STATUS_BAD_INPUT, "unknown strategy '%s' (there are %s)%s", name, text_string(&list),
                      label_suggestion(name, names, COUNT_OF(names)).text);
}

bool search_check_strategy(const char *strategy, Error *error) {
    return find_strategy(strategy, error) != NULL;
}

Search *search_create(const SearchSetup *setup, Error *error) {
    const Strategy *strategy = find_strategy(setup->strategy, error);
    if (!strategy)
        return NULL;
    Search *search = memory_new(1, sizeof *search);
    *search = (Search){.strategy = strategy, .family_count = setup->domain_count, .budget = setup->budget};
    search->families = memory_new(setup->domain_count + 1, sizeof *search->families);
    Random seeds = {setup->seed};
    for (size_t i = 0; i < setup->domain_count; i++) {
        subspace_init(&search->families[i].subspace, setup->domains[i], random_next(&seeds));
        search->families[i].state = memory_new(1, strategy->state_bytes + 1);
    }
    return search;
}

void search_free(Search *search) {
    if (!search)
        return;
    for (size_t i = 0; i < search->family_count; i++) {
        if (search->strategy->release)
            search->strategy->release(search->families[i].state);
        free(search->families[i].state);
        subspace_free(&search->families[i].subspace);
    }
    free(search->families);
    free(search->suggestions);
    free(search);
}

const char *search_strategy(const Search *search) {
    return search->strategy->name;
}

size_t search_trial_count(const Search *search) {
    return search->trial_count;
}

void search_leave_out(Search *search, size_t family) {
    search->families[family].used_up = true;
}

void search_suggest(Search *search, const Config *config) {
    if (config->family < search->family_count)
        ARRAY_PUSH(search->suggestions, search->suggestion_count, search->suggestion_capacity, *config);
}

void search_prime(Search *search, const Config *config, double cost, size_t origin) {
    if (config->family >= search->family_count || !search->strategy->prime)
        return;
    FamilySearch *family = &search->families[config->family];
    search->strategy->prime(family->state, &family->subspace, config, cost > 0 ? cost : INFINITY, origin);
}

/* Whether the even part of the budget, which is half of it, is behind with a family that has had `least` trials. It is
 * paid first while the families are unknown, then in step with the rest, since a run may be stopped at any time. */
static bool floor_is_due(const Search *search, size_t least) {
    size_t paid = 0;
    for (size_t i = 0; i < search->family_count; i++) {
        size_t trials = search->families[i].subspace.trial_count;
        paid += trials < least ? trials : least;
    }
    return 2 * paid <= search->trial_count || (least < OPENING_TRIALS && paid < search->budget / 2);
}

/* A family's claim on the next trial. Being behind the leader counts for more as its own best becomes surer: 20%
 * behind, it gets half the leader's trials at 16 trials and a ninth from 144 on. */
static double promise(const Subspace *subspace, double leading_cost) {
    double closeness = isfinite(subspace->best_cost) ? leading_cost / subspace->best_cost
                       : subspace->observed_count    ? 0.5
                                                     : 1;
    return pow(closeness, fmin(sqrt((double)subspace->observed_count), 12)) / (double)(subspace->trial_count + 1);
}

static FamilySearch *next_family(Search *search) {
    double leading_cost = INFINITY;
    for (size_t i = 0; i < search->family_count; i++)
        leading_cost = fmin(leading_cost, search->families[i].subspace.best_cost);
    FamilySearch *least_tried = NULL;
    FamilySearch *likeliest = NULL;
    for (size_t i = 0; i < search->family_count; i++) {
        FamilySearch *family = &search->families[i];
        if (family->used_up)
            continue;
        if (!least_tried || family->subspace.trial_count < least_tried->subspace.trial_count)
            least_tried = family;
        if (!likeliest || promise(&family->subspace, leading_cost) > promise(&likeliest->subspace, leading_cost))
            likeliest = family;
    }
    return least_tried && floor_is_due(search, least_tried->subspace.trial_count) ? least_tried : likeliest;
}

static bool everything_fits(const Search *search) {
    double allowed = 0;
    for (size_t i = 0; i < search->family_count; i++) {
        DomainSize size = domain_size(search->families[i].subspace.domain);
        allowed += size.exact ? size.allowed : INFINITY;
    }
    return search->budget != SIZE_MAX && allowed <= (double)search->budget;
}

static bool ask(const Search *search, FamilySearch *family, Config *config) {
    Subspace *subspace = &family->subspace;
    if (search->strategy->costly && subspace->trial_count >= GUIDED_TRIALS && everything_fits(search))
        return subspace_walk(subspace, config);
    return search->strategy->propose(family->state, subspace, config) || subspace_draw(subspace, config);
}

static FamilySearch *choose(Search *search, Config *config) {
    while (search->suggestions_taken < search->suggestion_count) {
        *config = search->suggestions[search->suggestions_taken++];
        FamilySearch *family = &search->families[config->family];
        if (!family->used_up && subspace_is_open(&family->subspace, config))
            return family;
    }
    for (FamilySearch *family = next_family(search); family; family = next_family(search)) {
        if (ask(search, family, config))
            return family;
        family->used_up = true;
    }
    return NULL;
}

bool search_propose(Search *search, Config *config) {
    FamilySearch *family = search->trial_count < search->budget ? choose(search, config) : NULL;
    if (!family)
        return false;
    subspace_mark_pending(&family->subspace, config);
    search->trial_count++;
    if (search->strategy->expect)
        search->strategy->expect(family->state, &family->subspace, config);
    return true;
}

void search_observe(Search *search, const Config *config, double cost) {
    if (config->family >= search->family_count)
        return;
    FamilySearch *family = &search->families[config->family];
    TrialState state = subspace_state(&family->subspace, config);
    if (state == TRIAL_OBSERVED || (state == TRIAL_UNTRIED && !domain_allows(family->subspace.domain, config)))
        return;
    search->trial_count += state == TRIAL_UNTRIED;
    cost = cost > 0 ? cost : INFINITY;
    subspace_mark_observed(&family->subspace, config, cost);
    if (search->strategy->observe)
        search->strategy->observe(family->state, &family->subspace, config, cost);
}
