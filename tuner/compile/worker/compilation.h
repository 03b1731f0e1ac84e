/* One run of NVRTC or of nvcc. */
#ifndef TUNEFORK_COMPILE_WORKER_COMPILATION_H
#define TUNEFORK_COMPILE_WORKER_COMPILATION_H

#include "model/plan.h"

/* What a worker keeps from one run of nvcc to the next. */
typedef struct NvccSession NvccSession;

typedef struct {
    NvccSession *session;
    Arena *arena;
    const Unit *unit; /* with its files */
    const char *target;
    const char *headers; /* the toolkit's folder; may be NULL */
    const char *nvcc;    /* may be NULL */
    const char *scratch; /* a folder for this run's workers, which may not exist yet */
    bool for_types;      /* PTX alone, with debugging information */
    bool is_unlinked;    /* functions of other sources may stay undefined, as it will not run */
    bool is_all_device;  /* for NVRTC: a function with no execution space is the device's */
} Compilation;

typedef struct {
    bool compiled;
    bool is_broken; /* the machine is at fault, not the unit; `log` says how */
    bool missing_file;
    const char *log, *ptx, *cubin;
    size_t cubin_bytes;
    /* Lowered names, in the order of the unit's kernels or symbols. `signatures` may be NULL. */
    const char **kernels, **signatures, **symbols;
    /* The files that it read besides the unit's: absolute, or in the toolkit's folder. */
    const char **headers;
    size_t header_count;
} Product;

/* With its patch level. */
const char *nvrtc_version(Arena *arena);
/* Such as "sm_75,sm_80". */
const char *nvrtc_architectures(Arena *arena);
Product nvrtc_compile(const Compilation *compilation);
Product nvcc_compile(const Compilation *compilation);
NvccSession *nvcc_session_create(void);
void nvcc_session_free(NvccSession *session);

#endif
