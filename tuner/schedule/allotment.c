#include "schedule/allotment.h"

#include <math.h>
#include <stdlib.h>

/* The task's own search has this share even when all its time is in stages. */
static const double TASK_SHARE = 0.1;
/* After this many trials without a gain, a search promises half as much. */
static const double PATIENCE = 40;
/* Being behind the leader counts for more with every so many trials, up to this power. */
static const double TRIALS_A_POWER = 12, HIGHEST_POWER = 8;
/* For a layout that has not worked yet, beside one that has. */
static const double UNPROVEN_CLOSENESS = 0.4;
static const double CONTENDING = 1.25;

static double leading_cost(const Layouts *layouts) {
    const Part *whole = layouts->parts.list[0];
    double least = whole->variant_count ? whole->variants[0].cost : INFINITY;
    for (size_t i = 0; i < layouts->count; i++)
        least = fmin(least, layout_estimate(layouts, layouts->list[i]));
    return least;
}

static double weigh(double leading, double cost, const Part *part) {
    double closeness = isinf(leading) ? 1 : isinf(cost) ? UNPROVEN_CLOSENESS : leading / cost;
    return pow(closeness, fmin(fmax((double)part->ledger->trial_count / TRIALS_A_POWER, 1), HIGHEST_POWER));
}

static double promise(const Part *part) {
    double headroom = part->variant_count && part->venue->task ? 1 - part->floor_ns / part->variants[0].cost : 1;
    return fmax(headroom, 0.1) / (1 + (double)part->since_gain / PATIENCE);
}

static size_t place_of(const Parts *parts, const Part *part) {
    size_t place = 0;
    while (parts->list[place] != part)
        place++;
    return place;
}

/* For each part, its greatest share in any layout. The caller frees them. */
static double *find_shares(const Layouts *layouts) {
    const Parts *parts = &layouts->parts;
    const Part *whole = parts->list[0];
    double *shares = memory_new(parts->count, sizeof *shares), leading = leading_cost(layouts);
    shares[0] = isinf(leading) ? 1 : whole->variant_count ? weigh(leading, whole->variants[0].cost, whole) : 0;
    shares[0] = fmax(shares[0], TASK_SHARE);
    for (size_t i = 0; i < layouts->count; i++) {
        const Layout *layout = layouts->list[i];
        if (!layout_is_complete(layout))
            continue;
        double estimate = layout_estimate(layouts, layout), sum_ns = layout_best_sum_ns(layout);
        for (size_t j = 0; j < layout->part_count; j++) {
            const Part *part = layout->parts[j];
            double *share = &shares[place_of(parts, part)];
            *share = fmax(*share, weigh(leading, estimate, part->scout) * (double)layout->call_counts[j] *
                                      part->variants[0].cost / sum_ns);
        }
    }
    return shares;
}

static bool can_search(const Part *part) {
    return !part->exhausted && (!part->home || part->captured || !part->home->broken);
}

Part *allotment_next(const Layouts *layouts, const Allotment *allotment, double *fraction) {
    const Parts *parts = &layouts->parts;
    double *shares = find_shares(layouts), total = 0, greatest = 0, its_claim = 0;
    for (size_t i = 1; i < parts->count && allotment->scouting; i++) {
        const Part *scout = parts->list[i]->scout;
        if (scout != parts->list[i] && can_search(scout)) {
            shares[place_of(parts, scout)] += shares[i];
            shares[i] = 0;
        }
    }
    Part *next = NULL;
    for (size_t i = 0; i < parts->count; i++) {
        Part *part = parts->list[i];
        if (!can_search(part) || (i && part->scout_number % allotment->shard.count != allotment->shard.index))
            continue;
        double claim = shares[i] * promise(part);
        double trials = (double)(part->ledger->trial_count + part->pending + (i ? 0 : allotment->task_charge));
        total += claim;
        if (claim / (trials + 1) > greatest) {
            greatest = claim / (trials + 1);
            its_claim = claim;
            next = part;
        }
    }
    *fraction = next ? its_claim / total : 0;
    free(shares);
    return next;
}

size_t allotment_contenders(const Layouts *layouts, Layout **list, size_t capacity) {
    double leading = leading_cost(layouts);
    size_t count = 0;
    bool *taken = memory_new(layouts->count + 1, sizeof *taken);
    for (size_t turn = 0; turn < layouts->count && count < capacity; turn++) {
        size_t best = layouts->count;
        for (size_t i = 0; i < layouts->count; i++)
            if (!taken[i] && layout_is_complete(layouts->list[i]) &&
                (best == layouts->count ||
                 layout_estimate(layouts, layouts->list[i]) < layout_estimate(layouts, layouts->list[best])))
                best = i;
        if (best == layouts->count)
            break;
        taken[best] = true;
        double estimate = layout_estimate(layouts, layouts->list[best]);
        bool leads_family = true;
        for (size_t i = 0; i < count; i++)
            leads_family &= list[i]->config.family != layouts->list[best]->config.family;
        if (leads_family || isinf(estimate) || estimate <= CONTENDING * leading)
            list[count++] = layouts->list[best];
    }
    free(taken);
    return count;
}
