#include "schedule/resume.h"

#include <math.h>

#include "schedule/rekey.h"

typedef enum { GROUP_CURRENT, GROUP_STALE, GROUP_MIXED } GroupState;

typedef struct {
    TrialIndex *trials;
    Search *search;
    const ResumeSettings *settings;
    Instance *instance;
    DigestMap groups;
    size_t unreadable_count;
} Resuming;

static bool is_current_network(Resuming *resume, const cJSON *record, const Config *config, bool *current,
                               Error *error) {
    SCOPED(arena_free) Arena arena = {0};
    Plan plan;
    bool planned = instance_plan_chosen(resume->instance, config, json_get(record, "stages"), &arena, &plan, error);
    *current = planned && digest_equal(plan_key(&plan), json_digest_field(record, "plan_key"));
    return planned;
}

/* Planning a million trials again would take minutes. Trials of one script and one set of sources stand or fall
 * together, so only the first of each such group is planned, unless the script has changed. */
static bool is_current(Resuming *resume, const cJSON *record, const Config *config, bool *current, Error *error) {
    if (json_get(record, "stages"))
        return is_current_network(resume, record, config, current, error);
    Digest script = json_digest_field(record, "script"), sources = json_digest_field(record, "sources");
    Digest group = digest_add(digest_join(script, sources), json_string(record, "family", ""));
    size_t state = GROUP_MIXED;
    bool known = digest_map_get(&resume->groups, group, &state);
    *current = state == GROUP_CURRENT;
    if (state != GROUP_MIXED)
        return true;
    SCOPED(arena_free) Arena arena = {0};
    Plan plan;
    bool planned = instance_plan(resume->instance, config, &arena, &plan, error);
    if (planned) {
        *current = digest_equal(plan_key(&plan), json_digest_field(record, "plan_key"));
        bool same_script = digest_equal(script, resume->instance->space->digest);
        if (!known && (same_script || (plan.unit_count && !digest_equal(sources, plan_sources_digest(&plan)))))
            state = *current ? GROUP_CURRENT : GROUP_STALE;
        digest_map_put(&resume->groups, group, state);
    }
    return planned;
}

/* Whether its failure may be due to something that no key covers: a timeout, or the toolkit's headers. */
static bool deserves_another_try(const Resuming *resume, const cJSON *record, const Trial *trial) {
    if (trial->outcome == OUTCOME_COMPILE_ERROR)
        return json_flag(record, "missing_file");
    if (trial->outcome == OUTCOME_HANG)
        return resume->trials->testbed->clients[0].settings.kernel_timeout_s > json_number(record, "limit_s", INFINITY);
    return trial->outcome == OUTCOME_COMPILE_TIMEOUT &&
           resume->settings->compile_timeout_s > json_number(record, "compile_s", INFINITY);
}

static bool take_trial(Resuming *resume, const cJSON *record, const Trial *trial, int64_t offset, Error *error) {
    if (deserves_another_try(resume, record, trial))
        return true;
    Config config = {0};
    bool current = instance_read_config(resume->instance, record, &config) &&
                   compiler_accepts(resume->trials->testbed->workers->compiler, json_string(record, "compiler", NULL));
    if (current && !is_current(resume, record, &config, &current, error))
        return false;
    bool believed = trial->outcome == OUTCOME_TIMED && !json_flag(record, "below_floor");
    /* Even outside the present space, it may be the measurement of a binary that is inside. */
    if (trial_index_add(resume->trials, current ? &config : NULL, record, trial, offset))
        search_observe(resume->search, &config,
                       believed ? objective_cost(resume->trials->testbed->objective, trial) : INFINITY);
    return true;
}

static bool visit(void *context, const cJSON *record, int64_t offset, Error *error) {
    Resuming *resume = context;
    SCOPED(arena_free) Arena arena = {0};
    Error ignored;
    Decoder decoder = {.arena = &arena, .error = &ignored};
    Trial trial;
    trial_decode(&decoder, record, &trial);
    resume->unreadable_count += decoder.failed;
    return decoder.failed || take_trial(resume, record, &trial, offset, error);
}

bool resume_trials(TrialIndex *trials, Search *search, const ResumeSettings *settings, Error *error) {
    Resuming resume = {.trials = trials, .search = search, .settings = settings, .instance = trials->testbed->instance};
    bool resumed = journal_index_visit(&settings->store->index, trials->context, visit, &resume, error) &&
                   rekey_trials(trials, search, settings->allowances, settings->frame, error) &&
                   instance_check(resume.instance, error);
    if (resume.unreadable_count)
        warn_user("%s: skipped %zu trials with missing or damaged fields", trials->journal->path,
                  resume.unreadable_count);
    digest_map_free(&resume.groups);
    return resumed;
}
