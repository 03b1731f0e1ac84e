/* The helpers that call.h declares. */
#include "references/call.h"

#include <limits.h>
#include <stdio.h>

bool call_cublas(cublasStatus_t status, const char *what, Error *error) {
    return status == CUBLAS_STATUS_SUCCESS ||
           error_set(error, status == CUBLAS_STATUS_NOT_SUPPORTED ? STATUS_NO_RESULT : STATUS_ENVIRONMENT, "%s: %s",
                     what, cublasGetStatusString(status));
}

bool call_cudnn(cudnnStatus_t status, const char *what, Error *error) {
    if (status == CUDNN_STATUS_SUCCESS) {
        return true;
    }
    char reason[512] = "";
    cudnnGetLastErrorString(reason, sizeof reason);
    bool unsupported = CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED;
    return error_set(error, unsupported ? STATUS_NO_RESULT : STATUS_ENVIRONMENT, "%s: %s %s", what,
                     cudnnGetErrorString(status), reason);
}

bool call_start_cudnn(Library *library, Error *error) {
    return library->cudnn ||
           (CUDNN_OK(cudnnCreate, &library->cudnn) && CUDNN_OK(cudnnSetStream, library->cudnn, library->stream));
}

bool call_reserve(LibraryCall *call, size_t bytes, Error *error) {
    Workspace *workspace = call->library->largest_workspace;
    if (!workspace || workspace->bytes < bytes) {
        /* Captured graphs hold the old address, so a workspace never moves. Doubling keeps the old ones few. */
        size_t rounded = CALL_CUBLAS_WORKSPACE_BYTES;
        while (rounded < bytes && rounded < (size_t)1 << 30) {
            rounded *= 2;
        }
        bytes = bytes > rounded ? bytes : rounded;
        CUdeviceptr memory = 0;
        CUresult result = cuMemAlloc(&memory, bytes);
        if (result != CUDA_SUCCESS) {
            const char *reason = "unknown error";
            cuGetErrorString(result, &reason);
            return error_set(error, STATUS_ENVIRONMENT, "cannot allocate a workspace of %s: %s",
                             label_bytes((double)bytes).text, reason);
        }
        workspace = memory_new(1, sizeof *workspace);
        *workspace = (Workspace){.memory = (void *)memory, .bytes = bytes};
        call->library->largest_workspace = workspace;
    }
    workspace->users++;
    call->workspace = workspace;
    return true;
}

void call_add_algorithm(LibraryCall *call, const char *format, ...) {
    Label *label = &call->algorithms[call->algorithm_count++];
    PRINT_ARGUMENTS(label->text, format);
}

uint32_t call_alignment(const void *address, uint32_t limit) {
    while ((uintptr_t)address % limit != 0) {
        limit /= 2;
    }
    return limit;
}

static const void *factor(const LibraryCall *call, int value) {
    static const double doubles[] = {0, 1};
    static const float floats[] = {0, 1};
    return call->math == MATH_FP64 ? (const void *)&doubles[value] : &floats[value];
}

const void *call_one(const LibraryCall *call) {
    return factor(call, 1);
}

const void *call_zero(const LibraryCall *call) {
    return factor(call, 0);
}

cudnnDataType_t call_cudnn_type(const LibraryCall *call) {
    static const cudnnDataType_t types[MATH_COUNT] = {CUDNN_DATA_DOUBLE, CUDNN_DATA_FLOAT, CUDNN_DATA_FLOAT,
                                                      CUDNN_DATA_HALF, CUDNN_DATA_BFLOAT16};
    return types[call->math];
}

void call_decode_sizes(Decoder *decoder, const cJSON *attributes, const char *key, int64_t *sizes, size_t count) {
    bool valid = decode_sizes(decoder, attributes, key, sizes, count) == count;
    for (size_t i = 0; valid && i < count; i++) {
        valid = sizes[i] <= INT_MAX;
    }
    if (!valid) {
        decode_fail(decoder, key, "a size below 2^31 for each dimension");
    }
}

bool call_describe_tensor(const LibraryCall *call, cudnnTensorDescriptor_t *descriptor, cudnnTensorFormat_t format,
                          const int64_t sizes[4], Error *error) {
    return CUDNN_OK(cudnnCreateTensorDescriptor, descriptor) &&
           CUDNN_OK(cudnnSetTensor4dDescriptor, *descriptor, format, call_cudnn_type(call), sizes[0], sizes[1],
                    sizes[2], sizes[3]);
}
