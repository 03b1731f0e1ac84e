#include "model/pointee.h"

#include "base/text.h"

#define PAIR(stem, lane)                                                                                               \
    { stem "2", lane, true, NULL }
#define VECTORS(stem, lane)                                                                                            \
    PAIR(stem, lane), {stem "3", lane, true, NULL}, {                                                                  \
        stem "4", lane, true, NULL                                                                                     \
    }

/* The vectors of four 64-bit lanes are deprecated, and naming one would draw a warning. */
const Pointee pointees[] = {
    {"float", ELEMENT_F32, false, NULL},
    {"double", ELEMENT_F64, false, NULL},
    {"bool", ELEMENT_U8, false, NULL},
    {"signed char", ELEMENT_I8, false, NULL},
    {"unsigned char", ELEMENT_U8, false, NULL},
    {"short", ELEMENT_I16, false, NULL},
    {"unsigned short", ELEMENT_U16, false, NULL},
    {"int", ELEMENT_I32, false, NULL},
    {"unsigned", ELEMENT_U32, false, NULL},
    {"long", ELEMENT_I64, false, NULL},
    {"unsigned long", ELEMENT_U64, false, NULL},
    {"long long", ELEMENT_I64, false, NULL},
    {"unsigned long long", ELEMENT_U64, false, NULL},
    {"__half", ELEMENT_F16, false, "__CUDA_FP16_TYPES_EXIST__"},
    {"__half2", ELEMENT_F16, true, "__CUDA_FP16_TYPES_EXIST__"},
    {"__nv_bfloat16", ELEMENT_BF16, false, "__CUDA_BF16_TYPES_EXIST__"},
    {"__nv_bfloat162", ELEMENT_BF16, true, "__CUDA_BF16_TYPES_EXIST__"},
    VECTORS("float", ELEMENT_F32),
    VECTORS("int", ELEMENT_I32),
    VECTORS("uint", ELEMENT_U32),
    VECTORS("short", ELEMENT_I16),
    VECTORS("ushort", ELEMENT_U16),
    VECTORS("char", ELEMENT_I8),
    VECTORS("uchar", ELEMENT_U8),
    PAIR("double", ELEMENT_F64),
    PAIR("longlong", ELEMENT_I64),
    PAIR("ulonglong", ELEMENT_U64),
    {0},
};

const Pointee *pointee_find(const char *name) {
    for (const Pointee *pointee = pointees; pointee->name; pointee++)
        if (text_equal(pointee->name, name))
            return pointee;
    return NULL;
}

static bool is_unsigned(ElementType type) {
    return type == ELEMENT_U8 || type == ELEMENT_U16 || type == ELEMENT_U32 || type == ELEMENT_U64;
}

/* Vectors are how kernels move any data in wide loads, so none is wrong. */
static Reading vector_reading(ElementType lane, ElementType element) {
    bool is_packed = element_bytes(element) < element_bytes(lane) && element_bytes(lane) == 4;
    return is_packed || is_unsigned(lane) ? READING_RIGHT : READING_DOUBTFUL;
}

/* Unsigned integers are how kernels hold bits, and narrow elements come packed in words. */
static Reading integer_reading(ElementType lane, ElementType element) {
    int64_t bytes = element_bytes(element), lane_bytes = element_bytes(lane);
    if (bytes > lane_bytes)
        return READING_WRONG;
    if (bytes < lane_bytes && bytes < 4)
        return is_unsigned(lane) || (bytes == 1 && lane_bytes == 4) ? READING_RIGHT : READING_DOUBTFUL;
    if (bytes == 2 && element_is_float(element))
        return is_unsigned(lane) ? READING_RIGHT : READING_DOUBTFUL;
    return is_unsigned(lane) || (bytes == lane_bytes && !element_is_float(element)) ? READING_DOUBTFUL : READING_WRONG;
}

Reading pointee_reading(const Pointee *pointee, ElementType element) {
    /* Kernels hold these as bytes, or in structures, which are not checked. */
    if (element == ELEMENT_BOOL || element == ELEMENT_F8E4M3 || element == ELEMENT_F8E5M2) {
        bool contradicts = !pointee->is_vector && (element_is_float(pointee->lane) ||
                                                   (element != ELEMENT_BOOL && text_equal(pointee->name, "bool")));
        return contradicts ? READING_WRONG : pointee_reading(pointee, ELEMENT_U8);
    }
    if (pointee->lane == element || text_equal(pointee->name, "unsigned char"))
        return READING_RIGHT;
    if (text_equal(pointee->name, "bool"))
        return element == ELEMENT_I8 ? READING_RIGHT : READING_WRONG;
    if (pointee->is_vector)
        return vector_reading(pointee->lane, element);
    /* int8_t is also some kernels' byte. */
    if (pointee->lane == ELEMENT_I8)
        return READING_DOUBTFUL;
    if (!element_is_float(pointee->lane))
        return integer_reading(pointee->lane, element);
    bool holds_bits = element == ELEMENT_U8 || (element == ELEMENT_U16 && element_bytes(pointee->lane) == 2);
    return holds_bits ? READING_DOUBTFUL : READING_WRONG;
}
