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
    Field field;
    void *state;
    bool used_up;
} Contender;

struct Search {
    const Strategy *strategy;
    Contender *contenders; /* one for each family */
    size_t contender_count;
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
    Text list = {0};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        text_add_item(&list, names[i]);
    error_format(error, STATUS_BAD_INPUT, "unknown strategy '%s' (there are %s)%s", name, text_string(&list),
                 label_suggestion(name, names, COUNT_OF(names)).text);
    text_free(&list);
    return NULL;
}

bool search_check_strategy(const char *strategy, Error *error) {
    return find_strategy(strategy, error) != NULL;
}

Search *search_create(const SearchSetup *setup, Error *error) {
    const Strategy *strategy = find_strategy(setup->strategy, error);
    if (!strategy)
        return NULL;
    Search *search = memory_new(1, sizeof *search);
    *search = (Search){.strategy = strategy, .contender_count = setup->domain_count, .budget = setup->budget};
    search->contenders = memory_new(setup->domain_count + 1, sizeof *search->contenders);
    Random seeds = {setup->seed};
    for (size_t i = 0; i < setup->domain_count; i++) {
        field_init(&search->contenders[i].field, setup->domains[i], random_next(&seeds));
        search->contenders[i].state = memory_new(1, strategy->state_bytes + 1);
    }
    return search;
}

void search_free(Search *search) {
    if (!search)
        return;
    for (size_t i = 0; i < search->contender_count; i++) {
        if (search->strategy->release)
            search->strategy->release(search->contenders[i].state);
        free(search->contenders[i].state);
        field_free(&search->contenders[i].field);
    }
    free(search->contenders);
    free(search->suggestions);
    free(search);
}

const char *search_strategy(const Search *search) {
    return search->strategy->name;
}

size_t search_trial_count(const Search *search) {
    return search->trial_count;
}

void search_suggest(Search *search, const Config *config) {
    if (config->family < search->contender_count)
        ARRAY_PUSH(search->suggestions, search->suggestion_count, search->suggestion_capacity, *config);
}

void search_prime(Search *search, const Config *config, double cost, size_t origin) {
    if (config->family >= search->contender_count || !search->strategy->prime)
        return;
    Contender *contender = &search->contenders[config->family];
    search->strategy->prime(contender->state, &contender->field, config, cost > 0 ? cost : INFINITY, origin);
}

/* Whether the even part of the budget, which is half of it, is behind with a family that has had `least` trials. It is
 * paid first while the families are unknown, then in step with the rest, since a run may be stopped at any time. */
static bool floor_is_due(const Search *search, size_t least) {
    size_t paid = 0;
    for (size_t i = 0; i < search->contender_count; i++) {
        size_t trials = search->contenders[i].field.trial_count;
        paid += trials < least ? trials : least;
    }
    return 2 * paid <= search->trial_count || (least < OPENING_TRIALS && paid < search->budget / 2);
}

/* A family's claim on the next trial. Being behind the leader counts for more as its own best becomes surer: 20%
 * behind, it gets half the leader's trials at 16 trials and a ninth from 144 on. */
static double promise(const Field *field, double leading_cost) {
    double closeness = isfinite(field->best_cost) ? leading_cost / field->best_cost : field->observed_count ? 0.5 : 1;
    return pow(closeness, fmin(sqrt((double)field->observed_count), 12)) / (double)(field->trial_count + 1);
}

static Contender *next_contender(Search *search) {
    double leading_cost = INFINITY;
    for (size_t i = 0; i < search->contender_count; i++)
        leading_cost = fmin(leading_cost, search->contenders[i].field.best_cost);
    Contender *least_tried = NULL;
    Contender *likeliest = NULL;
    for (size_t i = 0; i < search->contender_count; i++) {
        Contender *contender = &search->contenders[i];
        if (contender->used_up)
            continue;
        if (!least_tried || contender->field.trial_count < least_tried->field.trial_count)
            least_tried = contender;
        if (!likeliest || promise(&contender->field, leading_cost) > promise(&likeliest->field, leading_cost))
            likeliest = contender;
    }
    return least_tried && floor_is_due(search, least_tried->field.trial_count) ? least_tried : likeliest;
}

static bool everything_fits(const Search *search) {
    double allowed = 0;
    for (size_t i = 0; i < search->contender_count; i++) {
        DomainSize size = domain_size(search->contenders[i].field.domain);
        allowed += size.exact ? size.allowed : INFINITY;
    }
    return search->budget != SIZE_MAX && allowed <= (double)search->budget;
}

static bool ask(const Search *search, Contender *contender, Config *config) {
    Field *field = &contender->field;
    if (search->strategy->costly && field->trial_count >= GUIDED_TRIALS && everything_fits(search))
        return field_walk(field, config);
    return search->strategy->propose(contender->state, field, config) || field_draw(field, config);
}

static Contender *choose(Search *search, Config *config) {
    while (search->suggestions_taken < search->suggestion_count) {
        *config = search->suggestions[search->suggestions_taken++];
        if (field_is_open(&search->contenders[config->family].field, config))
            return &search->contenders[config->family];
    }
    for (Contender *contender = next_contender(search); contender; contender = next_contender(search)) {
        if (ask(search, contender, config))
            return contender;
        contender->used_up = true;
    }
    return NULL;
}

bool search_propose(Search *search, Config *config) {
    Contender *contender = search->trial_count < search->budget ? choose(search, config) : NULL;
    if (!contender)
        return false;
    field_mark_pending(&contender->field, config);
    search->trial_count++;
    if (search->strategy->expect)
        search->strategy->expect(contender->state, &contender->field, config);
    return true;
}

void search_observe(Search *search, const Config *config, double cost) {
    if (config->family >= search->contender_count)
        return;
    Contender *contender = &search->contenders[config->family];
    TrialState state = field_state(&contender->field, config);
    if (state == TRIAL_OBSERVED || (state == TRIAL_UNTRIED && !domain_allows(contender->field.domain, config)))
        return;
    search->trial_count += state == TRIAL_UNTRIED;
    cost = cost > 0 ? cost : INFINITY;
    field_mark_observed(&contender->field, config, cost);
    if (search->strategy->observe)
        search->strategy->observe(contender->state, &contender->field, config, cost);
}
