/* Stored results, brought back to the script that they came from. */
#ifndef TUNEFORK_SCRIPT_STORED_H
#define TUNEFORK_SCRIPT_STORED_H

#include "model/result.h"
#include "script/space.h"

/* False, with a warning, if the script no longer has the result's dimensions. Tuning again never replaces such a
 * result, so it must not stop the rest. */
bool stored_fits(Space *space, const Result *result);
/* The instance at a result's shape and precision: on `device`, or with NULL on the device that it was measured on. */
Instance *stored_open(Space *space, const Result *result, const Device *device, Error *error);
/* Plans a result's winner, or another of its entries. The plan's rejection says if the script no longer allows it. */
bool stored_plan(Instance *instance, const cJSON *entry, Arena *arena, Plan *plan, Error *error);

#endif
