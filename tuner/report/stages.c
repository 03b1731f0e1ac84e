#include "report/stages.h"

#include "model/config.h"

typedef struct {
    double calls, span_us, default_us, trials;
} Figures;

static void add_figures(Figures *sum, const cJSON *row) {
    sum->calls += json_number(row, "calls", 0);
    sum->span_us += json_number(row, "span_us", 0);
    sum->trials += json_number(row, "trials", 0);
    /* One default that is unknown makes the sum so. */
    sum->default_us += json_number(row, "default_us", -1e300);
}

static void add_cells(Grid *grid, const char *title, Figures figures, double total_us) {
    grid_add(grid, "%s", title);
    grid_add(grid, "%.0f", figures.calls);
    document_add_span(grid, figures.span_us);
    document_add_ratio(grid, "%.1f%%", 100 * figures.span_us, total_us);
    document_add_span(grid, figures.default_us);
    document_add_ratio(grid, "%.2fx", figures.default_us, figures.span_us);
    grid_add(grid, "%.0f", figures.trials);
}

static void add_variant(Grid *grid, const cJSON *choices, const char *problem) {
    Text text = {0};
    const cJSON *choice = NULL, *name = NULL;
    cJSON_ArrayForEach(choice, choices) {
        const cJSON *problems = json_get(choice, "problems");
        cJSON_ArrayForEach(name, problems) {
            if (!text.length && cJSON_IsString(name) && text_equal(name->valuestring, problem)) {
                Text config = {0};
                config_describe(&config, json_get(choice, "config"));
                text_format(&text, "%s %s", json_string(choice, "family", ""), text_string(&config));
                text_free(&config);
            }
        }
    }
    grid_add(grid, "%s", text_string(&text));
    text_free(&text);
}

static bool is_among_longest(const cJSON *rows, const cJSON *row, size_t most) {
    size_t ahead = 0;
    bool earlier = true;
    for (const cJSON *other = rows->child; other; other = other->next) {
        double lead_us = json_number(other, "span_us", 0) - json_number(row, "span_us", 0);
        earlier &= other != row;
        ahead += lead_us > 0 || (lead_us == 0 && earlier);
    }
    return ahead < most;
}

void stages_write_result(const Document *document, const cJSON *result, size_t most, int indent) {
    static const char *const heading[] = {"stage",   "calls",    "span",   "share",
                                          "default", "speed-up", "trials", "variant"};
    const cJSON *network = json_get(result, "network"), *rows = json_get(network, "problems");
    if (!json_count(rows))
        return;
    Figures all = {0}, rest = {0}, other = {.span_us = json_number(network, "other_us", 0)};
    for (const cJSON *row = rows->child; row; row = row->next)
        add_figures(&all, row);
    double total_us = all.span_us + other.span_us;
    Grid grid = {.alignment = "lrrrrrrl"};
    grid_add_all(&grid, heading, COUNT_OF(heading));
    for (const cJSON *row = rows->child; row; row = row->next) {
        Figures own = {0};
        bool is_listed = is_among_longest(rows, row, most);
        add_figures(is_listed ? &own : &rest, row);
        if (is_listed) {
            add_cells(&grid, json_string(row, "label", ""), own, total_us);
            add_variant(&grid, json_get(json_get(result, "winner"), "stages"), json_string(row, "problem", ""));
        }
    }
    const struct {
        const char *title, *remark;
        Figures figures;
    } sums[] = {{"the other stages", "tune report lists them", rest},
                {"between stages", "the task's own steps", other},
                {"all stages", json_flag(network, "in_place") ? "timed in place" : "each timed alone", all}};
    for (size_t i = 0; i < COUNT_OF(sums); i++) {
        if (sums[i].figures.calls > 0 || sums[i].figures.span_us > 0) {
            add_cells(&grid, sums[i].title, sums[i].figures, total_us);
            grid_add(&grid, "%s", sums[i].remark);
        }
    }
    if (indent) {
        fputc('\n', document->stream);
        grid_print(&grid, document->stream, indent);
    } else {
        document_table(document, &grid);
    }
}
