#include "schedule/ledger.h"

#include <stdlib.h>

#include "base/clock.h"

/* Causes are tallied from this many failures at most, since each is read back from the journal. */
enum { EXAMINED_FAILURES = 5000, LISTED_CAUSES = 8 };

void ledger_free(Ledger *ledger) {
    free(ledger->entries);
    free(ledger->best_cost);
    digest_map_free(&ledger->by_config);
    digest_map_free(&ledger->by_binary);
    *ledger = (Ledger){0};
}

static void consider_for_best(Ledger *ledger, const LedgerEntry *entry) {
    double *best_cost = &ledger->best_cost[entry->family];
    if (entry->counts && entry->outcome == OUTCOME_TIMED && !entry->below_floor &&
        (*best_cost == 0 || entry->cost < *best_cost))
        *best_cost = entry->cost;
}

/* A disqualified variant must not go on making the rest look like losers that need no careful timing. */
static void overrule(Ledger *ledger, LedgerEntry *entry) {
    if (!entry->counts)
        return;
    entry->counts = false;
    ledger->outcome_counts[entry->outcome]--;
    if (entry->outcome != OUTCOME_TIMED || entry->cost != ledger->best_cost[entry->family])
        return;
    ledger->best_cost[entry->family] = 0;
    for (size_t i = 0; i < ledger->entry_count; i++)
        consider_for_best(ledger, &ledger->entries[i]);
}

bool ledger_index(Ledger *ledger, const Config *config, const cJSON *record, const Trial *trial, int64_t offset) {
    Digest binary_key = json_digest_field(record, "binary_key");
    size_t index = ledger->entry_count, earlier = 0;
    ARRAY_PUSH(ledger->entries, ledger->entry_count, ledger->entry_capacity,
               (LedgerEntry){binary_key, offset, (float)trial->timing.span_ns,
                             (float)objective_cost(ledger->venue->objective, trial), config ? config->family : 0,
                             (uint8_t)trial->outcome, config != NULL, json_flag(record, "below_floor")});
    if (digest_is_set(binary_key))
        digest_map_put(&ledger->by_binary, binary_key, index);
    if (!config)
        return false;
    Digest key = config_digest(config);
    bool repeated = digest_map_get(&ledger->by_config, key, &earlier);
    if (repeated)
        overrule(ledger, &ledger->entries[earlier]);
    digest_map_put(&ledger->by_config, key, index);
    ledger->trial_count += !repeated;
    ledger->outcome_counts[trial->outcome]++;
    if (!ledger->best_cost)
        ledger->best_cost = memory_new(ledger->venue->instance->space->family_count, sizeof(double));
    consider_for_best(ledger, &ledger->entries[index]);
    return !repeated;
}

/* Takes over `values`. */
static bool append_trial(Ledger *ledger, const char *family, cJSON *values, const Config *config, const Build *build,
                         double measure_s, Error *error) {
    const Instance *instance = ledger->venue->instance;
    const Trial *trial = &build->trial;
    cJSON *record = cJSON_CreateObject();
    json_set_string(record, "record", "trial");
    json_set_string(record, "stage", venue_stage(ledger->venue));
    json_set_string(record, "shape", venue_shape(ledger->venue));
    json_set_string(record, "precision", precision_names[instance->precision]);
    objective_mark(ledger->venue->objective, record);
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
    if (trial->outcome == OUTCOME_HANG)
        json_set_number(record, "limit_s", ledger->venue->stations[0].settings.kernel_timeout_s);
    json_set_rounded(record, "compile_s", build->compile_s, 3);
    json_set_rounded(record, "measure_s", measure_s, 3);
    json_set_rounded(record, "elapsed_s", clock_now_s() - ledger->started_s, 6);
    json_set_digest(record, "context", ledger->context);
    json_set_digest(record, "script", instance->space->digest);
    json_set_digest(record, "sources", plan_sources_digest(&build->plan));
    json_set_digest(record, "plan_key", plan_key(&build->plan));
    if (digest_is_set(build->binary_key))
        json_set_digest(record, "binary_key", build->binary_key);
    int64_t offset = 0;
    bool appended = journal_append(ledger->journal, record, &offset, error);
    if (appended)
        ledger_index(ledger, config, record, trial, offset);
    cJSON_Delete(record);
    return appended;
}

bool ledger_record(Ledger *ledger, const Config *config, const Build *build, double measure_s, Error *error) {
    const Family *family = &ledger->venue->instance->space->families[config->family];
    return append_trial(ledger, family->name, config_encode(family, config), config, build, measure_s, error);
}

bool ledger_condemn(Ledger *ledger, const char *family, const cJSON *values, const Build *build, Error *error) {
    const LedgerEntry *latest = ledger_find_binary(ledger, build->binary_key);
    return !digest_is_set(build->binary_key) || (latest && latest->outcome != OUTCOME_TIMED) ||
           append_trial(ledger, family, cJSON_Duplicate(values, true), NULL, build, 0, error);
}

const LedgerEntry *ledger_find(const Ledger *ledger, const Config *config) {
    size_t index = 0;
    return digest_map_get(&ledger->by_config, config_digest(config), &index) ? &ledger->entries[index] : NULL;
}

void ledger_retract(Ledger *ledger, const Config *config) {
    const LedgerEntry *entry = ledger_find(ledger, config);
    if (entry)
        overrule(ledger, &ledger->entries[entry - ledger->entries]);
}

bool ledger_stands(const Ledger *ledger, const LedgerEntry *entry) {
    const LedgerEntry *latest = entry ? ledger_find_binary(ledger, entry->binary_key) : NULL;
    return latest && entry->counts && entry->outcome == OUTCOME_TIMED && latest->outcome == OUTCOME_TIMED;
}

const LedgerEntry *ledger_find_binary(const Ledger *ledger, Digest binary_key) {
    size_t index = 0;
    return digest_map_get(&ledger->by_binary, binary_key, &index) ? &ledger->entries[index] : NULL;
}

bool ledger_read(const Ledger *ledger, const LedgerEntry *entry, Arena *arena, Config *config, Trial *trial,
                 Error *error) {
    cJSON *record = journal_record_at(ledger->journal, entry->offset, error);
    Decoder decoder = {.arena = arena, .error = error, .failed = !record};
    if (trial)
        trial_decode(&decoder, record, trial);
    if (config) {
        config->family = entry->family;
        if (!config_decode(&ledger->venue->instance->space->families[entry->family], json_get(record, "config"),
                           config))
            decode_fail(&decoder, "config", "what it was when the journal was opened");
    }
    cJSON_Delete(record);
    return !decoder.failed;
}

double ledger_best_cost(const Ledger *ledger) {
    double best_cost = 0;
    for (size_t i = 0; ledger->best_cost && i < ledger->venue->instance->space->family_count; i++)
        if (ledger->best_cost[i] > 0 && (best_cost == 0 || ledger->best_cost[i] < best_cost))
            best_cost = ledger->best_cost[i];
    return best_cost;
}

typedef struct {
    const Ledger *ledger;
    const LedgerEntry *example;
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

static bool list_cause(const Cause *cause, Arena *arena, cJSON *failures, Error *error) {
    const Venue *venue = cause->ledger->venue;
    Config config;
    Trial trial;
    if (!ledger_read(cause->ledger, cause->example, arena, &config, &trial, error))
        return false;
    const Family *family = &venue->instance->space->families[config.family];
    cJSON *json = json_push(failures, cJSON_CreateObject());
    json_set_string(json, "outcome", outcome_names[trial.outcome]);
    json_set_integer(json, "count", (int64_t)cause->count);
    if (venue->task)
        json_set_string(json, "stage", venue_stage(venue));
    json_set_string(json, "family", family->name);
    json_set(json, "config", config_encode(family, &config));
    json_set_string(json, "detail", trial.detail);
    return true;
}

static bool tally_causes(Tally *tally, const Ledger *ledger, Error *error) {
    for (size_t i = 0; i < ledger->entry_count && tally->examined < EXAMINED_FAILURES; i++) {
        const LedgerEntry *entry = &ledger->entries[i];
        Trial trial;
        if (!entry->counts || entry->outcome == OUTCOME_TIMED)
            continue;
        tally->examined++;
        if (!ledger_read(ledger, entry, &tally->arena, NULL, &trial, error))
            return false;
        Digest key = digest_add(digest_join(trial_cause(&trial), (Digest){.low = entry->family}),
                                ledger->venue->instance->space->name);
        size_t index = tally->cause_of.count;
        if (!digest_map_get(&tally->cause_of, key, &index)) {
            digest_map_put(&tally->cause_of, key, index);
            tally->causes[index] = (Cause){ledger, entry, 0};
        }
        tally->causes[index].count++;
    }
    return true;
}

size_t ledger_add_up(const Ledger *const *ledgers, size_t count, size_t outcome_counts[OUTCOME_COUNT]) {
    size_t trial_count = 0;
    for (size_t i = 0; i < count; i++) {
        trial_count += ledgers[i]->trial_count;
        for (size_t j = 0; outcome_counts && j < OUTCOME_COUNT; j++)
            outcome_counts[j] += ledgers[i]->outcome_counts[j];
    }
    return trial_count;
}

bool ledger_summarise(const Ledger *const *ledgers, size_t count, cJSON *object, Error *error) {
    size_t outcome_counts[OUTCOME_COUNT] = {0};
    json_set_integer(object, "trials", (int64_t)ledger_add_up(ledgers, count, outcome_counts));
    cJSON *outcomes = json_set(object, "outcomes", cJSON_CreateObject());
    for (size_t i = 0; i < OUTCOME_COUNT; i++)
        if (outcome_counts[i])
            json_set_integer(outcomes, outcome_names[i], (int64_t)outcome_counts[i]);
    Tally tally = {0};
    tally.causes = arena_new(&tally.arena, EXAMINED_FAILURES, sizeof(Cause));
    bool read = true;
    for (size_t i = 0; read && i < count; i++)
        read = tally_causes(&tally, ledgers[i], error);
    qsort(tally.causes, tally.cause_of.count, sizeof(Cause), commonest_first);
    cJSON *failures = json_set(object, "failures", cJSON_CreateArray());
    for (size_t i = 0; read && i < tally.cause_of.count && i < LISTED_CAUSES; i++)
        read = list_cause(&tally.causes[i], &tally.arena, failures, error);
    digest_map_free(&tally.cause_of);
    arena_free(&tally.arena);
    return read;
}
