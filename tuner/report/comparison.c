#include "report/comparison.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "report/changes.h"

const char *const verdict_names[VERDICT_COUNT] = {"regression", "improvement", "same",        "added",    "removed",
                                                  "failed",     "mended",      "unvalidated", "not_timed"};

/* A GPU at its power or heat limit picks its own clock, which differs by a few percent from one night to the next.
 * Energy follows the chip's temperature, and differs between chips of a model. */
static const double WIDENING = 2;

/* Two ticks of the GPU's timer, which are more than the threshold for the shortest kernels. */
static const double LEAST_CHANGE_NS = 64;

/* The fields of a line that hold an objective's figures. */
static const char *const fields[OBJECTIVE_COUNT][2] = {{"old_us", "new_us"}, {"old_uj", "new_uj"}};

static double widen(double threshold_percent, Objective objective, bool throttled) {
    return threshold_percent * (objective == OBJECTIVE_ENERGY || throttled ? WIDENING : 1);
}

static bool is_worse(Objective objective, double threshold_percent, const Trial *trial, const Trial *other) {
    bool by_time = objective == OBJECTIVE_TIME;
    double cost = objective_cost(objective, trial), other_cost = objective_cost(objective, other);
    double low = by_time ? trial->timing.low_ns : trial->energy.low_nj,
           other_high = by_time ? other->timing.high_ns : other->energy.high_nj;
    return cost > other_cost + fmax(threshold_percent / 100 * other_cost, by_time ? LEAST_CHANGE_NS : 0) &&
           (low > 0 ? low : cost) > other_high;
}

static Verdict judge_costs(Objective objective, double threshold_percent, const ResultEntry *old,
                           const ResultEntry *new) {
    return is_worse(objective, threshold_percent, &new->trial, &old->trial)   ? VERDICT_REGRESSION
           : is_worse(objective, threshold_percent, &old->trial, &new->trial) ? VERDICT_IMPROVEMENT
                                                                              : VERDICT_SAME;
}

static Verdict judge_results(const Result *before, const Result *after, double threshold_percent) {
    if (!after)
        return VERDICT_REMOVED;
    if (result_is_withdrawn(after))
        return VERDICT_FAILED;
    if (!before)
        return VERDICT_ADDED;
    if (before->validated && !after->validated)
        return VERDICT_UNVALIDATED;
    if (before != after && digest_equal(before->finals_key, after->finals_key) &&
        before->winner->trial.timing.span_ns == after->winner->trial.timing.span_ns)
        return VERDICT_NOT_TIMED;
    /* The speed of a wrong kernel is no standard. */
    if (result_status(before) == RESULT_FAILED)
        return VERDICT_MENDED;
    return judge_costs(after->objective, threshold_percent, before->winner, after->winner);
}

/* Pieces of a range are compared where both were timed at one size. The line becomes that of the first to have
 * regressed, or else to have improved. */
static void judge_pieces(ComparisonLine *line) {
    const Result *before = line->before, *after = line->after;
    for (size_t i = 0; i < before->piece_count; i++) {
        for (size_t j = 0; j < after->piece_count; j++) {
            const Result *old = before->pieces[i].result, *new = after->pieces[j].result;
            Verdict verdict = judge_costs(after->objective, line->threshold_percent, old->winner, new->winner);
            if (verdict < line->verdict && cJSON_Compare(old->sizes, new->sizes, true))
                *line = (ComparisonLine){line->task, line->gpu, old, new, verdict, line->threshold_percent};
        }
    }
}

ComparisonLine comparison_judge(const char *task, const char *gpu, const Result *before, const Result *after,
                                double threshold_percent) {
    if (before && after)
        threshold_percent =
            widen(threshold_percent, after->objective, before->conditions.throttled || after->conditions.throttled);
    ComparisonLine line = {
        task, gpu, before, after, judge_results(before, after, threshold_percent), threshold_percent};
    if (line.verdict == VERDICT_SAME || line.verdict == VERDICT_IMPROVEMENT)
        judge_pieces(&line);
    return line;
}

Verdict comparison_judge_retiming(const Retiming *retiming, double threshold_percent) {
    if (!result_entry_stands(&retiming->measured) || !result_entry_stands(retiming->stored))
        return VERDICT_FAILED;
    Objective objective = retiming->measured.trial.energy.samples ? OBJECTIVE_ENERGY : OBJECTIVE_TIME;
    return judge_costs(
        objective, widen(threshold_percent, objective, retiming->throttled || retiming->result->conditions.throttled),
        retiming->stored, &retiming->measured);
}

/* For the results of `side`: all of them if it is the new one, and otherwise those that `other` lacks. */
static void add_lines(Comparison *comparison, const Catalog *side, const Catalog *other, bool is_new,
                      double threshold_percent) {
    for (size_t i = 0; i < side->count; i++) {
        const CatalogEntry *entry = &side->entries[i], *other_entry = catalog_find(other, entry->task, entry->gpu);
        for (size_t j = 0; j < entry->winners.count; j++) {
            const Result *result = entry->winners.results[j];
            const Result *counterpart = other_entry ? winners_find(&other_entry->winners, result->subject) : NULL;
            if (is_new || !counterpart)
                ARRAY_PUSH(comparison->lines, comparison->count, comparison->capacity,
                           comparison_judge(entry->task, entry->gpu, is_new ? counterpart : result,
                                            is_new ? result : NULL, threshold_percent));
        }
    }
}

Comparison comparison_make(const Catalog *before, const Catalog *after, double threshold_percent) {
    Comparison comparison = {0};
    add_lines(&comparison, after, before, true, threshold_percent);
    add_lines(&comparison, before, after, false, threshold_percent);
    return comparison;
}

void comparison_free(Comparison *comparison) {
    free(comparison->lines);
    *comparison = (Comparison){0};
}

static void encode_pair(const ComparisonLine *line, cJSON *json) {
    const Result *before = line->before, *after = line->after;
    Objective objective = after->objective;
    double ratio = objective_cost(objective, &after->winner->trial) / objective_cost(objective, &before->winner->trial);
    json_set_rounded(json, "change_percent", 100 * (ratio - 1), 4);
    json_set_rounded(json, "threshold_percent", line->threshold_percent, 4);
    json_set_bool(json, "same_winner", changes_same_variant(before->winner, after->winner));
    bool baseline_moved =
        before->baseline && after->baseline &&
        judge_costs(objective, line->threshold_percent, before->baseline, after->baseline) != VERDICT_SAME;
    json_set(json, "changes", changes_list(before, after, baseline_moved));
}

cJSON *comparison_encode_line(const ComparisonLine *line) {
    const Result *sides[] = {line->before, line->after}, *either = line->after ? line->after : line->before;
    cJSON *json = cJSON_CreateObject();
    json_set_string(json, "task", line->task);
    json_set_string(json, "gpu", line->gpu);
    result_encode_subject(either, json);
    SCOPED(arena_free) Arena arena = {0};
    json_set_string(json, "name", document_name_result(&arena, line->task, either));
    for (Objective objective = OBJECTIVE_TIME; objective <= either->objective; objective++)
        for (size_t i = 0; i < COUNT_OF(sides); i++)
            if (sides[i])
                json_set_rounded(json, fields[objective][i], objective_cost(objective, &sides[i]->winner->trial) / 1000,
                                 12);
    json_set_string(json, "verdict", verdict_names[line->verdict]);
    json_set(json, "changes", cJSON_CreateArray());
    if (line->before && line->after)
        encode_pair(line, json);
    if (line->after)
        result_encode_status(line->after, json);
    return json;
}

cJSON *comparison_encode(const Comparison *comparison) {
    cJSON *lines = cJSON_CreateArray();
    for (size_t i = 0; i < comparison->count; i++)
        json_push(lines, comparison_encode_line(&comparison->lines[i]));
    return lines;
}

static bool has_verdict(const cJSON *line, Verdict verdict) {
    return text_equal(json_string(line, "verdict", ""), verdict_names[verdict]);
}

size_t comparison_count(const cJSON *lines, Verdict verdict) {
    size_t count = 0;
    JSON_EACH (line, lines)
        count += has_verdict(line, verdict);
    return count;
}

static void add_row(Grid *grid, const cJSON *line) {
    grid_add(grid, "%s", json_string(line, "name", ""));
    grid_add(grid, "%s", json_string(line, "gpu", ""));
    Objective objective = objective_of(line);
    for (size_t i = 0; i < COUNT_OF(fields[objective]); i++) {
        double figure = json_number(line, fields[objective][i], 0);
        grid_add(grid, "%s", figure > 0 ? objective_label(objective, 1000 * figure).text : "-");
    }
    double change = json_number(line, "change_percent", NAN);
    grid_add(grid, isnan(change) ? "-" : "%+.1f%%", change);
    grid_add(grid, "%s",
             has_verdict(line, VERDICT_REGRESSION)  ? "REGRESSION"
             : has_verdict(line, VERDICT_FAILED)    ? "FAILED"
             : has_verdict(line, VERDICT_NOT_TIMED) ? "not timed again"
                                                    : json_string(line, "verdict", ""));
    SCOPED(text_free) Text changes = {0};
    const char *reason = json_string(line, "reason", NULL);
    if (reason)
        text_format(&changes, "%s (%.*s)", json_string(line, "status", ""), (int)strcspn(reason, "\n"), reason);
    JSON_EACH (item, json_get(line, "changes"))
        text_add_item(&changes, item->valuestring);
    grid_add(grid, "%s", text_string(&changes));
}

void comparison_write(const Document *document, const cJSON *lines) {
    static const char *const titles[VERDICT_COUNT] = {"slower", "faster", "the same",    "added",          "removed",
                                                      "failed", "mended", "unvalidated", "not timed again"};
    Grid grid = GRID("llrrrll", "task", "GPU", "old", "new", "change", "verdict", "what else changed");
    size_t replaced = 0;
    JSON_EACH (line, lines) {
        add_row(&grid, line);
        replaced += cJSON_IsFalse(json_get(line, "same_winner")) != 0;
    }
    document_table(document, &grid);
    SCOPED(text_free) Text counts = {0};
    for (Verdict verdict = 0; verdict < VERDICT_COUNT; verdict++)
        if (verdict <= VERDICT_REMOVED || comparison_count(lines, verdict))
            text_format(&counts, "%s%zu %s", verdict ? ", " : "", comparison_count(lines, verdict), titles[verdict]);
    document_paragraph(document, "%s; %zu winner%s replaced.", counts.data, replaced, replaced == 1 ? "" : "s");
}
