/* Prints what `tune check` found at one shape and precision. */
#ifndef TUNEFORK_REPORT_SURVEY_TEXT_H
#define TUNEFORK_REPORT_SURVEY_TEXT_H

#include <stdio.h>

#include "base/json.h"

void survey_print(FILE *stream, const char *task, const cJSON *survey);

#endif
