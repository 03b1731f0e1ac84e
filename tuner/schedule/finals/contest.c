#include "schedule/finals/contest.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "schedule/finals/ranking.h"
#include "schedule/finals/vetting.h"
#include "schedule/verdict.h"
#include "script/stages.h"
#include "script/stored.h"

/* Of the time that is left; vetting has the rest. */
static const double TIMING_PART = 0.5;

static Contestant *add(Contest *contest, Standing standing) {
    Contestant *contestant = memory_new(1, sizeof *contestant);
    contestant->standing = standing;
    ARRAY_PUSH(contest->contestants, contest->count, contest->capacity, contestant);
    return contestant;
}

Contestant *contest_enter(Contest *contest, const Config *config, Error *error) {
    Instance *instance = contest->testbed->instance;
    const TrialEntry *tried = instance->space->stage_count ? trial_index_find(contest->trials, config) : NULL;
    cJSON *entry = tried ? journal_record_at(contest->trials->journal, tried->offset, error)
                         : stages_entry(instance, config, NULL);
    Contestant *contestant = entry ? contest_enter_stored(contest, entry, STANDING_CHALLENGER, error) : NULL;
    if (contestant) {
        Build *build = &contestant->build;
        contestant->position = *config;
        contestant->unlisted_values = build->plan.rejection != NULL;
        if (contestant->unlisted_values &&
            !instance_plan_stored(instance, entry, true, &build->arena, &build->plan, error))
            contestant = NULL;
    }
    cJSON_Delete(entry);
    return contestant;
}

Contestant *contest_enter_stored(Contest *contest, const cJSON *entry, Standing standing, Error *error) {
    Contestant *contestant = add(contest, standing);
    Build *build = &contestant->build;
    contestant->family = arena_string(&build->arena, json_string(entry, "family", ""));
    contestant->config = cJSON_Duplicate(json_get(entry, "config"), true);
    contestant->unlisted_values = json_flag(entry, "unlisted_values");
    return stored_plan(contest->testbed->instance, entry, &build->arena, &build->plan, error) ? contestant : NULL;
}

void contest_free(Contest *contest) {
    for (size_t i = 0; i < contest->count; i++) {
        build_release(&contest->contestants[i]->build);
        cJSON_Delete(contest->contestants[i]->config);
        cJSON_Delete(contest->contestants[i]->libraries);
        cJSON_Delete(contest->contestants[i]->counters);
        cJSON_Delete(contest->contestants[i]->steps_ns);
        free(contest->contestants[i]);
    }
    free(contest->contestants);
    cJSON_Delete(contest->conditions);
    *contest = (Contest){.testbed = contest->testbed,
                         .trials = contest->trials,
                         .hurried = contest->hurried,
                         .deadline_s = contest->deadline_s,
                         .sanitizing = contest->sanitizing,
                         .provisional = contest->provisional};
}

double contestant_call_ns(const Contestant *contestant, size_t call) {
    const Call *own = &contestant->build.plan.calls[call];
    const cJSON *step = cJSON_GetArrayItem(contestant->steps_ns, (int)own->first_step);
    double sum_ns = 0;
    for (size_t i = 0; step && i < own->step_count; i++, step = step->next)
        sum_ns += step->valuedouble;
    return sum_ns;
}

/* A binary that has failed once is out, however well it might behave this time. */
static bool recall_failure(const Contest *contest, Build *build, Error *error) {
    const TrialEntry *latest = contest->trials ? trial_index_find_binary(contest->trials, build->binary_key) : NULL;
    return !latest || latest->outcome == OUTCOME_TIMED ||
           trial_index_read(contest->trials, latest, &build->arena, NULL, &build->trial, error);
}

static bool build_all(Contest *contest, Error *error) {
    Testbed *testbed = contest->testbed;
    for (size_t i = 0; i < contest->count; i++)
        build_start(&contest->contestants[i]->build, testbed->workers->compiler, &testbed->instance->device, true);
    if (!testbed_await(testbed, error))
        return false;
    for (size_t i = 0; i < contest->count; i++) {
        Contestant *contestant = contest->contestants[i];
        while (!build_check(&contestant->build))
            if (!workers_wait(testbed->workers, error))
                return false;
        if (!recall_failure(contest, &contestant->build, error))
            return false;
        for (size_t j = 0; j < i && !contestant->twin && contestant_is_timed(contestant); j++)
            if (digest_equal(contest->contestants[j]->build.binary_key, contestant->build.binary_key))
                contestant->twin = contest->contestants[j];
    }
    return true;
}

/* Those that still stand and have no twin to run for them. */
static size_t list_runners(const Contest *contest, Contestant **runners) {
    size_t count = 0;
    for (size_t i = 0; i < contest->count; i++)
        if (!contest->contestants[i]->twin && contestant_is_timed(contest->contestants[i]))
            runners[count++] = contest->contestants[i];
    return count;
}

static cJSON *call_worker(Contest *contest, Contestant **runners, size_t count, Error *error) {
    cJSON *request = cJSON_CreateObject(), *entries = json_set(request, "entries", cJSON_CreateArray());
    json_set_string(request, "request", contest->itemised ? "itemise" : "finals");
    json_set_integer(request, "seed", contest->seed);
    json_set_bool(request, "hurried", contest->hurried);
    if (contest->deadline_s > 0 && isfinite(contest->deadline_s))
        json_set_number(request, "time_s", TIMING_PART * (contest->deadline_s - clock_now_s()));
    objective_mark(contest->testbed->objective, request);
    for (size_t i = 0; i < count; i++)
        json_set_bool(json_push(entries, build_encode(&runners[i]->build)), "baseline",
                      runners[i]->standing == STANDING_BASELINE);
    return testbed_ask(contest->testbed, request, error);
}

/* Sets `*finished` unless the worker was lost to one of them. */
static bool race(Contest *contest, Contestant **runners, size_t count, bool *finished, Error *error) {
    cJSON *reply = call_worker(contest, runners, count, error);
    Objective objective = contest->itemised ? OBJECTIVE_TIME : contest->testbed->objective;
    bool healthy = reply != NULL;
    *finished = !json_flag(reply, "lost");
    if (healthy && !*finished)
        healthy =
            verdict_read(reply, objective, &runners[(size_t)json_number(reply, "entry", 0) % count]->build, error);
    for (size_t i = 0; healthy && *finished && i < count; i++) {
        cJSON *verdict = cJSON_GetArrayItem(json_get(reply, "entries"), (int)i);
        healthy = verdict_read(verdict, objective, &runners[i]->build, error);
        runners[i]->libraries = cJSON_DetachItemFromObjectCaseSensitive(verdict, "libraries");
        runners[i]->steps_ns = cJSON_DetachItemFromObjectCaseSensitive(verdict, "steps_ns");
    }
    if (healthy && *finished)
        contest->conditions = cJSON_DetachItemFromObjectCaseSensitive(reply, "conditions");
    cJSON_Delete(reply);
    return healthy;
}

static void warn_of_conditions(const Contest *contest) {
    const char *shape = contest->testbed->instance->shape.name;
    const cJSON *throttling = json_get(contest->conditions, "throttling"),
                *clocks = json_get(contest->conditions, "sm_clock_mhz");
    double others = json_number(contest->conditions, "other_processes", 0);
    double lowest_mhz = cJSON_GetNumberValue(cJSON_GetArrayItem(clocks, 0)),
           highest_mhz = cJSON_GetNumberValue(cJSON_GetArrayItem(clocks, 1));
    if (others > 0)
        warn_user("shape %s: %.0f other process%s had the GPU open; if they used it, time again when it is idle, with "
                  "--retime",
                  shape, others, others > 1 ? "es" : "");
    /* Steps of one or two clock bins, 15 MHz each, are normal. */
    if (json_count(throttling) || lowest_mhz < 0.97 * highest_mhz)
        warn_user("shape %s: the GPU ran at %.0f to %.0f MHz%s%s; finalists took turns, so their order holds, but "
                  "spans may be longer than on a rested GPU",
                  shape, lowest_mhz, highest_mhz, json_count(throttling) ? ", throttled by " : "",
                  json_count(throttling) && cJSON_IsString(throttling->child) ? throttling->child->valuestring : "");
}

static void warn_of_baselines(const Contest *contest) {
    const Contestant *last = contest->count ? contest->contestants[contest->count - 1] : NULL;
    if (last && last->standing == STANDING_BASELINE && !contest_baseline(contest))
        warn_user("shape %s has no baseline: %s: %s", contest->testbed->instance->shape.name, last->build.plan.label,
                  last->build.trial.detail);
}

bool contest_run(Contest *contest, Error *error) {
    const Instance *instance = contest->testbed->instance;
    for (size_t i = 0; i < instance->baseline_count && !contest->hurried && !contest->rehearsal; i++)
        add(contest, STANDING_BASELINE)->build.plan = instance->baselines[i];
    /* Inputs that no earlier run, and so no kernel's author, has seen. */
    const double now[] = {clock_now_s(), getpid()};
    contest->seed = (int64_t)(digest_bytes(now, sizeof now).low >> 32);
    Contestant **runners = memory_new(contest->count, sizeof(Contestant *));
    bool healthy = build_all(contest, error), finished = false;
    for (size_t count; healthy && !finished && (count = list_runners(contest, runners));)
        healthy = race(contest, runners, count, &finished, error);
    free(runners);
    for (size_t i = 0; healthy && i < contest->count; i++)
        if (contest->contestants[i]->twin)
            contest->contestants[i]->build.trial = contest->contestants[i]->twin->build.trial;
    healthy = healthy && (contest->rehearsal || vetting_run(contest, error));
    if (healthy && !contest->rehearsal && !contest->provisional) {
        warn_of_conditions(contest);
        warn_of_baselines(contest);
    }
    return healthy;
}

const Contestant *contest_baseline(const Contest *contest) {
    const Contestant *best = NULL;
    for (size_t i = 0; i < contest->count; i++) {
        const Contestant *other = contest->contestants[i];
        if (other->standing == STANDING_BASELINE && contestant_is_timed(other) &&
            (!best || contestant_cost(contest, other) < contestant_cost(contest, best)))
            best = other;
    }
    return best;
}

cJSON *contest_encode_validation(const Contest *contest) {
    cJSON *validation = cJSON_CreateObject();
    json_set_string(validation, "rules", MEASUREMENT_RULES);
    json_set_number(validation, "tolerance", contest->testbed->instance->problem.tolerance);
    json_merge(validation, contest->testbed->reply);
    json_set_integer(validation, "fresh_seed", contest->seed);
    const char *unsanitized = contest->hurried ? "interrupted" : contest->testbed->unsanitized;
    json_set_bool(validation, "sanitized", !unsanitized);
    if (unsanitized)
        json_set_string(validation, "unsanitized", unsanitized);
    return validation;
}

cJSON *contestant_encode(const Contest *contest, const Contestant *contestant) {
    const Instance *instance = contest->testbed->instance;
    const Trial *trial = &contestant->build.trial;
    bool is_baseline = contestant->standing == STANDING_BASELINE;
    cJSON *json = cJSON_CreateObject();
    json_set_string(json, is_baseline ? "label" : "family",
                    is_baseline ? contestant->build.plan.label : contestant->family);
    if (contestant->config || contestant->libraries)
        json_set(json, is_baseline ? "libraries" : "config",
                 cJSON_Duplicate(is_baseline ? contestant->libraries : contestant->config, true));
    if (contestant->build.plan.choices)
        json_set(json, "stages", cJSON_Parse(contestant->build.plan.choices));
    if (contestant->unlisted_values)
        json_set_bool(json, "unlisted_values", true);
    json_set_rounded(json, "span_us", trial->timing.span_ns / 1000, 5);
    json_set_rounded(json, "low_us", trial->timing.low_ns / 1000, 5);
    json_set_rounded(json, "high_us", trial->timing.high_ns / 1000, 5);
    json_set_rounded(json, "spread_us", trial->timing.spread_ns / 1000, 2);
    json_set_integer(json, "samples", (int64_t)trial->timing.samples);
    energy_encode(&trial->energy, json);
    const cJSON *counters = (contestant->twin ? contestant->twin : contestant)->counters;
    if (counters)
        json_set(json, "counters", cJSON_Duplicate(counters, true));
    if (instance->problem.has_reference)
        json_set_rounded(json, "error", trial->error, 2);
    if (is_baseline)
        return json;
    if (vetting_has_passed(contest, contestant))
        json_set_bool(json, "vetted", true);
    if (digest_is_set(contestant->fewer_sms_key))
        json_set_digest(json, "fewer_sms_key", contestant->fewer_sms_key);
    Work work = contestant->build.plan.work;
    if (work.bytes == 0)
        work.bytes = problem_traffic_bytes(&instance->problem);
    json_set_rounded(json, "floor_us", device_floor_ns(&instance->device, &work) / 1000, 4);
    json_set_number(json, "bytes", work.bytes);
    json_set_number(json, "flops", work.flops);
    json_set_integer(json, "registers", trial->resources.registers);
    json_set_integer(json, "spill_bytes", trial->resources.spill_bytes);
    json_set_integer(json, "shared_bytes", trial->resources.shared_bytes);
    json_set_rounded(json, "occupancy", trial->resources.occupancy, 3);
    json_set_digest(json, "plan_key", plan_key(&contestant->build.plan));
    if (digest_is_set(contestant->build.binary_key))
        json_set_digest(json, "binary_key", contestant->build.binary_key);
    return json;
}
