/* A network's side of the finals, and the results that it stores on the way. */
#include "schedule/network/breakdown.h"
#include "schedule/network/network_state.h"
#include "script/stages.h"

static const char *find_objection(void *context, const cJSON *entry) {
    const Parts *parts = &((const Network *)context)->sketches.parts;
    for (size_t i = 1; i < parts->count; i++) {
        const Part *part = parts->list[i];
        Config config;
        const TrialEntry *trial = stages_find_choice(json_get(entry, "stages"), part->testbed->instance, &config)
                                      ? trial_index_find(part->trials, &config)
                                      : NULL;
        if (trial && digest_is_set(trial->binary_key) && !trial_index_stands(part->trials, trial))
            return arena_format(&part->testbed->instance->arena, "its variant of the stage %s has failed",
                                testbed_stage(part->testbed));
    }
    return NULL;
}

static bool describe(void *context, const Contestant *winner, cJSON *object, Error *error) {
    const Network *network = context;
    if (network->assembled_after != SIZE_MAX)
        json_set_integer(object, "assembled_after", (int64_t)network->assembled_after);
    return !winner->build.plan.call_count || breakdown_add(&network->sketches.parts, winner, object, error);
}

static bool find_untuned(Network *network, Error *error) {
    Instance *instance = network->setup.testbed->instance;
    cJSON_Delete(network->untuned);
    network->untuned = NULL;
    for (size_t i = 0; i < network->sketches.count; i++) {
        const Sketch *sketch = network->sketches.list[i];
        if (!instance->default_config || config_compare(&sketch->config, instance->default_config) != 0)
            continue;
        cJSON *choices = stages_default_choices(instance, &sketch->outline.plan, error);
        if (!choices)
            return false;
        if (parts_vouch_for(&network->sketches.parts, choices, &sketch->outline.plan)) {
            network->untuned = stages_entry(instance, &sketch->config, choices);
            json_set_bool(network->untuned, "unlisted_values", instance->space->has_unlisted_values);
        } else {
            cJSON_Delete(choices);
        }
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
    bool stored = result != NULL;
    network->checkpoint_cost = trial_index_best_cost(network->setup.trials);
    result_free(result);
    return stored;
}
