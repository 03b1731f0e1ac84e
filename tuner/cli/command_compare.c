/* tune compare: two sets of winners, with an exit status for CI. */
#include "cli/selection.h"
#include "report/comparison.h"

static bool conclude(const Arguments *arguments, const cJSON *comparison, Error *error) {
    size_t regressions = comparison_count(comparison, "regression");
    if (comparison_count(comparison, "added") + comparison_count(comparison, "removed") == json_count(comparison))
        return error_set(error, STATUS_BAD_INPUT,
                         "%s and %s have no winner of the same task, GPU, shape and precision to compare",
                         arguments->operands[0], arguments->operands[1]);
    if (arguments_flag(arguments, "--json"))
        json_print_line(comparison, JSON_COMPACT);
    else
        comparison_write(&(Document){stdout, false}, comparison);
    return !regressions ||
           error_set(error, STATUS_NO_RESULT, "%zu regression%s", regressions, regressions > 1 ? "s" : "");
}

static bool run(const Arguments *arguments, Arena *arena, Error *error) {
    (void)arena;
    const char *given = arguments_string(arguments, "--threshold", NULL);
    double threshold_percent = COMPARISON_DEFAULT_THRESHOLD_PERCENT;
    if (given && !(text_to_number(given, &threshold_percent) && threshold_percent >= 0))
        return error_set(error, STATUS_BAD_INPUT, "--threshold takes a percentage such as 5, not '%s'", given);
    Catalog before = {0}, after = {0};
    bool done = catalog_require(&before, arguments->operands[0], error) &&
                catalog_require(&after, arguments->operands[1], error);
    cJSON *comparison = done ? comparison_make(&before, &after, threshold_percent) : NULL;
    done = done && conclude(arguments, comparison, error);
    cJSON_Delete(comparison);
    catalog_free(&before);
    catalog_free(&after);
    return done;
}

const Command command_compare = {
    .name = "compare",
    .summary = "Compare two folders, or files, of winners; exit with 1 on a regression.",
    .usage = "OLD NEW [--threshold PERCENT]",
    .options =
        (const Option[]){
            {"--threshold", "PERCENT", "a smaller change is noise (default: 3; doubled for a throttled GPU)", false},
            OPTION_JSON,
            {0},
        },
    .least_operands = 2,
    .most_operands = 2,
    .examples = "tune compare last_week reports",
    .run = run,
};
