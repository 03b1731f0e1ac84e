/* After an edit that leaves the binaries as they were, such as a renamed variable, trials are compiled again and
 * recorded under their new plan keys, with no GPU. After any other edit a few compiles show that this is in vain. The
 * search then shares a measurement whenever it comes to a binary that the trial index has. */
#ifndef TUNEFORK_SCHEDULE_REKEY_H
#define TUNEFORK_SCHEDULE_REKEY_H

#include "schedule/search_frame.h"
#include "schedule/trial_index.h"
#include "search/search.h"

/* Of a trial index that has been resumed. The search hears of each trial that counts again. `allowances` is
 * empty at the start of a run. */
bool rekey_trials(TrialIndex *trials, Search *search, DigestMap *allowances, const SearchFrame *frame, Error *error);

#endif
