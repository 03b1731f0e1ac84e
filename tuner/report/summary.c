#include "report/summary.h"

#include <math.h>
#include <string.h>

#include "model/config.h"
#include "model/objective.h"
#include "report/meters.h"
#include "report/pieces.h"
#include "report/stages.h"

enum { LISTED_TIES = 4, LISTED_STAGES = 16 };

static double span_of(const ResultEntry *entry) {
    return entry ? entry->trial.timing.span_ns : 0;
}

/* Span, spread, speed-up over the baseline. */
static void add_timing(Grid *grid, const ResultEntry *entry, const ResultEntry *baseline) {
    document_add_span(grid, span_of(entry));
    grid_add(grid, "+-%.1f%%", span_of(entry) > 0 ? 100 * entry->trial.timing.spread_ns / span_of(entry) : 0);
    document_add_ratio(grid, "%.2fx", span_of(baseline), span_of(entry));
}

/* Share of the roofline, error, and what it is. */
static void add_description(Grid *grid, const ResultEntry *entry) {
    document_add_ratio(grid, "%.0f%%", 100 * entry->floor_ns, span_of(entry));
    double error = entry->trial.error;
    grid_add(grid, error < 0 ? "-" : error == 0 ? "0" : "%.1e", error);
    grid_add(grid, "%s%s",
             !result_entry_stands(entry) ? entry->trial.detail
             : *entry->label             ? entry->label
                                         : config_text(&grid->arena, entry->config),
             result_entry_caveat(entry).text);
}

static void add_row(Grid *grid, const char *title, const ResultEntry *entry, const Result *result) {
    if (!entry)
        return;
    grid_add(grid, "%s", title);
    grid_add(grid, "%s", entry->family);
    add_timing(grid, entry, result->baseline);
    document_add_ratio(grid, "%.2fx", span_of(result->default_entry), span_of(entry));
    add_description(grid, entry);
}

static void print_entries(FILE *stream, const Result *result) {
    Grid grid = GRID("llrrrrrrl", "", "family", "span", "spread", "vs baseline", "vs default", "roofline", "error",
                     "configuration");
    add_row(&grid, "winner", result->winner, result);
    for (size_t i = 0; i < result->tie_count && i < LISTED_TIES; i++)
        add_row(&grid, "tie", &result->ties[i], result);
    for (size_t i = 0; i < result->family_count; i++)
        if (!text_equal(result->families[i].family, result->winner->family))
            add_row(&grid, "best of", &result->families[i], result);
    add_row(&grid, "default", result->default_entry, result);
    add_row(&grid, "baseline", result->baseline, result);
    grid_print(&grid, stream, 2);
    meters_write_result(&(Document){stream, false}, result, 2);
    const Trial *best = &result->winner->trial;
    bool by_time = result->objective == OBJECTIVE_TIME;
    fprintf(stream, "  The winner's median is between %s and %s (95%%, %zu samples)",
            objective_label(result->objective, by_time ? best->timing.low_ns : best->energy.low_nj).text,
            objective_label(result->objective, by_time ? best->timing.high_ns : best->energy.high_nj).text,
            by_time ? best->timing.samples : best->energy.samples);
    if (result->tie_count)
        fprintf(stream, "; %zu other%s with it", result->tie_count, result->tie_count > 1 ? "s tie" : " ties");
    fputs(".\n", stream);
    stages_write_result(&(Document){stream, false}, result, LISTED_STAGES, 2);
}

static void print_trials(FILE *stream, const Result *result, const cJSON *line) {
    const ResultSearch *search = &result->search;
    SCOPED(arena_free) Arena arena = {0};
    fprintf(stream, "  %zu trials", search->trial_count);
    if (json_number(line, "new_trials", INFINITY) < (double)search->trial_count)
        fprintf(stream, ", %.0f of them new", json_number(line, "new_trials", 0));
    for (size_t i = 0, listed = 0; i < OUTCOME_COUNT; i++)
        if (search->outcome_counts[i])
            fprintf(stream, "%s %zu %s", listed++ ? "," : ":", search->outcome_counts[i], outcome_names[i]);
    fputs(json_flag(line, "reused") ? ". Nothing has changed, so the stored figures stand; --retime measures again.\n"
                                    : ".\n",
          stream);
    for (size_t i = 0; i < search->failure_count; i++) {
        const ResultFailure *failure = &search->failures[i];
        fprintf(stream, "  %5zu %s: %.*s\n        for example %s%s%s %s\n", failure->count, failure->outcome,
                (int)strcspn(failure->detail, "\n"), failure->detail, failure->stage, *failure->stage ? " " : "",
                failure->family, config_text(&arena, failure->config));
    }
    for (size_t i = 0; i < result->below_floor_count; i++) {
        const ResultEntry *entry = &result->below_floor[i];
        fprintf(stream, "  flagged: %s %s took %s, below the floor of %s\n", entry->family,
                config_text(&arena, entry->config), label_span(span_of(entry)).text, label_span(entry->floor_ns).text);
    }
}

static void print_time_use(FILE *stream, const cJSON *line) {
    const cJSON *time_use = json_get(line, "profile");
    double search_s = fmax(json_number(time_use, "search_s", 0), 1e-9);
    fprintf(stream, "  %s: %s loading, %s searching, %s in the finals",
            label_duration(json_number(line, "wall_s", 0)).text,
            label_duration(json_number(time_use, "loading_s", 0)).text, label_duration(search_s).text,
            label_duration(json_number(time_use, "finals_s", 0)).text);
    if (json_get(time_use, "gpu_memory_bytes"))
        fprintf(stream, "; at most %s of GPU memory in use",
                label_bytes(json_number(time_use, "gpu_memory_bytes", 0)).text);
    fputs(".\n", stream);
    if (json_number(line, "new_trials", 0) == 0)
        return;
    fprintf(stream,
            "  %.1f trials/s; busy: %.0f compilers %.0f%%, GPU %.0f%%, proposing %.1f%%, planning %.1f%%; "
            "%.0f compiles, %.0f cached, %.0f measurements shared, %.0f workers replaced.\n",
            json_number(line, "new_trials", 0) / search_s, json_number(time_use, "jobs", 1),
            100 * json_number(time_use, "compiling_s", 0) / json_number(time_use, "jobs", 1) / search_s,
            100 * json_number(time_use, "measuring_s", 0) / json_number(time_use, "gpus", 1) / search_s,
            100 * json_number(time_use, "proposing_s", 0) / search_s,
            100 * json_number(time_use, "planning_s", 0) / search_s, json_number(time_use, "compiles", 0),
            json_number(time_use, "cache_hits", 0), json_number(time_use, "shared_measurements", 0),
            json_number(time_use, "workers_replaced", 0));
}

void summary_print_result(FILE *stream, const Result *result, const cJSON *line) {
    fprintf(stream, "%s%s, shape %s, %s, on %s (%s cache, timed by %s%s)%s\n",
            json_flag(line, "replay") ? "Replay: " : "", json_string(line, "task", ""), result->shape,
            precision_names[result->precision], json_string(line, "gpu", ""), result->cache, result->timer,
            result->objective == OBJECTIVE_ENERGY ? ", ranked by energy" : "",
            !result->validated                          ? ", UNVALIDATED"
            : result_status(result) == RESULT_DISTURBED ? ", DISTURBED"
                                                        : "");
    if (result->piece_count)
        pieces_write_result(&(Document){stream, false}, result, 2);
    else if (result->winner)
        print_entries(stream, result);
    else
        fputs("  Nothing was valid.\n", stream);
    print_trials(stream, result, line);
    if (json_get(line, "profile"))
        print_time_use(stream, line);
    fputc('\n', stream);
}

void summary_print_bench(FILE *stream, const Retiming *retimings, size_t count) {
    Grid grid = GRID("lllrrrrrrrl", "shape", "class", "family", "stored", "span", "spread", "vs baseline", "baseline",
                     "roofline", "error", "configuration");
    for (size_t i = 0; i < count; i++) {
        const Retiming *retiming = &retimings[i];
        const Result *result = retiming->result;
        const char *family = retiming->stored->family;
        grid_add(&grid, "%s%s", result->shape, result_mode_label(result).text);
        grid_add(&grid, "%s", retiming->validated ? precision_names[result->precision] : "UNVALIDATED");
        grid_add(&grid, "%s%s", family, text_equal(family, result->winner->family) ? " (winner)" : "");
        document_add_span(&grid, span_of(retiming->stored));
        add_timing(&grid, &retiming->measured, &retiming->baseline);
        document_add_span(&grid, span_of(&retiming->baseline));
        add_description(&grid, &retiming->measured);
    }
    grid_print(&grid, stream, 0);
    meters_write_bench(&(Document){stream, false}, retimings, count);
}
