/* The names of a night's files and steps. */
#include "nightly/night.h"

const char *night_path(const Night *night, const char *name) {
    return arena_format(night->arena, "%s/nightly/%s", night->manifest.out, name);
}

const char *night_step_name(const Night *night, const NightStep *step) {
    if (step->role == ROLE_SHARD)
        return arena_format(night->arena, "%s.shard-%d", step->architecture->name, (int)step->shard);
    return arena_format(night->arena, "%s%s", step->architecture->name, step->role == ROLE_FINALS ? ".finals" : "");
}

const char *night_done_path(const Night *night, const NightStep *step) {
    return night_path(night, arena_format(night->arena, "tonight/%s.done", night_step_name(night, step)));
}

bool night_runs_here(const Night *night, const ManifestArchitecture *architecture) {
    const ManifestArchitecture *first = night->manifest.architectures;
    while (!text_equal(first->gpu, architecture->gpu))
        first++;
    return first == architecture;
}
