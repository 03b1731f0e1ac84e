#include "schedule/range/range_job.h"

#include <math.h>
#include <unistd.h>

#include "base/clock.h"
#include "schedule/interrupt.h"
#include "schedule/range/certify.h"
#include "schedule/range/race.h"
#include "script/staleness.h"

/* Kept back from the searches for all that follows them. */
static const double RESERVE_PART = 0.45, RESERVE_S = 90;
/* Of that reserve: the finals at the largest size, and vetting the pieces. */
static const double FINALS_PART = 0.12, VETTING_PART = 0.12;
/* Certifying a piece takes about as long as this many races. */
static const double RACES_A_PIECE = 2.5;
/* Certifying again, when some pieces have changed, takes about this part of the first time. */
static const double AGAIN_PART = 0.7;
/* Searches share their compiles, but a shorter one learns too little of its own size. */
static const double SEARCH_S = 5;
enum { LEAST_SEARCHES = 3, USUAL_SEARCHES = 8, MOST_SEARCHES = 32 };
/* So many times pieces may fail before the range is given up. */
enum { MOST_ATTEMPTS = 32 };

typedef struct {
    TuningRun *run;
    const Workload *workload;
    Points points;
    Dispatch dispatch;
    Certifier certifier;
    int64_t anchors[MOST_SEARCHES];   /* the sizes that are searched, as far as there is time */
    size_t anchor_count, empty_count; /* the second is the run's, as it was before */
    Result *stored;
    cJSON *identity;
    double started_s, end_s, reserve_s;
    double racing_s, certifying_s; /* so far, and the first time that all pieces passed */
    size_t race_count;
} RangeJob;

/* The ends, and then a size in the widest gap each time: a longer run searches the same sizes, and more. */
static void choose_anchors(RangeJob *job) {
    const Range *range = &job->workload->shape.range;
    job->anchors[job->anchor_count++] = range->high;
    for (int64_t next = race_nearest_size(&job->points, range->low, range->high); job->anchor_count < MOST_SEARCHES;) {
        if (next)
            job->anchors[job->anchor_count++] = next;
        next = 0;
        double widest = 0;
        for (size_t i = 0; i < job->anchor_count; i++) {
            int64_t above = job->anchors[i], below = range->low;
            for (size_t j = 0; j < job->anchor_count; j++)
                below = job->anchors[j] < above && job->anchors[j] > below ? job->anchors[j] : below;
            double width = range_position(range, above) - range_position(range, below);
            int64_t size =
                width > widest ? race_nearest_size(&job->points, range_split(range, below, above), above) : 0;
            widest = size ? width : widest;
            next = size ? size : next;
        }
        if (!next)
            break;
    }
}

static size_t count_searches(const RangeJob *job) {
    const Range *range = &job->workload->shape.range;
    double search_s = job->end_s - job->reserve_s - job->started_s;
    double wanted = isinf(search_s) ? USUAL_SEARCHES : fmax(search_s / SEARCH_S, LEAST_SEARCHES);
    /* Two for each doubling are plenty. */
    wanted = fmin(wanted, 2 + 2 * log2((double)range->high / (double)range->low));
    return (size_t)fmin(wanted, (double)job->anchor_count);
}

static bool run_job_at(RangeJob *job, int64_t size, JobTimes times, Error *error) {
    Workload workload = {shape_at(job->run->space, &job->workload->shape, size), job->workload->precision};
    Point *point = points_find(&job->points, size);
    return job_run_within(job->run, &workload, times, &job->points.totals.new_trials, error) &&
           (!point || points_reload(&job->points, point, error));
}

/* If the size below a round one refuses its winner, such sizes need a search of their own. Returns that size, or 0. */
static int64_t find_odd_twin(RangeJob *job, const Point *point) {
    const Variant *best = dispatch_best(&job->dispatch, point);
    int64_t size = point->size - 1;
    if (!best || size < job->workload->shape.range.low || !points_can_take(&job->points, size))
        return 0;
    Point *twin = points_open(&job->points, size, &(Error){0});
    return twin && !domain_allows(twin->testbed.instance->domains[best->config.family], &best->config) ? size : 0;
}

static bool search_anchors(RangeJob *job, Error *error) {
    int64_t sizes[2 * MOST_SEARCHES];
    size_t anchor_count = count_searches(job), count = anchor_count;
    for (size_t i = 0; i < count; i++)
        sizes[i] = job->anchors[i];
    for (size_t i = 0; i < count && !interrupt_requested(); i++) {
        double now_s = clock_now_s(), left_s = job->end_s - job->reserve_s - now_s;
        /* Once one anchor has a twin, the others will. */
        size_t twins_to_come = count > anchor_count && i < anchor_count ? anchor_count - i : 0;
        JobTimes times = {.search_until_s = now_s + left_s / (double)(count - i + twins_to_come)};
        Point *point = run_job_at(job, sizes[i], times, error) ? points_open(&job->points, sizes[i], error) : NULL;
        if (!point)
            return false;
        point->is_searched = true;
        if (i < anchor_count && (sizes[count] = find_odd_twin(job, point)))
            count++;
    }
    return true;
}

/* Anchors that this run had no time for count if an earlier one, or a shard, tried something there. */
static bool open_anchors(RangeJob *job, Error *error) {
    for (size_t i = 0; i < job->anchor_count; i++) {
        Point *point = points_open(&job->points, job->anchors[i], error);
        if (!point)
            return false;
        point->is_searched |= point->trials.trial_count && !point->is_due;
        point->ends_cell |= point->is_searched;
    }
    return points_open_failures(&job->points, error);
}

/* All that the pieces follow from, but for the time that there was to race. */
static Digest find_lineup(const RangeJob *job) {
    Digest lineup = digest_add((Digest){0}, json_string(job->run->provenance, "driver", ""));
    for (size_t i = 0; i < job->anchor_count; i++) {
        const TrialIndex *trials = &points_find(&job->points, job->anchors[i])->trials;
        lineup = digest_join(digest_join(lineup, trials->context), (Digest){.low = trials->trial_count});
        lineup = digest_is_set(trials->nvcc) ? digest_join(lineup, trials->nvcc) : lineup;
    }
    return lineup;
}

static bool piece_still_holds(RangeJob *job, const ResultPiece *piece, bool *holds, Error *error) {
    const ResultEntry *entry = piece->result->winner;
    int64_t size = (int64_t)json_number(piece->result->sizes, job->workload->shape.range.dimension, 0);
    *holds = size >= job->workload->shape.range.low && size <= job->workload->shape.range.high &&
             points_can_take(&job->points, size);
    Point *point = *holds ? points_open(&job->points, size, error) : NULL;
    if (!point)
        return !*holds;
    Instance *instance = point->testbed.instance;
    Config config;
    *holds = instance_read_config(instance, entry->json, &config) && dispatch_admits(&job->dispatch, &config) &&
             isfinite(part_cost(&point->part, &config));
    SCOPED(arena_free) Arena arena = {0};
    Plan plan;
    const char *staleness = NULL;
    bool healthy = !*holds || (instance_plan(instance, &config, &arena, &plan, error) &&
                               staleness_of_piece(&(LazyCompiler){.compiler = job->run->workers->compiler}, instance,
                                                  piece, &plan, &staleness, error));
    *holds &= !staleness;
    return healthy;
}

static bool stored_still_holds(RangeJob *job, bool *holds, Error *error) {
    const TuningSettings *settings = job->run->settings;
    const Result *stored = job->stored;
    *holds = stored && !settings->retime && result_status(stored) < RESULT_STALE &&
             digest_equal(stored->provenance.lineup, find_lineup(job)) &&
             sanitize_is_satisfied(settings->sanitizing, stored);
    bool healthy = true;
    for (size_t i = 0; healthy && *holds && i < stored->piece_count; i++)
        healthy = piece_still_holds(job, &stored->pieces[i], holds, error);
    return healthy;
}

/* So that a short run keeps what a long one has found out. */
static bool open_stored_cells(RangeJob *job, Error *error) {
    const Range *range = &job->workload->shape.range;
    const cJSON *raced = json_get(json_get(job->stored ? job->stored->json : NULL, "range"), "raced");
    JSON_EACH (item, raced) {
        int64_t size = (int64_t)fmin(fmax(item->valuedouble, 0), (double)range->high);
        if (size < range->low || !points_can_take(&job->points, size))
            continue;
        Point *point = points_open(&job->points, size, error);
        if (!point)
            return false;
        if (point->part.variant_count && !point->is_searched)
            point->ends_cell = point->is_raced = point->is_due = true;
    }
    return true;
}

static bool race_searched(RangeJob *job, Error *error) {
    for (size_t i = 0; i < job->points.count; i++)
        if (job->points.list[i]->is_searched)
            race_enter(&job->dispatch, job->points.list[i]);
    return points_measure(&job->points, error);
}

/* What is left of the time, beyond what certifying will take. */
static double spare_s(const RangeJob *job) {
    double race_s = job->race_count ? job->racing_s / (double)job->race_count : 0;
    double needed_s = job->certifying_s > 0
                          ? AGAIN_PART * job->certifying_s
                          : VETTING_PART * job->reserve_s + RACES_A_PIECE * race_s * (double)job->dispatch.count;
    return isinf(job->end_s) ? INFINITY : job->end_s - clock_now_s() - needed_s;
}

static void make_due(const Points *points, size_t position, size_t step) {
    for (size_t i = position + step; i < points->count && !points->list[i]->is_searched; i += step)
        points->list[i]->is_due |= points->list[i]->is_raced;
}

/* With time that racing has no use for. What it finds is then raced as far as the next searches. */
static bool search_one_more(RangeJob *job, size_t *count, Error *error) {
    size_t next = 0, position = 0;
    while (next < job->anchor_count && points_find(&job->points, job->anchors[next])->is_searched)
        next++;
    double time_s = fmin(SEARCH_S, spare_s(job) / 2);
    if (next == job->anchor_count || isinf(job->end_s) || time_s < SEARCH_S / 4)
        return true;
    while (job->points.list[position]->size != job->anchors[next])
        position++;
    Point *point = job->points.list[position];
    point->is_searched = point->ends_cell = point->is_due = true;
    make_due(&job->points, position, 1);
    make_due(&job->points, position, SIZE_MAX);
    if (!run_job_at(job, point->size, (JobTimes){.search_until_s = clock_now_s() + time_s}, error))
        return false;
    *count = race_again(&job->dispatch);
    return true;
}

/* Enters what is most worth racing next, and sets how many sizes that is. */
static bool refine(RangeJob *job, size_t *count, Error *error) {
    *count = race_again(&job->dispatch);
    return (*count || race_split_cells(&job->dispatch, count, error)) && (*count || search_one_more(job, count, error));
}

/* Until no cell has a hole and, if it `refines`, there is no time or no use for more. It leaves the dispatch built. */
static bool race_cells(RangeJob *job, bool refines, Error *error) {
    Dispatch *dispatch = &job->dispatch;
    for (size_t count = 1; count && !interrupt_requested(); job->race_count += count) {
        dispatch_build(dispatch);
        count = 0;
        if (refines && spare_s(job) > 0 && !refine(job, &count, error))
            return false;
        for (size_t i = 0; i < dispatch->hole_count; i++, count++) {
            Point *point = points_open(&job->points, dispatch->holes[i], error);
            if (!point)
                return false;
            race_enter(dispatch, point);
        }
        double since_s = clock_now_s();
        if (!points_measure(&job->points, error))
            return false;
        job->racing_s += clock_now_s() - since_s;
    }
    return true;
}

static bool store_pieces(RangeJob *job, Result **result, Error *error) {
    Store *store = &job->run->store;
    int lock = store_lock(store, error);
    if (lock < 0)
        return false;
    if (store_refresh(store, error)) {
        Provenance provenance = {.lineup = find_lineup(job),
                                 .generation = store_next_generation(store, result_subject(job->identity))};
        *result = certify_result(&job->certifier, job->identity, provenance, error);
    }
    bool stored = *result && store_add(store, *result, error);
    close(lock);
    return stored;
}

/* What is stored must not outlive the discovery that its variants are wrong. */
static bool give_up(RangeJob *job, Error *error) {
    static const char WHY[] = "no variants were valid throughout the range when it was last tuned";
    warn_user(
        "shape %s: no variant is valid throughout; if the kernels take only some sizes, say which in a constraint",
        job->workload->shape.name);
    /* The finals at the largest size may have counted it already. */
    job->run->empty_count = job->empty_count + 1;
    return !job->stored || store_mark_stale(&job->run->store, job->stored, WHY, error);
}

static bool find_valid_pieces(RangeJob *job, bool *passed, Error *error) {
    *passed = false;
    for (int attempt = 0; attempt < MOST_ATTEMPTS && !*passed; attempt++) {
        if (!race_cells(job, attempt == 0, error))
            return false;
        const Dispatch *dispatch = &job->dispatch;
        if (interrupt_requested() || !dispatch->count ||
            dispatch->pieces[0].point->size != job->workload->shape.range.high)
            return true;
        double since_s = clock_now_s();
        if (!certify_pieces(&job->certifier, passed, error))
            return false;
        if (*passed && job->certifying_s == 0)
            job->certifying_s = clock_now_s() - since_s;
    }
    return true;
}

/* The time that certifying takes is a guess until it has been done, so what is left over then goes to a second round.
 */
static bool find_pieces(RangeJob *job, Result **result, Error *error) {
    bool passed = false;
    if (!find_valid_pieces(job, &passed, error))
        return false;
    if (passed && isfinite(job->end_s) && spare_s(job) > job->certifying_s / 2 &&
        !find_valid_pieces(job, &passed, error))
        return false;
    return passed ? store_pieces(job, result, error) : interrupt_requested() || give_up(job, error);
}

static void tell(const RangeJob *job, const Result *result, bool reused) {
    const TuningObserver *observer = &job->run->settings->observer;
    observer->progress(observer->context, NULL);
    if (!result)
        return;
    for (size_t i = 0; i < result->warning_count; i++)
        warn_user("shape %s: %s", result->shape, result->warnings[i]);
    SCOPED(json_free) cJSON *line = result_describe(result, job->run->space->name, job->run->clients[0].device.name);
    json_set_bool(line, "reused", reused);
    json_set_integer(line, "new_trials", (int64_t)job->points.totals.new_trials);
    json_set_rounded(line, "wall_s", clock_now_s() - job->started_s, 4);
    observer->result(observer->context, result, line);
}

static bool find_stored(RangeJob *job, Error *error) {
    const Result *stored = NULL;
    if (!store_result(&job->run->store, result_subject(job->identity), &stored, error))
        return false;
    result_free(job->stored);
    job->dispatch.stored = job->stored = stored ? result_copy(stored) : NULL;
    return true;
}

/* The finals come before the pieces, which must know of what they disqualify. */
static bool settle(RangeJob *job, Error *error) {
    const Shape *shape = &job->workload->shape;
    SCOPED(arena_free) Arena arena = {0};
    job->identity = testbed_identity(&points_find(&job->points, shape->range.high)->testbed);
    json_set_string(job->identity, "stage", range_text(&shape->range, &arena));
    json_set_string(job->identity, "shape", shape->name);
    bool holds = false;
    if (!find_stored(job, error) || !open_stored_cells(job, error) || !open_anchors(job, error) ||
        !stored_still_holds(job, &holds, error) || (!holds && !race_searched(job, error)))
        return false;
    double finals_end_s = isinf(job->end_s) ? INFINITY : clock_now_s() + FINALS_PART * job->reserve_s;
    Result *result = NULL;
    bool done = run_job_at(job, shape->range.high, (JobTimes){.finals_until_s = finals_end_s}, error) &&
                (!holds || (find_stored(job, error) && stored_still_holds(job, &holds, error))) &&
                (holds || ((points_find(&job->points, shape->range.high)->is_raced || race_searched(job, error)) &&
                           find_pieces(job, &result, error)));
    tell(job, !done ? NULL : holds ? job->stored : result, holds);
    result_free(result);
    return done;
}

/* A shard only searches. The run that follows the merge finds the pieces. */
static bool search_shard(RangeJob *job, Error *error) {
    bool healthy = true;
    for (size_t i = count_searches(job); i-- > 0 && healthy && !interrupt_requested();) {
        double now_s = clock_now_s(), left_s = job->end_s - FINALS_PART * job->reserve_s - now_s;
        healthy =
            run_job_at(job, job->anchors[i], (JobTimes){now_s + left_s / (double)(i + 1), i ? 0 : job->end_s}, error);
    }
    return healthy;
}

static bool check_script(const RangeJob *job, Error *error) {
    const TuningRun *run = job->run;
    Instance *instance = instance_open(run->space, &job->workload->shape, job->workload->precision,
                                       &run->clients[0].device, WHOLE_SPACE, error);
    bool sound = instance && job_check(instance, run->settings, error);
    instance_close(instance);
    return sound;
}

bool range_job_run(TuningRun *run, const Workload *workload, Error *error) {
    RangeJob job = {.run = run,
                    .workload = workload,
                    .points = {.run = run, .workload = workload},
                    .dispatch = {.points = &job.points},
                    .empty_count = run->empty_count,
                    .started_s = clock_now_s(),
                    .end_s = job_share_end_s(run)};
    job.certifier = (Certifier){.dispatch = &job.dispatch, .deadline_s = job.end_s};
    job.reserve_s = fmin(RESERVE_PART * (job.end_s - job.started_s), RESERVE_S);
    /* A generated plan serves one size. */
    int guest = space_find_guest(run->space);
    bool was_excluded = guest >= 0 && run->space->excluded[guest];
    if (guest >= 0)
        run->space->excluded[guest] = true;
    bool done = check_script(&job, error);
    if (done)
        choose_anchors(&job);
    if (done && run->settings->shard.count > 1)
        done = search_shard(&job, error);
    else if (done)
        done = search_anchors(&job, error) && (interrupt_requested() || settle(&job, error));
    certify_free(&job.certifier);
    dispatch_free(&job.dispatch);
    points_free(&job.points);
    result_free(job.stored);
    cJSON_Delete(job.identity);
    if (guest >= 0)
        run->space->excluded[guest] = was_excluded;
    run->searches_left--;
    return done;
}
