/* Headings, paragraphs and tables, as plain text or as Markdown. Whatever is written stays text: a name from a script
 * or a line of a log becomes neither markup nor a terminal's command. */
#ifndef TUNEFORK_REPORT_DOCUMENT_H
#define TUNEFORK_REPORT_DOCUMENT_H

#include "model/result.h"
#include "report/grid.h"

typedef struct {
    FILE *stream;
    bool markdown;
} Document;

void document_heading(const Document *document, int level, const char *format, ...) PRINTF_LIKE(3);
void document_paragraph(const Document *document, const char *format, ...) PRINTF_LIKE(2);
/* Frees the grid. */
void document_table(const Document *document, Grid *grid);

/* "gemm_gelu large tf32 (warm)". */
char *document_name_result(Arena *arena, const char *task, const Result *result);
/* These give "-" for a figure that is not above zero. */
void document_add_span(Grid *grid, double span_ns);
void document_add_ratio(Grid *grid, const char *format, double dividend, double divisor);

#endif
