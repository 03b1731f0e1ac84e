/* Serving a sweep of shapes with few configurations. */
#ifndef TUNEFORK_EXPORT_COVER_H
#define TUNEFORK_EXPORT_COVER_H

#include "export/export_set.h"

/* Gives the choices of each GPU and precision as few configurations as a greedy set cover finds. A configuration must
 * have been vetted in the finals at some shape, and serves a shape only where it was validated and timed within the
 * loss. With no loss in the request, it does nothing. */
bool cover_apply(ExportSet *set, Error *error);

#endif
