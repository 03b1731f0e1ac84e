#include "gpu/worker/itemise.h"

#include <math.h>

#include "gpu/worker/entries.h"

/* Each plan gets about this much of the GPU's time, within these numbers of samples. */
static const double PLAN_BUDGET_NS = 60e6;
enum { LEAST_SAMPLES = 11, MOST_SAMPLES = 61 };

typedef struct {
    double spans_ns[MOST_SAMPLES];
    double *steps_ns; /* a row of steps for each sample */
    size_t count;
} Samples;

static void take_sample(Entry *entry, Samples *samples, Oracle *oracle, Timer *timer) {
    Candidate *candidate = &entry->candidate;
    size_t step_count = candidate->plan.step_count - candidate->plan.once_count;
    if (!samples->steps_ns)
        samples->steps_ns = arena_new(&candidate->arena, MOST_SAMPLES * step_count, sizeof(double));
    Timed timed = candidate_timed_whole(oracle, candidate, candidate->runnable.graph);
    timed.steps_ns = &samples->steps_ns[samples->count * step_count];
    timed.step_count = step_count;
    timer_sample(timer, &timed, &samples->spans_ns[samples->count++], 1);
    candidate->trial.timing = timing_summarise(samples->spans_ns, samples->count);
}

/* The median of each step, or 0 for one that runs once. There is none where the timer could not tell the steps apart,
 * and left zeros. */
static void add_steps(const Samples *samples, const Plan *plan, cJSON *verdict) {
    size_t step_count = plan->step_count - plan->once_count;
    for (size_t i = 0; i < samples->count; i++)
        if (samples->steps_ns[i * step_count] == 0)
            return;
    cJSON *steps = json_set(verdict, "steps_ns", cJSON_CreateArray());
    for (size_t step = 0; step < plan->once_count; step++)
        json_push(steps, cJSON_CreateNumber(0));
    for (size_t step = 0; step < step_count; step++) {
        double column_ns[MOST_SAMPLES];
        for (size_t i = 0; i < samples->count; i++)
            column_ns[i] = samples->steps_ns[i * step_count + step];
        json_push(steps, cJSON_CreateNumber(round(timing_summarise(column_ns, samples->count).span_ns)));
    }
}

cJSON *itemise_plans(Oracle *oracle, Timer *timer, const cJSON *request) {
    const Problem *problem = &oracle->workspace->problem;
    const cJSON *listed = json_get(request, "entries");
    size_t count = json_count(listed);
    Entry *entries = entries_bind(oracle->workspace, listed->child, count);
    SCOPED(arena_free) Arena arena = {0};
    Samples *samples = arena_new(&arena, count, sizeof *samples);
    for (Entry *entry = entries; entry < entries + count; entry++) {
        validate_run(&entry->candidate, oracle, &oracle->drawings[0], "");
        entry_capture(entry);
    }
    workspace_draw(oracle->workspace, &oracle->drawings[0]);
    for (size_t turn = 0; turn < MOST_SAMPLES; turn++)
        for (size_t i = 0; i < count; i++)
            if (candidate_stands(&entries[i].candidate) &&
                (turn < LEAST_SAMPLES || (double)turn * entries[i].candidate.trial.timing.span_ns < PLAN_BUDGET_NS))
                take_sample(&entries[i], &samples[i], oracle, timer);
    for (size_t set = 0; set < problem->set_count; set++)
        for (Entry *entry = entries; entry < entries + count; entry++)
            validate_run(&entry->candidate, oracle, &oracle->drawings[set], ", after timing");

    cJSON *reply = cJSON_CreateObject(), *verdicts = json_set(reply, "entries", cJSON_CreateArray());
    for (size_t i = 0; i < count; i++) {
        cJSON *verdict = json_push(verdicts, entry_encode(&entries[i]));
        if (candidate_stands(&entries[i].candidate))
            add_steps(&samples[i], &entries[i].candidate.plan, verdict);
    }
    entries_release(entries, count);
    return reply;
}
