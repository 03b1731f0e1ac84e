/* Other shapes at which the script allows one variant, an entry with a "family" and a "config". */
#ifndef TUNEFORK_SCRIPT_RESIZE_H
#define TUNEFORK_SCRIPT_RESIZE_H

#include "script/space.h"

/* As close to half a million elements as halving the dimensions comes, with no reference. NULL when it is there
 * already, or none can be halved. */
Instance *resize_smaller(const Instance *original, const cJSON *entry);

/* The least that it allows, small primes, and just off a moderate shape: sizes that no tile or vector divides. Each has
 * its reference, and differs from the others and from the original. Returns their number. */
enum { RESIZE_AWKWARD_LIMIT = 5 };
size_t resize_awkwardly(const Instance *original, const cJSON *entry, Instance *found[RESIZE_AWKWARD_LIMIT]);

#endif
