#include "schedule/finals/vetting.h"

#include <stdlib.h>

#include "base/clock.h"
#include "schedule/finals/ranking.h"
#include "script/resize.h"
#include "script/stages.h"

/* So that an export for many shapes has a choice. */
enum { VETTED_TIES = 3 };
/* Vetting takes about this long for the sanitizer to start, and this many runs of each variant. */
static const double VETTING_START_S = 3, VETTING_RUNS = 50;
/* racecheck takes a plan of this span in under a second. */
static const double RACECHECK_SPAN_NS = 20e3;
/* A region cannot be made smaller, and racecheck would take minutes over a large one. */
static const double RACECHECK_REGION_BYTES = 4 << 20;
/* A longer plan may be slowed past the kernel timeout by the delays themselves. */
static const double DISTURBED_SPAN_NS = 1e6;

typedef struct {
    Contest *contest;
    Probes all;
    Probes checks, disturbed; /* what the GPU worker runs; those of one testbed are together */
    Sanitizer sanitizer;
    bool sanitizes;
    cJSON *documents;
} Vetting;

static VettingLevel level_wanted(const Contest *contest, const Contestant *contestant) {
    return contest->hurried ? PASSED_HURRIED : contestant->standing == STANDING_GENERAL ? PASSED_AS_GENERAL : PASSED;
}

bool vetting_has_passed(const Contest *contest, const Contestant *contestant) {
    return !contest->hurried && contestant_is_timed(contestant) &&
           testbed_has_vetted(contest->testbed, contestant->build.binary_key, level_wanted(contest, contestant));
}

static void add_if_made(Probes *probes, Probe *probe) {
    if (probe)
        probes_add(probes, probe);
}

static bool add_racecheck(Vetting *vetting, Probe *whole, const cJSON *entry, Error *error) {
    bool is_brief = whole->owner->trial.timing.span_ns < RACECHECK_SPAN_NS;
    const Instance *own = whole->testbed->instance;
    if (!is_brief && own->space->is_template && problem_traffic_bytes(&own->problem) > RACECHECK_REGION_BYTES)
        return true;
    Instance *smaller = is_brief ? NULL : resize_smaller(whole->testbed->instance, entry);
    Probe *probe = smaller ? probe_of_entry(&vetting->all, whole->testbed, smaller, entry, whole->owner, error) : whole;
    if (probe && smaller) {
        probe->whole = whole;
        probe->choice = whole->choice;
    }
    add_if_made(&vetting->sanitizer.probes[TOOL_RACECHECK], probe);
    return probe != NULL;
}

/* The launches of a network that are in no stage. */
static void add_own_launches(Vetting *vetting, Probe *whole) {
    Plan plan = whole->build.plan;
    const Call *call = plan.calls, *end = plan.calls + plan.call_count;
    Step *own = arena_new(&whole->build.arena, plan.step_count, sizeof *own);
    size_t count = 0;
    for (size_t i = 0; i < plan.step_count; i++) {
        while (call < end && i >= call->first_step + call->step_count)
            call++;
        if (call == end || i < call->first_step)
            own[count++] = plan.steps[i];
    }
    plan.steps = own, plan.step_count = count, plan.call_count = 0;
    if (!count)
        return;
    Probe *probe = probe_of_plan(&vetting->all, whole->testbed, &plan, whole->owner);
    probe->whole = whole;
    probes_add(&vetting->sanitizer.probes[TOOL_RACECHECK], probe);
}

/* Of the problems that run one variant of a stage, the smallest. */
static Instance *open_stage(Instance *task, const Plan *plan, const cJSON *choice, Error *error) {
    const char *wanted = json_string(choice, "stage", "");
    const Instance *smallest = NULL;
    JSON_EACH (name, json_get(choice, "problems")) {
        const Call *call = plan->calls;
        while (call < plan->calls + plan->call_count && !text_equal(call->problem, name->valuestring))
            call++;
        bool is_wanted = call < plan->calls + plan->call_count && text_equal(call->stage, wanted);
        const Instance *stage = is_wanted ? stages_open(task, call, error) : NULL;
        if (stage && (!smallest || problem_traffic_bytes(&stage->problem) < problem_traffic_bytes(&smallest->problem)))
            smallest = stage;
    }
    SCOPED(json_free) cJSON *sizes = smallest ? cJSON_Parse(smallest->shape.sizes) : NULL;
    return sizes ? instance_open_resized(smallest, sizes, true) : NULL;
}

/* One choice serves all the stages whose variants have its values. Here each stage has its own, which names it. */
static cJSON *choices_by_stage(const Space *space, const Plan *plan) {
    SCOPED(json_free) cJSON *shared = cJSON_Parse(plan->choices);
    cJSON *choices = cJSON_CreateArray();
    JSON_EACH (choice, shared)
        for (size_t i = 0; i < space->stage_count; i++)
            json_set_string(json_push(choices, cJSON_Duplicate(choice, true)), "stage", space->stages[i].name);
    return choices;
}

/* A region's buffers are no larger by themselves than in the network, so memcheck sees no less there. */
static bool regions_cover(const Vetting *vetting, const Probe *whole) {
    const Plan *plan = &whole->build.plan;
    const Probes *checked = &vetting->sanitizer.probes[TOOL_MEMCHECK];
    size_t covered = 0;
    for (const Call *call = plan->calls; call < plan->calls + plan->call_count; call++) {
        bool is_covered = false;
        for (size_t i = 0; i < checked->count && !is_covered; i++) {
            const Instance *stage = checked->list[i]->testbed->instance;
            is_covered = checked->list[i]->owner == whole->owner && stage->space->is_template &&
                         text_equal(stage->shape.name, call->problem);
        }
        covered += is_covered ? call->step_count : 0;
    }
    return covered == plan->step_count;
}

/* The only region of a task is the task over again. */
static void let_stand_for_region(Vetting *vetting, Probe *whole, const cJSON *choice) {
    whole->choice = choice;
    if (whole->owner->trial.timing.span_ns < RACECHECK_SPAN_NS ||
        problem_traffic_bytes(&whole->testbed->instance->problem) <= RACECHECK_REGION_BYTES)
        probes_add(&vetting->sanitizer.probes[TOOL_RACECHECK], whole);
}

static bool add_stages(Vetting *vetting, Probe *whole, Error *error) {
    const Space *space = whole->testbed->instance->space;
    const cJSON *choices = json_push(vetting->documents, choices_by_stage(space, &whole->build.plan));
    JSON_EACH (choice, choices) {
        Instance *stage = open_stage(whole->testbed->instance, &whole->build.plan, choice, error);
        if (stage && stage->is_whole) {
            instance_close(stage);
            let_stand_for_region(vetting, whole, choice);
            return true;
        }
        Probe *probe = stage ? probe_of_entry(&vetting->all, whole->testbed, stage, choice, whole->owner, error) : NULL;
        if (!probe && stage)
            return false;
        if (!probe || testbed_has_vetted(whole->testbed, plan_key(&probe->build.plan), PASSED))
            continue;
        probe->choice = choice;
        probes_add(&vetting->checks, probe);
        probes_add(&vetting->disturbed, probe_disturbed(&vetting->all, probe));
        probes_add(&vetting->sanitizer.probes[TOOL_MEMCHECK], probe);
        if (vetting->sanitizes && !add_racecheck(vetting, probe, choice, error))
            return false;
    }
    if (vetting->sanitizes)
        add_own_launches(vetting, whole);
    return true;
}

static bool add_odd_sizes(Vetting *vetting, Contestant *general, const cJSON *entry, Error *error) {
    Testbed *testbed = vetting->contest->testbed;
    Instance *instances[RESIZE_AWKWARD_LIMIT];
    size_t count = resize_awkwardly(testbed->instance, entry, instances);
    bool healthy = true;
    for (size_t i = 0; i < count; i++) {
        Probe *probe = probe_of_entry(&vetting->all, testbed, instances[i], entry, &general->build, error);
        healthy &= probe != NULL;
        add_if_made(&vetting->checks, probe);
        add_if_made(&vetting->sanitizer.probes[TOOL_MEMCHECK], probe);
    }
    return healthy;
}

static bool add_others(Vetting *vetting, Contestant *contestant, Probe *whole, Error *error) {
    const cJSON *entry =
        json_push(vetting->documents,
                  result_variant_encode(&(ResultEntry){.family = contestant->family, .config = contestant->config}));
    Probe *disturbed = probe_disturbed(&vetting->all, whole);
    probes_add(&vetting->disturbed, disturbed);
    bool added = !whole->build.plan.call_count || add_stages(vetting, whole, error);
    disturbed->choice = whole->choice;
    if (!whole->build.plan.call_count || !regions_cover(vetting, whole))
        probes_add(&vetting->sanitizer.probes[TOOL_MEMCHECK], whole);
    if (whole->build.plan.call_count)
        return added;
    return (!vetting->sanitizes || add_racecheck(vetting, whole, entry, error)) &&
           (contestant->standing != STANDING_GENERAL || add_odd_sizes(vetting, contestant, entry, error));
}

static void read_verdict(Vetting *vetting, Probe *probe, bool is_disturbed, const cJSON *verdict) {
    const char *detail = json_string(verdict, "detail", "");
    int outcome = text_find(json_string(verdict, "outcome", ""), outcome_names, OUTCOME_COUNT);
    /* A size that the reference cannot take, or the GPU cannot hold, says nothing either way. */
    if (outcome == OUTCOME_REJECTED)
        probe->build.trial.outcome = OUTCOME_REJECTED;
    if (outcome == OUTCOME_TIMED || outcome == OUTCOME_REJECTED)
        return;
    bool is_excused = outcome == OUTCOME_REFUSED ||
                      (outcome == OUTCOME_HANG && probe->owner->trial.timing.span_ns > DISTURBED_SPAN_NS);
    if (is_disturbed && is_excused) {
        probe->build.trial.outcome = (Outcome)outcome;
        testbed_warn(vetting->contest->testbed, "a finalist could not be run with its blocks and warps delayed: %s",
                     detail);
    } else if (probe_stands(probe)) {
        probe_fail(probe, outcome < 0 ? OUTCOME_WRONG : (Outcome)outcome,
                   arena_format(&probe->build.arena, "%s%s",
                                is_disturbed ? "has a race, which shows when blocks and warps are delayed: " : "",
                                detail));
    }
}

static size_t list_at(Testbed *testbed, const Probes *probes, const char *mark, Probes *listed, cJSON *entries) {
    for (size_t i = 0; i < probes->count; i++) {
        Probe *probe = probes->list[i];
        if (probe->testbed == testbed && !probe->has_run && build_check(&probe->build) && probe_stands(probe)) {
            probes_add(listed, probe);
            json_set_bool(json_push(entries, build_encode(&probe->build)), mark, true);
        }
    }
    return listed->count;
}

/* A probe that destroys the context is out, and the others start over. */
static bool check_at(Vetting *vetting, Testbed *testbed, Probe *witness, Error *error) {
    for (bool is_lost = true; is_lost;) {
        Probes listed = {0};
        SCOPED(json_free) cJSON *request = cJSON_CreateObject();
        cJSON *entries = json_set(request, "entries", cJSON_CreateArray());
        json_set_string(request, "request", "vet");
        size_t plain = list_at(testbed, &vetting->checks, "plain", &listed, entries);
        size_t count = list_at(testbed, &vetting->disturbed, "disturbed", &listed, entries);
        list_at(testbed, &(Probes){&witness, witness != NULL, 1}, "witness", &listed, entries);
        SCOPED(json_free) cJSON *reply =
            count && testbed_await(testbed, error) ? testbed_ask(testbed, cJSON_Duplicate(request, true), error) : NULL;
        is_lost = json_flag(reply, "lost");
        for (size_t i = 0; reply && i < count; i++)
            if (!is_lost || i == (size_t)json_number(reply, "entry", 0) % count)
                read_verdict(vetting, listed.list[i], i >= plain,
                             is_lost ? reply : cJSON_GetArrayItem(json_get(reply, "entries"), (int)i));
        for (size_t i = 0; !is_lost && i < count; i++)
            listed.list[i]->has_run = true;
        if (plain && testbed == vetting->contest->testbed && json_get(reply, "stress_sets"))
            json_set(testbed->reply, "stress_sets", cJSON_DetachItemFromObjectCaseSensitive(reply, "stress_sets"));
        free(listed.list);
        if (!reply && count)
            return false;
    }
    return true;
}

static void note_unbuilt(Vetting *vetting) {
    for (size_t i = 0; i < vetting->checks.count; i++) {
        Probe *probe = vetting->checks.list[i];
        if (probe->build.trial.outcome != OUTCOME_TIMED && probe->testbed->reference.trial.outcome == OUTCOME_TIMED &&
            (probe->choice || probe->owner->trial.outcome == OUTCOME_TIMED))
            probe_fail(probe,
                       probe->build.trial.outcome == OUTCOME_REJECTED ? OUTCOME_REFUSED : probe->build.trial.outcome,
                       probe->build.trial.detail);
    }
}

static void warn_of_undisturbed(const Vetting *vetting) {
    for (size_t i = 0; i < vetting->disturbed.count; i++)
        if (!vetting->disturbed.list[i]->has_run && vetting->disturbed.list[i]->build.trial.outcome != OUTCOME_TIMED)
            testbed_warn(vetting->contest->testbed,
                         "a finalist could not be compiled with its blocks and warps delayed: %s",
                         vetting->disturbed.list[i]->build.trial.detail);
}

/* The disturbed are new compiles, which go on while the others meet the stress sets. Those that are late get a second
 * round. */
static bool run_checks(Vetting *vetting, Error *error) {
    size_t count = vetting->checks.count;
    Probe **witnesses = memory_new(count, sizeof(Probe *)), **checks = vetting->checks.list;
    bool healthy = true;
    for (size_t i = 0; i < count; i++) {
        checks[i]->has_run = false;
        if (!i || checks[i]->testbed != checks[i - 1]->testbed)
            witnesses[i] = probe_of_default(&vetting->all, checks[i]);
    }
    for (size_t i = 0; i < count && healthy; i++)
        healthy = probes_await_compiles(&(Probes){(Probe *[]){checks[i], witnesses[i]}, 1 + (witnesses[i] != NULL), 2},
                                        error);
    if (healthy)
        note_unbuilt(vetting);
    for (size_t i = count; i-- > 0 && healthy;)
        healthy = !witnesses[i] || check_at(vetting, checks[i]->testbed, witnesses[i], error);
    healthy = healthy && probes_await_compiles(&vetting->all, error);
    if (healthy)
        warn_of_undisturbed(vetting);
    for (size_t i = 0; i < count && healthy; i++)
        healthy = !witnesses[i] || check_at(vetting, checks[i]->testbed, NULL, error);
    free(witnesses);
    return healthy;
}

static void require_odd_sizes(const Vetting *vetting, Contestant *general) {
    bool any = false;
    for (size_t i = 0; i < vetting->checks.count; i++) {
        const Probe *probe = vetting->checks.list[i];
        any |= probe->owner == &general->build && probe->testbed != vetting->contest->testbed && probe_stands(probe);
    }
    if (!any && contestant_is_timed(general))
        general->build.trial = trial_failure(OUTCOME_WRONG, "its reference takes no other size to validate it at");
}

static void share_failure(const Contest *contest, const Build *failed) {
    for (size_t i = 0; i < contest->count; i++)
        if (digest_equal(contest->contestants[i]->build.binary_key, failed->binary_key))
            contest->contestants[i]->build.trial = failed->trial;
}

/* A general variant that fails at another size is out at this one too only if the default gets that size right. */
static bool share_failures(Vetting *vetting, Error *error) {
    for (size_t i = 0, count = vetting->all.count; i < count; i++) {
        const Probe *probe = vetting->all.list[i];
        if (!probe->has_failed)
            continue;
        bool is_odd = probe->testbed != vetting->contest->testbed && !probe->whole && !probe->choice;
        Probe *witness = is_odd ? probe_of_default(&vetting->all, probe) : NULL;
        Vetting alone = {.contest = vetting->contest, .checks = {&witness, 1, 1}};
        if (witness && !(probes_await_compiles(&alone.checks, error) && check_at(&alone, probe->testbed, NULL, error)))
            return false;
        if (!is_odd ||
            (witness && probe_stands(witness) && !digest_equal(witness->build.binary_key, probe->build.binary_key)))
            share_failure(vetting->contest, probe->owner);
    }
    return true;
}

/* A stage's variant is remembered by its plan, and a finalist by its binary. */
static bool record_stages(Vetting *vetting, Error *error) {
    Testbed *testbed = vetting->contest->testbed;
    for (size_t i = 0; i < vetting->all.count; i++) {
        const Probe *probe = vetting->all.list[i];
        bool passed = probe->choice != NULL;
        for (size_t j = 0; j < vetting->all.count && passed; j++)
            passed = vetting->all.list[j]->choice != probe->choice || !vetting->all.list[j]->has_failed;
        if (passed)
            digest_map_put(&testbed->vetted, plan_key(&probe->build.plan), PASSED);
        if (probe->choice && probe->has_failed && testbed->disqualify_stage &&
            !testbed->disqualify_stage(testbed->context, probe->choice, &probe->failure, error))
            return false;
    }
    return true;
}

static bool vet(Contest *contest, Contestant **due, size_t count, Error *error) {
    Testbed *testbed = contest->testbed;
    Vetting vetting = {.contest = contest, .documents = cJSON_CreateArray()};
    vetting.sanitizes =
        !contest->hurried && sanitizer_start(&vetting.sanitizer, testbed, contest->sanitizing, &vetting.all);
    for (size_t i = 0; i < count; i++)
        probes_add(&vetting.checks, probe_of_plan(&vetting.all, testbed, &due[i]->build.plan, &due[i]->build));
    bool healthy = true;
    for (size_t i = 0; i < count && healthy && !contest->hurried; i++)
        healthy = add_others(&vetting, due[i], vetting.checks.list[i], error);
    sanitizer_stop_unwanted(&vetting.sanitizer);
    healthy = healthy && run_checks(&vetting, error) &&
              (!vetting.sanitizes || sanitizer_run(&vetting.sanitizer, error)) && share_failures(&vetting, error) &&
              record_stages(&vetting, error);
    for (size_t i = 0; i < count && healthy; i++) {
        VettingLevel level = level_wanted(contest, due[i]);
        if (level == PASSED_AS_GENERAL)
            require_odd_sizes(&vetting, due[i]);
        if (contestant_is_timed(due[i]) && !testbed_has_vetted(testbed, due[i]->build.binary_key, level))
            digest_map_put(&testbed->vetted, due[i]->build.binary_key, level);
    }
    sanitizer_free(&vetting.sanitizer);
    probes_free(&vetting.all);
    free(vetting.checks.list);
    free(vetting.disturbed.list);
    cJSON_Delete(vetting.documents);
    return healthy && testbed_await(testbed, error);
}

bool vetting_run_cases(Contest *contest, Probes *all, const VettingCase *cases, size_t count, Error *error) {
    Vetting vetting = {.contest = contest, .all = *all};
    bool healthy = true;
    for (const VettingCase *it = cases; it < cases + count && healthy; it++) {
        probes_add(&vetting.checks, it->probe);
        if (!it->entry)
            continue;
        if (!vetting.disturbed.count)
            vetting.sanitizes =
                sanitizer_start(&vetting.sanitizer, contest->testbed, contest->sanitizing, &vetting.all);
        probes_add(&vetting.disturbed, probe_disturbed(&vetting.all, it->probe));
        probes_add(&vetting.sanitizer.probes[TOOL_MEMCHECK], it->probe);
        healthy = !vetting.sanitizes || add_racecheck(&vetting, it->probe, it->entry, error);
    }
    healthy =
        healthy && run_checks(&vetting, error) && (!vetting.sanitizes || sanitizer_run(&vetting.sanitizer, error));
    sanitizer_free(&vetting.sanitizer);
    free(vetting.checks.list);
    free(vetting.disturbed.list);
    *all = vetting.all;
    return healthy && testbed_await(contest->testbed, error);
}

static bool has_time_for(const Contest *contest, const Contestant *contestant, size_t count) {
    double needed_s = VETTING_START_S + VETTING_RUNS * (double)count * 1e-9 * contestant->build.trial.timing.span_ns;
    return !contest->hurried && clock_now_s() + needed_s < contest->deadline_s;
}

/* The faults of one variant are often those of its neighbours, so once one has fallen all are vetted together. */
static size_t list_due(const Contest *contest, bool wants_all, Contestant **due) {
    size_t count = 0, ties = 0;
    for (size_t i = 0; i < contest->count; i++) {
        Contestant *contestant = contest->contestants[i];
        if (contestant->standing > STANDING_GENERAL || !contestant_is_timed(contestant))
            continue;
        bool has_time = has_time_for(contest, contestant, count + 2);
        bool is_wanted = contestant->standing == STANDING_GENERAL || contestant == ranking_choose(contest, NULL) ||
                         contestant == ranking_choose(contest, contestant->family) || (wants_all && has_time) ||
                         (has_time && !contestant->twin && !contestant->build.plan.call_count &&
                          ranking_ties_for_first(contest, contestant) && ties++ < VETTED_TIES);
        /* Vetting a guest's regions takes longer than trying them did. */
        is_wanted &= !contestant_is_guest(contest, contestant) || contestant == ranking_choose(contest, NULL);
        is_wanted &=
            !testbed_has_vetted(contest->testbed, contestant->build.binary_key, level_wanted(contest, contestant));
        for (size_t j = 0; j < count && is_wanted && contestant->standing != STANDING_GENERAL; j++)
            is_wanted = !digest_equal(due[j]->build.binary_key, contestant->build.binary_key);
        if (is_wanted)
            due[count++] = contestant;
    }
    return count;
}

bool vetting_run(Contest *contest, Error *error) {
    SCOPED(memory_free) Contestant **due = memory_new(contest->count, sizeof(Contestant *));
    bool healthy = true, wants_all = false;
    double start_s = clock_now_s();
    for (size_t count; healthy && (count = list_due(contest, wants_all, due));) {
        healthy = vet(contest, due, count, error);
        wants_all = false;
        for (size_t i = 0; i < count; i++)
            wants_all |=
                !contestant_is_timed(due[i]) && due[i]->standing < STANDING_GENERAL && !due[i]->build.plan.call_count;
    }
    contest->testbed->workers->vetting_s += clock_now_s() - start_s;
    return healthy;
}
