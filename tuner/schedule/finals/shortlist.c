#include "schedule/finals/shortlist.h"

#include <stdlib.h>

#include "base/clock.h"

/* A search times to about 1%, and the best of hundreds of noisy timings is lucky by about twice that. */
static const double CLOSE = 1.05;
enum { CLOSE_LIMIT = 12, SHORT_CLOSE_LIMIT = 24, HURRIED_CLOSE_LIMIT = 3, PER_FAMILY = 2 };
/* Configurations with one binary cost nothing to enter, and show the user which parameters do nothing. */
enum { TWINS_READ = 1024, TWINS_ENTERED = 4 };
/* Even in haste a finalist runs this many times, rests included, and all of them get this part of what --time leaves.
 */
static const double FINALIST_RUNS = 12, FINALISTS_PART = 0.25;
enum { FLAGGED_LIMIT = 8 };

typedef struct {
    Contest *contest;
    const TrialIndex *trials;
    cJSON *flagged;
    size_t close_count, *family_counts;
    double best_cost, best_span_ns, *family_best_cost;
} Shortlist;

/* Twins share a cost, so they end up side by side. */
static int cheapest_first(const void *left, const void *right) {
    const TrialEntry *a = *(const TrialEntry *const *)left, *b = *(const TrialEntry *const *)right;
    if (a->cost != b->cost)
        return a->cost < b->cost ? -1 : 1;
    if (a->binary_key.low != b->binary_key.low)
        return a->binary_key.low < b->binary_key.low ? -1 : 1;
    return a->family != b->family ? a->family - b->family : (a > b) - (a < b);
}

static int config_order(const void *left, const void *right) {
    return config_compare(left, right);
}

static bool flag_if_impossible(Shortlist *list, const Config *config, double span_ns, bool *impossible, Error *error) {
    Instance *instance = list->contest->testbed->instance;
    const Family *family = &instance->space->families[config->family];
    SCOPED(arena_free) Arena arena = {0};
    Plan plan;
    bool planned = instance_plan(instance, config, &arena, &plan, error);
    *impossible = planned && span_ns < device_impossible_ns(&instance->device, &plan.work);
    if (*impossible && json_count(list->flagged) < FLAGGED_LIMIT) {
        cJSON *json = json_push(list->flagged, cJSON_CreateObject());
        json_set_string(json, "family", family->name);
        json_set(json, "config", config_encode(family, config));
        json_set_rounded(json, "span_us", span_ns / 1000, 5);
        json_set_rounded(json, "floor_us", device_floor_ns(&instance->device, &plan.work) / 1000, 4);
    }
    return planned;
}

static bool is_close(const Shortlist *list, double cost) {
    double doubt = objective_doubt(list->contest->testbed->objective, list->best_cost);
    size_t limit = list->contest->hurried ? HURRIED_CLOSE_LIMIT : doubt > 0 ? SHORT_CLOSE_LIMIT : CLOSE_LIMIT;
    const Contest *contest = list->contest;
    double needed_s = FINALIST_RUNS * 1e-9 * list->best_span_ns * (double)list->close_count;
    if (needed_s > FINALISTS_PART * (contest->deadline_s - clock_now_s()))
        limit = HURRIED_CLOSE_LIMIT;
    return list->close_count < limit && cost <= CLOSE * list->best_cost + doubt;
}

static bool consider_twins(Shortlist *list, const TrialEntry **twins, size_t count, Error *error) {
    size_t family = twins[0]->family, place = list->family_counts[family];
    double cost = twins[0]->cost;
    bool hurried = list->contest->hurried;
    if (!is_close(list, cost) && place &&
        (hurried || place >= PER_FAMILY || cost > CLOSE * list->family_best_cost[family]))
        return true;
    count = count < TWINS_READ ? count : TWINS_READ;
    SCOPED(memory_free) Config *configs = memory_new(count, sizeof *configs);
    bool healthy = true, impossible = false;
    for (size_t i = 0; i < count && healthy; i++)
        healthy = trial_index_read(list->trials, twins[i], NULL, &configs[i], NULL, error);
    qsort(configs, count, sizeof *configs, config_order);
    healthy = healthy && flag_if_impossible(list, &configs[0], twins[0]->span_ns, &impossible, error);
    for (size_t i = 0; i < count && i < TWINS_ENTERED && healthy && !impossible; i++)
        healthy = contest_enter(list->contest, &configs[i], error) != NULL;
    if (!impossible) {
        list->best_span_ns = list->close_count ? list->best_span_ns : twins[0]->span_ns;
        list->best_cost = list->close_count++ ? list->best_cost : cost;
        list->family_best_cost[family] = list->family_counts[family]++ ? list->family_best_cost[family] : cost;
    }
    return healthy;
}

static bool enter_default(Contest *contest, const TrialIndex *trials, Error *error) {
    const Config *config = contest->testbed->instance->default_config;
    if (!config || contest->hurried || !trial_index_stands(trials, trial_index_find(trials, config)))
        return true;
    Contestant *entered = NULL;
    for (size_t i = 0; i < contest->count; i++)
        if (contest->contestants[i]->standing == STANDING_CHALLENGER &&
            config_compare(&contest->contestants[i]->position, config) == 0)
            entered = contest->contestants[i];
    entered = entered ? entered : contest_enter(contest, config, error);
    if (entered)
        entered->is_default = true;
    return entered != NULL;
}

bool shortlist_enter(Contest *contest, const TrialIndex *trials, cJSON *flagged, Error *error) {
    SCOPED(arena_free) Arena arena = {0};
    size_t family_count = contest->testbed->instance->space->family_count, count = 0;
    Shortlist list = {.contest = contest,
                      .trials = trials,
                      .flagged = flagged,
                      .family_counts = arena_new(&arena, family_count, sizeof(size_t)),
                      .family_best_cost = arena_new(&arena, family_count, sizeof(double))};
    const TrialEntry **ranked = arena_new(&arena, trials->entry_count, sizeof(TrialEntry *));
    for (size_t i = 0; i < trials->entry_count; i++)
        if (trial_index_stands(trials, &trials->entries[i]))
            ranked[count++] = &trials->entries[i];
    qsort(ranked, count, sizeof(TrialEntry *), cheapest_first);
    bool healthy = true;
    for (size_t start = 0, end = 0; start < count && healthy; start = end) {
        while (end < count && digest_equal(ranked[end]->binary_key, ranked[start]->binary_key) &&
               ranked[end]->family == ranked[start]->family)
            end++;
        healthy = consider_twins(&list, ranked + start, end - start, error);
    }
    return healthy && enter_default(contest, trials, error);
}
