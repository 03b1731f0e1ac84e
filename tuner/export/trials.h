/* The trials that a task's journals hold, on every GPU, for the exports that list them all. Each configuration appears
 * once a shape and precision, with its latest outcome. */
#ifndef TUNEFORK_EXPORT_TRIALS_H
#define TUNEFORK_EXPORT_TRIALS_H

#include "export/export.h"

/* `trial` is a journal's record, with its "gpu" and its run's "date" added and "validated" always there. */
typedef void TrialVisitor(void *context, const cJSON *trial);

/* Fails when there is none. */
bool trials_visit(const ExportRequest *request, TrialVisitor *visit, void *context, Error *error);

#endif
