#include "schedule/network/network.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "schedule/interrupt.h"
#include "schedule/network/assembly.h"
#include "schedule/network/capture.h"
#include "schedule/network/guest.h"
#include "schedule/network/network_finals.h"
#include "schedule/network/network_proposals.h"
#include "schedule/network/precompile.h"
#include "schedule/network/region_cache.h"
#include "schedule/network/stage_search.h"
#include "schedule/network/transfer.h"
#include "schedule/task_search.h"

/* The parts of the budget, or of the time, after which rounds end. With no limit, each further round doubles. */
static const double ROUND_ENDS[] = {0.1, 0.3, 0.6, 1};
/* How many variants of each part are timed in place after a round; the last round has more. */
enum { DEPTH = 4, LAST_DEPTH = 8 };
/* Each method of `auto` that falls in vetting gives way to the next. */
enum { GENERATED_PASSES = 4 };
/* A round with fewer trials than this for each core is joined to the next. */
enum { ROUND_TRIALS_A_JOB = 2 };
/* An assembly between rounds is left out if it would take longer than this part of the search before it, unless it is
 * brief. Until one has been timed, it is taken to last as long as a few checkpoints. */
static const double ASSEMBLY_PART = 0.15, BRIEF_ASSEMBLY_S = 0.5, CHECKPOINTS_AN_ASSEMBLY = 4;
/* Kept back from --time for the last assembly and the finals, beyond what every task keeps: this much for each launch
 * of the reference, since baselines choose an algorithm for each call, and at most this part of the time. */
static const double RESERVE_A_STEP_S = 0.15, RESERVE_PART = 0.2;
/* With less than this left for each such launch, baselines are not begun. */
static const double BASELINES_A_STEP_S = 0.02;
/* Kept back for vetting the best network, for each of its problems. */
static const double VETTING_A_PROBLEM_S = 3, VETTING_PART = 0.5;
/* A checkpoint meets every stress set, which may cost more than a search of `auto` that has lasted less than this. */
static const double UNSAVED_S = 30;
/* With more launches in its reference, a graph's regions have work for the GPU before the task's own is compiled. */
enum { HEAD_START_STEPS = 96 };

Network *network_create(const NetworkSetup *setup) {
    const TuningSettings *tuning = setup->tuning;
    Network *network = memory_new(1, sizeof *network);
    network->setup = *setup;
    network->whole = (Part){.testbed = setup->testbed, .trials = setup->trials, .search = setup->search};
    const Space *space = setup->testbed->instance->space;
    network->priority.shard = space_has_stages(space) ? tuning->shard : WHOLE_SPACE;
    bool is_exhaustive = tuning->strategy && text_equal(tuning->strategy, "exhaustive");
    network->priority.early_stop = tuning->budget_is_default                      ? STOP_AT_FLOOR_OR_PLATEAU
                                   : tuning->budget == SIZE_MAX && !is_exhaustive ? STOP_AT_FLOOR
                                                                                  : STOP_NEVER;
    network->checkpoints_from_s =
        space_has_stages(space) ? clock_now_s() + (space_is_generated(space) ? UNSAVED_S : 0) : INFINITY;
    network->budget = tuning->budget;
    network->sketches = sketches_make(&network->whole, tuning, setup->resume);
    return network;
}

void network_free(Network *network) {
    if (!network)
        return;
    compiler_forget_anticipated(network->setup.testbed->workers->compiler, false);
    capture_close(&network->sketches);
    sketches_free(&network->sketches);
    build_release(&network->guest_outline);
    cJSON_Delete(network->untuned);
    free((void *)network->indexes);
    free(network);
}

/* Siblings share what they find, so a network needs far fewer trials than its problems would apart. */
static bool find_usual_budget(const Network *network, size_t *budget, size_t *first_problem_count, Error *error) {
    Instance *instance = network->setup.testbed->instance;
    SCOPED(arena_free) Arena arena = {0};
    SCOPED(digest_map_free) DigestMap problems = {0};
    bool planned = true;
    for (size_t i = 0; i < instance->start_count && planned; i++) {
        Plan outline;
        planned = instance_plan_chosen(instance, &instance->starts[i], NULL, &arena, &outline, error);
        for (size_t j = 0; planned && j < outline.call_count; j++)
            digest_map_put(&problems, digest_add((Digest){0}, outline.calls[j].problem), 0);
        *first_problem_count = *first_problem_count ? *first_problem_count : problems.count;
    }
    *budget = TUNING_DEFAULT_BUDGET * (size_t)ceil(sqrt(1 + (double)problems.count));
    if (space_is_generated(instance->space))
        *budget = network_generated_budget(problems.count);
    return planned;
}

static bool resume(Network *network, Error *error) {
    const Result *last = network->setup.finals->last_result;
    bool changed = !last || !digest_equal(last->provenance.context, network->setup.trials->context);
    if (!sketches_resume(&network->sketches, &changed, error))
        return false;
    size_t trial_count = network_trials(network);
    network->assembled_after =
        last && !changed && last->network.assembled_after == trial_count ? trial_count : SIZE_MAX;
    return true;
}

/* An interrupted run only puts together what it has. */
static bool assemble(Network *network, size_t depth, Error *error) {
    Sketch *contenders[CONTENDERS];
    size_t count = priority_contenders(&network->sketches, contenders, COUNT_OF(contenders));
    bool healthy = true;
    size_t done = 0;
    for (; done < count && healthy && !interrupt_requested(); done++)
        healthy = assembly_in_place(&network->sketches, contenders[done], depth, error);
    network->assembled_after = done == count ? network_trials(network) : SIZE_MAX;
    return healthy && (done || !count || assembly_of_leaders(&network->sketches, contenders, 1, error));
}

static bool can_afford_assembly(const Network *network, double allowed_s) {
    return network->assembly_s <= fmax(allowed_s, BRIEF_ASSEMBLY_S) ||
           trial_index_best_cost(network->setup.trials) <= 0;
}

static bool assemble_between_rounds(Network *network, Error *error) {
    double start_s = clock_now_s();
    if (network_is_assembled(network) || start_s < network->checkpoints_from_s ||
        !can_afford_assembly(network, ASSEMBLY_PART * (start_s - network->assembled_at_s)))
        return true;
    bool healthy =
        assemble(network, DEPTH, error) && (trial_index_best_cost(network->setup.trials) == network->checkpoint_cost ||
                                            network_checkpoint(network, error));
    network->assembled_at_s = clock_now_s();
    /* One that found little to compare says little of the next. */
    network->assembly_s = fmax(network->assembled_at_s - start_s, network->assembly_s / 2);
    return healthy;
}

static bool store_first(Network *network, Error *error) {
    double start_s = clock_now_s();
    bool stored = start_s < network->checkpoints_from_s || network_checkpoint(network, error);
    network->assembly_s = CHECKPOINTS_AN_ASSEMBLY * (clock_now_s() - start_s);
    return stored;
}

static bool has_followers(const Parts *parts) {
    for (size_t i = 1; i < parts->count; i++)
        if (parts->list[i]->pilot != parts->list[i])
            return true;
    return false;
}

/* Pilots have the first half of a round. Their followers need what they find, so that half is measured to its end. */
static bool run_round(Network *network, size_t limit, double until_s, Error *error) {
    size_t trials = network_trials(network);
    size_t half = limit == SIZE_MAX || limit < trials ? limit : trials + (limit - trials + 1) / 2;
    double half_s = (clock_now_s() + until_s) / 2;
    for (int phase = 0; phase < 2; phase++) {
        network->priority.pilots_only = phase == 0;
        size_t ceiling = !phase && has_followers(&network->sketches.parts) ? half : network->budget;
        if (!network_explore(network, phase ? limit : half, ceiling, phase ? until_s : half_s, error) ||
            !network_open_sketches(network, error))
            return false;
    }
    return true;
}

static bool is_finished(const Network *network) {
    Priority anyone = {.early_stop = network->priority.early_stop, .shard = network->priority.shard};
    return interrupt_requested() || clock_now_s() >= network->deadline_s ||
           network_trials(network) >= network->budget ||
           (!evaluator_pending(network->evaluator) && !priority_next(&network->sketches, &anyone, &(Claim){0}));
}

static bool run_rounds(Network *network, size_t usual_budget, Error *error) {
    double start_s = network->assembled_at_s = clock_now_s();
    size_t least_trials = ROUND_TRIALS_A_JOB * compiler_jobs(network->setup.testbed->workers->compiler);
    bool is_open_ended = network->budget == SIZE_MAX && isinf(network->deadline_s);
    double budget = (double)(is_open_ended ? usual_budget : network->budget);
    for (size_t round = 0; !is_finished(network); round++) {
        size_t listed = round < COUNT_OF(ROUND_ENDS) ? round : COUNT_OF(ROUND_ENDS) - 1;
        double end = ldexp(ROUND_ENDS[listed], is_open_ended ? (int)(round - listed) : 0);
        size_t limit = network->budget == SIZE_MAX && !is_open_ended ? SIZE_MAX : (size_t)ceil(end * budget);
        if (limit < network->budget && limit < network_trials(network) + least_trials)
            continue;
        if (!run_round(network, limit, start_s + end * (network->deadline_s - start_s), error) ||
            (!is_finished(network) && !assemble_between_rounds(network, error)))
            return false;
    }
    return true;
}

static void tell_siblings(void *context, const Part *part, const Config *config) {
    transfer_tell(context, part, config, part_cost(part, config));
}

static bool is_given_up(void *context, const Part *part, const Config *config) {
    return part->testbed->task && stage_search_gave_up(context, part, config->family);
}

static bool search_parts(Network *network, const SearchFrame *frame, size_t usual_budget, Error *error) {
    /* A GPU's queue is long enough for whole batches to gather, and short enough for searches to choose with fresh
     * knowledge. */
    EvaluatorPolicy policy = {.ready_a_gpu = 12,
                              .pending_a_gpu = 24,
                              .pending_a_job = 4,
                              .observe = tell_siblings,
                              .is_given_up = is_given_up,
                              .context = &network->sketches.parts};
    network->evaluator = evaluator_create(network->setup.testbed, frame, policy);
    bool had_one = trial_index_best_cost(network->setup.trials) > 0 && network->setup.finals->last_result;
    bool healthy =
        network_find_first(network, error) && (had_one || is_finished(network) || store_first(network, error)) &&
        network_level_starts(network, error) && guest_try(network, error) && run_rounds(network, usual_budget, error);
    evaluator_free(network->evaluator);
    network->evaluator = NULL;
    const Testbed *task = network->setup.testbed;
    compiler_forget_anticipated(task->workers->compiler, space_is_generated(task->instance->space));
    return healthy;
}

/* Lowering and binding them take time that their own deadline cannot cut short. */
static bool prepare_baselines(Network *network, Error *error) {
    Testbed *testbed = network->setup.testbed;
    double needed_s = BASELINES_A_STEP_S * (double)testbed->instance->problem.reference.step_count;
    if (needed_s > BRIEF_ASSEMBLY_S && clock_now_s() + needed_s > network->setup.finals->deadline_s &&
        instance_forgo_baselines(testbed->instance))
        warn_user("shape %s has no baseline: --time leaves too little for it", testbed->instance->shape.name);
    return interrupt_requested() || precompile_baselines(testbed, error);
}

/* The deeper assembly takes about twice as long, and the finals need their part of what is left. */
static bool settle(Network *network, double until_s, Error *error) {
    size_t depth = can_afford_assembly(network, (until_s - clock_now_s()) / 4) ? LAST_DEPTH : DEPTH;
    bool vets_regions = space_find_guest(network->setup.testbed->instance->space) < 0;
    return network_is_vetted(network) ||
           ((interrupt_requested() || !vets_regions || precompile_vetting(&network->sketches.parts, error)) &&
            (network_is_assembled(network) || assemble(network, depth, error)) && prepare_baselines(network, error) &&
            network_vet_best(network, error));
}

/* A task's own search is quickest with the GPU to itself, while idle cores compile for the guest. A budget or a
 * time that the user gives is shared with that instead. */
static bool search_unstaged(Network *network, const SearchFrame *frame, Error *error) {
    Part *whole = &network->whole;
    const Plan *outline = &network->guest_outline.plan;
    if (outline->call_count && !network->setup.tuning->budget_is_default)
        return true;
    return (!outline->call_count || (precompile_starts(whole->testbed, whole->trials, LEVEL_STARTS, error) &&
                                     precompile_sketch(whole->testbed, outline, error))) &&
           task_search_run(whole, frame, error);
}

bool network_search(Network *network, const SearchFrame *frame, Error *error) {
    const Problem *problem = &network->setup.testbed->instance->problem;
    if (!instance_lower_reference(network->setup.testbed->instance, error))
        return false;
    network->totals = frame->totals;
    network->setup.testbed->disqualify_stage = network_disqualify_stage;
    network->setup.testbed->context = network;
    size_t usual_budget = 0, problem_count = 0;
    if (!find_usual_budget(network, &usual_budget, &problem_count, error) || !resume(network, error))
        return false;
    const Space *space = network->setup.testbed->instance->space;
    bool has_stages = space_has_stages(space);
    double left_s = has_stages ? fmax(frame->deadline_s - clock_now_s(), 0) : 0;
    double vetting_s = fmin(VETTING_A_PROBLEM_S * (double)problem_count, VETTING_PART * left_s);
    network->deadline_s = frame->deadline_s - vetting_s -
                          fmin(RESERVE_A_STEP_S * (double)problem->reference.step_count, RESERVE_PART * left_s);
    network->setup.testbed->sanitizing_end_s = has_stages ? network->deadline_s + vetting_s : 0;
    if (network->setup.tuning->budget_is_default)
        network->budget = usual_budget;
    guest_plan(network);
    if (!has_stages && !search_unstaged(network, frame, error))
        return false;
    if (!has_stages && !network->guest_outline.plan.call_count)
        return network_brief_finals(network, error);
    network->wants_head_start = network->setup.tuning->budget_is_default && space_is_generated(space) &&
                                problem->reference.step_count <= HEAD_START_STEPS;
    bool healthy = true;
    for (size_t pass = 0; pass == 0 || (healthy && pass < GENERATED_PASSES && space_is_generated(space) &&
                                        !interrupt_requested() && trial_index_best_cost(network->setup.trials) <= 0);
         pass++)
        healthy =
            search_parts(network, frame, usual_budget, error) && settle(network, frame->deadline_s - vetting_s, error);
    sanitizer_free(&network->early_sanitizer);
    if (!healthy)
        return false;
    region_cache_write(&network->sketches.parts);
    return network_brief_finals(network, error);
}
