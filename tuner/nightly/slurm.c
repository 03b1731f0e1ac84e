#include "nightly/slurm.h"

#include <math.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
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
    Words clusters; /* of each job, as sbatch gave it: "" for the default one. A number means nothing on another */
} Jobs;

/* In OUT/nightly/: a line for each cluster on which the latest night may still have jobs. */
static const char CLUSTERS_FILE[] = "clusters";

/* These would hide a job, keep it from being cancelled, or make sbatch wait or submit an array. */
static void clear_variables(Arena *arena) {
    static const char *const starts[] = {"SQUEUE_", "SCANCEL_", "SBATCH_WAIT=", "SBATCH_ARRAY_INX="};
    Words names = WORDS(arena, NULL);
    for (char **variable = environ; *variable; variable++)
        for (size_t i = 0; i < COUNT_OF(starts); i++)
            if (text_starts_with(*variable, starts[i]))
                words_add(&names, arena_slice(arena, *variable, strcspn(*variable, "=")));
    for (size_t i = 0; i < names.count; i++)
        unsetenv(names.items[i]);
}

/* The cluster, or list of them, that sbatch will choose from. */
static const char *clusters_asked(const ManifestArchitecture *architecture) {
    static const char *const options[] = {"--clusters", "--cluster", "-M"};
    const char *asked = getenv("SLURM_CLUSTERS") ? getenv("SLURM_CLUSTERS") : getenv("SBATCH_CLUSTERS");
    for (const char **word = architecture->sbatch.items; *word; word++) {
        if (text_find(*word, options, COUNT_OF(options)) >= 0)
            asked = word[1];
        else if (text_starts_with(*word, "--clusters=") || text_starts_with(*word, "--cluster="))
            asked = strchr(*word, '=') + 1;
        else if (text_starts_with(*word, "-M"))
            asked = *word + strlen("-M");
    }
    return asked ? asked : "";
}

static void add_cluster(Words *command, const char *cluster) {
    if (*cluster)
        words_add_option(command, "--clusters", "%s", cluster);
}

static bool is_first_mention(const Words *words, size_t index) {
    return text_find(words->items[index], words->items, index) < 0;
}

static bool record_clusters(const Jobs *jobs, Error *error) {
    SCOPED(text_free) Text lines = {0};
    for (size_t i = 0; i < jobs->clusters.count; i++)
        if (is_first_mention(&jobs->clusters, i))
            text_format(&lines, "%s\n", jobs->clusters.items[i]);
    return file_replace(night_path(jobs->night, CLUSTERS_FILE), lines.data, lines.length, FILE_DURABLE, error);
}

/* The command that a job runs. */
static const char *job_script(const Jobs *jobs, const char *step, const ManifestArchitecture *architecture) {
    const Night *night = jobs->night;
    Words command = WORDS(night->arena, install_program(night->arena), "nightly", night->manifest.path);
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
    SCOPED(text_free) Text pattern = {0};
    for (const char *at = night_path(night, "tonight"); *at; at++)
        text_format(&pattern, *at == '%' ? "%%%c" : "%c", *at);
    return arena_format(night->arena, "%s/%s.log", text_string(&pattern), name);
}

/* `placement` is the array or the dependency, if any. A job must be on the `cluster` of those that it follows. */
static bool submit(Jobs *jobs, const char *step, const ManifestArchitecture *architecture, const char *placement,
                   const char *cluster, Error *error) {
    Arena *arena = jobs->night->arena;
    Words command = WORDS(arena, "sbatch");
    words_add_all(&command, architecture->sbatch.items);
    words_add(&command, "--parsable", "--requeue", "--open-mode=append", placement);
    add_cluster(&command, cluster);
    words_add_option(&command, "--job-name", "%s", jobs->name);
    const char *log = text_equal(step, "report") ? step
                                                 : arena_format(arena, "%s.%s%s", architecture->name, step,
                                                                text_equal(step, "shard") ? "-%a" : "");
    words_add_option(&command, "--output", "%s", log_pattern(jobs->night, log));
    words_add(&command, "--wrap", job_script(jobs, step, architecture));
    SCOPED(text_free) Text answer = {0};
    bool accepted = true;
    if (jobs->mode == SLURM_SHOW) {
        puts(words_quoted(&command));
        text_format(&answer, "%zu;%s", jobs->ids.count + 1, clusters_asked(architecture));
    } else {
        accepted = subprocess_output(&command, &answer, error);
    }
    /* "NUMBER" or "NUMBER;CLUSTER". */
    const char *said = text_string(&answer), *after = said + strspn(said, "0123456789");
    if (accepted && after == said)
        accepted = error_set(error, STATUS_ENVIRONMENT, "sbatch gave no job number, but '%s'", said);
    if (accepted) {
        words_add(&jobs->ids, arena_slice(arena, said, (size_t)(after - said)));
        words_add(&jobs->clusters, *after == ';' ? arena_slice(arena, after + 1, strcspn(after + 1, " \n")) : "");
    }
    return (accepted || error_wrap(error, "architecture %s", architecture->name)) &&
           (jobs->mode == SLURM_SHOW || record_clusters(jobs, error));
}

/* An array and then its finals, for each architecture. */
static bool submit_searches(Jobs *jobs, Error *error) {
    const Manifest *manifest = &jobs->night->manifest;
    Arena *arena = jobs->night->arena;
    for (size_t i = 0; i < manifest->architecture_count; i++) {
        const ManifestArchitecture *architecture = &manifest->architectures[i];
        if (!submit(jobs, "shard", architecture,
                    arena_format(arena, "--array=0-%d", (int)architecture->shard_count - 1), "", error) ||
            !submit(jobs, "finals", architecture,
                    arena_format(arena, "--dependency=afterany:%s", jobs->ids.items[2 * i]),
                    jobs->clusters.items[2 * i], error))
            return false;
    }
    return true;
}

static bool are_on_one_cluster(const Jobs *jobs) {
    for (size_t i = 1; i < jobs->clusters.count; i++)
        if (is_first_mention(&jobs->clusters, i))
            return false;
    return true;
}

/* Slurm can hold it back only for jobs of its own cluster. Exporting compiles, so it needs a node with the toolkit. */
static bool submit_report(Jobs *jobs, Error *error) {
    const char *dependency = are_on_one_cluster(jobs) ? "--dependency=afterany" : NULL;
    for (size_t i = 1; dependency && i < jobs->ids.count; i += 2)
        dependency = arena_format(jobs->night->arena, "%s:%s", dependency, jobs->ids.items[i]);
    const char *cluster = jobs->clusters.count ? jobs->clusters.items[0] : "";
    return submit(jobs, "report", &jobs->night->manifest.architectures[0], dependency, cluster, error);
}

static void cancel_on(const Jobs *jobs, const char *cluster) {
    Words command = WORDS(jobs->night->arena, "scancel");
    add_cluster(&command, cluster);
    /* The last first, or ending one job would start the next. */
    for (size_t i = jobs->ids.count; i-- > 0;)
        if (text_equal(jobs->clusters.items[i], cluster))
            words_add(&command, jobs->ids.items[i]);
    SCOPED(text_free) Text ignored = {0};
    Error error;
    if (!subprocess_output(&command, &ignored, &error))
        warn_user("could not cancel the jobs named %s: %s", jobs->name, error.message);
}

/* Returns false, to follow a failure. */
static bool cancel_all(const Jobs *jobs) {
    for (size_t i = 0; i < jobs->clusters.count; i++)
        if (is_first_mention(&jobs->clusters, i))
            cancel_on(jobs, jobs->clusters.items[i]);
    return false;
}

static bool look_at_queue(const char *name, const char *cluster, bool *any_left, Error *error) {
    SCOPED(arena_free) Arena arena = {0};
    Words command = WORDS(&arena, "squeue", "--noheader", "--all", "--format=%i");
    words_add_option(&command, "--name", "%s", name);
    add_cluster(&command, cluster);
    SCOPED(text_free) Text answer = {0};
    bool answered = subprocess_output(&command, &answer, error);
    *any_left = !answered;
    for (char **line = text_split(&arena, text_string(&answer), '\n', NULL); *line; line++)
        *any_left |= **line && !text_starts_with(*line, "CLUSTER:");
    return answered;
}

/* `*busy` is the first of `clusters` that has a job of this name or does not answer, or NULL. */
static bool look_at_queues(const char *name, const Words *clusters, const char **busy, Error *error) {
    bool answered = true, any_left = false;
    for (size_t i = 0; i < clusters->count && !any_left; i++) {
        answered = !is_first_mention(clusters, i) || look_at_queue(name, clusters->items[i], &any_left, error);
        *busy = any_left ? clusters->items[i] : NULL;
    }
    return answered;
}

static bool check_none_queued(const Jobs *jobs, Error *error) {
    const Night *night = jobs->night;
    Words clusters = WORDS(night->arena, NULL);
    for (size_t i = 0; i < night->manifest.architecture_count; i++)
        words_add(&clusters, clusters_asked(&night->manifest.architectures[i]));
    size_t asked_count = clusters.count;
    SCOPED(text_free) Text recorded = {0};
    Error absent;
    file_read_text(night_path(night, CLUSTERS_FILE), MEGABYTES(1), &recorded, &absent);
    for (char **line = text_split(night->arena, text_string(&recorded), '\n', NULL); line[1]; line++)
        words_add(&clusters, *line);
    const char *busy = NULL;
    if (!look_at_queues(jobs->name, &clusters, &busy, error))
        return text_find(busy, clusters.items, asked_count) < 0 &&
               error_wrap(error, "the last night's cluster does not answer; if it has no jobs, remove %s",
                          night_path(night, CLUSTERS_FILE));
    return !busy ||
           error_set(error, STATUS_BAD_INPUT, "an earlier night in %s is still queued; see squeue --name=%s%s%s",
                     night->manifest.out, jobs->name, *busy ? " --clusters=" : "", busy);
}

static bool await_jobs(const Jobs *jobs, Error *error) {
    double started_s = clock_now_s(), heard_s = started_s;
    for (const char *busy = ""; busy;) {
        double pause_s = fmin(fmax(PAUSE_PER_WAITED * (clock_now_s() - started_s), SHORTEST_PAUSE_S), LONGEST_PAUSE_S);
        poll(NULL, 0, interrupt_requested() ? 0 : (int)(1000 * pause_s));
        if (interrupt_requested())
            return cancel_all(jobs) || interrupt_fail(error);
        if (look_at_queues(jobs->name, &jobs->clusters, &busy, error))
            heard_s = clock_now_s();
        else if (clock_now_s() - heard_s > SILENCE_LIMIT_S)
            return error_wrap(error, "Slurm does not answer; the jobs named %s may still run", jobs->name);
    }
    return true;
}

static bool run_jobs(Jobs *jobs, Error *error) {
    if (!submit_searches(jobs, error))
        return cancel_all(jobs);
    bool is_report_held = !are_on_one_cluster(jobs);
    if (is_report_held && jobs->mode == SLURM_DETACH)
        return cancel_all(jobs) || error_set(error, STATUS_BAD_INPUT,
                                             "the jobs went to several clusters, where Slurm cannot start the report "
                                             "after them all, and were cancelled; run without --detach");
    if (!is_report_held && !submit_report(jobs, error))
        return cancel_all(jobs);
    fprintf(stderr, "Submitted jobs %s as %s; their logs go to %s\n", words_quoted(&jobs->ids), jobs->name,
            night_path(jobs->night, "tonight"));
    if (jobs->mode == SLURM_DETACH)
        return true;
    if (!await_jobs(jobs, error) || (is_report_held && !(submit_report(jobs, error) && await_jobs(jobs, error))))
        return false;
    unlink(night_path(jobs->night, CLUSTERS_FILE));
    return night_tell(jobs->night, error);
}

bool slurm_run_night(const Night *night, SlurmMode mode, Error *error) {
    SCOPED(file_close) int claim = mode == SLURM_SHOW ? -1 : night_claim(night, error);
    const char *folder = path_resolve(night->arena, night->manifest.out);
    DigestText key = digest_text(digest_add((Digest){0}, folder ? folder : night->manifest.out));
    Jobs jobs = {night, mode, arena_format(night->arena, "tunefork-%.8s", key.text), WORDS(night->arena, NULL),
                 WORDS(night->arena, NULL)};
    if (claim < 0)
        return mode == SLURM_SHOW && submit_searches(&jobs, error) && submit_report(&jobs, error);
    clear_variables(night->arena);
    return check_none_queued(&jobs, error) && night_begin(night, error) && run_jobs(&jobs, error);
}
