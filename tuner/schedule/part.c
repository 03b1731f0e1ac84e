#include "schedule/part.h"

#include <math.h>
#include <string.h>

#include "schedule/verdict.h"
#include "script/stages.h"

/* A search times to about 1%. */
static const double GAIN = 0.985;

static void drop_variant(Part *part, Digest binary_key) {
    for (size_t i = 0; i < part->variant_count; i++)
        if (digest_equal(part->variants[i].binary_key, binary_key))
            memmove(&part->variants[i], &part->variants[i + 1], (--part->variant_count - i) * sizeof(Variant));
}

static void add_variant(Part *part, Variant variant) {
    bool gains = !part->variant_count || variant.cost < GAIN * part->variants[0].cost;
    part->since_gain = gains ? 0 : part->since_gain;
    for (size_t i = 0; i < part->variant_count; i++)
        if (digest_equal(part->variants[i].binary_key, variant.binary_key))
            return;
    ARRAY_PUSH(part->variants, part->variant_count, part->variant_capacity, variant);
    size_t at = part->variant_count - 1;
    for (; at && part->variants[at - 1].cost > variant.cost; at--)
        part->variants[at] = part->variants[at - 1];
    part->variants[at] = variant;
}

bool part_load(Part *part, Error *error) {
    const TrialIndex *trials = part->trials;
    for (const TrialEntry *entry = trials->entries; entry && entry < trials->entries + trials->entry_count; entry++) {
        part->since_gain += entry->counts;
        if (!trial_index_stands(trials, entry) || entry->below_floor)
            continue;
        SCOPED(json_free) cJSON *record = journal_record_at(trials->journal, entry->offset, error);
        Variant variant = {.binary_key = entry->binary_key, .cost = entry->cost};
        if (!record)
            return false;
        if (!json_get(record, "stages") && instance_read_config(part->testbed->instance, record, &variant.config))
            add_variant(part, variant);
    }
    return true;
}

/* Nothing else looks at a part's variants, and a lone search may have a million. */
static bool is_in_network(const Part *part) {
    return part->testbed->task || part->testbed->instance->space->stage_count;
}

bool part_record(Part *part, const Config *config, const Build *build, double measure_s, Error *error) {
    if (!trial_index_record(part->trials, config, build, measure_s, error))
        return false;
    double cost = verdict_cost(part->testbed->objective, build);
    search_observe(part->search, config, cost);
    part->since_gain++;
    if (isinf(cost))
        drop_variant(part, build->binary_key);
    else if (is_in_network(part) && !build->plan.call_count)
        add_variant(part, (Variant){*config, build->binary_key, (float)cost});
    return true;
}

bool part_disqualify(Part *part, const Config *config, const Trial *failure, Error *error) {
    SCOPED(build_release) Build build = {.trial = *failure,
                                         .binary_key = trial_index_find(part->trials, config)->binary_key};
    return instance_plan(part->testbed->instance, config, &build.arena, &build.plan, error) &&
           part_record(part, config, &build, 0, error);
}

bool part_has_tried(const Part *part, const Config *config) {
    return trial_index_find(part->trials, config) || digest_map_get(&part->proposed, config_digest(config), NULL);
}

double part_cost(const Part *part, const Config *config) {
    const TrialEntry *entry = trial_index_find(part->trials, config);
    return trial_index_stands(part->trials, entry) && !entry->below_floor ? entry->cost : INFINITY;
}

Part *parts_find(const Parts *parts, const char *problem) {
    for (size_t i = 1; i < parts->count; i++)
        if (text_equal(testbed_stage(parts->list[i]->testbed), problem))
            return parts->list[i];
    return NULL;
}

bool parts_vouch_for(const Parts *parts, const cJSON *choices, const Plan *plan) {
    for (size_t i = 0; i < plan->call_count; i++) {
        const Part *part = parts_find(parts, plan->calls[i].problem);
        Config config;
        if (!part || !stages_find_choice(choices, part->testbed->instance, &config) || isinf(part_cost(part, &config)))
            return false;
    }
    return true;
}

size_t parts_count_trials(const Parts *parts, size_t *outcome_counts) {
    size_t count = 0;
    for (size_t i = 0; i < parts->count; i++)
        count += trial_index_total((const TrialIndex *const[]){parts->list[i]->trials}, 1, outcome_counts);
    return count;
}
