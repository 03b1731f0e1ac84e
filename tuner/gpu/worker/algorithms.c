#include "gpu/worker/algorithms.h"

#include <math.h>

#include "base/clock.h"

enum { SAMPLES = 5 };
static const double LONG_SAMPLE_NS = 1e6;

/* Infinity for an algorithm that turns out not to run. `rival_ns` is the best so far, or 0. */
static double time_step(Candidate *candidate, Oracle *oracle, Timer *timer, size_t step, double rival_ns) {
    Runnable *runnable = &candidate->runnable;
    gpu_enter(oracle->workspace->gpu, PHASE_SUPPORT, 0);
    CUgraphExec graph =
        runnable_queue_steps(runnable, step, step + 1) ? runnable_capture(runnable, step, step + 1) : NULL;
    runnable->refusal = NULL;
    if (!graph)
        return INFINITY;
    double samples_ns[SAMPLES];
    Timed timed = candidate_timed(oracle, candidate, graph, step, step + 1);
    Timing timing = {0};
    /* Each batch costs a flush of CUPTI, and a network has thousands of algorithms. Long samples go one at a time. */
    while (timing.samples < SAMPLES && !timing_is_clear_loser(&timing, rival_ns)) {
        size_t count = timing.samples && timing.span_ns < LONG_SAMPLE_NS ? SAMPLES - timing.samples : 1;
        timer_sample(timer, &timed, &samples_ns[timing.samples], count);
        timing = timing_summarise(samples_ns, timing.samples + count);
    }
    cuGraphExecDestroy(graph);
    return timing.span_ns;
}

static size_t find_fastest(Candidate *candidate, Oracle *oracle, Timer *timer, size_t step) {
    BoundStep *bound = &candidate->runnable.steps[step];
    size_t count = library_algorithm_count(bound->call), best = 0;
    double best_ns = INFINITY;
    for (bound->algorithm = 0; count > 1 && bound->algorithm < count; bound->algorithm++) {
        double span_ns = time_step(candidate, oracle, timer, step, isinf(best_ns) ? 0 : best_ns);
        best = span_ns < best_ns ? bound->algorithm : best;
        best_ns = fmin(best_ns, span_ns);
    }
    return best;
}

/* The list of algorithms also follows the alignment of the buffers. */
static Digest call_key(const Step *step, const LibraryCall *call) {
    Digest key = digest_add(digest_add((Digest){0}, step->operation), step->attributes);
    for (size_t i = 0; i < step->argument_count; i++)
        key = digest_join(key, (Digest){step->arguments[i].address.kind == BUFFER_NULL,
                                        (uint64_t)step->arguments[i].address.offset_bytes % 256});
    for (size_t i = 0; i < library_algorithm_count(call); i++)
        key = digest_add(key, library_describe(call, i).text);
    return key;
}

/* Steps are run in order, so that each library call is timed on its real inputs. */
void algorithms_choose(Candidate *candidate, Oracle *oracle, Timer *timer, DigestMap *chosen, double deadline_s) {
    workspace_draw(oracle->workspace, &oracle->drawings[0]);
    for (size_t step = 0; step < candidate->plan.step_count && candidate_note_refusal(candidate); step++) {
        if (clock_now_s() > deadline_s) {
            candidate->trial = trial_failure(OUTCOME_REJECTED, "--time ran out before its algorithms were chosen");
            return;
        }
        BoundStep *bound = &candidate->runnable.steps[step];
        Digest key = bound->call ? call_key(&candidate->plan.steps[step], bound->call) : (Digest){0};
        if (bound->call && !digest_map_get(chosen, key, &bound->algorithm)) {
            bound->algorithm = find_fastest(candidate, oracle, timer, step);
            digest_map_put(chosen, key, bound->algorithm);
        }
        runnable_queue_steps(&candidate->runnable, step, step + 1);
    }
}
