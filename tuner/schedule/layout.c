#include "schedule/layout.h"

#include <math.h>
#include <stdlib.h>

#include "schedule/binary_keys.h"
#include "schedule/siblings.h"
#include "space/stages.h"

static Part *whole_of(const Layouts *layouts) {
    return layouts->parts.list[0];
}

/* In the network a stage finds what the one before wrote in the cache, so it is timed warm, and always by its span. */
static Part *add_part(Layouts *layouts, Instance *stage) {
    const Part *whole = whole_of(layouts);
    Part *part = arena_new(&stage->arena, 1, sizeof *part);
    part->venue = arena_new(&stage->arena, 1, sizeof *part->venue);
    part->ledger = arena_new(&stage->arena, 1, sizeof *part->ledger);
    *part->venue = (Venue){.rig = whole->venue->rig,
                           .stations = whole->venue->stations,
                           .station_count = whole->venue->station_count,
                           .instance = stage,
                           .cache = CACHE_WARM,
                           .timer = whole->venue->timer,
                           .objective = OBJECTIVE_TIME,
                           .task = whole->venue->instance};
    /* The audit is of the stage's declaration, which all its problems share. */
    for (size_t i = 1; i < layouts->parts.count; i++)
        part->venue->unaudited |= layouts->parts.list[i]->venue->instance->space == stage->space;
    ARRAY_PUSH(layouts->parts.list, layouts->parts.count, layouts->parts.capacity, part);
    siblings_welcome(&layouts->parts, layouts->winners);
    return part;
}

static void clear_part(Part *part) {
    search_free(part->search);
    ledger_free(part->ledger);
    digest_map_free(&part->proposed);
    part->search = NULL;
    part->variant_count = part->since_gain = part->deferred_count = 0;
    part->exhausted = false;
}

/* Trials on other inputs do not count, so the part starts over from those that the journal has for these. */
static bool move_in(Layouts *layouts, Part *part, Layout *home, Digest upstream, Error *error) {
    Instance *stage = part->venue->instance;
    const Ledger *task_ledger = whole_of(layouts)->ledger;
    clear_part(part);
    part->home = home;
    stages_set_network_inputs(stage, upstream, layouts->inputs_path, &layouts->inputs_bytes);
    *part->ledger = (Ledger){.venue = part->venue,
                             .journal = task_ledger->journal,
                             .context = venue_context(part->venue),
                             .started_s = task_ledger->started_s};
    part->search =
        search_create(&(SearchSetup){layouts->strategy, stage->domains, stage->space->family_count,
                                     layouts->seed + digest_add((Digest){0}, stage->shape.name).low, SIZE_MAX},
                      error);
    if (!part->search || !history_resume(part->ledger, part->search, &layouts->history, error) ||
        !part_load(part, error))
        return false;
    siblings_exchange(&layouts->parts, part);
    return true;
}

/* Gives a home to those of its parts that have none. */
static bool house_parts(Layouts *layouts, Layout *layout, Error *error) {
    const Plan *outline = &layout->outline.plan;
    const Venue *task = whole_of(layouts)->venue;
    Digest upstream = digest_join(problem_key(&task->instance->problem), task->reference_key);
    for (size_t i = 0; i < outline->call_count; i++) {
        Part *part = layout->parts[layout->part_of_call[i]];
        Plan before = stages_steps_before(outline, i);
        Digest steps_key;
        if (!binary_key_find(layouts->history.store, task, &before, &steps_key, error) ||
            !binary_key_of_reference(layouts->history.store, part->venue, error))
            return false;
        upstream = digest_join(digest_join(upstream, steps_key), part->venue->reference_key);
        upstream = stages_extend_key(upstream, &outline->calls[i], part->venue->instance);
        if ((!part->home || (part->home->broken && !part->captured)) &&
            !move_in(layouts, part, layout, upstream, error))
            return false;
    }
    return true;
}

Layout *layouts_add(Layouts *layouts, const Config *config, Build *outline, Error *error) {
    Layout *layout = memory_new(1, sizeof *layout);
    *layout = (Layout){.config = *config, .outline = *outline};
    *outline = (Build){0};
    ARRAY_PUSH(layouts->list, layouts->count, layouts->capacity, layout);
    const Plan *plan = &layout->outline.plan;
    Arena *arena = &layout->outline.arena;
    layout->parts = arena_new(arena, plan->call_count, sizeof(Part *));
    layout->call_counts = arena_new(arena, plan->call_count, sizeof(size_t));
    layout->part_of_call = arena_new(arena, plan->call_count, sizeof(size_t));
    layout->accepted = arena_new(arena, plan->call_count, sizeof(Config));
    for (size_t i = 0; i < plan->call_count; i++) {
        Part *part = parts_find(&layouts->parts, plan->calls[i].problem);
        Instance *stage = stages_open(whole_of(layouts)->venue->instance, &plan->calls[i], error);
        if (!stage)
            return NULL;
        size_t place = 0;
        while (place < layout->part_count && layout->parts[place] != part)
            place++;
        if (place == layout->part_count)
            layout->parts[layout->part_count++] = part ? part : add_part(layouts, stage);
        layout->call_counts[place]++;
        layout->part_of_call[i] = place;
    }
    return house_parts(layouts, layout, error) ? layout : NULL;
}

bool layouts_break(Layouts *layouts, Layout *layout, Error *error) {
    layout->broken = true;
    for (size_t i = 0; i < layouts->count; i++)
        if (!layouts->list[i]->broken && !house_parts(layouts, layouts->list[i], error))
            return false;
    return true;
}

bool layouts_fail(Layouts *layouts, Layout *layout, const Trial *failure, Error *error) {
    Part *whole = whole_of(layouts);
    Build build = {.trial = *failure};
    bool recorded = (ledger_find(whole->ledger, &layout->config) && !layout->broken) ||
                    (instance_plan(whole->venue->instance, &layout->config, &build.arena, &build.plan, error) &&
                     part_record(whole, &layout->config, &build, 0, error));
    build_release(&build);
    return recorded;
}

/* Layouts come back in the order of their first trials, which gives each part the home that it had. */
static bool resume_layout(void *context, const cJSON *record, int64_t offset, Error *error) {
    (void)offset;
    Layouts *layouts = context;
    const Part *whole = whole_of(layouts);
    Config config;
    if (!json_get(record, "stages") || !instance_read_config(whole->venue->instance, record, &config) ||
        !ledger_find(whole->ledger, &config))
        return true;
    for (size_t i = 0; i < layouts->count; i++)
        if (config_compare(&layouts->list[i]->config, &config) == 0)
            return true;
    Build outline = {0};
    bool planned = instance_plan_chosen(whole->venue->instance, &config, NULL, &outline.arena, &outline.plan, error);
    Layout *layout = planned ? layouts_add(layouts, &config, &outline, error) : NULL;
    build_release(&outline);
    const LedgerEntry *latest = ledger_find(whole->ledger, &config);
    bool was_broken = !digest_is_set(latest->binary_key) && latest->outcome != OUTCOME_REJECTED &&
                      latest->outcome != OUTCOME_COMPILE_TIMEOUT;
    return layout && (!was_broken || layouts_break(layouts, layout, error));
}

static bool resume_choices(Layouts *layouts, Layout *layout, bool *changed, Error *error) {
    Ledger *ledger = whole_of(layouts)->ledger;
    const LedgerEntry *latest = ledger_find(ledger, &layout->config);
    if (!ledger_stands(ledger, latest))
        return true;
    cJSON *record = journal_record_at(ledger->journal, latest->offset, error);
    bool holds = record != NULL;
    for (size_t i = 0; holds && i < layout->part_count; i++)
        holds =
            stages_find_choice(json_get(record, "stages"), layout->parts[i]->venue->instance, &layout->accepted[i]) &&
            isfinite(part_cost(layout->parts[i], &layout->accepted[i]));
    if (!holds)
        ledger_retract(ledger, &layout->config);
    *changed |= !holds;
    bool read = record != NULL;
    cJSON_Delete(record);
    return read;
}

bool layouts_resume(Layouts *layouts, bool *changed, Error *error) {
    Part *whole = whole_of(layouts);
    bool resumed =
        part_load(whole, error) &&
        journal_index_visit(&layouts->history.store->index, whole->ledger->context, resume_layout, layouts, error);
    for (size_t i = 0; resumed && i < layouts->count; i++)
        resumed = resume_choices(layouts, layouts->list[i], changed, error);
    return resumed;
}

void layouts_free(Layouts *layouts) {
    for (size_t i = 0; i < layouts->parts.count; i++) {
        Part *part = layouts->parts.list[i];
        if (i) {
            clear_part(part);
            venue_close(part->venue);
        }
        digest_map_free(&part->proposed);
        free(part->variants);
        free(part->wishes);
        free(part->deferred);
    }
    for (size_t i = 0; i < layouts->count; i++) {
        build_release(&layouts->list[i]->outline);
        free(layouts->list[i]);
    }
    free(layouts->parts.list);
    free(layouts->list);
}

bool layout_is_complete(const Layout *layout) {
    for (size_t i = 0; i < layout->part_count; i++)
        if (!layout->parts[i]->variant_count)
            return false;
    return !layout->broken;
}

double layout_cost(const Layouts *layouts, const Layout *layout) {
    return part_cost(whole_of(layouts), &layout->config);
}

double layout_best_sum_ns(const Layout *layout) {
    double sum_ns = 0;
    for (size_t i = 0; i < layout->part_count; i++)
        sum_ns += (double)layout->call_counts[i] * layout->parts[i]->variants[0].cost;
    return sum_ns;
}

double layout_estimate(const Layouts *layouts, const Layout *layout) {
    double cost = layout_cost(layouts, layout), accepted_ns = 0;
    if (isinf(cost) || !layout_is_complete(layout))
        return INFINITY;
    for (size_t i = 0; i < layout->part_count; i++)
        accepted_ns += (double)layout->call_counts[i] * part_cost(layout->parts[i], &layout->accepted[i]);
    if (isinf(accepted_ns))
        return cost;
    double best_ns = layout_best_sum_ns(layout),
           span_ns = ledger_find(whole_of(layouts)->ledger, &layout->config)->span_ns;
    return cost * fmax(1 - (accepted_ns - best_ns) / span_ns, best_ns / accepted_ns);
}
