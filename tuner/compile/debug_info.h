/* What the compiler knows of types, read from the DWARF that -G adds to PTX. */
#ifndef TUNEFORK_COMPILE_DEBUG_INFO_H
#define TUNEFORK_COMPILE_DEBUG_INFO_H

#include "model/binary.h"

/* Sets the names, types and members of the parameters of the kernel that has that lowered name in this PTX. */
bool debug_info_read_parameters(const char *ptx, const char *lowered_name, Arena *arena, Kernel *kernel);
/* A variable as one member, whose `count` is that of its innermost elements. */
bool debug_info_read_variable(const char *ptx, const char *lowered_name, Arena *arena, Member *variable);

#endif
