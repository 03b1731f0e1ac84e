/* Prints what `tune check` found at one shape and precision. */
#ifndef TUNEFORK_REPORT_DRY_RUN_TEXT_H
#define TUNEFORK_REPORT_DRY_RUN_TEXT_H

#include <stdio.h>

#include "base/json.h"

void dry_run_print(FILE *stream, const char *task, const cJSON *dry_run);

#endif
