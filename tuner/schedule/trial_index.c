#include "schedule/trial_index.h"

#include <stdlib.h>

#include "base/clock.h"

/* Causes are tallied from this many failures at most, since each is read back from the journal. */
enum { EXAMINED_FAILURES = 5000, LISTED_CAUSES = 8 };

TrialIndex trial_index_make(const Testbed *testbed, Journal *journal, double started_s) {
    return (TrialIndex){testbed, journal, testbed_context(testbed), .started_s = started_s};
}

void trial_index_free(TrialIndex *trials) {
    free(trials->entries);
    free(trials->best_cost);
    digest_map_free(&trials->by_config);
    digest_map_free(&trials->by_binary);
    *trials = (TrialIndex){0};
}

static void consider_for_best(TrialIndex *trials, const TrialEntry *entry) {
    double *best_cost = &trials->best_cost[entry->family];
    if (entry->counts && entry->outcome == OUTCOME_TIMED && !entry->below_floor &&
        (*best_cost == 0 || entry->cost < *best_cost))
        *best_cost = entry->cost;
}

/* A disqualified variant must not go on making the rest look like losers that need no careful timing. */
static void overrule(TrialIndex *trials, TrialEntry *entry) {
    if (!entry->counts)
        return;
    entry->counts = false;
    trials->outcome_counts[entry->outcome]--;
    if (entry->outcome != OUTCOME_TIMED || entry->cost != trials->best_cost[entry->family])
        return;
    trials->best_cost[entry->family] = 0;
    for (size_t i = 0; i < trials->entry_count; i++)
        consider_for_best(trials, &trials->entries[i]);
}

bool trial_index_add(TrialIndex *trials, const Config *config, const cJSON *record, const Trial *trial,
                     int64_t offset) {
    Digest binary_key = json_digest_field(record, "binary_key");
    size_t index = trials->entry_count, earlier = 0;
    ARRAY_PUSH(trials->entries, trials->entry_count, trials->entry_capacity,
               (TrialEntry){binary_key, offset, (float)trial->timing.span_ns,
                            (float)objective_cost(trials->testbed->objective, trial), config ? config->family : 0,
                            (uint8_t)trial->outcome, config != NULL, json_flag(record, "below_floor")});
    if (digest_is_set(binary_key))
        digest_map_put(&trials->by_binary, binary_key, index);
    if (!config)
        return false;
    if (json_get(record, "compiler"))
        trials->nvcc = json_digest(json_get(record, "compiler"));
    Digest key = config_digest(config);
    bool repeated = digest_map_get(&trials->by_config, key, &earlier);
    if (repeated)
        overrule(trials, &trials->entries[earlier]);
    digest_map_put(&trials->by_config, key, index);
    trials->trial_count += !repeated;
    trials->outcome_counts[trial->outcome]++;
    if (!trials->best_cost)
        trials->best_cost = memory_new(trials->testbed->instance->space->family_count, sizeof(double));
    consider_for_best(trials, &trials->entries[index]);
    return !repeated;
}

/* Takes over `values`. */
static bool append_trial(TrialIndex *trials, const char *family, cJSON *values, const Config *config,
                         const Build *build, double measure_s, Error *error) {
    const Instance *instance = trials->testbed->instance;
    const Trial *trial = &build->trial;
    SCOPED(json_free) cJSON *record = cJSON_CreateObject();
    json_set_string(record, "record", "trial");
    json_set_string(record, "stage", testbed_stage(trials->testbed));
    json_set_string(record, "shape", testbed_shape(trials->testbed));
    json_set_string(record, "precision", precision_names[instance->precision]);
    objective_mark(trials->testbed->objective, record);
    json_set_string(record, "family", family);
    json_set(record, "config", values);
    if (build->plan.choices)
        json_set(record, "stages", cJSON_Parse(build->plan.choices));
    trial_encode(trial, record);
    if (!instance->problem.has_reference)
        json_set_bool(record, "validated", false);
    if (build_is_below_floor(build))
        json_set_bool(record, "below_floor", true);
    if (build->missing_file)
        json_set_bool(record, "missing_file", true);
    if (build_nvcc_version(build))
        json_set_string(record, "compiler", build_nvcc_version(build));
    if (trial->outcome == OUTCOME_HANG)
        json_set_number(record, "limit_s", trials->testbed->clients[0].settings.kernel_timeout_s);
    json_set_rounded(record, "compile_s", build->compile_s, 3);
    json_set_rounded(record, "measure_s", measure_s, 3);
    json_set_rounded(record, "elapsed_s", clock_now_s() - trials->started_s, 6);
    json_set_digest(record, "context", trials->context);
    json_set_digest(record, "script", instance->space->digest);
    json_set_digest(record, "sources", plan_sources_digest(&build->plan));
    json_set_digest(record, "plan_key", plan_key(&build->plan));
    if (digest_is_set(build->binary_key))
        json_set_digest(record, "binary_key", build->binary_key);
    int64_t offset = 0;
    bool appended = journal_append(trials->journal, record, &offset, error);
    if (appended)
        trial_index_add(trials, config, record, trial, offset);
    return appended;
}

bool trial_index_record(TrialIndex *trials, const Config *config, const Build *build, double measure_s, Error *error) {
    const Family *family = &trials->testbed->instance->space->families[config->family];
    return append_trial(trials, family->name, config_encode(family, config), config, build, measure_s, error);
}

bool trial_index_disqualify(TrialIndex *trials, const char *family, const cJSON *values, const Build *build,
                            Error *error) {
    const TrialEntry *latest = trial_index_find_binary(trials, build->binary_key);
    return !digest_is_set(build->binary_key) || (latest && latest->outcome != OUTCOME_TIMED) ||
           append_trial(trials, family, cJSON_Duplicate(values, true), NULL, build, 0, error);
}

const TrialEntry *trial_index_find(const TrialIndex *trials, const Config *config) {
    size_t index = 0;
    return digest_map_get(&trials->by_config, config_digest(config), &index) ? &trials->entries[index] : NULL;
}

void trial_index_retract(TrialIndex *trials, const Config *config) {
    const TrialEntry *entry = trial_index_find(trials, config);
    if (entry)
        overrule(trials, &trials->entries[entry - trials->entries]);
}

bool trial_index_stands(const TrialIndex *trials, const TrialEntry *entry) {
    const TrialEntry *latest = entry ? trial_index_find_binary(trials, entry->binary_key) : NULL;
    return latest && entry->counts && entry->outcome == OUTCOME_TIMED && latest->outcome == OUTCOME_TIMED;
}

const TrialEntry *trial_index_find_binary(const TrialIndex *trials, Digest binary_key) {
    size_t index = 0;
    return digest_map_get(&trials->by_binary, binary_key, &index) ? &trials->entries[index] : NULL;
}

bool trial_index_read(const TrialIndex *trials, const TrialEntry *entry, Arena *arena, Config *config, Trial *trial,
                      Error *error) {
    SCOPED(json_free) cJSON *record = journal_record_at(trials->journal, entry->offset, error);
    Decoder decoder = {.arena = arena, .error = error, .failed = !record};
    if (trial)
        trial_decode(&decoder, record, trial);
    if (config) {
        config->family = entry->family;
        if (!config_decode(&trials->testbed->instance->space->families[entry->family], json_get(record, "config"),
                           config))
            decode_fail(&decoder, "config", "what it was when the journal was opened");
    }
    return !decoder.failed;
}

double trial_index_best_cost(const TrialIndex *trials) {
    double best_cost = 0;
    for (size_t i = 0; trials->best_cost && i < trials->testbed->instance->space->family_count; i++)
        if (trials->best_cost[i] > 0 && (best_cost == 0 || trials->best_cost[i] < best_cost))
            best_cost = trials->best_cost[i];
    return best_cost;
}

typedef struct {
    const TrialIndex *trials;
    const TrialEntry *example;
    size_t count;
} Cause;

typedef struct {
    Cause *causes;
    DigestMap cause_of;
    size_t examined;
    Arena arena;
} Tally;

static int commonest_first(const void *left, const void *right) {
    const Cause *a = left, *b = right;
    return a->count != b->count ? (a->count < b->count ? 1 : -1)
                                : (a->example->offset > b->example->offset) - (a->example->offset < b->example->offset);
}

static bool describe_cause(const Cause *cause, Arena *arena, cJSON *examples, ResultFailure *failure, Error *error) {
    const Testbed *testbed = cause->trials->testbed;
    Config config;
    Trial trial;
    if (!trial_index_read(cause->trials, cause->example, arena, &config, &trial, error))
        return false;
    const Family *family = &testbed->instance->space->families[config.family];
    *failure = (ResultFailure){cause->count,
                               outcome_names[trial.outcome],
                               testbed->task ? testbed_stage(testbed) : "",
                               family->name,
                               trial.detail,
                               json_push(examples, config_encode(family, &config))};
    return true;
}

static bool tally_causes(Tally *tally, const TrialIndex *trials, Error *error) {
    for (size_t i = 0; i < trials->entry_count && tally->examined < EXAMINED_FAILURES; i++) {
        const TrialEntry *entry = &trials->entries[i];
        Trial trial;
        if (!entry->counts || entry->outcome == OUTCOME_TIMED)
            continue;
        tally->examined++;
        if (!trial_index_read(trials, entry, &tally->arena, NULL, &trial, error))
            return false;
        Digest key = digest_add(digest_join(trial_cause(&trial), (Digest){.low = entry->family}),
                                trials->testbed->instance->space->name);
        size_t index = 0;
        if (digest_map_enrol(&tally->cause_of, key, &index))
            tally->causes[index] = (Cause){trials, entry, 0};
        tally->causes[index].count++;
    }
    return true;
}

size_t trial_index_total(const TrialIndex *const *indexes, size_t count, size_t outcome_counts[OUTCOME_COUNT]) {
    size_t trial_count = 0;
    for (size_t i = 0; i < count; i++) {
        trial_count += indexes[i]->trial_count;
        for (size_t j = 0; outcome_counts && j < OUTCOME_COUNT; j++)
            outcome_counts[j] += indexes[i]->outcome_counts[j];
    }
    return trial_count;
}

bool trial_index_summarise(const TrialIndex *const *indexes, size_t count, Arena *arena, cJSON *examples,
                           ResultSearch *search, Error *error) {
    ResultFailure *failures = arena_new(arena, LISTED_CAUSES, sizeof *failures);
    *search = (ResultSearch){.failures = failures};
    search->trial_count = trial_index_total(indexes, count, search->outcome_counts);
    Tally tally = {0};
    tally.causes = arena_new(&tally.arena, EXAMINED_FAILURES, sizeof(Cause));
    bool read = true;
    for (size_t i = 0; read && i < count; i++)
        read = tally_causes(&tally, indexes[i], error);
    qsort(tally.causes, tally.cause_of.count, sizeof(Cause), commonest_first);
    for (size_t i = 0; read && i < tally.cause_of.count && i < LISTED_CAUSES; i++)
        read = describe_cause(&tally.causes[i], arena, examples, &failures[search->failure_count++], error);
    digest_map_free(&tally.cause_of);
    arena_free(&tally.arena);
    return read;
}
