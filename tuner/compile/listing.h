/* Facts read from what the compiler writes: its log, with ptxas's report, and the PTX. */
#ifndef TUNEFORK_COMPILE_LISTING_H
#define TUNEFORK_COMPILE_LISTING_H

#include "model/binary.h"

/* Registers, spills, stack and static shared memory of the kernel with that lowered name. */
void listing_read_resources(const char *log, Kernel *kernel);
/* With its launch bounds. False when the PTX has no kernel of that lowered name. */
bool listing_read_parameters(const char *ptx, Arena *arena, Kernel *kernel);
/* The first few lines that warn, including ptxas's notes of lost performance. */
char *listing_warnings(const char *log, Arena *arena);
/* Whether a compile that failed did so for want of a header. The log has no number for that. */
bool listing_lacks_file(const char *log);
/* Whether NVRTC failed on a host's header, function or variable. */
bool listing_shows_host_code(const char *log);
/* The lowered name of a function or variable that relocatable PTX leaves for a linker to find, or NULL. */
const char *listing_undefined_symbol(const char *ptx, Arena *arena);
/* The log from its first error on, cut to what a person would read. */
char *listing_errors(const char *log, Arena *arena);

#endif
