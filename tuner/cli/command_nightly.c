/* tune nightly: a manifest's tasks, on this machine or through Slurm. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "cli/selection.h"
#include "nightly/baseline.h"
#include "nightly/slurm.h"
#include "schedule/interrupt.h"

extern const Command command_tune, command_export;

typedef enum { JOB_SHARD, JOB_FINALS, JOB_REPORT, JOB_COUNT } Job;
static const char *const job_names[JOB_COUNT] = {"shard", "finals", "report"};

/* `skipped` words name the program and the command. */
static bool check_command(const Command *command, Words words, size_t skipped, Error *error) {
    Arguments arguments;
    WorkerSettings workers;
    return arguments_parse(&arguments, command, (int)(words.count - skipped), (char **)words.items + skipped,
                           words.arena, error) &&
           selection_read_workers(&arguments, &workers, words.arena, error);
}

/* A shard's command has every option that the night itself sets, so one that a task repeats is found too. */
static bool check_task(const Night *night, const ManifestTask *task, Error *error) {
    bool sound = true;
    for (size_t i = 0; sound && i < night->manifest.architecture_count; i++) {
        NightStep step = {ROLE_SHARD, &night->manifest.architectures[i], 0};
        ManifestTask limited = *task;
        limited.budget = 1;
        sound = check_command(&command_tune, night_tune_command(night, &step, &limited, 1), 1, error);
    }
    for (size_t i = 0; sound && i < task->export_count; i++)
        sound = check_command(&command_export, night_export_command(night, task, &task->exports[i], true), 2, error);
    return sound;
}

static bool read_night(Night *night, const Arguments *arguments, Error *error) {
    Manifest *manifest = &night->manifest;
    if (!manifest_read(manifest, arguments->operands[0], night->arena, error))
        return false;
    const char *out = arguments_string(arguments, "--out", manifest->out ? manifest->out : "reports"),
               *here = path_resolve(night->arena, ".");
    manifest->out = path_join(night->arena, here ? here : ".", out);
    for (size_t i = 0; i < manifest->architecture_count; i++)
        manifest->architectures[i].gpu = arguments_string(arguments, "--gpu", manifest->architectures[i].gpu);
    for (size_t i = 0; i < manifest->task_count; i++)
        if (!check_task(night, &manifest->tasks[i], error))
            return error_wrap(error, "%s: task %zu", arguments->operands[0], i + 1);
    return arguments_seconds(arguments, "--time", &manifest->time_s, error);
}

static bool run_job(const Night *night, const Arguments *arguments, Error *error) {
    const Manifest *manifest = &night->manifest;
    int job = JOB_REPORT;
    if (!arguments_choice(arguments, "--step", job_names, JOB_COUNT, &job, error))
        return false;
    if (job == JOB_REPORT)
        return night_conclude(night, ROLE_FINALS, error) && night_tell(night, error);
    Words names = WORDS(night->arena, NULL);
    for (size_t i = 0; i < manifest->architecture_count; i++)
        words_add(&names, manifest->architectures[i].name);
    int chosen = 0;
    if (!arguments_required(arguments, "--architecture", error) ||
        !arguments_choice(arguments, "--architecture", names.items, names.count, &chosen, error))
        return false;
    NightStep step = {job == JOB_SHARD ? ROLE_SHARD : ROLE_FINALS, &manifest->architectures[chosen], 0};
    return (job != JOB_SHARD || arguments_required(arguments, "--shard", error)) &&
           arguments_integer(arguments, "--shard", 0, step.architecture->shard_count - 1, &step.shard, error) &&
           file_make_folders(night_path(night, "tonight"), error) &&
           night_take_step(night, &step, job == JOB_SHARD ? manifest->time_s : 0, error);
}

/* Results are stored by the task's name, so two scripts must not share one. */
static bool add_task_name(Words *names, Words *paths, const Space *space, Error *error) {
    int earlier = text_find(space->name, names->items, names->count);
    words_add(names, arena_string(names->arena, space->name));
    words_add(paths, arena_string(paths->arena, space->path));
    return earlier < 0 || file_is_same(paths->items[earlier], space->path) ||
           error_set(error, STATUS_BAD_INPUT, "%s and %s both name their task '%s'; give one another `name`",
                     paths->items[earlier], space->path, space->name);
}

/* Loads the scripts too, which a night leaves to each task. */
static bool show_night(const Night *night, bool through_slurm, Error *error) {
    const Manifest *manifest = &night->manifest;
    Words names = WORDS(night->arena, NULL), paths = WORDS(night->arena, NULL);
    for (size_t i = 0; i < manifest->task_count; i++) {
        const ManifestTask *task = &manifest->tasks[i];
        Space *space = space_load(task->space, error);
        bool sound = space && add_task_name(&names, &paths, space, error);
        for (size_t j = 0; sound && j < task->shapes.count; j++)
            sound = space_shape(space, task->shapes.items[j], &(Shape){0}, error);
        space_free(space);
        if (!sound)
            return error_wrap(error, "task %zu", i + 1);
        double time_s = task->time_s > 0 ? task->time_s : manifest->time_s / (double)manifest->task_count;
        for (size_t j = 0; !through_slurm && j < manifest->architecture_count; j++) {
            Words command =
                night_tune_command(night, &(NightStep){ROLE_WHOLE, &manifest->architectures[j], 0}, task, time_s);
            if (night_runs_here(night, &manifest->architectures[j]))
                puts(words_quoted(&command));
        }
        for (size_t j = 0; !through_slurm && j < task->export_count; j++) {
            Words command = night_export_command(night, task, &task->exports[j], true);
            puts(words_quoted(&command));
        }
    }
    return !through_slurm || slurm_run_night(night, SLURM_SHOW, error);
}

static bool accept_results(const Night *night, Error *error) {
    if (!file_is_folder(night->manifest.out))
        return error_set(error, STATUS_BAD_INPUT, "%s has no results to accept", night->manifest.out);
    SCOPED(file_close) int claim = night_claim(night, error);
    size_t count = 0;
    if (claim < 0 || !baseline_accept(night, &count, error))
        return false;
    printf("The baseline now has %zu result%s as stored in %s\n", count, count == 1 ? "" : "s", night->manifest.out);
    return true;
}

static bool run(const Arguments *arguments, Arena *arena, Error *error) {
    Night night = {.arena = arena};
    if (!read_night(&night, arguments, error))
        return false;
    bool through_slurm =
        night.manifest.uses_slurm && !arguments_flag(arguments, "--local") && !arguments_flag(arguments, "--gpu");
    if (arguments_flag(arguments, "--dry-run"))
        return show_night(&night, through_slurm, error);
    if (arguments_flag(arguments, "--accept"))
        return accept_results(&night, error);
    interrupt_listen();
    if (arguments_flag(arguments, "--step"))
        return run_job(&night, arguments, error);
    if (through_slurm && path_search(arena, getenv("PATH"), "sbatch"))
        return slurm_run_night(&night, arguments_flag(arguments, "--detach") ? SLURM_DETACH : SLURM_WAIT, error);
    if (through_slurm)
        warn_user("sbatch is not on PATH, so the night runs on this machine");
    return night_run_here(&night, error);
}

const Command command_nightly = {
    .name = "nightly",
    .summary = "Re-time, tune, export, compare and report a manifest's tasks, here or through Slurm.",
    .usage = "MANIFEST [OPTION]...",
    .options =
        (const Option[]){
            {"--out", "DIR", "where the results go, in place of the manifest's", false},
            {"--dry-run", NULL, "check the manifest and its scripts, and print the commands", false},
            {"--accept", NULL, "make the stored results the baseline, and run nothing", false},
            {"--local", NULL, "run on this machine, whatever the manifest's scheduler", false},
            {"--gpu", "N|N,M|all", "run on these GPUs of this machine", false},
            {"--time", "TIME", "for all the searches, in place of the manifest's", false},
            {"--detach", NULL, "return once Slurm has queued the jobs", false},
            {"--step", "shard|finals|report", "take one step only, as a scheduler's job does", false},
            {"--architecture", "NAME", "of that step", false},
            {"--shard", "I", "of that step, from 0", false},
            {0},
        },
    .least_operands = 1,
    .most_operands = 1,
    .examples = "tune nightly nightly.lua\n"
                "tune nightly nightly.lua --gpu 0 --time 10m --out results",
    .run = run,
};
