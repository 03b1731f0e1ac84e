/* What every strategy promises, whatever the domains and the order of results; then what each is for. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "made_up_space.h"
#include "search/search.h"

static const char *const strategies[] = {"model", "genetic", "annealing", "local", "random", "exhaustive"};

enum { FAMILIES = 3, MOST_PENDING = 40 };

static Search *create(const char *strategy, Domain **domains, size_t count, uint64_t seed, size_t budget) {
    Error error;
    Search *search = search_create(&(SearchSetup){strategy, domains, count, seed, budget}, &error);
    assert_non_null(search);
    return search;
}

static double scrambled_cost(const Config *config) {
    uint64_t bits = config_digest(config).low;
    return bits % 5 ? (double)(1 + bits % 7) : INFINITY;
}

/* Resumes, suggests, primes, and returns results in a random order. Gives the digest of all that was proposed. */
static Digest run_disorderly(const char *strategy, uint64_t seed) {
    Random random = {seed};
    MadeUpSpace spaces[FAMILIES] = {0};
    Domain *domains[FAMILIES];
    size_t allowed = 0;
    for (size_t i = 0; i < FAMILIES; i++) {
        domains[i] = made_up_at_random(&spaces[i], (uint16_t)i, 6, &random);
        allowed += (size_t)domain_size(domains[i]).allowed;
    }
    size_t budget = seed % 2 ? SIZE_MAX : FAMILIES + random_below(&random, 100);
    Search *search = create(strategy, domains, FAMILIES, seed, budget);
    DigestMap tried = {0};
    Config config;
    for (size_t i = 0; i < 4 * (size_t)FAMILIES; i++) {
        if (!domain_sample(domains[i % FAMILIES], &random, &config))
            continue;
        if (i < FAMILIES) {
            search_observe(search, &config, scrambled_cost(&config));
            digest_map_put(&tried, config_digest(&config), 0);
        } else if (random_below(&random, 2)) {
            search_suggest(search, &config);
        } else {
            search_prime(search, &config, scrambled_cost(&config), i % 2);
        }
    }
    Digest history = {0};
    Config pending[MOST_PENDING];
    size_t waiting = 0;
    while (search_propose(search, &config)) {
        assert_true(config.family < FAMILIES && domain_allows(domains[config.family], &config));
        assert_false(digest_map_get(&tried, config_digest(&config), NULL));
        digest_map_put(&tried, config_digest(&config), 0);
        history = digest_join(history, config_digest(&config));
        pending[waiting++] = config;
        while (waiting == MOST_PENDING || (waiting && random_below(&random, 5) < 2)) {
            size_t at = random_below(&random, waiting);
            search_observe(search, &pending[at], scrambled_cost(&pending[at]));
            pending[at] = pending[--waiting];
        }
    }
    assert_int_equal(tried.count, allowed < budget ? allowed : budget);
    assert_int_equal(search_trial_count(search), tried.count);
    digest_map_free(&tried);
    search_free(search);
    for (size_t i = 0; i < FAMILIES; i++)
        made_up_free(&spaces[i]);
    return history;
}

static void strategies_never_repeat_leave_the_domain_or_stop_short(void **state) {
    (void)state;
    for (size_t i = 0; i < COUNT_OF(strategies); i++)
        for (uint64_t seed = 0; seed < 20; seed++)
            assert_true(digest_equal(run_disorderly(strategies[i], seed), run_disorderly(strategies[i], seed)));
}

static void suggestions_go_first_and_once(void **state) {
    (void)state;
    MadeUpSpace space = {0};
    made_up_parameters(&space, 3, 10);
    made_up_rule(&space, (MadeUpRule){SUM_AT_MOST, 7, 20, 0});
    Domain *domain = made_up_domain(&space, 0);
    Search *search = create(NULL, &domain, 1, 1, 10);
    const Config suggested[] = {{0, {1, 2, 3}}, {0, {9, 9, 9}}, {0, {1, 2, 3}}, {0, {4, 5, 6}}};
    for (size_t i = 0; i < COUNT_OF(suggested); i++)
        search_suggest(search, &suggested[i]);
    Config config;
    assert_true(search_propose(search, &config) && !config_compare(&config, &suggested[0]));
    assert_true(search_propose(search, &config) && !config_compare(&config, &suggested[3]));
    search_free(search);
    made_up_free(&space);
}

static void every_family_gets_its_floor_and_the_leader_the_rest(void **state) {
    (void)state;
    MadeUpSpace spaces[FAMILIES] = {0};
    Domain *domains[FAMILIES];
    for (size_t i = 0; i < FAMILIES; i++) {
        made_up_parameters(&spaces[i], i ? 4 : 1, 10);
        domains[i] = made_up_domain(&spaces[i], (uint16_t)i);
    }
    Search *search = create(NULL, domains, FAMILIES, 1, 200);
    size_t trials[FAMILIES] = {0};
    for (Config config; search_propose(search, &config); trials[config.family]++)
        search_observe(search, &config, (config.family == 2 ? 1 : 100) * (10.0 + config.positions[0]));
    assert_int_equal(trials[0], 10);
    assert_in_range(trials[1], 45, 47);
    assert_in_range(trials[2], 143, 145);
    search_free(search);
    for (size_t i = 0; i < FAMILIES; i++)
        made_up_free(&spaces[i]);
}

/* Twenty parameters of ten values. The best is 7 everywhere, and a configuration fails if it starts below 5. */
static double bowl_cost(const Config *config) {
    double cost = 1;
    for (size_t i = 0; i < 20; i++)
        cost += abs(config->positions[i] - 7);
    return config->positions[0] < 5 ? INFINITY : cost;
}

typedef struct {
    double best_cost, failures;
} Outcome;

/* The sanitizers make the model fifteen times slower, and learn nothing from a second seed. */
#ifdef __SANITIZE_ADDRESS__
enum { LONG_SEARCH_SEEDS = 1 };
#else
enum { LONG_SEARCH_SEEDS = 3 };
#endif

/* The mean over some seeds. `relation` is 1 for a warm start from the same costs, -1 for their inverse, 0 for none. */
static Outcome search_bowl(const char *strategy, size_t budget, size_t jobs, int relation) {
    enum { RELATED_TRIALS = 2000 };
    const unsigned seeds = budget > 100 ? LONG_SEARCH_SEEDS : 3;
    MadeUpSpace space = {0};
    made_up_parameters(&space, 20, 10);
    Domain *domain = made_up_domain(&space, 0);
    Outcome outcome = {0};
    for (uint64_t seed = 0; seed < seeds; seed++) {
        Search *search = create(strategy, &domain, 1, seed, budget);
        Config batch[MOST_PENDING];
        Random random = {~seed};
        for (size_t i = 0; relation && i < RELATED_TRIALS && domain_sample(domain, &random, batch); i++)
            search_prime(search, batch, pow(bowl_cost(batch), relation), 0);
        double best_cost = INFINITY;
        for (size_t i = 0; i < budget; i++) {
            Config *config = &batch[i % jobs];
            if (i >= jobs)
                search_observe(search, config, bowl_cost(config));
            assert_true(search_propose(search, config));
            best_cost = fmin(best_cost, bowl_cost(config));
            outcome.failures += isinf(bowl_cost(config)) ? 1.0 / seeds : 0;
        }
        outcome.best_cost += best_cost / seeds;
        search_free(search);
    }
    made_up_free(&space);
    return outcome;
}

static void guided_strategies_beat_chance_in_a_space_too_large_to_list(void **state) {
    (void)state;
    Outcome chance = search_bowl("random", 300, 1, 0);
    for (size_t i = 0; !text_equal(strategies[i], "random"); i++)
        assert_true(search_bowl(strategies[i], 300, 1, 0).best_cost < 0.7 * chance.best_cost);
}

static void the_model_avoids_failures_with_many_in_flight(void **state) {
    (void)state;
    Outcome chance = search_bowl("random", 300, 24, 0);
    Outcome model = search_bowl("model", 300, 24, 0);
    assert_true(model.failures < 0.3 * chance.failures);
    assert_true(model.best_cost < 0.6 * chance.best_cost);
}

static void a_warm_start_helps_and_a_misleading_one_is_overcome(void **state) {
    (void)state;
    assert_true(search_bowl("model", 30, 1, 1).best_cost < 0.8 * search_bowl("model", 30, 1, 0).best_cost);
    assert_true(search_bowl("model", 200, 1, -1).best_cost < 0.6 * search_bowl("random", 200, 1, 0).best_cost);
}

static void the_model_resumes_from_the_best_of_many_results(void **state) {
    (void)state;
    enum { EARLIER = 20000, MORE = 100 };
    MadeUpSpace space = {0};
    made_up_parameters(&space, 20, 10);
    Domain *domain = made_up_domain(&space, 0);
    Search *search = create(NULL, &domain, 1, 1, EARLIER + MORE);
    double best_costs[2] = {INFINITY, INFINITY};
    Random random = {1};
    Config config;
    for (size_t i = 0; i < EARLIER ? domain_sample(domain, &random, &config) : search_propose(search, &config); i++) {
        search_observe(search, &config, bowl_cost(&config));
        best_costs[i >= EARLIER] = fmin(best_costs[i >= EARLIER], bowl_cost(&config));
    }
    assert_int_equal(search_trial_count(search), EARLIER + MORE);
    assert_true(best_costs[1] < 0.7 * best_costs[0]);
    search_free(search);
    made_up_free(&space);
}

static void an_unknown_strategy_is_named(void **state) {
    (void)state;
    Error error;
    assert_true(search_check_strategy(NULL, &error));
    assert_false(search_check_strategy("randon", &error));
    assert_true(strstr(error.message, "exhaustive") && strstr(error.message, "did you mean 'random'"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(strategies_never_repeat_leave_the_domain_or_stop_short),
        cmocka_unit_test(suggestions_go_first_and_once),
        cmocka_unit_test(every_family_gets_its_floor_and_the_leader_the_rest),
        cmocka_unit_test(guided_strategies_beat_chance_in_a_space_too_large_to_list),
        cmocka_unit_test(the_model_avoids_failures_with_many_in_flight),
        cmocka_unit_test(a_warm_start_helps_and_a_misleading_one_is_overcome),
        cmocka_unit_test(the_model_resumes_from_the_best_of_many_results),
        cmocka_unit_test(an_unknown_strategy_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
