#include "schedule/network/breakdown.h"

#include "script/stages.h"

/* Over a problem's calls in an itemised plan; 0 when it has none. */
static double in_place_ns(const Contestant *contestant, const char *problem) {
    double sum_ns = 0;
    for (size_t i = 0; contestant && contestant->steps_ns && i < contestant->build.plan.call_count; i++)
        if (text_equal(contestant->build.plan.calls[i].problem, problem))
            sum_ns += contestant_call_ns(contestant, i);
    return sum_ns;
}

/* In place where the timer could tell, and otherwise what the search measured alone. */
static bool add_spans(ResultProblem *row, Part *part, const Contestant *winner, const Contestant *untuned,
                      Error *error) {
    row->span_ns = in_place_ns(winner, row->problem);
    row->default_ns = winner->steps_ns ? in_place_ns(untuned, row->problem) : 0;
    if (winner->steps_ns || !part)
        return true;
    const Config *usual = NULL;
    Config chosen;
    SCOPED(json_free) cJSON *choices = cJSON_Parse(winner->build.plan.choices);
    if (stages_find_choice(choices, part->testbed->instance, &chosen))
        row->span_ns = (double)row->calls * part_cost(part, &chosen);
    if (!stages_default(part->testbed->instance, &usual, error))
        return false;
    row->default_ns = usual ? (double)row->calls * part_cost(part, usual) : 0;
    return true;
}

static bool add_floor(ResultProblem *row, Instance *stage, const Contestant *winner, Error *error) {
    SCOPED(arena_free) Arena arena = {0};
    SCOPED(json_free) cJSON *choices = cJSON_Parse(winner->build.plan.choices);
    Config chosen;
    Plan plan = {0};
    bool planned = !stages_find_choice(choices, stage, &chosen) || instance_plan(stage, &chosen, &arena, &plan, error);
    row->floor_ns = (double)row->calls * device_floor_ns(&stage->device, &plan.work);
    return planned;
}

static bool add_rows(const Parts *parts, const Contestant *winner, const Contestant *untuned, Arena *arena,
                     ResultNetwork *network, Error *error) {
    const Plan *plan = &winner->build.plan;
    network->problems = arena_new(arena, plan->call_count, sizeof *network->problems);
    network->in_place = winner->steps_ns != NULL;
    JSON_EACH (step, winner->steps_ns)
        network->other_ns += step->valuedouble;
    for (const Call *call = plan->calls; call < plan->calls + plan->call_count; call++) {
        if (!plan_is_first_call(plan, call))
            continue;
        Part *part = parts_find(parts, call->problem);
        ResultProblem *row = &network->problems[network->problem_count++];
        *row = (ResultProblem){arena_string(arena, call->problem), arena_string(arena, call->label),
                               .trials = part ? part->trials->trial_count : 0};
        for (size_t i = 0; i < plan->call_count; i++)
            row->calls += text_equal(plan->calls[i].problem, call->problem);
        network->other_ns -= in_place_ns(winner, call->problem);
        if (!add_spans(row, part, winner, untuned, error) ||
            (part && !add_floor(row, part->testbed->instance, winner, error)))
            return false;
    }
    return true;
}

static bool enter_with(Contest *contest, const Contestant *winner, const cJSON *choices, Error *error) {
    SCOPED(json_free) cJSON *entry = result_variant_encode(
        &(ResultEntry){.family = winner->family, .config = winner->config, .stages = choices, .unlisted_values = true});
    return contest_enter_stored(contest, entry, STANDING_CHALLENGER, error) != NULL;
}

/* The winner, and then its sketch with every stage at its default, unless one of those is not known to be valid. */
static bool enter_both(Contest *contest, const Parts *parts, const Contestant *winner, Error *error) {
    const Plan *plan = &winner->build.plan;
    SCOPED(json_free) cJSON *tuned = cJSON_Parse(plan->choices),
                            *untuned = stages_default_choices(contest->testbed->instance, plan, error);
    return untuned && enter_with(contest, winner, tuned, error) &&
           (!parts_vouch_for(parts, untuned, plan) || enter_with(contest, winner, untuned, error));
}

bool breakdown_add(const Parts *parts, const Contestant *winner, Arena *arena, ResultNetwork *network, Error *error) {
    const Part *whole = parts->list[0];
    SCOPED(contest_free) Contest contest =
        contest_make(CONTEST_ITEMISED, whole->testbed, whole->trials, true, SANITIZE_NEVER);
    const Part *first = parts_find(parts, winner->build.plan.calls[0].problem);
    if (first && first->testbed->instance->is_whole)
        return add_rows(parts, winner, NULL, arena, network, error);
    if (!enter_both(&contest, parts, winner, error) || !contest_run(&contest, error))
        return false;
    const Contestant *untuned = contest.count > 1 ? contest.contestants[1] : NULL;
    return add_rows(parts, contest.contestants[0], untuned && untuned->twin ? untuned->twin : untuned, arena, network,
                    error);
}
