/* The toolkit's headers, which are the only files that NVRTC may read by itself. All of the user's come in a request:
 * one that the compiler found on disk would be in no key, and an edit to it would go unnoticed. */
#ifndef TUNEFORK_COMPILE_WORKER_TOOLKIT_H
#define TUNEFORK_COMPILE_WORKER_TOOLKIT_H

#include "base/memory.h"

/* Where cuda_fp16.h and its like are, if this machine has them: beside the NVRTC in use, or in the usual toolkit. */
const char *toolkit_find_headers(Arena *arena);

typedef struct {
    Arena *arena;
    const char *folder; /* of the headers; may be NULL */
    const char **names; /* of those read, from that folder; free the list */
    size_t count, capacity;
    const char *refused; /* a file outside it that the compiler asked for, or NULL */
} ToolkitReads;

/* Until it is called again with NULL, files opened for reading are noted in `reads`, or refused. A relative path
 * starts at the headers' folder. */
void toolkit_confine(ToolkitReads *reads);

#endif
