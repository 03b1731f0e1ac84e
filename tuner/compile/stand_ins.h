/* Kernels written for nvcc include a few of the host's C headers, which NVRTC cannot read. What device code uses from
 * them is built into NVRTC or is a few lines, so short stand-ins take their place. They keep such kernels
 * on the fast path, and working where there is no nvcc. */
#ifndef TUNEFORK_COMPILE_STAND_INS_H
#define TUNEFORK_COMPILE_STAND_INS_H

#include <stdbool.h>
#include <stddef.h>

enum { STAND_IN_COUNT = 18 };

bool stand_ins_have(const char *name);
/* Appends those whose names are not among the `count` files, and returns the new count. */
size_t stand_ins_add(const char **names, const char **texts, size_t count);

#endif
