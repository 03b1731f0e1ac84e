/* cuDNN's batch norm for inference, on a dense NCHW tensor. Every buffer is fp32, or every buffer is fp64. */
#include "references/call.h"

enum { BUFFER_X, BUFFER_WEIGHT, BUFFER_BIAS, BUFFER_MEAN, BUFFER_VARIANCE, BUFFER_Y, BUFFER_COUNT };

typedef struct {
    cudnnTensorDescriptor_t images, channels;
    double epsilon;
} BatchNorm;

static bool prepare(LibraryCall *call, const cJSON *attributes, Error *error) {
    BatchNorm *norm = call->state;
    Decoder decoder = {.error = error};
    int64_t sizes[4] = {0};
    call_decode_sizes(&decoder, attributes, "input", sizes, 4);
    norm->epsilon = decode_number(&decoder, attributes, "epsilon");
    call_add_algorithm(call, "cuDNN batch norm");
    return !decoder.failed && call_describe_tensor(call, &norm->images, CUDNN_TENSOR_NCHW, sizes, error) &&
           call_describe_tensor(call, &norm->channels, CUDNN_TENSOR_NCHW, (int64_t[]){1, sizes[1], 1, 1}, error) &&
           call_start_cudnn(call->library, error);
}

static bool run(LibraryCall *call, size_t algorithm, Error *error) {
    (void)algorithm;
    const BatchNorm *norm = call->state;
    void *const *buffers = call->buffers;
    return CUDNN_OK(cudnnBatchNormalizationForwardInference, call->library->cudnn, CUDNN_BATCHNORM_SPATIAL,
                    call_one(call), call_zero(call), norm->images, buffers[BUFFER_X], norm->images, buffers[BUFFER_Y],
                    norm->channels, buffers[BUFFER_WEIGHT], buffers[BUFFER_BIAS], buffers[BUFFER_MEAN],
                    buffers[BUFFER_VARIANCE], norm->epsilon);
}

static void release(LibraryCall *call) {
    const BatchNorm *norm = call->state;
    cudnnDestroyTensorDescriptor(norm->images);
    cudnnDestroyTensorDescriptor(norm->channels);
}

const Operation batch_norm_operation = {"batch_norm", BUFFER_COUNT, sizeof(BatchNorm), prepare, run, release};
