/* tune: the search itself. */
#include "base/clock.h"
#include "base/file.h"
#include "cli/demonstration.h"
#include "report/progress_line.h"
#include "report/summary.h"
#include "schedule/interrupt.h"
#include "schedule/tuning.h"
#include "schedule/warm_start.h"

typedef struct {
    ProgressLine line;
    bool as_json;
} Display;

static void show_progress(void *context, const Progress *progress) {
    progress_show(&((Display *)context)->line, progress);
}

static void show_result(void *context, const Result *result, const cJSON *line) {
    if (((const Display *)context)->as_json)
        json_print_line(line, JSON_COMPACT);
    else
        summary_print_result(stdout, result, line);
    fflush(stdout);
}

static bool read_shard(const char *text, Shard *shard, Arena *arena, Error *error) {
    size_t count = 0;
    char **parts = text_split(arena, text, '/', &count);
    int64_t index = 0, total = 0;
    if (count != 2 || !text_to_integer(parts[0], &index) || !text_to_integer(parts[1], &total) || index < 0 ||
        index >= total || total > INT32_MAX)
        return error_set(error, STATUS_BAD_INPUT, "--shard takes I/N with I from 0 to N - 1, not '%s'", text);
    *shard = (Shard){(uint32_t)index, (uint32_t)total};
    return true;
}

static bool read_warm_start(const Arguments *arguments, TuningSettings *settings, Arena *arena, Error *error) {
    size_t count = 0;
    const char **given = arguments_all(arguments, "--warm-start", arena, &count);
    if (arguments_flag(arguments, "--cold-start"))
        return !count || error_set(error, STATUS_BAD_INPUT, "--cold-start and --warm-start exclude each other");
    settings->warm_start_folders = arena_new(arena, count + 1, sizeof(char *));
    for (size_t i = 0; i <= count; i++) {
        if (i == count || file_is_folder(given[i]))
            settings->warm_start_folders[settings->warm_start_count++] = i < count ? given[i] : settings->folder;
    }
    return true;
}

static bool read_warm_start_tables(const Arguments *arguments, const Space *space, TuningSettings *settings,
                                   Arena *arena, Error *error) {
    size_t count = 0;
    const char **given = arguments_all(arguments, "--warm-start", arena, &count);
    settings->warm_start_tables = arena_new(arena, count, sizeof(Table));
    for (size_t i = 0; i < count; i++) {
        if (file_is_folder(given[i]))
            continue;
        Table *table = &settings->warm_start_tables[settings->warm_start_table_count++];
        if (!table_read(given[i], (TableChoice){0}, table, error))
            return error_wrap(error, "--warm-start");
        if (!warm_start_can_guide(table, space->families, space->family_count))
            return error_set(error, STATUS_BAD_INPUT, "--warm-start %s: it shares no family and parameter with %s",
                             given[i], space->path);
    }
    return true;
}

static bool read_settings(const Arguments *arguments, TuningSettings *settings, Arena *arena, Error *error) {
    settings->folder = arguments_string(arguments, "--out", "reports");
    settings->strategy = arguments_string(arguments, "--strategy", NULL);
    settings->profile = arguments_flag(arguments, "--profile");
    settings->replace = arguments_flag(arguments, "--replace");
    settings->retime = arguments_flag(arguments, "--retime");
    settings->allow_unvalidated = arguments_flag(arguments, "--no-reference");
    settings->no_baseline = arguments_flag(arguments, "--no-baseline");
    bool unlimited =
        arguments_flag(arguments, "--time") || (settings->strategy && text_equal(settings->strategy, "exhaustive"));
    int64_t budget = unlimited ? -1 : TUNING_DEFAULT_BUDGET, seed = 0;
    int cache = CACHE_COLD, timer = TIMER_CUPTI, objective = OBJECTIVE_TIME;
    bool read = search_check_strategy(settings->strategy, error) &&
                arguments_integer(arguments, "--budget", 1, INT32_MAX, &budget, error) &&
                arguments_integer(arguments, "--seed", 0, (int64_t)1 << 53, &seed, error) &&
                arguments_seconds(arguments, "--time", &settings->time_s, error) &&
                arguments_choice(arguments, "--cache", cache_mode_names, CACHE_MODE_COUNT, &cache, error) &&
                arguments_choice(arguments, "--timer", timer_names, TIMER_KIND_COUNT, &timer, error) &&
                arguments_choice(arguments, "--objective", objective_names, OBJECTIVE_COUNT, &objective, error) &&
                read_shard(arguments_string(arguments, "--shard", "0/1"), &settings->shard, arena, error) &&
                read_warm_start(arguments, settings, arena, error);
    settings->budget = budget < 0 ? SIZE_MAX : (size_t)budget;
    settings->budget_is_default = !unlimited && !arguments_flag(arguments, "--budget");
    settings->seed = (uint64_t)seed;
    settings->cache = (CacheMode)cache;
    settings->timer = (TimerKind)timer;
    settings->objective = (Objective)objective;
    return read;
}

/* A script's own faults are the user's to mend on any machine, so they are reported before the missing GPU. */
static bool go_without_gpu(const Arguments *arguments, const Selection *selection, const TuningSettings *settings,
                           CompilerSettings compiler, Error *error) {
    Error cause = *error;
    if (!tuning_check_script(selection->space, settings, error))
        return false;
    *error = cause;
    return !arguments_flag(arguments, "--gpu") &&
           demonstration_run(selection, compiler, arguments_flag(arguments, "--json"), error);
}

static bool run(const Arguments *arguments, Arena *arena, Error *error) {
    Display display = {.as_json = arguments_flag(arguments, "--json")};
    TuningSettings settings = {.started_s = clock_now_s(), .observer = {&display, show_progress, show_result}};
    WorkerSettings worker_settings;
    SCOPED(selection_release) Selection selection = {0};
    bool done = read_settings(arguments, &settings, arena, error) &&
                selection_read_workers(arguments, &worker_settings, arena, error) &&
                selection_read(&selection, arguments, arena, error) &&
                read_warm_start_tables(arguments, selection.space, &settings, arena, error) &&
                selection_list_workloads(&selection, arena, error) &&
                selection_read_sanitizing(arguments, &settings.sanitizing, error);
    if (done) {
        settings.workloads = selection.workloads;
        settings.workload_count = selection.workload_count;
        settings.compile_timeout_s = compiler_least_timeout_s(worker_settings.compiler);
        interrupt_listen();
        Workers *workers = arena_new(arena, 1, sizeof *workers);
        done = workers_open(workers, &worker_settings, error);
        bool no_gpu = !done && workers->no_gpu;
        done = done && tuning_run(workers, selection.space, &settings, error);
        workers_close(workers);
        if (no_gpu)
            done = go_without_gpu(arguments, &selection, &settings, worker_settings.compiler, error);
    }
    for (size_t i = 0; i < settings.warm_start_table_count; i++)
        table_free(&settings.warm_start_tables[i]);
    return done;
}

const Command command_tune = {
    .name = "",
    .summary = "Compile, validate and time a script's variants, and store the fastest for each shape and precision.",
    .usage = "--space FILE [--gpu N] [OPTION]...",
    .options =
        (const Option[]){
            OPTION_SPACE,
            {"--gpu", "N|N,M|all", "default: GPU 0, or a replay on a machine that has none", false},
            OPTION_SHAPE,
            OPTION_PRECISION,
            OPTION_FAMILY,
            OPTION_SET,
            OPTION_WEIGHTS,
            {"--strategy", "NAME", "model (default), exhaustive, random, genetic, annealing or local", false},
            {"--budget", "TRIALS",
             "at each shape and precision (default: 200, or by the stages; none with --time or exhaustive)", false},
            {"--time", "TIME", "for the whole run, such as 90s, 10m or 2h", false},
            {"--seed", "N", "for the search (default: 0)", false},
            {"--cache", "cold|warm", "flush L2 before each sample (default), or not", false},
            {"--timer", "cupti|events", "events are coarser, and are never ranked against CUPTI's figures", false},
            {"--objective", "time|energy", "rank by span (default), or by the energy of a launch", false},
            {"--profile", NULL, "read the finalists' hardware counters", false},
            OPTION_SANITIZE,
            OPTION_NO_SANITIZE,
            {"--no-baseline", NULL, "leave the library baselines out of the finals", false},
            {"--retime", NULL, "hold the finals even if nothing has changed", false},
            {"--no-reference", NULL, "accept a script with no reference; its results are marked unvalidated", false},
            {"--replace", NULL,
             "replace the results of another script of the same task name, or validated by unvalidated", false},
            {"--warm-start", "DIR|TABLE",
             "also learn from those results, or from a T4 file, cache, KTT's results or CSV; may be repeated", true},
            {"--cold-start", NULL, "do not learn from other shapes, GPUs or versions", false},
            {"--shard", "I/N", "search only part I, from 0, of N", false},
            {"--out", "DIR", "where journals and winners go (default: reports)", false},
            OPTION_JOBS,
            OPTION_COMPILE_TIMEOUT,
            OPTION_KERNEL_TIMEOUT,
            OPTION_DEVICE_TIMEOUT,
            OPTION_JSON,
            {0},
        },
    .examples = "tune --space gemm_gelu.lua --gpu 0\n"
                "tune --space gemm_gelu.lua --gpu 0 --shape m=1000,k=333,n=77 --precision tf32 --time 2m\n"
                "tune --space my_kernel.lua --gpu all --set block=128,256 --strategy exhaustive",
    .run = run,
};
