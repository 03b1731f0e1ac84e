#include "nightly/baseline.h"

#include <unistd.h>

#include "base/file.h"
#include "report/changes.h"
#include "report/comparison.h"

static const char PREVIOUS[] = "previous", BASELINE[] = "baseline";

/* Of what cannot be read, baseline_compare and the night's conclusion tell. */
static bool read_quietly(Catalog *catalog, const char *folder, Error *error) {
    SCOPED(json_free) cJSON *damage = cJSON_CreateArray();
    return catalog_read(catalog, folder, damage, error);
}

static const char *winners_path(const Night *night, const char *folder, const CatalogEntry *entry) {
    return store_paths(night->arena, night_path(night, folder), entry->gpu, entry->task).winners;
}

/* Its files are there, but the catalog of the results had to pass them over. */
static bool is_unreadable(const Night *night, const Catalog *stored, const char *task, const char *gpu) {
    StorePaths paths = store_paths(night->arena, night->manifest.out, gpu, task);
    return !catalog_find(stored, task, gpu) && (file_exists(paths.winners) || file_exists(paths.journal));
}

static bool write_previous(const Night *night, Catalog *stored, bool replace, Error *error) {
    for (CatalogEntry *entry = stored->entries; entry < stored->entries + stored->count; entry++) {
        const char *path = winners_path(night, PREVIOUS, entry);
        if (entry->winners.count && (replace || !file_exists(path)) && !winners_write(path, &entry->winners, error))
            return false;
    }
    return true;
}

static bool improves_on(const Night *night, const CatalogEntry *entry, const Result *result, const Result *standard) {
    return !standard ||
           comparison_judge(entry->task, entry->gpu, standard, result, night->manifest.threshold_percent).verdict ==
               VERDICT_IMPROVEMENT;
}

/* Unless the results are `accepted`, a baseline that cannot be read stays as it is. */
static bool update_baseline(const Night *night, const CatalogEntry *entry, bool accepted, size_t *count, Error *error) {
    const char *path = winners_path(night, BASELINE, entry);
    SCOPED(winners_free) Winners baseline = {0};
    bool exists = file_exists(path), is_read = exists && winners_read(&baseline, path, NULL, error);
    if (!is_read) {
        winners_free(&baseline);
        winners_take_header(&baseline, &entry->winners);
    }
    size_t count_before = *count;
    for (size_t i = 0; i < entry->winners.count && (is_read || !exists || accepted); i++) {
        const Result *result = entry->winners.results[i];
        if (!result_is_withdrawn(result) &&
            (accepted || improves_on(night, entry, result, winners_find(&baseline, result->subject)))) {
            winners_put(&baseline, result_copy(result));
            ++*count;
        }
    }
    return *count == count_before || winners_write(path, &baseline, error);
}

static bool update_baselines(const Night *night, const Catalog *catalog, bool accepted, size_t *count, Error *error) {
    for (size_t i = 0; i < catalog->count; i++)
        if (!update_baseline(night, &catalog->entries[i], accepted, count, error))
            return false;
    return true;
}

bool baseline_begin(const Night *night, Error *error) {
    /* After a night that was cut short, the folder holds new spans that were never compared. */
    SCOPED(catalog_free) Catalog stored = {0};
    return read_quietly(&stored, night->manifest.out, error) && write_previous(night, &stored, false, error);
}

static bool is_fault(const ComparisonLine *line) {
    /* A result that is only stale is of a shape that the night does not tune, or of a task that has failed. */
    bool has_just_failed = line->after && result_status(line->after) == RESULT_FAILED &&
                           !(line->before && result_status(line->before) == RESULT_FAILED);
    return line->verdict == VERDICT_REGRESSION || line->verdict == VERDICT_UNVALIDATED || has_just_failed;
}

/* The line against the last night, unless the result was timed tonight and only the baseline shows it to be worse. */
static ComparisonLine choose_line(const Night *night, const ComparisonLine *line, const Catalog *baseline) {
    const CatalogEntry *entry = catalog_find(baseline, line->task, line->gpu);
    if (!entry || !line->after || is_fault(line) || line->verdict == VERDICT_NOT_TIMED ||
        line->verdict == VERDICT_FAILED)
        return *line;
    ComparisonLine lasting =
        comparison_judge(line->task, line->gpu, winners_find(&entry->winners, line->after->subject), line->after,
                         night->manifest.threshold_percent);
    return is_fault(&lasting) ? lasting : *line;
}

static void add_line(const Night *night, const ComparisonLine *nightly, const Catalog *baseline, cJSON *lines,
                     cJSON *failures) {
    ComparisonLine line = choose_line(night, nightly, baseline);
    cJSON *json = json_push(lines, comparison_encode_line(&line));
    if (line.before != nightly->before) {
        json_push_format(json_get(json, "changes"), "against the baseline of %.10s", line.before->provenance.date);
        /* Whether the winner was replaced is still about tonight. */
        json_set_bool(json, "same_winner",
                      !nightly->before || changes_same_variant(nightly->before->winner, line.after->winner));
    }
    if (is_fault(&line) && line.verdict != VERDICT_REGRESSION)
        json_push_format(failures, "%s on %s is now %s: %s", document_name_result(night->arena, line.task, line.after),
                         line.gpu, result_status_names[result_status(line.after)], result_reason(line.after));
}

bool baseline_compare(const Night *night, const Catalog *tonight, cJSON *lines, cJSON *failures, Error *error) {
    SCOPED(catalog_free) Catalog previous = {0}, baseline = {0};
    SCOPED(json_free) cJSON *damage = cJSON_CreateArray();
    /* Where the baseline lacks a result, or the user has removed its file, it starts from the last night. */
    bool done = catalog_read(&previous, night_path(night, PREVIOUS), failures, error) &&
                update_baselines(night, &previous, false, &(size_t){0}, error) &&
                catalog_read(&baseline, night_path(night, BASELINE), damage, error);
    JSON_EACH (cause, damage)
        json_push_format(failures, "%s; remove it to start that baseline again", cause->valuestring);
    SCOPED(comparison_free) Comparison comparison =
        comparison_make(&previous, tonight, night->manifest.threshold_percent);
    for (const ComparisonLine *line = comparison.lines; line < comparison.lines + comparison.count; line++)
        if (line->after || !is_unreadable(night, tonight, line->task, line->gpu))
            add_line(night, line, &baseline, lines, failures);
    return done;
}

bool baseline_advance(const Night *night, Error *error) {
    SCOPED(catalog_free) Catalog stored = {0}, previous = {0};
    bool done = read_quietly(&stored, night->manifest.out, error) && write_previous(night, &stored, true, error) &&
                update_baselines(night, &stored, false, &(size_t){0}, error) &&
                read_quietly(&previous, night_path(night, PREVIOUS), error);
    /* Winners that the user has deleted are reported as removed once, not every night. */
    for (size_t i = 0; done && i < previous.count; i++) {
        const CatalogEntry *old = &previous.entries[i], *entry = catalog_find(&stored, old->task, old->gpu);
        if (entry ? !entry->winners.count : !is_unreadable(night, &stored, old->task, old->gpu))
            unlink(winners_path(night, PREVIOUS, old));
    }
    return done;
}

bool baseline_accept(const Night *night, size_t *count, Error *error) {
    SCOPED(catalog_free) Catalog stored = {0};
    *count = 0;
    return catalog_require(&stored, night->manifest.out, error) &&
           update_baselines(night, &stored, true, count, error) && write_previous(night, &stored, true, error);
}
