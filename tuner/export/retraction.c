#include "export/retraction.h"

#include <string.h>

#include "store/journal.h"

typedef struct {
    DigestMap choice_of; /* by context and plan */
    const char **failures;
    Arena arena;
} Retractions;

static Digest measurement_key(const cJSON *with_context, const cJSON *with_plan) {
    return digest_join(json_digest_field(with_context, "context"), json_digest_field(with_plan, "plan_key"));
}

static bool visit(void *context, const cJSON *record, int64_t offset, Error *error) {
    (void)offset;
    (void)error;
    Retractions *found = context;
    size_t index = 0;
    /* A plan that never compiled says nothing of the binary that won. */
    if (json_get(record, "binary_key") && digest_map_get(&found->choice_of, measurement_key(record, record), &index))
        found->failures[index] =
            json_get(record, "detail") ? arena_string(&found->arena, json_string(record, "detail", "")) : NULL;
    return true;
}

bool retraction_check(const Choice *choices, size_t count, Error *error) {
    Retractions found = {0};
    found.failures = arena_new(&found.arena, count, sizeof *found.failures);
    for (size_t i = 0; i < count; i++)
        digest_map_put(&found.choice_of, measurement_key(json_get(choices[i].result, "provenance"), choices[i].entry),
                       i);
    int stem_length = (int)(strlen(choices->path) - strlen(winners_format.file_ending));
    const char *path = arena_format(&found.arena, "%.*s%s", stem_length, choices->path, journal_format.file_ending);
    bool sound = journal_read(path, visit, &found, error);
    for (size_t i = 0; i < count && sound; i++)
        if (found.failures[i])
            sound =
                error_set(error, STATUS_BAD_INPUT,
                          "the winner of %s at shape %s, %s failed a later check: %s; mend the kernel and tune again",
                          choices[i].instance->space->name, choices[i].instance->shape.name,
                          precision_names[choices[i].instance->precision], found.failures[i]);
    digest_map_free(&found.choice_of);
    arena_free(&found.arena);
    return sound;
}
