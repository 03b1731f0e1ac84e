/* `tune replay`: searches a recorded table, and says how near the optimum the strategy came. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/command.h"
#include "schedule/replay.h"
#include "schedule/warm_start.h"
#include "search/search.h"

enum { DEFAULT_BUDGET = 100, DEFAULT_SEED = 1, MOST_JOBS = 4096 };

/* The largest whole number that JSON carries exactly. */
static const int64_t largest_integer = (int64_t)1 << 53;

static double fraction_of_optimum(const Table *table, const Replay *replay) {
    return replay->best ? table_fastest(table)->time_ms / replay->best->time_ms : 0;
}

static cJSON *encode_row(const Table *table, const TableRow *row) {
    if (!row)
        return cJSON_CreateNull();
    const Family *family = &table->families[row->config.family];
    cJSON *json = cJSON_CreateObject();
    if (*family->name)
        json_set_string(json, "family", family->name);
    json_set(json, "config", config_encode(family, &row->config));
    json_set_number(json, "time_ms", row->time_ms);
    return json;
}

static void print_json(const char *path, const Table *table, const ReplaySetup *setup, const Replay *replay) {
    SCOPED(json_free) cJSON *json = cJSON_CreateObject();
    json_set_bool(json, "replay", true);
    json_set_string(json, "table", path);
    if (table->problem)
        json_set_string(json, "problem", table->problem);
    json_set_integer(json, "configurations", (int64_t)table->row_count);
    json_set_string(json, "strategy", replay->strategy);
    json_set_integer(json, "seed", (int64_t)setup->seed);
    json_set_integer(json, "budget", (int64_t)setup->budget);
    json_set_integer(json, "jobs", (int64_t)setup->jobs);
    json_set(json, "best", encode_row(table, replay->best));
    json_set(json, "optimum", encode_row(table, table_fastest(table)));
    json_set_number(json, "fraction", fraction_of_optimum(table, replay));
    cJSON *trials = json_set(json, "trials", cJSON_CreateArray());
    for (size_t i = 0; i < replay->trial_count; i++)
        json_push(trials, encode_row(table, replay->trials[i]));
    json_print_line(json, JSON_COMPACT);
}

static void print_row(const char *title, const Table *table, const TableRow *row) {
    const Family *family = &table->families[row->config.family];
    SCOPED(json_free) cJSON *config = config_encode(family, &row->config);
    SCOPED(arena_free) Arena arena = {0};
    printf("%-12s %9s  %s%s%s\n", title, label_span(row->time_ms * 1e6).text, family->name, *family->name ? ": " : "",
           config_text(&arena, config));
}

static void print_text(const char *path, const Table *table, const ReplaySetup *setup, const Replay *replay) {
    size_t failures = 0;
    for (size_t i = 0; i < replay->trial_count; i++)
        failures += !isfinite(replay->trials[i]->time_ms);
    printf("Replay of %s: recorded times, nothing is measured\n", path);
    if (table->problem)
        printf("%s\n", table->problem);
    printf("%s, seed %llu, %zu in flight: %zu of %zu configurations tried, %zu failed\n\n", replay->strategy,
           (unsigned long long)setup->seed, setup->jobs, replay->trial_count, table->row_count, failures);
    double best_ms = INFINITY;
    for (size_t i = 0; i < replay->trial_count; i++)
        if (replay->trials[i]->time_ms < best_ms) {
            best_ms = replay->trials[i]->time_ms;
            Label title;
            snprintf(title.text, sizeof title.text, "trial %zu", i + 1);
            print_row(title.text, table, replay->trials[i]);
        }
    if (!replay->best)
        return;
    print_row("optimum", table, table_fastest(table));
    printf("\nThe best trial has %.1f%% of the optimum's speed.\n", 100 * fraction_of_optimum(table, replay));
}

static bool read_setup(const Arguments *arguments, ReplaySetup *setup, Error *error) {
    int64_t budget = DEFAULT_BUDGET;
    int64_t seed = DEFAULT_SEED;
    int64_t jobs = 1;
    const char *strategy = arguments_string(arguments, "--strategy", NULL);
    if (!search_check_strategy(strategy, error) ||
        !arguments_integer(arguments, "--budget", 1, largest_integer, &budget, error) ||
        !arguments_integer(arguments, "--seed", 0, largest_integer, &seed, error) ||
        !arguments_integer(arguments, "--jobs", 1, MOST_JOBS, &jobs, error))
        return false;
    *setup =
        (ReplaySetup){.strategy = strategy, .seed = (uint64_t)seed, .budget = (size_t)budget, .jobs = (size_t)jobs};
    return true;
}

static bool replay_and_print(const Arguments *arguments, const Table *table, const ReplaySetup *setup, Error *error) {
    Replay replay;
    bool done = replay_table(table, setup, &replay, error);
    if (done) {
        (arguments_flag(arguments, "--json") ? print_json : print_text)(arguments->operands[0], table, setup, &replay);
        if (arguments_flag(arguments, "--timing"))
            fprintf(stderr, "proposing: %.4f ms a trial\n", 1e3 * replay.proposing_s / (double)replay.trial_count);
        done = replay.best || error_set(error, STATUS_NO_RESULT, "all %zu trials failed", replay.trial_count);
    }
    free((void *)replay.trials);
    return done;
}

static bool run_replay(const Arguments *arguments, Arena *arena, Error *error) {
    ReplaySetup setup;
    if (!read_setup(arguments, &setup, error))
        return false;
    const char **related_paths = arguments_all(arguments, "--warm-start", arena, &setup.related_count);
    Table *related = arena_new(arena, setup.related_count + 1, sizeof *related);
    setup.related = related;
    TableChoice choice = {arguments_string(arguments, "--shape", NULL),
                          arguments_string(arguments, "--precision", NULL)};
    SCOPED(table_free) Table table = {0};
    bool done = table_read(arguments->operands[0], choice, &table, error);
    if (done && !table.problem && (choice.shape || choice.precision))
        done = error_set(error, STATUS_BAD_INPUT, "%s records no shape or precision to choose; only a journal does",
                         arguments->operands[0]);
    for (size_t i = 0; i < setup.related_count && done; i++) {
        done = table_read(related_paths[i], (TableChoice){0}, &related[i], error);
        if (done && !warm_start_can_guide(&related[i], table.families, table.family_count))
            done = error_set(error, STATUS_BAD_INPUT, "--warm-start %s: it shares no family and parameter with %s",
                             related_paths[i], arguments->operands[0]);
    }
    done = done && replay_and_print(arguments, &table, &setup, error);
    for (size_t i = 0; i < setup.related_count; i++)
        table_free(&related[i]);
    return done;
}

static const Option options[] = {
    {"--strategy", "NAME", "model (default), genetic, annealing, local, random or exhaustive", false},
    {"--budget", "TRIALS", "configurations to try, failed ones included (default 100)", false},
    {"--seed", "N", "the same seed gives the same trials (default 1)", false},
    {"--jobs", "N", "proposals in flight, as when N variants compile at once (default 1)", false},
    {"--warm-start", "TABLE", "let the times of a related problem guide the search", true},
    {"--shape", "NAME|k=v,...", "the shape to take from a journal (default: the one with most trials)", false},
    {"--precision", "CLASS", "the precision class to take from a journal", false},
    {"--timing", NULL, "print on standard error how long proposing took", false},
    {"--json", NULL, "print one JSON object, with every trial", false},
    {0},
};

const Command command_replay = {
    .name = "replay",
    .summary = "Search a recorded space, without a GPU.",
    .usage = "TABLE [options]",
    .options = options,
    .least_operands = 1,
    .most_operands = 1,
    .examples = "tune replay times.csv --budget 200 --seed 7\n"
                "tune replay a100.csv --jobs 16 --warm-start h100.csv --json",
    .run = run_replay,
};
