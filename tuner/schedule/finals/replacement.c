#include "schedule/finals/replacement.h"

#include "base/file.h"

static bool have_same_text(const char *left_path, const char *right_path) {
    SCOPED(text_free) Text left = {0}, right = {0};
    Error ignored;
    return file_read_text(left_path, MEGABYTES(16), &left, &ignored) &&
           file_read_text(right_path, MEGABYTES(16), &right, &ignored) && text_equal(left.data, right.data);
}

/* NULL for this script itself, edited, renamed or copied. */
static const char *find_other_script(const Provenance *stored, const Space *space, const char *folder, Arena *arena) {
    if (digest_equal(stored->script, space->digest))
        return NULL;
    const char *other =
        path_resolve(arena, *stored->space_path ? path_join(arena, folder, stored->space_path)
                                                : path_join(arena, path_folder(arena, space->path), stored->space));
    return other && file_exists(other) && !have_same_text(other, space->path) ? other : NULL;
}

bool replacement_check(const Result *stored, const Instance *instance, const char *folder, Error *error) {
    const Space *space = instance->space;
    const char *precision = precision_names[stored->precision];
    SCOPED(arena_free) Arena arena = {0};
    const char *other = find_other_script(&stored->provenance, space, folder, &arena);
    if (other)
        return error_set(
            error, STATUS_BAD_INPUT,
            "%s has the result of another script for the task %s at shape %s, %s: %s; give %s a `name` of its "
            "own or another --out, or pass --replace",
            folder, space->name, stored->shape, precision, other, space->path);
    return instance->problem.has_reference || !stored->validated ||
           error_set(error, STATUS_BAD_INPUT,
                     "%s has a validated result for %s at shape %s, %s, which an unvalidated one would "
                     "replace; choose another --out, or pass --replace",
                     folder, space->name, stored->shape, precision);
}

bool replacement_is_due(const Result *stored, const Result *fresh, bool still_stands) {
    const Provenance *old = &stored->provenance, *new = &fresh->provenance;
    if (new->of_shard && !old->of_shard && !stored->provisional) {
        bool is_kept = still_stands && result_status(stored) < RESULT_STALE;
        if (!fresh->provisional)
            warn_user(is_kept ? "shape %s: the stored result for the whole space stays; a run without --shard holds "
                                "the finals among all the trials"
                              : "shape %s: the stored result for the whole space no longer stands, so this shard's "
                                "takes its place",
                      fresh->shape);
        if (is_kept || fresh->provisional)
            return false;
    }
    if (!text_equal(old->space, new->space) && !digest_equal(old->script, new->script))
        warn_user("shape %s: the result of %s takes the place of that of %s", fresh->shape, new->space, old->space);
    return true;
}
