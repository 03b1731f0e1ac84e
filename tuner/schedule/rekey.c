#include "schedule/rekey.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "schedule/interrupt.h"
#include "schedule/verdict.h"

/* A family's trials of one script and one set of sources are an edition, which may have this many units compiled in
 * vain. Each binary that is found again earns one more. All the shapes and stages of a run share the allowance. */
enum { FIRST_ALLOWANCE = 4, MOST_ALLOWANCE = 32 };

typedef struct {
    Config config;
    Digest edition;
    int64_t offset;
    double cost; /* infinite for a failure */
    Outcome outcome;
    Build *build; /* while it is being compiled */
} Candidate;

typedef struct {
    TrialIndex *trials;
    Search *search;
    DigestMap *allowances;
    Candidate *candidates;
    size_t count, capacity;
    DigestMap by_config;
    DigestMap superseded; /* editions of which an earlier run has tried a configuration again */
} Rekeying;

/* Entries come latest first, so the first about a configuration is the last word on it. */
static void consider(Rekeying *rekeying, const TrialEntry *entry, const cJSON *record) {
    Instance *instance = rekeying->trials->testbed->instance;
    Candidate candidate = {.offset = entry->offset,
                           .cost = entry->outcome == OUTCOME_TIMED ? entry->cost : INFINITY,
                           .outcome = (Outcome)entry->outcome};
    if (!instance_read_config(instance, record, &candidate.config))
        return;
    Digest edition = digest_join(json_digest_field(record, "script"), json_digest_field(record, "sources"));
    candidate.edition = digest_add(digest_add(edition, instance->space->name), json_string(record, "family", ""));
    size_t later = 0;
    bool is_repeated =
        rekeying->count && digest_map_get(&rekeying->by_config, config_digest(&candidate.config), &later);
    if (trial_index_find(rekeying->trials, &candidate.config) ||
        (is_repeated && !digest_equal(rekeying->candidates[later].edition, candidate.edition))) {
        digest_map_put(&rekeying->superseded, candidate.edition, 0);
    } else if (!is_repeated) {
        digest_map_put(&rekeying->by_config, config_digest(&candidate.config), rekeying->count);
        ARRAY_PUSH(rekeying->candidates, rekeying->count, rekeying->capacity, candidate);
    }
}

static int cheapest_first(const void *left, const void *right) {
    const Candidate *a = left, *b = right;
    return a->cost != b->cost ? (a->cost < b->cost ? -1 : 1) : (a->offset > b->offset) - (a->offset < b->offset);
}

static bool find_candidates(Rekeying *rekeying, Error *error) {
    const TrialIndex *trials = rekeying->trials;
    for (size_t i = trials->entry_count; i-- > 0;) {
        if (trials->entries[i].counts)
            continue;
        SCOPED(json_free) cJSON *record = journal_record_at(trials->journal, trials->entries[i].offset, error);
        if (!record)
            return false;
        consider(rekeying, &trials->entries[i], record);
    }
    if (rekeying->count)
        qsort(rekeying->candidates, rekeying->count, sizeof(Candidate), cheapest_first);
    return true;
}

static size_t allowance_of(const Rekeying *rekeying, const Candidate *candidate) {
    size_t allowance = FIRST_ALLOWANCE;
    digest_map_get(rekeying->allowances, candidate->edition, &allowance);
    return allowance;
}

static bool start(Rekeying *rekeying, Candidate *candidate, Error *error) {
    if (candidate->outcome == OUTCOME_COMPILE_TIMEOUT || !allowance_of(rekeying, candidate) ||
        digest_map_get(&rekeying->superseded, candidate->edition, NULL))
        return true;
    const Testbed *testbed = rekeying->trials->testbed;
    SCOPED(json_free) cJSON *record = journal_record_at(rekeying->trials->journal, candidate->offset, error);
    const cJSON *choices = json_get(record, "stages");
    Build *build = candidate->build = memory_new(1, sizeof *build);
    bool planned =
        record && (choices ? instance_plan_chosen(testbed->instance, &candidate->config, choices, &build->arena,
                                                  &build->plan, error)
                           : instance_plan(testbed->instance, &candidate->config, &build->arena, &build->plan, error));
    if (planned)
        build_start(build, testbed->workers->compiler, &testbed->instance->device, false);
    return planned;
}

/* The latest word on its binary stands, whichever configuration that was about. */
static bool conclude(Rekeying *rekeying, const Candidate *candidate, Error *error) {
    TrialIndex *trials = rekeying->trials;
    Build *build = candidate->build;
    const TrialEntry *twin =
        build->trial.outcome == OUTCOME_TIMED ? trial_index_find_binary(trials, build->binary_key) : NULL;
    bool fails_alike = build->trial.outcome != OUTCOME_TIMED && build->trial.outcome == candidate->outcome;
    size_t allowance = allowance_of(rekeying, candidate), spent = build->plan.unit_count;
    if (!twin && !fails_alike) {
        digest_map_put(rekeying->allowances, candidate->edition, allowance > spent ? allowance - spent : 0);
        return true;
    }
    digest_map_put(rekeying->allowances, candidate->edition, allowance + (twin && allowance < MOST_ALLOWANCE));
    if ((twin && !trial_index_read(trials, twin, &build->arena, NULL, &build->trial, error)) ||
        !trial_index_record(trials, &candidate->config, build, 0, error))
        return false;
    search_observe(rekeying->search, &candidate->config, verdict_cost(trials->testbed->objective, build));
    return true;
}

static void release(Candidate *candidate) {
    if (candidate->build)
        build_release(candidate->build);
    free(candidate->build);
    candidate->build = NULL;
}

/* They are concluded in order, so that what is recorded does not depend on the compiles' pace. */
static bool compile_candidates(Rekeying *rekeying, const SearchFrame *frame, Error *error) {
    Workers *workers = rekeying->trials->testbed->workers;
    size_t jobs = compiler_jobs(workers->compiler), started = 0;
    bool healthy = true;
    for (size_t next = 0;
         healthy && next < rekeying->count && !interrupt_requested() && clock_now_s() < frame->deadline_s;) {
        Candidate *oldest = &rekeying->candidates[next];
        if (next < started && (!oldest->build || !allowance_of(rekeying, oldest))) {
            release(&rekeying->candidates[next++]);
        } else if (next < started && build_check(oldest->build)) {
            healthy = conclude(rekeying, oldest, error);
            release(&rekeying->candidates[next++]);
        } else if (next == started || (started < rekeying->count && started < next + 4 * jobs &&
                                       compiler_backlog(workers->compiler) < jobs)) {
            healthy =
                start(rekeying, &rekeying->candidates[started++], error) && compiler_advance(workers->compiler, error);
        } else {
            frame->tick(frame->context);
            healthy = workers_wait(workers, error);
        }
    }
    for (size_t i = 0; i < started; i++)
        release(&rekeying->candidates[i]);
    return healthy;
}

bool rekey_trials(TrialIndex *trials, Search *search, DigestMap *allowances, const SearchFrame *frame, Error *error) {
    Rekeying rekeying = {.trials = trials, .search = search, .allowances = allowances};
    bool done = find_candidates(&rekeying, error) && compile_candidates(&rekeying, frame, error);
    free(rekeying.candidates);
    digest_map_free(&rekeying.by_config);
    digest_map_free(&rekeying.superseded);
    return done;
}
