/* A compiled unit, and the file that holds it in the cache: a digest of the rest, a line of JSON, then the cubin. */
#ifndef TUNEFORK_MODEL_BINARY_H
#define TUNEFORK_MODEL_BINARY_H

#include "model/plan.h"
#include "model/pointee.h"

/* As far as PTX tells: a pointer is an integer there, and a structure is opaque. */
typedef enum { PASSED_INTEGER, PASSED_FLOAT, PASSED_OPAQUE, PASSED_KIND_COUNT } PassedKind;

typedef struct {
    PassedKind kind;
    int64_t bytes;
    const Pointee *pointee; /* NULL unless it points to one of those */
} KernelParameter;

typedef struct {
    const char *lowered_name;
    int64_t registers, spill_bytes, stack_bytes, static_shared_bytes;
    KernelParameter *parameters;
    size_t parameter_count;
} Kernel;

typedef struct {
    Kernel *kernels; /* in the order of the unit's */
    const char **lowered_symbols;
    size_t kernel_count, symbol_count;
    const char *warnings;  /* from the compiler's log */
    bool writes_variables; /* __device__ ones */
    const char **headers;  /* those of the toolkit that the compiler read */
    size_t header_count;
    Digest headers_digest;
    Digest code_digest; /* of what it does, whatever its symbols are called; see cubin.h */
    const char *cubin;
    size_t cubin_bytes;
} Binary;

bool binary_write(const char *path, const Binary *binary, Error *error);
/* Fails when the file is missing or damaged. `cubin` is left NULL unless it is asked for. */
bool binary_read(const char *path, bool with_cubin, Arena *arena, Binary *binary, Error *error);

/* Appends what is wrong, if a launch's arguments do not fit its kernel's parameters. If they do, it appends a line for
 * each tensor that is read as a type that may be a mistake. */
bool kernel_takes(const Kernel *kernel, const char *name, const Step *launch, Text *why);

#endif
