/* The folder of compiled units. Files are named by content and replaced atomically, so any number of runs can share
 * it; deleting any of it costs only time. */
#ifndef TUNEFORK_COMPILE_CACHE_H
#define TUNEFORK_COMPILE_CACHE_H

#include "base/json.h"

/* Tens of thousands of variants. */
#define CACHE_LIMIT_BYTES ((uint64_t)4 << 30)

char *cache_folder(Arena *arena);
Digest cache_key(const cJSON *request, const char *toolchain);
char *cache_path(Arena *arena, const char *folder, Digest key);
/* Marks a file as used now. */
void cache_touch(const char *path);
/* Deletes the files that were used longest ago until the rest fit, sparing any that a live run may be counting on. */
void cache_trim(const char *folder, uint64_t limit_bytes);

#endif
