#include "schedule/network/breakdown.h"

#include <math.h>

#include "script/stages.h"

/* Over a problem's calls in an itemised plan; 0 when it has none. */
static double in_place_ns(const Contestant *contestant, const char *problem) {
    double sum_ns = 0;
    for (size_t i = 0; contestant && contestant->steps_ns && i < contestant->build.plan.call_count; i++)
        if (text_equal(contestant->build.plan.calls[i].problem, problem))
            sum_ns += contestant_call_ns(contestant, i);
    return sum_ns;
}

static void set_span(cJSON *row, const char *key, double span_ns) {
    if (span_ns > 0 && isfinite(span_ns))
        json_set_rounded(row, key, span_ns / 1000, 4);
}

/* In place where the timer could tell, and otherwise what the search measured alone. */
static bool add_spans(cJSON *row, Part *part, const Contestant *winner, const Contestant *untuned, Error *error) {
    const char *problem = json_string(row, "problem", "");
    double calls = json_number(row, "calls", 1);
    if (winner->steps_ns) {
        set_span(row, "span_us", in_place_ns(winner, problem));
        set_span(row, "default_us", in_place_ns(untuned, problem));
        return true;
    }
    const Config *usual = NULL;
    Config chosen;
    cJSON *choices = cJSON_Parse(winner->build.plan.choices);
    if (part && stages_find_choice(choices, part->testbed->instance, &chosen))
        set_span(row, "span_us", calls * part_cost(part, &chosen));
    cJSON_Delete(choices);
    if (part && !stages_default(part->testbed->instance, &usual, error))
        return false;
    if (usual)
        set_span(row, "default_us", calls * part_cost(part, usual));
    return true;
}

static bool add_rows(const Parts *parts, const Contestant *winner, const Contestant *untuned, cJSON *object,
                     Error *error) {
    const Plan *plan = &winner->build.plan;
    cJSON *rows = json_set(object, "problems", cJSON_CreateArray());
    json_set_bool(object, "in_place", winner->steps_ns != NULL);
    double other_ns = 0;
    for (const cJSON *step = winner->steps_ns ? winner->steps_ns->child : NULL; step; step = step->next)
        other_ns += step->valuedouble;
    for (size_t i = 0; i < plan->call_count; i++) {
        if (!plan_is_first_call(plan, &plan->calls[i]))
            continue;
        size_t calls = 0;
        for (size_t j = i; j < plan->call_count; j++)
            calls += text_equal(plan->calls[j].problem, plan->calls[i].problem);
        Part *part = parts_find(parts, plan->calls[i].problem);
        cJSON *row = json_push(rows, cJSON_CreateObject());
        json_set_string(row, "problem", plan->calls[i].problem);
        json_set_string(row, "label", plan->calls[i].label);
        json_set_integer(row, "calls", (int64_t)calls);
        json_set_integer(row, "trials", part ? (int64_t)part->trials->trial_count : 0);
        other_ns -= in_place_ns(winner, plan->calls[i].problem);
        if (!add_spans(row, part, winner, untuned, error))
            return false;
    }
    set_span(object, "other_us", other_ns);
    return true;
}

/* The winner, and then its sketch with every stage at its default, unless one of those is not known to be valid. */
static bool enter_both(Contest *contest, const Parts *parts, const Contestant *winner, Error *error) {
    const Plan *plan = &winner->build.plan;
    cJSON *entry = contestant_encode(contest, winner);
    json_set_bool(entry, "unlisted_values", true);
    cJSON *choices = contest_enter_stored(contest, entry, STANDING_CHALLENGER, error)
                         ? stages_default_choices(contest->testbed->instance, plan, error)
                         : NULL;
    bool entered = choices && (!parts_vouch_for(parts, json_set(entry, "stages", choices), plan) ||
                               contest_enter_stored(contest, entry, STANDING_CHALLENGER, error));
    cJSON_Delete(entry);
    return entered;
}

bool breakdown_add(const Parts *parts, const Contestant *winner, cJSON *object, Error *error) {
    const Part *whole = parts->list[0];
    Contest contest = {
        .testbed = whole->testbed, .trials = whole->trials, .hurried = true, .rehearsal = true, .itemised = true};
    bool added = enter_both(&contest, parts, winner, error) && contest_run(&contest, error);
    if (added) {
        const Contestant *last = contest.contestants[contest.count - 1];
        added = add_rows(parts, contest.contestants[0],
                         last->twin          ? last->twin
                         : contest.count > 1 ? last
                                             : NULL,
                         object, error);
    }
    contest_free(&contest);
    return added;
}
