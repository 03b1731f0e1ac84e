/* Handing out a network's trials: to find what works at all, and then by the parts' claims. */
#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "schedule/assembly.h"
#include "schedule/capture.h"
#include "schedule/foresight.h"
#include "schedule/interrupt.h"
#include "schedule/network_state.h"
#include "schedule/siblings.h"

/* A GPU takes a few trials' time to change problems, and a search chooses worse the more results it is waiting for. */
enum { SCOUT_BATCH = 8, FOLLOWER_BATCH = 4 };
/* A problem none of whose first so many variants works is taken to have none. */
enum { HOPELESS_TRIALS = 32 };
/* This many of the task's default and hints are tried before any stage is tuned, so that they start level. */
enum { LEVEL_STARTS = 8 };

static bool has_valid_whole(const Network *network) {
    return ledger_best_cost(network->whole.ledger) > 0;
}

/* Time that runs out before anything works is not allowed to leave the user with nothing. */
static bool must_stop(const Network *network) {
    return interrupt_requested() || (clock_now_s() >= network->deadline_s && has_valid_whole(network));
}

static bool drain(Network *network, double until_s, Error *error) {
    bool healthy = tour_advance(&network->tour, false, error);
    while (healthy && network->tour.flight_count && !must_stop(network) && clock_now_s() < until_s)
        healthy = tour_advance(&network->tour, true, error);
    return healthy && tour_pause(&network->tour, error);
}

static bool propose_for_task(Network *network, Error *error) {
    Part *whole = &network->whole;
    Instance *instance = whole->venue->instance;
    Shard shard = network->allotment.shard;
    Config config;
    Build build = {0};
    whole->exhausted = !search_propose(whole->search, &config);
    bool healthy =
        instance_check(instance, error) &&
        (whole->exhausted || instance_plan_chosen(instance, &config, NULL, &build.arena, &build.plan, error));
    if (healthy && build.plan.call_count) {
        size_t known = network->layouts.parts.count;
        const Layout *layout = layouts_add(&network->layouts, &config, &build, error);
        healthy =
            layout && (layout_is_complete(layout) || foresight_of_layout(whole->venue, &layout->outline.plan, error));
        network->allotment.task_charge += network->layouts.parts.count - known;
    } else if (healthy && !whole->exhausted &&
               (!has_valid_whole(network) || config_digest(&config).low % shard.count == shard.index)) {
        tour_submit(&network->tour, whole, &config, &build);
    }
    build_release(&build);
    return healthy;
}

static bool propose_for_stage(Network *network, Part *part, Error *error) {
    PipelineTotals *totals = network->tour.totals;
    Layout *home = part->home;
    Config config;
    bool found = false;
    double start_s = clock_now_s();
    if (!siblings_propose(&network->layouts.parts, part, &config, &found, error))
        return false;
    totals->proposing_s += clock_now_s() - start_s;
    if (found && !part->captured &&
        !(tour_pause(&network->tour, error) && capture_layout(&network->layouts, home, error)))
        return false;
    if (!found || !part->captured)
        return true;
    Build build = {0};
    start_s = clock_now_s();
    bool planned = instance_plan(part->venue->instance, &config, &build.arena, &build.plan, error);
    if (planned)
        tour_submit(&network->tour, part, &config, &build);
    totals->planning_s += clock_now_s() - start_s;
    build_release(&build);
    return planned;
}

static bool is_hopeless(const Part *part) {
    return !part->variant_count && !part->pending && (part->exhausted || part->ledger->trial_count >= HOPELESS_TRIALS);
}

static const Part *find_hopeless(const Layout *layout) {
    for (size_t i = 0; i < layout->part_count; i++)
        if (is_hopeless(layout->parts[i]))
            return layout->parts[i];
    return NULL;
}

/* Scouts go first, so that a default that fails does so once and not in every layer. */
static bool propose_where_lacking(Network *network, Layout *layout, Error *error) {
    bool scouts_lack = false;
    for (size_t i = 0; i < layout->part_count; i++)
        scouts_lack |= layout->parts[i]->scout == layout->parts[i] && !layout->parts[i]->variant_count;
    for (size_t i = 0; i < layout->part_count && !layout->broken && !must_stop(network); i++) {
        Part *part = layout->parts[i];
        if (part->variant_count || part->pending || (scouts_lack && part->scout != part))
            continue;
        size_t count = part->ledger->trial_count ? FOLLOWER_BATCH : 1;
        for (size_t j = 0; j < count && !part->exhausted && !layout->broken; j++)
            if (!propose_for_stage(network, part, error))
                return false;
    }
    return true;
}

static bool record_hopeless(Network *network, Layout *layout, const Part *part, Error *error) {
    Text detail = {0};
    text_format(&detail, "no variant of the stage %s is valid", venue_stage(part->venue));
    Trial failure = trial_failure(OUTCOME_REJECTED, detail.data);
    bool recorded = layouts_fail(&network->layouts, layout, &failure, error);
    text_free(&detail);
    return recorded;
}

static bool give_first_trials(Network *network, Error *error) {
    Layouts *layouts = &network->layouts;
    Layout **fresh = memory_new(layouts->count + 1, sizeof(Layout *));
    size_t count = 0;
    bool healthy = true;
    for (size_t i = 0; i < layouts->count && healthy; i++) {
        Layout *layout = layouts->list[i];
        const LedgerEntry *trial = ledger_find(network->whole.ledger, &layout->config);
        if (find_hopeless(layout) && !layout->broken)
            healthy = record_hopeless(network, layout, find_hopeless(layout), error);
        else if (layout_is_complete(layout) && (!trial || !trial->counts || trial->outcome == OUTCOME_REJECTED))
            fresh[count++] = layout;
    }
    healthy = healthy && assembly_of_leaders(layouts, fresh, count, error);
    free(fresh);
    return healthy;
}

bool network_open_layouts(Network *network, Error *error) {
    Layouts *layouts = &network->layouts;
    bool healthy = tour_pause(&network->tour, error);
    for (bool any = true; healthy && any && !must_stop(network);) {
        any = false;
        for (size_t i = 0; i < layouts->count && healthy; i++) {
            any |=
                !layouts->list[i]->broken && !find_hopeless(layouts->list[i]) && !layout_is_complete(layouts->list[i]);
            healthy = find_hopeless(layouts->list[i]) || propose_where_lacking(network, layouts->list[i], error);
        }
        healthy = healthy && (!any || drain(network, INFINITY, error));
    }
    size_t recorded = network->whole.ledger->trial_count;
    healthy = healthy && give_first_trials(network, error);
    network->tour.totals->new_trials += network->whole.ledger->trial_count - recorded;
    return healthy;
}

bool network_find_first(Network *network, Error *error) {
    bool goes_on = network_trials(network, NULL) < network->budget;
    bool healthy =
        (!goes_on || foresight_of_starts(network->whole.venue, network->whole.ledger, LEVEL_STARTS, error)) &&
        network_open_layouts(network, error);
    for (size_t tried = 0; healthy && !has_valid_whole(network) && !network->whole.exhausted; tried++) {
        bool is_over = clock_now_s() >= network->deadline_s || network_trials(network, NULL) >= network->budget;
        if (interrupt_requested() || (tried && is_over) || tried == LEVEL_STARTS)
            break;
        healthy =
            propose_for_task(network, error) && drain(network, INFINITY, error) && network_open_layouts(network, error);
    }
    return healthy;
}

/* Layouts that wait for their first trial count as trials too. */
static size_t count_untried(const Network *network) {
    size_t count = 0;
    for (size_t i = 0; i < network->layouts.count; i++)
        count += !ledger_find(network->whole.ledger, &network->layouts.list[i]->config);
    return count;
}

/* So does the first trial of each of their new problems. */
static size_t count_committed(const Network *network) {
    const Parts *parts = &network->layouts.parts;
    size_t count = network_trials(network, NULL) + network->tour.flight_count + count_untried(network);
    for (size_t i = 1; i < parts->count; i++) {
        const Part *part = parts->list[i];
        count += !part->ledger->trial_count && !part->pending && !part->exhausted && !part->home->broken &&
                 !ledger_find(network->whole.ledger, &part->home->config);
    }
    return count;
}

static bool is_starting(const Network *network) {
    const Part *whole = &network->whole;
    size_t tried = search_trial_count(whole->search);
    return !whole->exhausted && tried < whole->venue->instance->start_count && tried < LEVEL_STARTS;
}

bool network_level_starts(Network *network, Error *error) {
    bool healthy = true;
    while (healthy && is_starting(network) && count_committed(network) < network->budget && !interrupt_requested() &&
           clock_now_s() < network->deadline_s)
        healthy = propose_for_task(network, error);
    return healthy && network_open_layouts(network, error);
}

/* Sets `*any` unless no part has a claim. */
static bool propose_batch(Network *network, size_t allowance, size_t left, bool *any, Error *error) {
    Part *whole = &network->whole;
    size_t charge = network->allotment.task_charge;
    double fraction = 0;
    Allotment allotment = network->allotment;
    allotment.task_charge += count_untried(network);
    Part *part = allotment_next(&network->layouts, &allotment, &fraction);
    *any = part != NULL;
    if (!part)
        return true;
    double most = part->scout && part->scout != part ? FOLLOWER_BATCH : SCOUT_BATCH;
    size_t count = (size_t)fmin(fmax(fraction * (double)allowance / 2, 1), fmin(most, (double)left));
    const Layout *home = part->home;
    for (size_t i = 0; i < count && !part->exhausted && network->allotment.task_charge == charge; i++) {
        if (!(part == whole ? propose_for_task(network, error) : propose_for_stage(network, part, error)))
            return false;
        if (home && (home->broken || interrupt_requested()))
            break;
    }
    return true;
}

bool network_explore(Network *network, size_t limit, size_t ceiling, double until_s, Error *error) {
    size_t first = count_committed(network);
    bool healthy = true, any = true;
    for (size_t committed = first; healthy && any && committed < ceiling; committed = count_committed(network)) {
        if (interrupt_requested() || clock_now_s() >= until_s)
            break;
        if (network_trials(network, NULL) >= limit)
            return tour_pause(&network->tour, error);
        bool has_room = tour_has_room(&network->tour) || !network->tour.flight_count;
        healthy = (!has_room ||
                   propose_batch(network, limit > first ? limit - first : 1, ceiling - committed, &any, error)) &&
                  tour_advance(&network->tour, !has_room, error);
    }
    return healthy && drain(network, until_s, error);
}
