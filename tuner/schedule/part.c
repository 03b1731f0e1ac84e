#include "schedule/part.h"

#include <math.h>
#include <string.h>

#include "schedule/pipeline.h"
#include "space/stages.h"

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
    const Ledger *ledger = part->ledger;
    for (const LedgerEntry *entry = ledger->entries; entry && entry < ledger->entries + ledger->entry_count; entry++) {
        part->since_gain += entry->counts;
        if (!ledger_stands(ledger, entry) || entry->below_floor)
            continue;
        cJSON *record = journal_record_at(ledger->journal, entry->offset, error);
        Variant variant = {.binary_key = entry->binary_key, .cost = entry->cost};
        if (!record)
            return false;
        if (!json_get(record, "stages") && instance_read_config(part->venue->instance, record, &variant.config))
            add_variant(part, variant);
        cJSON_Delete(record);
    }
    return true;
}

bool part_record(Part *part, const Config *config, const Build *build, double measure_s, Error *error) {
    if (!ledger_record(part->ledger, config, build, measure_s, error))
        return false;
    double cost = pipeline_cost(part->venue->objective, build);
    search_observe(part->search, config, cost);
    part->since_gain++;
    if (isinf(cost))
        drop_variant(part, build->binary_key);
    else if (!build->plan.call_count)
        add_variant(part, (Variant){*config, build->binary_key, (float)cost});
    return true;
}

bool part_condemn(Part *part, const Config *config, const Trial *failure, Error *error) {
    Build build = {.trial = *failure, .binary_key = ledger_find(part->ledger, config)->binary_key};
    bool recorded = instance_plan(part->venue->instance, config, &build.arena, &build.plan, error) &&
                    part_record(part, config, &build, 0, error);
    build_release(&build);
    return recorded;
}

bool part_has_tried(const Part *part, const Config *config) {
    return ledger_find(part->ledger, config) || digest_map_get(&part->proposed, config_digest(config), NULL);
}

double part_cost(const Part *part, const Config *config) {
    const LedgerEntry *entry = ledger_find(part->ledger, config);
    return ledger_stands(part->ledger, entry) && !entry->below_floor ? entry->cost : INFINITY;
}

Part *parts_find(const Parts *parts, const char *problem) {
    for (size_t i = 1; i < parts->count; i++)
        if (text_equal(venue_stage(parts->list[i]->venue), problem))
            return parts->list[i];
    return NULL;
}

bool parts_vouch_for(const Parts *parts, const cJSON *choices, const Plan *plan) {
    for (size_t i = 0; i < plan->call_count; i++) {
        const Part *part = parts_find(parts, plan->calls[i].problem);
        Config config;
        if (!part || !stages_find_choice(choices, part->venue->instance, &config) || isinf(part_cost(part, &config)))
            return false;
    }
    return true;
}
