#include "nightly/slurm.h"

#include <math.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/digest.h"
#include "base/file.h"
#include "base/install.h"
#include "schedule/interrupt.h"

/* The controller is asked less often as the wait grows, and may be away for a restart. */
static const double SHORTEST_PAUSE_S = 0.5, LONGEST_PAUSE_S = 60, PAUSE_PER_WAITED = 0.02, SILENCE_LIMIT_S = 900;

typedef struct {
    const Night *night;
    SlurmMode mode;
    const char *name; /* of every job, and the same each night for one folder */
    Words ids;
} Jobs;

/* The command that a job runs. */
static const char *job_script(const Jobs *jobs, const char *step, const ManifestArchitecture *architecture) {
    const Night *night = jobs->night;
    Words command = {.arena = night->arena};
    words_add(&command, install_program(night->arena));
    words_add(&command, "nightly");
    words_add(&command, night->manifest.path);
    words_add_option(&command, "--out", "%s", night->manifest.out);
    if (night->manifest.time_s > 0)
        words_add_option(&command, "--time", "%.3fs", night->manifest.time_s);
    words_add_option(&command, "--step", "%s", step);
    if (!text_equal(step, "report"))
        words_add_option(&command, "--architecture", "%s", architecture->name);
    return arena_format(night->arena, "exec %s%s", words_quoted(&command),
                        text_equal(step, "shard") ? " --shard=$SLURM_ARRAY_TASK_ID" : "");
}

/* Slurm reads '%' in a log's path as the start of a pattern. */
static const char *log_pattern(const Night *night, const char *name) {
    Text pattern = {0};
    for (const char *at = night_path(night, "tonight"); *at; at++)
        text_format(&pattern, *at == '%' ? "%%%c" : "%c", *at);
    const char *path = arena_format(night->arena, "%s/%s.log", text_string(&pattern), name);
    text_free(&pattern);
    return path;
}

/* `placement` is the array or the dependency. Returns the job's number, or NULL. */
static const char *submit(Jobs *jobs, const char *step, const ManifestArchitecture *architecture, const char *placement,
                          Error *error) {
    Arena *arena = jobs->night->arena;
    Words command = {.arena = arena};
    words_add(&command, "sbatch");
    words_add_all(&command, &architecture->sbatch);
    const char *const fixed[] = {"--parsable", "--requeue", "--open-mode=append", placement};
    for (size_t i = 0; i < COUNT_OF(fixed); i++)
        words_add(&command, fixed[i]);
    words_add_option(&command, "--job-name", "%s", jobs->name);
    const char *log = text_equal(step, "report") ? step
                                                 : arena_format(arena, "%s.%s%s", architecture->name, step,
                                                                text_equal(step, "shard") ? "-%a" : "");
    words_add_option(&command, "--output", "%s", log_pattern(jobs->night, log));
    words_add(&command, "--wrap");
    words_add(&command, job_script(jobs, step, architecture));
    Text answer = {0};
    bool accepted = true;
    if (jobs->mode == SLURM_SHOW) {
        puts(words_quoted(&command));
        text_format(&answer, "%zu", jobs->ids.count + 1);
    } else {
        accepted = program_ask(&command, &answer, error);
    }
    /* The number may be followed by ";CLUSTER". */
    const char *id = arena_slice(arena, text_string(&answer), strspn(text_string(&answer), "0123456789"));
    if (accepted && !*id)
        accepted = error_set(error, STATUS_ENVIRONMENT, "sbatch gave no job number, but '%s'", text_string(&answer));
    text_free(&answer);
    if (accepted)
        words_add(&jobs->ids, id);
    else
        error_prefix(error, "architecture %s", architecture->name);
    return accepted ? id : NULL;
}

static bool submit_all(Jobs *jobs, Error *error) {
    const Manifest *manifest = &jobs->night->manifest;
    Arena *arena = jobs->night->arena;
    const char *after_finals = "--dependency=afterany";
    for (size_t i = 0; i < manifest->architecture_count; i++) {
        const ManifestArchitecture *architecture = &manifest->architectures[i];
        const char *shards = submit(jobs, "shard", architecture,
                                    arena_format(arena, "--array=0-%d", (int)architecture->shard_count - 1), error);
        const char *finals = shards ? submit(jobs, "finals", architecture,
                                             arena_format(arena, "--dependency=afterany:%s", shards), error)
                                    : NULL;
        if (!finals)
            return false;
        after_finals = arena_format(arena, "%s:%s", after_finals, finals);
    }
    /* Exporting compiles, so the report needs a node with the toolkit too. */
    return submit(jobs, "report", &manifest->architectures[0], after_finals, error) != NULL;
}

static void cancel_all(const Jobs *jobs) {
    Words command = {.arena = jobs->night->arena};
    words_add(&command, "scancel");
    /* The last first, or ending one job would start the next. */
    for (size_t i = jobs->ids.count; i-- > 0;)
        words_add(&command, jobs->ids.items[i]);
    Text ignored = {0};
    Error error;
    if (jobs->ids.count && !program_ask(&command, &ignored, &error))
        warn_user("could not cancel the jobs named %s: %s", jobs->name, error.message);
    text_free(&ignored);
}

static bool look_at_queue(const Jobs *jobs, bool *any_left, Error *error) {
    Arena arena = {0};
    Words command = {.arena = &arena};
    const char *const fixed[] = {"squeue", "--noheader", "--all", "--format=%i"};
    for (size_t i = 0; i < COUNT_OF(fixed); i++)
        words_add(&command, fixed[i]);
    words_add_option(&command, "--name", "%s", jobs->name);
    Text answer = {0};
    bool answered = program_ask(&command, &answer, error);
    *any_left = !answered || answer.length > 0;
    text_free(&answer);
    arena_free(&arena);
    return answered;
}

static bool await_jobs(const Jobs *jobs, Error *error) {
    double started_s = clock_now_s(), heard_s = started_s;
    for (bool any_left = true; any_left;) {
        double pause_s = fmin(fmax(PAUSE_PER_WAITED * (clock_now_s() - started_s), SHORTEST_PAUSE_S), LONGEST_PAUSE_S);
        poll(NULL, 0, interrupt_requested() ? 0 : (int)(1000 * pause_s));
        if (interrupt_requested()) {
            cancel_all(jobs);
            return interrupt_fail(error);
        }
        if (look_at_queue(jobs, &any_left, error))
            heard_s = clock_now_s();
        else if (clock_now_s() - heard_s > SILENCE_LIMIT_S)
            return error_wrap(error, "Slurm does not answer; the jobs named %s may still run", jobs->name);
    }
    return true;
}

static bool start(Jobs *jobs, Error *error) {
    if (!night_begin(jobs->night, error))
        return false;
    if (!submit_all(jobs, error)) {
        cancel_all(jobs);
        return false;
    }
    fprintf(stderr, "Submitted jobs %s as %s; their logs go to %s\n", words_quoted(&jobs->ids), jobs->name,
            night_path(jobs->night, "tonight"));
    return true;
}

bool slurm_run_night(const Night *night, SlurmMode mode, Error *error) {
    int claim = mode == SLURM_SHOW ? -1 : night_claim(night, error);
    const char *folder = path_resolve(night->arena, night->manifest.out);
    DigestText key = digest_text(digest_add((Digest){0}, folder ? folder : night->manifest.out));
    Jobs jobs = {night, mode, arena_format(night->arena, "tunefork-%.8s", key.text), {.arena = night->arena}};
    if (claim < 0)
        return mode == SLURM_SHOW && submit_all(&jobs, error);
    bool any_left = false, done = look_at_queue(&jobs, &any_left, error);
    if (done && any_left)
        done = error_set(error, STATUS_BAD_INPUT, "an earlier night in %s is still queued; see squeue --name=%s",
                         night->manifest.out, jobs.name);
    done =
        done && start(&jobs, error) && (mode == SLURM_DETACH || (await_jobs(&jobs, error) && night_tell(night, error)));
    close(claim);
    return done;
}
