/* tune report: a folder of results as text, Markdown or a page. */
#include "base/file.h"
#include "cli/selection.h"
#include "report/comparison.h"
#include "report/report.h"

static int format_for(const char *path) {
    if (path && (path_has_ending(path, ".html") || path_has_ending(path, ".htm")))
        return REPORT_HTML;
    return path && path_has_ending(path, ".md") ? REPORT_MARKDOWN : REPORT_TEXT;
}

static bool run(const Arguments *arguments, Arena *arena, Error *error) {
    (void)arena;
    const char *path = arguments_string(arguments, "-o", NULL),
               *against = arguments_string(arguments, "--against", NULL);
    int format = format_for(path);
    SCOPED(catalog_free) Catalog catalog = {0}, before = {0};
    bool done = arguments_choice(arguments, "--format", report_format_names, REPORT_FORMAT_COUNT, &format, error) &&
                catalog_require(&catalog, arguments->operand_count ? arguments->operands[0] : "reports", error) &&
                (!against || catalog_require(&before, against, error));
    SCOPED(report_free) Report report = {0};
    SCOPED(comparison_free) Comparison comparison = {0};
    if (done && against)
        comparison = comparison_make(&before, &catalog, COMPARISON_DEFAULT_THRESHOLD_PERCENT);
    SCOPED(json_free) cJSON *lines = against ? comparison_encode(&comparison) : NULL;
    done = done && report_gather(&report, &catalog, format == REPORT_HTML, error);
    report.comparison = lines;
    return done &&
           report_write(&report, (ReportFormat)format, path ? path : "-", arguments_flag(arguments, "--force"), error);
}

const Command command_report = {
    .name = "report",
    .summary = "Describe a folder of results as text, Markdown or one HTML page. Needs no GPU.",
    .usage = "[DIR] [--format text|markdown|html] [-o PATH]",
    .options =
        (const Option[]){
            {"--format", "text|markdown|html", "default: by the ending of PATH, or else text", false},
            {"-o", "PATH", "the file to write (default: standard output)", false},
            OPTION_FORCE,
            {"--against", "OLD", "also show what changed since these results", false},
            {0},
        },
    .most_operands = 1,
    .examples = "tune report\n"
                "tune report reports --against last_week -o report.html",
    .run = run,
};
