#include "schedule/network/precompile.h"

#include <math.h>

#include "base/clock.h"
#include "script/stages.h"

/* Planning ahead holds up the first network once it outlasts that network's own compiles, which is about this. */
static const double PLANNING_LIMIT_S = 0.3;
/* Of a stage's starts, which are its families' defaults and its hints. */
enum { STAGE_STARTS = 4, REGION_STARTS = 16 };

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

static bool anticipate_stage_starts(const Testbed *task, const Plan *outline, size_t budget, double until_s,
                                    Error *error) {
    bool healthy = true;
    size_t problems = 0;
    for (size_t i = 0; i < outline->call_count; i++)
        problems += plan_is_first_call(outline, &outline->calls[i]);
    for (size_t i = 0; healthy && i < outline->call_count && clock_now_s() < until_s; i++) {
        if (!plan_is_first_call(outline, &outline->calls[i]))
            continue;
        Instance *stage = stages_open(task->instance, &outline->calls[i], error);
        healthy = stage != NULL;
        size_t limit = healthy && stage->space->is_template
                           ? (size_t)fmin(REGION_STARTS, (double)(budget - 1) / (double)problems)
                           : STAGE_STARTS;
        for (size_t j = 0; healthy && j < stage->start_count && j < limit && clock_now_s() < until_s; j++)
            healthy = anticipate_variant(task, stage, &stage->starts[j], error);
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

bool precompile_starts(Testbed *task, const TrialIndex *trials, size_t count, size_t budget, Error *error) {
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
        healthy = anticipate_stage_starts(task, &outlines[i], budget, until_s, error);
    return healthy;
}
