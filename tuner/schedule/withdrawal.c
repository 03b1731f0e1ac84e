#include "schedule/withdrawal.h"

/* Other weights, or another compiler, give the contest another context than the result's. */
static bool condemn_as_stored(const Ledger *today, const Result *result, const ResultEntry *entry, Build build,
                              Error *error) {
    Ledger ledger = {.venue = today->venue,
                     .journal = today->journal,
                     .context = result->provenance.context,
                     .started_s = today->started_s};
    if (digest_is_set(entry->binary_key))
        build.binary_key = entry->binary_key;
    bool recorded = ledger_condemn(&ledger, entry->family, entry->config, &build, error);
    ledger_free(&ledger);
    return recorded;
}

bool withdrawal_record(Store *store, Ledger *ledger, const Result *result, const ResultEntry *entry,
                       const Contestant *contestant, const char *staleness, Error *error) {
    const Build *build = &contestant->build;
    if (!result_entry_stands(entry))
        return true;
    if (!ledger_condemn(ledger, entry->family, entry->config, build, error))
        return false;
    if (!staleness && digest_is_set(build->binary_key))
        return digest_equal(ledger->context, result->provenance.context) ||
               condemn_as_stored(ledger, result, entry, *build, error);
    if (!text_equal(entry->family, result->winner->family))
        return true;
    Text why = {0};
    text_format(&why, "as the script now gives it, the winner is not valid: %s", build->trial.detail);
    bool recorded = store_mark_stale(store, result, why.data, error);
    text_free(&why);
    return recorded;
}
