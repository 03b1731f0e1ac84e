/* From each part's variants to a whole network. What is fastest alone need not be fastest in place, so the leaders of
 * all parts are timed inside whole graphs, step by step: the second best of every part in one graph, the third in
 * another. The outcome is validated and timed as a whole, and becomes the sketch's trial if it is better. */
#ifndef TUNEFORK_SCHEDULE_NETWORK_ASSEMBLY_H
#define TUNEFORK_SCHEDULE_NETWORK_ASSEMBLY_H

#include "schedule/finals/sanitize.h"
#include "schedule/network/sketch.h"

/* Gives each of these complete sketches a trial with its parts' best, unless the one that it has is better. */
bool assembly_of_leaders(Sketches *sketches, Sketch **list, size_t count, Error *error);
/* Tries `depth` variants of each part of a complete sketch in place, unless those are the ones that it tried last. */
bool assembly_in_place(Sketches *sketches, Sketch *sketch, size_t depth, Error *error);
/* Vets the variants of a sketch's trial, and replaces those of stages that fail by the next best until all pass. The
 * trial no longer stands if that comes to nothing. */
bool assembly_vet(Sketches *sketches, Sketch *sketch, Sanitizing sanitizing, Error *error);
/* Gives a new trial, with its parts' best, to each sketch whose trial runs a variant that has failed since. */
bool assembly_mend(Sketches *sketches, Error *error);

#endif
