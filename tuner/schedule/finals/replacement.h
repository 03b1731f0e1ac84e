/* When a run may put its result in the place of a stored one. */
#ifndef TUNEFORK_SCHEDULE_FINALS_REPLACEMENT_H
#define TUNEFORK_SCHEDULE_FINALS_REPLACEMENT_H

#include "model/result.h"
#include "script/space.h"

/* Before a search: fails if `stored`, which is in `folder`, is of another script that is still there, or was validated
 * while the instance has no reference. */
bool replacement_check(const Result *stored, const Instance *instance, const char *folder, Error *error);
/* After the finals: whether `fresh` is to be stored. `still_stands` says that the stored winner is current and passed
 * them. Warns of whatever a user might not expect. */
bool replacement_is_due(const Result *stored, const Result *fresh, bool still_stands);

#endif
