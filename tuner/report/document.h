/* Headings, paragraphs and tables, as plain text or as Markdown. Whatever is written stays text: a name from a script
 * or a line of a log becomes neither markup nor a terminal's command. */
#ifndef TUNEFORK_REPORT_DOCUMENT_H
#define TUNEFORK_REPORT_DOCUMENT_H

#include "base/json.h"
#include "report/grid.h"

typedef struct {
    FILE *stream;
    bool markdown;
} Document;

void document_heading(const Document *document, int level, const char *format, ...) PRINTF_LIKE(3);
void document_paragraph(const Document *document, const char *format, ...) PRINTF_LIKE(2);
/* Frees the grid. */
void document_table(const Document *document, Grid *grid);

/* " (warm) (energy)": the stage, cache mode, timer and objective, where they are not the usual ones. */
Label document_oddities(const cJSON *result);
/* "gemm_gelu large tf32", and those. */
void document_name_result(Text *name, const cJSON *result);
/* Two cells: that name, and the GPU. */
void document_add_subject(Grid *grid, const cJSON *result);
/* These give "-" for a figure that is not above zero. */
void document_add_span(Grid *grid, double span_us);
void document_add_ratio(Grid *grid, const char *format, double dividend, double divisor);

#endif
