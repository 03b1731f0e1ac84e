#include "gpu/worker/examine.h"

#include <math.h>
#include <unistd.h>

#include "base/clock.h"
#include "gpu/worker/algorithms.h"
#include "gpu/worker/conditions.h"
#include "gpu/worker/energy.h"
#include "gpu/worker/entries.h"

/* A finalist's turn is about a millisecond: short against any drift, long against the cost of changing turns. */
static const double TURN_NS = 1e6;
enum { LONGEST_TURN = 8, TELLING_SAMPLES = 3 };
/* Finalists this close keep being sampled together until all of them are settled. */
static const double NEIGHBOURHOOD = 1.1;
/* Less of a lead than this is noise. */
static const double LEAD = 0.99;
/* Stress sets may take this part of a search's time on the GPU, and this much more. */
static const double STRESS_PART = 0.02, STRESS_GRANT_S = 0.03;
/* Of the finals' time, choosing the baselines' algorithms ends at the first part and sampling at the second, once each
 * entry has had so many turns. */
static const double CHOOSING_PART = 0.5, SAMPLING_PART = 0.8;
enum { LEAST_TURNS = 2 };

static void take_samples(Entry *entry, Oracle *oracle, Timer *timer, CUgraphExec graph, size_t count) {
    Candidate *candidate = &entry->candidate;
    Timed timed = candidate_timed_whole(oracle, candidate, graph);
    entry->samples_ns =
        memory_reserve(entry->samples_ns, &entry->sample_capacity, entry->sample_count + count, sizeof(double));
    timer_sample(timer, &timed, entry->samples_ns + entry->sample_count, count);
    entry->sample_count += count;
    candidate->trial.timing = timing_summarise(entry->samples_ns, entry->sample_count);
}

/* A new leader is what others are stopped by and the search is drawn to, so its faults are best found early. Whatever
 * there is no time for here is left to vetting. */
static void stress_if_leading(Candidate *candidate, Oracle *oracle, double rival_ns, double trial_start_s) {
    Gpu *gpu = oracle->workspace->gpu;
    double start_s = clock_now_s();
    gpu->stress_owed_s -= STRESS_PART * (start_s - trial_start_s);
    if (gpu->stress_owed_s > STRESS_GRANT_S || (rival_ns > 0 && candidate->trial.timing.span_ns >= LEAD * rival_ns))
        return;
    /* Time that finds a fault is well spent. */
    if (validate_under_stress(candidate, oracle))
        gpu->stress_owed_s += clock_now_s() - start_s;
}

cJSON *examine_variant(Oracle *oracle, Timer *timer, const cJSON *request) {
    double start_s = clock_now_s();
    const Problem *problem = &oracle->workspace->problem;
    Entry *entry = entries_bind(oracle->workspace, json_get(request, "build"), 1);
    Candidate *candidate = &entry->candidate;
    /* Launched step by step at first, for the clearest refusals; every later run is of the graph that is timed. */
    validate_run(candidate, oracle, &oracle->drawings[0], "");
    entry_capture(entry);
    bool is_costly = json_get(request, "leader_ns") != NULL;
    for (size_t set = 1; set < problem->set_count && !is_costly; set++)
        if (problem->sets[set].magnitude == 1)
            validate_run(candidate, oracle, &oracle->drawings[set], "");

    StoppingRule rule = stopping_for_search(json_number(request, "rival_ns", 0));
    rule.most_span_ns = 1e9 * candidate->run_s;
    workspace_draw(oracle->workspace, &oracle->drawings[0]);
    for (size_t count; candidate_stands(candidate) && (count = stopping_next_batch(&rule, &candidate->trial.timing));)
        take_samples(entry, oracle, timer, candidate->runnable.graph, count);
    energy_measure(entry, 1, oracle, timer, request);

    double leader_ns = json_number(request, "leader_ns", 0);
    bool contends =
        is_costly ? leader_ns == 0 || candidate->trial.timing.span_ns <= leader_ns
                  : json_flag(request, "thorough") || !timing_is_clear_loser(&candidate->trial.timing, rule.rival_ns);
    for (size_t set = 0; set < problem->set_count && contends; set++)
        if (set == 0 || is_costly || problem->sets[set].magnitude != 1)
            validate_run(candidate, oracle, &oracle->drawings[set], set == 0 ? ", after timing" : "");
    if (!is_costly)
        stress_if_leading(candidate, oracle, rule.rival_ns, start_s);
    cJSON *reply = entry_encode(entry);
    entries_release(entry, 1);
    return reply;
}

/* Only the fastest baseline is reported, and the others are often the longest entries by far. */
static bool is_beaten_baseline(const Entry *entry, const Entry *entries, size_t count) {
    const Timing *timing = &entry->candidate.trial.timing;
    for (const Entry *other = entries; entry->is_baseline && other < entries + count; other++)
        if (other->is_baseline && candidate_stands(&other->candidate) && timing->samples >= TELLING_SAMPLES &&
            timing_is_clear_loser(timing, other->candidate.trial.timing.span_ns))
            return true;
    return false;
}

/* A baseline that is near no variant decides nothing, so a long one needs no more samples than a search takes. */
static bool is_unsettled(const Entry *entry, const StoppingRule *rule) {
    StoppingRule own = *rule;
    own.least_samples = entry->is_baseline ? stopping_for_search(0).least_samples : own.least_samples;
    return candidate_stands(&entry->candidate) && stopping_next_batch(&own, &entry->candidate.trial.timing) > 0;
}

static bool takes_turn(const Entry *entry, const Entry *entries, size_t count, const StoppingRule *rule) {
    double span_ns = entry->candidate.trial.timing.span_ns;
    for (const Entry *other = entries; other < entries + count && candidate_stands(&entry->candidate); other++) {
        double other_ns = other->candidate.trial.timing.span_ns;
        if (fmax(span_ns, other_ns) <= NEIGHBOURHOOD * fmin(span_ns, other_ns) && is_unsettled(other, rule) &&
            !is_beaten_baseline(other, entries, count))
            return true;
    }
    return false;
}

static void run_untimed(Entry *entry, Oracle *oracle, Timer *timer, CUgraphExec graph, size_t count) {
    Timed timed = candidate_timed_whole(oracle, &entry->candidate, graph);
    timer_run_untimed(timer, &timed, count);
}

/* A short plan is timed at many placements of its code and its graph, since a user's will be yet another. */
static CUgraphExec graph_for_turn(Entry *entry, Oracle *oracle, Timer *timer) {
    if (entry->is_baseline || !entry->sample_count || entry->candidate.trial.timing.span_ns >= TIMING_SHORT_NS)
        return entry->candidate.runnable.graph;
    CUgraphExec graph = entry_next_placement(entry);
    run_untimed(entry, oracle, timer, graph, 1);
    return graph;
}

static void time_by_turns(Entry *entries, size_t count, Oracle *oracle, Timer *timer, const StoppingRule *rule,
                          double deadline_s, Conditions *conditions) {
    workspace_draw(oracle->workspace, &oracle->drawings[0]);
    bool any = true;
    for (size_t round = 0; any && (round < LEAST_TURNS || clock_now_s() < deadline_s); round++) {
        any = false;
        for (size_t place = 0; place < count; place++) {
            /* Every other round goes backward, so that no entry always follows the same one. */
            Entry *entry = &entries[(round / 2 + (round % 2 ? count - 1 - place : place)) % count];
            if (!takes_turn(entry, entries, count, rule))
                continue;
            const Timing *timing = &entry->candidate.trial.timing;
            size_t samples = timing->samples ? (size_t)fmax(1, fmin(LONGEST_TURN, TURN_NS / timing->span_ns)) : 1;
            take_samples(entry, oracle, timer, graph_for_turn(entry, oracle, timer), samples);
            conditions_observe(conditions, oracle->workspace->gpu);
            /* Resting as long as it worked keeps one entry's power draw from throttling the next. */
            usleep((useconds_t)(timing->span_ns * (double)samples / 1000));
            any = true;
        }
    }
}

cJSON *examine_baselines(Oracle *oracle, Timer *timer, DigestMap *algorithms, const cJSON *request) {
    const cJSON *listed = json_get(request, "entries");
    size_t count = json_count(listed);
    Entry *entries = entries_bind(oracle->workspace, listed->child, count);
    for (Entry *entry = entries; entry < entries + count; entry++)
        algorithms_choose(&entry->candidate, oracle, timer, algorithms, INFINITY);
    gpu_wait(oracle->workspace->gpu);
    entries_release(entries, count);
    oracle_work_ahead(oracle);
    return cJSON_CreateObject();
}

cJSON *examine_finalists(Oracle *oracle, Timer *timer, DigestMap *algorithms, const cJSON *request) {
    const Problem *problem = &oracle->workspace->problem;
    const cJSON *listed = json_get(request, "entries");
    size_t count = json_count(listed);
    double start_s = clock_now_s(), time_s = json_number(request, "time_s", INFINITY);
    Entry *entries = entries_bind(oracle->workspace, listed->child, count);
    for (Entry *entry = entries; entry < entries + count; entry++) {
        if (entry->is_baseline)
            algorithms_choose(&entry->candidate, oracle, timer, algorithms, start_s + CHOOSING_PART * time_s);
        validate_run(&entry->candidate, oracle, &oracle->drawings[0], "");
        entry_capture(entry);
    }

    Conditions conditions = {0};
    StoppingRule rule = stopping_for_finals(json_flag(request, "hurried"));
    time_by_turns(entries, count, oracle, timer, &rule, start_s + SAMPLING_PART * time_s, &conditions);
    energy_measure(entries, count, oracle, timer, request);

    /* The original is what is validated, so it catches up on the launches that its copies took. */
    for (Entry *entry = entries; entry < entries + count; entry++)
        if (entry->copy_count)
            run_untimed(entry, oracle, timer, entry->candidate.runnable.graph, entry->sample_count);

    uint64_t seed = (uint64_t)json_number(request, "seed", 0);
    bool is_fresh = problem->has_reference && json_get(request, "seed");
    for (size_t set = 0; set < problem->set_count; set++) {
        Drawing fresh = is_fresh ? oracle_fresh_drawing(oracle, set, seed) : oracle->drawings[set];
        /* A baseline is only a yardstick, and is held to the inputs that it is timed on. */
        for (Entry *entry = entries; entry < entries + count; entry++)
            if (set == 0 || !entry->is_baseline)
                validate_run(&entry->candidate, oracle, &fresh,
                             is_fresh ? ", drawn afresh after timing" : ", after timing");
    }

    cJSON *reply = cJSON_CreateObject(), *results = json_set(reply, "entries", cJSON_CreateArray());
    for (size_t i = 0; i < count; i++)
        json_push(results, entry_encode(&entries[i]));
    json_set(reply, "conditions", conditions_encode(&conditions));
    entries_release(entries, count);
    return reply;
}

void examine_bare(Oracle *oracle, const cJSON *build) {
    Gpu *gpu = oracle->workspace->gpu;
    Entry *entry = entries_bind(oracle->workspace, build, 1);
    workspace_draw(oracle->workspace, &oracle->drawings[0]);
    gpu_wait(gpu);
    gpu_enter(gpu, PHASE_CANDIDATE, 0);
    runnable_prepare(&entry->candidate.runnable);
    runnable_queue(&entry->candidate.runnable);
    gpu_wait(gpu);
    gpu_enter(gpu, PHASE_SUPPORT, 0);
    if (!candidate_note_refusal(&entry->candidate))
        gpu_fail(gpu, STATUS_ENVIRONMENT, "a finalist cannot run under the sanitizer: %s",
                 entry->candidate.trial.detail);
    entries_release(entry, 1);
}
