/* The #include lines of a unit's files, as a compiler is to see them. */
#ifndef TUNEFORK_COMPILE_INCLUDES_H
#define TUNEFORK_COMPILE_INCLUDES_H

#include "model/plan.h"

typedef struct {
    SourceFile *files;
    size_t count, capacity;
} SourceFiles;

typedef struct {
    /* What a file at this position is included as, with its quotes or brackets. */
    const char *(*spell)(const SourceFiles *all, size_t position, Arena *arena);
    /* If not NULL, headers that it lacks are left as they are, so that an error names the line that includes them. */
    const char *toolkit_folder;
} IncludeRules;

/* A macro that the source mentions is the source's own: the toolkit's and the system's headers must not see it, since
 * they have templates and variables called T, B or block_size too. So each is included through a small file that sets
 * those macros aside. Returns the unit's files and then those; free `files`. */
SourceFiles includes_arrange(const Unit *unit, IncludeRules rules, Arena *arena);

#endif
