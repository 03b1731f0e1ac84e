/* Two sets of winners side by side: which became slower or faster beyond the noise, and what else changed. */
#ifndef TUNEFORK_REPORT_COMPARISON_H
#define TUNEFORK_REPORT_COMPARISON_H

#include "report/document.h"
#include "store/catalog.h"

/* A span moves by about half a percent from one process to the next, and by more between GPUs of a model. */
#define COMPARISON_DEFAULT_THRESHOLD_PERCENT 3.0

/* A list with a line for each result of either side, as docs/reports.md describes. */
cJSON *comparison_make(const Catalog *before, const Catalog *after, double threshold_percent);
/* How many lines have this verdict: "regression", "improvement", "same", "added" or "removed". */
size_t comparison_count(const cJSON *comparison, const char *verdict);
void comparison_write(const Document *document, const cJSON *comparison);

#endif
