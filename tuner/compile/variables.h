/* Whether compiled code keeps state in __device__ variables, which all launches from its module share. */
#ifndef TUNEFORK_COMPILE_VARIABLES_H
#define TUNEFORK_COMPILE_VARIABLES_H

#include <stdbool.h>

/* PTX does not mark a variable as const, so its address is followed through the registers. An address that is stored
 * or passed on counts as written to; a table that is only loaded from does not. */
bool variables_are_written(const char *ptx);

#endif
