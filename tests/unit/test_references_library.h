/* The library steps as plain loops over host memory, written from the contracts at the top of references/NAME.c. */
#ifndef TUNEFORK_TESTS_REFERENCES_LIBRARY_H
#define TUNEFORK_TESTS_REFERENCES_LIBRARY_H

#include <math.h>
#include <string.h>

#include "model/element.h"
#include "support/test.h"

// clang-format off
#define EACH_PLAIN_TYPE(X) \
    X(F32, float) X(F64, double) X(I8, int8_t) X(U8, uint8_t) X(I16, int16_t) X(I32, int32_t) X(U32, uint32_t) \
    X(I64, int64_t)
// clang-format on

/* The two 16-bit floats have 15 bits for the exponent and the fraction together. */
static int fraction_bits(ElementType type) {
    assert_true(type == ELEMENT_F16 || type == ELEMENT_BF16);
    return type == ELEMENT_F16 ? 10 : 7;
}

static double from_short_float(uint16_t bits, int fraction) {
    int exponent = (bits & 0x7FFF) >> fraction, bias = (1 << (14 - fraction)) - 1;
    int digits = (bits & ((1 << fraction) - 1)) + (exponent > 0 ? 1 << fraction : 0);
    double size = exponent > 2 * bias ? NAN : ldexp(digits, (exponent > 0 ? exponent : 1) - bias - fraction);
    return bits >> 15 ? -size : size;
}

static uint16_t to_short_float(double value, int fraction) {
    if (isnan(value)) {
        return 0x7FFF;
    }
    int least = 2 - (1 << (14 - fraction)), exponent = ilogb(fmax(fabs(value), ldexp(1, least)));
    long digits = lrint(ldexp(fabs(value), fraction - exponent));
    return (value < 0 ? 0x8000 : 0) | (((exponent - least) << fraction) + digits);
}

static double get(const void *memory, ElementType type, int64_t i) {
    switch (type) {
#define GET(name, Type)                                                                                                \
    case ELEMENT_##name:                                                                                               \
        return ((const Type *)memory)[i];
        EACH_PLAIN_TYPE(GET)
    default:
        return from_short_float(((const uint16_t *)memory)[i], fraction_bits(type));
    }
}

static void put(void *memory, ElementType type, int64_t i, double value) {
    switch (type) {
#define PUT(name, Type)                                                                                                \
    case ELEMENT_##name:                                                                                               \
        ((Type *)memory)[i] = (Type)value;                                                                             \
        return;
        EACH_PLAIN_TYPE(PUT)
    default:
        ((uint16_t *)memory)[i] = to_short_float(value, fraction_bits(type));
    }
}

static int64_t whole(const cJSON *json, const char *path) {
    return (int64_t)test_json_at(json, path)->valuedouble;
}

static ElementType operand_type(const cJSON *attributes) {
    static const char *const names[] = {"fp64", "fp32", "tf32", "fp16", "bf16"};
    static const ElementType types[] = {ELEMENT_F64, ELEMENT_F32, ELEMENT_F32, ELEMENT_F16, ELEMENT_BF16};
    int found = text_find(json_string(attributes, "math", ""), names, COUNT_OF(names));
    assert_true(found >= 0);
    return types[found < 0 ? 0 : found];
}

static double activate(const cJSON *attributes, double x) {
    const char *name = json_string(attributes, "activation", "");
    if (text_equal(name, "gelu")) {
        return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    }
    return text_equal(name, "relu") && x < 0 ? 0 : x;
}

typedef struct {
    int64_t batch, row, column;
} Strides;

static Strides matrix_strides(const cJSON *attributes, const char *name, int64_t rows, int64_t columns) {
    int64_t batch = whole(attributes, test_format("%s_batch_stride", name));
    int64_t leading = whole(attributes, test_format("%s_leading", name));
    bool transposed = json_flag(attributes, test_format("%s_transposed", name));
    assert_true(leading >= (transposed ? rows : columns)); /* cuBLAS insists */
    return transposed ? (Strides){batch, 1, leading} : (Strides){batch, leading, 1};
}

static void run_matmul(const cJSON *attributes, char *const *buffers) {
    ElementType type = operand_type(attributes),
                result = type == ELEMENT_F64 || json_flag(attributes, "narrow_result") ? type : ELEMENT_F32;
    int64_t m = whole(attributes, "m"), n = whole(attributes, "n"), k = whole(attributes, "k");
    Strides a = matrix_strides(attributes, "a", m, k), b = matrix_strides(attributes, "b", k, n);
    for (int64_t i = whole(attributes, "batch") * m * n; i-- > 0;) {
        int64_t matrix = i / (m * n), row = i / n % m, column = i % n;
        double sum = buffers[2] ? get(buffers[2], result, column) : 0;
        for (int64_t j = 0; j < k; j++) {
            sum += get(buffers[0], type, matrix * a.batch + row * a.row + j * a.column) *
                   get(buffers[1], type, matrix * b.batch + j * b.row + column * b.column);
        }
        put(buffers[3], result, i, activate(attributes, sum));
    }
}

static void run_solve(const cJSON *attributes, char *const *buffers) {
    ElementType type = operand_type(attributes);
    int64_t rows = whole(attributes, "rows"), columns = whole(attributes, "columns");
    bool left = json_flag(attributes, "left"), forward = left != json_flag(attributes, "upper");
    int64_t order = left ? rows : columns, step = left ? columns : 1;
    for (int64_t system = 0; system < (left ? columns : rows); system++) {
        int64_t first = left ? system : system * columns;
        for (int64_t done = 0; done < order; done++) {
            int64_t i = forward ? done : order - 1 - done;
            double rest = get(buffers[1], type, first + i * step);
            for (int64_t j = forward ? 0 : i + 1; j < (forward ? i : order); j++) {
                rest -= get(buffers[0], type, left ? i * order + j : j * order + i) *
                        get(buffers[1], type, first + j * step);
            }
            put(buffers[1], type, first + i * step, rest / get(buffers[0], type, i * order + i));
        }
    }
}

typedef struct {
    int64_t n, c, h, w;
} Image;

static Image image_sizes(const cJSON *attributes, const char *key) {
    const cJSON *sizes = test_json_at(attributes, key);
    return (Image){whole(sizes, "0"), whole(sizes, "1"), whole(sizes, "2"), whole(sizes, "3")};
}

static int64_t image_position(Image sizes, bool channels_last, Image at) {
    return channels_last ? ((at.n * sizes.h + at.h) * sizes.w + at.w) * sizes.c + at.c
                         : ((at.n * sizes.c + at.c) * sizes.h + at.h) * sizes.w + at.w;
}

static Image image_coordinates(Image sizes, int64_t i) {
    return (Image){i / (sizes.w * sizes.h * sizes.c), i / (sizes.w * sizes.h) % sizes.c, i / sizes.w % sizes.h,
                   i % sizes.w};
}

static void run_convolution(const cJSON *attributes, char *const *buffers) {
    ElementType type = operand_type(attributes);
    Image x = image_sizes(attributes, "input"), f = image_sizes(attributes, "weight");
    Image y = image_sizes(attributes, "output");
    int64_t stride[2], padding[2], dilation[2], group_filters = f.n / whole(attributes, "groups");
    for (int i = 0; i < 2; i++) {
        stride[i] = whole(attributes, test_format("stride.%d", i));
        padding[i] = whole(attributes, test_format("padding.%d", i));
        dilation[i] = whole(attributes, test_format("dilation.%d", i));
    }
    bool last = json_flag(attributes, "channels_last");
    assert_true(buffers[2] || (!buffers[3] && activate(attributes, -1) == -1)); /* cuDNN fuses only with a bias */
    for (int64_t i = 0; i < y.n * y.c * y.h * y.w; i++) {
        Image at = image_coordinates(y, i);
        int64_t position = image_position(y, last, at);
        double sum =
            (buffers[2] ? get(buffers[2], type, at.c) : 0) + (buffers[3] ? get(buffers[3], type, position) : 0);
        for (int64_t j = 0; j < f.c * f.h * f.w; j++) {
            Image tap = image_coordinates(f, at.c * f.c * f.h * f.w + j);
            Image from = {at.n, at.c / group_filters * f.c + tap.c, at.h * stride[0] + tap.h * dilation[0] - padding[0],
                          at.w * stride[1] + tap.w * dilation[1] - padding[1]};
            if (from.h >= 0 && from.h < x.h && from.w >= 0 && from.w < x.w) {
                sum += get(buffers[0], type, image_position(x, last, from)) *
                       get(buffers[1], type, image_position(f, last, tap));
            }
        }
        put(buffers[4], type, position, activate(attributes, sum));
    }
}

static void run_batch_norm(const cJSON *attributes, char *const *buffers) {
    ElementType type = operand_type(attributes);
    Image x = image_sizes(attributes, "input");
    for (int64_t i = 0; i < x.n * x.c * x.h * x.w; i++) {
        int64_t c = image_coordinates(x, i).c;
        double deviation = sqrt(get(buffers[4], type, c) + json_number(attributes, "epsilon", NAN));
        double normal = (get(buffers[0], type, i) - get(buffers[3], type, c)) / deviation;
        put(buffers[5], type, i, normal * get(buffers[1], type, c) + get(buffers[2], type, c));
    }
}

static void run_library_step(const char *operation, const cJSON *attributes, char *const *buffers) {
    if (text_equal(operation, "matmul")) {
        run_matmul(attributes, buffers);
    } else if (text_equal(operation, "solve")) {
        run_solve(attributes, buffers);
    } else if (text_equal(operation, "convolution")) {
        run_convolution(attributes, buffers);
    } else {
        assert_string_equal(operation, "batch_norm");
        run_batch_norm(attributes, buffers);
    }
}

#endif
