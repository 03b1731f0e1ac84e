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

Contest contest_make(ContestKind kind, Testbed *testbed, const TrialIndex *trials, bool hurried,
                     Sanitizing sanitizing) {
    return (Contest){kind, testbed, trials, hurried, INFINITY, .sanitizing = sanitizing};
}

static Contestant *add(Contest *contest, Standing standing) {
    Contestant *contestant = memory_new(1, sizeof *contestant);
    contestant->standing = standing;
    ARRAY_PUSH(contest->contestants, contest->count, contest->capacity, contestant);
    return contestant;
}

Contestant *contest_enter(Contest *contest, const Config *config, Error *error) {
    Instance *instance = contest->testbed->instance;
    const TrialEntry *tried = instance->space->stage_count ? trial_index_find(contest->trials, config) : NULL;
    SCOPED(json_free) cJSON *entry = tried ? journal_record_at(contest->trials->journal, tried->offset, error)
                                           : stages_entry(instance, config, NULL, false);
    Contestant *contestant = entry ? contest_enter_stored(contest, entry, STANDING_CHALLENGER, error) : NULL;
    if (contestant) {
        Build *build = &contestant->build;
        contestant->position = *config;
        contestant->unlisted_values = build->plan.rejection != NULL;
        if (contestant->unlisted_values &&
            !instance_plan_stored(instance, entry, true, &build->arena, &build->plan, error))
            contestant = NULL;
    }
    return contestant;
}

Contestant *contest_enter_stored(Contest *contest, const cJSON *entry, Standing standing, Error *error) {
    Contestant *contestant = add(contest, standing);
    Build *build = &contestant->build;
    ResultEntry stored = result_entry(entry);
    contestant->family = arena_string(&build->arena, stored.family);
    contestant->config = stored.config ? cJSON_Duplicate(stored.config, true) : cJSON_CreateObject();
    contestant->unlisted_values = stored.unlisted_values;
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
    contest->contestants = NULL;
    contest->count = contest->capacity = 0;
    contest->conditions = NULL;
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
static bool recall(const Contest *contest, Contestant *contestant, Error *error) {
    Build *build = &contestant->build;
    const TrialEntry *latest = contest->trials ? trial_index_find_binary(contest->trials, build->binary_key) : NULL;
    contestant->is_recalled = latest && (latest->outcome != OUTCOME_TIMED ||
                                         (contest->kind == CONTEST_RECALLED && contestant_is_timed(contestant)));
    return !contestant->is_recalled ||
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
        if (!recall(contest, contestant, error))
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
        if (!contest->contestants[i]->twin && !contest->contestants[i]->is_recalled &&
            contestant_is_timed(contest->contestants[i]))
            runners[count++] = contest->contestants[i];
    return count;
}

static cJSON *call_worker(Contest *contest, Contestant **runners, size_t count, Error *error) {
    cJSON *request = cJSON_CreateObject(), *entries = json_set(request, "entries", cJSON_CreateArray());
    json_set_string(request, "request",
                    contest->kind == CONTEST_ITEMISED   ? "itemise"
                    : contest->kind == CONTEST_CHOOSING ? "choose"
                                                        : "finals");
    if (contest->kind < CONTEST_REHEARSAL)
        json_set_integer(request, "seed", contest->seed);
    json_set_bool(request, "hurried", contest->hurried);
    if (isfinite(contest->deadline_s))
        json_set_number(request, "time_s", TIMING_PART * (contest->deadline_s - clock_now_s()));
    objective_mark(contest->testbed->objective, request);
    for (size_t i = 0; i < count; i++)
        json_set_bool(json_push(entries, build_encode(&runners[i]->build)), "baseline",
                      runners[i]->standing == STANDING_BASELINE);
    return testbed_ask(contest->testbed, request, error);
}

/* Sets `*finished` unless the worker was lost to one of them. */
static bool race(Contest *contest, Contestant **runners, size_t count, bool *finished, Error *error) {
    SCOPED(json_free) cJSON *reply = call_worker(contest, runners, count, error);
    Objective objective = contest->kind == CONTEST_ITEMISED ? OBJECTIVE_TIME : contest->testbed->objective;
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
    return healthy;
}

static void warn_of_conditions(const Contest *contest) {
    SCOPED(arena_free) Arena arena = {0};
    Conditions conditions = result_conditions(contest->conditions, &arena);
    for (size_t i = 0; i < COUNT_OF(conditions.warnings); i++)
        if (conditions.warnings[i])
            warn_user("shape %s: %s", contest->testbed->instance->shape.name, conditions.warnings[i]);
}

static void warn_of_baselines(const Contest *contest) {
    const Contestant *last = contest->count ? contest->contestants[contest->count - 1] : NULL;
    if (last && last->standing == STANDING_BASELINE && !contest_baseline(contest))
        warn_user("shape %s has no baseline: %s: %s", contest->testbed->instance->shape.name, last->build.plan.label,
                  last->build.trial.detail);
}

static bool enter_baselines(Contest *contest, Error *error) {
    Instance *instance = contest->testbed->instance;
    bool lowered = instance_lower_baselines(instance, error);
    for (size_t i = 0; lowered && i < instance->baseline_count; i++)
        add(contest, STANDING_BASELINE)->build.plan = instance->baselines[i];
    return lowered;
}

bool contest_prepare_baselines(Testbed *testbed, Error *error) {
    SCOPED(contest_free) Contest contest = contest_make(CONTEST_CHOOSING, testbed, NULL, false, SANITIZE_NEVER);
    if (!enter_baselines(&contest, error) || !build_all(&contest, error))
        return false;
    SCOPED(memory_free) Contestant **runners = memory_new(contest.count + 1, sizeof(Contestant *));
    size_t count = list_runners(&contest, runners);
    SCOPED(json_free) cJSON *reply = count ? call_worker(&contest, runners, count, error) : NULL;
    return reply || !count;
}

bool contest_run(Contest *contest, Error *error) {
    if (!contest->hurried && contest->kind < CONTEST_REHEARSAL && !enter_baselines(contest, error))
        return false;
    /* Inputs that no earlier run, and so no kernel's author, has seen. */
    const double now[] = {clock_now_s(), getpid()};
    contest->seed = (int64_t)(digest_bytes(now, sizeof now).low >> 32);
    SCOPED(memory_free) Contestant **runners = memory_new(contest->count, sizeof(Contestant *));
    bool healthy = build_all(contest, error), finished = false;
    for (size_t count; healthy && !finished && (count = list_runners(contest, runners));)
        healthy = race(contest, runners, count, &finished, error);
    for (size_t i = 0; healthy && i < contest->count; i++)
        if (contest->contestants[i]->twin)
            contest->contestants[i]->build.trial = contest->contestants[i]->twin->build.trial;
    healthy = healthy && (contest->kind >= CONTEST_REHEARSAL || vetting_run(contest, error));
    if (healthy && contest->kind == CONTEST_FINALS) {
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

cJSON *contestant_encode(const Contest *contest, const Contestant *contestant) {
    const Instance *instance = contest->testbed->instance;
    const Plan *plan = &contestant->build.plan;
    SCOPED(json_free) cJSON *stages = cJSON_Parse(plan->choices);
    ResultEntry entry = {.family = contestant->family,
                         .label = plan->label,
                         .config = contestant->config,
                         .stages = stages,
                         .counters = (contestant->twin ? contestant->twin : contestant)->counters,
                         .libraries = contestant->standing == STANDING_BASELINE ? contestant->libraries : NULL,
                         .plan_key = plan_key(plan),
                         .binary_key = contestant->build.binary_key,
                         .fewer_sms_key = contestant->fewer_sms_key,
                         .trial = contestant->build.trial,
                         .work = plan->work,
                         .prepared_bytes = plan_prepared_bytes(plan),
                         .unlisted_values = contestant->unlisted_values,
                         .vetted = vetting_has_passed(contest, contestant)};
    if (!instance->problem.has_reference)
        entry.trial.error = -1;
    if (entry.work.bytes == 0)
        entry.work.bytes = problem_traffic_bytes(&instance->problem);
    entry.floor_ns = device_floor_ns(&instance->device, &entry.work);
    return result_entry_encode(&entry);
}
