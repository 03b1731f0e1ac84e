/* Turns preprocessed CUDA C++ into PTX, without parsing again what the last variant began with.
 *
 * nvcc spends most of its time on headers, and has no precompiled ones. So its front end is held after the text that
 * variants share, and forked for each. A copy is in the state that a fresh run would reach, and so writes the same PTX.
 * Where it cannot be held, it simply runs to its end. */
#ifndef TUNEFORK_COMPILE_WORKER_FRONT_END_H
#define TUNEFORK_COMPILE_WORKER_FRONT_END_H

#include <sys/types.h>

#include "base/text.h"

/* Zeroed, it is stopped. */
typedef struct {
    pid_t process;
    int socket, log;
    Text parsed;
    off_t parsed_log_bytes;
} FrontEnd;

typedef struct {
    const char *const *command; /* compiles `name`.cup; the same for all calls until it is stopped */
    const char *folder, *name;
    const char *text;
    size_t shared_bytes; /* a guess at how much of it later variants will share */
} FrontEndJob;

/* Appends what the compiler says to `log`. Sets `error` only where the machine is at fault. */
bool front_end_compile(FrontEnd *front_end, const FrontEndJob *job, Text *log, Error *error);
void front_end_stop(FrontEnd *front_end);

#endif
