/* tune bench: validates and times the stored winners and their baselines again. It stores nothing. */
#include "base/file.h"
#include "cli/selection.h"
#include "report/summary.h"
#include "schedule/bench.h"
#include "space/stored.h"
#include "store/winners.h"

typedef struct {
    Selection selection;
    const char *folder;
    BenchSettings settings;
    bool as_json;
    Rig rig;
    size_t line_count, failed_count;
} Bench;

static void report(Bench *bench, const Station *station, const cJSON *lines) {
    if (!bench->as_json && lines->child) {
        printf("%s on %s\n", bench->selection.space->name, station->device.name);
        summary_print_bench(stdout, lines);
    }
    for (const cJSON *line = lines->child; line; line = line->next) {
        if (bench->as_json)
            json_print_line(line, JSON_COMPACT);
        bench->line_count++;
        bench->failed_count += json_get(line, "detail") != NULL;
    }
}

static bool bench_model(Bench *bench, Station *station, Arena *arena, Error *error) {
    Space *space = bench->selection.space;
    const char *path = format_path(&winners_format, arena, bench->folder, station->device.name, space->name);
    if (!file_exists(path))
        return error_set(error, STATUS_BAD_INPUT, "there are no winners at %s; run: tune --space %s --gpu %d --out %s",
                         path, space->path, station->settings.index, bench->folder);
    cJSON *winners = winners_read(path, error), *lines = cJSON_CreateArray();
    bool done = winners != NULL;
    for (const cJSON *result = done ? json_get(winners, "results")->child : NULL; result && done; result = result->next)
        if (selection_covers(&bench->selection, result) && stored_fits(space, result))
            done = bench_result(&bench->rig, station, space, result, bench->settings, lines, error);
    report(bench, station, lines);
    cJSON_Delete(lines);
    cJSON_Delete(winners);
    return done;
}

static bool run(const Arguments *arguments, Arena *arena, Error *error) {
    Bench *bench = arena_new(arena, 1, sizeof *bench);
    bench->folder = arguments_string(arguments, "--from", "reports");
    bench->settings.profile = arguments_flag(arguments, "--profile");
    bench->as_json = arguments_flag(arguments, "--json");
    RigSettings settings;
    bool done = selection_read_rig(arguments, &settings, arena, error) &&
                selection_read(&bench->selection, arguments, arena, error) &&
                selection_read_sanitizing(arguments, &bench->settings.sanitizing, error) &&
                rig_open(&bench->rig, &settings, error);
    for (size_t first = 0; done && first < bench->rig.station_count; first += rig_model_size(&bench->rig, first))
        done = bench_model(bench, &bench->rig.stations[first], arena, error);
    rig_close(&bench->rig);
    selection_release(&bench->selection);
    if (done && !bench->line_count)
        return error_set(error, STATUS_BAD_INPUT, "%s has no winner at that shape, precision and family; tune it first",
                         bench->folder);
    if (done && bench->failed_count)
        return error_set(error, STATUS_NO_RESULT, "%zu of %zu stored configurations are no longer valid",
                         bench->failed_count, bench->line_count);
    return done;
}

const Command command_bench = {
    .name = "bench",
    .summary = "Validate and time the stored winners and their library baselines again.",
    .usage = "--space FILE [--gpu N] [--from DIR] [--json]",
    .options =
        (const Option[]){
            OPTION_SPACE,
            {"--gpu", "N|N,M|all", "default: GPU 0", false},
            OPTION_FROM,
            OPTION_SHAPE,
            {"--precision", "CLASS", "fp32, tf32, fp16, bf16, fp64 or a list (default: all that are stored)", true},
            OPTION_FAMILY,
            OPTION_WEIGHTS,
            OPTION_SANITIZE,
            OPTION_NO_SANITIZE,
            {"--profile", NULL, "read their hardware counters too", false},
            OPTION_JOBS,
            OPTION_KERNEL_TIMEOUT,
            OPTION_DEVICE_TIMEOUT,
            OPTION_JSON,
            {0},
        },
    .examples = "tune bench --space gemm_gelu.lua\n"
                "tune bench --space gemm_gelu.lua --shape large --precision tf32 --json",
    .run = run,
};
