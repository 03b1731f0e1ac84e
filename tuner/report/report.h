/* A report on a folder of results. Its facts are gathered once, as JSON, and each format is drawn from those. */
#ifndef TUNEFORK_REPORT_REPORT_H
#define TUNEFORK_REPORT_REPORT_H

#include "report/document.h"
#include "store/catalog.h"

typedef enum { REPORT_TEXT, REPORT_MARKDOWN, REPORT_HTML, REPORT_FORMAT_COUNT } ReportFormat;
extern const char *const report_format_names[REPORT_FORMAT_COUNT];

/* An object whose "results" are the stored ones, each with "task", "gpu" and, where there is a journal, "analysis".
 * A search in which nothing was valid is there too, with no "winner". `with_trials` adds what only the page shows.
 * The caller may add a "comparison" (see comparison.h) and "failures", a list of sentences. */
cJSON *report_gather(const Catalog *catalog, bool with_trials, Error *error);
/* A NULL path is standard output. */
bool report_write(const cJSON *report, ReportFormat format, const char *path, Error *error);

/* For the files that implement the above. */
void report_write_document(const Document *document, const cJSON *report);
void report_write_page(FILE *stream, const cJSON *report);

#endif
