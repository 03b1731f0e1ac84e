/* Timed trials of a task from another shape, precision, GPU or version of the kernel, which only guide a search. */
#ifndef TUNEFORK_SCHEDULE_RELATED_TRIALS_H
#define TUNEFORK_SCHEDULE_RELATED_TRIALS_H

#include "schedule/trial_index.h"
#include "search/search.h"
#include "store/journal_index.h"

typedef struct RelatedTrials RelatedTrials;

/* For one run: those of its own journal, and of the task's journals for any GPU under `folders`, which are read when
 * they are first needed. */
RelatedTrials *related_trials_create(const JournalIndex *own, const char **folders, size_t folder_count);
void related_trials_free(RelatedTrials *related);
/* Primes the search with the latest that the trial index has not resumed. */
void related_trials_prime(RelatedTrials *related, const TrialIndex *trials, Search *search);

#endif
