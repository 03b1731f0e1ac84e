#include "schedule/network/precompile.h"

#include <math.h>

#include "base/clock.h"
#include "schedule/finals/probe.h"
#include "schedule/network/stage_search.h"
#include "script/stages.h"

/* Planning ahead holds up the first network once it outlasts that network's own compiles, which is about this. */
static const double PLANNING_LIMIT_S = 0.3;
/* Of a stage's starts, which are its families' defaults and its hints. */
enum { STAGE_STARTS = 4 };
/* The fewest trials that a region with a large share gets by default. */
enum { REGION_TRIALS = 11 };
/* With so few regions there are cores to spare, and whatever leads is compiled for vetting at once. */
enum { FEW_REGIONS = 4 };
/* So many of a region's leaders, if they are this close, may each turn out the fastest in place. */
enum { VETTED_LEADERS = 3 };
static const double TIED = 1.03;

static bool anticipate(const Testbed *task, const Plan *plan, bool essential, Error *error) {
    const Device *device = &task->instance->device;
    SCOPED(text_free) Text why = {0};
    size_t count = device_accepts(device, plan, &why) ? plan->unit_count : 0;
    for (size_t i = 0; i < count; i++)
        compiler_anticipate(task->workers->compiler, &plan->units[i], device, essential);
    return compiler_advance(task->workers->compiler, error);
}

static bool anticipate_variant(const Testbed *task, Instance *stage, const Config *config, Error *error) {
    SCOPED(arena_free) Arena arena = {0};
    Plan plan;
    return instance_plan(stage, config, &arena, &plan, error) && anticipate(task, &plan, false, error);
}

static bool anticipate_disturbed(const Testbed *task, Instance *region, const Config *config, Error *error) {
    Plan plan;
    if (!instance_plan(region, config, &region->arena, &plan, error))
        return false;
    probe_disturb(&plan, &region->arena);
    return anticipate(task, &plan, true, error);
}

bool precompile_sketch(const Testbed *task, const Plan *outline, Error *error) {
    bool healthy = anticipate(task, outline, outline->call_count > 0, error);
    for (size_t i = 0; healthy && i < outline->call_count; i++) {
        if (!plan_is_first_call(outline, &outline->calls[i]))
            continue;
        Instance *stage = stages_open(task->instance, &outline->calls[i], error);
        const Config *untuned = NULL;
        healthy = stage && stages_default(stage, &untuned, error) && instance_lower_reference(stage, error) &&
                  (!stage->problem.has_reference || anticipate(task, &stage->problem.reference, true, error)) &&
                  (!untuned || anticipate_variant(task, stage, untuned, error));
    }
    return healthy;
}

static bool anticipate_stage_starts(const Testbed *task, const Plan *outline, double until_s, Error *error) {
    bool healthy = true;
    for (size_t i = 0; healthy && i < outline->call_count && clock_now_s() < until_s; i++) {
        if (!plan_is_first_call(outline, &outline->calls[i]))
            continue;
        Instance *stage = stages_open(task->instance, &outline->calls[i], error);
        healthy = stage != NULL;
        size_t limit = healthy && !stage->space->is_template ? STAGE_STARTS : 0;
        for (size_t j = 0; healthy && j < limit && j < stage->start_count && clock_now_s() < until_s; j++)
            healthy = anticipate_variant(task, stage, &stage->starts[j], error);
    }
    return healthy;
}

bool precompile_regions(const Parts *parts, const Sketch *sketch, size_t budget, Error *error) {
    const Testbed *task = parts->list[0]->testbed;
    SCOPED(arena_free) Arena arena = {0};
    Config(*lists)[REGION_TRIALS] = arena_new(&arena, sketch->part_count, sizeof *lists);
    size_t *counts = arena_new(&arena, sketch->part_count, sizeof *counts);
    double until_s = clock_now_s() + PLANNING_LIMIT_S,
           each = fmax((double)(budget - 1) / (double)sketch->part_count, 1);
    bool healthy = true;
    for (size_t rank = 0; rank < REGION_TRIALS; rank++) {
        for (size_t i = 0; healthy && i < sketch->part_count && clock_now_s() < until_s; i++) {
            Part *part = sketch->parts[i];
            Instance *region = part->testbed->instance;
            if (!rank && region->space->is_template) {
                counts[i] = (size_t)fmin(REGION_TRIALS, each);
                healthy = stage_search_foresee(parts, part, lists[i], &counts[i], error);
            }
            if (healthy && rank < counts[i])
                healthy = anticipate_variant(task, region, &lists[i][rank], error) &&
                          (rank || sketch->part_count > FEW_REGIONS ||
                           anticipate_disturbed(task, region, &lists[i][rank], error));
        }
    }
    return healthy;
}

bool precompile_leaders(const Parts *parts, Error *error) {
    const Testbed *task = parts->list[0]->testbed;
    bool healthy = true;
    for (size_t i = 1; healthy && i < parts->count && parts->count <= 1 + FEW_REGIONS; i++) {
        const Part *part = parts->list[i];
        Instance *region = part->testbed->instance;
        if (region->space->is_template && part->variant_count &&
            compiler_first_sight(task->workers->compiler, part->variants[0].binary_key))
            healthy = anticipate_disturbed(task, region, &part->variants[0].config, error);
    }
    return healthy;
}

bool precompile_vetting(const Parts *parts, Error *error) {
    const Testbed *task = parts->list[0]->testbed;
    bool healthy = true;
    for (size_t rank = 0; rank < VETTED_LEADERS; rank++) {
        for (size_t i = 1; healthy && i < parts->count; i++) {
            const Part *part = parts->list[i];
            Instance *region = part->testbed->instance;
            if (!region->space->is_template || rank >= part->variant_count ||
                (rank &&
                 (testbed_is_costly(part->testbed) || part->variants[rank].cost > TIED * part->variants[0].cost)))
                continue;
            healthy = anticipate_disturbed(task, region, &part->variants[rank].config, error);
        }
    }
    return healthy;
}

bool precompile_baselines(const Testbed *task, Error *error) {
    Instance *instance = task->instance;
    bool healthy = instance_lower_baselines(instance, error);
    for (size_t i = 0; healthy && i < instance->baseline_count; i++)
        healthy = anticipate(task, &instance->baselines[i], true, error);
    return healthy;
}

bool precompile_starts(Testbed *task, const TrialIndex *trials, size_t count, Error *error) {
    Instance *instance = task->instance;
    SCOPED(arena_free) Arena arena = {0};
    Plan *outlines = arena_new(&arena, count + 1, sizeof *outlines);
    double until_s = clock_now_s() + PLANNING_LIMIT_S;
    size_t planned = 0;
    bool healthy = true, compiled = false;
    for (size_t i = 0; healthy && i <= count && i <= instance->start_count && clock_now_s() < until_s; i++) {
        const Config *config = i ? &instance->starts[i - 1] : instance->default_config;
        if (!config || trial_index_find(trials, config) ||
            (i && instance->default_config && config_compare(config, instance->default_config) == 0))
            continue;
        Plan *outline = &outlines[planned++];
        healthy = testbed_compile(task, &compiled, error) &&
                  instance_plan_chosen(instance, config, NULL, &arena, outline, error) &&
                  precompile_sketch(task, outline, error);
    }
    for (size_t i = 0; healthy && i < planned; i++)
        healthy = anticipate_stage_starts(task, &outlines[i], until_s, error);
    return healthy;
}
