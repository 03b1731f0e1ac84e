/* The stored results that an export covers, each planned again from today's script and shown to be what was timed. */
#ifndef TUNEFORK_EXPORT_EXPORT_SET_H
#define TUNEFORK_EXPORT_EXPORT_SET_H

#include "export/export.h"
#include "script/staleness.h"
#include "store/store.h"

/* What is exported for one GPU, precision, and shape or piece of a range. */
typedef struct {
    const Winners *winners; /* all of its GPU */
    const char *journal_path;
    const Result *result;
    const ResultEntry *entry;
    const ResultPiece *piece; /* where it serves part of a range; else NULL */
    Instance *instance;
    Plan plan;
    double loss;         /* how much slower than the best, when it was chosen to cover a sweep */
    bool other_binaries; /* than those that were validated */
} Choice;

/* Choices are in the order of the GPUs' folders, so those of one GPU stand together. */
typedef struct {
    const ExportRequest *request;
    Choice *choices;
    size_t count, capacity;
    Winners *gpus;
    size_t gpu_count;
    cJSON *documents;      /* owns JSON for as long as the export lasts */
    const char *nvrtc;     /* the version that compiled the plans, once one has */
    LazyCompiler compiler; /* for telling what is stale */
    Arena arena;
} ExportSet;

/* Fails, saying what to run, when a result is missing, stale or failed. Free it even then. */
bool export_set_open(ExportSet *set, const ExportRequest *request, Error *error);
void export_set_free(ExportSet *set);

/* Leaves out the pieces of ranges, for a format that has no dispatch. */
bool export_set_drop_pieces(ExportSet *set, Error *error);

/* Where the choice is a guest, the best of the script's own families, if that passed every check; else NULL. */
const ResultEntry *export_set_beaten(const ExportSet *set, const Choice *choice);
/* The position after the last choice that has the GPU of the one at `first`. */
size_t export_set_gpu_end(const ExportSet *set, size_t first);
/* The name of its shape, or the sizes of its piece. */
const char *export_set_label(const Choice *choice, Arena *arena);
/* The command that tunes a choice's shape and precision again. */
const char *export_set_command(ExportSet *set, const Choice *choice);
/* Appends where the results come from, as lines that start with `margin` and are safe in a comment. */
void export_set_describe(ExportSet *set, const char *margin, Text *output);

#endif
