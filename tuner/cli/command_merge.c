/* tune merge: joins the results of shards, or of several machines. */
#include "cli/selection.h"
#include "report/grid.h"
#include "store/merge.h"

static void print_summary(const cJSON *summary, const char *out) {
    Grid grid = GRID("llrr", "task", "GPU", "journals", "results");
    double unsettled = 0;
    JSON_EACH (line, summary) {
        grid_add(&grid, "%s", json_string(line, "task", ""));
        grid_add(&grid, "%s", json_string(line, "gpu", ""));
        grid_add(&grid, "%.0f", json_number(line, "journals", 0));
        grid_add(&grid, "%.0f", json_number(line, "results", 0));
        unsettled += json_number(line, "unsettled", 0);
    }
    grid_print(&grid, stdout, 0);
    printf(
        "%sTo hold the finals among all the merged trials on one GPU: tune --space FILE --gpu 0 --budget 1 --out %s\n",
        unsettled > 0 ? "Some winners have only been compared within their shard.\n" : "", out);
}

static bool run(const Arguments *arguments, Arena *arena, Error *error) {
    (void)arena;
    MergeRequest request = {arguments->operands, arguments->operand_count,
                            arguments_required(arguments, "--out", error), arguments_flag(arguments, "--partial"),
                            NULL};
    SCOPED(json_free) cJSON *summary = request.out ? merge_folders(&request, error) : NULL;
    if (!summary)
        return false;
    if (arguments_flag(arguments, "--json"))
        json_print_line(summary, JSON_COMPACT);
    else
        print_summary(summary, request.out);
    return true;
}

const Command command_merge = {
    .name = "merge",
    .summary = "Join the journals and winners of shards, or of several machines.",
    .usage = "DIR... --out DIR [--partial]",
    .options =
        (const Option[]){
            {"--out", "DIR", "where the merged results go; what it holds already is kept", false},
            {"--partial", NULL, "go on when shards are missing", false},
            OPTION_JSON,
            {0},
        },
    .least_operands = 1,
    .most_operands = SIZE_MAX,
    .examples = "tune merge shard0 shard1 shard2 --out reports",
    .run = run,
};
