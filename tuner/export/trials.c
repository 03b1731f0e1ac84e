/* A first pass over a journal finds what is current and a second hands it on. Trials of one family that share their
 * kernel sources and measuring conditions stand or fall together: once one of them is measured again under others,
 * the rest describe a kernel that is no longer there. */
#include "export/trials.h"

#include <string.h>

#include "store/journal.h"

typedef struct {
    const ExportRequest *request;
    cJSON *trials;
    Arena arena;
    bool is_second_pass;
    const char *gpu, *date;
    DigestMap latest_offsets, latest_groups; /* by configuration; a group is the low half of its digest */
    DigestMap is_current;                    /* by group */
    size_t stale_count;
} Walk;

/* The task, or the stage whose problem the record names. */
static const Space *space_of(const Space *task, const cJSON *record) {
    const char *problem = json_string(record, "stage", "");
    for (size_t i = 0; i < task->stage_count; i++)
        if (text_starts_with(problem, task->stages[i].name) && problem[strlen(task->stages[i].name)] == '(')
            return &task->stages[i];
    return task;
}

static bool is_wanted(const ExportRequest *request, const cJSON *record) {
    const Space *space = space_of(request->space, record);
    int family = space_find_family(space, json_string(record, "family", ""));
    int precision = text_find(json_string(record, "precision", ""), precision_names, PRECISION_COUNT);
    if (space->is_template && space_find_guest(request->space) >= 0)
        return false;
    bool has_shape = !request->shape_count;
    const char *name = json_string(record, "shape", "");
    for (const Shape *shape = request->shapes; shape < request->shapes + request->shape_count; shape++)
        has_shape |= shape->range.dimension
                         ? range_covers_name(&shape->range, shape->name, name) ||
                               text_equal(shape_at(request->space, shape, shape->range.high).name, name)
                         : text_equal(shape->name, name);
    return has_shape && objective_of(record) == request->objective && family >= 0 && !space->excluded[family] &&
           cJSON_IsObject(json_get(record, "config")) && precision >= 0 &&
           (request->precisions[precision] || !export_precision_count(request));
}

static Digest key_of(const Walk *walk, const cJSON *record, const char *const *fields, size_t count) {
    Digest key = digest_add((Digest){0}, walk->gpu);
    for (size_t i = 0; i < count; i++)
        key = digest_add(key, json_string(record, fields[i], ""));
    return key;
}

static Digest group_key(size_t group) {
    return digest_bytes(&group, sizeof group);
}

static void hand_on(Walk *walk, const cJSON *record) {
    cJSON *trial = json_push(walk->trials, cJSON_Duplicate(record, true));
    json_set_string(trial, "gpu", walk->gpu);
    json_set_string(trial, "date", walk->date);
    json_set_bool(trial, "validated", !cJSON_IsFalse(json_get(record, "validated")));
}

static bool visit_record(void *context, const cJSON *record, int64_t offset, Error *error) {
    static const char *const identity[] = {"stage", "shape", "precision", "family"};
    static const char *const conditions[] = {"context", "family", "sources"};
    (void)error;
    Walk *walk = context;
    const char *kind = json_string(record, "record", "");
    if (json_get(record, "format"))
        walk->gpu = arena_string(&walk->arena, json_string(record, "gpu", ""));
    if (text_equal(kind, "run"))
        walk->date = arena_string(&walk->arena, json_string(record, "date", ""));
    if (!text_equal(kind, "trial") || !is_wanted(walk->request, record))
        return true;
    Digest key =
        digest_join(key_of(walk, record, identity, COUNT_OF(identity)), json_digest(json_get(record, "config")));
    size_t group = key_of(walk, record, conditions, COUNT_OF(conditions)).low, found = 0;
    if (!walk->is_second_pass) {
        if (digest_map_get(&walk->latest_groups, key, &found))
            digest_map_put(&walk->is_current, group_key(found), false);
        digest_map_put(&walk->is_current, group_key(group), true);
        digest_map_put(&walk->latest_groups, key, group);
        digest_map_put(&walk->latest_offsets, key, (size_t)offset);
    } else if (digest_map_get(&walk->latest_offsets, key, &found) && found == (size_t)offset) {
        if (digest_map_get(&walk->is_current, group_key(group), &found) && found)
            hand_on(walk, record);
        else
            walk->stale_count++;
    }
    return true;
}

bool trials_list(const ExportRequest *request, cJSON *trials, Error *error) {
    if (request->arch)
        return error_set(error, STATUS_BAD_INPUT,
                         "--arch does not apply to a list of trials, which names each one's GPU");
    Walk walk = {.request = request, .trials = trials, .gpu = "", .date = ""};
    size_t count = 0;
    char **paths = format_find(&journal_format, &walk.arena, request->folder, request->space->name, &count);
    bool done = true;
    for (size_t i = 0; done && i < 2 * count; i++) {
        walk.is_second_pass = i % 2;
        done = journal_read(paths[i / 2], visit_record, &walk, error);
    }
    if (walk.stale_count)
        warn_user("left out %zu trials of an earlier kernel or of other measuring conditions", walk.stale_count);
    digest_map_free(&walk.latest_offsets);
    digest_map_free(&walk.latest_groups);
    digest_map_free(&walk.is_current);
    arena_free(&walk.arena);
    return done && (trials->child ||
                    error_set(error, STATUS_BAD_INPUT,
                              "no journal under %s has such trials of %s; tune it first, or pass --from or --objective",
                              request->folder, request->space->name));
}
