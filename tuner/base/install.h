/* Where the program finds its other parts: in a build folder, an installation or an unpacked bundle. */
#ifndef TUNEFORK_BASE_INSTALL_H
#define TUNEFORK_BASE_INSTALL_H

#include "base/memory.h"

const char *install_version(void);
/* The running program's own path. */
char *install_program(Arena *arena);
/* A shipped folder or file, such as "search_spaces", "kernels" or "reports/recorded". */
char *install_data(Arena *arena, const char *name);
/* The environment variable `override`, when set, names the worker instead. */
char *install_worker(Arena *arena, const char *name, const char *override);
/* $TUNEFORK_CACHE, or "tunefork" under $XDG_CACHE_HOME or ~/.cache. Where the variable names a public folder, and in
 * /tmp where none is set, it is "tunefork-cache-UID" there. */
char *install_cache(Arena *arena);
/* Whether anyone may write in the folder. */
bool install_is_public(const char *folder);

/* The .lua, .cu, .cuh, .html, .css, .js, .py and .in files under tuner/ and references/ are built in, and the
 * launcher's headers. */
typedef struct {
    const char *name; /* from the project's root, such as "tuner/graph/graph.lua" */
    const char *text;
} EmbeddedFile;

/* Ends with a NULL name. */
extern const EmbeddedFile embedded_files[];
/* NULL when there is none. */
const char *install_embedded(const char *name);

#endif
