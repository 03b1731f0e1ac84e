#include "export/cover.h"

#include <stdio.h>
#include <stdlib.h>

#include "script/stored.h"
#include "store/journal.h"

/* A finalist's entry at a shape, or else the search's latest trial. */
typedef struct {
    const ResultEntry *entry;
    bool is_final, serves;
    Plan plan;
} Measurement;

/* The shapes of one GPU and precision. */
typedef struct {
    ExportSet *set;
    Choice **shapes;
    size_t shape_count, candidate_count;
    DigestMap candidates, shape_of_context, failed_binaries;
    Measurement *measurements; /* by candidate, then by shape */
} Sweep;

static Measurement *measurement_of(const Sweep *sweep, size_t candidate, size_t shape) {
    return &sweep->measurements[candidate * sweep->shape_count + shape];
}

/* Before there is a table, numbers the candidate; afterwards, enters its measurement. */
static void visit_finalist(Sweep *sweep, size_t shape, const ResultEntry *entry) {
    const Space *space = sweep->set->request->space;
    int family = space_find_family(space, entry->family);
    size_t candidate = 0;
    if (family < 0 || space->excluded[family] || !entry->config)
        return;
    if (!digest_map_get(&sweep->candidates, result_variant_key(entry->json), &candidate)) {
        if (!entry->vetted && entry != sweep->shapes[shape]->entry)
            return;
        digest_map_put(&sweep->candidates, result_variant_key(entry->json), sweep->candidate_count++);
    }
    if (sweep->measurements)
        *measurement_of(sweep, candidate, shape) = (Measurement){.entry = entry, .is_final = true};
}

static void visit_finalists(Sweep *sweep) {
    for (size_t i = 0; i < sweep->shape_count; i++) {
        const Result *result = sweep->shapes[i]->result;
        for (const ResultEntry *entry = result->families; entry < result->entries + result->entry_count; entry++)
            if (entry != result->general)
                visit_finalist(sweep, i, entry);
        visit_finalist(sweep, i, sweep->shapes[i]->entry);
    }
}

static Digest binary_at(const Sweep *sweep, size_t shape, const ResultEntry *entry) {
    return digest_join(sweep->shapes[shape]->result->provenance.context, entry->binary_key);
}

static bool visit_trial(void *context, const cJSON *record, int64_t offset, Error *error) {
    (void)offset;
    (void)error;
    Sweep *sweep = context;
    size_t shape = 0, candidate = 0;
    if (!text_equal(json_string(record, "record", ""), "trial") || !json_get(record, "config") ||
        !digest_map_get(&sweep->shape_of_context, json_digest_field(record, "context"), &shape))
        return true;
    ResultEntry trial = result_entry(record);
    bool stands = result_entry_stands(&trial) && trial.trial.timing.span_ns > 0 && !json_flag(record, "below_floor");
    if (digest_is_set(trial.binary_key))
        digest_map_put(&sweep->failed_binaries, binary_at(sweep, shape, &trial), !stands);
    if (!digest_map_get(&sweep->candidates, result_variant_key(record), &candidate) ||
        measurement_of(sweep, candidate, shape)->is_final)
        return true;
    ResultEntry *entry = stands ? arena_new(&sweep->set->arena, 1, sizeof *entry) : NULL;
    if (entry)
        *entry = result_entry(json_push(sweep->set->documents, cJSON_Duplicate(record, true)));
    measurement_of(sweep, candidate, shape)->entry = entry;
    return true;
}

static double loss_of(const Sweep *sweep, size_t candidate, size_t shape) {
    Objective objective = sweep->shapes[shape]->result->objective;
    double cost = objective_cost(objective, &measurement_of(sweep, candidate, shape)->entry->trial);
    return cost / objective_cost(objective, &sweep->shapes[shape]->entry->trial) - 1;
}

static bool judge(Sweep *sweep, size_t candidate, size_t shape, Error *error) {
    Measurement *measurement = measurement_of(sweep, candidate, shape);
    const Choice *choice = sweep->shapes[shape];
    size_t failed = 0;
    if (!measurement->entry || !result_entry_stands(measurement->entry) ||
        loss_of(sweep, candidate, shape) > sweep->set->request->cover_loss ||
        (!measurement->is_final &&
         digest_map_get(&sweep->failed_binaries, binary_at(sweep, shape, measurement->entry), &failed) && failed))
        return true;
    if (!stored_plan(choice->instance, measurement->entry->json, &sweep->set->arena, &measurement->plan, error))
        return false;
    const char *staleness = NULL;
    bool known = staleness_find(&sweep->set->compiler, choice->instance, choice->result, measurement->entry,
                                &measurement->plan, &staleness, error);
    measurement->serves = !staleness;
    return known;
}

/* The candidate that serves most of the shapes not yet served, and among those the one that loses least. */
static size_t most_useful(const Sweep *sweep, const bool *served, size_t *best_count) {
    size_t best = 0;
    double best_loss = 0;
    *best_count = 0;
    for (size_t candidate = 0; candidate < sweep->candidate_count; candidate++) {
        size_t count = 0;
        double loss = 0;
        for (size_t shape = 0; shape < sweep->shape_count; shape++) {
            bool counts = !served[shape] && measurement_of(sweep, candidate, shape)->serves;
            count += counts;
            loss += counts ? loss_of(sweep, candidate, shape) : 0;
        }
        if (count > *best_count || (count == *best_count && loss < best_loss)) {
            best = candidate;
            best_loss = loss;
            *best_count = count;
        }
    }
    return best;
}

static void assign(Sweep *sweep) {
    bool *served = arena_new(&sweep->set->arena, sweep->shape_count, sizeof *served);
    size_t used = 0, count = 0;
    double worst = 0;
    for (size_t candidate = most_useful(sweep, served, &count); count; candidate = most_useful(sweep, served, &count)) {
        used++;
        for (size_t shape = 0; shape < sweep->shape_count; shape++) {
            const Measurement *measurement = measurement_of(sweep, candidate, shape);
            Choice *choice = sweep->shapes[shape];
            if (served[shape] || !measurement->serves)
                continue;
            served[shape] = true;
            choice->loss = loss_of(sweep, candidate, shape);
            choice->entry = measurement->entry;
            choice->plan = measurement->plan;
            worst = choice->loss > worst ? choice->loss : worst;
        }
    }
    const Instance *instance = sweep->shapes[0]->instance;
    fprintf(stderr, "%s, %s: %zu shapes are covered by %zu configuration%s, at most %.1f%% %s than their best\n",
            instance->device.name, precision_names[instance->precision], sweep->shape_count, used, used > 1 ? "s" : "",
            100 * worst, objective_worse(sweep->shapes[0]->result->objective));
}

static bool cover_sweep(Sweep *sweep, Error *error) {
    visit_finalists(sweep);
    sweep->measurements = memory_new(sweep->candidate_count * sweep->shape_count + 1, sizeof(Measurement));
    visit_finalists(sweep);
    for (size_t i = 0; i < sweep->shape_count; i++)
        digest_map_put(&sweep->shape_of_context, sweep->shapes[i]->result->provenance.context, i);
    bool done = journal_read(sweep->shapes[0]->journal_path, visit_trial, sweep, error);
    for (size_t i = 0; done && i < sweep->candidate_count * sweep->shape_count; i++)
        done = judge(sweep, i / sweep->shape_count, i % sweep->shape_count, error);
    if (done)
        assign(sweep);
    free(sweep->measurements);
    digest_map_free(&sweep->candidates);
    digest_map_free(&sweep->shape_of_context);
    digest_map_free(&sweep->failed_binaries);
    return done;
}

bool cover_apply(ExportSet *set, Error *error) {
    for (size_t first = 0, end = 0; set->request->cover_loss >= 0 && first < set->count; first = end) {
        end = export_set_gpu_end(set, first);
        for (int precision = 0; precision < PRECISION_COUNT; precision++) {
            Sweep sweep = {.set = set, .shapes = arena_new(&set->arena, end - first, sizeof(Choice *))};
            for (size_t i = first; i < end; i++)
                if ((int)set->choices[i].instance->precision == precision && !set->choices[i].piece)
                    sweep.shapes[sweep.shape_count++] = &set->choices[i];
            if (sweep.shape_count && !cover_sweep(&sweep, error))
                return false;
        }
    }
    return true;
}
