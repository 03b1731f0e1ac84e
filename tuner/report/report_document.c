/* The report as text or Markdown. */
#include <string.h>

#include "model/config.h"
#include "report/comparison.h"
#include "report/meters.h"
#include "report/pieces.h"
#include "report/report.h"
#include "report/stages.h"

enum { LISTED_PARAMETERS = 5, LISTED_CAUSES = 8 };

static double span_of(const ResultEntry *entry) {
    return entry ? entry->trial.timing.span_ns : 0;
}

static void write_overview(const Document *document, const Report *report) {
    static const char *const marks[RESULT_STATUS_COUNT] = {"", " (DISTURBED)", " (UNVALIDATED)", " (STALE)",
                                                           " (FAILED)"};
    Grid grid = GRID("lllrrrrr", "task", "GPU", "family", "span", "baseline", "vs baseline", "floor", "roofline");
    for (size_t i = 0; i < report->count; i++) {
        const Result *result = report->items[i].result;
        const ResultEntry *winner = result ? result->winner : NULL, *baseline = result ? result->baseline : NULL;
        double floor_ns = winner ? winner->floor_ns : 0;
        grid_add(&grid, "%s", report->items[i].name);
        grid_add(&grid, "%s", report->items[i].gpu);
        grid_add(&grid, "%s%s", winner ? winner->family : "no winner", winner ? marks[result_status(result)] : "");
        document_add_span(&grid, span_of(winner));
        document_add_span(&grid, span_of(baseline));
        document_add_ratio(&grid, "%.2fx", span_of(baseline), span_of(winner));
        document_add_span(&grid, floor_ns);
        document_add_ratio(&grid, "%.0f%%", 100 * floor_ns, span_of(winner));
    }
    document_table(document, &grid);
}

static void add_variant(Grid *grid, const char *title, const ResultEntry *entry) {
    const Resources *resources = &entry->trial.resources;
    grid_add(grid, "%s", title);
    grid_add(grid, "%s%s", entry->family, result_entry_stands(entry) ? "" : " (FAILED)");
    document_add_span(grid, span_of(entry));
    document_add_ratio(grid, "%.0f%%", 100 * resources->occupancy, 1);
    grid_add(grid, "%lld", (long long)resources->registers);
    grid_add(grid, "%s", label_bytes((double)resources->spill_bytes).text);
    grid_add(grid, "%s", label_bytes((double)resources->shared_bytes).text);
    grid_add(grid, "%s%s", config_text(&grid->arena, entry->config), result_entry_caveat(entry).text);
}

static void write_doubts(const Document *document, const Result *result) {
    ResultStatus status = result_status(result);
    if (status > RESULT_DISTURBED)
        document_paragraph(document, "Status %s: %s.", result_status_names[status], result_reason(result));
    for (size_t i = 0; i < result->warning_count; i++)
        document_paragraph(document, "Warning: %s.", result->warnings[i]);
}

static void write_variants(const Document *document, const Result *result) {
    Grid grid = GRID("llrrrrrl", "", "family", "span", "occupancy", "registers", "spills", "shared", "configuration");
    add_variant(&grid, "winner", result->winner);
    for (size_t i = 0; i < result->family_count; i++)
        if (!text_equal(result->families[i].family, result->winner->family))
            add_variant(&grid, "best of", &result->families[i]);
    if (result->default_entry)
        add_variant(&grid, "default", result->default_entry);
    document_table(document, &grid);
    pieces_write_result(document, result, 0);
    meters_write_result(document, result, 0);
    stages_write_result(document, result, SIZE_MAX, 0);
    const Provenance *provenance = &result->provenance;
    document_paragraph(document, "Timed at %s with driver %s and NVRTC %s%s%s.", provenance->date, provenance->driver,
                       provenance->nvrtc, provenance->of_shard ? ", against the variants of one shard only" : "",
                       result->provisional ? ", briefly, by a run that did not finish" : "");
}

static void write_search(const Document *document, const cJSON *analysis, const char *family) {
    const cJSON *progress = json_get(analysis, "progress");
    double best_cost = json_number(analysis, "best_cost", 0);
    SCOPED(text_free) Text text = {0};
    text_format(&text, "%.0f trials in %s, %.0f of them valid.", json_number(analysis, "trials", 0),
                label_duration(json_number(analysis, "searched_s", 0)).text, json_number(analysis, "valid", 0));
    if (best_cost > 0)
        text_format(&text,
                    " The best was trial %.0f; %.0f are within 5%% of it, the median takes %.2fx and the worst %.2fx.",
                    json_number(cJSON_GetArrayItem(progress, cJSON_GetArraySize(progress) - 1), "trial", 0),
                    json_number(analysis, "near_best", 0), json_number(analysis, "median_cost", 0) / best_cost,
                    json_number(analysis, "worst_cost", 0) / best_cost);
    document_paragraph(document, "%s", text.data);
    text_free(&text);
    size_t listed = 0;
    JSON_EACH (parameter, json_get(analysis, "parameters"))
        if (text_equal(json_string(parameter, "family", ""), family) && json_number(parameter, "effect", 0) >= 0.005 &&
            listed++ < LISTED_PARAMETERS)
            text_format(&text, "%s%s %.0f%%", text.length ? ", " : "", json_string(parameter, "name", ""),
                        100 * json_number(parameter, "effect", 0));
    if (listed)
        document_paragraph(document, "Share of the variance in family %s that each parameter explains: %s.", family,
                           text.data);
}

static void write_causes(const Document *document, const ResultFailure *causes, size_t count) {
    if (!count)
        return;
    Grid grid = GRID("rlll", "failures", "outcome", "family", "cause");
    for (size_t i = 0; i < count && i < LISTED_CAUSES; i++) {
        grid_add(&grid, "%zu", causes[i].count);
        grid_add(&grid, "%s", causes[i].outcome);
        grid_add(&grid, "%s", causes[i].family);
        grid_add(&grid, "%.*s", (int)strcspn(causes[i].detail, "\n"), causes[i].detail);
    }
    document_table(document, &grid);
    if (count > LISTED_CAUSES)
        document_paragraph(document, "The HTML report has %zu more causes.", count - LISTED_CAUSES);
}

static void write_analysis(const Document *document, const cJSON *analysis, const Result *result) {
    SCOPED(arena_free) Arena arena = {0};
    size_t count = 0;
    const ResultFailure *causes = result_failures(json_get(analysis, "causes"), &arena, &count);
    write_search(document, analysis, result ? result->winner->family : "");
    write_causes(document, causes, count);
}

static void write_item(const Document *document, const ReportItem *item) {
    const Result *result = item->result;
    const cJSON *analysis = json_get(item->search, "analysis");
    document_heading(document, 3, "%s on %s", item->name, item->gpu);
    if (result) {
        write_doubts(document, result);
        write_variants(document, result);
    }
    /* A network's own trials say little: most are its stages'. Those of a range are at many sizes. */
    if (result && (result->network.problem_count || result->piece_count)) {
        document_paragraph(document, "%zu trials over all %s, %zu of them valid.", result->search.trial_count,
                           result->piece_count ? "sizes" : "stages", result->search.outcome_counts[OUTCOME_TIMED]);
        analysis = NULL;
    }
    if (analysis)
        write_analysis(document, analysis, result);
    else if (result)
        write_causes(document, result->search.failures, result->search.failure_count);
}

void report_write_document(const Document *document, const Report *report) {
    document_heading(document, 1, "Tunefork report");
    if (json_count(report->failures))
        document_heading(document, 2, "What failed");
    JSON_EACH (failure, report->failures)
        document_paragraph(document, "%s", failure->valuestring);
    write_overview(document, report);
    if (json_count(report->comparison)) {
        document_heading(document, 2, "What changed");
        comparison_write(document, report->comparison);
    }
    if (report->count)
        document_heading(document, 2, "Searches");
    for (size_t i = 0; i < report->count; i++)
        write_item(document, &report->items[i]);
}
