/* Writes a script from another file. The writers are the Lua modules in import/. `script_path` is where the script will
 * be, so that it can name its other files from there. What a writer could not carry over is a warning, and a comment
 * in the script. */
#ifndef TUNEFORK_SCRIPT_DRAFT_H
#define TUNEFORK_SCRIPT_DRAFT_H

#include "model/plan.h"

typedef struct {
    const char *path, *task;
    const char *name, *database; /* the kernel's, and a compile_commands.json; either may be NULL */
    const char **folders, **options;
    size_t folder_count, option_count;
    /* Answers as compiler_reflect does. */
    cJSON *(*reflect)(void *context, const Unit *unit, Error *error);
    void *context;
} KernelDraft;

/* Whether the name is that of a T1 file rather than a script. */
bool draft_is_t1(const char *path);
/* Each returns the script's text, or NULL. */
const char *draft_from_t1(const char *path, const char *script_path, Arena *arena, Error *error);
const char *draft_from_kernel(const KernelDraft *kernel, const char *script_path, Arena *arena, Error *error);

#endif
