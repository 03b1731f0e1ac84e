/* tune bench: validates and times the stored winners and their baselines again. It records only what fails. */
#include "cli/selection.h"
#include "report/comparison.h"
#include "report/summary.h"
#include "schedule/finals/bench.h"
#include "script/stored.h"

typedef struct {
    Selection selection;
    const char *folder;
    Sanitizing sanitizing;
    double threshold_percent;
    bool profile, as_json, family_given;
    Workers workers;
    size_t line_count, failed_count, regression_count;
} Session;

/* A family that did not win is not what users run, unless they have asked for it. */
static void judge(Session *session, const Retiming *retiming) {
    const Result *result = retiming->result;
    Verdict verdict = comparison_judge_retiming(retiming, session->threshold_percent);
    json_set_string(retiming->json, "verdict", verdict_names[verdict]);
    session->line_count++;
    session->failed_count += verdict == VERDICT_FAILED;
    if (verdict != VERDICT_REGRESSION ||
        !(session->family_given || text_equal(retiming->stored->family, result->winner->family)))
        return;
    Objective objective = retiming->measured.trial.energy.samples ? OBJECTIVE_ENERGY : OBJECTIVE_TIME;
    session->regression_count++;
    warn_user("shape %s, %s%s: %s has regressed from %s to %s", result->shape, precision_names[result->precision],
              result_mode_label(result).text, retiming->stored->family,
              objective_label(objective, objective_cost(objective, &retiming->stored->trial)).text,
              objective_label(objective, objective_cost(objective, &retiming->measured.trial)).text);
}

static void report(Session *session, const Bench *bench) {
    if (!session->as_json && bench->count) {
        printf("%s on %s\n", bench->space->name, bench->client->device.name);
        summary_print_bench(stdout, bench->retimings, bench->count);
    }
    for (size_t i = 0; i < bench->count; i++) {
        judge(session, &bench->retimings[i]);
        if (session->as_json)
            json_print_line(bench->retimings[i].json, JSON_COMPACT);
    }
}

static bool bench_gpu_model(Session *session, GpuClient *client, Arena *arena, Error *error) {
    Space *space = session->selection.space;
    Bench bench = bench_make(&session->workers, client, space,
                             store_paths(arena, session->folder, client->device.name, space->name), session->sanitizing,
                             session->profile);
    Winners winners;
    bool done = store_load(&winners, bench.paths, error) &&
                (winners.count || error_set(error, STATUS_BAD_INPUT,
                                            "there are no winners at %s; run: tune --space %s --gpu %d --out %s",
                                            bench.paths.winners, space->path, client->settings.index, session->folder));
    for (size_t i = 0; done && i < winners.count; i++)
        if (selection_covers(&session->selection, winners.results[i]) && stored_fits(space, winners.results[i]))
            done = bench_result(&bench, winners.results[i], error);
    report(session, &bench);
    Error later;
    done = bench_close(&bench, done ? error : &later) && done;
    winners_free(&winners);
    return done;
}

static bool conclude(const Session *session, Error *error) {
    if (!session->line_count)
        return error_set(error, STATUS_BAD_INPUT, "%s has no winner at that shape, precision and family; tune it first",
                         session->folder);
    if (session->failed_count)
        return error_set(error, STATUS_NO_RESULT, "%zu of %zu stored configurations are no longer valid",
                         session->failed_count, session->line_count);
    return !session->regression_count || error_set(error, STATUS_NO_RESULT, "%zu regression%s",
                                                   session->regression_count, session->regression_count > 1 ? "s" : "");
}

static bool run(const Arguments *arguments, Arena *arena, Error *error) {
    Session *session = arena_new(arena, 1, sizeof *session);
    session->folder = arguments_string(arguments, "--from", "reports");
    session->profile = arguments_flag(arguments, "--profile");
    session->as_json = arguments_flag(arguments, "--json");
    session->family_given = arguments_flag(arguments, "--family");
    WorkerSettings settings;
    bool done = selection_read_workers(arguments, &settings, arena, error) &&
                selection_read_threshold(arguments, &session->threshold_percent, error) &&
                selection_read(&session->selection, arguments, arena, error) &&
                selection_read_sanitizing(arguments, &session->sanitizing, error) &&
                workers_open(&session->workers, &settings, error);
    for (size_t first = 0; done && first < session->workers.client_count;
         first += workers_gpus_alike(&session->workers, first))
        done = bench_gpu_model(session, &session->workers.clients[first], arena, error);
    workers_close(&session->workers);
    selection_release(&session->selection);
    return done && conclude(session, error);
}

const Command command_bench = {
    .name = "bench",
    .summary = "Validate and time the stored winners and their library baselines again; exit with 1 on a failure or a "
               "regression.",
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
            OPTION_THRESHOLD,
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
