/* The trials that a task's journals hold, on every GPU, for the exports that list them all. Each configuration appears
 * once a shape and precision, with its latest outcome. */
#ifndef TUNEFORK_EXPORT_TRIALS_H
#define TUNEFORK_EXPORT_TRIALS_H

#include "export/export.h"

/* Appends journal records to the list `trials`, each with its "gpu" and its run's "date" added and "validated" always
 * there. Fails when there is none. */
bool trials_list(const ExportRequest *request, cJSON *trials, Error *error);

#endif
