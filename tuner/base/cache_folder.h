/* Keeps the cache (see install_cache) the user's own, and within bounds. Its files are named by content and replaced
 * atomically, so any number of runs can share it; deleting any of it between runs costs only time. */
#ifndef TUNEFORK_BASE_CACHE_FOLDER_H
#define TUNEFORK_BASE_CACHE_FOLDER_H

#include <stdint.h>

#include "base/error.h"

/* Of each of its folders: tens of thousands of cubins. */
#define CACHE_LIMIT_BYTES ((uint64_t)4 << 30)

/* Call it before any use of the cache. Under a folder that anyone may write in, such as /tmp, it makes the cache
 * private, and fails if that is someone else's, who could have put cubins there. */
bool cache_folder_claim(Error *error);
/* Marks a file as used now. */
void cache_folder_touch(const char *path);
/* Deletes the files that were used longest ago until the rest fit, and the drafts that killed runs left. Spares all
 * that were used in the last `spared_s`, which a live run may be counting on, and any not named by a digest. */
void cache_folder_trim(const char *folder, uint64_t limit_bytes, int spared_s);

#endif
