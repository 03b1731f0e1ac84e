#include "report/comparison.h"

#include <math.h>

#include "model/objective.h"
#include "store/winners.h"

/* A GPU at its power or heat limit picks its own clock, which differs by a few percent from one night to the next. */
static const double THROTTLED_WIDENING = 2;

/* Energy follows the chip's temperature, and differs between chips of a model. That covers throttling too. */
static const double ENERGY_WIDENING = 2;

/* Two ticks of the GPU's timer, which are more than the threshold for the shortest kernels. */
static const double LEAST_CHANGE_US = 0.064;

typedef struct {
    const cJSON *before, *after; /* results */
    double threshold;            /* a fraction */
    Text changes;                /* a line each */
} Pair;

/* The fields of an entry, and of a line, that hold an objective's figures. */
static const struct {
    const char *median, *low, *high, *before, *after;
} fields[OBJECTIVE_COUNT] = {{"span_us", "low_us", "high_us", "old_us", "new_us"},
                             {"energy_uj", "energy_low_uj", "energy_high_uj", "old_uj", "new_uj"}};

static double median_of(Objective objective, const cJSON *entry) {
    return json_number(entry, fields[objective].median, 0);
}

static bool is_worse(const Pair *pair, const cJSON *entry, const cJSON *other) {
    Objective objective = objective_of(pair->after);
    double median = median_of(objective, entry), other_median = median_of(objective, other);
    double margin = fmax(pair->threshold * other_median, objective == OBJECTIVE_TIME ? LEAST_CHANGE_US : 0);
    return median > other_median + margin &&
           json_number(entry, fields[objective].low, median) > json_number(other, fields[objective].high, other_median);
}

static void note_version(Pair *pair, const char *title, const cJSON *before, const cJSON *after, const char *key) {
    if (!json_get(before, key) || !json_get(after, key) ||
        cJSON_Compare(json_get(before, key), json_get(after, key), true))
        return;
    text_format(&pair->changes, "%s ", title);
    const cJSON *values[] = {json_get(before, key), json_get(after, key)};
    for (size_t i = 0; i < COUNT_OF(values); i++) {
        if (cJSON_IsString(values[i]))
            text_add(&pair->changes, values[i]->valuestring);
        else
            json_print(&pair->changes, values[i], JSON_COMPACT);
        text_add(&pair->changes, i ? "\n" : " -> ");
    }
}

static bool same_stages(const cJSON *left, const cJSON *right) {
    const cJSON *old = json_get(left, "stages"), *new = json_get(right, "stages");
    return old == new || cJSON_Compare(old, new, true);
}

static bool same_variant(const cJSON *left, const cJSON *right) {
    return text_equal(json_string(left, "family", ""), json_string(right, "family", "")) &&
           cJSON_Compare(json_get(left, "config"), json_get(right, "config"), true) && same_stages(left, right);
}

static bool same_text(const cJSON *left, const cJSON *right, const char *key) {
    return text_equal(json_string(left, key, ""), json_string(right, key, ""));
}

/* A plan's key covers its sources, so one configuration with two keys shows that they, or its launch, changed. */
static bool kernels_changed(const Pair *pair) {
    cJSON *old_entries = winners_entries(pair->before), *new_entries = winners_entries(pair->after);
    bool changed = false;
    for (const cJSON *old = old_entries->child; old; old = old->next)
        for (const cJSON *new = new_entries->child; new; new = new->next)
            changed |= same_variant(old, new) && !same_text(old, new, "plan_key");
    cJSON_Delete(old_entries);
    cJSON_Delete(new_entries);
    return changed;
}

static void note_provenance(Pair *pair) {
    const cJSON *before = json_get(pair->before, "provenance"), *after = json_get(pair->after, "provenance");
    note_version(pair, "driver", before, after, "driver");
    note_version(pair, "toolkit (NVRTC)", before, after, "nvrtc");
    const cJSON *libraries = json_get(after, "libraries");
    for (const cJSON *library = cJSON_IsObject(libraries) ? libraries->child : NULL; library; library = library->next)
        note_version(pair, library->string, json_get(before, "libraries"), libraries, library->string);
    note_version(pair, "tunefork", before, after, "tunefork");
    if (!same_text(before, after, "script"))
        text_add(&pair->changes, "script\n");
    if (kernels_changed(pair))
        text_add(&pair->changes, "kernel source or launch\n");
    if (!same_text(before, after, "problem_key"))
        text_add(&pair->changes, "tensors, reference or input sets\n");
    if (!same_text(before, after, "weights"))
        text_add(&pair->changes, "weights\n");
}

static void note_winner(Pair *pair) {
    const cJSON *old = json_get(pair->before, "winner"), *new = json_get(pair->after, "winner"), *value = NULL;
    if (!same_text(old, new, "family")) {
        note_version(pair, "winner's family", old, new, "family");
        return;
    }
    const cJSON *config = json_get(new, "config");
    Arena arena = {0};
    cJSON_ArrayForEach(value, config) {
        note_version(pair, arena_format(&arena, "winner's %s", value->string), json_get(old, "config"), config,
                     value->string);
    }
    arena_free(&arena);
    if (!same_stages(old, new))
        text_add(&pair->changes, "the variants of the winner's stages\n");
}

static bool was_throttled(const cJSON *result) {
    return json_count(json_get(json_get(result, "conditions"), "throttling")) > 0;
}

static void note_conditions(Pair *pair) {
    const cJSON *old = json_get(pair->before, "baseline"), *new = json_get(pair->after, "baseline");
    Objective objective = objective_of(pair->after);
    if (old && new && (is_worse(pair, old, new) || is_worse(pair, new, old)))
        text_format(&pair->changes, "baseline %s -> %s\n",
                    objective_label(objective, objective_entry_cost(objective, old)).text,
                    objective_label(objective, objective_entry_cost(objective, new)).text);
    if (was_throttled(pair->before) != was_throttled(pair->after))
        text_format(&pair->changes, "the GPU was throttled in the %s run\n",
                    was_throttled(pair->after) ? "new" : "old");
    if (json_number(json_get(pair->after, "conditions"), "other_processes", 0) >
        json_number(json_get(pair->before, "conditions"), "other_processes", 0))
        text_add(&pair->changes, "other processes had the GPU open\n");
    if (json_flag(pair->before, "provisional"))
        text_add(&pair->changes, "the old run did not finish\n");
    if (json_flag(pair->after, "provisional"))
        text_add(&pair->changes, "the new run did not finish\n");
}

static void judge(Pair *pair, cJSON *line) {
    const cJSON *old = json_get(pair->before, "winner"), *new = json_get(pair->after, "winner");
    Objective objective = objective_of(pair->after);
    if (objective == OBJECTIVE_ENERGY)
        pair->threshold *= ENERGY_WIDENING;
    else if (was_throttled(pair->before) || was_throttled(pair->after))
        pair->threshold *= THROTTLED_WIDENING;
    json_set_string(line, "verdict",
                    is_worse(pair, new, old)   ? "regression"
                    : is_worse(pair, old, new) ? "improvement"
                                               : "same");
    json_set_rounded(line, "change_percent", 100 * (median_of(objective, new) / median_of(objective, old) - 1), 4);
    json_set_rounded(line, "threshold_percent", 100 * pair->threshold, 4);
    json_set_bool(line, "same_winner", same_variant(old, new));
    note_provenance(pair);
    note_winner(pair);
    note_conditions(pair);
}

static void add_line(cJSON *comparison, const CatalogEntry *entry, Pair pair) {
    const cJSON *either = pair.after ? pair.after : pair.before;
    cJSON *line = json_push(comparison, cJSON_CreateObject());
    json_set_string(line, "task", entry->task);
    json_set_string(line, "gpu", entry->gpu);
    const char *const identity[] = {"stage", "shape", "precision", "cache", "timer"};
    for (size_t i = 0; i < COUNT_OF(identity); i++)
        json_set_string(line, identity[i], json_string(either, identity[i], ""));
    objective_mark(objective_of(either), line);
    for (Objective objective = OBJECTIVE_TIME; objective <= objective_of(either); objective++) {
        if (pair.before)
            json_set_number(line, fields[objective].before, median_of(objective, json_get(pair.before, "winner")));
        if (pair.after)
            json_set_number(line, fields[objective].after, median_of(objective, json_get(pair.after, "winner")));
    }
    if (pair.before && pair.after)
        judge(&pair, line);
    else
        json_set_string(line, "verdict", pair.after ? "added" : "removed");
    Arena arena = {0};
    size_t count = 0;
    char **changes = text_split(&arena, text_string(&pair.changes), '\n', &count);
    json_set_strings(line, "changes", (const char *const *)changes, count ? count - 1 : 0);
    arena_free(&arena);
    text_free(&pair.changes);
}

static const cJSON *counterpart(const Catalog *catalog, const CatalogEntry *entry, const cJSON *result) {
    const CatalogEntry *other = catalog_find(catalog, entry->task, entry->gpu);
    return other && other->winners ? winners_find(other->winners, result) : NULL;
}

cJSON *comparison_make(const Catalog *before, const Catalog *after, double threshold_percent) {
    cJSON *comparison = cJSON_CreateArray();
    const cJSON *result = NULL;
    for (size_t i = 0; i < after->count; i++) {
        const cJSON *results = json_get(after->entries[i].winners, "results");
        cJSON_ArrayForEach(result, results) {
            add_line(comparison, &after->entries[i],
                     (Pair){counterpart(before, &after->entries[i], result), result, threshold_percent / 100, {0}});
        }
    }
    for (size_t i = 0; i < before->count; i++) {
        const cJSON *results = json_get(before->entries[i].winners, "results");
        cJSON_ArrayForEach(result, results) {
            if (!counterpart(after, &before->entries[i], result))
                add_line(comparison, &before->entries[i], (Pair){.before = result});
        }
    }
    return comparison;
}

size_t comparison_count(const cJSON *comparison, const char *verdict) {
    size_t count = 0;
    for (const cJSON *line = comparison->child; line; line = line->next)
        count += text_equal(json_string(line, "verdict", ""), verdict);
    return count;
}

static void add_row(Grid *grid, const cJSON *line) {
    const char *verdict = json_string(line, "verdict", "");
    document_add_subject(grid, line);
    Objective objective = objective_of(line);
    const double figures[] = {json_number(line, fields[objective].before, 0),
                              json_number(line, fields[objective].after, 0)};
    for (size_t i = 0; i < COUNT_OF(figures); i++)
        grid_add(grid, "%s", figures[i] > 0 ? objective_label(objective, 1000 * figures[i]).text : "-");
    double change = json_number(line, "change_percent", NAN);
    grid_add(grid, isnan(change) ? "-" : "%+.1f%%", change);
    grid_add(grid, "%s", text_equal(verdict, "regression") ? "REGRESSION" : verdict);
    Text changes = {0};
    for (const cJSON *item = json_get(line, "changes")->child; item; item = item->next)
        text_add_item(&changes, item->valuestring);
    grid_add(grid, "%s", text_string(&changes));
    text_free(&changes);
}

void comparison_write(const Document *document, const cJSON *comparison) {
    static const char *const heading[] = {"task", "GPU", "old", "new", "change", "verdict", "what else changed"};
    Grid grid = {.alignment = "llrrrll"};
    grid_add_all(&grid, heading, COUNT_OF(heading));
    size_t replaced = 0;
    for (const cJSON *line = comparison->child; line; line = line->next) {
        add_row(&grid, line);
        replaced += cJSON_IsFalse(json_get(line, "same_winner")) != 0;
    }
    document_table(document, &grid);
    document_paragraph(document, "%zu slower, %zu faster, %zu the same, %zu added, %zu removed; %zu winner%s replaced.",
                       comparison_count(comparison, "regression"), comparison_count(comparison, "improvement"),
                       comparison_count(comparison, "same"), comparison_count(comparison, "added"),
                       comparison_count(comparison, "removed"), replaced, replaced == 1 ? "" : "s");
}
