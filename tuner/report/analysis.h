/* What a search's trials say: how the best improved, how the costs spread, which parameters matter, and why variants
 * failed. */
#ifndef TUNEFORK_REPORT_ANALYSIS_H
#define TUNEFORK_REPORT_ANALYSIS_H

#include "report/search_log.h"

/* An object with "trials", "valid", "searched_s", "best_cost", "median_cost", "worst_cost", "near_best", and the lists
 * "progress", "parameters" and "causes". Costs are in microseconds or microjoules, by the search's objective. */
cJSON *analysis_make(const SearchLog *log);
/* Every trial, in the compact form that the page reads. */
cJSON *analysis_table(const SearchLog *log);

#endif
