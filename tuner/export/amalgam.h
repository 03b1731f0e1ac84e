/* A package's kernels as source for nvcc. Each unit is inlined whole into a namespace of its own, with its macros in
 * force there alone, so any number of units and of headers can share a program. */
#ifndef TUNEFORK_EXPORT_AMALGAM_H
#define TUNEFORK_EXPORT_AMALGAM_H

#include "export/package.h"

/* Appends the namespace NAME_kernels, with symbol(row) and built_flag(row) for each row of the symbols' table. */
void amalgam_write(Package *package, Text *output);

#endif
