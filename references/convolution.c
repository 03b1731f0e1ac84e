/* y = activation(conv(x, filters) + bias + residual) on cuDNN, with all five in one type and one dense layout.
 *
 * A plain convolution takes the best of cuDNN's engines. One with a bias, and a plain one that no engine suits, goes
 * through the fixed-function calls, whose fused kernels need no compiling. */
#include <limits.h>

#include "references/engines.h"

enum { BUFFER_X, BUFFER_FILTERS, BUFFER_BIAS, BUFFER_RESIDUAL, BUFFER_Y, BUFFER_COUNT };

typedef struct {
    Engines engines;
    cudnnTensorDescriptor_t x, y, bias;
    cudnnFilterDescriptor_t filters;
    cudnnConvolutionDescriptor_t window;
    cudnnActivationDescriptor_t activation;
    cudnnConvolutionFwdAlgo_t algorithm;
} Convolution;

static const char *const activation_names[] = {"none", "relu"};
static const cudnnActivationMode_t activations[] = {CUDNN_ACTIVATION_IDENTITY, CUDNN_ACTIVATION_RELU};
/* Tensor-op math lets fp32 operands be rounded to tf32, but not to fp16. */
static const cudnnMathType_t math_types[MATH_COUNT] = {CUDNN_DEFAULT_MATH, CUDNN_FMA_MATH, CUDNN_TENSOR_OP_MATH,
                                                       CUDNN_TENSOR_OP_MATH, CUDNN_TENSOR_OP_MATH};

static bool describe_fixed(LibraryCall *call, const Geometry *geometry, int groups, int activation, Error *error) {
    Convolution *convolution = call->state;
    cudnnTensorFormat_t format = geometry->channels_last ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW;
    const int64_t *weight = geometry->weight;
    return call_describe_tensor(call, &convolution->x, format, geometry->input, error) &&
           call_describe_tensor(call, &convolution->y, format, geometry->output, error) &&
           call_describe_tensor(call, &convolution->bias, format, (int64_t[]){1, weight[0], 1, 1}, error) &&
           CUDNN_OK(cudnnCreateFilterDescriptor, &convolution->filters) &&
           CUDNN_OK(cudnnSetFilter4dDescriptor, convolution->filters, call_cudnn_type(call), format, weight[0],
                    weight[1], weight[2], weight[3]) &&
           CUDNN_OK(cudnnCreateConvolutionDescriptor, &convolution->window) &&
           CUDNN_OK(cudnnSetConvolution2dDescriptor, convolution->window, geometry->padding[0], geometry->padding[1],
                    geometry->stride[0], geometry->stride[1], geometry->dilation[0], geometry->dilation[1],
                    CUDNN_CROSS_CORRELATION, call->math == MATH_FP64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT) &&
           CUDNN_OK(cudnnSetConvolutionGroupCount, convolution->window, groups) &&
           CUDNN_OK(cudnnSetConvolutionMathType, convolution->window, math_types[call->math]) &&
           CUDNN_OK(cudnnCreateActivationDescriptor, &convolution->activation) &&
           CUDNN_OK(cudnnSetActivationDescriptor, convolution->activation, activations[activation],
                    CUDNN_NOT_PROPAGATE_NAN, 0);
}

static bool prepare(LibraryCall *call, const cJSON *attributes, Error *error) {
    Convolution *convolution = call->state;
    Decoder decoder = {.error = error};
    Geometry geometry = {.channels_last = json_flag(attributes, "channels_last"),
                         .x = call->buffers[BUFFER_X],
                         .filters = call->buffers[BUFFER_FILTERS],
                         .y = call->buffers[BUFFER_Y]};
    call_decode_sizes(&decoder, attributes, "input", geometry.input, 4);
    call_decode_sizes(&decoder, attributes, "weight", geometry.weight, 4);
    call_decode_sizes(&decoder, attributes, "output", geometry.output, 4);
    call_decode_sizes(&decoder, attributes, "stride", geometry.stride, 2);
    call_decode_sizes(&decoder, attributes, "padding", geometry.padding, 2);
    call_decode_sizes(&decoder, attributes, "dilation", geometry.dilation, 2);
    int groups = decode_integer(&decoder, attributes, "groups", 1, INT_MAX);
    int activation = decode_choice(&decoder, attributes, "activation", activation_names, COUNT_OF(activation_names));
    bool fused = call->buffers[BUFFER_BIAS] != NULL;
    if (decoder.failed || (!fused && !engines_prepare(&convolution->engines, call, &geometry, error))) {
        return false;
    }
    if (call->algorithm_count > 0) {
        return true;
    }
    /* The first is the only one that fuses without an activation; the second takes every problem. */
    convolution->algorithm =
        fused ? CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM : CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM;
    call_add_algorithm(call, "cuDNN %sconvolution, implicit GEMM", fused ? "fused " : "");
    size_t bytes = 0;
    return describe_fixed(call, &geometry, groups, activation, error) && call_start_cudnn(call->library, error) &&
           CUDNN_OK(cudnnGetConvolutionForwardWorkspaceSize, call->library->cudnn, convolution->x, convolution->filters,
                    convolution->window, convolution->y, convolution->algorithm, &bytes) &&
           call_reserve(call, bytes, error);
}

static bool run(LibraryCall *call, size_t algorithm, Error *error) {
    const Convolution *convolution = call->state;
    const Workspace *workspace = call->workspace;
    void *const *buffers = call->buffers;
    if (convolution->engines.pointers) {
        return engines_run(&convolution->engines, call, algorithm, error);
    }
    if (!buffers[BUFFER_BIAS]) {
        return CUDNN_OK(cudnnConvolutionForward, call->library->cudnn, call_one(call), convolution->x,
                        buffers[BUFFER_X], convolution->filters, buffers[BUFFER_FILTERS], convolution->window,
                        convolution->algorithm, workspace->memory, workspace->bytes, call_zero(call), convolution->y,
                        buffers[BUFFER_Y]);
    }
    const void *residual = buffers[BUFFER_RESIDUAL];
    return CUDNN_OK(cudnnConvolutionBiasActivationForward, call->library->cudnn, call_one(call), convolution->x,
                    buffers[BUFFER_X], convolution->filters, buffers[BUFFER_FILTERS], convolution->window,
                    convolution->algorithm, workspace->memory, workspace->bytes,
                    residual ? call_one(call) : call_zero(call), convolution->y,
                    residual ? residual : buffers[BUFFER_Y], convolution->bias, buffers[BUFFER_BIAS],
                    convolution->activation, convolution->y, buffers[BUFFER_Y]);
}

static void release(LibraryCall *call) {
    Convolution *convolution = call->state;
    engines_release(&convolution->engines);
    cudnnDestroyTensorDescriptor(convolution->x);
    cudnnDestroyTensorDescriptor(convolution->y);
    cudnnDestroyTensorDescriptor(convolution->bias);
    cudnnDestroyFilterDescriptor(convolution->filters);
    cudnnDestroyConvolutionDescriptor(convolution->window);
    cudnnDestroyActivationDescriptor(convolution->activation);
}

const Operation convolution_operation = {"convolution", BUFFER_COUNT, sizeof(Convolution), prepare, run, release};
