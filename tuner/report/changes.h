/* What differs between two results of one subject, other than the winner's cost. */
#ifndef TUNEFORK_REPORT_CHANGES_H
#define TUNEFORK_REPORT_CHANGES_H

#include "model/result.h"

/* A list of phrases. Whether the baseline has moved beyond the noise is the caller's to judge. */
cJSON *changes_list(const Result *before, const Result *after, bool baseline_moved);
bool changes_same_variant(const ResultEntry *left, const ResultEntry *right);

#endif
