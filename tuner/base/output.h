/* Writing a file that the user has named, as with -o. */
#ifndef TUNEFORK_BASE_OUTPUT_H
#define TUNEFORK_BASE_OUTPUT_H

#include "base/text.h"

/* The path "-" is standard output. Without `force`, a file that is there is replaced only if it is empty, has these
 * very bytes, or starts as an export or a report of `tune` does. */
bool output_write(const char *path, const void *bytes, size_t length, bool force, Error *error);

#endif
