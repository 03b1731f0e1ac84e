/* A stored winner can fail a later run's checks. If nothing else is valid then, it stays in the winners file, and only
 * the journal knows. */
#ifndef TUNEFORK_EXPORT_RETRACTION_H
#define TUNEFORK_EXPORT_RETRACTION_H

#include "export/catalogue.h"

/* Fails if the journal beside their winners file has such a last word on any of these choices, all of one GPU. */
bool retraction_check(const Choice *choices, size_t count, Error *error);

#endif
