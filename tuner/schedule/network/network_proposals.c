#include "schedule/network/network_proposals.h"

#include <math.h>

#include "base/clock.h"
#include "schedule/finals/contest.h"
#include "schedule/interrupt.h"
#include "schedule/network/assembly.h"
#include "schedule/network/capture.h"
#include "schedule/network/precompile.h"
#include "schedule/network/stage_search.h"

/* A GPU takes a few trials' time to change problems, and a search chooses worse the more results it is waiting for. */
enum { PILOT_BATCH = 8, FOLLOWER_BATCH = 4 };
/* A problem none of whose first so many variants works is taken to have none. */
enum { HOPELESS_TRIALS = 32 };

static bool has_valid_whole(const Network *network) {
    return trial_index_best_cost(network->whole.trials) > 0;
}

/* Time that runs out before anything works is not allowed to leave the user with nothing. */
static bool must_stop(const Network *network) {
    return interrupt_requested() || (clock_now_s() >= network->deadline_s && has_valid_whole(network));
}

static bool advance(Network *network, bool wait, Error *error) {
    return evaluator_collect(network->evaluator, wait, error) && evaluator_dispatch(network->evaluator, error);
}

static bool drain(Network *network, double until_s, Error *error) {
    bool healthy = advance(network, false, error);
    while (healthy && evaluator_pending(network->evaluator) && !must_stop(network) && clock_now_s() < until_s)
        healthy = advance(network, true, error);
    return healthy && evaluator_pause(network->evaluator, error);
}

static bool propose_for_task(Network *network, Error *error) {
    Part *whole = &network->whole;
    Instance *instance = whole->testbed->instance;
    Shard shard = network->priority.shard;
    Config config;
    SCOPED(build_release) Build build = {0};
    whole->exhausted = !search_propose(whole->search, &config);
    bool healthy =
        instance_check(instance, error) &&
        (whole->exhausted || instance_plan_chosen(instance, &config, NULL, &build.arena, &build.plan, error));
    if (healthy && build.plan.call_count) {
        size_t known = network->sketches.parts.count;
        const Sketch *sketch = sketches_add(&network->sketches, &config, &build, error);
        healthy = sketch && (sketch_is_complete(sketch) ||
                             (precompile_sketch(whole->testbed, &sketch->outline.plan, error) &&
                              precompile_regions(&network->sketches.parts, sketch, network->budget, error)));
        network->priority.task_charge += network->sketches.parts.count - known;
    } else if (healthy && !whole->exhausted &&
               (!has_valid_whole(network) || config_digest(&config).low % shard.count == shard.index)) {
        healthy = evaluator_submit(network->evaluator, whole, &config, &build, error);
    }
    return healthy;
}

static bool propose_for_stage(Network *network, Part *part, Error *error) {
    Sketch *source = part->source;
    Config config;
    bool found = false;
    double start_s = clock_now_s();
    if (!stage_search_propose(&network->sketches.parts, part, &config, &found, error))
        return false;
    network->totals->proposing_s += clock_now_s() - start_s;
    if (found && !part->captured &&
        !(evaluator_pause(network->evaluator, error) && capture_sketch(&network->sketches, source, error)))
        return false;
    return !found || !part->captured || evaluator_try(network->evaluator, part, &config, error);
}

static bool is_hopeless(const Part *part) {
    return !part->variant_count && !part->pending &&
           (part->exhausted || part->trials->trial_count >= HOPELESS_TRIALS) &&
           !stage_search_last_resort(part, &(Config){0});
}

static const Part *find_hopeless(const Sketch *sketch) {
    for (size_t i = 0; i < sketch->part_count; i++)
        if (is_hopeless(sketch->parts[i]))
            return sketch->parts[i];
    return NULL;
}

/* Pilots go first, so that a default that fails does so once and not in every layer. */
static bool propose_where_lacking(Network *network, Sketch *sketch, Error *error) {
    bool pilots_lack = false;
    for (size_t i = 0; i < sketch->part_count; i++)
        pilots_lack |= sketch->parts[i]->pilot == sketch->parts[i] && !sketch->parts[i]->variant_count;
    for (size_t i = 0; i < sketch->part_count && !sketch->broken && !must_stop(network); i++) {
        Part *part = sketch->parts[i];
        if (part->variant_count || part->pending || (pilots_lack && part->pilot != part))
            continue;
        size_t count = part->trials->trial_count ? FOLLOWER_BATCH : 1;
        for (size_t j = 0; j < count && (!j || !part->exhausted) && !sketch->broken; j++)
            if (!propose_for_stage(network, part, error))
                return false;
    }
    return true;
}

static bool record_hopeless(Network *network, Sketch *sketch, const Part *part, Error *error) {
    SCOPED(text_free) Text detail = {0};
    text_format(&detail, "no variant of the stage %s is valid", testbed_stage(part->testbed));
    Trial failure = trial_failure(OUTCOME_REJECTED, detail.data);
    return sketches_fail(&network->sketches, sketch, &failure, error);
}

static bool give_first_trials(Network *network, Error *error) {
    Sketches *sketches = &network->sketches;
    SCOPED(memory_free) Sketch **fresh = memory_new(sketches->count + 1, sizeof(Sketch *));
    size_t count = 0;
    bool healthy = true;
    for (size_t i = 0; i < sketches->count && healthy; i++) {
        Sketch *sketch = sketches->list[i];
        const TrialEntry *trial = trial_index_find(network->whole.trials, &sketch->config);
        if (find_hopeless(sketch) && !sketch->broken)
            healthy = record_hopeless(network, sketch, find_hopeless(sketch), error);
        else if (sketch_is_complete(sketch) && (!trial || !trial->counts || trial->outcome == OUTCOME_REJECTED))
            fresh[count++] = sketch;
    }
    return healthy && assembly_of_leaders(sketches, fresh, count, error);
}

/* The first variants take seconds to compile. Meanwhile the GPU does what the end of the run would wait for. */
static bool take_head_start(Network *network, Error *error) {
    Testbed *task = network->whole.testbed;
    if (!network->wants_head_start)
        return true;
    network->wants_head_start = false;
    sanitizer_start_early(&network->early_sanitizer, task, network->setup.finals->sanitizing);
    return contest_prepare_baselines(task, error);
}

bool network_open_sketches(Network *network, Error *error) {
    Sketches *sketches = &network->sketches;
    bool healthy = evaluator_pause(network->evaluator, error);
    for (bool any = true; healthy && any && !must_stop(network);) {
        any = false;
        for (size_t i = 0; i < sketches->count && healthy; i++) {
            any |= !sketches->list[i]->broken && !find_hopeless(sketches->list[i]) &&
                   !sketch_is_complete(sketches->list[i]);
            healthy = find_hopeless(sketches->list[i]) || propose_where_lacking(network, sketches->list[i], error);
        }
        healthy = healthy && (!any || (take_head_start(network, error) && drain(network, INFINITY, error)));
    }
    size_t recorded = network->whole.trials->trial_count;
    healthy = healthy && give_first_trials(network, error);
    network->totals->new_trials += network->whole.trials->trial_count - recorded;
    return healthy;
}

bool network_find_first(Network *network, Error *error) {
    bool goes_on = network_trials(network) < network->budget;
    Testbed *task = network->whole.testbed;
    bool healthy = (!goes_on || precompile_starts(task, network->whole.trials, LEVEL_STARTS, error)) &&
                   (!network->wants_head_start || has_valid_whole(network) || precompile_baselines(task, error)) &&
                   network_open_sketches(network, error);
    for (size_t tried = 0; healthy && !has_valid_whole(network) && !network->whole.exhausted; tried++) {
        bool is_over = clock_now_s() >= network->deadline_s || network_trials(network) >= network->budget;
        if (interrupt_requested() ||
            (tried && is_over && !space_is_generated(network->whole.testbed->instance->space)) || tried == LEVEL_STARTS)
            break;
        healthy = propose_for_task(network, error) && drain(network, INFINITY, error) &&
                  network_open_sketches(network, error);
    }
    return healthy;
}

/* Sketches that wait for their first trial count as trials too. */
static size_t count_untried(const Network *network) {
    size_t count = 0;
    for (size_t i = 0; i < network->sketches.count; i++)
        count += !trial_index_find(network->whole.trials, &network->sketches.list[i]->config);
    return count;
}

/* So does the first trial of each of their new problems. */
static size_t count_committed(const Network *network) {
    const Parts *parts = &network->sketches.parts;
    size_t count = network_trials(network) + evaluator_pending(network->evaluator) + count_untried(network);
    for (size_t i = 1; i < parts->count; i++) {
        const Part *part = parts->list[i];
        count += !part->trials->trial_count && !part->pending && !part->exhausted && !part->source->broken &&
                 !trial_index_find(network->whole.trials, &part->source->config);
    }
    return count;
}

static bool is_starting(const Network *network) {
    const Part *whole = &network->whole;
    size_t tried = search_trial_count(whole->search);
    return !whole->exhausted && tried < whole->testbed->instance->start_count && tried < LEVEL_STARTS;
}

bool network_level_starts(Network *network, Error *error) {
    bool healthy = true;
    while (healthy && is_starting(network) && count_committed(network) < network->budget && !interrupt_requested() &&
           clock_now_s() < network->deadline_s)
        healthy = propose_for_task(network, error);
    return healthy && network_open_sketches(network, error);
}

/* Sets `*any` unless no part has a claim. */
static bool propose_batch(Network *network, size_t allowance, size_t left, bool *any, Error *error) {
    Part *whole = &network->whole;
    size_t charge = network->priority.task_charge;
    Claim claim = {0};
    Priority priority = network->priority;
    priority.task_charge += count_untried(network);
    Part *part = priority_next(&network->sketches, &priority, &claim);
    *any = part != NULL;
    if (!part)
        return true;
    double most = fmin(part->pilot && part->pilot != part ? FOLLOWER_BATCH : PILOT_BATCH, claim.most_trials);
    size_t count = (size_t)fmin(fmax(claim.fraction * (double)allowance / 2, 1), fmin(most, (double)left));
    const Sketch *source = part->source;
    for (size_t i = 0; i < count && !part->exhausted && network->priority.task_charge == charge; i++) {
        if (!(part == whole ? propose_for_task(network, error) : propose_for_stage(network, part, error)))
            return false;
        if (source && (source->broken || interrupt_requested()))
            break;
    }
    return true;
}

bool network_explore(Network *network, size_t limit, size_t ceiling, double until_s, Error *error) {
    size_t first = count_committed(network);
    bool healthy = true, any = true;
    for (size_t committed = first; healthy && (any || evaluator_pending(network->evaluator)) && committed < ceiling;
         committed = count_committed(network)) {
        if (interrupt_requested() || clock_now_s() >= until_s)
            break;
        if (network_trials(network) >= limit)
            return evaluator_pause(network->evaluator, error);
        bool has_room = evaluator_has_room(network->evaluator);
        healthy = (!has_room ||
                   propose_batch(network, limit > first ? limit - first : 1, ceiling - committed, &any, error)) &&
                  (any || precompile_leaders(&network->sketches.parts, error)) &&
                  advance(network, !has_room || (!any && evaluator_pending(network->evaluator)), error);
    }
    return healthy && drain(network, until_s, error);
}
