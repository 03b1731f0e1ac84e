/* A table of text whose columns line up. */
#ifndef TUNEFORK_REPORT_GRID_H
#define TUNEFORK_REPORT_GRID_H

#include <stdio.h>

#include "base/text.h"

/* `alignment` has an 'l' or an 'r' for each column; the rest starts zeroed. The first row is the heading. */
typedef struct {
    const char *alignment;
    const char **cells;
    size_t cell_count, cell_capacity;
    Arena arena;
} Grid;

/* Adds the next cell, row by row. */
void grid_add(Grid *grid, const char *format, ...) PRINTF_LIKE(2);
void grid_add_all(Grid *grid, const char *const *cells, size_t count);
/* Prints it with each line indented, the heading in bold on a terminal, and frees it. */
void grid_print(Grid *grid, FILE *stream, int indent);

#endif
