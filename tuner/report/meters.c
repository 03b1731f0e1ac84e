#include "report/meters.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "model/energy.h"

enum { LISTED_TIES = 4 };

typedef struct {
    const char *title;
    const cJSON *entry, *baseline;
} Row;

typedef struct {
    Row *rows;
    size_t count, capacity;
} Rows;

static void add_row(Rows *rows, const char *title, const cJSON *entry, const cJSON *baseline) {
    if (entry)
        ARRAY_PUSH(rows->rows, rows->count, rows->capacity, (Row){title, entry, baseline});
}

static void add_energy(Grid *grid, const Row *row) {
    double energy_uj = json_number(row->entry, "energy_uj", 0);
    grid_add(grid, "%s", energy_label(1000 * energy_uj).text);
    grid_add(grid, "+-%.1f%%", 100 * json_number(row->entry, "energy_spread_uj", 0) / energy_uj);
    document_add_ratio(grid, "%.2fx", json_number(row->baseline, "energy_uj", 0), energy_uj);
    grid_add(grid, "%.0f W", json_number(row->entry, "power_w", 0));
    grid_add(grid, "%.0f", json_number(row->entry, "energy_samples", 0));
}

/* A chip may lack a counter, and a baseline's resources are not known. */
static void add_figure(Grid *grid, const char *format, double figure) {
    grid_add(grid, isfinite(figure) ? format : "-", figure);
}

static void add_bytes(Grid *grid, const cJSON *holder, const char *key) {
    grid_add(grid, "%s", json_get(holder, key) ? label_bytes(json_number(holder, key, 0)).text : "-");
}

static void add_counters(Grid *grid, const Row *row) {
    const cJSON *counters = json_get(row->entry, "counters");
    add_bytes(grid, counters, "dram_read_bytes");
    add_bytes(grid, counters, "dram_write_bytes");
    add_bytes(grid, counters, "l2_bytes");
    add_figure(grid, "%.0f%%", 100 * json_number(counters, "tensor_active", NAN));
    add_figure(grid, "%.0f", json_number(counters, "bank_conflicts", NAN));
    add_figure(grid, "%.0f", json_number(counters, "shared_wavefronts", NAN));
    add_figure(grid, "%.0f%%", 100 * json_number(row->entry, "occupancy", NAN));
    add_figure(grid, "%.0f", json_number(row->entry, "registers", NAN));
    add_bytes(grid, row->entry, "spill_bytes");
}

static const struct {
    const char *field, *alignment, *heading[12];
    void (*add)(Grid *grid, const Row *row);
} tables[] = {
    {"energy_uj", "llrrrrr", {"", "family", "energy", "spread", "vs baseline", "power", "windows"}, add_energy},
    {"counters",
     "llrrrrrrrrr",
     {"", "family", "DRAM read", "DRAM written", "L2 traffic", "tensor cores", "bank conflicts", "of wavefronts",
      "occupancy", "registers", "spills"},
     add_counters},
};

/* Frees the rows. */
static void write_tables(const Document *document, Rows *rows, int indent) {
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        Grid grid = {.alignment = tables[i].alignment};
        for (const Row *row = rows->rows; row && row < rows->rows + rows->count; row++) {
            if (!json_get(row->entry, tables[i].field))
                continue;
            if (!grid.cell_count)
                grid_add_all(&grid, tables[i].heading, strlen(tables[i].alignment));
            grid_add(&grid, "%s", row->title);
            grid_add(&grid, "%s", json_string(row->entry, "family", ""));
            tables[i].add(&grid, row);
        }
        if (grid.cell_count && indent)
            grid_print(&grid, document->stream, indent);
        else if (grid.cell_count)
            document_table(document, &grid);
    }
    free(rows->rows);
}

void meters_write_result(const Document *document, const cJSON *result, int indent) {
    const cJSON *winner = json_get(result, "winner"), *baseline = json_get(result, "baseline"),
                *families = json_get(result, "families"), *entry = NULL;
    Rows rows = {0};
    add_row(&rows, "winner", winner, baseline);
    for (int i = 0; i < LISTED_TIES; i++)
        add_row(&rows, "tie", cJSON_GetArrayItem(json_get(result, "ties"), i), baseline);
    cJSON_ArrayForEach(entry, families) {
        if (!cJSON_Compare(json_get(entry, "family"), json_get(winner, "family"), true))
            add_row(&rows, "best of", entry, baseline);
    }
    add_row(&rows, "default", json_get(result, "default"), baseline);
    add_row(&rows, "baseline", baseline, baseline);
    write_tables(document, &rows, indent);
}

void meters_write_bench(const Document *document, const cJSON *lines) {
    Arena arena = {0};
    Rows rows = {0};
    for (const cJSON *line = lines->child; line; line = line->next) {
        const cJSON *baseline = json_get(line, "baseline");
        const char *title = arena_format(&arena, "%s %s%s", json_string(line, "shape", ""),
                                         json_string(line, "precision", ""), document_oddities(line).text);
        add_row(&rows, title, line, baseline);
        if (!line->next || !cJSON_Compare(baseline, json_get(line->next, "baseline"), true))
            add_row(&rows, arena_format(&arena, "%s, baseline", title), baseline, baseline);
    }
    write_tables(document, &rows, 0);
    arena_free(&arena);
}
