/* Domains against brute force on small random spaces, and against arithmetic on huge ones. */
#include <math.h>
#include <stdlib.h>

#include "made_up_space.h"

enum { SPACES = 600, MOST_PARAMETERS = 8, MOST_CONFIGS = 65536 };

typedef struct {
    Config *allowed;
    size_t count, total;
    double removed[CONFIG_MAX_PARAMETERS];
} Truth;

static Truth brute_force(MadeUpSpace *space, uint16_t family) {
    Truth truth = {.allowed = memory_new(MOST_CONFIGS, sizeof(Config))};
    Config config = {.family = family};
    for (bool more = true; more; truth.total++) {
        const char *refusal = NULL;
        for (size_t i = space->rule_count; i--;) {
            bool failed = false;
            if (!made_up_test(&space->rules[i], &config, &failed)) {
                truth.removed[i]++;
                refusal = space->constraints[i].name;
            }
        }
        if (!refusal)
            truth.allowed[truth.count++] = config;
        more = false;
        for (size_t i = space->family.parameter_count; i-- && !more;) {
            config.positions[i] = (config.positions[i] + 1) % space->family.parameters[i].value_count;
            more = config.positions[i] != 0;
        }
    }
    return truth;
}

static void for_random_spaces(void (*check)(MadeUpSpace *, const Truth *, Random *)) {
    for (uint64_t seed = 0; seed < SPACES; seed++) {
        Random random = {seed};
        MadeUpSpace space = {0};
        made_up_at_random(&space, 3, MOST_PARAMETERS, &random);
        Truth truth = brute_force(&space, 3);
        check(&space, &truth, &random);
        free(truth.allowed);
        made_up_free(&space);
    }
}

static void check_walk(MadeUpSpace *space, const Truth *truth, Random *random) {
    (void)random;
    Config config;
    size_t count = 0;
    for (bool more = domain_first(space->domain, &config); more; more = domain_next(space->domain, &config)) {
        assert_true(count < truth->count);
        assert_memory_equal(&config, &truth->allowed[count++], sizeof config);
        assert_true(domain_allows(space->domain, &config));
    }
    assert_int_equal(count, truth->count);
    DomainSize size = domain_size(space->domain);
    assert_true(size.exact && size.allowed == (double)truth->count && size.total == (double)truth->total);
    double removed[CONFIG_MAX_PARAMETERS];
    domain_removals(space->domain, removed);
    for (size_t i = 0; i < space->rule_count; i++)
        assert_true(removed[i] == truth->removed[i]);
}

static void check_completion(MadeUpSpace *space, const Truth *truth, Random *random) {
    for (size_t round = 0; round < 10; round++) {
        if (round == 5)
            domain_size(space->domain); /* from here on, with what counting learned */
        uint64_t fixed = random_next(random);
        Config config = {0};
        for (size_t i = 0; i < space->family.parameter_count; i++)
            config.positions[i] = (uint16_t)random_below(random, space->family.parameters[i].value_count);
        const Config *expected = NULL;
        for (size_t k = 0; k < truth->count && !expected; k++) {
            expected = &truth->allowed[k];
            for (size_t i = 0; i < space->family.parameter_count; i++)
                if (fixed >> i & 1 && truth->allowed[k].positions[i] != config.positions[i])
                    expected = NULL;
        }
        assert_int_equal(domain_complete(space->domain, fixed, &config), expected != NULL);
        if (expected)
            assert_memory_equal(&config, expected, sizeof config);
    }
}

static int compare(const void *left, const void *right) {
    return config_compare(left, right);
}

static void check_sampling(MadeUpSpace *space, const Truth *truth, Random *random) {
    enum { BINS = 4, DRAWS = 800 };
    double hits[BINS] = {0};
    Config config;
    assert_int_equal(domain_sample(space->domain, random, &config), truth->count > 0);
    for (size_t i = 0; i < DRAWS && domain_sample(space->domain, random, &config); i++) {
        const Config *found = bsearch(&config, truth->allowed, truth->count, sizeof config, compare);
        assert_non_null(found);
        hits[(size_t)(found - truth->allowed) * BINS / truth->count]++;
    }
    double expected[BINS] = {0};
    for (size_t i = 0; i < truth->count; i++)
        expected[i * BINS / truth->count] += DRAWS / (double)truth->count;
    for (size_t i = 0; i < BINS; i++)
        assert_true(fabs(hits[i] - expected[i]) <= 4.5 * sqrt(expected[i]));
}

static void walks_and_counts_match_brute_force(void **state) {
    (void)state;
    for_random_spaces(check_walk);
}

static void completions_match_brute_force(void **state) {
    (void)state;
    for_random_spaces(check_completion);
}

static void samples_are_allowed_and_uniform(void **state) {
    (void)state;
    for_random_spaces(check_sampling);
}

static void a_constraint_is_asked_once_for_each_of_its_own_combinations(void **state) {
    (void)state;
    MadeUpSpace space = {0};
    made_up_parameters(&space, 20, 10);
    made_up_rule(&space, (MadeUpRule){SUM_EQUALS, 1 | 1 << 19, 18, 0});
    DomainSize size = domain_size(made_up_domain(&space, 0));
    assert_true(size.exact && size.total == 1e20 && size.allowed == 1e18);
    Config config;
    assert_true(domain_first(space.domain, &config) && domain_next(space.domain, &config));
    assert_true(config.positions[0] == 9 && config.positions[18] == 1 && config.positions[19] == 9);
    assert_int_equal(space.rules[0].calls, 100);
    made_up_free(&space);
}

static void a_long_chain_is_counted_walked_and_sampled_uniformly(void **state) {
    (void)state;
    MadeUpSpace space = {0};
    made_up_parameters(&space, 64, 66);
    for (size_t i = 0; i < 63; i++)
        made_up_rule(&space, (MadeUpRule){INCREASING, (uint64_t)3 << i, 0, 0});
    DomainSize size = domain_size(made_up_domain(&space, 0));
    assert_true(size.exact && size.allowed == 66.0 * 65 / 2);
    Config config;
    size_t count = 0;
    for (bool more = domain_first(space.domain, &config); more; more = domain_next(space.domain, &config))
        count++;
    assert_int_equal(count, 66 * 65 / 2);
    /* Both left-out values lie above the 33 lowest in 33 * 32 / (66 * 65) of the chains: 98 of 400. */
    Random random = {1};
    count = 0;
    for (size_t i = 0; i < 400; i++) {
        assert_true(domain_sample(space.domain, &random, &config) && domain_allows(space.domain, &config));
        count += config.positions[32] == 32;
    }
    assert_in_range(count, 65, 130);
    made_up_free(&space);
}

static void one_constraint_on_everything_is_estimated_and_sampled(void **state) {
    (void)state;
    const MadeUpRule rules[] = {
        {HASHED_PERCENT, 0xFFFFF, 30, 0}, {SUM_AT_MOST, 0xFFFFF, 9, 0}, {SUM_EQUALS, 0xFFFFF, 12, 0}};
    for (size_t i = 0; i < COUNT_OF(rules); i++) {
        MadeUpSpace space = {0};
        made_up_parameters(&space, 20, 10);
        made_up_rule(&space, rules[i]);
        DomainSize size = domain_size(made_up_domain(&space, 0));
        assert_true(!size.exact && size.allowed > 0 && space.rules[0].calls < 600000);
        assert_true(i > 0 || fabs(size.allowed / 3e19 - 1) < 0.05);
        Random random = {i};
        DigestMap distinct = {0};
        Config config;
        for (size_t k = 0; k < 100; k++) {
            assert_true(domain_sample(space.domain, &random, &config) && domain_allows(space.domain, &config));
            digest_map_put(&distinct, config_digest(&config), k);
        }
        assert_true(distinct.count > 90);
        assert_true(domain_first(space.domain, &config) && domain_next(space.domain, &config));
        digest_map_free(&distinct);
        made_up_free(&space);
    }
}

static void nothing_is_allowed_by_an_impossible_or_broken_constraint(void **state) {
    (void)state;
    const MadeUpRule rules[] = {{SUM_EQUALS, 0xFFFFF, 1000, 0}, {BREAKS, 6, 5, 0}, {SUM_EQUALS, 0, 1, 0}};
    for (size_t i = 0; i < COUNT_OF(rules); i++) {
        MadeUpSpace space = {0};
        made_up_parameters(&space, 20, 10);
        made_up_rule(&space, rules[i]);
        assert_true(domain_size(made_up_domain(&space, 0)).allowed == 0);
        Config config = {0};
        Random random = {0};
        assert_false(domain_allows(space.domain, &config));
        assert_false(domain_first(space.domain, &config) || domain_sample(space.domain, &random, &config));
        made_up_free(&space);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(walks_and_counts_match_brute_force),
        cmocka_unit_test(completions_match_brute_force),
        cmocka_unit_test(samples_are_allowed_and_uniform),
        cmocka_unit_test(a_constraint_is_asked_once_for_each_of_its_own_combinations),
        cmocka_unit_test(a_long_chain_is_counted_walked_and_sampled_uniformly),
        cmocka_unit_test(one_constraint_on_everything_is_estimated_and_sampled),
        cmocka_unit_test(nothing_is_allowed_by_an_impossible_or_broken_constraint),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
