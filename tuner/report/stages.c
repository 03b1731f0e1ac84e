#include "report/stages.h"

#include "model/config.h"

typedef struct {
    double calls, span_ns, default_ns, floor_ns, trials;
} Figures;

static void add_figures(Figures *sum, const ResultProblem *row) {
    sum->calls += (double)row->calls;
    sum->span_ns += row->span_ns;
    sum->floor_ns += row->floor_ns;
    sum->trials += (double)row->trials;
    /* One default that is unknown makes the sum so. */
    sum->default_ns += row->default_ns > 0 ? row->default_ns : -1e300;
}

static void add_cells(Grid *grid, const char *title, Figures figures, double total_ns) {
    grid_add(grid, "%s", title);
    grid_add(grid, "%.0f", figures.calls);
    document_add_span(grid, figures.span_ns);
    document_add_ratio(grid, "%.1f%%", 100 * figures.span_ns, total_ns);
    document_add_span(grid, figures.floor_ns);
    document_add_span(grid, figures.default_ns);
    document_add_ratio(grid, "%.2fx", figures.default_ns, figures.span_ns);
    grid_add(grid, "%.0f", figures.trials);
}

static void add_variant(Grid *grid, const cJSON *choices, const char *problem) {
    ResultEntry choice = result_entry(result_choice(choices, problem));
    grid_add(grid, "%s%s%s", choice.family, choice.json ? " " : "", config_text(&grid->arena, choice.config));
}

static bool is_among_longest(const Result *result, const ResultProblem *row, size_t most) {
    size_t ahead = 0;
    for (size_t i = 0; i < result->network.problem_count; i++) {
        const ResultProblem *other = &result->network.problems[i];
        ahead += other->span_ns > row->span_ns || (other->span_ns == row->span_ns && other < row);
    }
    return ahead < most;
}

void stages_write_result(const Document *document, const Result *result, size_t most, int indent) {
    const ResultProblem *rows = result->network.problems, *end = rows + result->network.problem_count;
    if (rows == end)
        return;
    Figures all = {0}, rest = {0}, other = {.span_ns = result->network.other_ns};
    for (const ResultProblem *row = rows; row < end; row++)
        add_figures(&all, row);
    double total_ns = all.span_ns + other.span_ns;
    Grid grid =
        GRID("lrrrrrrrl", "stage", "calls", "span", "share", "floor", "default", "speed-up", "trials", "variant");
    for (const ResultProblem *row = rows; row < end; row++) {
        Figures own = {0};
        bool is_listed = is_among_longest(result, row, most);
        add_figures(is_listed ? &own : &rest, row);
        if (is_listed) {
            add_cells(&grid, row->label, own, total_ns);
            add_variant(&grid, result->winner->stages, row->problem);
        }
    }
    const struct {
        const char *title, *remark;
        Figures figures;
    } sums[] = {{"the other stages", "tune report lists them", rest},
                {"between stages", "the task's own steps", other},
                {"all stages", result->network.in_place ? "timed in place" : "each timed alone", all}};
    for (size_t i = 0; i < COUNT_OF(sums); i++) {
        if (sums[i].figures.calls > 0 || sums[i].figures.span_ns > 0) {
            add_cells(&grid, sums[i].title, sums[i].figures, total_ns);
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
