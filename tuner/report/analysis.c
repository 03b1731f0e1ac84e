#include "report/analysis.h"

#include <math.h>
#include <stdlib.h>

/* Within this of the best, a variant would serve as well. */
static const double NEAR_BEST = 1.05;
/* Fewer valid trials of a family say nothing about its parameters. */
enum { LEAST_TRIALS = 6 };

typedef struct {
    cJSON *item;
    double key;
    size_t position;
} Keyed;

static int largest_first(const void *left, const void *right) {
    const Keyed *a = left, *b = right;
    return a->key != b->key ? (a->key < b->key ? 1 : -1) : (a->position > b->position) - (a->position < b->position);
}

/* Reorders an array of objects so that the largest `key` comes first, and returns it. */
static cJSON *sorted_by(cJSON *items, const char *key) {
    size_t count = json_count(items);
    SCOPED(memory_free) Keyed *order = memory_new(count + 1, sizeof *order);
    for (size_t i = 0; i < count; i++) {
        cJSON *item = cJSON_DetachItemViaPointer(items, items->child);
        order[i] = (Keyed){item, json_number(item, key, 0), i};
    }
    qsort(order, count, sizeof *order, largest_first);
    for (size_t i = 0; i < count; i++)
        json_push(items, order[i].item);
    return items;
}

static void add_progress(const SearchLog *log, cJSON *analysis) {
    cJSON *steps = json_set(analysis, "progress", cJSON_CreateArray());
    double best_cost = INFINITY;
    for (size_t i = 0; i < log->trial_count; i++) {
        const LoggedTrial *trial = &log->trials[i];
        if (!logged_trial_is_valid(trial) || trial->cost >= best_cost)
            continue;
        best_cost = trial->cost;
        cJSON *step = json_push(steps, cJSON_CreateObject());
        json_set_integer(step, "trial", (int64_t)i + 1);
        json_set_rounded(step, "searched_s", trial->searched_s, 5);
        json_set_rounded(step, "cost", best_cost / 1000, 5);
    }
}

static int cheapest_first(const void *left, const void *right) {
    double a = (*(const LoggedTrial *const *)left)->cost, b = (*(const LoggedTrial *const *)right)->cost;
    return (a > b) - (a < b);
}

static void add_spread(const LoggedTrial **ranked, size_t count, cJSON *analysis) {
    size_t near = 0;
    while (near < count && ranked[near]->cost <= NEAR_BEST * ranked[0]->cost)
        near++;
    json_set_integer(analysis, "valid", (int64_t)count);
    json_set_integer(analysis, "near_best", (int64_t)near);
    if (!count)
        return;
    json_set_rounded(analysis, "best_cost", ranked[0]->cost / 1000, 5);
    json_set_rounded(analysis, "median_cost", ranked[count / 2]->cost / 1000, 5);
    json_set_rounded(analysis, "worst_cost", ranked[count - 1]->cost / 1000, 5);
}

/* The valid trials that have one value of a parameter. */
typedef struct {
    size_t count, seen;
    double log_sum, best_cost, median_cost;
} Level;

/* Omega squared: the share of the variance of log cost that lies between the levels, less what chance would put
 * there. Without that correction a parameter would matter just for having many values. */
static double effect_of(const Level *levels, size_t level_count, double log_sum, double log_squares, size_t count) {
    double centre = log_sum * log_sum / (double)count, total = log_squares - centre, between = -centre, used = 0;
    for (size_t i = 0; i < level_count; i++) {
        between += levels[i].count ? levels[i].log_sum * levels[i].log_sum / (double)levels[i].count : 0;
        used += levels[i].count > 0;
    }
    if (used >= (double)count || total < 1e-9)
        return 0;
    double within = (total - between) / ((double)count - used);
    return fmax(0, (between - (used - 1) * within) / (total + within));
}

static cJSON *describe_levels(const LoggedParameter *parameter, const Level *levels) {
    cJSON *list = cJSON_CreateArray();
    for (const cJSON *value = parameter->values.list->child; value; value = value->next, levels++) {
        if (!levels->count)
            continue;
        cJSON *json = json_push(list, cJSON_CreateObject());
        json_set(json, "value", cJSON_Duplicate(value, true));
        json_set_integer(json, "trials", (int64_t)levels->count);
        json_set_rounded(json, "best_cost", levels->best_cost / 1000, 5);
        json_set_rounded(json, "median_cost", levels->median_cost / 1000, 5);
    }
    return list;
}

/* `ranked` holds the family's valid trials, cheapest first. */
static void add_parameter(const LoggedFamily *family, size_t index, const LoggedTrial **ranked, size_t count,
                          cJSON *parameters) {
    const LoggedParameter *parameter = &family->parameters[index];
    size_t level_count = parameter->values.positions.count;
    SCOPED(memory_free) Level *levels = memory_new(level_count, sizeof *levels);
    double log_sum = 0, log_squares = 0;
    for (size_t i = 0; i < count; i++) {
        Level *level = &levels[ranked[i]->values[index]];
        double log_cost = log(ranked[i]->cost / ranked[0]->cost);
        level->best_cost = level->count++ ? level->best_cost : ranked[i]->cost;
        level->log_sum += log_cost;
        log_sum += log_cost;
        log_squares += log_cost * log_cost;
    }
    for (size_t i = 0; i < count; i++) {
        Level *level = &levels[ranked[i]->values[index]];
        if (level->seen++ == level->count / 2)
            level->median_cost = ranked[i]->cost;
    }
    if (levels[ranked[0]->values[index]].count < count) {
        cJSON *json = json_push(parameters, cJSON_CreateObject());
        json_set_string(json, "family", family->name);
        json_set_string(json, "name", parameter->name);
        json_set_rounded(json, "effect", effect_of(levels, level_count, log_sum, log_squares, count), 3);
        json_set(json, "values", describe_levels(parameter, levels));
    }
}

static cJSON *describe_parameters(const SearchLog *log, const LoggedTrial **ranked, size_t count) {
    cJSON *parameters = cJSON_CreateArray();
    SCOPED(memory_free) const LoggedTrial **members = memory_new(count + 1, sizeof(LoggedTrial *));
    for (size_t family = 0; family < log->family_count; family++) {
        size_t member_count = 0;
        for (size_t i = 0; i < count; i++)
            if (ranked[i]->family == family)
                members[member_count++] = ranked[i];
        for (size_t i = 0; member_count >= LEAST_TRIALS && i < log->families[family].parameter_count; i++)
            add_parameter(&log->families[family], i, members, member_count, parameters);
    }
    return sorted_by(parameters, "effect");
}

static cJSON *describe_causes(const SearchLog *log) {
    size_t *counts = memory_new(log->causes.positions.count + 1, sizeof *counts), number = 0;
    for (size_t i = 0; i < log->trial_count; i++)
        counts[log->trials[i].cause] += log->trials[i].outcome != OUTCOME_TIMED;
    cJSON *causes = cJSON_CreateArray();
    for (const cJSON *example = log->causes.list->child; example; example = example->next, number++) {
        if (!counts[number])
            continue;
        cJSON *cause = json_push(causes, cJSON_Duplicate(example, true));
        json_set_integer(cause, "number", (int64_t)number);
        json_set_integer(cause, "count", (int64_t)counts[number]);
    }
    free(counts);
    return sorted_by(causes, "count");
}

cJSON *analysis_make(const SearchLog *log) {
    SCOPED(memory_free) const LoggedTrial **ranked = memory_new(log->trial_count + 1, sizeof(LoggedTrial *));
    size_t count = 0;
    for (size_t i = 0; i < log->trial_count; i++)
        if (logged_trial_is_valid(&log->trials[i]))
            ranked[count++] = &log->trials[i];
    qsort(ranked, count, sizeof(LoggedTrial *), cheapest_first);
    cJSON *analysis = cJSON_CreateObject();
    json_set_integer(analysis, "trials", (int64_t)log->trial_count);
    json_set_rounded(analysis, "searched_s", log->searched_s, 5);
    add_spread(ranked, count, analysis);
    add_progress(log, analysis);
    json_set(analysis, "parameters", describe_parameters(log, ranked, count));
    json_set(analysis, "causes", describe_causes(log));
    return analysis;
}

static void add_row(Text *rows, const SearchLog *log, const LoggedTrial *trial) {
    bool timed = trial->outcome == OUTCOME_TIMED;
    text_format(rows, "[%zu,%d,%zu,%.6g,%.6g,%.5g,%lld,%lld,%lld,%.3g", trial->family,
                timed && trial->below_floor ? OUTCOME_COUNT : (int)trial->outcome, trial->cause,
                timed ? trial->span_ns / 1000 : 0,
                timed && objective_of(log->identity) == OBJECTIVE_ENERGY ? trial->cost / 1000 : 0, trial->searched_s,
                (long long)trial->resources.registers, (long long)trial->resources.spill_bytes,
                (long long)trial->resources.shared_bytes, trial->resources.occupancy);
    for (size_t i = 0; i < log->families[trial->family].parameter_count; i++)
        text_format(rows, ",%u", trial->values[i]);
    text_add(rows, "]");
}

cJSON *analysis_table(const SearchLog *log) {
    cJSON *table = cJSON_CreateObject(), *families = json_set(table, "families", cJSON_CreateArray());
    json_set_strings(table, "outcomes", outcome_names, OUTCOME_COUNT);
    json_push(json_get(table, "outcomes"), cJSON_CreateString("below_floor"));
    for (size_t i = 0; i < log->family_count; i++) {
        cJSON *family = json_push(families, cJSON_CreateObject());
        json_set_string(family, "name", log->families[i].name);
        cJSON *parameters = json_set(family, "parameters", cJSON_CreateArray());
        for (size_t j = 0; j < log->families[i].parameter_count; j++) {
            cJSON *parameter = json_push(parameters, cJSON_CreateObject());
            json_set_string(parameter, "name", log->families[i].parameters[j].name);
            json_set(parameter, "values", cJSON_Duplicate(log->families[i].parameters[j].values.list, true));
        }
    }
    /* JSON inside a string, so that the page parses only the search that it shows. */
    SCOPED(text_free) Text rows = {0};
    text_add(&rows, "[");
    for (size_t i = 0; i < log->trial_count; i++) {
        text_add(&rows, i ? "," : "");
        add_row(&rows, log, &log->trials[i]);
    }
    text_add(&rows, "]");
    json_set_string(table, "rows", rows.data);
    return table;
}
