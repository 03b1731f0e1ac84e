/* The parts of the CUDA toolkit that are not linked in: nvcc and the headers. */
#ifndef TUNEFORK_COMPILE_TOOLCHAIN_H
#define TUNEFORK_COMPILE_TOOLCHAIN_H

#include <sys/types.h>

#include "base/text.h"

/* On PATH, in $CUDA_HOME or in /usr/local/cuda; NULL if there is none. */
const char *toolchain_find_program(const char *name, Arena *arena);
/* $TUNEFORK_NVCC, where the empty text means none; or else the first on PATH, in $CUDA_HOME or in /usr/local/cuda. NULL
 * if there is none. */
const char *toolchain_find_nvcc(Arena *arena);
/* Such as "nvcc 13.0.88", or NULL if it does not run. */
const char *toolchain_nvcc_version(const char *nvcc, Arena *arena);
/* Starts a command in `folder`, which also takes its temporary files. It stays in the caller's process group, and so
 * ends with a worker that is stopped. `socket` is for the library `preload`, unless that is NULL. */
pid_t toolchain_start(const char *const *arguments, const char *folder, int output, int socket, const char *preload);
/* Whether it succeeded. */
bool toolchain_wait(pid_t process);
/* Both, appending all that it prints. */
bool toolchain_run(const char *const *arguments, const char *folder, Text *output);

/* The folder of cuda_fp16.h and its like: under `preferred_root`, which may be NULL, or in the usual toolkit. */
const char *toolchain_find_headers(const char *preferred_root, Arena *arena);
/* `folder` may be NULL. */
bool toolchain_has_header(const char *folder, const char *name);

#endif
