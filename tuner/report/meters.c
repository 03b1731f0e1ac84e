#include "report/meters.h"

#include <math.h>
#include <stdlib.h>

#include "model/energy.h"

enum { LISTED_TIES = 4 };

typedef struct {
    const char *title;
    const ResultEntry *entry, *baseline;
} Row;

typedef struct {
    Row *rows;
    size_t count, capacity;
} Rows;

static void add_row(Rows *rows, const char *title, const ResultEntry *entry, const ResultEntry *baseline) {
    if (entry)
        ARRAY_PUSH(rows->rows, rows->count, rows->capacity, (Row){title, entry, baseline});
}

static bool has_energy(const ResultEntry *entry) {
    return entry->trial.energy.samples > 0;
}

static void add_energy(Grid *grid, const Row *row) {
    const Energy *energy = &row->entry->trial.energy;
    grid_add(grid, "%s", energy_label(energy->median_nj).text);
    grid_add(grid, "+-%.1f%%", 100 * energy->spread_nj / energy->median_nj);
    document_add_ratio(grid, "%.2fx", row->baseline ? row->baseline->trial.energy.median_nj : 0, energy->median_nj);
    grid_add(grid, "%.0f W", energy->power_w);
    grid_add(grid, "%zu", energy->samples);
}

static bool has_counters(const ResultEntry *entry) {
    return entry->counters != NULL;
}

/* A chip may lack a counter, and a baseline's resources are not known. */
static void add_figure(Grid *grid, const char *format, double figure) {
    grid_add(grid, isfinite(figure) ? format : "-", figure);
}

static void add_bytes(Grid *grid, const cJSON *holder, const char *key) {
    grid_add(grid, "%s", json_get(holder, key) ? label_bytes(json_number(holder, key, 0)).text : "-");
}

static void add_counters(Grid *grid, const Row *row) {
    const cJSON *counters = row->entry->counters;
    const Resources *resources = *row->entry->family ? &row->entry->trial.resources : NULL;
    add_bytes(grid, counters, "dram_read_bytes");
    add_bytes(grid, counters, "dram_write_bytes");
    add_bytes(grid, counters, "l2_bytes");
    add_figure(grid, "%.0f%%", 100 * json_number(counters, "tensor_active", NAN));
    add_figure(grid, "%.0f", json_number(counters, "bank_conflicts", NAN));
    add_figure(grid, "%.0f", json_number(counters, "shared_wavefronts", NAN));
    add_figure(grid, "%.0f%%", resources ? 100 * resources->occupancy : NAN);
    add_figure(grid, "%.0f", resources ? (double)resources->registers : NAN);
    grid_add(grid, "%s", resources ? label_bytes((double)resources->spill_bytes).text : "-");
}

static const struct {
    bool (*applies)(const ResultEntry *entry);
    const char *alignment, *heading[12];
    void (*add)(Grid *grid, const Row *row);
} tables[] = {
    {has_energy, "llrrrrr", {"", "family", "energy", "spread", "vs baseline", "power", "windows"}, add_energy},
    {has_counters,
     "llrrrrrrrrr",
     {"", "family", "DRAM read", "DRAM written", "L2 traffic", "tensor cores", "bank conflicts", "of wavefronts",
      "occupancy", "registers", "spills"},
     add_counters},
};

/* Frees the rows. */
static void write_tables(const Document *document, Rows *rows, int indent) {
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        Grid grid = {0};
        for (const Row *row = rows->rows; row && row < rows->rows + rows->count; row++) {
            if (!tables[i].applies(row->entry))
                continue;
            if (!grid.cell_count)
                grid = grid_make(tables[i].alignment, tables[i].heading);
            grid_add(&grid, "%s", row->title);
            grid_add(&grid, "%s", row->entry->family);
            tables[i].add(&grid, row);
        }
        if (grid.cell_count && indent)
            grid_print(&grid, document->stream, indent);
        else if (grid.cell_count)
            document_table(document, &grid);
    }
    free(rows->rows);
}

void meters_write_result(const Document *document, const Result *result, int indent) {
    const ResultEntry *baseline = result->baseline;
    Rows rows = {0};
    add_row(&rows, "winner", result->winner, baseline);
    for (size_t i = 0; i < result->tie_count && i < LISTED_TIES; i++)
        add_row(&rows, "tie", &result->ties[i], baseline);
    for (size_t i = 0; i < result->family_count; i++)
        if (!text_equal(result->families[i].family, result->winner->family))
            add_row(&rows, "best of", &result->families[i], baseline);
    add_row(&rows, "default", result->default_entry, baseline);
    add_row(&rows, "baseline", baseline, baseline);
    write_tables(document, &rows, indent);
}

void meters_write_bench(const Document *document, const Retiming *retimings, size_t count) {
    SCOPED(arena_free) Arena arena = {0};
    Rows rows = {0};
    for (size_t i = 0; i < count; i++) {
        const Result *result = retimings[i].result;
        const ResultEntry *baseline = retimings[i].baseline.json ? &retimings[i].baseline : NULL;
        const char *title = arena_format(&arena, "%s %s%s", result->shape, precision_names[result->precision],
                                         result_mode_label(result).text);
        add_row(&rows, title, &retimings[i].measured, baseline);
        if (i + 1 == count || retimings[i + 1].result != result)
            add_row(&rows, arena_format(&arena, "%s, baseline", title), baseline, baseline);
    }
    write_tables(document, &rows, 0);
}
