/* The end of a night: exports, the comparison with the last one, the reports, and the exit status. */
#include <string.h>

#include "base/file.h"
#include "base/install.h"
#include "nightly/night.h"
#include "report/comparison.h"
#include "report/report.h"
#include "schedule/interrupt.h"

static const char CONCLUSION[] = "tonight/conclusion.json";

/* The value of --objective among a command's options, or NULL. */
static const char *objective_in(const Words *options) {
    for (size_t i = 0; i < options->count; i++) {
        if (text_starts_with(options->items[i], "--objective="))
            return strchr(options->items[i], '=') + 1;
        if (text_equal(options->items[i], "--objective") && i + 1 < options->count)
            return options->items[i + 1];
    }
    return NULL;
}

Words night_export_command(const Night *night, const ManifestTask *task, const ManifestExport *export) {
    Words command = {.arena = night->arena};
    words_add(&command, install_program(night->arena));
    words_add(&command, "export");
    words_add_option(&command, "--space", "%s", task->space);
    words_add_option(&command, "--format", "%s", export->format);
    words_add_option(&command, "--from", "%s", night->manifest.out);
    words_add_option(&command, "-o", "%s", export->path);
    if (objective_in(&task->options) && !objective_in(&export->options))
        words_add_option(&command, "--objective", "%s", objective_in(&task->options));
    words_add_all(&command, &export->options);
    return command;
}

static void collect_step(const Night *night, NightStep step, cJSON *failures) {
    Error ignored;
    cJSON *noted = json_read_file(night_done_path(night, &step), MEGABYTES(64), &ignored), *failure = NULL;
    if (!noted)
        json_push(failures,
                  cJSON_CreateString(arena_format(night->arena, "%s did not finish (see %s)",
                                                  night_step_name(night, &step), night_path(night, "tonight"))));
    cJSON_ArrayForEach(failure, noted) {
        if (cJSON_IsString(failure))
            json_push(failures, cJSON_Duplicate(failure, false));
    }
    cJSON_Delete(noted);
}

static cJSON *collect_failures(const Night *night, StepRole role) {
    cJSON *failures = cJSON_CreateArray();
    for (size_t i = 0; i < night->manifest.architecture_count; i++) {
        const ManifestArchitecture *architecture = &night->manifest.architectures[i];
        for (int64_t shard = 0; role == ROLE_FINALS && shard < architecture->shard_count; shard++)
            collect_step(night, (NightStep){ROLE_SHARD, architecture, shard}, failures);
        if (role == ROLE_FINALS || night_runs_here(night, architecture))
            collect_step(night, (NightStep){role, architecture, 0}, failures);
    }
    return failures;
}

static void export_task(const Night *night, const ManifestTask *task, cJSON *failures) {
    for (size_t i = 0; i < task->export_count && !interrupt_requested(); i++) {
        Words command = night_export_command(night, task, &task->exports[i]);
        Error error;
        if (!program_run(&command, night_path(night, "tonight/exports.log"), &error))
            json_push(failures, cJSON_CreateString(arena_format(night->arena, "exporting %s: %s", task->exports[i].path,
                                                                error.message)));
    }
}

static bool write_reports(const Night *night, const Catalog *catalog, const cJSON *conclusion, Error *error) {
    Report report;
    bool gathered = report_gather(&report, catalog, true, error);
    report.comparison = json_get(conclusion, "comparison");
    report.failures = json_get(conclusion, "failures");
    const char *out = night->manifest.out;
    Text text = {0};
    json_print(&text, conclusion, JSON_INDENTED);
    bool written = gathered &&
                   report_write(&report, REPORT_HTML, path_join(night->arena, out, "report.html"), true, error) &&
                   report_write(&report, REPORT_MARKDOWN, path_join(night->arena, out, "report.md"), true, error) &&
                   file_replace(night_path(night, CONCLUSION), text.data, text.length, FILE_DURABLE, error);
    text_free(&text);
    report_free(&report);
    return written;
}

bool night_conclude(const Night *night, StepRole role, Error *error) {
    const Manifest *manifest = &night->manifest;
    Catalog before = {0}, after = {0};
    bool done = true;
    /* A requeued job that had got this far would now compare the night with itself. */
    if (!file_exists(night_path(night, CONCLUSION))) {
        cJSON *conclusion = cJSON_CreateObject(),
              *failures = json_set(conclusion, "failures", collect_failures(night, role));
        for (size_t i = 0; i < manifest->task_count; i++)
            export_task(night, &manifest->tasks[i], failures);
        done = (!interrupt_requested() || interrupt_fail(error)) &&
               catalog_read(&before, night_path(night, "previous"), error) &&
               catalog_read(&after, manifest->out, error);
        Comparison comparison = comparison_make(&before, &after, manifest->threshold_percent);
        json_set(conclusion, "comparison", comparison_encode(&comparison));
        comparison_free(&comparison);
        done = done && write_reports(night, &after, conclusion, error);
        cJSON_Delete(conclusion);
    }
    catalog_free(&before);
    catalog_free(&after);
    return done && night_remember_winners(night, true, error);
}

bool night_tell(const Night *night, Error *error) {
    cJSON *conclusion = json_read_file(night_path(night, CONCLUSION), MEGABYTES(256), error);
    const cJSON *comparison = json_get(conclusion, "comparison"), *failures = json_get(conclusion, "failures");
    if (!comparison || !failures) {
        cJSON_Delete(conclusion);
        return error_set(error, STATUS_NO_RESULT, "the night ended without a report; see the logs in %s",
                         night_path(night, "tonight"));
    }
    Document document = {stdout, false};
    if (json_count(comparison))
        comparison_write(&document, comparison);
    for (const cJSON *failure = failures->child; failure; failure = failure->next)
        document_paragraph(&document, "FAILED %s", failure->valuestring);
    printf("The report is %s/report.html\n", night->manifest.out);
    size_t regressions = comparison_count(comparison, VERDICT_REGRESSION), failure_count = json_count(failures);
    cJSON_Delete(conclusion);
    return !(regressions + failure_count) ||
           error_set(error, STATUS_NO_RESULT, "%zu failure%s and %zu regression%s", failure_count,
                     failure_count == 1 ? "" : "s", regressions, regressions == 1 ? "" : "s");
}
