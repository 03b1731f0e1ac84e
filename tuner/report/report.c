#include "report/report.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/install.h"
#include "model/device.h"
#include "report/analysis.h"
#include "store/winners.h"

const char *const report_format_names[REPORT_FORMAT_COUNT] = {"text", "markdown", "html"};

typedef struct {
    const CatalogEntry *entry;
    Studies studies;
    bool with_trials;
    cJSON *results;
} Gathering;

/* Operations a second on each kind of unit, where the architecture is known. */
static cJSON *peak_rates(const cJSON *result) {
    static const char *const titles[WORK_UNIT_COUNT] = {
        [WORK_FP32] = "fp32", [WORK_FP64] = "fp64", [WORK_TF32] = "tf32 tensor", [WORK_FP16] = "fp16 tensor"};
    Arena arena = {0};
    Error ignored;
    Device device;
    device_decode(&(Decoder){.arena = &arena, .error = &ignored}, json_get(json_get(result, "provenance"), "device"),
                  &device);
    cJSON *rates = cJSON_CreateObject();
    for (WorkUnit unit = 0; unit < WORK_UNIT_COUNT; unit++) {
        double operation_ns = device_floor_ns(&device, &(Work){.flops = 1, .unit = unit});
        if (operation_ns > 0)
            json_set_rounded(rates, titles[unit], 1e9 / operation_ns, 4);
    }
    arena_free(&arena);
    return rates;
}

static void add_result(Gathering *gathering, const cJSON *stored) {
    cJSON *result = json_push(gathering->results, cJSON_Duplicate(stored, true));
    json_set_string(result, "task", gathering->entry->task);
    json_set_string(result, "gpu", gathering->entry->gpu);
    const Study *study = studies_find(&gathering->studies, stored);
    if (study)
        json_set(result, "analysis", analysis_make(study));
    if (study && gathering->with_trials)
        json_set(result, "table", analysis_table(study));
    if (gathering->with_trials)
        json_set(result, "peak_flops", peak_rates(stored));
}

static Digest label_key(const cJSON *json) {
    return digest_add(digest_add(digest_add((Digest){objective_of(json), 0}, json_string(json, "stage", "")),
                                 json_string(json, "shape", "")),
                      json_string(json, "precision", ""));
}

static bool is_working_stage(const Study *study) {
    bool any = false;
    for (size_t i = 0; i < study->trial_count; i++)
        any |= study_trial_is_valid(&study->trials[i]);
    return any && !text_equal(json_string(study->identity, "stage", "main"), "main");
}

/* Searches that found nothing valid, or were cut short, and for the page those of stages, as "part". Of several at one
 * shape and precision, the latest. */
static void add_unfinished(Gathering *gathering, const cJSON *results) {
    DigestMap shown = {0};
    for (const cJSON *result = results->child; result; result = result->next)
        digest_map_put(&shown, label_key(result), 0);
    for (size_t i = gathering->studies.count; i-- > 0;) {
        const Study *study = &gathering->studies.studies[i];
        if (digest_map_get(&shown, label_key(study->identity), NULL))
            continue;
        digest_map_put(&shown, label_key(study->identity), 0);
        if (is_working_stage(study) && !gathering->with_trials)
            continue;
        cJSON *result = cJSON_Duplicate(study->identity, true);
        if (is_working_stage(study))
            json_set_bool(result, "part", true);
        json_set_digest(json_set(result, "provenance", cJSON_CreateObject()), "context", study->context);
        add_result(gathering, result);
        cJSON_Delete(result);
    }
    digest_map_free(&shown);
}

static bool gather_task(Gathering *gathering, Error *error) {
    bool read = studies_read(&gathering->studies, gathering->entry->journal_path, error);
    const cJSON *stored = json_get(gathering->entry->winners, "results"), *result = NULL;
    cJSON_ArrayForEach(result, stored) {
        winners_put(gathering->studies.results, cJSON_Duplicate(result, true));
    }
    const cJSON *results = json_get(gathering->studies.results, "results");
    for (result = results->child; read && result; result = result->next)
        add_result(gathering, result);
    if (read)
        add_unfinished(gathering, results);
    studies_free(&gathering->studies);
    return read;
}

cJSON *report_gather(const Catalog *catalog, bool with_trials, Error *error) {
    cJSON *report = cJSON_CreateObject();
    json_set_string(report, "date", clock_timestamp().text);
    json_set_string(report, "tunefork", install_version());
    cJSON *results = json_set(report, "results", cJSON_CreateArray());
    for (size_t i = 0; i < catalog->count; i++) {
        if (!gather_task(&(Gathering){.entry = &catalog->entries[i], .with_trials = with_trials, .results = results},
                         error)) {
            cJSON_Delete(report);
            return NULL;
        }
    }
    return report;
}

bool report_write(const cJSON *report, ReportFormat format, const char *path, Error *error) {
    char *bytes = NULL;
    size_t length = 0;
    FILE *stream = path ? open_memstream(&bytes, &length) : stdout;
    if (!stream)
        return error_set(error, STATUS_ENVIRONMENT, "there is no memory for the report");
    if (format == REPORT_HTML)
        report_write_page(stream, report);
    else
        report_write_document(&(Document){stream, format == REPORT_MARKDOWN}, report);
    if (!path)
        return true;
    bool written = fclose(stream) == 0 ? file_replace(path, bytes, length, FILE_DURABLE, error)
                                       : error_set(error, STATUS_ENVIRONMENT, "there is no memory for the report");
    free(bytes);
    return written;
}
