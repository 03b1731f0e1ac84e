#include "schedule/finals.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "schedule/counters.h"
#include "schedule/ranking.h"
#include "schedule/shortlist.h"
#include "space/stored.h"
#include "store/winners.h"

typedef struct {
    const FinalsSettings *settings;
    Ledger *ledger;
    const Ledger *const *ledgers; /* with those of any stages */
    size_t ledger_count;
    Contest contest;
    const cJSON *stored;
    cJSON *flagged;
    Digest lineup; /* all that the outcome depends on, noise and incumbents aside */
    bool incumbents_are_current;
} Finals;

static bool enter_incumbents(Finals *finals, Error *error) {
    const cJSON *winner = json_get(finals->stored, "winner"), *families = json_get(finals->stored, "families"),
                *entry = NULL;
    finals->incumbents_are_current = true;
    cJSON_ArrayForEach(entry, families) {
        bool won = text_equal(json_string(entry, "family", ""), json_string(winner, "family", ""));
        Contestant *contestant =
            contest_enter_stored(&finals->contest, entry, won ? STANDING_WINNER : STANDING_FAMILY_BEST, error);
        if (!contestant)
            return false;
        contestant->is_provisional = json_flag(finals->stored, "provisional");
        /* It may have won at the edge of a tie, where mere noise would unseat it the next night. */
        contestant->has_widest_tie = won && finals->settings->retime && !contestant->is_provisional;
        Plan *plan = &contestant->build.plan;
        const char *objection = stored_staleness(finals->contest.venue->instance, finals->stored, entry, plan);
        if (!objection && plan->call_count)
            objection = finals->settings->stages->objection(finals->settings->stages->context, entry);
        finals->incumbents_are_current &= !objection;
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

static bool line_up(Finals *finals, Error *error) {
    Contest *contest = &finals->contest;
    const Instance *instance = contest->venue->instance;
    contest_free(contest);
    cJSON_Delete(finals->flagged);
    finals->flagged = cJSON_CreateArray();
    if (!enter_incumbents(finals, error) || !shortlist_enter(contest, finals->ledger, finals->flagged, error) ||
        !enter_untuned(finals, error))
        return false;
    const cJSON *provenance = finals->settings->provenance, *general = instance->space->general;
    if (general && contest->count && !contest->hurried &&
        !contest_enter_stored(contest, general, STANDING_GENERAL, error))
        return false;
    size_t trial_count = ledger_add_up(finals->ledgers, finals->ledger_count, NULL);
    Digest lineup = digest_join(finals->ledger->context, (Digest){trial_count, contest->hurried});
    lineup = digest_join(digest_add(lineup, json_string(provenance, "driver", "")),
                         json_digest(json_get(provenance, "libraries")));
    for (size_t i = 0; i < contest->count; i++)
        if (contest->contestants[i]->standing >= STANDING_CHALLENGER)
            lineup = digest_join(lineup, plan_key(&contest->contestants[i]->build.plan));
    for (size_t i = 0; i < instance->baseline_count; i++)
        lineup = digest_join(lineup, plan_key(&instance->baselines[i]));
    finals->lineup = lineup;
    return true;
}

static bool stored_still_holds(const Finals *finals) {
    /* Only full finals may replace a finished result: a provisional one would cost its winner the claim on a tie. */
    if (finals->settings->provisional && finals->stored && finals->incumbents_are_current &&
        (!json_flag(finals->stored, "provisional") ||
         objective_entry_cost(finals->contest.venue->objective, json_get(finals->stored, "winner")) <=
             ledger_best_cost(finals->ledger)))
        return true;
    return finals->stored && !finals->settings->retime && !json_flag(finals->stored, "provisional") &&
           finals->incumbents_are_current &&
           digest_equal(finals->lineup, json_digest_field(json_get(finals->stored, "provenance"), "lineup")) &&
           (!finals->settings->profile || json_get(json_get(finals->stored, "winner"), "counters")) &&
           sanitize_is_satisfied(finals->settings->sanitizing, json_get(finals->stored, "validation"));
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
        if (!ledger_record(finals->ledger, &contestant->position, &contestant->build, 0, error))
            return false;
    }
    for (size_t i = 0; i < contest->count; i++) {
        const Contestant *stored = contest->contestants[i];
        if (stored->standing < STANDING_CHALLENGER && !contestant_is_timed(stored) &&
            !ledger_condemn(finals->ledger, stored->family, stored->config, &stored->build, error))
            return false;
    }
    return true;
}

static bool same_config(const Contestant *left, const Contestant *right) {
    return text_equal(left->family, right->family) && cJSON_Compare(left->config, right->config, true);
}

/* A shape that the script's constraints refuse is outside the general variant's claim. Any other failure refutes it. */
static void add_general(const Contest *contest, const Contestant *general, cJSON *result) {
    const Trial *trial = &general->build.trial;
    if (trial->outcome == OUTCOME_REJECTED)
        return;
    cJSON *entry = json_set(result, "general", contestant_encode(contest, general));
    json_set_string(entry, "outcome", outcome_names[trial->outcome]);
    if (contestant_is_timed(general))
        return;
    json_set_string(entry, "detail", trial->detail);
    warn_user("shape %s: the general variant is not valid, so exports will refuse shapes that were not tuned: %s",
              contest->venue->instance->shape.name, trial->detail);
}

static void add_entries(const Contest *contest, const Contestant *winner, cJSON *result) {
    const Space *space = contest->venue->instance->space;
    json_set(result, "winner", contestant_encode(contest, winner));
    cJSON *ties = json_set(result, "ties", cJSON_CreateArray()),
          *families = json_set(result, "families", cJSON_CreateArray());
    for (size_t i = 0; i < contest->count; i++) {
        const Contestant *other = contest->contestants[i];
        bool tied = ranking_ties_for_first(contest, other) && !same_config(other, winner);
        for (size_t j = 0; j < i && tied; j++)
            tied = !same_config(other, contest->contestants[j]);
        if (tied)
            json_push(ties, contestant_encode(contest, other));
        if (other->is_default && contestant_is_timed(other))
            json_set(result, "default", contestant_encode(contest, other));
        if (other->standing == STANDING_GENERAL)
            add_general(contest, other, result);
    }
    for (size_t i = 0; i < space->family_count; i++) {
        const Contestant *best = text_equal(space->families[i].name, winner->family)
                                     ? winner
                                     : ranking_choose(contest, space->families[i].name);
        if (best)
            json_push(families, contestant_encode(contest, best));
    }
    if (contest_baseline(contest))
        json_set(result, "baseline", contestant_encode(contest, contest_baseline(contest)));
}

static void add_circumstances(const Finals *finals, cJSON *result) {
    const Contest *contest = &finals->contest;
    json_set(result, "validation", contest_encode_validation(contest));
    json_merge(json_set(result, "conditions", cJSON_CreateObject()), contest->conditions);
    cJSON *provenance = json_set(result, "provenance", cJSON_Duplicate(finals->settings->provenance, true));
    json_set_string(provenance, "date", clock_timestamp().text);
    json_set_digest(provenance, "problem_key", contest->venue->instance->declared_key);
    if (contest->venue->instance->space->weights)
        json_set_string(provenance, "weights", path_name(contest->venue->instance->space->weights));
    json_set_digest(provenance, "context", finals->ledger->context);
    json_set_digest(provenance, "lineup", finals->lineup);
}

static void note_the_fallen(const Finals *finals) {
    const Contest *contest = &finals->contest;
    for (size_t i = 0; i < contest->count; i++) {
        const Contestant *contestant = contest->contestants[i];
        if (contestant->standing == STANDING_WINNER && !contestant_is_timed(contestant))
            warn_user("shape %s: the stored winner no longer stands: %s", contest->venue->instance->shape.name,
                      contestant->build.trial.detail);
    }
    if (json_count(finals->flagged))
        warn_user("shape %s: a span of %s is below what this GPU could do, so that variant cannot win; check the "
                  "kernel and the script's `work`",
                  contest->venue->instance->shape.name,
                  label_span(1000 * json_number(finals->flagged->child, "span_us", 0)).text);
}

static cJSON *decide(Finals *finals, Error *error) {
    Contest *contest = &finals->contest;
    const FinalsStages *stages = finals->settings->stages;
    for (bool again = contest->count > 0; again;)
        if (!contest_run(contest, error) || !record_disqualified(finals, &again, error) ||
            (again && !line_up(finals, error)))
            return NULL;
    if (!finals->settings->provisional)
        note_the_fallen(finals);
    cJSON *result = venue_identity(contest->venue);
    json_set_bool(result, "validated", contest->venue->instance->problem.has_reference);
    if (finals->settings->provisional)
        json_set_bool(result, "provisional", true);
    const Contestant *winner = ranking_choose(contest, NULL);
    if (winner && finals->settings->profile && !contest->hurried)
        counters_collect(contest);
    if (winner)
        add_entries(contest, winner, result);
    if (json_count(finals->flagged))
        json_set(result, "below_floor", cJSON_Duplicate(finals->flagged, true));
    if (!ledger_summarise(finals->ledgers, finals->ledger_count, result, error) ||
        (winner && stages && !stages->describe(stages->context, winner, result, error))) {
        cJSON_Delete(result);
        return NULL;
    }
    if (winner)
        add_circumstances(finals, result);
    return result;
}

static bool append_result(Ledger *ledger, const cJSON *result, Error *error) {
    cJSON *record = cJSON_CreateObject();
    json_set_string(record, "record", "result");
    json_merge(record, result);
    bool appended = journal_append(ledger->journal, record, NULL, error);
    cJSON_Delete(record);
    return appended;
}

static cJSON *settle(Finals *finals, cJSON *winners, Error *error) {
    cJSON *identity = venue_identity(finals->contest.venue);
    const cJSON *on_file = winners_find(winners, identity);
    cJSON_Delete(identity);
    finals->stored = on_file ? on_file : finals->settings->last_result;
    if (!line_up(finals, error))
        return NULL;
    bool reused = stored_still_holds(finals);
    cJSON *result = reused ? cJSON_Duplicate(finals->stored, true) : decide(finals, error);
    if (json_get(result, "winner") && !(reused && on_file)) {
        winners_put(winners, cJSON_Duplicate(result, true));
        if ((!reused && !append_result(finals->ledger, result, error)) ||
            !winners_write(finals->settings->winners_path, winners, error)) {
            cJSON_Delete(result);
            return NULL;
        }
    }
    if (result)
        json_set_bool(result, "reused", reused);
    return result;
}

cJSON *finals_run(Venue *venue, Ledger *ledger, const FinalsSettings *settings, Error *error) {
    /* Held throughout, so that a run which shares the folder meets this one's winner as its incumbent. */
    int lock = winners_lock(settings->winners_path, error);
    if (lock < 0)
        return NULL;
    const Ledger *const own[] = {ledger};
    Finals finals = {.settings = settings,
                     .ledger = ledger,
                     .ledgers = settings->stages ? settings->stages->ledgers : own,
                     .ledger_count = settings->stages ? settings->stages->ledger_count : 1,
                     .contest = {.venue = venue,
                                 .ledger = ledger,
                                 .hurried = settings->hurried,
                                 .deadline_s = settings->deadline_s,
                                 .sanitizing = settings->sanitizing,
                                 .provisional = settings->provisional}};
    cJSON *winners =
        winners_read_or_new(settings->winners_path, venue->instance->space->name, venue->instance->device.name, error);
    cJSON *result = winners ? settle(&finals, winners, error) : NULL;
    contest_free(&finals.contest);
    cJSON_Delete(finals.flagged);
    cJSON_Delete(winners);
    close(lock);
    return result;
}
