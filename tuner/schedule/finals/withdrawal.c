#include "schedule/finals/withdrawal.h"

bool withdrawal_record(Store *store, TrialIndex *trials, const Result *result, const ResultEntry *entry,
                       const Contestant *contestant, const char *staleness, Error *error) {
    const Build *build = &contestant->build;
    if (!result_entry_stands(entry))
        return true;
    if (!trial_index_disqualify(trials, entry->family, entry->config, build, error))
        return false;
    /* What does not compile here says nothing of the binary that was stored. */
    if (!staleness && build->trial.outcome != OUTCOME_COMPILE_ERROR && build->trial.outcome != OUTCOME_COMPILE_TIMEOUT)
        return store_mark_failed(store, result, entry, &build->trial, error);
    if (!text_equal(entry->family, result->winner->family))
        return true;
    SCOPED(text_free) Text why = {0};
    text_format(&why, "as the script now gives it, the winner is not valid: %s", build->trial.detail);
    return store_mark_stale(store, result, why.data, error);
}
