#include "schedule/finals/finals.h"

#include "base/clock.h"
#include "base/file.h"
#include "schedule/finals/counters.h"
#include "schedule/finals/fewer_sms.h"
#include "schedule/finals/ranking.h"
#include "schedule/finals/replacement.h"
#include "schedule/finals/shortlist.h"
#include "schedule/finals/withdrawal.h"
#include "script/staleness.h"
#include "script/trace.h"

typedef struct {
    const FinalsSettings *settings;
    TrialIndex *trials;
    const TrialIndex *const *indexes; /* with those of any stages */
    size_t trial_index_count;
    Contest contest;
    const Result *stored;
    const char **stalenesses; /* of its families, which are the first contestants */
    Digest subject;
    Arena arena;
    cJSON *flagged;
    Digest lineup; /* all that the outcome depends on, noise and incumbents aside */
    bool incumbents_are_current;
} Finals;

static bool enter_incumbents(Finals *finals, Error *error) {
    const Result *stored = finals->stored;
    finals->incumbents_are_current = true;
    for (size_t i = 0; stored && i < stored->family_count; i++) {
        const ResultEntry *entry = &stored->families[i];
        bool won = text_equal(entry->family, stored->winner->family);
        Contestant *contestant =
            contest_enter_stored(&finals->contest, entry->json, won ? STANDING_WINNER : STANDING_FAMILY_BEST, error);
        if (!contestant)
            return false;
        contestant->is_provisional = stored->provisional;
        /* It may have won at the edge of a tie, where mere noise would unseat it the next night. */
        contestant->has_widest_tie = won && finals->settings->retime && !contestant->is_provisional;
        Plan *plan = &contestant->build.plan;
        const Testbed *testbed = finals->contest.testbed;
        const char *objection = NULL;
        if (!staleness_find(&(LazyCompiler){.compiler = testbed->workers->compiler}, testbed->instance, stored, entry,
                            plan, &objection, error))
            return false;
        finals->stalenesses[i] = objection;
        if (!objection && plan->call_count)
            objection = finals->settings->stages->objection(finals->settings->stages->context, entry->json);
        finals->incumbents_are_current &= !objection && result_entry_stands(entry);
        /* A network takes long to vet, and the search has vetted its own best one. */
        if (!objection && plan->call_count && entry->vetted && result_entry_stands(entry) &&
            json_get(testbed->reply, "stress_sets") && sanitize_is_satisfied(finals->settings->sanitizing, stored))
            digest_map_put(&finals->contest.testbed->vetted, entry->binary_key, PASSED);
        /* A check at the end alone would let an edited stage win without having been checked itself. */
        if (objection && plan->call_count)
            *plan = (Plan){.label = "", .rejection = objection};
    }
    return true;
}

/* The default configuration's own trial has tuned stages, so it is not what a network is compared with. */
static bool enter_untuned(Finals *finals, Error *error) {
    Contest *contest = &finals->contest;
    const FinalsStages *stages = finals->settings->stages;
    for (size_t i = 0; i < contest->count; i++)
        contest->contestants[i]->is_default &= !contest->contestants[i]->build.plan.call_count;
    if (!stages || !stages->untuned || !contest->count || contest->hurried)
        return true;
    Contestant *untuned = contest_enter_stored(contest, stages->untuned, STANDING_UNTUNED, error);
    if (untuned)
        untuned->is_default = true;
    return untuned != NULL;
}

static Digest reference_plan_key(const Instance *instance) {
    const Plan *reference = problem_kernel_reference(&instance->problem);
    return reference ? plan_key(reference) : (Digest){0};
}

static bool line_up(Finals *finals, Error *error) {
    Contest *contest = &finals->contest;
    Instance *instance = contest->testbed->instance;
    contest_free(contest);
    cJSON_Delete(finals->flagged);
    finals->flagged = cJSON_CreateArray();
    if (!enter_incumbents(finals, error) || !shortlist_enter(contest, finals->trials, finals->flagged, error) ||
        !enter_untuned(finals, error))
        return false;
    const cJSON *provenance = finals->settings->provenance, *general = instance->space->general;
    if (general && contest->count && !contest->hurried &&
        !contest_enter_stored(contest, general, STANDING_GENERAL, error))
        return false;
    if (!instance_lower_reference(instance, error) || (!contest->hurried && !instance_lower_baselines(instance, error)))
        return false;
    size_t trial_count = trial_index_total(finals->indexes, finals->trial_index_count, NULL);
    Digest lineup = digest_join(finals->trials->context, (Digest){trial_count, contest->hurried});
    lineup = digest_join(digest_add(lineup, json_string(provenance, "driver", "")),
                         json_digest(json_get(provenance, "libraries")));
    for (size_t i = 0; i < contest->count; i++)
        if (contest->contestants[i]->standing >= STANDING_CHALLENGER)
            lineup = digest_join(lineup, plan_key(&contest->contestants[i]->build.plan));
    for (size_t i = 0; !contest->hurried && i < instance->baseline_count; i++)
        lineup = digest_join(lineup, plan_key(&instance->baselines[i]));
    if (digest_is_set(finals->trials->nvcc))
        lineup = digest_join(lineup, finals->trials->nvcc);
    if (general)
        lineup = digest_join(lineup, trace_key_of_general(instance));
    finals->lineup = digest_join(lineup, reference_plan_key(instance));
    return true;
}

static bool stored_still_holds(const Finals *finals) {
    const FinalsSettings *settings = finals->settings;
    const Result *stored = finals->stored;
    if (!stored || !finals->incumbents_are_current || result_status(stored) >= RESULT_STALE)
        return false;
    /* Only full finals may replace a finished result: a provisional one would cost its winner the claim on a tie. */
    if (settings->provisional && (!stored->provisional || objective_cost(stored->objective, &stored->winner->trial) <=
                                                              trial_index_best_cost(finals->trials)))
        return true;
    return !settings->retime && !stored->provisional && digest_equal(finals->lineup, stored->provenance.lineup) &&
           (!settings->profile || stored->winner->counters) && sanitize_is_satisfied(settings->sanitizing, stored);
}

/* Sets `*any` if a challenger fell, whose place another trial may now deserve. */
static bool record_disqualified(Finals *finals, bool *any, Error *error) {
    const Contest *contest = &finals->contest;
    *any = false;
    for (size_t i = 0; i < contest->count; i++) {
        const Contestant *contestant = contest->contestants[i];
        if (contestant->standing != STANDING_CHALLENGER || contestant_is_timed(contestant))
            continue;
        *any = true;
        if (!trial_index_record(finals->trials, &contestant->position, &contestant->build, 0, error))
            return false;
    }
    for (size_t i = 0; i < contest->count; i++) {
        const Contestant *stored = contest->contestants[i];
        if (stored->standing < STANDING_CHALLENGER && !contestant_is_timed(stored) &&
            !trial_index_disqualify(finals->trials, stored->family, stored->config, &stored->build, error))
            return false;
    }
    return true;
}

static bool same_config(const Contestant *left, const Contestant *right) {
    return text_equal(left->family, right->family) && cJSON_Compare(left->config, right->config, true);
}

/* A shape that the script's constraints refuse is outside the general variant's claim. Any other failure refutes it. */
static cJSON *encode_general(const Contest *contest, const Contestant *general) {
    const Trial *trial = &general->build.trial;
    if (trial->outcome == OUTCOME_REJECTED)
        return NULL;
    cJSON *entry = contestant_encode(contest, general);
    result_encode_outcome(entry, trial->outcome, trial->detail);
    json_set_digest(entry, "trace_key", trace_key_of_general(contest->testbed->instance));
    if (!contestant_is_timed(general))
        warn_user("shape %s: the general variant is not valid, so exports will refuse shapes that were not tuned: %s",
                  contest->testbed->instance->shape.name, trial->detail);
    return entry;
}

static void add_entries(const Contest *contest, const Contestant *winner, ResultParts *parts) {
    const Space *space = contest->testbed->instance->space;
    const Contestant *usual = NULL;
    parts->winner = contestant_encode(contest, winner);
    parts->ties = cJSON_CreateArray();
    parts->families = cJSON_CreateArray();
    for (size_t i = 0; i < contest->count; i++) {
        const Contestant *other = contest->contestants[i];
        bool tied = ranking_ties_for_first(contest, other) && !same_config(other, winner);
        for (size_t j = 0; j < i && tied; j++)
            tied = !same_config(other, contest->contestants[j]);
        if (tied)
            json_push(parts->ties, contestant_encode(contest, other));
        if (other->is_default && contestant_is_timed(other))
            usual = other;
        if (other->standing == STANDING_GENERAL)
            parts->general = encode_general(contest, other);
    }
    for (size_t i = 0; i < space->family_count; i++) {
        const Contestant *best = text_equal(space->families[i].name, winner->family)
                                     ? winner
                                     : ranking_choose(contest, space->families[i].name);
        if (best)
            json_push(parts->families, contestant_encode(contest, best));
    }
    parts->default_entry = usual ? contestant_encode(contest, usual) : NULL;
    parts->baseline = contest_baseline(contest) ? contestant_encode(contest, contest_baseline(contest)) : NULL;
}

/* A stage that this run only resumed was not audited again, so what was stored of it still applies. */
static cJSON *gather_stage_warnings(const Finals *finals) {
    cJSON *all = NULL;
    for (size_t i = 1; i < finals->trial_index_count; i++) {
        const Testbed *testbed = finals->indexes[i]->testbed;
        const cJSON *warnings = testbed->reply   ? json_get(testbed->reply, "warnings")
                                : finals->stored ? json_get(finals->stored->stage_warnings, testbed_stage(testbed))
                                                 : NULL;
        if (!json_count(warnings))
            continue;
        all = all ? all : cJSON_CreateObject();
        json_set(all, testbed_stage(testbed), cJSON_Duplicate(warnings, true));
    }
    return all;
}

static void add_circumstances(Finals *finals, ResultParts *parts) {
    const Contest *contest = &finals->contest;
    const Instance *instance = contest->testbed->instance;
    parts->tolerance = instance->problem.tolerance;
    parts->fresh_seed = contest->seed;
    parts->unsanitized = contest->hurried ? "interrupted" : contest->testbed->unsanitized;
    parts->validation = contest->testbed->reply;
    parts->stage_warnings = gather_stage_warnings(finals);
    parts->conditions = contest->conditions;
    parts->run = finals->settings->provenance;
    parts->provenance = (Provenance){.date = arena_string(&finals->arena, clock_timestamp().text),
                                     .weights = instance->space->weights ? path_name(instance->space->weights) : NULL,
                                     .problem_key = instance->declared_key,
                                     .reference_plan_key = reference_plan_key(instance),
                                     .reference_binary_key = contest->testbed->reference_key,
                                     .context = finals->trials->context,
                                     .lineup = finals->lineup,
                                     .generation = store_next_generation(finals->settings->store, finals->subject)};
}

static void warn_of_failures(const Finals *finals) {
    const Contest *contest = &finals->contest;
    for (size_t i = 0; i < contest->count; i++) {
        const Contestant *contestant = contest->contestants[i];
        if (contestant->standing == STANDING_WINNER && !contestant_is_timed(contestant))
            warn_user("shape %s: the stored winner no longer stands: %s", contest->testbed->instance->shape.name,
                      contestant->build.trial.detail);
    }
    if (json_count(finals->flagged))
        warn_user("shape %s: a span of %s is below what this GPU could do, so that variant cannot win; check the "
                  "kernel and the script's `work`",
                  contest->testbed->instance->shape.name,
                  label_span(result_entry(finals->flagged->child).trial.timing.span_ns).text);
}

static Result *decide(Finals *finals, Error *error) {
    Contest *contest = &finals->contest;
    const FinalsStages *stages = finals->settings->stages;
    for (bool again = contest->count > 0; again;)
        if (!contest_run(contest, error) || !record_disqualified(finals, &again, error) ||
            (again && !line_up(finals, error)))
            return NULL;
    if (!finals->settings->provisional)
        warn_of_failures(finals);
    const Contestant *winner = ranking_choose(contest, NULL);
    if (winner && finals->settings->profile && !contest->hurried)
        counters_collect(contest);
    if (winner && !fewer_sms_validate_finalists(contest, error))
        return NULL;
    SCOPED(json_free) cJSON *examples = cJSON_CreateArray();
    ResultNetwork network = {0};
    ResultParts parts = {.network = winner && stages ? &network : NULL,
                         .validated = contest->testbed->instance->problem.has_reference,
                         .provisional = finals->settings->provisional};
    if (!trial_index_summarise(finals->indexes, finals->trial_index_count, &finals->arena, examples, &parts.search,
                               error) ||
        (stages && winner && !stages->describe(stages->context, winner, &finals->arena, &network, error)))
        return NULL;
    parts.identity = testbed_identity(contest->testbed);
    parts.below_floor = json_count(finals->flagged) ? cJSON_Duplicate(finals->flagged, true) : NULL;
    if (winner) {
        add_entries(contest, winner, &parts);
        add_circumstances(finals, &parts);
    }
    return result_compose(&parts, error);
}

static bool stored_winner_stands(const Finals *finals) {
    for (size_t i = 0; i < finals->stored->family_count; i++)
        if (finals->contest.contestants[i]->standing == STANDING_WINNER)
            return !finals->stalenesses[i] && contestant_is_timed(finals->contest.contestants[i]);
    return false;
}

static bool store_outcome(Finals *finals, const Result *result, Error *error) {
    Store *store = finals->settings->store;
    const Result *stored = finals->stored;
    if (result->winner && (!stored || replacement_is_due(stored, result, stored_winner_stands(finals))))
        return store_add(store, result, error);
    for (size_t i = 0; stored && i < stored->family_count; i++) {
        const Contestant *incumbent = finals->contest.contestants[i];
        if (!contestant_is_timed(incumbent) && !finals->settings->provisional &&
            !withdrawal_record(store, finals->trials, stored, &stored->families[i], incumbent, finals->stalenesses[i],
                               error))
            return false;
    }
    return true;
}

static Result *settle(Finals *finals, bool *reused, Error *error) {
    finals->subject = finals_subject(finals->contest.testbed);
    if (!store_result(finals->settings->store, finals->subject, &finals->stored, error))
        return NULL;
    finals->stalenesses = arena_new(&finals->arena, finals->stored ? finals->stored->family_count : 0, sizeof(char *));
    if (!line_up(finals, error))
        return NULL;
    *reused = stored_still_holds(finals);
    Result *result = *reused ? result_copy(finals->stored) : decide(finals, error);
    if (!result || *reused || store_outcome(finals, result, error))
        return result;
    result_free(result);
    return NULL;
}

Digest finals_subject(const Testbed *testbed) {
    SCOPED(json_free) cJSON *identity = testbed_identity(testbed);
    return result_subject(identity);
}

Result *finals_run(Testbed *testbed, TrialIndex *trials, const FinalsSettings *settings, bool *reused, Error *error) {
    /* Held throughout, so that a run which shares the folder meets this one's winner as its incumbent. */
    SCOPED(file_close) int lock = store_lock(settings->store, error);
    if (lock < 0)
        return NULL;
    const TrialIndex *const own[] = {trials};
    Finals finals = {.settings = settings,
                     .trials = trials,
                     .indexes = settings->stages ? settings->stages->indexes : own,
                     .trial_index_count = settings->stages ? settings->stages->trial_index_count : 1,
                     .contest = contest_make(settings->provisional ? CONTEST_PROVISIONAL : CONTEST_FINALS, testbed,
                                             trials, settings->hurried, settings->sanitizing)};
    finals.contest.deadline_s = settings->deadline_s;
    Result *result = settle(&finals, reused, error);
    contest_free(&finals.contest);
    cJSON_Delete(finals.flagged);
    arena_free(&finals.arena);
    return result;
}
