#include "schedule/task_search.h"

#include "base/clock.h"
#include "schedule/interrupt.h"

/* Every core should have a compile and every GPU a variant waiting; with any more pending, the search would be choosing
 * with less knowledge than it need. */
static const EvaluatorPolicy SHORT_QUEUE = {.ready_a_gpu = 3, .pending_a_gpu = 3, .pending_a_job = 3};

static bool is_closing(const SearchFrame *frame) {
    return interrupt_requested() || clock_now_s() >= frame->deadline_s;
}

static bool propose(Evaluator *evaluator, Part *part, SearchTotals *totals, Error *error) {
    Instance *instance = part->testbed->instance;
    Config config;
    double start_s = clock_now_s();
    part->exhausted = !search_propose(part->search, &config);
    totals->proposing_s += clock_now_s() - start_s;
    return instance_check(instance, error) && (part->exhausted || evaluator_try(evaluator, part, &config, error));
}

/* What is on a GPU is seen through. The rest is abandoned, unless time ran out before anything was valid. The GPUs load
 * the problem while the first variants compile. */
static bool advance(Evaluator *evaluator, Part *part, const SearchFrame *frame, bool wait, Error *error) {
    if (!evaluator_collect(evaluator, wait, error))
        return false;
    if (interrupt_requested() || (is_closing(frame) && part->trials->outcome_counts[OUTCOME_TIMED]))
        evaluator_abandon(evaluator);
    return !part->pending || (testbed_prepare(part->testbed, error) &&
                              (part->testbed->state != TESTBED_READY || evaluator_dispatch(evaluator, error)));
}

bool task_search_run(Part *part, const SearchFrame *frame, Error *error) {
    Evaluator *evaluator = evaluator_create(part->testbed, frame, SHORT_QUEUE);
    bool healthy = true;
    /* A search that has no trial gets one, however late it is. */
    for (bool owed = !part->trials->trial_count; healthy; owed = false) {
        bool proposes = !part->exhausted && (owed || !is_closing(frame)) && evaluator_has_room(evaluator);
        if (!proposes && !part->pending)
            break;
        healthy = (!proposes || propose(evaluator, part, frame->totals, error)) &&
                  advance(evaluator, part, frame, !proposes, error);
    }
    evaluator_free(evaluator);
    return healthy;
}
