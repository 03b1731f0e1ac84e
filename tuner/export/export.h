/* The formats of `tune export`. Each turns a request into the whole text of one file, or fails; it writes nothing. */
#ifndef TUNEFORK_EXPORT_EXPORT_H
#define TUNEFORK_EXPORT_EXPORT_H

#include "compile/compiler.h"
#include "model/objective.h"
#include "script/space.h"

typedef struct {
    Space *space;       /* families that were not asked for are excluded in it */
    const char *script; /* as the user named it */
    const char *folder; /* of the results */
    const char *name;   /* starts every name in generated code */
    /* With no shapes, no precisions or no architecture, all that are stored. */
    const Shape *shapes;
    size_t shape_count;
    bool precisions[PRECISION_COUNT];
    int64_t arch;
    bool skip_stale;
    const char *cache, *timer; /* whose results are preferred */
    Objective objective;       /* preferred too; only its trials are listed */
    double cover_loss; /* 0.05 lets a shape be 5% slower so that it shares a configuration; negative for winners only */
    bool allow_other_binaries; /* than those that were validated */
    CompilerSettings compiler;
} ExportRequest;

typedef bool ExportWriter(const ExportRequest *request, Text *output, Error *error);

typedef struct {
    const char *name;
    ExportWriter *write;
} ExportFormat;

/* Ends with a NULL name. */
extern const ExportFormat export_formats[];

ExportWriter export_c, export_cuda, export_torch, export_defines;
ExportWriter export_t4, export_csv;

static inline size_t export_precision_count(const ExportRequest *request) {
    size_t count = 0;
    for (size_t i = 0; i < PRECISION_COUNT; i++)
        count += request->precisions[i];
    return count;
}

#endif
