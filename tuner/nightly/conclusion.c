/* The end of a night: exports, the comparison, the reports, and the exit status. */
#include <string.h>

#include "base/file.h"
#include "base/install.h"
#include "nightly/baseline.h"
#include "report/comparison.h"
#include "report/report.h"
#include "schedule/interrupt.h"

static const char CONCLUSION[] = "tonight/conclusion.json";

/* The options that say which of a shape's results a run stores, and which an export takes. */
static const char *const MODE_OPTIONS[] = {"--cache", "--timer", "--objective"};

/* Of the steps that held finals: how many there were, and for each task in how many it ran well. */
typedef struct {
    size_t step_count, *done_counts;
} Tally;

/* The value of an option among a command's words, or NULL. */
static const char *option_in(const Words *words, const char *name) {
    for (const char **word = words->items; *word; word++) {
        if (text_starts_with(*word, name) && (*word)[strlen(name)] == '=')
            return *word + strlen(name) + 1;
        if (text_equal(*word, name))
            return word[1];
    }
    return NULL;
}

Words night_export_command(const Night *night, const ManifestTask *task, const ManifestExport *export, bool is_fresh) {
    Words command = WORDS(night->arena, install_program(night->arena), "export");
    words_add_option(&command, "--space", "%s", task->space);
    words_add_option(&command, "--format", "%s", export->format);
    words_add_option(&command, "--from", "%s", night->manifest.out);
    words_add_option(&command, "-o", "%s", export->path);
    for (size_t i = 0; i < COUNT_OF(MODE_OPTIONS); i++)
        if (option_in(&task->options, MODE_OPTIONS[i]) && !option_in(&export->options, MODE_OPTIONS[i]))
            words_add_option(&command, MODE_OPTIONS[i], "%s", option_in(&task->options, MODE_OPTIONS[i]));
    if (is_fresh && text_find("--skip-stale", export->options.items, export->options.count) < 0)
        words_add(&command, "--skip-stale");
    words_add_all(&command, export->options.items);
    return command;
}

static void collect_step(const Night *night, NightStep step, Tally *tally, cJSON *failures) {
    SCOPED(json_free) cJSON *outcome = json_read_file(night_done_path(night, &step), MEGABYTES(64), &(Error){0});
    const cJSON *noted = json_get(outcome, "failures"), *tasks_done = json_get(outcome, "tasks_done");
    if (!noted)
        json_push_format(failures, "%s did not finish (see %s)", night_step_name(night, &step),
                         night_path(night, "tonight"));
    JSON_EACH (failure, noted)
        if (cJSON_IsString(failure))
            json_push(failures, cJSON_Duplicate(failure, false));
    tally->step_count += step.role != ROLE_SHARD;
    for (size_t i = 0; step.role != ROLE_SHARD && i < night->manifest.task_count; i++)
        tally->done_counts[i] += cJSON_IsTrue(cJSON_GetArrayItem(tasks_done, (int)i)) != 0;
}

static Tally collect_steps(const Night *night, StepRole role, cJSON *failures) {
    Tally tally = {0, arena_new(night->arena, night->manifest.task_count, sizeof(size_t))};
    for (size_t i = 0; i < night->manifest.architecture_count; i++) {
        const ManifestArchitecture *architecture = &night->manifest.architectures[i];
        for (int64_t shard = 0; role == ROLE_FINALS && shard < architecture->shard_count; shard++)
            collect_step(night, (NightStep){ROLE_SHARD, architecture, shard}, &tally, failures);
        if (role == ROLE_FINALS || night_runs_here(night, architecture))
            collect_step(night, (NightStep){role, architecture, 0}, &tally, failures);
    }
    return tally;
}

static void collect_warnings(const Night *night, const char *log, cJSON *warnings) {
    static const char MARK[] = "tune: warning: ";
    SCOPED(text_free) Text text = {0};
    Error absent;
    file_read(log, MEGABYTES(64), &text, &absent);
    for (char **line = text_split(night->arena, text_string(&text), '\n', NULL); *line; line++)
        if (text_starts_with(*line, MARK))
            json_push(warnings, cJSON_CreateString(*line + strlen(MARK)));
}

/* A task that failed on every GPU has nothing of tonight to export. */
static void export_tasks(const Night *night, Tally tally, cJSON *failures, cJSON *warnings) {
    const char *log = night_path(night, "tonight/exports.log");
    for (size_t i = 0; i < night->manifest.task_count; i++) {
        const ManifestTask *task = &night->manifest.tasks[i];
        for (const ManifestExport *export = task->exports;
             export < task->exports + task->export_count && !interrupt_requested(); export ++) {
            Words command = night_export_command(night, task, export, tally.done_counts[i] == tally.step_count);
            Error error;
            if (!tally.done_counts[i])
                json_push_format(warnings, "%s is not written, since its task failed", export->path);
            else if (!subprocess_run(&command, log, &error))
                json_push_format(failures, "exporting %s: %s", export->path, error.message);
        }
    }
    collect_warnings(night, log, warnings);
}

static bool write_reports(const Night *night, const Catalog *catalog, const cJSON *conclusion, Error *error) {
    SCOPED(report_free) Report report = {0};
    bool gathered = report_gather(&report, catalog, true, error);
    report.comparison = json_get(conclusion, "comparison");
    report.failures = json_get(conclusion, "failures");
    const char *out = night->manifest.out;
    return gathered && report_write(&report, REPORT_HTML, path_join(night->arena, out, "report.html"), true, error) &&
           report_write(&report, REPORT_MARKDOWN, path_join(night->arena, out, "report.md"), true, error) &&
           json_write_file(night_path(night, CONCLUSION), conclusion, error);
}

static bool write_conclusion(const Night *night, StepRole role, Error *error) {
    SCOPED(json_free) cJSON *conclusion = cJSON_CreateObject();
    cJSON *failures = json_set(conclusion, "failures", cJSON_CreateArray());
    export_tasks(night, collect_steps(night, role, failures), failures,
                 json_set(conclusion, "warnings", cJSON_CreateArray()));
    SCOPED(catalog_free) Catalog tonight = {0};
    return (!interrupt_requested() || interrupt_fail(error)) &&
           catalog_read(&tonight, night->manifest.out, failures, error) &&
           baseline_compare(night, &tonight, json_set(conclusion, "comparison", cJSON_CreateArray()), failures,
                            error) &&
           write_reports(night, &tonight, conclusion, error);
}

bool night_conclude(const Night *night, StepRole role, Error *error) {
    /* A requeued job that had got this far would now compare the night with itself. */
    return (file_exists(night_path(night, CONCLUSION)) || write_conclusion(night, role, error)) &&
           baseline_advance(night, error);
}

static const char *accept_command(const Night *night) {
    Words command = WORDS(night->arena, "tune", "nightly", night->manifest.path, "--accept");
    words_add_option(&command, "--out", "%s", night->manifest.out);
    return words_quoted(&command);
}

bool night_tell(const Night *night, Error *error) {
    SCOPED(json_free) cJSON *conclusion = json_read_file(night_path(night, CONCLUSION), MEGABYTES(256), error);
    const cJSON *comparison = json_get(conclusion, "comparison"), *failures = json_get(conclusion, "failures");
    if (!comparison || !failures)
        return error_set(error, STATUS_NO_RESULT, "the night ended without a report; see the logs in %s",
                         night_path(night, "tonight"));
    Document document = {stdout, false};
    if (json_count(comparison))
        comparison_write(&document, comparison);
    JSON_EACH (failure, failures)
        document_paragraph(&document, "FAILED %s", failure->valuestring);
    JSON_EACH (warning, json_get(conclusion, "warnings"))
        if (cJSON_IsString(warning))
            warn_user("exports: %s", warning->valuestring);
    size_t regressions = comparison_count(comparison, VERDICT_REGRESSION), failure_count = json_count(failures);
    if (regressions)
        document_paragraph(&document, "A regression fails every night until it is mended, or accepted with: %s",
                           accept_command(night));
    printf("The report is %s/report.html\n", night->manifest.out);
    return !(regressions + failure_count) ||
           error_set(error, STATUS_NO_RESULT, "%zu failure%s and %zu regression%s", failure_count,
                     failure_count == 1 ? "" : "s", regressions, regressions == 1 ? "" : "s");
}
