#include "schedule/finals/bench.h"

#include <stdlib.h>

#include "base/clock.h"
#include "schedule/binary_keys.h"
#include "schedule/finals/counters.h"
#include "schedule/finals/ranking.h"
#include "schedule/finals/withdrawal.h"
#include "script/staleness.h"
#include "script/stored.h"

Bench bench_make(Workers *workers, GpuClient *client, Space *space, StorePaths paths, Sanitizing sanitizing,
                 bool profile) {
    return (Bench){workers, client, space, paths, sanitizing, .profile = profile};
}

static cJSON *describe(const Contest *contest, const Contestant *contestant, const Result *result,
                       const ResultEntry *entry) {
    const Instance *instance = contest->testbed->instance;
    const Contestant *baseline = contest_baseline(contest);
    cJSON *line = cJSON_CreateObject();
    SCOPED(json_free) cJSON *identity = testbed_identity(contest->testbed),
                            *measured = contestant_encode(contest, contestant);
    json_set_string(line, "task", instance->space->name);
    json_set_string(line, "gpu", instance->device.name);
    json_merge(line, identity);
    json_set_string(line, "stage", result->stage);
    objective_mark(result->objective, line);
    json_merge(line, measured);
    json_set_bool(line, "winner", text_equal(contestant->family, result->winner->family));
    json_set_bool(line, "validated", instance->problem.has_reference);
    json_set_rounded(line, "stored_us", entry->trial.timing.span_ns / 1000, 12);
    if (result->objective == OBJECTIVE_ENERGY)
        json_set_rounded(line, "stored_uj", entry->trial.energy.median_nj / 1000, 12);
    json_set(line, "baseline_us", cJSON_CreateNull());
    if (baseline) {
        json_set_rounded(line, "baseline_us", baseline->build.trial.timing.span_ns / 1000, 5);
        json_set(line, "baseline", contestant_encode(contest, baseline));
    }
    result_encode_outcome(line, contestant->build.trial.outcome, contestant->build.trial.detail);
    if (!contestant_is_timed(contestant))
        json_set(line, "span_us", cJSON_CreateNull());
    if (!contestant_is_timed(contestant) || !instance->problem.has_reference)
        json_set(line, "error", cJSON_CreateNull());
    return line;
}

static bool record_failure(Bench *bench, const Contest *contest, const Contestant *contestant, const Retiming *retiming,
                           const char *staleness, Error *error) {
    Store *store = &bench->store;
    if ((!store->is_open && !store_open(store, bench->paths, bench->space->name, bench->client->device.name, error)) ||
        !binary_key_of_reference(store, contest->testbed, error))
        return false;
    SCOPED(trial_index_free) TrialIndex trials = trial_index_make(contest->testbed, &store->journal, clock_now_s());
    return withdrawal_record(store, &trials, retiming->result, retiming->stored, contestant, staleness, error);
}

static bool add_retiming(Bench *bench, const Contest *contest, const Contestant *contestant, const Result *result,
                         const ResultEntry *entry, Error *error) {
    const Instance *instance = contest->testbed->instance;
    const char *precision = precision_names[instance->precision];
    const char *changed = NULL;
    if (!staleness_find(&(LazyCompiler){.compiler = bench->workers->compiler}, instance, result, entry,
                        &contestant->build.plan, &changed, error))
        return false;
    const char *staleness = text_equal(result->rules, MEASUREMENT_RULES) ? changed : result_staleness(result);
    cJSON *line = describe(contest, contestant, result, entry);
    json_set_bool(line, "stale", staleness != NULL);
    if (staleness)
        warn_user("the stored best of %s at shape %s, %s is stale: %s; tune again", entry->family, instance->shape.name,
                  precision, staleness);
    else if (!result_entry_stands(entry))
        warn_user("the stored best of %s at shape %s, %s failed an earlier check: %s; tune again", entry->family,
                  instance->shape.name, precision, entry->trial.detail);
    SCOPED(arena_free) Arena arena = {0};
    Retiming retiming = {result,
                         entry,
                         line,
                         result_entry(line),
                         .validated = instance->problem.has_reference,
                         .throttled = result_conditions(contest->conditions, &arena).throttled};
    if (contest_baseline(contest))
        retiming.baseline = result_entry(json_get(line, "baseline"));
    ARRAY_PUSH(bench->retimings, bench->count, bench->capacity, retiming);
    Error cause;
    if (!contestant_is_timed(contestant) && !bench->is_read_only &&
        !record_failure(bench, contest, contestant, &retiming, changed, &cause)) {
        warn_user("failures cannot be recorded, so an export would not know of them: %s", cause.message);
        bench->is_read_only = true;
    }
    return true;
}

static bool is_selected(const Space *space, const ResultEntry *entry) {
    int family = space_find_family(space, entry->family);
    return family < 0 || !space->excluded[family];
}

static bool bench_at_one_shape(Bench *bench, const Result *result, Error *error) {
    int cache = text_find(result->cache, cache_mode_names, CACHE_MODE_COUNT),
        timer = text_find(result->timer, timer_names, TIMER_KIND_COUNT);
    if (cache < 0 || timer < 0)
        return error_set(error, STATUS_BAD_INPUT, "%s has a result of an unknown cache mode or timer: %s, %s",
                         bench->paths.winners, result->cache, result->timer);
    Instance *instance = stored_open(bench->space, result, &bench->client->device, error);
    Testbed testbed = testbed_make(bench->workers, bench->client, 1, instance, (CacheMode)cache, (TimerKind)timer,
                                   testbed_feasible_objective(bench->client, 1, result->objective));
    Contest contest = contest_make(CONTEST_FINALS, &testbed, NULL, false, bench->sanitizing);
    bool done = testbed.instance != NULL;
    for (size_t i = 0; done && i < result->family_count; i++)
        done = !is_selected(bench->space, &result->families[i]) ||
               contest_enter_stored(&contest, result->families[i].json, STANDING_FAMILY_BEST, error);
    done = done && (!contest.count || contest_run(&contest, error));
    if (done && bench->profile)
        counters_collect(&contest);
    for (size_t i = 0, entered = 0; done && i < result->family_count && entered < contest.count; i++)
        if (is_selected(bench->space, &result->families[i]))
            done = add_retiming(bench, &contest, contest.contestants[entered++], result, &result->families[i], error);
    contest_free(&contest);
    testbed_close(&testbed);
    instance_close(testbed.instance);
    return done;
}

bool bench_result(Bench *bench, const Result *result, Error *error) {
    bool done = result->piece_count || bench_at_one_shape(bench, result, error);
    for (size_t i = 0; done && i < result->piece_count; i++)
        done = bench_at_one_shape(bench, result->pieces[i].result, error);
    return done;
}

bool bench_close(Bench *bench, Error *error) {
    for (size_t i = 0; i < bench->count; i++)
        cJSON_Delete(bench->retimings[i].json);
    free(bench->retimings);
    return store_close(&bench->store, error);
}
