#include "schedule/network/network_finals.h"

#include <math.h>

#include "schedule/interrupt.h"
#include "schedule/network/assembly.h"
#include "schedule/network/breakdown.h"
#include "script/stages.h"

bool network_vet_best(Network *network, Error *error) {
    Sketch *contenders[CONTENDERS];
    size_t count = priority_contenders(&network->sketches, contenders, COUNT_OF(contenders));
    bool healthy = true, was_assembled = network_is_assembled(network), passed = false;
    for (size_t i = 0; i < count && healthy && !passed && !interrupt_requested(); i++) {
        /* The finals vet it if it wins, and have the script's own families to fall back on. */
        if (space_is_guest(network->setup.testbed->instance->space, contenders[i]->config.family))
            continue;
        healthy = assembly_vet(&network->sketches, contenders[i], network->setup.finals->sanitizing, error);
        passed = isfinite(sketch_cost(&network->sketches, contenders[i]));
    }
    healthy = healthy && assembly_mend(&network->sketches, error);
    network->assembled_after = was_assembled ? network_trials(network) : SIZE_MAX;
    return healthy;
}

/* A race may show at one size and not at another, so every problem of the stage loses the variant. */
bool network_disqualify_stage(void *network, const cJSON *choice, const Trial *failure, Error *error) {
    const Parts *parts = &((Network *)network)->sketches.parts;
    for (size_t i = 1; i < parts->count; i++) {
        Part *part = parts->list[i];
        Instance *stage = part->testbed->instance;
        Config config;
        if (text_equal(stage->space->name, json_string(choice, "stage", "")) &&
            instance_read_config(stage, choice, &config) && isfinite(part_cost(part, &config)) &&
            !part_disqualify(part, &config, failure, error))
            return false;
    }
    return true;
}

bool network_is_vetted(const Network *network) {
    const FinalsSettings *finals = network->setup.finals;
    const Result *last = finals->last_result;
    return last && !last->provisional && !finals->retime && !network->totals->new_trials &&
           network_is_assembled(network) && sanitize_is_satisfied(finals->sanitizing, last);
}

static const char *find_objection(void *context, const cJSON *entry) {
    const Parts *parts = &((const Network *)context)->sketches.parts;
    for (size_t i = 1; i < parts->count; i++) {
        const Part *part = parts->list[i];
        Config config;
        const TrialEntry *trial = stages_find_choice(result_entry(entry).stages, part->testbed->instance, &config)
                                      ? trial_index_find(part->trials, &config)
                                      : NULL;
        if (trial && digest_is_set(trial->binary_key) && !trial_index_stands(part->trials, trial))
            return arena_format(&part->testbed->instance->arena, "its variant of the stage %s has failed",
                                testbed_stage(part->testbed));
    }
    return NULL;
}

static bool describe(void *context, const Contestant *winner, Arena *arena, ResultNetwork *description, Error *error) {
    const Network *network = context;
    description->assembled_after = network->assembled_after;
    return !winner->build.plan.call_count || breakdown_add(&network->sketches.parts, winner, arena, description, error);
}

static bool find_untuned(Network *network, Error *error) {
    Instance *instance = network->setup.testbed->instance;
    cJSON_Delete(network->untuned);
    network->untuned = NULL;
    for (size_t i = 0; i < network->sketches.count; i++) {
        const Sketch *sketch = network->sketches.list[i];
        if (!instance->default_config || config_compare(&sketch->config, instance->default_config) != 0)
            continue;
        SCOPED(json_free) cJSON *choices = stages_default_choices(instance, &sketch->outline.plan, error);
        if (!choices)
            return false;
        if (parts_vouch_for(&network->sketches.parts, choices, &sketch->outline.plan))
            network->untuned = stages_entry(instance, &sketch->config, choices, instance->space->has_unlisted_values);
    }
    return true;
}

bool network_brief_finals(Network *network, Error *error) {
    const Parts *parts = &network->sketches.parts;
    network->indexes = memory_resize((void *)network->indexes, parts->count, sizeof(TrialIndex *));
    for (size_t i = 0; i < parts->count; i++)
        network->indexes[i] = parts->list[i]->trials;
    bool found = find_untuned(network, error);
    network->stages =
        (FinalsStages){network->indexes, parts->count, network->untuned, network, find_objection, describe};
    network->setup.finals->stages = &network->stages;
    return found;
}

bool network_checkpoint(Network *network, Error *error) {
    if (!network_brief_finals(network, error))
        return false;
    FinalsSettings settings = *network->setup.finals;
    settings.hurried = settings.provisional = true;
    settings.retime = settings.profile = false;
    bool reused = false;
    Result *result = finals_run(network->setup.testbed, network->setup.trials, &settings, &reused, error);
    network->checkpoint_cost = trial_index_best_cost(network->setup.trials);
    bool stored = result != NULL;
    result_free(result);
    return stored;
}
