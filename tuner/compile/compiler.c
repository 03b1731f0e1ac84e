#include "compile/compiler.h"

#include <math.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/random.h>

#include "base/cache_folder.h"
#include "base/child.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/install.h"
#include "base/temporary.h"
#include "compile/cache.h"
#include "compile/compiler_state.h"

static const double DEFAULT_TIMEOUT_S = 120;
/* nvcc needs a minute just to read the 4,000 files of a PyTorch extension, and reads them twice for a struct. */
enum { FILES_PER_TIMEOUT = 500 };
/* Far slower than the rest: ten times the usual for that source, once the usual is known, but never a wait that a
 * busy machine could explain. */
static const double SLOW_FACTOR = 10, SLOW_FLOOR_S = 15;
enum { SLOW_AFTER_COMPILES = 8 };
/* Loading NVRTC from a cold network disk can take this long. */
static const double START_TIMEOUT_S = 60;
/* NVRTC's memory grows with use; a new worker costs 50 ms. */
enum { COMPILES_PER_WORKER = 200 };
/* A run marks the cubins that it holds as used this often, and trims the cache as often if it has added to it. So no
 * run needs one that has gone unused for much longer, even where machines' clocks differ a little. */
enum { TENDED_EVERY_S = 300, CUBINS_SPARED_S = 3600 };

size_t compiler_default_jobs(void) {
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? (size_t)CPU_COUNT(&cores) : 1;
}

static bool start_worker(Compiler *compiler, Worker *worker, Error *error) {
    *worker = (Worker){.started_s = clock_watched_s()};
    return child_start(&worker->child, (const char *[]){compiler->program, NULL}, error);
}

static bool report_start_failure(Worker *worker, Error *error) {
    SCOPED(text_free) Text cause = {0};
    child_stop(&worker->child, &cause);
    return error_set(error, STATUS_ENVIRONMENT,
                     "the compile worker did not start, and it needs the CUDA toolkit's NVRTC (%s)",
                     text_string(&cause));
}

static bool learn_version(Compiler *compiler, Error *error) {
    Worker *worker = &compiler->workers[0];
    if (!start_worker(compiler, worker, error))
        return false;
    Channel *channel = &worker->child.channel;
    while (!worker->greeted && !channel->closed && clock_watched_s() < worker->started_s + START_TIMEOUT_S) {
        poll(&(struct pollfd){.fd = channel->descriptor, .events = POLLIN}, 1, 100);
        SCOPED(json_free) cJSON *greeting = channel_take(channel);
        worker->greeted = greeting != NULL;
        compiler->version = arena_string(&compiler->arena, json_string(greeting, "nvrtc", "unknown"));
        compiler->architectures = arena_string(&compiler->arena, json_string(greeting, "architectures", ""));
        compiler->headers = arena_string(&compiler->arena, json_string(greeting, "headers", ""));
    }
    return worker->greeted || report_start_failure(worker, error);
}

Compiler *compiler_create(CompilerSettings settings, Error *error) {
    Compiler *compiler = memory_new(1, sizeof *compiler);
    compiler->settings = settings;
    compiler->workers = arena_new(&compiler->arena, settings.jobs, sizeof(Worker));
    compiler->program = install_worker(&compiler->arena, "tune-compile-worker", "TUNEFORK_COMPILE_WORKER");
    compiler->cache = cache_folder(&compiler->arena);
    compiler->scratch = temporary_name(&compiler->arena, "nvcc");
    compiler->tended_s = clock_now_s();
    if (cache_folder_claim(error) && learn_version(compiler, error))
        return compiler;
    compiler_free(compiler);
    return NULL;
}

static void tend_cache(Compiler *compiler) {
    for (size_t i = 0; i < compiler->job_count; i++)
        cache_folder_touch(compiler->jobs[i]->public.path);
    if (compiler->totals.compiled > compiler->compiled_when_tended)
        cache_folder_trim(compiler->cache, CACHE_LIMIT_BYTES, CUBINS_SPARED_S);
    compiler->compiled_when_tended = compiler->totals.compiled;
    compiler->tended_s = clock_now_s();
}

void compiler_free(Compiler *compiler) {
    if (!compiler)
        return;
    for (size_t i = 0; i < compiler->settings.jobs; i++)
        child_kill(&compiler->workers[i].child);
    for (size_t i = 0; i < compiler->settings.jobs; i++)
        child_stop(&compiler->workers[i].child, NULL);
    file_remove_folder(compiler->scratch);
    tend_cache(compiler);
    for (size_t i = 0; i < compiler->job_count; i++)
        queue_free_job(compiler->jobs[i]);
    free(compiler->jobs);
    free(compiler->failures);
    free(compiler->paces);
    digest_map_free(&compiler->failure_of);
    digest_map_free(&compiler->pace_of);
    digest_map_free(&compiler->header_digests);
    digest_map_free(&compiler->seen);
    arena_free(&compiler->arena);
    free(compiler);
}

const char *compiler_version(const Compiler *compiler) {
    return compiler->version;
}

const char *compiler_architectures(const Compiler *compiler) {
    return compiler->architectures;
}

size_t compiler_jobs(const Compiler *compiler) {
    return compiler->settings.jobs;
}

CompilerTotals compiler_totals(const Compiler *compiler) {
    return compiler->totals;
}

bool compiler_first_sight(Compiler *compiler, Digest key) {
    return digest_map_enrol(&compiler->seen, key, &(size_t){0});
}

static Pace *pace_of(Compiler *compiler, const Job *job) {
    size_t index = 0;
    if (digest_map_enrol(&compiler->pace_of, job->source_key, &index))
        ARRAY_PUSH(compiler->paces, compiler->pace_count, compiler->pace_capacity, (Pace){0});
    return &compiler->paces[index];
}

double compiler_least_timeout_s(CompilerSettings settings) {
    return settings.timeout_s > 0 ? settings.timeout_s : SLOW_FLOOR_S;
}

static double time_limit_s(Compiler *compiler, const Job *job) {
    double default_s = DEFAULT_TIMEOUT_S * fmax(1, (double)job->source.file_count / FILES_PER_TIMEOUT);
    if (job->essential)
        return fmax(default_s, compiler->settings.timeout_s);
    if (compiler->settings.timeout_s > 0)
        return compiler->settings.timeout_s;
    const Pace *pace = pace_of(compiler, job);
    if (pace->count < SLOW_AFTER_COMPILES)
        return default_s;
    double usual_s = fmax(pace->longest_nvcc_s, exp(pace->log_sum / (double)pace->count));
    return fmin(default_s, fmax(SLOW_FLOOR_S, SLOW_FACTOR * usual_s));
}

/* Frees the worker; its job has ended one way or another. */
static Job *retire_job(Compiler *compiler, Worker *worker) {
    Job *job = worker->job;
    worker->job = NULL;
    job->public.compile_s = clock_watched_s() - worker->started_s;
    compiler->totals.compiled++;
    compiler->totals.busy_s += job->public.compile_s;
    return job;
}

static void record_failure(Compiler *compiler, Job *job, Outcome outcome, const char *detail) {
    Compiled failure = {.finished = true,
                        .outcome = outcome,
                        .detail = arena_string(&compiler->arena, detail),
                        .missing_file = job->public.missing_file,
                        .path = "",
                        .compile_s = job->public.compile_s};
    digest_map_put(&compiler->failure_of, job->key, compiler->failure_count);
    ARRAY_PUSH(compiler->failures, compiler->failure_count, compiler->failure_capacity, failure);
    job->public = failure;
}

static bool take_reply(Compiler *compiler, Worker *worker, const cJSON *reply, Error *error) {
    Job *job = retire_job(compiler, worker);
    if (++worker->served >= COMPILES_PER_WORKER)
        child_stop(&worker->child, NULL);
    if (json_get(reply, "error"))
        return error_set(error, STATUS_ENVIRONMENT, "%s", json_string(reply, "error", ""));
    if (json_get(reply, "log")) {
        job->public.missing_file = json_flag(reply, "missing_file");
        record_failure(compiler, job, OUTCOME_COMPILE_ERROR, json_string(reply, "log", ""));
        return true;
    }
    if (json_get(reply, "reflection")) {
        job->public.finished = true;
        job->reflection = cJSON_Duplicate(json_get(reply, "reflection"), true);
        return true;
    }
    Pace *pace = pace_of(compiler, job);
    pace->count++;
    pace->log_sum += log(fmax(job->public.compile_s, 1e-3));
    bool loaded = queue_load_binary(job, error);
    if (loaded && job->public.binary.compiler)
        pace->longest_nvcc_s = fmax(pace->longest_nvcc_s, job->public.compile_s);
    return loaded;
}

static bool attend_worker(Compiler *compiler, Worker *worker, Error *error) {
    Channel *channel = &worker->child.channel;
    for (cJSON *message; worker->child.process && (message = channel_take(channel));) {
        bool taken = !worker->greeted || !worker->job || take_reply(compiler, worker, message, error);
        if (!worker->greeted)
            worker->started_s = clock_watched_s();
        worker->greeted = true;
        cJSON_Delete(message);
        if (!taken)
            return false;
    }
    double busy_s = clock_watched_s() - worker->started_s;
    if (!worker->child.process)
        return true;
    if (!worker->greeted)
        return (!channel->closed && busy_s < START_TIMEOUT_S) || report_start_failure(worker, error);
    bool overdue = worker->job && busy_s > time_limit_s(compiler, worker->job);
    if (!channel->closed && !overdue)
        return true;
    if (!overdue && worker->job && !worker->job->was_killed && child_was_killed(&worker->child)) {
        /* Once may be an accident, so the job goes back in the queue. */
        worker->job->was_killed = true;
        worker->job->running = false;
        worker->job = NULL;
    }
    SCOPED(text_free) Text detail = {0};
    if (overdue)
        text_format(&detail, "cut off after %s of compiling; --compile-timeout sets the limit",
                    label_duration(time_limit_s(compiler, worker->job)).text);
    else
        text_add(&detail, "the compiler died: ");
    child_stop(&worker->child, overdue ? NULL : &detail);
    if (worker->job)
        record_failure(compiler, retire_job(compiler, worker),
                       overdue ? OUTCOME_COMPILE_TIMEOUT : OUTCOME_COMPILE_ERROR, detail.data);
    return true;
}

static void send_job(const Compiler *compiler, Worker *worker, Job *job) {
    json_set_string(job->request, "scratch", compiler->scratch);
    json_set_bool(job->request, "whole_log", compiler->settings.whole_logs);
    json_set_bool(job->request, "has_macro_include", job->source.has_macro_include);
    cJSON *files = json_set(job->request, "files", cJSON_CreateArray());
    for (size_t i = 0; i < job->source.file_count; i++) {
        cJSON *file = json_push(files, cJSON_CreateObject());
        json_set_string(file, "name", job->source.files[i].name);
        json_set(file, "text", cJSON_CreateStringReference(job->source.files[i].text));
    }
    /* A worker that cannot be reached was dead before it saw the job, which is not to blame. */
    job->running = channel_send(&worker->child.channel, job->request);
    worker->job = job->running ? job : NULL;
    worker->started_s = clock_watched_s();
}

bool compiler_advance(Compiler *compiler, Error *error) {
    if (clock_now_s() > compiler->tended_s + TENDED_EVERY_S)
        tend_cache(compiler);
    size_t claimed = 0; /* jobs that workers have, or will have once they are up */
    for (size_t i = 0; i < compiler->settings.jobs; i++) {
        Worker *worker = &compiler->workers[i];
        if (!attend_worker(compiler, worker, error))
            return false;
        Job *job = worker->child.process && worker->greeted && !worker->job ? queue_next_job(compiler) : NULL;
        if (job)
            send_job(compiler, worker, job);
        claimed += worker->child.process && (worker->job || !worker->greeted);
    }
    size_t backlog = compiler_backlog(compiler) + queue_spare_work(compiler);
    for (size_t i = 0; i < compiler->settings.jobs && claimed < backlog; i++) {
        if (compiler->workers[i].child.process)
            continue;
        if (!start_worker(compiler, &compiler->workers[i], error))
            return false;
        claimed++;
    }
    return true;
}

size_t compiler_watch(const Compiler *compiler, struct pollfd *watched) {
    size_t count = 0;
    for (size_t i = 0; i < compiler->settings.jobs; i++)
        if (compiler->workers[i].child.process)
            watched[count++] = (struct pollfd){.fd = compiler->workers[i].child.channel.descriptor, .events = POLLIN};
    return count;
}

bool compiler_wait(Compiler *compiler, Error *error) {
    SCOPED(memory_free) struct pollfd *watched = memory_new(compiler->settings.jobs, sizeof *watched);
    poll(watched, compiler_watch(compiler, watched), 100);
    return compiler_advance(compiler, error);
}

bool compiler_drain(Compiler *compiler, Error *error) {
    bool advanced = compiler_advance(compiler, error);
    while (advanced && compiler_backlog(compiler))
        advanced = compiler_wait(compiler, error);
    return advanced;
}

cJSON *compiler_reflect(Compiler *compiler, const Unit *unit, const Device *device, Error *error) {
    Job *job = queue_job(compiler, unit, device, true, true);
    job->holders++;
    cJSON *reflection = NULL;
    if (compiler_drain(compiler, error)) {
        reflection = job->reflection ? cJSON_Duplicate(job->reflection, true) : cJSON_CreateObject();
        if (!job->reflection)
            json_set_string(reflection, "log", job->public.detail);
    }
    compiler_release(compiler, &job->public);
    return reflection;
}
