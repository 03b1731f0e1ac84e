#include "report/grid.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void grid_add(Grid *grid, const char *format, ...) {
    char cell[2048];
    PRINT_ARGUMENTS(cell, format);
    /* A name from a script must not break the row, or reach the terminal as a command. */
    for (char *at = cell; *at; at++)
        if ((unsigned char)*at < ' ')
            *at = ' ';
    ARRAY_PUSH(grid->cells, grid->cell_count, grid->cell_capacity, arena_string(&grid->arena, cell));
}

Grid grid_make(const char *alignment, const char *const *heading) {
    Grid grid = {.alignment = alignment};
    for (size_t i = 0; alignment[i]; i++)
        grid_add(&grid, "%s", heading[i]);
    return grid;
}

void grid_free(Grid *grid) {
    free(grid->cells);
    arena_free(&grid->arena);
}

static int width_of(const char *cell) {
    int width = 0;
    for (; *cell; cell++)
        width += (*cell & 0xC0) != 0x80;
    return width;
}

void grid_print(Grid *grid, FILE *stream, int indent) {
    size_t columns = strlen(grid->alignment);
    int *widths = arena_new(&grid->arena, columns, sizeof *widths);
    for (size_t i = 0; i < grid->cell_count; i++)
        if (width_of(grid->cells[i]) > widths[i % columns])
            widths[i % columns] = width_of(grid->cells[i]);
    bool styled = isatty(fileno(stream)) && !getenv("NO_COLOR");
    for (size_t start = 0; start + columns <= grid->cell_count; start += columns) {
        SCOPED(text_free) Text line = {0};
        for (size_t column = 0; column < columns; column++) {
            const char *cell = grid->cells[start + column];
            int padding = widths[column] - width_of(cell), before = grid->alignment[column] == 'r' ? padding : 0;
            text_format(&line, "%*s%s%*s", before + (column ? 2 : indent), "", cell, padding - before, "");
        }
        while (line.length && line.data[line.length - 1] == ' ')
            line.length--;
        fprintf(stream, styled && !start ? "\033[1m%.*s\033[0m\n" : "%.*s\n", (int)line.length, text_string(&line));
    }
    grid_free(grid);
}
