/* The closing tables of `tune` and `tune bench`. */
#ifndef TUNEFORK_REPORT_SUMMARY_H
#define TUNEFORK_REPORT_SUMMARY_H

#include <stdio.h>

#include "base/json.h"

/* One result as a tuning run reports it. */
void summary_print_result(FILE *stream, const cJSON *result);
/* The lines that bench_result makes. */
void summary_print_bench(FILE *stream, const cJSON *lines);

#endif
