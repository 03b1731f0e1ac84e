#include "store/journal_union.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "store/store.h"

typedef enum { WEIGHT_NONE, WEIGHT_TIMING, WEIGHT_TIMEOUT, WEIGHT_FAILURE, WEIGHT_COUNT } Weight;
typedef enum { SUBJECT_PLAN, SUBJECT_BINARY, SUBJECT_COUNT } Subject;

typedef struct {
    const char *line;
    const char *run;  /* its run's date and digest, which sort as text; "" before any run */
    double elapsed_s; /* orders a run's records */
    Digest subjects[SUBJECT_COUNT];
    Weight weight;
    Digest finals_key; /* of a result, or of the result that it calls stale or failed */
    size_t position;   /* of its latest appearance, over all journals */
} Record;

struct JournalUnion {
    Record *records;
    size_t count, capacity, position;
    DigestMap by_line;
    DigestMap last_word; /* for each subject, the record that a reader would believe */
    Text repeats;
    Arena arena;
};

typedef struct {
    JournalUnion *all;
    cJSON *runs;
    const char *run;
    DigestMap timed_at; /* for each plan, the position of its latest timing */
    Text line;
} Reading;

JournalUnion *journal_union_create(void) {
    return memory_new(1, sizeof(JournalUnion));
}

void journal_union_free(JournalUnion *all) {
    free(all->records);
    digest_map_free(&all->by_line);
    digest_map_free(&all->last_word);
    text_free(&all->repeats);
    arena_free(&all->arena);
    free(all);
}

static Digest subject_of(Digest context, Digest key) {
    return digest_is_set(key) ? digest_join(context, key) : key;
}

static Weight weight_of(const cJSON *trial) {
    int outcome = text_find(json_string(trial, "outcome", ""), outcome_names, OUTCOME_COUNT);
    if (outcome == OUTCOME_HANG || outcome == OUTCOME_COMPILE_TIMEOUT)
        return WEIGHT_TIMEOUT;
    return outcome < 0 ? WEIGHT_NONE : outcome == OUTCOME_TIMED ? WEIGHT_TIMING : WEIGHT_FAILURE;
}

static int in_run_order(const void *left, const void *right) {
    const Record *a = left, *b = right;
    int order = a->run == b->run ? 0 : strcmp(a->run, b->run);
    if (!order && a->elapsed_s != b->elapsed_s)
        order = a->elapsed_s < b->elapsed_s ? -1 : 1;
    return order ? order : strcmp(a->line, b->line);
}

static Record describe(Reading *reading, const cJSON *json, Digest digest) {
    const char *kind = json_string(json, "record", "");
    Record record = {.line = reading->line.data, .elapsed_s = INFINITY};
    if (text_equal(kind, "run")) {
        reading->run =
            arena_format(&reading->all->arena, "%s %s", json_string(json, "date", ""), digest_text(digest).text);
        record.elapsed_s = -INFINITY;
        json_push(reading->runs, cJSON_Duplicate(json, true));
    } else if (text_equal(kind, "trial")) {
        record.elapsed_s = json_number(json, "elapsed_s", 0);
        record.subjects[SUBJECT_PLAN] =
            subject_of(json_digest_field(json, "context"), json_digest_field(json, "plan_key"));
        record.subjects[SUBJECT_BINARY] =
            subject_of(json_digest_field(json, "context"), json_digest_field(json, "binary_key"));
        record.weight = weight_of(json);
    } else if (text_equal(kind, "result")) {
        record.finals_key = result_finals_key(json);
    } else if (text_equal(kind, "stale") || text_equal(kind, "failed")) {
        record.finals_key = json_digest_field(json, "finals");
    }
    record.run = reading->run;
    return record;
}

static bool visit(void *context, const cJSON *json, int64_t offset, Error *error) {
    (void)error;
    Reading *reading = context;
    JournalUnion *all = reading->all;
    if (offset == 0)
        return true;
    reading->line.length = 0;
    json_print(&reading->line, json, JSON_COMPACT);
    Digest digest = digest_bytes(reading->line.data, reading->line.length);
    Record record = describe(reading, json, digest);
    size_t index = 0;
    if (digest_map_enrol(&all->by_line, digest, &index)) {
        record.line = arena_string(&all->arena, record.line);
        ARRAY_PUSH(all->records, all->count, all->capacity, record);
    }
    /* A repeat at the end of a merged journal follows a later run than its own. */
    if (strcmp(record.run, all->records[index].run) < 0)
        all->records[index].run = record.run;
    all->records[index].position = ++all->position;
    if (record.weight == WEIGHT_TIMING && digest_is_set(record.subjects[SUBJECT_PLAN]))
        digest_map_put(&reading->timed_at, record.subjects[SUBJECT_PLAN], all->position);
    return true;
}

bool journal_union_add(JournalUnion *all, const char *path, cJSON *runs, Error *error) {
    Reading reading = {.all = all, .runs = runs, .run = ""};
    size_t start = all->position;
    bool read = journal_read(path, visit, &reading, error);
    for (size_t i = 0, timed_at = 0; i < all->count; i++) {
        Record *record = &all->records[i];
        if (record->weight == WEIGHT_TIMEOUT && record->position > start &&
            digest_map_get(&reading.timed_at, record->subjects[SUBJECT_PLAN], &timed_at) && timed_at > record->position)
            record->weight = WEIGHT_NONE;
    }
    digest_map_free(&reading.timed_at);
    text_free(&reading.line);
    return read;
}

static const Record *last_word_on(const JournalUnion *all, Digest subject) {
    size_t index = 0;
    return digest_is_set(subject) && digest_map_get(&all->last_word, subject, &index) ? &all->records[index] : NULL;
}

static void let_speak(JournalUnion *all, size_t index) {
    for (size_t i = 0; i < SUBJECT_COUNT; i++)
        if (digest_is_set(all->records[index].subjects[i]))
            digest_map_put(&all->last_word, all->records[index].subjects[i], index);
}

static bool is_wrongly_overruled(const JournalUnion *all, const Record *record) {
    for (size_t i = 0; i < SUBJECT_COUNT; i++) {
        const Record *last = last_word_on(all, record->subjects[i]);
        if (last && last->weight < record->weight)
            return true;
    }
    return false;
}

void journal_union_settle(JournalUnion *all) {
    if (all->count)
        qsort(all->records, all->count, sizeof *all->records, in_run_order);
    for (size_t i = 0; i < all->count; i++)
        let_speak(all, i);
    for (Weight weight = WEIGHT_TIMING; weight < WEIGHT_COUNT; weight++) {
        for (size_t i = 0; i < all->count; i++) {
            if (all->records[i].weight == weight && is_wrongly_overruled(all, &all->records[i])) {
                let_speak(all, i);
                text_format(&all->repeats, "%s\n", all->records[i].line);
            }
        }
    }
}

void journal_union_judge(const JournalUnion *all, Result *result) {
    Digest context = result->provenance.context;
    for (const ResultEntry *entry = result->entries; entry < result->entries + result->entry_count; entry++) {
        const Record *on_plan = last_word_on(all, subject_of(context, entry->plan_key));
        /* A variant that was timed has compiled, whatever became of it on a slower machine. */
        const Record *on_binary =
            last_word_on(all, digest_is_set(entry->binary_key) || !on_plan ? subject_of(context, entry->binary_key)
                                                                           : on_plan->subjects[SUBJECT_BINARY]);
        if (!on_binary || on_binary->weight <= WEIGHT_TIMING || !result_entry_stands(entry))
            continue;
        SCOPED(json_free) cJSON *record = cJSON_Parse(on_binary->line);
        Trial trial = result_entry(record).trial;
        result_fail_entry(result, entry, trial.outcome, trial.detail);
    }
}

static bool print_record(Text *text, cJSON *record, const char *path, Error *error) {
    bool printed = journal_print(text, record, path, error);
    cJSON_Delete(record);
    return printed;
}

bool journal_union_print(const JournalUnion *all, const Winners *winners, const char *path, Text *text, Error *error) {
    bool printed = print_record(text, format_task_header(&journal_format, winners->task, winners->gpu), path, error);
    SCOPED(digest_map_free) DigestMap standing = {0};
    for (size_t i = 0; i < winners->count; i++)
        digest_map_put(&standing, winners->results[i]->finals_key, 0);
    for (size_t i = 0; i < all->count; i++)
        if (!digest_is_set(all->records[i].finals_key) || !digest_map_get(&standing, all->records[i].finals_key, NULL))
            text_format(text, "%s\n", all->records[i].line);
    text_add(text, text_string(&all->repeats));
    for (size_t i = 0; printed && i < winners->count; i++) {
        const Result *result = winners->results[i];
        printed =
            print_record(text, store_result_record(result), path, error) &&
            (!result->staleness || print_record(text, store_stale_record(result, result->staleness), path, error));
    }
    return printed;
}
