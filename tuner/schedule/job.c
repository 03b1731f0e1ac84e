#include "schedule/job.h"

#include <math.h>

#include "base/clock.h"
#include "schedule/binary_keys.h"
#include "schedule/finals/replacement.h"
#include "schedule/interrupt.h"
#include "schedule/network/network.h"
#include "schedule/task_search.h"
#include "schedule/warm_start.h"
#include "script/trace.h"

/* Kept back from each shape's share of --time for its finals, and for vetting those who win them. */
static const double FINALS_PART = 0.4, FINALS_RESERVE_S = 8;

/* Totals since the workers started, of which a job reports its own part. */
typedef struct {
    CompilerTotals compiler;
    double gpu_busy_s, vetting_s, sanitizing_s;
    size_t replacements;
    double peak_bytes; /* of any one GPU */
} WorkerTotals;

typedef struct {
    TuningRun *run;
    Testbed testbed;
    TrialIndex trials;
    Search *search;
    Network *network; /* NULL for a task without stages */
    Result *last_result;
    ResumeSettings resume;
    SearchTotals totals;
    SearchFrame frame;
    WorkerTotals before;
    size_t planned;
    double started_s, searching_from_s, searching_until_s;
    double end_s; /* of its finals */
} Job;

static void report_progress(void *context) {
    const Job *job = context;
    const Instance *instance = job->testbed.instance;
    const TuningObserver *observer = &job->run->settings->observer;
    double now_s = clock_now_s(), left_s = job->frame.deadline_s - now_s;
    size_t outcome_counts[OUTCOME_COUNT] = {0};
    size_t planned = job->network && job->network->evaluator ? job->network->budget : job->planned;
    size_t trials = job->network ? parts_count_trials(&job->network->sketches.parts, outcome_counts)
                                 : trial_index_total((const TrialIndex *const[]){&job->trials}, 1, outcome_counts);
    if (job->totals.new_trials && planned != SIZE_MAX)
        left_s = fmin(left_s, ((double)planned - (double)trials) * (now_s - job->searching_from_s) /
                                  (double)job->totals.new_trials);
    const Testbed *busy = job->testbed.clients->problem_owner;
    observer->progress(observer->context,
                       &(Progress){instance->shape.name, precision_names[instance->precision], trials, planned,
                                   outcome_counts, job->testbed.objective, trial_index_best_cost(&job->trials),
                                   isfinite(left_s) ? fmax(left_s, 0) : -1, busy ? busy->instance->label : NULL});
}

/* What won at this shape before, in any class: a stricter class's winner competes in a looser one. */
static void suggest_stored(Job *job) {
    Instance *instance = job->testbed.instance;
    Winners *winners = &job->run->store.winners;
    Digest sizes_key = result_sizes_key(instance->shape.sizes);
    for (size_t i = 0; i < winners->count; i++) {
        const Result *result = winners->results[i];
        for (size_t j = 0; digest_equal(result->sizes_key, sizes_key) && j < result->family_count; j++) {
            Config config;
            if (instance_read_config(instance, result->families[j].json, &config))
                search_suggest(job->search, &config);
        }
    }
}

/* Learning from others costs more than resuming, so a search that is over goes without. */
static void guide_search(Job *job) {
    const TuningSettings *settings = job->run->settings;
    const Instance *instance = job->testbed.instance;
    double allowed = 0;
    for (size_t i = 0; i < instance->space->family_count; i++)
        if (space_is_guest(instance->space, i))
            search_leave_out(job->search, i);
        else
            allowed += domain_size(instance->domains[i]).allowed;
    job->planned = allowed < (double)settings->budget ? (size_t)allowed : settings->budget;
    bool goes_on = space_has_stages(instance->space) || search_trial_count(job->search) < job->planned;
    /* Before the journals, since the search keeps the origins that it hears of first; theirs count up from 0. */
    for (size_t i = 0; goes_on && i < settings->warm_start_table_count; i++)
        warm_start_prime(job->search, &settings->warm_start_tables[i], instance->space->families,
                         instance->space->family_count, SIZE_MAX - 1 - i);
    if (goes_on && settings->warm_start_count)
        related_trials_prime(job->run->related, &job->trials, job->search);
    if (instance->default_config)
        search_suggest(job->search, instance->default_config);
    if (goes_on && settings->warm_start_count)
        suggest_stored(job);
    for (size_t i = 0; i < instance->start_count; i++)
        search_suggest(job->search, &instance->starts[i]);
    Config config;
    for (size_t i = 0; i < instance->space->family_count; i++)
        for (bool more = instance->space->families[i].is_generated && domain_first(instance->domains[i], &config); more;
             more = domain_next(instance->domains[i], &config))
            search_suggest(job->search, &config);
}

static bool find_last_result(Job *job, Error *error) {
    const TuningSettings *settings = job->run->settings;
    const Result *stored = NULL;
    if (!store_result(&job->run->store, finals_subject(&job->testbed), &stored, error))
        return false;
    job->last_result = stored ? result_copy(stored) : NULL;
    return !stored || settings->replace || replacement_check(stored, job->testbed.instance, settings->folder, error);
}

static bool prepare_search(Job *job, Error *error) {
    const TuningSettings *settings = job->run->settings;
    Instance *instance = job->testbed.instance;
    job->search =
        search_create(&(SearchSetup){.strategy = settings->strategy,
                                     .domains = instance->domains,
                                     .domain_count = instance->space->family_count,
                                     .seed = settings->seed,
                                     .budget = space_has_stages(instance->space) ? SIZE_MAX : settings->budget},
                      error);
    TuningRun *run = job->run;
    job->resume = (ResumeSettings){&run->store, settings->compile_timeout_s, &run->allowances, &job->frame};
    if (!job->search || !find_last_result(job, error) || !binary_key_of_reference(&run->store, &job->testbed, error))
        return false;
    job->trials = trial_index_make(&job->testbed, &run->store.journal, settings->started_s);
    if (!resume_trials(&job->trials, job->search, &job->resume, error))
        return false;
    json_set_string(job->run->provenance, "strategy", search_strategy(job->search));
    guide_search(job);
    return true;
}

double job_share_end_s(const TuningRun *run) {
    const TuningSettings *settings = run->settings;
    double now_s = clock_now_s(), left_s = settings->started_s + settings->time_s - now_s;
    return settings->time_s > 0 ? now_s + left_s / (double)run->searches_left : INFINITY;
}

static WorkerTotals read_totals(const TuningRun *run) {
    WorkerTotals totals = {.compiler = compiler_totals(run->workers->compiler),
                           .vetting_s = run->workers->vetting_s,
                           .sanitizing_s = run->workers->sanitizing_s};
    for (size_t i = 0; i < run->client_count; i++) {
        totals.gpu_busy_s += run->clients[i].busy_s;
        totals.replacements += run->clients[i].replacements;
        totals.peak_bytes = fmax(totals.peak_bytes, run->clients[i].peak_bytes);
    }
    return totals;
}

static cJSON *encode_time_use(const Job *job, const WorkerTotals *before, const WorkerTotals *searched) {
    const TuningRun *run = job->run;
    WorkerTotals after = read_totals(run);
    cJSON *json = cJSON_CreateObject();
    json_set_rounded(json, "loading_s", job->searching_from_s - job->started_s, 3);
    json_set_rounded(json, "search_s", job->searching_until_s - job->searching_from_s, 4);
    json_set_rounded(json, "finals_s", clock_now_s() - job->searching_until_s, 3);
    json_set_rounded(json, "compiling_s", searched->compiler.busy_s - before->compiler.busy_s, 4);
    json_set_rounded(json, "measuring_s", searched->gpu_busy_s - before->gpu_busy_s, 4);
    json_set_rounded(json, "proposing_s", job->totals.proposing_s, 3);
    json_set_rounded(json, "planning_s", job->totals.planning_s, 3);
    json_set_rounded(json, "vetting_s", after.vetting_s - before->vetting_s, 3);
    json_set_rounded(json, "sanitizing_s", after.sanitizing_s - before->sanitizing_s, 3);
    if (run->clients[0].spent)
        json_set(json, "gpu_work", run->clients[0].spent);
    run->clients[0].spent = NULL;
    json_set_integer(json, "jobs", (int64_t)compiler_jobs(run->workers->compiler));
    json_set_integer(json, "gpus", (int64_t)run->client_count);
    json_set_integer(json, "compiles", (int64_t)(after.compiler.compiled - before->compiler.compiled));
    json_set_integer(json, "cache_hits", (int64_t)(searched->compiler.from_cache - before->compiler.from_cache));
    json_set_integer(json, "shared_measurements", (int64_t)job->totals.shared_measurements);
    json_set_integer(json, "workers_replaced", (int64_t)(after.replacements - before->replacements));
    if (after.peak_bytes > 0)
        json_set_number(json, "gpu_memory_bytes", after.peak_bytes);
    return json;
}

static bool search_and_settle(Job *job, Error *error) {
    TuningRun *run = job->run;
    const TuningSettings *settings = run->settings;
    job->searching_from_s = clock_now_s();
    FinalsSettings finals = {.store = &run->store,
                             .provenance = run->provenance,
                             .last_result = job->last_result,
                             .deadline_s = job->end_s,
                             .sanitizing = settings->sanitizing,
                             .retime = settings->retime,
                             .profile = settings->profile};
    if (run->space->stage_count)
        job->network =
            network_create(&(NetworkSetup){settings, &job->testbed, &job->trials, job->search, &finals, &job->resume});
    bool searched =
        job->network ? network_search(job->network, &job->frame, error)
                     : task_search_run(&(Part){.testbed = &job->testbed, .trials = &job->trials, .search = job->search},
                                       &job->frame, error);
    settings->observer.progress(settings->observer.context, NULL);
    job->searching_until_s = clock_now_s();
    WorkerTotals after_search = read_totals(run);
    finals.hurried = interrupt_requested();
    if (!searched || job->end_s == 0 || (finals.hurried && !job->trials.outcome_counts[OUTCOME_TIMED]))
        return searched;
    bool reused = false;
    Result *result = finals_run(&job->testbed, &job->trials, &finals, &reused, error);
    if (!result)
        return false;
    /* Finals that were held just now have said these themselves. */
    for (size_t i = 0; reused && i < result->warning_count; i++)
        warn_user("shape %s: %s", result->shape, result->warnings[i]);
    SCOPED(json_free) cJSON *report = result_describe(result, run->space->name, job->testbed.instance->device.name);
    json_set_bool(report, "reused", reused);
    json_set_integer(report, "new_trials", (int64_t)job->totals.new_trials);
    json_set_rounded(report, "wall_s", clock_now_s() - job->started_s, 4);
    json_set(report, "profile", encode_time_use(job, &job->before, &after_search));
    settings->observer.result(settings->observer.context, result, report);
    run->empty_count += !result->winner;
    result_free(result);
    return true;
}

bool job_check(Instance *instance, const TuningSettings *settings, Error *error) {
    if (!instance->problem.has_reference && !settings->allow_unvalidated)
        return error_set(error, STATUS_BAD_INPUT,
                         "%s has no `reference`, so a wrong kernel could win; add one, or pass --no-reference to get "
                         "results marked as unvalidated",
                         instance->space->path);
    return instance_require_configs(instance, error) &&
           (!instance->shape.range.dimension || trace_check_range(instance, error));
}

bool job_run_within(TuningRun *run, const Workload *workload, JobTimes times, size_t *new_trials, Error *error) {
    const TuningSettings *settings = run->settings;
    Job job = {.run = run,
               .before = read_totals(run),
               .planned = SIZE_MAX,
               .started_s = clock_now_s(),
               .end_s = times.finals_until_s};
    job.frame = (SearchFrame){times.search_until_s, report_progress, &job, &job.totals};
    /* A network is split by its stages, which every shard needs all of. */
    Shard shard = space_has_stages(run->space) ? WHOLE_SPACE : settings->shard;
    Instance *instance =
        instance_open(run->space, &workload->shape, workload->precision, &run->clients[0].device, shard, error);
    if (!instance)
        return false;
    if (settings->no_baseline)
        instance_forgo_baselines(instance);
    job.testbed = testbed_make(run->workers, run->clients, run->client_count, instance, settings->cache,
                               settings->timer, settings->objective);
    /* One shard of a small space may rightly be empty. */
    bool empty_shard = shard.count > 1 && !instance->default_config;
    bool done = empty_shard ||
                (job_check(instance, settings, error) && prepare_search(&job, error) && search_and_settle(&job, error));
    network_free(job.network);
    search_free(job.search);
    result_free(job.last_result);
    trial_index_free(&job.trials);
    testbed_close(&job.testbed);
    instance_close(instance);
    *new_trials += job.totals.new_trials;
    return done;
}

bool job_run(TuningRun *run, const Workload *workload, Error *error) {
    double end_s = job_share_end_s(run), reserve_s = fmin(FINALS_PART * (end_s - clock_now_s()), FINALS_RESERVE_S);
    bool done = job_run_within(run, workload, (JobTimes){end_s - reserve_s, end_s}, &(size_t){0}, error);
    run->searches_left--;
    return done;
}
