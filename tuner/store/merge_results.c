#include "store/merge_results.h"

#include <stdlib.h>

typedef struct {
    Result **results; /* one for each finals */
    size_t count, capacity;
    DigestMap positions;
} Candidates;

static void add_candidate(Candidates *candidates, const Result *result) {
    size_t position = 0;
    if (digest_map_enrol(&candidates->positions, result->finals_key, &position))
        ARRAY_PUSH(candidates->results, candidates->count, candidates->capacity, result_copy(result));
    Result *known = candidates->results[position];
    result_pool_findings(known, result);
    if (known->provenance.generation < result->provenance.generation)
        known->provenance.generation = result->provenance.generation;
}

/* What a run stored on its way may be no more than a network's defaults, so it yields to what a run finished. */
static int merit(const Result *result) {
    const bool virtues[] = {!result_is_withdrawn(result), result->validated, result_status(result) < RESULT_STALE,
                            !result->provenance.of_shard, !result->provisional};
    int sum = 0;
    for (size_t i = 0; i < COUNT_OF(virtues); i++)
        sum = 2 * sum + virtues[i];
    return sum;
}

/* Spans from different runs are not precise enough to unseat an incumbent, so of two results for the whole space the
 * later generation stands until the next finals. */
static bool is_preferred(const Result *result, const Result *other) {
    if (merit(result) != merit(other))
        return merit(result) > merit(other);
    int64_t later = result->provenance.generation - other->provenance.generation;
    double lead = objective_cost(other->objective, &other->winner->trial) -
                  objective_cost(result->objective, &result->winner->trial);
    if (later && (!result->provenance.of_shard || lead == 0))
        return later > 0;
    return lead != 0 ? lead > 0 : result->finals_key.low < other->finals_key.low;
}

static void tell_of_loss(const char *task, const Result *lost, const Result *kept) {
    const Provenance *from = &lost->provenance, *to = &kept->provenance;
    const char *precision = precision_names[lost->precision];
    if (result_status(lost) >= RESULT_STALE && result_status(kept) < RESULT_STALE)
        warn_user("%s, shape %s, %s: a %s result is left out: %s", task, lost->shape, precision,
                  result_status_names[result_status(lost)], result_reason(lost));
    else if (!text_equal(from->space, to->space) && !digest_equal(from->script, to->script))
        warn_user("%s, shape %s, %s: the result of %s is kept, and that of %s is left out", task, lost->shape,
                  precision, to->space, from->space);
}

Winners merge_results(const Winners *const *inputs, size_t count, const JournalUnion *all) {
    Candidates candidates = {0};
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < inputs[i]->count; j++)
            add_candidate(&candidates, inputs[i]->results[j]);
    Winners merged = {0};
    winners_take_header(&merged, inputs[0]);
    for (size_t i = 0; i < candidates.count; i++) {
        Result *result = candidates.results[i];
        journal_union_judge(all, result);
        const Result *held = winners_find(&merged, result->subject);
        bool stands = !held || is_preferred(result, held);
        if (held)
            tell_of_loss(merged.task, stands ? held : result, stands ? result : held);
        if (stands)
            winners_put(&merged, result);
        else
            result_free(result);
    }
    free((void *)candidates.results);
    digest_map_free(&candidates.positions);
    winners_sort(&merged);
    return merged;
}
