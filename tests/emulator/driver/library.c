/* references/library.h as plain loops, in place of cuBLAS and cuDNN. Operands and results have the types of the call's
 * math mode; everything between is double. */
#include "references/library.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver/stream.h"
#include "emulator.h"

enum { BUFFER_LIMIT = 6 };

typedef enum { MATH_FP64, MATH_FP32, MATH_TF32, MATH_FP16, MATH_BF16, MATH_COUNT } Math;
typedef enum { ACTIVATION_NONE, ACTIVATION_RELU, ACTIVATION_GELU, ACTIVATION_COUNT } Activation;
static const char *const math_names[MATH_COUNT] = {"fp64", "fp32", "tf32", "fp16", "bf16"};
static const char *const activation_names[ACTIVATION_COUNT] = {"none", "relu", "gelu"};

struct LibraryCall {
    const struct Operation *operation;
    cJSON *attributes;
    Math math;
    Activation activation;
    void *buffers[BUFFER_LIMIT];
};

static double load(Math type, const void *buffer, int64_t index) {
    if (type == MATH_FP64)
        return ((const double *)buffer)[index];
    if (type == MATH_FP16)
        return emulator_from_f16(((const uint16_t *)buffer)[index]);
    uint32_t bits =
        type == MATH_BF16 ? (uint32_t)((const uint16_t *)buffer)[index] << 16 : ((const uint32_t *)buffer)[index];
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* What a product sees of an element. */
static double load_factor(Math type, const void *buffer, int64_t index) {
    double value = load(type, buffer, index);
    if (type != MATH_TF32)
        return value;
    int exponent = 0;
    double fraction = frexp(value, &exponent);
    return ldexp(round(fraction * 0x1p11), exponent - 11);
}

static void store(Math type, void *buffer, int64_t index, double value) {
    if (type == MATH_FP64)
        ((double *)buffer)[index] = value;
    else if (type == MATH_FP16 || type == MATH_BF16)
        ((uint16_t *)buffer)[index] = type == MATH_FP16 ? emulator_to_f16(value) : emulator_to_bf16(value);
    else
        ((float *)buffer)[index] = (float)value;
}

/* As the libraries have them: ReLU drops a NaN, and GELU is the tanh form. */
static double activate(const LibraryCall *call, double x) {
    if (call->activation == ACTIVATION_GELU)
        return 0.5 * x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    return call->activation == ACTIVATION_RELU ? fmax(x, 0) : x;
}

static int64_t size(const LibraryCall *call, const char *key) {
    return (int64_t)json_number(call->attributes, key, 0);
}

static int64_t size_at(const LibraryCall *call, const char *key, int index) {
    return (int64_t)cJSON_GetNumberValue(cJSON_GetArrayItem(json_get(call->attributes, key), index));
}

static double dot(const double *a, const double *b, int64_t count) {
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

/* `rows` dense rows of k factors, which the caller frees. */
static double *load_rows(Math type, const void *buffer, int64_t start, int64_t rows, int64_t k, int64_t leading,
                         bool k_is_contiguous) {
    double *values = memory_new((size_t)(rows * k), sizeof *values);
    for (int64_t row = 0; row < rows; row++)
        for (int64_t i = 0; i < k; i++)
            values[row * k + i] =
                load_factor(type, buffer, start + (k_is_contiguous ? row * leading + i : i * leading + row));
    return values;
}

static void matmul(const LibraryCall *call) {
    enum { A, B, BIAS, OUT };
    Math result = call->math == MATH_FP64 || json_flag(call->attributes, "narrow_result") ? call->math : MATH_FP32;
    int64_t m = size(call, "m"), n = size(call, "n"), k = size(call, "k");
    for (int64_t batch = 0; batch < size(call, "batch"); batch++) {
        double *a = load_rows(call->math, call->buffers[A], batch * size(call, "a_batch_stride"), m, k,
                              size(call, "a_leading"), !json_flag(call->attributes, "a_transposed"));
        double *b = load_rows(call->math, call->buffers[B], batch * size(call, "b_batch_stride"), n, k,
                              size(call, "b_leading"), json_flag(call->attributes, "b_transposed"));
        for (int64_t i = 0; i < m * n; i++) {
            double bias = call->buffers[BIAS] ? load(result, call->buffers[BIAS], i % n) : 0;
            store(result, call->buffers[OUT], batch * m * n + i,
                  activate(call, dot(a + i / n * k, b + i % n * k, k) + bias));
        }
        free(a);
        free(b);
    }
}

/* For X A = x, both matrices are read transposed. */
static void solve(const LibraryCall *call) {
    enum { A, X };
    bool left = json_flag(call->attributes, "left"), backward = json_flag(call->attributes, "upper") == left;
    int64_t columns = size(call, "columns"), rows = size(call, "rows"), order = left ? rows : columns;
    Math type = call->math == MATH_FP64 ? MATH_FP64 : MATH_FP32;
    double *a = load_rows(type, call->buffers[A], 0, order, order, order, left);
    double *x = memory_new((size_t)order, sizeof *x);
    for (int64_t system = 0; system < (left ? columns : rows); system++) {
        for (int64_t step = 0; step < order; step++) {
            int64_t i = backward ? order - 1 - step : step, known = backward ? i + 1 : 0;
            int64_t at = left ? i * columns + system : system * columns + i;
            x[i] = (load(type, call->buffers[X], at) - dot(a + i * order + known, x + known, step)) / a[i * order + i];
            store(type, call->buffers[X], at, x[i]);
        }
    }
    free(a);
    free(x);
}

typedef struct {
    int64_t count, channels, height, width;
    bool channels_last;
} Images;

static Images images_of(const LibraryCall *call, const char *key) {
    return (Images){size_at(call, key, 0), size_at(call, key, 1), size_at(call, key, 2), size_at(call, key, 3),
                    json_flag(call->attributes, "channels_last")};
}

static int64_t place(const Images *images, int64_t n, int64_t c, int64_t y, int64_t x) {
    return images->channels_last ? ((n * images->height + y) * images->width + x) * images->channels + c
                                 : ((n * images->channels + c) * images->height + y) * images->width + x;
}

static void convolution(const LibraryCall *call) {
    enum { X, FILTERS, BIAS, RESIDUAL, Y };
    Images in = images_of(call, "input"), weight = images_of(call, "weight"), out = images_of(call, "output");
    int64_t stride[2], padding[2], dilation[2], groups = size(call, "groups");
    for (int i = 0; i < 2; i++) {
        stride[i] = size_at(call, "stride", i);
        padding[i] = size_at(call, "padding", i);
        dilation[i] = size_at(call, "dilation", i);
    }
    int64_t taps = weight.height * weight.width, k = weight.channels * taps, pixels = out.height * out.width;
    double *filters = load_rows(call->math, call->buffers[FILTERS], 0, weight.count, k, k, true);
    double *inputs =
        load_rows(call->math, call->buffers[X], 0, 1, in.count * in.channels * in.height * in.width, 0, true);
    /* What each group's filters see at one pixel, laid out as they are. */
    double *patches = memory_new((size_t)(groups * k), sizeof *patches);
    for (int64_t pixel = 0; pixel < out.count * pixels; pixel++) {
        int64_t n = pixel / pixels, y = pixel % pixels / out.width, x = pixel % out.width;
        for (int64_t tap = 0; tap < taps; tap++) {
            int64_t r = tap / weight.width, from_y = y * stride[0] - padding[0] + r * dilation[0];
            int64_t s = tap % weight.width, from_x = x * stride[1] - padding[1] + s * dilation[1];
            bool inside = from_y >= 0 && from_y < in.height && from_x >= 0 && from_x < in.width;
            for (int64_t group = 0; group < groups; group++)
                for (int64_t c = 0; c < weight.channels; c++)
                    patches[place(&weight, group, c, r, s)] =
                        inside ? inputs[place(&in, n, group * weight.channels + c, from_y, from_x)] : 0;
        }
        for (int64_t c = 0; c < out.channels; c++) {
            int64_t at = place(&out, n, c, y, x);
            double sum = dot(filters + c * k, patches + c / (out.channels / groups) * k, k);
            sum += call->buffers[BIAS] ? load(call->math, call->buffers[BIAS], c) : 0;
            sum += call->buffers[RESIDUAL] ? load(call->math, call->buffers[RESIDUAL], at) : 0;
            store(call->math, call->buffers[Y], at, activate(call, sum));
        }
    }
    free(filters);
    free(inputs);
    free(patches);
}

static void batch_norm(const LibraryCall *call) {
    enum { X, WEIGHT, BIAS, MEAN, VARIANCE, Y };
    Images images = images_of(call, "input");
    double epsilon = json_number(call->attributes, "epsilon", 0), at[Y];
    int64_t pixels = images.height * images.width;
    for (int64_t i = 0; i < images.count * images.channels * pixels; i++) {
        for (int buffer = X; buffer < Y; buffer++)
            at[buffer] = load(call->math, call->buffers[buffer], buffer == X ? i : i / pixels % images.channels);
        store(call->math, call->buffers[Y], i,
              (at[X] - at[MEAN]) / sqrt(at[VARIANCE] + epsilon) * at[WEIGHT] + at[BIAS]);
    }
}

static const struct Operation {
    const char *name;
    size_t buffer_count;
    void (*run)(const LibraryCall *call);
} operations[] = {
    {"matmul", 4, matmul}, {"solve", 2, solve}, {"convolution", 5, convolution}, {"batch_norm", 6, batch_norm}};

Library *library_create(CUstream stream) {
    return NULL;
}

void library_versions(cJSON *object) {
    json_set_string(object, "cublas", "emulated");
    json_set_string(object, "cudnn", "emulated");
}

LibraryCall *library_prepare(Library *library, const char *operation, const cJSON *attributes,
                             const CUdeviceptr *buffers, size_t buffer_count, Error *error) {
    LibraryCall call = {0};
    for (size_t i = 0; i < COUNT_OF(operations); i++)
        if (text_equal(operations[i].name, operation) && operations[i].buffer_count == buffer_count)
            call.operation = &operations[i];
    if (!call.operation) {
        error_format(error, STATUS_BAD_INPUT, "the emulator has no operation '%s' on %zu buffers", operation,
                     buffer_count);
        return NULL;
    }
    Decoder decoder = {.error = error};
    call.math = decode_choice(&decoder, attributes, "math", math_names, MATH_COUNT);
    if (json_get(attributes, "activation"))
        call.activation = decode_choice(&decoder, attributes, "activation", activation_names, ACTIVATION_COUNT);
    if (decoder.failed)
        return NULL;
    call.attributes = cJSON_Duplicate(attributes, true);
    for (size_t i = 0; i < buffer_count; i++)
        call.buffers[i] = (void *)buffers[i];
    return memcpy(memory_new(1, sizeof call), &call, sizeof call);
}

size_t library_algorithm_count(const LibraryCall *call) {
    return 1;
}

Label library_describe(const LibraryCall *call, size_t algorithm) {
    Label label;
    snprintf(label.text, sizeof label.text, "emulated %s (%s)", call->operation->name, math_names[call->math]);
    return label;
}

static void run_call(const void *operands) {
    const LibraryCall *call = operands;
    call->operation->run(call);
}

bool library_run(LibraryCall *call, size_t algorithm, Error *error) {
    return stream_submit(call->operation->name, run_call, call, sizeof *call) == CUDA_SUCCESS;
}

void library_release(LibraryCall *call) {
    if (call)
        cJSON_Delete(call->attributes);
    free(call);
}
