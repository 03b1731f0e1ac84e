#include "schedule/network/priority.h"

#include <math.h>

/* The task's own search has this share even when all its time is in stages. */
static const double TASK_SHARE = 0.1;
/* After this many trials without a gain, a search promises half as much. */
static const double PATIENCE = 40;
/* Being behind the leader counts for more with every so many trials, up to this power. */
static const double TRIALS_A_POWER = 12, HIGHEST_POWER = 8;
/* For a sketch that has not worked yet, beside one that has. */
static const double UNPROVEN_CLOSENESS = 0.4;
/* The second is for a guest in a search whose length the user has chosen. */
static const double CONTENDING = 1.25, CONTENDING_IN_TIME = 2;
/* No kernel moves data at much more than nine tenths of the rated speed, so at the first of these multiples of that
 * floor there is nothing to gain, and at the second little. A floor below the third may be beaten from L2. */
static const double AT_FLOOR = 1.14, NEAR_FLOOR = 1.3, LEAST_FLOOR_NS = 30e3;
/* Trials without a gain end a region's search: so many times the root of its share, and at least so many. */
static const double PLATEAU_TRIALS = 32, LEAST_PLATEAU_TRIALS = 3;
/* Nearly every gain is a small change to the best before it, so the first of these is enough for any share. The second
 * is for a region whose neighbours are known, while one of their leaders or of the template's own starts is confirmed.
 */
static const double LONGEST_PLATEAU = 20, CONFIRMED_PLATEAU = 10;
/* It is confirmed if it is no further behind the leader. */
static const double CONFIRMED = 1.02;

static double leading_cost(const Sketches *sketches) {
    const Part *whole = sketches->parts.list[0];
    double least = whole->variant_count ? whole->variants[0].cost : INFINITY;
    for (size_t i = 0; i < sketches->count; i++)
        least = fmin(least, sketch_estimate(sketches, sketches->list[i]));
    return least;
}

bool priority_is_outclassed(const Sketches *sketches, const Sketch *sketch, EarlyStop early_stop) {
    const Part *whole = sketches->parts.list[0];
    if (!space_is_guest(whole->testbed->instance->space, sketch->config.family))
        return false;
    double leading = leading_cost(sketches), estimate = sketch_estimate(sketches, sketch), traffic_ns = 0;
    if (estimate <= leading || isinf(estimate))
        return estimate > leading;
    for (size_t i = 0; i < sketch->part_count; i++)
        traffic_ns += (double)sketch->call_counts[i] * sketch->parts[i]->traffic_ns;
    double span_ns = trial_index_find(whole->trials, &sketch->config)->span_ns;
    return estimate > (early_stop == STOP_AT_FLOOR_OR_PLATEAU ? CONTENDING : CONTENDING_IN_TIME) * leading ||
           sketch_cost(sketches, sketch) * traffic_ns / span_ns >= leading;
}

static double weigh(double leading, double cost, const Part *part) {
    double closeness = isinf(leading) ? 1 : isinf(cost) ? UNPROVEN_CLOSENESS : leading / cost;
    return pow(closeness, fmin(fmax((double)part->trials->trial_count / TRIALS_A_POWER, 1), HIGHEST_POWER));
}

static double promise(const Part *part) {
    double headroom = part->variant_count && part->testbed->task ? 1 - part->floor_ns / part->variants[0].cost : 1;
    return fmax(headroom, 0.1) / (1 + (double)part->since_gain / PATIENCE);
}

static size_t place_of(const Parts *parts, const Part *part) {
    size_t place = 0;
    while (parts->list[place] != part)
        place++;
    return place;
}

/* For each part, its greatest share in any sketch. The caller frees them. */
static double *find_shares(const Sketches *sketches, EarlyStop early_stop) {
    const Parts *parts = &sketches->parts;
    const Part *whole = parts->list[0];
    double *shares = memory_new(parts->count, sizeof *shares), leading = leading_cost(sketches);
    shares[0] = isinf(leading) ? 1 : whole->variant_count ? weigh(leading, whole->variants[0].cost, whole) : 0;
    if (!space_is_generated(whole->testbed->instance->space))
        shares[0] = fmax(shares[0], TASK_SHARE);
    for (size_t i = 0; i < sketches->count; i++) {
        const Sketch *sketch = sketches->list[i];
        if (!sketch_is_complete(sketch) || priority_is_outclassed(sketches, sketch, early_stop))
            continue;
        double estimate = sketch_estimate(sketches, sketch), sum_ns = sketch_best_sum_ns(sketch);
        for (size_t j = 0; j < sketch->part_count; j++) {
            const Part *part = sketch->parts[j];
            double *share = &shares[place_of(parts, part)];
            *share = fmax(*share, weigh(leading, estimate, part->pilot) * (double)sketch->call_counts[j] *
                                      part->variants[0].cost / sum_ns);
        }
    }
    return shares;
}

static bool can_search(const Part *part) {
    return !part->exhausted && (!part->source || part->captured || !part->source->broken);
}

static bool leads_among(const Part *part, const Config *configs, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (part_cost(part, &configs[i]) <= CONFIRMED * part->variants[0].cost)
            return true;
    return false;
}

static double longest_plateau(const Part *part) {
    const Instance *region = part->testbed->instance;
    bool is_confirmed =
        leads_among(part, part->earlier, part->earlier_count) || leads_among(part, region->starts, region->start_count);
    return part->earlier_count && is_confirmed ? CONFIRMED_PLATEAU : LONGEST_PLATEAU;
}

/* Before its search has settled. Proposals that are pending count as failures until they turn out otherwise. */
static double trials_left(const Part *part, double share, EarlyStop early_stop) {
    if (early_stop == STOP_NEVER || !part->variant_count || !part->testbed->instance->space->is_template)
        return INFINITY;
    double over_floor = part->traffic_ns >= LEAST_FLOOR_NS ? part->variants[0].cost / part->traffic_ns : INFINITY;
    if (over_floor <= AT_FLOOR)
        return 0;
    if (early_stop == STOP_AT_FLOOR)
        return INFINITY;
    double plateau = PLATEAU_TRIALS * sqrt(fmin(share, 1)) / (over_floor <= NEAR_FLOOR ? 2 : 1);
    return ceil(fmax(fmin(plateau, longest_plateau(part)), LEAST_PLATEAU_TRIALS)) -
           (double)(part->since_gain + part->pending);
}

Part *priority_next(const Sketches *sketches, const Priority *priority, Claim *granted) {
    const Parts *parts = &sketches->parts;
    SCOPED(memory_free) double *shares = find_shares(sketches, priority->early_stop);
    double total = 0, greatest = 0, its_claim = 0;
    for (size_t i = 1; i < parts->count && priority->pilots_only; i++) {
        const Part *pilot = parts->list[i]->pilot;
        if (pilot != parts->list[i] && can_search(pilot)) {
            shares[place_of(parts, pilot)] += shares[i];
            shares[i] = 0;
        }
    }
    Part *next = NULL;
    for (size_t i = 0; i < parts->count; i++) {
        Part *part = parts->list[i];
        double left = can_search(part) ? trials_left(part, shares[i], priority->early_stop) : 0;
        if (left <= 0 || (i && part->pilot_number % priority->shard.count != priority->shard.index))
            continue;
        double claim = shares[i] * promise(part);
        double trials = (double)(part->trials->trial_count + part->pending + (i ? 0 : priority->task_charge));
        total += claim;
        if (claim / (trials + 1) > greatest) {
            greatest = claim / (trials + 1);
            its_claim = claim;
            granted->most_trials = left;
            next = part;
        }
    }
    granted->fraction = next ? its_claim / total : 0;
    return next;
}

size_t priority_contenders(const Sketches *sketches, Sketch **list, size_t capacity) {
    double leading = leading_cost(sketches);
    size_t count = 0;
    SCOPED(memory_free) bool *taken = memory_new(sketches->count + 1, sizeof *taken);
    for (size_t turn = 0; turn < sketches->count && count < capacity; turn++) {
        size_t best = sketches->count;
        for (size_t i = 0; i < sketches->count; i++)
            if (!taken[i] && sketch_is_complete(sketches->list[i]) &&
                (best == sketches->count ||
                 sketch_estimate(sketches, sketches->list[i]) < sketch_estimate(sketches, sketches->list[best])))
                best = i;
        if (best == sketches->count)
            break;
        taken[best] = true;
        double estimate = sketch_estimate(sketches, sketches->list[best]);
        bool leads_family = true;
        for (size_t i = 0; i < count; i++)
            leads_family &= list[i]->config.family != sketches->list[best]->config.family;
        if (leads_family || isinf(estimate) || estimate <= CONTENDING * leading)
            list[count++] = sketches->list[best];
    }
    return count;
}
