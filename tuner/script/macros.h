/* Enough of the preprocessor to tell which files `#include MACRO` may name. It evaluates no condition, so it tries
 * every definition that a macro has anywhere. A file that it misses is one that the compiler is not allowed to read. */
#ifndef TUNEFORK_SCRIPT_MACROS_H
#define TUNEFORK_SCRIPT_MACROS_H

#include "base/text.h"

/* Zeroed but for `arena`, it is empty. */
typedef struct {
    Arena *arena;
    struct Macro *list;
    size_t count, capacity;
    /* Every name whose definitions an expansion looked for. */
    const char **consulted;
    size_t consulted_count, consulted_capacity;
} Macros;

/* `line` is what follows #define, or "NAME=VALUE". It must outlive the macros. */
void macros_define(Macros *macros, const char *line);
/* The names of files, without their quotes or brackets, that the rest of this line may stand for. */
const char **macros_expand_include(Macros *macros, const char *line, size_t *count);
void macros_free(Macros *macros);

#endif
