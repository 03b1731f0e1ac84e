/* One night's work, as steps that one process takes in turn or that a scheduler gives to separate jobs. They meet in
 * OUT/nightly/:
 *
 *   previous/          the winners as the last complete night left them
 *   baseline/          the winners that every night is held to; see baseline.h
 *   shards/ARCH/I-of-N each shard's results, from which it resumes
 *   tonight/           logs, and STEP.done for each step that ran to its end, with what failed in it
 *
 * A task that fails is noted and the step goes on; a step fails only when interrupted or unable to write. */
#ifndef TUNEFORK_NIGHTLY_NIGHT_H
#define TUNEFORK_NIGHTLY_NIGHT_H

#include "base/json.h"
#include "nightly/manifest.h"

typedef struct {
    Manifest manifest;
    Arena *arena;
} Night;

typedef enum {
    ROLE_WHOLE,  /* search and finals together */
    ROLE_SHARD,  /* one part of the search */
    ROLE_FINALS, /* the merge of the shards, and the finals among them all */
} StepRole;

typedef struct {
    StepRole role;
    const ManifestArchitecture *architecture;
    int64_t shard;
} NightStep;

/* OUT/nightly/NAME */
const char *night_path(const Night *night, const char *name);
/* `time_s` is 0 for no limit. */
Words night_tune_command(const Night *night, const NightStep *step, const ManifestTask *task, double time_s);
/* `is_fresh` says that the task ran well on every GPU, so that whatever is still stale is not the night's. */
Words night_export_command(const Night *night, const ManifestTask *task, const ManifestExport *export, bool is_fresh);

/* Keeps a second night out of the folder. Returns a descriptor to close, or -1. */
int night_claim(const Night *night, Error *error);
/* Notes the stored results, and clears away the last night's logs. */
bool night_begin(const Night *night, Error *error);
/* Takes each task through a step, within `time_s` unless that is 0. */
bool night_take_step(const Night *night, const NightStep *step, double time_s, Error *error);
/* Exports, compares and writes the reports. `role` is that of the steps that came last: whole, or finals. */
bool night_conclude(const Night *night, StepRole role, Error *error);
/* Prints the conclusion. A failed step or a regression gives STATUS_NO_RESULT. */
bool night_tell(const Night *night, Error *error);
/* All of the above, on this machine. */
bool night_run_here(const Night *night, Error *error);

/* For the files that implement the above. */
const char *night_step_name(const Night *night, const NightStep *step);
const char *night_done_path(const Night *night, const NightStep *step);
/* Whether this machine takes a step for the architecture: not if an earlier one names the same GPUs. */
bool night_runs_here(const Night *night, const ManifestArchitecture *architecture);

#endif
