/* A unit's options, for nvcc. It hands its words to a shell and has options that run programs, while a script may do
 * neither, so only options that are known to concern the code pass. */
#ifndef TUNEFORK_COMPILE_NVCC_OPTIONS_H
#define TUNEFORK_COMPILE_NVCC_OPTIONS_H

#include "model/plan.h"

typedef struct {
    const char **words;
    size_t count;
    const char *macros; /* #define lines, for the -D options that a shell would not leave alone */
    bool is_relocatable;
} NvccOptions;

bool nvcc_options_read(const Unit *unit, Arena *arena, NvccOptions *options, Error *error);

#endif
