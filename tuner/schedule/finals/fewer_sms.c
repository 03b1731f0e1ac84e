#include "schedule/finals/fewer_sms.h"

#include "base/clock.h"
#include "schedule/finals/ranking.h"
#include "schedule/finals/vetting.h"
#include "script/trace.h"

/* No card has fewer, even as a slice of another. */
enum { LEAST_SM_COUNT = 8, TRIED_COUNTS = 3 };

/* Returns how many of the tried counts give the contestant another plan, which `builds` gets. */
static size_t plan_for_fewer(const Contest *contest, const Contestant *contestant, const cJSON *entry, size_t limit,
                             Build *builds, int64_t *counts) {
    const Instance *instance = contest->testbed->instance;
    int64_t own = instance->device.sm_count, tried[TRIED_COUNTS] = {own * 6 / 7 | 1, own / 2 + 1, own - 2};
    size_t count = 0;
    for (size_t i = 0; i < TRIED_COUNTS && count < limit; i++) {
        Build *build = &builds[count];
        if (tried[i] < LEAST_SM_COUNT)
            continue;
        trace_plan_for_sm_count(instance, entry, tried[i], &build->arena, &build->plan);
        build->trial = contestant->build.trial;
        if (!build->plan.rejection && !digest_equal(plan_key(&build->plan), plan_key(&contestant->build.plan)))
            counts[count++] = tried[i];
    }
    return count;
}

bool fewer_sms_validate(Contest *contest, Contestant *contestant, const char *dimension, Error *error) {
    Build builds[TRIED_COUNTS] = {0};
    VettingCase cases[TRIED_COUNTS] = {0};
    int64_t counts[TRIED_COUNTS] = {0};
    Probes all = {0};
    SCOPED(json_free) cJSON *entry = contestant_encode(contest, contestant);
    /* A range has many variants to validate. */
    bool is_brief = dimension || (contest->deadline_s > 0 && clock_now_s() > contest->deadline_s);
    Tracing tracing = {entry, dimension, contestant->standing == STANDING_GENERAL, SM_COUNT_FOLLOWED};
    /* Planning a network again takes seconds, and is of no use unless an export could follow. */
    Digest key = trace_key(contest->testbed->instance, tracing);
    size_t count = digest_is_set(key)
                       ? plan_for_fewer(contest, contestant, entry, is_brief ? 1 : TRIED_COUNTS, builds, counts)
                       : 0;
    key = count ? key : (Digest){0};
    for (size_t i = 0; i < count; i++)
        cases[i].probe = probe_of_plan(&all, contest->testbed, &builds[i].plan, &builds[i]);
    bool healthy = !digest_is_set(key) || vetting_run_cases(contest, &all, cases, count, error);
    for (size_t i = 0; i < count && healthy && digest_is_set(key); i++) {
        if (probe_stands(cases[i].probe))
            continue;
        testbed_warn(contest->testbed,
                     "as planned for %d multiprocessors, %s is not valid, so exports keep it from "
                     "smaller cards: %s",
                     (int)counts[i], contestant->family, builds[i].trial.detail);
        key = (Digest){0};
    }
    contestant->fewer_sms_key = key;
    probes_free(&all);
    for (size_t i = 0; i < TRIED_COUNTS; i++)
        build_release(&builds[i]);
    return healthy;
}

bool fewer_sms_validate_finalists(Contest *contest, Error *error) {
    const Contestant *winner = ranking_choose(contest, NULL);
    bool healthy = true;
    for (size_t i = 0; i < contest->count && healthy && !contest->hurried && contest->kind != CONTEST_PROVISIONAL;
         i++) {
        Contestant *contestant = contest->contestants[i];
        /* On a smaller card, exports run one of those in a generated winner's place. */
        bool stands_in = contestant_is_guest(contest, winner) && contestant->standing < STANDING_GENERAL &&
                         contestant == ranking_choose(contest, contestant->family);
        if (contestant == winner || stands_in ||
            (contestant->standing == STANDING_GENERAL && contestant_is_timed(contestant)))
            healthy = fewer_sms_validate(contest, contestant, NULL, error);
    }
    return healthy;
}
