#include "store/archive.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"

/* Less costs a run some milliseconds, and lets an edit be taken back without measuring again. */
#define LEAST_DEAD_BYTES MEGABYTES(1)
#define BATCH_BYTES MEGABYTES(4)
/* Two cache modes by two timers, which a trial does not name. */
enum { CONTEXTS_KEPT = 4 };

typedef struct {
    int64_t offset;
    size_t length;
} Extent;

typedef struct {
    Extent *extents;
    size_t count, capacity, bytes;
} Dead;

static Digest key_of(uint64_t high, uint64_t low) {
    const uint64_t halves[] = {high, low};
    return digest_bytes(halves, sizeof halves);
}

/* A family's trials of one text of its sources are dead once any of them has been measured again from another. */
static void find_dead_editions(const JournalIndex *index, const Winners *winners, DigestMap *is_dead) {
    SCOPED(digest_map_free) DigestMap latest_editions = {0};
    for (size_t i = 0, earlier = 0; i < index->trial_count; i++) {
        const IndexedTrial *trial = &index->trials[i];
        if (trial->binary && digest_map_get(&latest_editions, key_of(trial->context, trial->variant), &earlier))
            digest_map_put(is_dead, key_of(0, earlier), true);
        if (trial->binary)
            digest_map_put(&latest_editions, key_of(trial->context, trial->variant), trial->edition);
        digest_map_put(is_dead, key_of(0, trial->edition), false);
    }
    /* After an edit is taken back, the winners are of an earlier edition. */
    for (size_t i = 0; i < winners->count; i++) {
        const Result *result = winners->results[i];
        for (size_t j = 0; j < result->entry_count; j++) {
            const IndexedTrial *verdict = journal_index_verdict(index, result, &result->entries[j]);
            if (verdict)
                digest_map_put(is_dead, key_of(0, verdict->edition), false);
        }
    }
}

/* For each context, whether a winner has it or it is among the last that were used at its shape. */
static bool *find_live_contexts(const JournalIndex *index, const Winners *winners) {
    bool *is_live = memory_new(index->context_count, sizeof *is_live);
    SCOPED(digest_map_free) DigestMap kept_counts = {0};
    for (size_t i = index->trial_count; i-- > 0;) {
        const IndexedContext *context = &index->contexts[index->trials[i].context];
        size_t kept_count = 0;
        if (context->last != i)
            continue;
        digest_map_get(&kept_counts, context->label, &kept_count);
        digest_map_put(&kept_counts, context->label, kept_count + 1);
        is_live[index->trials[i].context] = kept_count < CONTEXTS_KEPT;
    }
    for (size_t i = 0; i < winners->count; i++) {
        const IndexedTrial *trial = journal_index_first(index, winners->results[i]->provenance.context);
        if (trial)
            is_live[trial->context] = true;
    }
    return is_live;
}

static void add_dead(Dead *dead, int64_t offset, size_t length) {
    ARRAY_PUSH(dead->extents, dead->count, dead->capacity, (Extent){offset, length});
    dead->bytes += length;
}

static void find_dead(const JournalIndex *index, const Winners *winners, Dead *dead) {
    SCOPED(digest_map_free) DigestMap is_dead = {0}, later_subjects = {0};
    SCOPED(memory_free) bool *is_live = find_live_contexts(index, winners);
    find_dead_editions(index, winners, &is_dead);
    for (size_t i = 0, of_dead_edition = 0; i < index->trial_count; i++) {
        const IndexedTrial *trial = &index->trials[i];
        digest_map_get(&is_dead, key_of(0, trial->edition), &of_dead_edition);
        if (of_dead_edition || !is_live[trial->context])
            add_dead(dead, trial->offset, trial->length);
    }
    for (size_t i = index->result_count; i-- > 0;) {
        const IndexedResult *result = &index->results[i];
        if (!digest_map_enrol(&later_subjects, result->subject, &(size_t){0}))
            add_dead(dead, result->offset, result->length);
    }
}

static int by_offset(const void *left, const void *right) {
    const Extent *a = left, *b = right;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

static bool read_extent(const Journal *journal, int64_t offset, size_t length, Text *text, Error *error) {
    text->data = memory_reserve(text->data, &text->capacity, text->length + length + 1, 1);
    for (ssize_t got = 0; length; offset += got, length -= (size_t)got, text->length += (size_t)got) {
        got = TEMP_FAILURE_RETRY(pread(journal->descriptor, text->data + text->length, length, offset));
        if (got <= 0)
            return error_set(error, STATUS_BAD_INPUT, "cannot read %s: %s", journal->path,
                             got ? strerror(errno) : "it has become shorter");
    }
    return true;
}

/* The archive is on the disk before the journal loses anything. */
static bool move_dead(const JournalIndex *index, const Winners *winners, const Dead *dead, Error *error) {
    const Journal *journal = &index->file;
    SCOPED(arena_free) Arena arena = {0};
    SCOPED(journal_close) Journal archive = {0};
    SCOPED(text_free) Text live = {0}, batch = {0};
    const char *path = format_sibling(&arena, journal->path, &journal_format, ".archive.jsonl");
    bool moved = journal_open(&archive, path, winners->task, winners->gpu, error);
    int64_t end = 0;
    for (size_t i = 0; moved && i < dead->count; i++) {
        const Extent *extent = &dead->extents[i];
        moved = read_extent(journal, end, (size_t)(extent->offset - end), &live, error) &&
                read_extent(journal, extent->offset, extent->length, &batch, error);
        end = extent->offset + (int64_t)extent->length;
        if (moved && (batch.length >= BATCH_BYTES || i + 1 == dead->count)) {
            moved = journal_append_lines(&archive, &batch, error);
            batch.length = 0;
        }
    }
    return moved && journal_sync(&archive, error) &&
           read_extent(journal, end, (size_t)(index->cursor.offset - end), &live, error) &&
           file_replace(journal->path, live.data, live.length, FILE_DURABLE, error);
}

bool archive_dead_records(const JournalIndex *index, const Winners *winners, Error *error) {
    Dead dead = {0};
    if ((size_t)index->cursor.offset > LEAST_DEAD_BYTES)
        find_dead(index, winners, &dead);
    /* Waiting until half is dead keeps the cost of rewriting in proportion to what is appended. */
    bool is_due = dead.bytes > LEAST_DEAD_BYTES && 2 * dead.bytes > (size_t)index->cursor.offset;
    if (is_due)
        qsort(dead.extents, dead.count, sizeof *dead.extents, by_offset);
    bool done = !is_due || move_dead(index, winners, &dead, error);
    free(dead.extents);
    return done;
}
