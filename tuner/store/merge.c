#include "store/merge.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "store/catalog.h"
#include "store/journal_union.h"
#include "store/merge_results.h"

enum { NAMED_SHARDS_LIMIT = 64 };

typedef struct {
    const char *path, *draft_path;
    Text content;
} Output;

typedef struct {
    const MergeRequest *request;
    Catalog *catalogs; /* one for each folder, then the output's */
    Output *outputs;
    size_t output_count, output_capacity;
    int *locks;
    size_t lock_count, lock_capacity;
    Text gaps; /* a line for each task that lacks shards */
    cJSON *summary;
    Arena arena;
} Merge;

/* The shards of one task that the folders hold. */
typedef struct {
    int count; /* 0 when the task was not split */
    const char *counted_in;
    DigestMap present;
} Shards;

static Output *add_output(Merge *merge, const Format *format, const CatalogEntry *subject) {
    const char *path = format_path(format, &merge->arena, merge->request->out, subject->gpu, subject->task);
    const char *draft_path = path_hidden(&merge->arena, path, arena_format(&merge->arena, "%d.merging", (int)getpid()));
    ARRAY_PUSH(merge->outputs, merge->output_count, merge->output_capacity, (Output){path, draft_path, {0}});
    return &merge->outputs[merge->output_count - 1];
}

static int shard_field(const cJSON *run, int position) {
    const cJSON *number = cJSON_GetArrayItem(json_get(run, "shard"), position);
    return cJSON_IsNumber(number) && number->valueint > 0 ? number->valueint : 0;
}

static Digest shard_key(int index) {
    return digest_bytes(&index, sizeof index);
}

/* A journal's latest run says how the task is split now; earlier splits are history. */
static bool note_shards(Shards *shards, const cJSON *runs, const char *path, Error *error) {
    int count = shard_field(cJSON_GetArrayItem(runs, cJSON_GetArraySize(runs) - 1), 1);
    if (!count)
        return true;
    if (shards->count && shards->count != count)
        return error_set(error, STATUS_BAD_INPUT, "%s is one of %d shards, but %s is one of %d; merge each split apart",
                         shards->counted_in, shards->count, path, count);
    shards->count = count;
    shards->counted_in = path;
    JSON_EACH (run, runs)
        if (shard_field(run, 1) == count && shard_field(run, 0) < count)
            digest_map_put(&shards->present, shard_key(shard_field(run, 0)), 0);
    return true;
}

static void note_gaps(Merge *merge, const CatalogEntry *subject, const Shards *shards, cJSON *line) {
    cJSON *missing = json_set(line, "missing_shards", cJSON_CreateArray());
    size_t missing_count = (size_t)shards->count - shards->present.count;
    SCOPED(text_free) Text names = {0};
    for (int index = 0; index < shards->count && json_count(missing) < NAMED_SHARDS_LIMIT; index++) {
        if (!digest_map_get(&shards->present, shard_key(index), NULL)) {
            json_push(missing, cJSON_CreateNumber(index));
            text_add_item(&names, arena_format(&merge->arena, "%d/%d", index, shards->count));
        }
    }
    if (missing_count)
        text_format(&merge->gaps, "\n  %s on %s lacks shard%s %s%s", subject->task, subject->gpu,
                    missing_count > 1 ? "s" : "", names.data, missing_count > NAMED_SHARDS_LIMIT ? " and more" : "");
}

static bool merge_journals(Merge *merge, const CatalogEntry *subject, JournalUnion *all, cJSON *line, Error *error) {
    Shards shards = {0};
    int64_t journal_count = 0;
    bool read = true;
    for (size_t i = 0; read && i <= merge->request->folder_count; i++) {
        const CatalogEntry *entry = catalog_find(&merge->catalogs[i], subject->task, subject->gpu);
        if (!entry || !entry->journal_path)
            continue;
        SCOPED(json_free) cJSON *runs = cJSON_CreateArray();
        /* An earlier merge's shards must not stand in for one that is missing from this. */
        read = journal_union_add(all, entry->journal_path, runs, error) &&
               (i == merge->request->folder_count || note_shards(&shards, runs, entry->journal_path, error));
        journal_count++;
    }
    json_set_integer(line, "journals", journal_count);
    note_gaps(merge, subject, &shards, line);
    digest_map_free(&shards.present);
    journal_union_settle(all);
    return read;
}

static bool merge_winners(Merge *merge, const CatalogEntry *subject, const JournalUnion *all, cJSON *line,
                          Error *error) {
    size_t count = 0;
    const Winners **inputs = arena_new(&merge->arena, merge->request->folder_count + 1, sizeof(Winners *));
    /* The output's file comes first, so that it keeps any fields of its own. */
    for (size_t i = merge->request->folder_count + 1; i-- > 0;) {
        const CatalogEntry *entry = catalog_find(&merge->catalogs[i], subject->task, subject->gpu);
        if (entry)
            inputs[count++] = &entry->winners;
    }
    SCOPED(winners_free) Winners merged = merge_results(inputs, count, all);
    int64_t unsettled = 0;
    for (size_t i = 0; i < merged.count; i++)
        unsettled += merged.results[i]->provenance.of_shard;
    json_set_integer(line, "results", (int64_t)merged.count);
    json_set_integer(line, "unsettled", unsettled);
    Output *journal = json_number(line, "journals", 0) > 0 ? add_output(merge, &journal_format, subject) : NULL;
    bool printed = !journal || journal_union_print(all, &merged, journal->path, &journal->content, error);
    Output *winners = printed && merged.count ? add_output(merge, &winners_format, subject) : NULL;
    return printed && (!winners || winners_print(&merged, winners->path, &winners->content, error));
}

/* Whether the output has files of this task that could not be read, and so must not be replaced. */
static bool is_damaged(Merge *merge, const CatalogEntry *subject) {
    const MergeRequest *request = merge->request;
    StorePaths paths = store_paths(&merge->arena, request->out, subject->gpu, subject->task);
    return request->damage && !catalog_find(&merge->catalogs[request->folder_count], subject->task, subject->gpu) &&
           (file_exists(paths.winners) || file_exists(paths.journal));
}

static bool merge_task(Merge *merge, const CatalogEntry *subject, Error *error) {
    cJSON *line = json_push(merge->summary, cJSON_CreateObject());
    json_set_string(line, "task", subject->task);
    json_set_string(line, "gpu", subject->gpu);
    JournalUnion *all = journal_union_create();
    bool merged = merge_journals(merge, subject, all, line, error) && merge_winners(merge, subject, all, line, error);
    journal_union_free(all);
    return merged;
}

static bool read_inputs(Merge *merge, Error *error) {
    const MergeRequest *request = merge->request;
    for (size_t i = 0; i < request->folder_count; i++) {
        if (!catalog_read(&merge->catalogs[i], request->folders[i], request->damage, error))
            return false;
        if (!merge->catalogs[i].count)
            text_format(&merge->gaps, "\n  %s %s", request->folders[i],
                        file_is_folder(request->folders[i]) ? "holds no results" : "is not a folder of results");
    }
    return !file_exists(request->out) || error_set(error, STATUS_BAD_INPUT, "%s is not a folder", request->out);
}

/* Each task and GPU of the inputs, once. */
static CatalogEntry *list_subjects(Merge *merge, size_t *count) {
    size_t total = 0;
    for (size_t i = 0; i < merge->request->folder_count; i++)
        total += merge->catalogs[i].count;
    CatalogEntry *subjects = arena_new(&merge->arena, total, sizeof *subjects);
    for (size_t i = 0, at = 0; i < merge->request->folder_count; i++)
        for (size_t j = 0; j < merge->catalogs[i].count; j++)
            subjects[at++] = merge->catalogs[i].entries[j];
    qsort(subjects, total, sizeof *subjects, catalog_order);
    *count = 0;
    for (size_t i = 0; i < total; i++)
        if (!*count || catalog_order(&subjects[*count - 1], &subjects[i]))
            subjects[(*count)++] = subjects[i];
    return subjects;
}

/* A run that has a journal open would go on writing to the file that the merge replaced. */
static bool exclude_runs(Merge *merge, const CatalogEntry *subject, Error *error) {
    const char *path = format_path(&journal_format, &merge->arena, merge->request->out, subject->gpu, subject->task);
    if (!file_exists(path))
        return true;
    int lock = journal_exclude_runs(path, error);
    if (lock >= 0)
        ARRAY_PUSH(merge->locks, merge->lock_count, merge->lock_capacity, lock);
    return lock >= 0;
}

static bool plan_outputs(Merge *merge, Error *error) {
    const MergeRequest *request = merge->request;
    size_t count = 0;
    const CatalogEntry *subjects = list_subjects(merge, &count);
    bool sound = true;
    for (size_t i = 0; sound && i < count; i++)
        sound = exclude_runs(merge, &subjects[i], error);
    sound = sound && catalog_read(&merge->catalogs[request->folder_count], request->out, request->damage, error);
    for (size_t i = 0; sound && i < count; i++)
        sound = is_damaged(merge, &subjects[i]) || merge_task(merge, &subjects[i], error);
    if (!sound || !merge->gaps.length)
        return sound;
    if (!request->partial || !count)
        return error_set(error, STATUS_BAD_INPUT, "nothing was merged%s:%s",
                         count ? "; --partial merges what there is" : "", merge->gaps.data);
    warn_user("the merge is incomplete:%s", merge->gaps.data);
    return true;
}

/* Every draft is on the disk before the first takes its place, so a full disk leaves the folder as it was. */
static bool write_outputs(const Merge *merge, Error *error) {
    bool written = true;
    for (size_t i = 0; written && i < merge->output_count; i++) {
        const Output *output = &merge->outputs[i];
        written =
            file_is_folder(output->path)
                ? error_set(error, STATUS_BAD_INPUT, "cannot write %s: it is a folder", output->path)
                : file_replace(output->draft_path, output->content.data, output->content.length, FILE_DURABLE, error);
    }
    for (size_t i = 0; i < merge->output_count; i++) {
        const Output *output = &merge->outputs[i];
        if (written && rename(output->draft_path, output->path) != 0)
            written = error_set(error, STATUS_BAD_INPUT, "cannot write %s: %s", output->path, strerror(errno));
        if (!written)
            unlink(output->draft_path);
    }
    return written;
}

cJSON *merge_folders(const MergeRequest *request, Error *error) {
    Merge merge = {.request = request, .summary = cJSON_CreateArray()};
    merge.catalogs = arena_new(&merge.arena, request->folder_count + 1, sizeof *merge.catalogs);
    if (!read_inputs(&merge, error) || !plan_outputs(&merge, error) || !write_outputs(&merge, error)) {
        cJSON_Delete(merge.summary);
        merge.summary = NULL;
    }
    for (size_t i = 0; i < merge.lock_count; i++)
        close(merge.locks[i]);
    for (size_t i = 0; i < merge.output_count; i++)
        text_free(&merge.outputs[i].content);
    for (size_t i = 0; i <= request->folder_count; i++)
        catalog_free(&merge.catalogs[i]);
    free(merge.locks);
    free(merge.outputs);
    text_free(&merge.gaps);
    arena_free(&merge.arena);
    return merge.summary;
}
