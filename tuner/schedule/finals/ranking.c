#include "schedule/finals/ranking.h"

bool contestant_is_timed(const Contestant *contestant) {
    return contestant->build.trial.outcome == OUTCOME_TIMED;
}

bool contestant_is_guest(const Contest *contest, const Contestant *contestant) {
    const Space *space = contest->testbed->instance->space;
    int family = space_find_guest(space);
    return family >= 0 && text_equal(contestant->family, space->families[family].name);
}

double contestant_cost(const Contest *contest, const Contestant *contestant) {
    return objective_cost(contest->testbed->objective, &contestant->build.trial);
}

static bool is_tied(const Contest *contest, const Contestant *cheapest, const Contestant *other) {
    Objective objective = contest->testbed->objective;
    if (other->has_widest_tie)
        return contestant_cost(contest, other) <= objective_widest_tie(objective, contestant_cost(contest, cheapest));
    return objective_ties(objective, &cheapest->build.trial, &other->build.trial);
}

static bool is_eligible(const Contestant *contestant, const char *family) {
    return contestant->standing < STANDING_GENERAL && contestant_is_timed(contestant) &&
           !build_is_below_floor(&contestant->build) && (!family || text_equal(contestant->family, family));
}

/* Of one family, or with NULL of all. */
static Contestant *find_cheapest(const Contest *contest, const char *family) {
    Contestant *cheapest = NULL;
    for (size_t i = 0; i < contest->count; i++) {
        Contestant *other = contest->contestants[i];
        if (is_eligible(other, family) &&
            (!cheapest || contestant_cost(contest, other) < contestant_cost(contest, cheapest)))
            cheapest = other;
    }
    return cheapest;
}

/* A tie is not worth the time that it takes to vet another network. */
static int precedence(const Contest *contest, const Contestant *contestant) {
    const Build *build = &contestant->build;
    bool is_unvetted = build->plan.call_count && !testbed_has_vetted(contest->testbed, build->binary_key, PASSED);
    return 2 * ((int)contestant->standing + (contestant->is_provisional ? STANDING_GENERAL : 0)) + is_unvetted;
}

Contestant *ranking_choose(const Contest *contest, const char *family) {
    Contestant *cheapest = find_cheapest(contest, family), *chosen = cheapest;
    for (size_t i = 0; chosen && i < contest->count; i++) {
        Contestant *other = contest->contestants[i];
        int order = precedence(contest, other) - precedence(contest, chosen);
        order = order ? order : config_compare(&other->position, &chosen->position);
        if (order < 0 && is_eligible(other, family) && is_tied(contest, cheapest, other))
            chosen = other;
    }
    return chosen;
}

bool ranking_ties_for_first(const Contest *contest, const Contestant *contestant) {
    return is_eligible(contestant, NULL) && is_tied(contest, find_cheapest(contest, NULL), contestant);
}
