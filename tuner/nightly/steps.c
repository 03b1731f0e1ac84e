/* The steps that use a GPU, and what comes before them. */
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/install.h"
#include "nightly/baseline.h"
#include "schedule/interrupt.h"
#include "schedule/tuning.h"
#include "store/merge.h"

/* A task that the night has no time left for still has its incumbents timed. */
static const double LEAST_TIME_S = 0.001;

static const char *shard_folder(const Night *night, const ManifestArchitecture *architecture, int64_t shard) {
    return night_path(night, arena_format(night->arena, "shards/%s/%d-of-%d", architecture->name, (int)shard,
                                          (int)architecture->shard_count));
}

/* 0 for no limit. Shards divide the task's budget, and the finals try nothing new. */
static int64_t budget_for(const NightStep *step, const ManifestTask *task, double time_s) {
    bool unlimited = time_s > 0 || (task->strategy && text_equal(task->strategy, "exhaustive"));
    int64_t budget = task->budget || unlimited ? task->budget : TUNING_DEFAULT_BUDGET;
    int64_t parts = step->role == ROLE_SHARD ? step->architecture->shard_count : 1;
    return step->role == ROLE_FINALS ? 1 : (budget + parts - 1) / parts;
}

Words night_tune_command(const Night *night, const NightStep *step, const ManifestTask *task, double time_s) {
    Words command = WORDS(night->arena, install_program(night->arena));
    words_add_option(&command, "--space", "%s", task->space);
    words_add_option(&command, "--gpu", "%s", step->architecture->gpu);
    for (size_t i = 0; i < task->shapes.count; i++)
        words_add_option(&command, "--shape", "%s", task->shapes.items[i]);
    for (size_t i = 0; i < task->precisions.count; i++)
        words_add_option(&command, "--precision", "%s", task->precisions.items[i]);
    if (task->strategy)
        words_add_option(&command, "--strategy", "%s", task->strategy);
    if (budget_for(step, task, time_s))
        words_add_option(&command, "--budget", "%d", (int)budget_for(step, task, time_s));
    if (time_s > 0)
        words_add_option(&command, "--time", "%.3fs", fmax(time_s, LEAST_TIME_S));
    if (step->role == ROLE_SHARD) {
        words_add_option(&command, "--shard", "%d/%d", (int)step->shard, (int)step->architecture->shard_count);
        words_add_option(&command, "--warm-start", "%s", night->manifest.out);
        words_add_option(&command, "--out", "%s", shard_folder(night, step->architecture, step->shard));
    } else {
        words_add(&command, "--retime");
        words_add_option(&command, "--out", "%s", night->manifest.out);
    }
    words_add_all(&command, task->options.items);
    return command;
}

int night_claim(const Night *night, Error *error) {
    if (!file_make_folders(night_path(night, "tonight"), error))
        return -1;
    int descriptor = file_lock(night_path(night, ".lock"), LOCK_EX | LOCK_NB);
    if (descriptor < 0)
        error_format(error, STATUS_BAD_INPUT, "cannot start a night in %s: %s", night->manifest.out,
                     errno == EWOULDBLOCK ? "an earlier one is still running there" : strerror(errno));
    return descriptor;
}

bool night_begin(const Night *night, Error *error) {
    if (!baseline_begin(night, error))
        return false;
    const char *folder = night_path(night, "tonight");
    for (char **name = file_list(night->arena, folder, NULL); *name; name++)
        if (unlink(path_join(night->arena, folder, *name)) != 0)
            return error_set(error, STATUS_BAD_INPUT, "cannot remove %s/%s: %s", folder, *name, strerror(errno));
    return true;
}

/* A shard that is missing is reported with the other steps; what the rest found still deserves its finals. */
static void merge_shards(const Night *night, const NightStep *step, cJSON *failures) {
    Words folders = WORDS(night->arena, NULL);
    for (int64_t shard = 0; shard < step->architecture->shard_count; shard++)
        words_add(&folders, shard_folder(night, step->architecture, shard));
    Error error;
    SCOPED(json_free) cJSON *summary =
        merge_folders(&(MergeRequest){folders.items, folders.count, night->manifest.out, true, failures}, &error);
    if (!summary)
        json_push_format(failures, "%s: merging: %s", night_step_name(night, step), error.message);
}

static bool tune_task(const Night *night, const NightStep *step, size_t index, double time_s, cJSON *failures) {
    const ManifestTask *task = &night->manifest.tasks[index];
    const char *name = night_step_name(night, step), *script = path_name(task->space);
    const char *log = night_path(
        night, arena_format(night->arena, "tonight/%s.%zu-%s.log", name, index + 1, label_slug(script).text));
    Words command = night_tune_command(night, step, task, time_s);
    double started_s = clock_now_s();
    Error error;
    bool done = subprocess_run(&command, log, &error);
    fprintf(stderr, "%s: %s %s after %s\n", name, script, done ? "done" : "FAILED",
            label_duration(clock_now_s() - started_s).text);
    if (!done)
        json_push_format(failures, "%s: %s: %s (see %s)", name, script, error.message, log);
    return done;
}

bool night_take_step(const Night *night, const NightStep *step, double time_s, Error *error) {
    const Manifest *manifest = &night->manifest;
    double deadline_s = clock_now_s() + time_s;
    SCOPED(json_free) cJSON *outcome = cJSON_CreateObject();
    cJSON *failures = json_set(outcome, "failures", cJSON_CreateArray());
    cJSON *tasks_done = json_set(outcome, "tasks_done", cJSON_CreateArray());
    /* A job can be requeued after it has finished. */
    unlink(night_done_path(night, step));
    if (step->role == ROLE_FINALS)
        merge_shards(night, step, failures);
    for (size_t i = 0; i < manifest->task_count && !interrupt_requested(); i++) {
        /* What a task leaves unused goes to those after it. */
        double share_s = fmax((deadline_s - clock_now_s()) / (double)(manifest->task_count - i), LEAST_TIME_S);
        double own_s = step->role == ROLE_FINALS ? 0 : manifest->tasks[i].time_s;
        double limit_s = time_s > 0 && !(own_s > 0 && own_s < share_s) ? share_s : own_s;
        json_push(tasks_done, cJSON_CreateBool(tune_task(night, step, i, limit_s, failures)));
    }
    return interrupt_requested() ? interrupt_fail(error)
                                 : json_write_file(night_done_path(night, step), outcome, error);
}

bool night_run_here(const Night *night, Error *error) {
    const Manifest *manifest = &night->manifest;
    double step_count = 0;
    for (size_t i = 0; i < manifest->architecture_count; i++)
        step_count += night_runs_here(night, &manifest->architectures[i]);
    SCOPED(file_close) int claim = night_claim(night, error);
    bool done = claim >= 0 && night_begin(night, error);
    for (size_t i = 0; done && i < manifest->architecture_count; i++)
        if (night_runs_here(night, &manifest->architectures[i]))
            done = night_take_step(night, &(NightStep){ROLE_WHOLE, &manifest->architectures[i], 0},
                                   manifest->time_s / step_count, error);
    return done && night_conclude(night, ROLE_WHOLE, error) && night_tell(night, error);
}
