/* Folders for one run's use, under TMPDIR. A run that is killed cannot remove its own, so the next one does. */
#ifndef TUNEFORK_BASE_TEMPORARY_H
#define TUNEFORK_BASE_TEMPORARY_H

#include "base/error.h"
#include "base/memory.h"

/* An absolute path that no one can guess, and so make first. `kind` is a word for what it will hold. */
char *temporary_name(Arena *arena, const char *kind);
/* Makes that folder, unless it is there, and marks it as in use until this process ends. Removes the folders beside it
 * that no process has marked. */
bool temporary_claim(const char *path, Error *error);

#endif
