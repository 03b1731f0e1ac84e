#include "store/journal_index.h"

#include <stdlib.h>

typedef struct {
    JournalIndex *index;
    JournalVisitor *visit;
    void *context;
} Update;

static size_t place_context(JournalIndex *index, const cJSON *record) {
    static const char *const label_keys[] = {"stage", "shape", "precision", "objective"};
    IndexedContext context = {.key = json_digest_field(record, "context"), .first = (uint32_t)index->trial_count};
    size_t position = 0;
    if (!digest_map_enrol(&index->context_positions, context.key, &position)) {
        index->trials[index->contexts[position].last].next = (uint32_t)index->trial_count;
    } else {
        for (size_t i = 0; i < COUNT_OF(label_keys); i++)
            context.label = digest_add(context.label, json_string(record, label_keys[i], ""));
        ARRAY_PUSH(index->contexts, index->context_count, index->context_capacity, context);
    }
    index->contexts[position].last = (uint32_t)index->trial_count;
    return position;
}

static void add_trial(JournalIndex *index, const cJSON *record, int64_t offset) {
    size_t position = place_context(index, record);
    IndexedContext *context = &index->contexts[position];
    int outcome = text_find(json_string(record, "outcome", ""), outcome_names, OUTCOME_COUNT);
    Digest sources = digest_join(context->key, json_digest_field(record, "sources"));
    IndexedTrial trial = {.offset = offset,
                          .variant = result_variant_key(record).low,
                          .plan = json_digest_field(record, "plan_key").low,
                          .binary = outcome < 0 ? 0 : json_digest_field(record, "binary_key").low,
                          .edition = digest_add(sources, json_string(record, "family", "")).low,
                          .length = (uint32_t)(index->cursor.offset - offset),
                          .context = (uint32_t)position,
                          .outcome = (uint8_t)outcome,
                          .can_guide = outcome == OUTCOME_TIMED && !json_flag(record, "below_floor") &&
                                       text_equal(json_string(record, "stage", "main"), "main")};
    context->has_failed_binary |= trial.binary && outcome != OUTCOME_TIMED;
    ARRAY_PUSH(index->trials, index->trial_count, index->trial_capacity, trial);
}

static bool add_record(void *context, const cJSON *record, int64_t offset, Error *error) {
    const Update *update = context;
    JournalIndex *index = update->index;
    const char *kind = json_string(record, "record", "");
    if (text_equal(kind, "trial")) {
        add_trial(index, record, offset);
        return true;
    }
    if (text_equal(kind, "result"))
        ARRAY_PUSH(index->results, index->result_count, index->result_capacity,
                   (IndexedResult){offset, (uint32_t)(index->cursor.offset - offset), result_subject(record)});
    return !update->visit || update->visit(update->context, record, offset, error);
}

bool journal_index_update(JournalIndex *index, const char *path, JournalVisitor *visit, void *context, Error *error) {
    if (!index->file.path && !journal_open_to_read(&index->file, path, error))
        return false;
    return !index->file.path ||
           journal_read_on(&index->file, &index->cursor, add_record, &(Update){index, visit, context}, error);
}

void journal_index_free(JournalIndex *index) {
    journal_close(&index->file);
    free(index->trials);
    free(index->contexts);
    free(index->results);
    digest_map_free(&index->context_positions);
    *index = (JournalIndex){0};
}

static const IndexedContext *find_context(const JournalIndex *index, Digest key) {
    size_t position = 0;
    return digest_map_get(&index->context_positions, key, &position) ? &index->contexts[position] : NULL;
}

const IndexedTrial *journal_index_first(const JournalIndex *index, Digest context) {
    const IndexedContext *found = find_context(index, context);
    return found ? &index->trials[found->first] : NULL;
}

static const IndexedTrial *journal_index_next(const JournalIndex *index, const IndexedTrial *trial) {
    return trial->next ? &index->trials[trial->next] : NULL;
}

bool journal_index_visit(const JournalIndex *index, Digest key, JournalVisitor *visit, void *context, Error *error) {
    bool read = true;
    for (const IndexedTrial *at = journal_index_first(index, key); read && at; at = journal_index_next(index, at)) {
        SCOPED(json_free) cJSON *record = journal_record_at(&index->file, at->offset, error);
        read = record && visit(context, record, at->offset, error);
    }
    return read;
}

const IndexedTrial *journal_index_verdict(const JournalIndex *index, const Result *result, const ResultEntry *entry) {
    const IndexedTrial *first = journal_index_first(index, result->provenance.context), *verdict = NULL;
    uint64_t binary = entry->binary_key.low;
    /* An entry may name only its plan. A plan that once did not compile says nothing of the binary that ran. */
    for (const IndexedTrial *at = entry->binary_key.low ? NULL : first; at; at = journal_index_next(index, at))
        binary = at->binary && at->plan == entry->plan_key.low ? at->binary : binary;
    for (const IndexedTrial *at = binary ? first : NULL; at; at = journal_index_next(index, at))
        verdict = at->binary == binary ? at : verdict;
    return verdict;
}

bool journal_index_has_failure(const JournalIndex *index, const Result *result) {
    const IndexedContext *context = find_context(index, result->provenance.context);
    return context && context->has_failed_binary;
}
