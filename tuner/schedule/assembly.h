/* From each part's variants to a whole network. What is fastest alone need not be fastest in place, so the leaders of
 * all parts are timed inside whole graphs, step by step: the second best of every part in one graph, the third in
 * another. The outcome is validated and timed as a whole, and becomes the layout's trial if it is better. */
#ifndef TUNEFORK_SCHEDULE_ASSEMBLY_H
#define TUNEFORK_SCHEDULE_ASSEMBLY_H

#include "schedule/layout.h"
#include "schedule/sanitize.h"

/* Gives each of these complete layouts a trial with its parts' best, unless the one that it has is better. */
bool assembly_of_leaders(Layouts *layouts, Layout **list, size_t count, Error *error);
/* Tries `depth` variants of each part of a complete layout in place, unless those are the ones that it tried last. */
bool assembly_in_place(Layouts *layouts, Layout *layout, size_t depth, Error *error);
/* Vets the variants of a layout's trial, and replaces those of stages that fail by the next best until all pass. The
 * trial no longer stands if that comes to nothing. */
bool assembly_vet(Layouts *layouts, Layout *layout, Sanitizing sanitizing, Error *error);

#endif
