/* A compiled unit, and the file that holds it in the cache: a digest of the rest, a line of JSON, then the cubin. */
#ifndef TUNEFORK_MODEL_BINARY_H
#define TUNEFORK_MODEL_BINARY_H

#include "model/plan.h"
#include "model/pointee.h"

/* As far as PTX tells: a pointer is an integer there, and a structure is opaque. */
typedef enum { PASSED_INTEGER, PASSED_FLOAT, PASSED_OPAQUE, PASSED_KIND_COUNT } PassedKind;

/* A number or a pointer within a parameter, where the compiler put it. */
typedef struct {
    const char *name, *type; /* such as "p.strides[1]" and "const float *" */
    int64_t offset_bytes, bytes;
    bool is_pointer, is_const;
    /* It, or what it points to, is `count` of these: 4 for a float4. Failing that, ELEMENT_TYPE_COUNT and its bytes. */
    ElementType element;
    int64_t count;
} Member;

/* The `type` of a member that is a tensor map, whatever the source calls it. */
#define MEMBER_TENSOR_MAP "CUtensorMap"

typedef struct {
    PassedKind kind;
    int64_t bytes;
    const Pointee *pointee; /* NULL unless it points to one of those */
    /* Only where the unit needs types. */
    const char *name, *type;
    Member *members;
    size_t member_count;
} KernelParameter;

typedef struct {
    const char *lowered_name;
    int64_t registers, spill_bytes, stack_bytes, static_shared_bytes;
    KernelParameter *parameters;
    size_t parameter_count;
    int64_t most_threads;         /* by __launch_bounds__, or 0 */
    int64_t block[3], cluster[3]; /* what the source demands, or zeros */
} Kernel;

typedef struct {
    Kernel *kernels; /* in the order of the unit's */
    const char **lowered_symbols;
    size_t kernel_count, symbol_count;
    const char *compiler;  /* such as "nvcc 13.0.88"; NULL for NVRTC, whose version every result has */
    const char *warnings;  /* from the compiler's log */
    bool writes_variables; /* __device__ ones */
    const char **headers;  /* those of the toolkit and the system that the compiler read */
    size_t header_count;
    Digest headers_digest;
    Digest code_digest; /* of what it does, whatever its symbols are called; see cubin.h */
    const char *cubin;
    size_t cubin_bytes;
} Binary;

bool binary_write(const char *path, const Binary *binary, Error *error);
/* Fails when the file is missing or damaged. `cubin` is left NULL unless it is asked for. */
bool binary_read(const char *path, bool with_cubin, Arena *arena, Binary *binary, Error *error);

cJSON *kernel_encode(const Kernel *kernel);
cJSON *member_encode(const Member *member);

#endif
