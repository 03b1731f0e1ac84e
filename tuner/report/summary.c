#include "report/summary.h"

#include <math.h>
#include <string.h>

#include "model/config.h"
#include "model/objective.h"
#include "report/meters.h"
#include "report/stages.h"

enum { LISTED_TIES = 4, LISTED_STAGES = 16 };

static double span_of(const cJSON *entry) {
    return json_number(entry, "span_us", 0);
}

/* Span, spread, speed-up over the baseline. */
static void add_timing(Grid *grid, const cJSON *entry, double baseline_us) {
    document_add_span(grid, span_of(entry));
    grid_add(grid, "+-%.1f%%", span_of(entry) > 0 ? 100 * json_number(entry, "spread_us", 0) / span_of(entry) : 0);
    document_add_ratio(grid, "%.2fx", baseline_us, span_of(entry));
}

/* Share of the roofline, error, and what it is. */
static void add_description(Grid *grid, const cJSON *entry) {
    document_add_ratio(grid, "%.0f%%", 100 * json_number(entry, "floor_us", 0), span_of(entry));
    double error = json_number(entry, "error", -1);
    grid_add(grid, error < 0 ? "-" : error == 0 ? "0" : "%.1e", error);
    Text config = {0};
    config_describe(&config, json_get(entry, "config"));
    grid_add(grid, "%s", json_string(entry, "detail", json_string(entry, "label", text_string(&config))));
    text_free(&config);
}

static void add_row(Grid *grid, const char *title, const cJSON *entry, const cJSON *result) {
    if (!entry)
        return;
    grid_add(grid, "%s", title);
    grid_add(grid, "%s", json_string(entry, "family", ""));
    add_timing(grid, entry, span_of(json_get(result, "baseline")));
    document_add_ratio(grid, "%.2fx", span_of(json_get(result, "default")), span_of(entry));
    add_description(grid, entry);
}

static void print_entries(FILE *stream, const cJSON *result) {
    static const char *const heading[] = {"",           "family",   "span",  "spread",       "vs baseline",
                                          "vs default", "roofline", "error", "configuration"};
    const cJSON *winner = json_get(result, "winner"), *ties = json_get(result, "ties"),
                *families = json_get(result, "families"), *entry = NULL;
    Grid grid = {.alignment = "llrrrrrrl"};
    grid_add_all(&grid, heading, COUNT_OF(heading));
    add_row(&grid, "winner", winner, result);
    for (int i = 0; i < LISTED_TIES; i++)
        add_row(&grid, "tie", cJSON_GetArrayItem(ties, i), result);
    cJSON_ArrayForEach(entry, families) {
        if (!text_equal(json_string(entry, "family", ""), json_string(winner, "family", "")))
            add_row(&grid, "best of", entry, result);
    }
    add_row(&grid, "default", json_get(result, "default"), result);
    add_row(&grid, "baseline", json_get(result, "baseline"), result);
    grid_print(&grid, stream, 2);
    meters_write_result(&(Document){stream, false}, result, 2);
    Objective objective = objective_of(result);
    bool by_time = objective == OBJECTIVE_TIME;
    fprintf(stream, "  The winner's median is between %s and %s (95%%, %.0f samples)",
            objective_label(objective, 1000 * json_number(winner, by_time ? "low_us" : "energy_low_uj", 0)).text,
            objective_label(objective, 1000 * json_number(winner, by_time ? "high_us" : "energy_high_uj", 0)).text,
            json_number(winner, by_time ? "samples" : "energy_samples", 0));
    if (json_count(ties))
        fprintf(stream, "; %zu other%s with it", json_count(ties), json_count(ties) > 1 ? "s tie" : " ties");
    fputs(".\n", stream);
    stages_write_result(&(Document){stream, false}, result, LISTED_STAGES, 2);
}

static void print_trials(FILE *stream, const cJSON *result) {
    const cJSON *outcomes = json_get(result, "outcomes"), *failures = json_get(result, "failures"),
                *flagged = json_get(result, "below_floor"), *item = NULL;
    fprintf(stream, "  %.0f trials", json_number(result, "trials", 0));
    if (json_number(result, "new_trials", INFINITY) < json_number(result, "trials", 0))
        fprintf(stream, ", %.0f of them new", json_number(result, "new_trials", 0));
    cJSON_ArrayForEach(item, outcomes) {
        fprintf(stream, "%s %.0f %s", item == outcomes->child ? ":" : ",", item->valuedouble, item->string);
    }
    fputs(json_flag(result, "reused") ? ". Nothing has changed, so the stored figures stand; --retime measures again.\n"
                                      : ".\n",
          stream);
    cJSON_ArrayForEach(item, failures) {
        Text config = {0};
        config_describe(&config, json_get(item, "config"));
        const char *detail = json_string(item, "detail", "");
        fprintf(stream, "  %5.0f %s: %.*s\n        for example %s%s%s %s\n", json_number(item, "count", 0),
                json_string(item, "outcome", ""), (int)strcspn(detail, "\n"), detail, json_string(item, "stage", ""),
                json_get(item, "stage") ? " " : "", json_string(item, "family", ""), text_string(&config));
        text_free(&config);
    }
    cJSON_ArrayForEach(item, flagged) {
        Text config = {0};
        config_describe(&config, json_get(item, "config"));
        fprintf(stream, "  flagged: %s %s took %s, below the floor of %s\n", json_string(item, "family", ""),
                text_string(&config), label_span(1000 * span_of(item)).text,
                label_span(1000 * json_number(item, "floor_us", 0)).text);
        text_free(&config);
    }
}

static void print_profile(FILE *stream, const cJSON *result) {
    const cJSON *profile = json_get(result, "profile");
    double search_s = fmax(json_number(profile, "search_s", 0), 1e-9);
    fprintf(stream, "  %s: %s loading, %s searching, %s in the finals",
            label_duration(json_number(result, "wall_s", 0)).text,
            label_duration(json_number(profile, "loading_s", 0)).text, label_duration(search_s).text,
            label_duration(json_number(profile, "finals_s", 0)).text);
    if (json_get(profile, "gpu_memory_bytes"))
        fprintf(stream, "; at most %s of GPU memory in use",
                label_bytes(json_number(profile, "gpu_memory_bytes", 0)).text);
    fputs(".\n", stream);
    if (json_number(result, "new_trials", 0) == 0)
        return;
    fprintf(stream,
            "  %.1f trials/s; busy: %.0f compilers %.0f%%, GPU %.0f%%, proposing %.1f%%, planning %.1f%%; "
            "%.0f compiles, %.0f cached, %.0f measurements shared, %.0f workers replaced.\n",
            json_number(result, "new_trials", 0) / search_s, json_number(profile, "jobs", 1),
            100 * json_number(profile, "compiling_s", 0) / json_number(profile, "jobs", 1) / search_s,
            100 * json_number(profile, "measuring_s", 0) / json_number(profile, "gpus", 1) / search_s,
            100 * json_number(profile, "proposing_s", 0) / search_s,
            100 * json_number(profile, "planning_s", 0) / search_s, json_number(profile, "compiles", 0),
            json_number(profile, "cache_hits", 0), json_number(profile, "shared_measurements", 0),
            json_number(profile, "workers_replaced", 0));
}

void summary_print_result(FILE *stream, const cJSON *result) {
    fprintf(stream, "%s%s, shape %s, %s, on %s (%s cache, timed by %s%s)%s\n",
            json_flag(result, "replay") ? "Replay: " : "", json_string(result, "task", ""),
            json_string(result, "shape", ""), json_string(result, "precision", ""), json_string(result, "gpu", ""),
            json_string(result, "cache", ""), json_string(result, "timer", ""),
            objective_of(result) == OBJECTIVE_ENERGY ? ", ranked by energy" : "",
            json_flag(result, "validated") ? "" : ", UNVALIDATED");
    if (json_get(result, "winner"))
        print_entries(stream, result);
    else
        fputs("  Nothing was valid.\n", stream);
    print_trials(stream, result);
    if (json_get(result, "profile"))
        print_profile(stream, result);
    fputc('\n', stream);
}

void summary_print_bench(FILE *stream, const cJSON *lines) {
    static const char *const heading[] = {"shape",       "class",    "family",   "stored", "span",         "spread",
                                          "vs baseline", "baseline", "roofline", "error",  "configuration"};
    Grid grid = {.alignment = "lllrrrrrrrl"};
    grid_add_all(&grid, heading, COUNT_OF(heading));
    for (const cJSON *line = lines->child; line; line = line->next) {
        grid_add(&grid, "%s%s", json_string(line, "shape", ""), document_oddities(line).text);
        grid_add(&grid, "%s", json_flag(line, "validated") ? json_string(line, "precision", "") : "UNVALIDATED");
        grid_add(&grid, "%s%s", json_string(line, "family", ""), json_flag(line, "winner") ? " (winner)" : "");
        document_add_span(&grid, json_number(line, "stored_us", 0));
        add_timing(&grid, line, json_number(line, "baseline_us", 0));
        document_add_span(&grid, json_number(line, "baseline_us", 0));
        add_description(&grid, line);
    }
    grid_print(&grid, stream, 0);
    meters_write_bench(&(Document){stream, false}, lines);
}
