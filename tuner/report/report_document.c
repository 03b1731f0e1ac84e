/* The report as text or Markdown. */
#include <string.h>

#include "model/config.h"
#include "report/comparison.h"
#include "report/meters.h"
#include "report/report.h"
#include "report/stages.h"

enum { LISTED_PARAMETERS = 5, LISTED_CAUSES = 8 };

static double span_of(const cJSON *result, const char *key) {
    return json_number(json_get(result, key), "span_us", 0);
}

static void write_overview(const Document *document, const cJSON *results) {
    static const char *const heading[] = {"task",     "GPU",         "family", "span",
                                          "baseline", "vs baseline", "floor",  "roofline"};
    Grid grid = {.alignment = "lllrrrrr"};
    grid_add_all(&grid, heading, COUNT_OF(heading));
    for (const cJSON *result = results->child; result; result = result->next) {
        const cJSON *winner = json_get(result, "winner");
        document_add_subject(&grid, result);
        grid_add(&grid, "%s%s", json_string(winner, "family", "no winner"),
                 winner && !json_flag(result, "validated") ? " (UNVALIDATED)" : "");
        document_add_span(&grid, span_of(result, "winner"));
        document_add_span(&grid, span_of(result, "baseline"));
        document_add_ratio(&grid, "%.2fx", span_of(result, "baseline"), span_of(result, "winner"));
        document_add_span(&grid, json_number(winner, "floor_us", 0));
        document_add_ratio(&grid, "%.0f%%", 100 * json_number(winner, "floor_us", 0), span_of(result, "winner"));
    }
    document_table(document, &grid);
}

static void add_variant(Grid *grid, const char *title, const cJSON *entry) {
    grid_add(grid, "%s", title);
    grid_add(grid, "%s", json_string(entry, "family", ""));
    document_add_span(grid, json_number(entry, "span_us", 0));
    document_add_ratio(grid, "%.0f%%", 100 * json_number(entry, "occupancy", 0), 1);
    grid_add(grid, "%.0f", json_number(entry, "registers", 0));
    grid_add(grid, "%s", label_bytes(json_number(entry, "spill_bytes", 0)).text);
    grid_add(grid, "%s", label_bytes(json_number(entry, "shared_bytes", 0)).text);
    Text config = {0};
    config_describe(&config, json_get(entry, "config"));
    grid_add(grid, "%s", text_string(&config));
    text_free(&config);
}

static void write_variants(const Document *document, const cJSON *result) {
    static const char *const heading[] = {"",          "family", "span",   "occupancy",
                                          "registers", "spills", "shared", "configuration"};
    const cJSON *winner = json_get(result, "winner"), *families = json_get(result, "families"), *entry = NULL;
    Grid grid = {.alignment = "llrrrrrl"};
    grid_add_all(&grid, heading, COUNT_OF(heading));
    add_variant(&grid, "winner", winner);
    cJSON_ArrayForEach(entry, families) {
        if (!text_equal(json_string(entry, "family", ""), json_string(winner, "family", "")))
            add_variant(&grid, "best of", entry);
    }
    if (json_get(result, "default"))
        add_variant(&grid, "default", json_get(result, "default"));
    document_table(document, &grid);
    meters_write_result(document, result, 0);
    stages_write_result(document, result, SIZE_MAX, 0);
    const cJSON *provenance = json_get(result, "provenance");
    document_paragraph(document, "Timed at %s with driver %s and NVRTC %s%s%s.", json_string(provenance, "date", "?"),
                       json_string(provenance, "driver", "?"), json_string(provenance, "nvrtc", "?"),
                       json_get(provenance, "shard") ? ", against the variants of one shard only" : "",
                       json_flag(result, "provisional") ? ", briefly, by a run that did not finish" : "");
}

static void write_search(const Document *document, const cJSON *result) {
    const cJSON *analysis = json_get(result, "analysis"), *progress = json_get(analysis, "progress");
    double best_cost = json_number(analysis, "best_cost", 0);
    Text text = {0};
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
    const char *family = json_string(json_get(result, "winner"), "family", "");
    size_t listed = 0;
    for (const cJSON *parameter = json_get(analysis, "parameters")->child; parameter; parameter = parameter->next)
        if (text_equal(json_string(parameter, "family", ""), family) && json_number(parameter, "effect", 0) >= 0.005 &&
            listed++ < LISTED_PARAMETERS)
            text_format(&text, "%s%s %.0f%%", text.length ? ", " : "", json_string(parameter, "name", ""),
                        100 * json_number(parameter, "effect", 0));
    if (listed)
        document_paragraph(document, "Share of the variance in family %s that each parameter explains: %s.", family,
                           text.data);
    text_free(&text);
}

static void write_causes(const Document *document, const cJSON *causes) {
    static const char *const heading[] = {"failures", "outcome", "family", "cause"};
    if (!json_count(causes))
        return;
    Grid grid = {.alignment = "rlll"};
    grid_add_all(&grid, heading, COUNT_OF(heading));
    size_t listed = 0;
    for (const cJSON *cause = causes->child; cause && listed < LISTED_CAUSES; cause = cause->next, listed++) {
        const char *detail = json_string(cause, "detail", "");
        grid_add(&grid, "%.0f", json_number(cause, "count", 0));
        grid_add(&grid, "%s", json_string(cause, "outcome", ""));
        grid_add(&grid, "%s", json_string(cause, "family", ""));
        grid_add(&grid, "%.*s", (int)strcspn(detail, "\n"), detail);
    }
    document_table(document, &grid);
    if (json_count(causes) > listed)
        document_paragraph(document, "The HTML report has %zu more causes.", json_count(causes) - listed);
}

static void write_result(const Document *document, const cJSON *result) {
    Text name = {0};
    document_name_result(&name, result);
    document_heading(document, 3, "%s on %s", name.data, json_string(result, "gpu", ""));
    text_free(&name);
    const cJSON *analysis = json_get(result, "analysis");
    if (json_get(result, "winner"))
        write_variants(document, result);
    /* A network's own trials say little: most are its stages'. */
    if (json_get(json_get(result, "network"), "problems")) {
        document_paragraph(document, "%.0f trials over all stages, %.0f of them valid.",
                           json_number(result, "trials", 0), json_number(json_get(result, "outcomes"), "timed", 0));
        analysis = NULL;
    }
    if (analysis)
        write_search(document, result);
    write_causes(document, analysis ? json_get(analysis, "causes") : json_get(result, "failures"));
}

void report_write_document(const Document *document, const cJSON *report) {
    const cJSON *results = json_get(report, "results"), *failures = json_get(report, "failures"), *item = NULL;
    document_heading(document, 1, "Tunefork report");
    if (json_count(failures))
        document_heading(document, 2, "What failed");
    cJSON_ArrayForEach(item, failures) {
        document_paragraph(document, "%s", item->valuestring);
    }
    write_overview(document, results);
    if (json_count(json_get(report, "comparison"))) {
        document_heading(document, 2, "What changed");
        comparison_write(document, json_get(report, "comparison"));
    }
    if (json_count(results))
        document_heading(document, 2, "Searches");
    cJSON_ArrayForEach(item, results) {
        write_result(document, item);
    }
}
