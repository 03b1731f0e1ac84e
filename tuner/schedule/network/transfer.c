#include "schedule/network/transfer.h"

#include <math.h>
#include <string.h>

#include "script/stages.h"

/* In doublings, summed over the dimensions. */
static const double PILOT_DISTANCE = 0.95;
/* What was this much slower than the pilot's best, or failed there, is not worth a trial nearby. */
static const double FAR_BEHIND = 1.3;
enum { NEIGHBOURS = 4, PILOT_LEADERS = 3, BORROWED_CHOICES = 4 };
/* Each fault or hang costs a new worker. A family that has had this many, and never worked, is given up. */
enum { HOPELESS_FAULTS = 6, SKIPS_LIMIT = 200 };
/* A search spreads its first trials evenly over the families, which a problem with few trials cannot afford. A family
 * whose best is this much slower after a few trials gets only one trial in so many. */
static const double OUTCLASSED = 2;
enum { TELLING_TRIALS = 4, OUTCLASSED_ONE_IN = 10, DEFERRALS_LIMIT = 8 };

static bool are_siblings(const Part *left, const Part *right) {
    return left != right && left->testbed->instance->space == right->testbed->instance->space;
}

static double distance(const Part *left, const Part *right) {
    double sum = 0;
    for (size_t i = 0; i < left->dimension_count; i++)
        sum += fabs(left->log_sizes[i] - right->log_sizes[i]);
    return sum;
}

static void add_earlier_choice(Part *part, const Config *config) {
    ARRAY_PUSH(part->earlier, part->earlier_count, part->earlier_capacity, *config);
}

/* What was chosen for this very problem and, for a pilot, a few choices for the stage at other sizes. */
static void collect_earlier_choices(Part *part, const Winners *winners) {
    Instance *stage = part->testbed->instance;
    const char *prefix = arena_format(&stage->arena, "%s(", stage->space->name);
    const cJSON *choice = NULL;
    size_t count = winners ? winners->count : 0;
    Config config;
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < winners->results[i]->family_count; j++)
            if (stages_find_choice(winners->results[i]->families[j].stages, stage, &config))
                add_earlier_choice(part, &config);
    for (size_t i = 0; i < count; i++) {
        const cJSON *choices = part->pilot == part ? winners->results[i]->winner->stages : NULL;
        cJSON_ArrayForEach(choice, choices) {
            const char *problem = cJSON_GetStringValue(cJSON_GetArrayItem(json_get(choice, "problems"), 0));
            if (part->earlier_count < BORROWED_CHOICES && problem && text_starts_with(problem, prefix) &&
                instance_read_config(stage, choice, &config))
                add_earlier_choice(part, &config);
        }
    }
}

void transfer_add_part(const Parts *parts, const Winners *winners) {
    Part *part = parts->list[parts->count - 1];
    Instance *stage = part->testbed->instance;
    cJSON *sizes = cJSON_Parse(stage->shape.sizes);
    part->log_sizes = arena_new(&stage->arena, json_count(sizes), sizeof(double));
    /* A size of 0 is usually a switch that is off, which is far from one that is on. */
    for (const cJSON *size = sizes->child; size; size = size->next)
        part->log_sizes[part->dimension_count++] = log2(fmax(size->valuedouble, 0.25));
    cJSON_Delete(sizes);
    for (size_t i = 1; i + 1 < parts->count && !part->pilot; i++) {
        Part *other = parts->list[i];
        if (other->pilot == other && are_siblings(part, other) && distance(part, other) <= PILOT_DISTANCE)
            part->pilot = other;
        part->pilot_number += other->pilot == other;
    }
    part->pilot_number = part->pilot ? part->pilot->pilot_number : part->pilot_number;
    part->pilot = part->pilot ? part->pilot : part;
    collect_earlier_choices(part, winners);
}

static bool are_fellow_pilots(const Part *left, const Part *right) {
    return left->pilot == left && right->pilot == right && left->search && right->search && are_siblings(left, right);
}

void transfer_tell(const Parts *parts, const Part *part, const Config *config, double cost) {
    for (size_t i = 1; i < parts->count && isfinite(cost); i++)
        if (are_fellow_pilots(part, parts->list[i]))
            search_prime(parts->list[i]->search, config, cost, part->pilot_number);
}

void transfer_exchange(const Parts *parts, Part *part) {
    for (size_t i = 0; i < part->variant_count; i++)
        transfer_tell(parts, part, &part->variants[i].config, part->variants[i].cost);
    for (size_t i = 1; i < parts->count; i++) {
        const Part *other = parts->list[i];
        for (size_t j = 0; are_fellow_pilots(part, other) && j < other->variant_count; j++)
            search_prime(part->search, &other->variants[j].config, other->variants[j].cost, other->pilot_number);
    }
}

bool transfer_gave_up(const Parts *parts, const Part *part, size_t family) {
    size_t faults = 0;
    for (size_t i = 1; i < parts->count; i++) {
        const TrialIndex *trials = parts->list[i]->trials;
        if (parts->list[i] != part && !are_siblings(part, parts->list[i]))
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
        if ((parts->list[i] == part || are_siblings(part, parts->list[i])) && is_outclassed(parts->list[i], family))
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
        if ((any || !must_wait(parts, part, config->family)) && !transfer_gave_up(parts, part, config->family)) {
            memmove(&part->deferred[i], &part->deferred[i + 1], (--part->deferred_count - i) * sizeof *config);
            return true;
        }
    }
    return false;
}

/* The first offer that is worth a trial is taken. */
typedef struct {
    const Parts *parts;
    Part *part;
    Config config;
    bool taken;
} Offers;

static bool is_open(const Offers *offers, const Config *config) {
    return !offers->taken && !part_has_tried(offers->part, config) &&
           domain_allows(offers->part->testbed->instance->domains[config->family], config) &&
           !transfer_gave_up(offers->parts, offers->part, config->family);
}

/* `tolerated` is how far behind it may have been at the pilot. */
static void offer(Offers *offers, const Config *config, double tolerated) {
    const Part *pilot = offers->part->pilot;
    double cost = part_cost(pilot, config);
    if (trial_index_find(pilot->trials, config) && (isinf(cost) || cost > tolerated * pilot->variants[0].cost))
        return;
    if (is_open(offers, config)) {
        offers->config = *config;
        offers->taken = true;
    }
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
    for (size_t rank = 0; rank < NEIGHBOURS && !offers->taken; rank++) {
        const Part *nearest = NULL;
        double least = INFINITY;
        for (size_t i = 1; i < offers->parts->count; i++) {
            const Part *other = offers->parts->list[i];
            if (!other->variant_count || !(pilot == part ? are_fellow_pilots(part, other) : are_siblings(part, other)))
                continue;
            /* The place in the list breaks ties. */
            double apart = distance(part, other) + 1e-9 * (double)i;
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

static void offer_small_changes(Offers *offers) {
    const Part *part = offers->part;
    const Family *family = &part->testbed->instance->space->families[part->variants[0].config.family];
    for (size_t turn = 0; turn < 2 * family->parameter_count; turn++) {
        /* Siblings start at different parameters, and pass on what helps. */
        size_t index = (turn / 2 + part->trials->context.low % CONFIG_MAX_PARAMETERS) % family->parameter_count;
        Config config = part->variants[0].config;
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
    if (part->pilot != part && part->variant_count)
        offer_small_changes(offers);
    return true;
}

bool transfer_propose(const Parts *parts, Part *part, Config *config, bool *found, Error *error) {
    Offers offers = {.parts = parts, .part = part};
    if (!collect_offers(&offers, error))
        return false;
    if (offers.taken)
        search_suggest(part->search, &offers.config);
    *found = !offers.taken && take_deferred(parts, part, false, config);
    size_t most_deferred = part->deferred_count + DEFERRALS_LIMIT;
    for (size_t skips = 0;
         !*found && skips < SKIPS_LIMIT && part->deferred_count < most_deferred && search_propose(part->search, config);
         skips++) {
        if (transfer_gave_up(parts, part, config->family))
            search_observe(part->search, config, INFINITY);
        else if (!offers.taken && must_wait(parts, part, config->family))
            ARRAY_PUSH(part->deferred, part->deferred_count, part->deferred_capacity, *config);
        else
            *found = true;
        digest_map_put(&part->proposed, config_digest(config), 0);
    }
    *found = *found || take_deferred(parts, part, true, config);
    part->exhausted = !*found;
    return instance_check(part->testbed->instance, error);
}
