/* What the files behind library.h share. Each operation has a file that decodes its attributes, lists its algorithms
 * and runs them. A call that the library has no algorithm for fails with STATUS_NO_RESULT. */
#ifndef TUNEFORK_REFERENCES_CALL_H
#define TUNEFORK_REFERENCES_CALL_H

#include <cublasLt.h>
#include <cublas_v2.h>
#include <cudnn.h>

#include "references/library.h"

enum { CALL_BUFFER_LIMIT = 6, CALL_ALGORITHM_LIMIT = 8 };

/* How products are formed, which also fixes the operands' type. Sums are in fp32, or fp64 for the first. */
typedef enum { MATH_FP64, MATH_FP32, MATH_TF32, MATH_FP16, MATH_BF16, MATH_COUNT } Math;

/* Calls run one after another on one stream, so they share device memory to work in. */
typedef struct {
    void *memory;
    size_t bytes, users;
} Workspace;

struct Library {
    CUstream stream;
    cublasLtHandle_t cublas_lt;
    cublasHandle_t cublas;
    cudnnHandle_t cudnn;
    Workspace *largest_workspace;
};

typedef struct Operation {
    const char *name;
    size_t buffer_count, state_bytes;
    bool (*prepare)(LibraryCall *call, const cJSON *attributes, Error *error);
    bool (*run)(LibraryCall *call, size_t algorithm, Error *error);
    /* Also called after a failed `prepare`. */
    void (*release)(LibraryCall *call);
} Operation;

struct LibraryCall {
    Library *library;
    const Operation *operation;
    Math math;
    void *buffers[CALL_BUFFER_LIMIT];
    Label algorithms[CALL_ALGORITHM_LIMIT];
    size_t algorithm_count, algorithm_limit;
    Workspace *workspace;
    void *state; /* the operation's own, zeroed at first */
};

extern const Operation matmul_operation, solve_operation, convolution_operation, batch_norm_operation;

/* NVIDIA's advice for Hopper, and more than older GPUs ask for. */
#define CALL_CUBLAS_WORKSPACE_BYTES ((size_t)32 << 20)

/* Each is true on success; otherwise the error names `what` and the library's own reason. */
bool call_cublas(cublasStatus_t status, const char *what, Error *error);
bool call_cudnn(cudnnStatus_t status, const char *what, Error *error);
#define CUBLAS_OK(function, ...) call_cublas(function(__VA_ARGS__), #function, error)
#define CUDNN_OK(function, ...) call_cudnn(function(__VA_ARGS__), #function, error)

bool call_start_cudnn(Library *library, Error *error);
/* Gives the call a workspace of at least this size. */
bool call_reserve(LibraryCall *call, size_t bytes, Error *error);
void call_add_algorithm(LibraryCall *call, const char *format, ...) PRINTF_LIKE(2);
/* The largest power of two, up to `limit`, that divides the address. */
uint32_t call_alignment(const void *address, uint32_t limit);
/* A scaling factor in the type that the call sums in. */
const void *call_one(const LibraryCall *call);
const void *call_zero(const LibraryCall *call);
cudnnDataType_t call_cudnn_type(const LibraryCall *call);
/* Exactly `count` sizes that fit an int. */
void call_decode_sizes(Decoder *decoder, const cJSON *attributes, const char *key, int64_t *sizes, size_t count);
/* Creates the descriptor of a dense batch x channels x height x width tensor. */
bool call_describe_tensor(const LibraryCall *call, cudnnTensorDescriptor_t *descriptor, cudnnTensorFormat_t format,
                          const int64_t sizes[4], Error *error);

#endif
