/* What a nightly job is to do, read from a Lua file in the scripts' sandbox. Its paths start from the file's folder. */
#ifndef TUNEFORK_NIGHTLY_MANIFEST_H
#define TUNEFORK_NIGHTLY_MANIFEST_H

#include "nightly/subprocess.h"

typedef struct {
    const char *format, *path;
    Words options;
} ManifestExport;

typedef struct {
    const char *space;    /* a path, or a shipped script's name */
    const char *strategy; /* NULL for the default */
    Words shapes, precisions, options;
    int64_t budget; /* 0 when it gives none */
    double time_s;  /* 0 when it gives none */
    ManifestExport *exports;
    size_t export_count;
} ManifestTask;

typedef struct {
    const char *name, *gpu;
    int64_t shard_count;
    Words sbatch;
} ManifestArchitecture;

typedef struct {
    const char *path, *out; /* absolute; `out` is NULL when it gives none */
    bool uses_slurm;
    double time_s; /* for all the searches of one job; 0 when it gives none */
    double threshold_percent;
    ManifestTask *tasks;
    ManifestArchitecture *architectures; /* by name; at least one */
    size_t task_count, architecture_count;
} Manifest;

bool manifest_read(Manifest *manifest, const char *path, Arena *arena, Error *error);

#endif
