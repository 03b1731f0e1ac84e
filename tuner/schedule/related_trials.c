#include "schedule/related_trials.h"

#include <math.h>
#include <stdlib.h>

#include "base/file.h"

/* Only this many are passed on, which bounds a search's cost however long the journals are. */
enum { PRIMED_LIMIT = 8192, CACHE_SLOTS = 2 * PRIMED_LIMIT };

/* A trial as read from its journal, kept since each shape of a sweep wants much the same ones. */
typedef struct {
    const JournalIndex *index;
    int64_t offset;
    Config config;
    double cost; /* infinite if it is of no use */
    Digest origin;
} Related;

struct RelatedTrials {
    const JournalIndex *own;
    const char **folders;
    JournalIndex *others;
    size_t folder_count, other_count, other_capacity;
    Related *cache; /* NULL until the first use */
    Arena arena;
};

RelatedTrials *related_trials_create(const JournalIndex *own, const char **folders, size_t folder_count) {
    RelatedTrials *related = memory_new(1, sizeof *related);
    *related = (RelatedTrials){.own = own, .folders = folders, .folder_count = folder_count};
    return related;
}

void related_trials_free(RelatedTrials *related) {
    for (size_t i = 0; i < related->other_count; i++)
        journal_index_free(&related->others[i]);
    free(related->others);
    free(related->cache);
    arena_free(&related->arena);
    free(related);
}

/* They only advise, so one that cannot be read is no reason to stop. */
static void index_others(RelatedTrials *related, const char *task) {
    const char *own = path_resolve(&related->arena, related->own->file.path);
    for (size_t i = 0; i < related->folder_count; i++) {
        size_t count = 0;
        char **paths = format_find(&journal_format, &related->arena, related->folders[i], task, &count);
        for (size_t j = 0; j < count; j++) {
            const char *path = path_resolve(&related->arena, paths[j]);
            if (!path || (own && text_equal(path, own)))
                continue;
            JournalIndex index = {0};
            Error error;
            if (!journal_index_update(&index, path, NULL, NULL, &error))
                warn_user("not starting from a journal: %s", error.message);
            ARRAY_PUSH(related->others, related->other_count, related->other_capacity, index);
        }
    }
}

static Related read_related(const JournalIndex *index, int64_t offset, const Testbed *testbed) {
    const Space *space = testbed->instance->space;
    SCOPED(json_free) cJSON *record = journal_record_at(&index->file, offset, &(Error){0});
    ResultEntry entry = result_entry(record);
    int family = space_find_family(space, entry.family);
    /* A search by time has no energies, but its spans can guide one by energy: an origin's costs are only compared with
     * each other. */
    double cost =
        objective_cost(objective_of(record) == OBJECTIVE_TIME ? OBJECTIVE_TIME : testbed->objective, &entry.trial);
    Related related = {index,
                       offset,
                       {.family = (uint16_t)family},
                       family >= 0 && cost > 0 ? cost : INFINITY,
                       digest_join(json_digest_field(record, "context"), json_digest_field(record, "script"))};
    if (family >= 0)
        config_approximate(&space->families[family], entry.config, &related.config);
    return related;
}

static bool was_resumed(const TrialIndex *trials, const JournalIndex *index, const IndexedTrial *trial,
                        const Config *config) {
    const TrialEntry *entry =
        digest_equal(index->contexts[trial->context].key, trials->context) ? trial_index_find(trials, config) : NULL;
    return entry && entry->binary_key.low == trial->binary;
}

/* The search keeps the origins that it hears of first, so this GPU's latest trials lead. */
void related_trials_prime(RelatedTrials *related, const TrialIndex *trials, Search *search) {
    if (!related->cache) {
        related->cache = memory_new(CACHE_SLOTS, sizeof(Related));
        index_others(related, trials->testbed->instance->space->name);
    }
    SCOPED(digest_map_free) DigestMap origins = {0};
    size_t primed_count = 0;
    for (size_t source = related->other_count + 1; source-- > 0;) {
        const JournalIndex *index = source == related->other_count ? related->own : &related->others[source];
        for (size_t i = index->trial_count; i-- > 0 && primed_count < PRIMED_LIMIT;) {
            const IndexedTrial *trial = &index->trials[i];
            Related *slot = &related->cache[i % CACHE_SLOTS];
            if (!trial->can_guide)
                continue;
            if (slot->index != index || slot->offset != trial->offset)
                *slot = read_related(index, trial->offset, trials->testbed);
            if (isinf(slot->cost) || (index == related->own && was_resumed(trials, index, trial, &slot->config)))
                continue;
            size_t origin = 0;
            digest_map_enrol(&origins, slot->origin, &origin);
            search_prime(search, &slot->config, slot->cost, origin);
            primed_count++;
        }
    }
}
