/* The closing tables of `tune` and `tune bench`. */
#ifndef TUNEFORK_REPORT_SUMMARY_H
#define TUNEFORK_REPORT_SUMMARY_H

#include <stdio.h>

#include "model/result.h"

/* One result as a tuning run reports it. `line` is what --json would print, and has the facts of the run. */
void summary_print_result(FILE *stream, const Result *result, const cJSON *line);
void summary_print_bench(FILE *stream, const Retiming *retimings, size_t count);

#endif
