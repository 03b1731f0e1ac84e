/* Two sets of results side by side: which became slower or faster beyond the noise, and what else changed. */
#ifndef TUNEFORK_REPORT_COMPARISON_H
#define TUNEFORK_REPORT_COMPARISON_H

#include "report/document.h"
#include "store/catalog.h"

/* A span moves by about half a percent from one process to the next, and by more between GPUs of a model. */
#define COMPARISON_DEFAULT_THRESHOLD_PERCENT 3.0

/* docs/reports.md says what each means. */
typedef enum {
    VERDICT_REGRESSION,
    VERDICT_IMPROVEMENT,
    VERDICT_SAME,
    VERDICT_ADDED,
    VERDICT_REMOVED,
    VERDICT_FAILED,
    VERDICT_MENDED,
    VERDICT_UNVALIDATED,
    VERDICT_NOT_TIMED,
    VERDICT_COUNT,
} Verdict;

extern const char *const verdict_names[VERDICT_COUNT];

typedef struct {
    const char *task, *gpu;
    const Result *before, *after; /* one may be NULL */
    Verdict verdict;
    double threshold_percent; /* the one that applied */
} ComparisonLine;

/* It points into the catalogs. */
typedef struct {
    ComparisonLine *lines;
    size_t count, capacity;
} Comparison;

ComparisonLine comparison_judge(const char *task, const char *gpu, const Result *before, const Result *after,
                                double threshold_percent);
/* A regression, an improvement, the same, or failed. */
Verdict comparison_judge_retiming(const Retiming *retiming, double threshold_percent);
/* A line for each result of either side. */
Comparison comparison_make(const Catalog *before, const Catalog *after, double threshold_percent);
void comparison_free(Comparison *comparison);

/* An object, and a list of them, as docs/reports.md describes. */
cJSON *comparison_encode_line(const ComparisonLine *line);
cJSON *comparison_encode(const Comparison *comparison);
/* These two take such a list, which a night keeps in a file. */
size_t comparison_count(const cJSON *lines, Verdict verdict);
void comparison_write(const Document *document, const cJSON *lines);

#endif
