#include "report/report.h"

#include <stdlib.h>

#include "base/output.h"
#include "report/analysis.h"

const char *const report_format_names[REPORT_FORMAT_COUNT] = {"text", "markdown", "html"};

typedef struct {
    const CatalogEntry *entry;
    SearchLogs logs;
    bool with_trials;
    Report *report;
} Gathering;

/* Operations a second on each kind of unit, where the architecture is known. */
static cJSON *peak_rates(const Device *device) {
    static const char *const titles[WORK_UNIT_COUNT] = {
        [WORK_FP32] = "fp32", [WORK_FP64] = "fp64", [WORK_TF32] = "tf32 tensor", [WORK_FP16] = "fp16 tensor"};
    cJSON *rates = cJSON_CreateObject();
    for (WorkUnit unit = 0; unit < WORK_UNIT_COUNT; unit++) {
        double operation_ns = device_floor_ns(device, &(Work){.flops = 1, .unit = unit});
        if (operation_ns > 0)
            json_set_rounded(rates, titles[unit], 1e9 / operation_ns, 4);
    }
    return rates;
}

static void add_item(Gathering *gathering, const char *name, const Result *result, Digest context, cJSON *search) {
    Report *report = gathering->report;
    const SearchLog *log = search_logs_find(&gathering->logs, context, result);
    if (log)
        json_set(search, "analysis", analysis_make(log));
    if (log && gathering->with_trials)
        json_set(search, "table", analysis_table(log));
    if (gathering->with_trials)
        json_set(search, "peak_flops", result ? peak_rates(&result->provenance.device) : cJSON_CreateObject());
    ARRAY_PUSH(report->items, report->count, report->capacity,
               (ReportItem){gathering->entry->task, gathering->entry->gpu, arena_string(&report->arena, name), result,
                            search});
}

static Digest label_key(Objective objective, const char *stage, const char *shape, const char *precision) {
    return digest_add(digest_add(digest_add((Digest){objective, 0}, stage), shape), precision);
}

static bool is_working_stage(const SearchLog *log) {
    bool any = false;
    for (size_t i = 0; i < log->trial_count; i++)
        any |= logged_trial_is_valid(&log->trials[i]);
    return any && !text_equal(json_string(log->identity, "stage", "main"), "main");
}

/* The result of a range stands for the trials at all its sizes. */
static bool is_in_a_range(const Winners *winners, const char *shape, const char *precision) {
    for (size_t i = 0; i < winners->count; i++) {
        const Result *result = winners->results[i];
        if (result->piece_count && text_equal(precision_names[result->precision], precision) &&
            range_covers_name(&result->range, result->shape, shape))
            return true;
    }
    return false;
}

/* Searches that found nothing valid, or were cut short, and for the page those of stages, as "part". Of several at one
 * shape and precision, the latest. */
static void add_unfinished(Gathering *gathering, DigestMap *shown) {
    for (size_t i = gathering->logs.count; i-- > 0;) {
        const SearchLog *log = &gathering->logs.logs[i];
        const char *stage = json_string(log->identity, "stage", "main"),
                   *shape = json_string(log->identity, "shape", ""),
                   *precision = json_string(log->identity, "precision", "");
        Digest label = label_key(objective_of(log->identity), stage, shape, precision);
        if (digest_map_get(shown, label, NULL) ||
            (text_equal(stage, "main") && is_in_a_range(&gathering->entry->winners, shape, precision)))
            continue;
        digest_map_put(shown, label, 0);
        if (is_working_stage(log) && !gathering->with_trials)
            continue;
        cJSON *search = cJSON_Duplicate(log->identity, true);
        if (is_working_stage(log))
            json_set_bool(search, "part", true);
        SCOPED(text_free) Text name = {0};
        text_format(&name, "%s %s %s", gathering->entry->task, shape, precision);
        if (!text_equal(stage, "main"))
            text_format(&name, " (%s)", stage);
        text_add(&name, objective_of(log->identity) == OBJECTIVE_ENERGY ? " (energy)" : "");
        add_item(gathering, name.data, NULL, log->context, search);
    }
}

static bool gather_task(Gathering *gathering, Error *error) {
    const Winners *winners = &gathering->entry->winners;
    bool read = search_logs_read(&gathering->logs, gathering->entry->journal_path, error);
    SCOPED(digest_map_free) DigestMap shown = {0};
    for (size_t i = 0; read && i < winners->count; i++) {
        const Result *result = winners->results[i];
        add_item(gathering, document_name_result(&gathering->report->arena, winners->task, result), result,
                 result->provenance.context, cJSON_CreateObject());
        digest_map_put(
            &shown, label_key(result->objective, result->stage, result->shape, precision_names[result->precision]), 0);
    }
    if (read)
        add_unfinished(gathering, &shown);
    search_logs_free(&gathering->logs);
    return read;
}

bool report_gather(Report *report, const Catalog *catalog, bool with_trials, Error *error) {
    *report = (Report){0};
    bool read = true;
    for (size_t i = 0; read && i < catalog->count; i++)
        read = gather_task(&(Gathering){.entry = &catalog->entries[i], .with_trials = with_trials, .report = report},
                           error);
    return read;
}

void report_free(Report *report) {
    for (size_t i = 0; i < report->count; i++)
        cJSON_Delete(report->items[i].search);
    free(report->items);
    arena_free(&report->arena);
    *report = (Report){0};
}

bool report_write(const Report *report, ReportFormat format, const char *path, bool force, Error *error) {
    SCOPED(memory_free) char *bytes = NULL;
    size_t length = 0;
    bool to_file = !text_equal(path, "-");
    FILE *stream = to_file ? open_memstream(&bytes, &length) : stdout;
    if (!stream)
        return error_set(error, STATUS_ENVIRONMENT, "there is no memory for the report");
    if (format == REPORT_HTML)
        report_write_page(stream, report);
    else
        report_write_document(&(Document){stream, format == REPORT_MARKDOWN}, report);
    if (!to_file)
        return true;
    return fclose(stream) == 0 ? output_write(path, bytes, length, force, error)
                               : error_set(error, STATUS_ENVIRONMENT, "there is no memory for the report");
}
