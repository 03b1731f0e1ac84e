#include "schedule/network/stage_search.h"

#include <math.h>
#include <string.h>

#include "schedule/network/transfer.h"
#include "script/stages.h"

/* What was this much slower than the pilot's best, or failed there, is not worth a trial nearby. */
static const double FAR_BEHIND = 1.3;
enum { NEIGHBOURS = 4, PILOT_LEADERS = 3 };
/* Each fault or hang costs a new worker. A family that has had this many, and never worked, is given up. */
enum { HOPELESS_FAULTS = 6, SKIPS_LIMIT = 200 };
/* A search spreads its first trials evenly over the families, which a problem with few trials cannot afford. A family
 * whose best is this much slower after a few trials gets only one trial in so many. */
static const double OUTCLASSED = 2;
enum { TELLING_TRIALS = 4, OUTCLASSED_ONE_IN = 10, DEFERRALS_LIMIT = 8 };

/* A template's plain kernels can take seconds where the others take milliseconds. They are tried only when this many
 * trials have left nothing valid. */
enum { TRIALS_BEFORE_LAST_RESORT = 6 };

static bool is_last_resort(const Part *part, size_t family) {
    const Instance *stage = part->testbed->instance;
    return stage->space->is_template && stage->space->families[family].is_generated && stage->default_config &&
           stage->default_config->family != family;
}

bool stage_search_last_resort(const Part *part, Config *config) {
    const Instance *stage = part->testbed->instance;
    for (size_t i = 0; i < stage->space->family_count; i++)
        if (is_last_resort(part, i) && domain_first(stage->domains[i], config))
            return !part->variant_count && !part->pending && !trial_index_find(part->trials, config);
    return false;
}

bool stage_search_gave_up(const Parts *parts, const Part *part, size_t family) {
    size_t faults = 0;
    for (size_t i = 1; i < parts->count; i++) {
        const TrialIndex *trials = parts->list[i]->trials;
        if (parts->list[i] != part && !transfer_are_siblings(part, parts->list[i]))
            continue;
        if (trials->best_cost && trials->best_cost[family] > 0)
            return false;
        for (size_t j = 0; j < trials->entry_count; j++)
            faults += trials->entries[j].counts && trials->entries[j].family == family &&
                      (trials->entries[j].outcome == OUTCOME_FAULT || trials->entries[j].outcome == OUTCOME_HANG);
    }
    return faults >= HOPELESS_FAULTS;
}

static size_t count_trials(const TrialIndex *trials, size_t family, bool only_timed) {
    size_t count = 0;
    for (size_t i = 0; i < trials->entry_count; i++)
        count += trials->entries[i].counts && trials->entries[i].family == family &&
                 (!only_timed || trials->entries[i].outcome == OUTCOME_TIMED);
    return count;
}

static bool is_outclassed(const Part *part, size_t family) {
    return part->variant_count && part->trials->best_cost[family] > OUTCLASSED * part->variants[0].cost;
}

/* It must have lost at this very problem. Siblings where it lost too add to the evidence. */
static bool must_wait(const Parts *parts, const Part *part, size_t family) {
    if (!is_outclassed(part, family))
        return false;
    size_t evidence = 0;
    for (size_t i = 1; i < parts->count; i++)
        if ((parts->list[i] == part || transfer_are_siblings(part, parts->list[i])) &&
            is_outclassed(parts->list[i], family))
            evidence += count_trials(parts->list[i]->trials, family, true);
    /* Its turn comes one proposal at a time, however many are in flight. */
    size_t turn = part->trials->trial_count + part->pending;
    return evidence >= TELLING_TRIALS &&
           (turn % OUTCLASSED_ONE_IN || OUTCLASSED_ONE_IN * count_trials(part->trials, family, false) > turn);
}

/* The oldest that need not wait any longer; with `any`, the oldest. */
static bool take_deferred(const Parts *parts, Part *part, bool any, Config *config) {
    for (size_t i = 0; i < part->deferred_count; i++) {
        *config = part->deferred[i];
        if ((any || !must_wait(parts, part, config->family)) && !stage_search_gave_up(parts, part, config->family)) {
            memmove(&part->deferred[i], &part->deferred[i + 1], (--part->deferred_count - i) * sizeof *config);
            return true;
        }
    }
    return false;
}

/* The first offers that are worth a trial are taken. */
typedef struct {
    const Parts *parts;
    Part *part;
    Config *taken;
    size_t count, capacity;
} Offers;

static bool is_open(const Offers *offers, const Config *config) {
    for (size_t i = 0; i < offers->count; i++)
        if (config_compare(&offers->taken[i], config) == 0)
            return false;
    return offers->count < offers->capacity && !part_has_tried(offers->part, config) &&
           !is_last_resort(offers->part, config->family) &&
           domain_allows(offers->part->testbed->instance->domains[config->family], config) &&
           !stage_search_gave_up(offers->parts, offers->part, config->family);
}

/* `tolerated` is how far behind it may have been at the pilot. */
static void offer(Offers *offers, const Config *config, double tolerated) {
    const Part *pilot = offers->part->pilot;
    double cost = part_cost(pilot, config);
    if (trial_index_find(pilot->trials, config) && (isinf(cost) || cost > tolerated * pilot->variants[0].cost))
        return;
    if (is_open(offers, config))
        offers->taken[offers->count++] = *config;
}

static void offer_starts(Offers *offers) {
    const Instance *stage = offers->part->testbed->instance;
    for (size_t i = 0; i < stage->start_count; i++)
        offer(offers, &stage->starts[i], FAR_BEHIND);
}

/* The pilot's leaders, and the best of the nearest siblings; a pilot looks to the other pilots. */
static void offer_transfers(Offers *offers) {
    const Part *part = offers->part, *pilot = part->pilot;
    for (size_t i = 0; i < PILOT_LEADERS && i < pilot->variant_count; i++)
        offer(offers, &pilot->variants[i].config, FAR_BEHIND);
    double reached = -1;
    for (size_t rank = 0; rank < NEIGHBOURS && offers->count < offers->capacity; rank++) {
        const Part *nearest = NULL;
        double least = INFINITY;
        for (size_t i = 1; i < offers->parts->count; i++) {
            const Part *other = offers->parts->list[i];
            if (!other->variant_count ||
                !(pilot == part ? transfer_are_fellow_pilots(part, other) : transfer_are_siblings(part, other)))
                continue;
            /* The place in the list breaks ties. */
            double apart = transfer_distance(part, other) + 1e-9 * (double)i;
            if (apart > reached && apart < least) {
                nearest = other;
                least = apart;
            }
        }
        reached = least;
        if (nearest)
            offer(offers, &nearest->variants[0].config, FAR_BEHIND);
    }
}

static void offer_small_changes(Offers *offers, const Config *best) {
    const Part *part = offers->part;
    const Family *family = &part->testbed->instance->space->families[best->family];
    for (size_t turn = 0; turn < 2 * family->parameter_count; turn++) {
        /* Siblings start at different parameters, and pass on what helps. */
        size_t index = (turn / 2 + part->trials->context.low % CONFIG_MAX_PARAMETERS) % family->parameter_count;
        Config config = *best;
        config.positions[index] += turn % 2 ? UINT16_MAX : 1;
        if (config.positions[index] < family->parameters[index].value_count)
            offer(offers, &config, FAR_BEHIND);
    }
}

/* A search times a stage alone, so it would see no reason to change a parameter that acts only in the network. */
static void offer_in_place_changes(Offers *offers) {
    const Config *best = &offers->part->variants[0].config;
    const Family *family = &offers->part->testbed->instance->space->families[best->family];
    for (size_t i = 0; i < family->parameter_count; i++) {
        Config config = *best;
        for (size_t value = 0; family->parameters[i].in_place && value < family->parameters[i].value_count; value++) {
            config.positions[i] = (uint16_t)value;
            offer(offers, &config, INFINITY);
        }
    }
}

static bool collect_offers(Offers *offers, Error *error) {
    Part *part = offers->part;
    const Config *untuned = NULL;
    if (!part->proposed.count && !stages_default(part->testbed->instance, &untuned, error))
        return false;
    if (untuned)
        offer(offers, untuned, INFINITY);
    for (size_t i = 0; i < part->earlier_count; i++)
        offer(offers, &part->earlier[i], INFINITY);
    if (part->pilot == part)
        offer_starts(offers);
    offer_transfers(offers);
    offer_starts(offers);
    if (part->variant_count)
        offer_in_place_changes(offers);
    /* A template's default is its own estimate of the best, so what lies near it is likelier than a random opening. */
    const Config *best = part->variant_count ? &part->variants[0].config : untuned;
    if (best && (part->testbed->instance->space->is_template || (part->variant_count && part->pilot != part)))
        offer_small_changes(offers, best);
    return true;
}

bool stage_search_foresee(const Parts *parts, Part *part, Config *list, size_t *count, Error *error) {
    Offers offers = {parts, part, list, .capacity = *count};
    bool healthy = collect_offers(&offers, error);
    *count = offers.count;
    return healthy;
}

bool stage_search_propose(const Parts *parts, Part *part, Config *config, bool *found, Error *error) {
    *found = (part->exhausted || part->trials->trial_count >= TRIALS_BEFORE_LAST_RESORT) &&
             stage_search_last_resort(part, config);
    if (*found)
        return true;
    size_t offered = 1;
    if (!stage_search_foresee(parts, part, config, &offered, error))
        return false;
    if (offered)
        search_suggest(part->search, config);
    *found = !offered && take_deferred(parts, part, false, config);
    size_t most_deferred = part->deferred_count + DEFERRALS_LIMIT;
    for (size_t skips = 0;
         !*found && skips < SKIPS_LIMIT && part->deferred_count < most_deferred && search_propose(part->search, config);
         skips++) {
        if (stage_search_gave_up(parts, part, config->family) || is_last_resort(part, config->family))
            search_observe(part->search, config, INFINITY);
        else if (!offered && must_wait(parts, part, config->family))
            ARRAY_PUSH(part->deferred, part->deferred_count, part->deferred_capacity, *config);
        else
            *found = true;
        digest_map_put(&part->proposed, config_digest(config), 0);
    }
    *found = *found || take_deferred(parts, part, true, config);
    part->exhausted = !*found;
    return instance_check(part->testbed->instance, error);
}
