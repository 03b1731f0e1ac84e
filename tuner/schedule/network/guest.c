#include "schedule/network/guest.h"

#include "base/clock.h"
#include "schedule/interrupt.h"
#include "schedule/network/network_proposals.h"
#include "schedule/network/precompile.h"

/* The most that the first plan may take of the budget, of the search's time, and of the GPU's memory between its
 * regions, each of which must fit beside its reference. */
static const double BUDGET_PART = 0.125, TIME_PART = 0.35, MEMORY_PART = 0.03;
/* About how long a region's first trial takes, with its compiles. */
static const double FIRST_TRIAL_S = 0.3;

/* One for each problem, and one for the whole. */
static size_t count_first_trials(const Plan *outline) {
    size_t count = 1;
    for (size_t i = 0; i < outline->call_count; i++)
        count += plan_is_first_call(outline, &outline->calls[i]);
    return count;
}

static bool is_affordable(const Network *network, const Plan *outline) {
    double trials = (double)count_first_trials(outline), scratch_bytes = 0;
    for (size_t i = 0; i < outline->scratch_count; i++)
        scratch_bytes += (double)outline->scratch_bytes[i];
    return (network->setup.tuning->budget_is_default || trials <= BUDGET_PART * (double)network->budget) &&
           trials * FIRST_TRIAL_S <= TIME_PART * (network->deadline_s - clock_now_s()) &&
           scratch_bytes <= MEMORY_PART * (double)network->setup.testbed->instance->device.memory_bytes;
}

void guest_plan(Network *network) {
    Instance *instance = network->setup.testbed->instance;
    int family = space_find_guest(instance->space);
    network->guest = (Config){.family = (uint16_t)family};
    if (family < 0 || !domain_allows(instance->domains[family], &network->guest))
        return;
    Build *outline = &network->guest_outline;
    Error why;
    bool planned = instance_plan_chosen(instance, &network->guest, NULL, &outline->arena, &outline->plan, &why);
    if (!planned)
        warn_user("shape %s: `auto` is left out: %s", instance->shape.name, why.message);
    if (!planned || !is_affordable(network, &outline->plan))
        outline->plan = (Plan){0};
}

static Sketch *find_sketch(const Network *network) {
    for (size_t i = 0; i < network->sketches.count; i++)
        if (config_compare(&network->sketches.list[i]->config, &network->guest) == 0)
            return network->sketches.list[i];
    return NULL;
}

bool guest_try(Network *network, Error *error) {
    Build *outline = &network->guest_outline;
    if (!outline->plan.call_count)
        return true;
    size_t first_trials = count_first_trials(&outline->plan);
    bool extends = network->setup.tuning->budget_is_default;
    Sketch *sketch = find_sketch(network);
    if (!sketch) {
        if (interrupt_requested() || clock_now_s() >= network->deadline_s ||
            (!extends && network_trials(network) + first_trials > network->budget))
            return true;
        if (!precompile_sketch(network->setup.testbed, &outline->plan, error) ||
            !(sketch = sketches_add(&network->sketches, &network->guest, outline, error)) ||
            !network_open_sketches(network, error))
            return false;
    }
    if (extends)
        network->budget += priority_is_outclassed(&network->sketches, sketch, network->priority.early_stop)
                               ? first_trials
                               : network_generated_budget(sketch->part_count);
    return true;
}
