#include "schedule/history.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "store/winners.h"

/* Only this many of the latest related trials are passed on, which bounds memory however old a journal is. */
enum { REMEMBERED_LESSONS = 8192 };

typedef struct {
    Config config;
    double cost;
    size_t origin;
} Lesson;

typedef enum { GROUP_CURRENT, GROUP_STALE, GROUP_MIXED } GroupState;

typedef struct {
    Ledger *ledger;
    Search *search;
    const HistorySettings *settings;
    Instance *instance;
    cJSON *identity, *last_result;
    bool resuming; /* reading the venue's own journal */
    DigestMap groups, origins;
    Lesson *lessons; /* a ring */
    size_t lesson_count, unreadable_count;
} History;

static bool is_current_network(History *history, const cJSON *record, const Config *config, bool *current,
                               Error *error) {
    Arena arena = {0};
    Plan plan;
    bool planned = instance_plan_chosen(history->instance, config, json_get(record, "stages"), &arena, &plan, error);
    *current = planned && digest_equal(plan_key(&plan), json_digest_field(record, "plan_key"));
    arena_free(&arena);
    return planned;
}

/* Planning a million trials again would take minutes. Trials of one script and one set of sources stand or fall
 * together, so only the first of each such group is planned, unless the script has changed. */
static bool is_current(History *history, const cJSON *record, const Config *config, bool *current, Error *error) {
    if (json_get(record, "stages"))
        return is_current_network(history, record, config, current, error);
    Digest script = json_digest_field(record, "script"), sources = json_digest_field(record, "sources");
    Digest group = digest_add(digest_join(script, sources), json_string(record, "family", ""));
    size_t state = GROUP_MIXED;
    bool known = digest_map_get(&history->groups, group, &state);
    *current = state == GROUP_CURRENT;
    if (state != GROUP_MIXED)
        return true;
    Arena arena = {0};
    Plan plan;
    bool planned = instance_plan(history->instance, config, &arena, &plan, error);
    if (planned) {
        *current = digest_equal(plan_key(&plan), json_digest_field(record, "plan_key"));
        bool same_script = digest_equal(script, history->instance->space->digest);
        if (!known && (same_script || (plan.unit_count && !digest_equal(sources, plan_sources_digest(&plan)))))
            state = *current ? GROUP_CURRENT : GROUP_STALE;
        digest_map_put(&history->groups, group, state);
    }
    arena_free(&arena);
    return planned;
}

/* Whether its failure may be due to something that no key covers: a timeout, or the toolkit's headers. */
static bool deserves_another_try(const History *history, const cJSON *record, const Trial *trial) {
    if (trial->outcome == OUTCOME_COMPILE_ERROR)
        return strstr(trial->detail, "open source file") != NULL;
    if (trial->outcome == OUTCOME_HANG)
        return history->ledger->venue->stations[0].settings.kernel_timeout_s > json_number(record, "limit_s", INFINITY);
    return trial->outcome == OUTCOME_COMPILE_TIMEOUT &&
           history->settings->compile_timeout_s > json_number(record, "compile_s", INFINITY);
}

/* A search by time has no energies, but its spans can guide one by energy: an origin's costs are only compared with
 * each other. */
static double cost_of(const History *history, const cJSON *record, const Trial *trial) {
    Objective objective = objective_of(record) == OBJECTIVE_TIME ? OBJECTIVE_TIME : history->ledger->venue->objective;
    bool believed = trial->outcome == OUTCOME_TIMED && !json_flag(record, "below_floor");
    return believed ? objective_cost(objective, trial) : INFINITY;
}

static void learn(History *history, const cJSON *record, int family, const Trial *trial) {
    if (family < 0 || isinf(cost_of(history, record, trial)) || !history->lessons)
        return;
    Lesson *lesson = &history->lessons[history->lesson_count++ % REMEMBERED_LESSONS];
    *lesson = (Lesson){.config = {.family = (uint16_t)family},
                       .cost = cost_of(history, record, trial),
                       .origin = history->origins.count};
    config_approximate(&history->instance->space->families[family], json_get(record, "config"), &lesson->config);
    Digest origin = digest_join(json_digest_field(record, "context"), json_digest_field(record, "script"));
    if (!digest_map_get(&history->origins, origin, &lesson->origin))
        digest_map_put(&history->origins, origin, lesson->origin);
}

static bool take_trial(History *history, const cJSON *record, const Trial *trial, int64_t offset, Error *error) {
    Instance *instance = history->instance;
    int family = space_find_family(instance->space, json_string(record, "family", ""));
    bool same_context =
        history->resuming && digest_equal(json_digest_field(record, "context"), history->ledger->context);
    if (same_context && deserves_another_try(history, record, trial))
        return true;
    Config config = {0};
    bool current = same_context && instance_read_config(instance, record, &config);
    if (current && !is_current(history, record, &config, &current, error))
        return false;
    /* Even outside the present space, it may be the measurement of a binary that is inside. */
    if (same_context && ledger_index(history->ledger, current ? &config : NULL, record, trial, offset))
        search_observe(history->search, &config, cost_of(history, record, trial));
    if (!current)
        learn(history, record, family, trial);
    return true;
}

static bool visit(void *context, const cJSON *record, int64_t offset, Error *error) {
    History *history = context;
    const char *kind = json_string(record, "record", "");
    Error ignored;
    if (history->resuming && text_equal(kind, "result") && winners_compare(record, history->identity) == 0 &&
        winners_check_result(record, &ignored)) {
        cJSON_Delete(history->last_result);
        history->last_result = cJSON_Duplicate(record, true);
        cJSON_DeleteItemFromObjectCaseSensitive(history->last_result, "record");
    }
    if (!text_equal(kind, "trial") ||
        !text_equal(json_string(record, "stage", MAIN_STAGE), venue_stage(history->ledger->venue)))
        return true;
    Arena arena = {0};
    Decoder decoder = {.arena = &arena, .error = &ignored};
    Trial trial;
    trial_decode(&decoder, record, &trial);
    history->unreadable_count += decoder.failed && history->resuming;
    bool taken = decoder.failed || take_trial(history, record, &trial, offset, error);
    arena_free(&arena);
    return taken;
}

/* They only advise, so one that cannot be read is no reason to stop. */
static void read_other_journals(History *history) {
    Arena arena = {0};
    const char *own = path_resolve(&arena, history->ledger->journal->path);
    for (size_t i = 0; i < history->settings->folder_count; i++) {
        size_t count = 0;
        char **paths =
            format_find(&journal_format, &arena, history->settings->folders[i], history->instance->space->name, &count);
        for (size_t j = 0; j < count; j++) {
            const char *path = path_resolve(&arena, paths[j]);
            Error error;
            if (path && !(own && text_equal(path, own)) && !journal_read(path, visit, history, &error))
                warn_user("not starting from a journal: %s", error.message);
        }
    }
    arena_free(&arena);
}

bool history_load(Ledger *ledger, Search *search, const HistorySettings *settings, cJSON **last_result, Error *error) {
    History history = {.ledger = ledger,
                       .search = search,
                       .settings = settings,
                       .instance = ledger->venue->instance,
                       .identity = venue_identity(ledger->venue),
                       .lessons = settings->folder_count ? memory_new(REMEMBERED_LESSONS, sizeof(Lesson)) : NULL};
    /* The same GPU's lessons come last, and so are the ones kept. */
    read_other_journals(&history);
    history.resuming = true;
    bool loaded =
        journal_read(ledger->journal->path, visit, &history, error) && instance_check(history.instance, error);
    if (history.unreadable_count)
        warn_user("%s: skipped %zu trials with missing or damaged fields", ledger->journal->path,
                  history.unreadable_count);
    /* The search keeps the origins that it hears of first. */
    for (size_t age = 0; history.lessons && age < history.lesson_count && age < REMEMBERED_LESSONS; age++) {
        const Lesson *lesson = &history.lessons[(history.lesson_count - 1 - age) % REMEMBERED_LESSONS];
        search_prime(search, &lesson->config, lesson->cost, lesson->origin);
    }
    *last_result = history.last_result;
    cJSON_Delete(history.identity);
    digest_map_free(&history.groups);
    digest_map_free(&history.origins);
    free(history.lessons);
    return loaded;
}

static bool note_offset(void *context, const cJSON *record, int64_t offset, Error *error) {
    (void)error;
    HistoryIndex *index = context;
    if (text_equal(json_string(record, "record", ""), "trial"))
        ARRAY_PUSH(index->trials, index->count, index->capacity,
                   (struct IndexedTrial){json_digest_field(record, "context"), offset});
    return true;
}

bool history_index(HistoryIndex *index, const Journal *journal, Error *error) {
    return journal_read(journal->path, note_offset, index, error);
}

bool history_revisit(const HistoryIndex *index, const Ledger *ledger, JournalVisitor *visitor, void *context,
                     Error *error) {
    bool read = true;
    for (size_t i = 0; read && i < index->count; i++) {
        if (!digest_equal(index->trials[i].context, ledger->context))
            continue;
        cJSON *record = journal_record_at(ledger->journal, index->trials[i].offset, error);
        read = record && visitor(context, record, index->trials[i].offset, error);
        cJSON_Delete(record);
    }
    return read;
}

bool history_resume(Ledger *ledger, Search *search, const HistorySettings *settings, const HistoryIndex *index,
                    Error *error) {
    History history = {.ledger = ledger,
                       .search = search,
                       .settings = settings,
                       .instance = ledger->venue->instance,
                       .resuming = true};
    bool resumed = history_revisit(index, ledger, visit, &history, error) && instance_check(history.instance, error);
    digest_map_free(&history.groups);
    return resumed;
}
