/* The search of a task that has no stages: a single part. */
#ifndef TUNEFORK_SCHEDULE_TASK_SEARCH_H
#define TUNEFORK_SCHEDULE_TASK_SEARCH_H

#include "schedule/evaluator.h"

/* Runs until the search ends, time is up or the user interrupts. */
bool task_search_run(Part *part, const SearchFrame *frame, Error *error);

#endif
