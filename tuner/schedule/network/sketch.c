#include "schedule/network/sketch.h"

#include <math.h>
#include <stdlib.h>

#include "schedule/binary_keys.h"
#include "schedule/network/region_cache.h"
#include "schedule/network/transfer.h"
#include "script/stages.h"

Sketches sketches_make(Part *whole, const TuningSettings *tuning, const ResumeSettings *resume) {
    Sketches sketches = {.tuning = tuning, .resume = *resume};
    ARRAY_PUSH(sketches.parts.list, sketches.parts.count, sketches.parts.capacity, whole);
    return sketches;
}

static Part *whole_of(const Sketches *sketches) {
    return sketches->parts.list[0];
}

/* In the network a stage finds what the one before wrote in the cache, so it is timed warm, and always by its span. */
static Part *add_part(Sketches *sketches, Instance *stage) {
    const Part *whole = whole_of(sketches);
    Part *part = arena_new(&stage->arena, 1, sizeof *part);
    part->testbed = arena_new(&stage->arena, 1, sizeof *part->testbed);
    part->trials = arena_new(&stage->arena, 1, sizeof *part->trials);
    *part->testbed = testbed_within(whole->testbed, stage, stage->is_cold ? whole->testbed->cache : CACHE_WARM);
    part->testbed->unaudited = stage->space->is_template;
    /* The audit is of the stage's declaration, which all its problems share. */
    for (size_t i = 1; i < sketches->parts.count; i++)
        part->testbed->unaudited |= sketches->parts.list[i]->testbed->instance->space == stage->space;
    ARRAY_PUSH(sketches->parts.list, sketches->parts.count, sketches->parts.capacity, part);
    transfer_add_part(&sketches->parts, sketches->tuning->warm_start_count ? &sketches->resume.store->winners : NULL);
    if (sketches->tuning->warm_start_count)
        region_cache_read(part);
    return part;
}

static void clear_part(Part *part) {
    search_free(part->search);
    trial_index_free(part->trials);
    digest_map_free(&part->proposed);
    part->search = NULL;
    part->variant_count = part->since_gain = part->deferred_count = 0;
    part->exhausted = false;
}

/* Only a plan knows how much of each tensor is read. */
static bool find_traffic(Part *part, Error *error) {
    Instance *stage = part->testbed->instance;
    SCOPED(arena_free) Arena arena = {0};
    Plan plan = {0};
    const Config *config = NULL;
    bool planned =
        stages_default(stage, &config, error) && (!config || instance_plan(stage, config, &arena, &plan, error));
    part->traffic_ns = device_floor_ns(&stage->device, &(Work){.bytes = plan.work.bytes});
    return planned;
}

/* Trials on other inputs do not count, so the part starts over from those that the journal has for these. */
static bool set_source(Sketches *sketches, Part *part, Sketch *source, Digest upstream, Error *error) {
    Instance *stage = part->testbed->instance;
    const TrialIndex *task_trials = whole_of(sketches)->trials;
    clear_part(part);
    part->source = source;
    /* A region draws its own, so that its trials hold in any model. */
    part->captured |= stage->space->is_template;
    if (!stage->space->is_template)
        stages_set_network_inputs(stage, upstream, sketches->inputs_path, &sketches->inputs_bytes);
    *part->trials = trial_index_make(part->testbed, task_trials->journal, task_trials->started_s);
    part->search =
        search_create(&(SearchSetup){sketches->tuning->strategy, stage->domains, stage->space->family_count,
                                     sketches->tuning->seed + digest_add((Digest){0}, stage->shape.name).low, SIZE_MAX},
                      error);
    if (!part->search || !resume_trials(part->trials, part->search, &sketches->resume, error) ||
        !part_load(part, error) || (stage->space->is_template && !find_traffic(part, error)))
        return false;
    transfer_exchange(&sketches->parts, part);
    return true;
}

/* Becomes the source of inputs for those of its parts that have none. */
static bool assign_sources(Sketches *sketches, Sketch *sketch, Error *error) {
    const Plan *outline = &sketch->outline.plan;
    const Testbed *task = whole_of(sketches)->testbed;
    Digest upstream = digest_join(problem_key(&task->instance->problem), task->reference_key);
    for (size_t i = 0; i < outline->call_count; i++) {
        Part *part = sketch->parts[sketch->part_of_call[i]];
        Plan before = stages_steps_before(outline, i);
        Digest steps_key;
        if (!binary_key_find(sketches->resume.store, task, &before, &steps_key, error) ||
            !binary_key_of_reference(sketches->resume.store, part->testbed, error))
            return false;
        upstream = digest_join(digest_join(upstream, steps_key), part->testbed->reference_key);
        upstream = stages_extend_key(upstream, &outline->calls[i], part->testbed->instance);
        if ((!part->source || (part->source->broken && !part->captured)) &&
            !set_source(sketches, part, sketch, upstream, error))
            return false;
    }
    return true;
}

Sketch *sketches_add(Sketches *sketches, const Config *config, Build *outline, Error *error) {
    Sketch *sketch = memory_new(1, sizeof *sketch);
    *sketch = (Sketch){.config = *config, .outline = *outline};
    *outline = (Build){0};
    ARRAY_PUSH(sketches->list, sketches->count, sketches->capacity, sketch);
    const Plan *plan = &sketch->outline.plan;
    Arena *arena = &sketch->outline.arena;
    sketch->parts = arena_new(arena, plan->call_count, sizeof(Part *));
    sketch->call_counts = arena_new(arena, plan->call_count, sizeof(size_t));
    sketch->part_of_call = arena_new(arena, plan->call_count, sizeof(size_t));
    sketch->accepted = arena_new(arena, plan->call_count, sizeof(Config));
    for (size_t i = 0; i < plan->call_count; i++) {
        Part *part = parts_find(&sketches->parts, plan->calls[i].problem);
        Instance *stage = stages_open(whole_of(sketches)->testbed->instance, &plan->calls[i], error);
        if (!stage)
            return NULL;
        size_t place = 0;
        while (place < sketch->part_count && sketch->parts[place] != part)
            place++;
        if (place == sketch->part_count)
            sketch->parts[sketch->part_count++] = part ? part : add_part(sketches, stage);
        sketch->call_counts[place]++;
        sketch->part_of_call[i] = place;
    }
    return assign_sources(sketches, sketch, error) ? sketch : NULL;
}

bool sketches_break(Sketches *sketches, Sketch *sketch, Error *error) {
    sketch->broken = true;
    for (size_t i = 0; i < sketches->count; i++)
        if (!sketches->list[i]->broken && !assign_sources(sketches, sketches->list[i], error))
            return false;
    return true;
}

bool sketches_fail(Sketches *sketches, Sketch *sketch, const Trial *failure, Error *error) {
    Part *whole = whole_of(sketches);
    SCOPED(build_release) Build build = {.trial = *failure};
    return (trial_index_find(whole->trials, &sketch->config) && !sketch->broken) ||
           (instance_plan(whole->testbed->instance, &sketch->config, &build.arena, &build.plan, error) &&
            part_record(whole, &sketch->config, &build, 0, error));
}

/* Sketches come back in the order of their first trials, which gives each part the source that it had. */
static bool resume_sketch(void *context, const cJSON *record, int64_t offset, Error *error) {
    (void)offset;
    Sketches *sketches = context;
    const Part *whole = whole_of(sketches);
    Config config;
    if (!json_get(record, "stages") || !instance_read_config(whole->testbed->instance, record, &config) ||
        !trial_index_find(whole->trials, &config))
        return true;
    for (size_t i = 0; i < sketches->count; i++)
        if (config_compare(&sketches->list[i]->config, &config) == 0)
            return true;
    SCOPED(build_release) Build outline = {0};
    bool planned = instance_plan_chosen(whole->testbed->instance, &config, NULL, &outline.arena, &outline.plan, error);
    Sketch *sketch = planned ? sketches_add(sketches, &config, &outline, error) : NULL;
    const TrialEntry *latest = trial_index_find(whole->trials, &config);
    bool was_broken = !digest_is_set(latest->binary_key) && latest->outcome != OUTCOME_REJECTED &&
                      latest->outcome != OUTCOME_COMPILE_TIMEOUT;
    return sketch && (!was_broken || sketches_break(sketches, sketch, error));
}

static bool resume_choices(Sketches *sketches, Sketch *sketch, bool *changed, Error *error) {
    TrialIndex *trials = whole_of(sketches)->trials;
    const TrialEntry *latest = trial_index_find(trials, &sketch->config);
    if (!trial_index_stands(trials, latest))
        return true;
    SCOPED(json_free) cJSON *record = journal_record_at(trials->journal, latest->offset, error);
    const cJSON *choices = result_entry(record).stages;
    bool holds = true;
    for (size_t i = 0; holds && i < sketch->part_count; i++)
        holds = stages_find_choice(choices, sketch->parts[i]->testbed->instance, &sketch->accepted[i]) &&
                isfinite(part_cost(sketch->parts[i], &sketch->accepted[i]));
    if (!holds)
        trial_index_retract(trials, &sketch->config);
    *changed |= !holds;
    return record != NULL;
}

bool sketches_resume(Sketches *sketches, bool *changed, Error *error) {
    Part *whole = whole_of(sketches);
    bool resumed =
        part_load(whole, error) &&
        journal_index_visit(&sketches->resume.store->index, whole->trials->context, resume_sketch, sketches, error);
    for (size_t i = 0; resumed && i < sketches->count; i++)
        resumed = resume_choices(sketches, sketches->list[i], changed, error);
    return resumed;
}

void sketches_free(Sketches *sketches) {
    for (size_t i = 0; i < sketches->parts.count; i++) {
        Part *part = sketches->parts.list[i];
        if (i) {
            clear_part(part);
            testbed_close(part->testbed);
        }
        digest_map_free(&part->proposed);
        free(part->variants);
        free(part->earlier);
        free(part->deferred);
    }
    for (size_t i = 0; i < sketches->count; i++) {
        build_release(&sketches->list[i]->outline);
        free(sketches->list[i]);
    }
    free(sketches->parts.list);
    free(sketches->list);
}

bool sketch_is_complete(const Sketch *sketch) {
    for (size_t i = 0; i < sketch->part_count; i++)
        if (!sketch->parts[i]->variant_count)
            return false;
    return !sketch->broken;
}

double sketch_cost(const Sketches *sketches, const Sketch *sketch) {
    return part_cost(whole_of(sketches), &sketch->config);
}

double sketch_best_sum_ns(const Sketch *sketch) {
    double sum_ns = 0;
    for (size_t i = 0; i < sketch->part_count; i++)
        sum_ns += (double)sketch->call_counts[i] * sketch->parts[i]->variants[0].cost;
    return sum_ns;
}

double sketch_estimate(const Sketches *sketches, const Sketch *sketch) {
    double cost = sketch_cost(sketches, sketch), accepted_ns = 0;
    if (isinf(cost) || !sketch_is_complete(sketch))
        return INFINITY;
    for (size_t i = 0; i < sketch->part_count; i++)
        accepted_ns += (double)sketch->call_counts[i] * part_cost(sketch->parts[i], &sketch->accepted[i]);
    if (isinf(accepted_ns))
        return cost;
    double best_ns = sketch_best_sum_ns(sketch),
           span_ns = trial_index_find(whole_of(sketches)->trials, &sketch->config)->span_ns;
    return cost * fmax(1 - (accepted_ns - best_ns) / span_ns, best_ns / accepted_ns);
}
