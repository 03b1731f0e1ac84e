/* The cache's folder of compiled units. */
#ifndef TUNEFORK_COMPILE_CACHE_H
#define TUNEFORK_COMPILE_CACHE_H

#include "model/binary.h"

char *cache_folder(Arena *arena);
Digest cache_key(const cJSON *request, const char *toolchain);
char *cache_path(Arena *arena, const char *folder, Digest key);
/* Of these headers, which are absolute or in the toolkit's folder, as they are now. Which of them a unit reads is known
 * only once it is compiled, so they are in its file rather than its key. `known` remembers each from call to call. */
Digest cache_headers_digest(const char *folder, const char *const *names, size_t count, DigestMap *known);

#endif
