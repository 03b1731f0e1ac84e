/* A network's side of the finals, and the results that it stores on the way. */
#include "schedule/breakdown.h"
#include "schedule/network_state.h"
#include "space/stages.h"

static const char *find_objection(void *context, const cJSON *entry) {
    const Parts *parts = &((const Network *)context)->layouts.parts;
    for (size_t i = 1; i < parts->count; i++) {
        const Part *part = parts->list[i];
        Config config;
        const LedgerEntry *trial = stages_find_choice(json_get(entry, "stages"), part->venue->instance, &config)
                                       ? ledger_find(part->ledger, &config)
                                       : NULL;
        if (trial && digest_is_set(trial->binary_key) && !ledger_stands(part->ledger, trial))
            return arena_format(&part->venue->instance->arena, "its variant of the stage %s has failed",
                                venue_stage(part->venue));
    }
    return NULL;
}

static bool describe(void *context, const Contestant *winner, cJSON *object, Error *error) {
    const Network *network = context;
    if (network->assembled_after != SIZE_MAX)
        json_set_integer(object, "assembled_after", (int64_t)network->assembled_after);
    return !winner->build.plan.call_count || breakdown_add(&network->layouts.parts, winner, object, error);
}

static bool find_untuned(Network *network, Error *error) {
    Instance *instance = network->setup.venue->instance;
    cJSON_Delete(network->untuned);
    network->untuned = NULL;
    for (size_t i = 0; i < network->layouts.count; i++) {
        const Layout *layout = network->layouts.list[i];
        if (!instance->default_config || config_compare(&layout->config, instance->default_config) != 0)
            continue;
        cJSON *choices = stages_default_choices(instance, &layout->outline.plan, error);
        if (!choices)
            return false;
        if (parts_vouch_for(&network->layouts.parts, choices, &layout->outline.plan)) {
            network->untuned = stages_entry(instance, &layout->config, choices);
            json_set_bool(network->untuned, "unlisted_values", instance->space->has_unlisted_values);
        } else {
            cJSON_Delete(choices);
        }
    }
    return true;
}

bool network_brief_finals(Network *network, Error *error) {
    const Parts *parts = &network->layouts.parts;
    network->ledgers = memory_resize((void *)network->ledgers, parts->count, sizeof(Ledger *));
    for (size_t i = 0; i < parts->count; i++)
        network->ledgers[i] = parts->list[i]->ledger;
    bool found = find_untuned(network, error);
    network->stages =
        (FinalsStages){network->ledgers, parts->count, network->untuned, network, find_objection, describe};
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
    Result *result = finals_run(network->setup.venue, network->setup.ledger, &settings, &reused, error);
    bool stored = result != NULL;
    network->checkpoint_cost = ledger_best_cost(network->setup.ledger);
    result_free(result);
    return stored;
}
