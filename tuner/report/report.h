/* A report on a folder of results. Its facts are gathered once, and each format is drawn from those. */
#ifndef TUNEFORK_REPORT_REPORT_H
#define TUNEFORK_REPORT_REPORT_H

#include "report/document.h"
#include "store/catalog.h"

typedef enum { REPORT_TEXT, REPORT_MARKDOWN, REPORT_HTML, REPORT_FORMAT_COUNT } ReportFormat;
extern const char *const report_format_names[REPORT_FORMAT_COUNT];

/* A stored result, or a search that has none. */
typedef struct {
    const char *task, *gpu, *name;
    const Result *result; /* may be NULL */
    cJSON *search; /* "analysis" where there is a journal, what only the page shows, and with no result its identity */
} ReportItem;

/* It points into a catalog. */
typedef struct {
    ReportItem *items;
    size_t count, capacity;
    /* The caller may lend these: lines of a comparison, and a list of sentences. */
    const cJSON *comparison, *failures;
    Arena arena;
} Report;

/* `with_trials` adds what only the page shows. Free the report even on failure. */
bool report_gather(Report *report, const Catalog *catalog, bool with_trials, Error *error);
void report_free(Report *report);
/* `path` and `force` are as for output_write. */
bool report_write(const Report *report, ReportFormat format, const char *path, bool force, Error *error);

/* For the files that implement the above. */
void report_write_document(const Document *document, const Report *report);
void report_write_page(FILE *stream, const Report *report);

#endif
