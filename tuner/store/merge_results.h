/* Which of several folders' results stands for each subject. It depends neither on their order nor on any date. */
#ifndef TUNEFORK_STORE_MERGE_RESULTS_H
#define TUNEFORK_STORE_MERGE_RESULTS_H

#include "store/journal_union.h"

/* Sorted, and with the header of the first input. `all` is the union of the inputs' journals, settled. */
Winners merge_results(const Winners *const *inputs, size_t count, const JournalUnion *all);

#endif
