/* tune compare: two sets of winners, with an exit status for CI. */
#include "base/file.h"
#include "cli/selection.h"
#include "report/comparison.h"

static bool conclude(const Arguments *arguments, const Comparison *comparison, Error *error) {
    static const char *const faults[VERDICT_COUNT] = {[VERDICT_REGRESSION] = "regression",
                                                      [VERDICT_FAILED] = "failed",
                                                      [VERDICT_UNVALIDATED] = "no longer validated",
                                                      [VERDICT_REMOVED] = "removed",
                                                      [VERDICT_NOT_TIMED] = "not timed again"};
    size_t counts[VERDICT_COUNT] = {0}, paired_count = 0;
    for (size_t i = 0; i < comparison->count; i++) {
        counts[comparison->lines[i].verdict]++;
        paired_count += comparison->lines[i].before && comparison->lines[i].after;
    }
    if (!paired_count)
        return error_set(error, STATUS_BAD_INPUT,
                         "%s and %s have no winner of the same task, GPU, shape and precision to compare",
                         arguments->operands[0], arguments->operands[1]);
    SCOPED(json_free) cJSON *lines = comparison_encode(comparison);
    if (arguments_flag(arguments, "--json"))
        json_print_line(lines, JSON_COMPACT);
    else
        comparison_write(&(Document){stdout, false}, lines);
    if (arguments_flag(arguments, "--partial"))
        counts[VERDICT_REMOVED] = counts[VERDICT_NOT_TIMED] = 0;
    SCOPED(text_free) Text list = {0};
    for (size_t i = 0; i < VERDICT_COUNT; i++)
        if (faults[i] && counts[i])
            text_format(&list, "%s%zu %s%s", list.length ? ", " : "", counts[i], faults[i],
                        i == VERDICT_REGRESSION && counts[i] > 1 ? "s" : "");
    return !list.length || error_set(error, STATUS_NO_RESULT, "%s%s", list.data,
                                     counts[VERDICT_NOT_TIMED] ? "; tune --retime times a result again" : "");
}

static bool run(const Arguments *arguments, Arena *arena, Error *error) {
    (void)arena;
    double threshold_percent = 0;
    SCOPED(catalog_free) Catalog before = {0}, after = {0};
    bool is_itself = file_is_same(arguments->operands[0], arguments->operands[1]);
    if (!selection_read_threshold(arguments, &threshold_percent, error) ||
        !catalog_require(&before, arguments->operands[0], error) ||
        !(is_itself || catalog_require(&after, arguments->operands[1], error)))
        return false;
    SCOPED(comparison_free) Comparison comparison =
        comparison_make(&before, is_itself ? &before : &after, threshold_percent);
    return conclude(arguments, &comparison, error);
}

const Command command_compare = {
    .name = "compare",
    .summary = "Compare two folders, or files, of winners; exit with 1 on a regression, a failure or a gap.",
    .usage = "OLD NEW [--threshold PERCENT]",
    .options =
        (const Option[]){
            OPTION_THRESHOLD,
            {"--partial", NULL, "accept results that were removed, or not timed again", false},
            OPTION_JSON,
            {0},
        },
    .least_operands = 2,
    .most_operands = 2,
    .examples = "tune compare last_week reports",
    .run = run,
};
