/* The source of a package's kernels, for people to read. It is never compiled again: in another translation unit, with
 * other headers and options, the same text can mean other arithmetic. */
#ifndef TUNEFORK_EXPORT_SOURCES_H
#define TUNEFORK_EXPORT_SOURCES_H

#include "export/package.h"

/* Appends comments of C++: how each cubin was compiled, and then each file once. */
void sources_write(Package *package, Text *output);

#endif
