/* A table of text whose columns line up. */
#ifndef TUNEFORK_REPORT_GRID_H
#define TUNEFORK_REPORT_GRID_H

#include <stdio.h>

#include "base/text.h"

/* The first row is the heading. */
typedef struct {
    const char *alignment;
    const char **cells;
    size_t cell_count, cell_capacity;
    Arena arena;
} Grid;

/* `alignment` has an 'l' or an 'r' for each column. */
Grid grid_make(const char *alignment, const char *const *heading);
#define GRID(alignment, ...) grid_make(alignment, (const char *const[]){__VA_ARGS__})
void grid_free(Grid *grid);

/* Adds the next cell, row by row. */
void grid_add(Grid *grid, const char *format, ...) PRINTF_LIKE(2);
/* Prints it with each line indented, the heading in bold on a terminal, and frees it. */
void grid_print(Grid *grid, FILE *stream, int indent);

#endif
